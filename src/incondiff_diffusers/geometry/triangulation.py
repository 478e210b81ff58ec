"""Depth inside the hole, from views that both see it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import dilate, nearest_pixels
from .bundle import Pairs
from .cameras import Cameras
from .epipolar import fit_epipolar
from .stereo import Correspondences
from .threads import for_each
from .view import View

_CLOUD_POINTS = 30_000  # Of each pair. More are slower.
_SHARED_PAIRS = 5  # The pairs whose depth is transferred to the other views. More make the work grow faster.
_PAIR_RESIDUAL, _POINT_RESIDUAL = 1, 1.5  # Pixels by which a pair's median, and a match, may miss the cameras.
_HALVING_ERROR, _MAX_ERROR_GAIN = 3, 12
"""A point has half its weight, or none, if a pixel of error in its match would move it by this many pixels."""
_UNMATCHED_WEIGHT = 0.3  # Of a point that is not matched in a photo which could have shown it: it may be hidden there.
_RIM_STEP, _RIM_SLOPE = 4, 0.6
"""The parallax by which a point may stand out at a hole's rim, and for each pixel inside. More puts a fence back."""
_TRANSFER_WEIGHT, _MIN_WEIGHT = 0.5, 0.005  # Of a point from another pair, and of any that is kept.

_Points = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Points in the image, the same in a view, and their weights."""


class _Cloud(NamedTuple):
    """The matches of one pair that the cameras explain."""

    pair: tuple[int, int]
    ends: tuple[np.ndarray, np.ndarray]
    weight: np.ndarray
    inverse_depth: np.ndarray
    speed: np.ndarray

    def seen_by(self, cameras: Cameras, camera: int) -> tuple[np.ndarray, np.ndarray | float]:
        """The points in a photo, and the pixels that they are off by for each one that the match is."""
        if camera in self.pair:
            return self.ends[self.pair.index(camera)], 0.0
        points, speed = cameras.transfer(self.pair[0], camera, self.ends[0], self.inverse_depth)
        return points, speed / (self.speed + 1e-6)


def triangulate(photos: Sequence[View], cameras: Cameras, pairs: Pairs) -> dict[int, Correspondences]:
    """Matches from the image, `photos[0]`, to each placed view: their own, and the points of the other pairs."""
    measured = (_cloud(cameras, pair, found) for pair, found in pairs.items() if set(pair) <= set(cameras.placed))
    clouds = sorted(filter(None, measured), key=lambda cloud: -cloud.weight.sum())
    if not any(0 in cloud.pair for cloud in clouds):
        return {}
    image, in_image = photos[0], [cloud.seen_by(cameras, 0) for cloud in clouds]

    def gather(index: int) -> Correspondences | None:
        view = photos[index]
        own: list[_Points] = []
        transferred: list[_Points] = []
        for rank, (cloud, (p, p_error)) in enumerate(zip(clouds, in_image, strict=True)):
            if index not in cloud.pair and rank >= _SHARED_PAIRS:
                continue
            q, q_error = cloud.seen_by(cameras, index)
            weight = cloud.weight
            if cloud.pair != (0, index):
                error = p_error + q_error
                share = np.where(image.known[nearest_pixels(p, image.shape)], _UNMATCHED_WEIGHT, 1)
                weight = _TRANSFER_WEIGHT * share * weight * (error < _MAX_ERROR_GAIN)
                weight = (weight / (1 + (error / _HALVING_ERROR) ** 2)).astype(np.float32)
            keep = _in_frame(p, image) & _in_frame(q, view) & (weight > _MIN_WEIGHT)
            (own if index in cloud.pair else transferred).append((p[keep], q[keep], weight[keep]))
        p, q, weight = _join(own)
        if transferred:
            more = _join(transferred)
            gaps = _apart(more[0], p, image) & _apart(more[1], q, view)
            p, q, weight = _join([(p, q, weight), (more[0][gaps], more[1][gaps], _UNMATCHED_WEIGHT * more[2][gaps])])
        every = 1 + len(p) // 1000
        fitted = fit_epipolar(p[::every], q[::every], image.shape, view.shape)
        return _plausible(Correspondences(fitted[0], p, q, weight), image) if fitted else None

    results = for_each(gather, sorted({index for cloud in clouds for index in cloud.pair} - {0}))
    return {index: found for index, found in results.items() if found}


def _plausible(matches: Correspondences, image: View) -> Correspondences:
    """The matches without points just inside the hole's rim that stand far out of all depths outside it.

    Such a thing ends where the hole ends. It is what was masked, such as a fence, and must not be put back.
    """
    inside = cv2.distanceTransform(dilate(~image.known, 3).view(np.uint8), cv2.DIST_L2, 3)
    distance, parallax = inside[nearest_pixels(matches.points, image.shape)], matches.parallax()
    if distance.all():
        return matches
    low, high = np.quantile(parallax[distance == 0], [0.02, 0.98])
    excess = np.maximum(low - parallax, parallax - high)
    return matches.only((distance == 0) | (excess < _RIM_STEP + _RIM_SLOPE * distance))


def _cloud(cameras: Cameras, pair: tuple[int, int], found: Correspondences) -> _Cloud | None:
    """A pair's matches with their depth, or None if the cameras contradict them, as with a façade's wrong windows."""
    every = 1 + len(found.points) // _CLOUD_POINTS
    p, q, weight = found.points[::every], found.view_points[::every], every * found.weight[::every]
    inverse_depth, speed, residual = cameras.measure(*pair, p, q)
    if not np.median(residual) < _PAIR_RESIDUAL:
        return None
    keep = residual < _POINT_RESIDUAL
    return _Cloud(pair, (p[keep], q[keep]), weight[keep], inverse_depth[keep], speed[keep])


def _join(parts: Sequence[_Points]) -> _Points:
    p, q, weight = (np.concatenate(part) for part in zip(*parts, strict=True))
    return p, q, weight


def _apart(points: np.ndarray, others: np.ndarray, photo: View) -> np.ndarray:
    taken = np.zeros(photo.shape, bool)
    taken[nearest_pixels(others, photo.shape)] = True
    return ~dilate(taken, 3)[nearest_pixels(points, photo.shape)]


def _in_frame(points: np.ndarray, photo: View) -> np.ndarray:
    x, y = points.T
    return (x >= 0) & (y >= 0) & (x <= photo.shape[1] - 1) & (y <= photo.shape[0] - 1)
