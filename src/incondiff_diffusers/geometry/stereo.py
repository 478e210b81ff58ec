"""Dense matches between the known part of an image and a view."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..base.fields import contrast, correlation, erode, interpolate, length, lookup, nearest_pixels, pixel_grid, sample
from .epipolar import Epipolar, fit_epipolar
from .view import View

MIN_CORRELATION = 0.7  # Of a match that is kept. Less covers more of a picture in other light, with more errors.
WINDOW = 9  # The side of a correlation window. More is surer on weak texture, and blurs depth edges.
_SMOOTHNESS = {"blockSize": 5, "P1": 300, "P2": 5000, "preFilterCap": 63}
"""The settings of semi-global matching. Larger ones bridge plain surfaces, and round off depth edges."""
_CHECKS = {"disp12MaxDiff": 1, "uniquenessRatio": 10, "speckleWindowSize": 100, "speckleRange": 2}
_MAX_PARALLAX, _RANGE_MARGIN = 98, 16  # Pixels searched at most, and beyond the depths found so far. More is slower.
_SEED_OUTLIER = 10  # A seed whose parallax is this far from its neighbours' is ignored. Less drops thin things.
_CORNERS, _CORNER_CORRELATION = 800, 0.75  # The dense matches that refit the geometry. More are slower.
_MAX_RESIDUAL, _MAX_ADDED_RESIDUAL = 2, 1.5  # Pixels off the epipolar line. More forgives distortion, and motion.
_SPECKLE_AREA, _SPECKLE_CORRELATION = 400, 0.55  # A smaller surface of such matches is chance, or a small thing.
_PIXELS_PER_SEED, _MOST_SEEDS = 50, 40  # With fewer dense matches, the pictures share no texture, as by night and day.
_FLOW_SIDE = 64  # Optical flow needs this many pixels each way for its pyramid.
_DEPTH_EDGE = 3  # The range of parallax in a window that halves a match's weight. More lets near things grow.


@dataclass(frozen=True)
class Correspondences:
    """Weighted matches from `points` (N, 2) in the image to `view_points`, and their geometry."""

    geometry: Epipolar
    points: np.ndarray
    view_points: np.ndarray
    weight: np.ndarray
    is_same_spot: bool = False
    """Whether the camera only turned, so that the geometry's plane holds for all depths."""

    def parallax(self) -> np.ndarray:
        return self.geometry.parallax(self.points, self.geometry.rectify(self.view_points))[0]

    def motion(self, shape: tuple[int, ...]) -> np.ndarray:
        """The displacement (H, W, 2) from each pixel of the image to its match, or NaN."""
        motion = np.full((*shape, 2), np.nan, np.float32)
        motion[nearest_pixels(self.points, shape)] = self.view_points - self.points
        return motion

    def sample(self, where: np.ndarray, most: int) -> "Correspondences":
        """At most this many of the matches whose image points lie on the mask `where`, evenly spread."""
        rows = np.flatnonzero(where[nearest_pixels(self.points, where.shape)])
        return self.only(rows[:: 1 + len(rows) // most])

    def only(self, rows: np.ndarray) -> "Correspondences":
        return replace(self, points=self.points[rows], view_points=self.view_points[rows], weight=self.weight[rows])

    def plus(self, points: np.ndarray, view_points: np.ndarray, weight: np.ndarray | float) -> "Correspondences":
        """These matches, and those of the given ones that lie on their epipolar lines."""
        keep = self.geometry.parallax(points, self.geometry.rectify(view_points))[1] < _MAX_ADDED_RESIDUAL
        ends = np.r_[self.points, points[keep]], np.r_[self.view_points, view_points[keep]]
        return Correspondences(self.geometry, *ends, np.r_[self.weight, np.full(len(keep), weight, np.float32)[keep]])

    def reversed(self) -> "Correspondences":
        return Correspondences(self.geometry.reversed(), self.view_points, self.points, self.weight)


def densify(image: View, view: View, sparse: Correspondences) -> Correspondences | None:
    """Grow sparse matches into a match for every pixel that has a clear one, unless few pixels have."""
    geometry = sparse.geometry
    grid = pixel_grid(image.shape)
    parallax = sparse.parallax()
    neighbours = KDTree(sparse.points).query(sparse.points, min(7, len(parallax)))[1]
    steady = np.abs(parallax - np.median(parallax[neighbours], 1)) < _SEED_OUTLIER
    start = geometry.locate(interpolate(sparse.points[steady], parallax[steady], image.shape))
    positions, score = _search(image, view, start)

    # Corners cover more of the picture than keypoints do, and so fix the epipole better.
    allowed = (score > _CORNER_CORRELATION).view(np.uint8)
    corners = cv2.goodFeaturesToTrack(image.grey, _CORNERS, 0.002, minDistance=8, mask=allowed, blockSize=7)
    if corners is not None:
        x, y = corners.reshape(-1, 2).astype(int).T
        points = np.r_[sparse.points, grid[y, x]], np.r_[sparse.view_points, positions[y, x]]
        geometry = (fit_epipolar(*points, image.shape, view.shape) or (geometry,))[0]
    parallax, score = _on_epipolar_lines(geometry, positions, score)
    keypoint_parallax = geometry.parallax(sparse.points, geometry.rectify(sparse.view_points))[0]
    found_so_far = np.r_[parallax[score > MIN_CORRELATION][::20], keypoint_parallax]
    low, high = np.percentile(found_so_far, [0.2, 99.8]).clip(-_MAX_PARALLAX, _MAX_PARALLAX)

    # Search from the plane, which finds depth edges; then from the surface so far, which follows slanted surfaces.
    for from_plane in (True, False):
        if from_plane:
            start = geometry.locate(0 * score)
            span = (low - _RANGE_MARGIN, high + _RANGE_MARGIN)
        else:
            sure = score[::2, ::2] > MIN_CORRELATION
            span = (-_RANGE_MARGIN, _RANGE_MARGIN)
            start = geometry.locate(interpolate(grid[::2, ::2][sure], parallax[::2, ::2][sure], image.shape))
        found, found_score = _search(image, view, start, partial(_scanline_flow, geometry, *span))
        found_parallax, found_score = _on_epipolar_lines(geometry, found, found_score)
        better = (found_score > score).view(np.uint8)
        for new, old in ((found, positions), (found_score, score), (found_parallax, parallax)):
            cv2.copyTo(new, better, old)

    sure = score > MIN_CORRELATION
    if sure.sum() < _PIXELS_PER_SEED * min(len(sparse.points), _MOST_SEEDS):
        return None
    # A window across a depth edge gives the far side the near side's parallax, so such matches count for little.
    window = np.ones((WINDOW, WINDOW), np.uint8)
    step = cv2.dilate(np.where(sure, parallax, -1e4), window) - cv2.erode(np.where(sure, parallax, 1e4), window)
    weight = ((score[sure] - MIN_CORRELATION) / (1 - MIN_CORRELATION)) ** 2 / (1 + (step[sure] / _DEPTH_EDGE) ** 6)
    return Correspondences(geometry, grid[sure], positions[sure], weight)


def optical_flow(a: np.ndarray, b: np.ndarray, precise: bool = False) -> np.ndarray:
    """The motion (H, W, 2) from `a` to `b`: smoothed and at half size, or `precise`, for pictures that nearly agree."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setPatchStride(4)
    if precise:
        dis.setFinestScale(0)
        dis.setVariationalRefinementIterations(0)
    height, width = a.shape
    padding = (0, max(_FLOW_SIDE - height, 0)), (0, max(_FLOW_SIDE - width, 0))
    a, b = (np.pad(picture.astype(np.uint8, copy=False), padding, "edge") for picture in (a, b))
    return np.ascontiguousarray(dis.calc(a, b, None)[:height, :width])  # type: ignore[call-overload]


def _search(image: View, view: View, start: np.ndarray, find: Callable | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Improve the positions `start`, and score each by the correlation around it.

    `find` takes two contrast pictures, and returns their motion and where it was found. The default is optical flow.
    """
    grid = pixel_grid(image.shape)
    seen = lookup(view.known, start)
    a = image.contrast
    b = contrast(sample(view.grey, start), seen)
    if find:
        flow, found = find(a, b)
    else:
        a, b = np.where(image.known, a, b), np.where(seen, b, a)  # Equal pictures hold the flow still where unknown.
        flow = optical_flow(a, b)
        found = length(flow + sample(optical_flow(b, a), grid + flow)) < 1
    positions = sample(start, grid + flow)
    valid = image.known & lookup(view.known, positions) & found
    return positions, correlation(image.grey, sample(view.grey, positions), image.known, WINDOW) * erode(valid, 1)


def _on_epipolar_lines(geometry: Epipolar, positions: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parallax of each match, and its score: 0 if it leaves its line or belongs to no sizeable surface."""
    parallax, residual = geometry.parallax(pixel_grid(score.shape), geometry.rectify(positions))
    none = -32000
    is_candidate = (score > _SPECKLE_CORRELATION) & (residual < _MAX_RESIDUAL)
    levels = np.where(is_candidate, parallax.clip(-1000, 1000) * 16, none).astype(np.int16)  # In 1/16 pixels.
    cv2.filterSpeckles(levels, none, min(_SPECKLE_AREA, score.size // 200), 16)
    return parallax, score * (levels > none)


def _scanline_flow(
    geometry: Epipolar, low: float, high: float, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Semi-global matching for parallax in [low, high]. In polar coordinates about the epipole, its lines are rows."""
    x, y, w = geometry.epipole
    w = np.copysign(max(abs(w), 1e-5), w)  # An epipole at infinity is moved to very far away.
    epipole = complex(x / w, y / w)
    if w > 0:  # Positive parallax then moves a point inwards.
        low, high = -high, -low
    heading = np.exp(1j * np.angle(complex(a.shape[1], a.shape[0]) / 2 - epipole))
    offsets = (np.arange(a.shape[1]) + 1j * np.arange(a.shape[0])[:, None] - epipole).astype(np.complex64)
    radius = np.abs(offsets)
    angle = np.angle(offsets * np.complex64(heading.conjugate()))

    count = 16 * int(np.ceil((high - low) / 16))
    least = -int(np.ceil(high))  # OpenCV's disparity is the column in `a` minus the column in `b`.
    first = float(radius.min()) - max(least + count, 0)
    step = 1 / float(radius.mean())
    radii = np.arange(first, radius.max() + max(-least, 0) + 2)
    polar = epipole + np.outer(heading * np.exp(1j * np.arange(angle.min(), angle.max() + step, step)), radii)
    rows = [cv2.remap(x, _points(polar), None, cv2.INTER_LINEAR, borderValue=128) for x in (a, b)]  # type: ignore[call-overload]
    matcher = cv2.StereoSGBM.create(least, count, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY, **_SMOOTHNESS, **_CHECKS)
    back = cv2.merge([radius - first, (angle - angle.min()) / step])
    disparity = sample(matcher.compute(*rows), back, cv2.INTER_NEAREST).astype(np.float32) / 16
    found = disparity >= least
    return _points(offsets * (-disparity * found / np.maximum(radius, 1))), found


def _points(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.complex64)[..., None].view(np.float32)
