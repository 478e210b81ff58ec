"""Dense matches between the known part of an image and a view."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..base.fields import (
    contrast,
    correlation,
    erode,
    interpolate,
    length,
    lookup,
    nearest_pixels,
    pixel_grid,
    project,
    sample,
)
from .epipolar import Epipolar, fit_epipolar
from .view import View

SURE = 0.7
"""The local correlation above which a match is kept."""
_SMOOTHNESS = {"blockSize": 5, "P1": 300, "P2": 5000, "preFilterCap": 63}
"""Of semi-global matching. Larger ones bridge plain surfaces, and round off depth edges."""
_CHECKS = {"disp12MaxDiff": 1, "uniquenessRatio": 10, "speckleWindowSize": 100, "speckleRange": 2}

Flow = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From two contrast pictures to the motion (H, W, 2) between them and where it was found."""


@dataclass(frozen=True)
class Correspondences:
    geometry: Epipolar
    points: np.ndarray
    """(N, 2), in the image."""
    view_points: np.ndarray
    weight: np.ndarray
    is_same_spot: bool = False
    """Whether the camera only turned, so that the geometry's plane holds for all depths."""

    def parallax(self) -> np.ndarray:
        return self.geometry.parallax(self.points, self.geometry.rectify(self.view_points))[0]

    def motion(self, shape: tuple[int, ...]) -> np.ndarray:
        """(H, W, 2): the way from each pixel of the image to its match, or NaN."""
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
        """With those of some more matches that obey the geometry."""
        keep = self.geometry.parallax(points, self.geometry.rectify(view_points))[1] < 1.5
        ends = np.r_[self.points, points[keep]], np.r_[self.view_points, view_points[keep]]
        return Correspondences(self.geometry, *ends, np.r_[self.weight, np.full(len(keep), weight, np.float32)[keep]])

    def reversed(self) -> "Correspondences":
        return Correspondences(self.geometry.reversed(), self.view_points, self.points, self.weight)


def densify(image: View, view: View, sparse: Correspondences) -> Correspondences | None:
    """Grow sparse matches into a match for every pixel that has a clear one, unless few pixels have."""
    geometry, grid = sparse.geometry, pixel_grid(image.shape)
    parallax = sparse.parallax()
    neighbours = KDTree(sparse.points).query(sparse.points, min(7, len(parallax)))[1]
    steady = np.abs(parallax - np.median(parallax[neighbours], 1)) < 10
    search = partial(_search, image, view, image.contrast)
    positions, score = search(
        geometry.locate(interpolate(sparse.points[steady], parallax[steady], image.shape)), optical_flow
    )

    # Corners cover more of the picture than keypoints do, and so fix the epipole better.
    corners = cv2.goodFeaturesToTrack(
        image.grey, 800, qualityLevel=0.002, minDistance=8, mask=(score > 0.75).view(np.uint8), blockSize=7
    )
    if corners is not None:
        x, y = corners.reshape(-1, 2).astype(int).T
        points = np.r_[sparse.points, grid[y, x]], np.r_[sparse.view_points, positions[y, x]]
        geometry = (fit_epipolar(*points, image.shape, view.shape) or (geometry,))[0]
    parallax, score = _on_epipolar_lines(geometry, positions, score)
    keypoint_parallax = geometry.parallax(sparse.points, geometry.rectify(sparse.view_points))[0]
    low, high = np.percentile(np.r_[parallax[score > SURE][::20], keypoint_parallax], [0.2, 99.8]).clip(-98, 98)

    # Search from the plane, which finds depth edges; then from the surface so far, which follows slanted surfaces.
    for from_plane, span in ((True, (low - 16, high + 16)), (False, (-16, 16))):
        if from_plane:
            start = project(grid, geometry.plane)
        else:
            sure = score[::2, ::2] > SURE
            start = geometry.locate(interpolate(grid[::2, ::2][sure], parallax[::2, ::2][sure], image.shape))
        found, found_score = search(start, partial(_scanline_flow, geometry, *span))
        found_parallax, found_score = _on_epipolar_lines(geometry, found, found_score)
        better = (found_score > score).view(np.uint8)
        for new, old in ((found, positions), (found_score, score), (found_parallax, parallax)):
            cv2.copyTo(new, better, old)

    sure = score > SURE
    if sure.sum() < 50 * min(len(sparse.points), 40):  # Night against day: the pictures have no texture in common.
        return None
    # A window across a depth edge gives the far side the near side's parallax, so such matches count for little.
    window = np.ones((9, 9), np.uint8)
    step = cv2.dilate(np.where(sure, parallax, -1e4), window) - cv2.erode(np.where(sure, parallax, 1e4), window)
    weight = ((score[sure] - SURE) / (1 - SURE)) ** 2 / (1 + (step[sure] / 3) ** 6)
    return Correspondences(geometry, grid[sure], positions[sure], weight)


def one_way_flow(a: np.ndarray, b: np.ndarray, precise: bool = False) -> np.ndarray:
    """Free 2D motion from `a` to `b`: smoothed and at half size, or `precise`, for pictures that nearly agree."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setPatchStride(4)
    if precise:
        dis.setFinestScale(0)
        dis.setVariationalRefinementIterations(0)
    return dis.calc(a, b, None)  # type: ignore[call-overload]


def optical_flow(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That motion, and where it is the same both ways."""
    forward, backward = one_way_flow(a, b), one_way_flow(b, a)
    return forward, length(forward + sample(backward, pixel_grid(a.shape) + forward)) < 1


def _search(image: View, view: View, a: np.ndarray, start: np.ndarray, find: Flow) -> tuple[np.ndarray, np.ndarray]:
    """Improve the positions `start` by a flow, and score each by how alike the pictures then are around it."""
    seen = lookup(view.known, start)
    b = contrast(sample(view.grey, start), seen)
    if find is optical_flow:  # Equal pictures hold the flow still where one of them is unknown.
        a, b = np.where(image.known, a, b), np.where(seen, b, a)
    flow, found = find(a, b)
    positions = sample(start, pixel_grid(image.shape) + flow)
    valid = image.known & lookup(view.known, positions) & found
    return positions, correlation(image.grey, sample(view.grey, positions), image.known, 9) * erode(valid, 1)


def _on_epipolar_lines(geometry: Epipolar, positions: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parallax of each match, and its score: 0 if it leaves its line or belongs to no sizeable surface."""
    parallax, residual = geometry.parallax(pixel_grid(score.shape), geometry.rectify(positions))
    none = -32000
    levels = np.where((score > 0.55) & (residual < 2), parallax.clip(-1000, 1000) * 16, none).astype(np.int16)
    cv2.filterSpeckles(levels, none, min(400, score.size // 200), 16)
    return parallax, score * (levels > none)


def _scanline_flow(
    geometry: Epipolar, low: float, high: float, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Semi-global matching for parallax in [low, high]. In polar coordinates about the epipole, its lines are rows."""
    x, y, w = geometry.epipole
    w = np.copysign(max(abs(w), 1e-5), w)  # An epipole at infinity is moved to very far away.
    pole = complex(x / w, y / w)
    if w > 0:  # Positive parallax then moves a point inwards.
        low, high = -high, -low
    heading = np.exp(1j * np.angle(complex(a.shape[1], a.shape[0]) / 2 - pole))
    offsets = (np.arange(a.shape[1]) + 1j * np.arange(a.shape[0])[:, None] - pole).astype(np.complex64)
    radius, angle = np.abs(offsets), np.angle(offsets * np.complex64(heading.conjugate()))

    count = 16 * int(np.ceil((high - low) / 16))
    least = -int(np.ceil(high))  # OpenCV's disparity is the column in `a` minus the column in `b`.
    first, step = float(radius.min()) - max(least + count, 0), 1 / float(radius.mean())
    radii = np.arange(first, radius.max() + max(-least, 0) + 2)
    polar = pole + np.outer(heading * np.exp(1j * np.arange(angle.min(), angle.max() + step, step)), radii)
    rows = [cv2.remap(x, _points(polar), None, cv2.INTER_LINEAR, borderValue=128) for x in (a, b)]  # type: ignore[call-overload]
    matcher = cv2.StereoSGBM.create(least, count, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY, **_SMOOTHNESS, **_CHECKS)
    back = cv2.merge([radius - first, (angle - angle.min()) / step])
    disparity = sample(matcher.compute(*rows), back, cv2.INTER_NEAREST).astype(np.float32) / 16
    found = disparity >= least
    return _points(offsets * (-disparity * found / np.maximum(radius, 1))), found


def _points(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.complex64)[..., None].view(np.float32)
