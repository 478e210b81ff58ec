"""Two-view geometry as a plane plus parallax.

Warping a view by the homography of any plane *rectifies* it: what is left of a point's motion runs along the line
through the epipole, and one number per pixel, its parallax, says how far. Over a flat surface, parallax is an affine
function of position, so filling it in with planes keeps straight lines straight.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..base.fields import homogeneous, length, pixel_grid, project

_ON_PLANE = 1.5  # Pixels. More takes shallow scenes for flat ones; less takes lens distortion for depth.
_FLAT_SHARE = 0.98  # A scene is flat if its homography has this share of the inliers. Less overlooks small things.
_MIN_MATCHES = 6, 12  # For a homography, and for a fundamental matrix. Fewer fit by chance.
_MAX_AREA_RATIO = 64  # A homography that changes areas by more has collapsed. Less rejects close-ups.
_ANCHOR_WEIGHT = 0.03  # More distorts the rectified view less, and leaves more parallax to search.
_OUTLIER_PARALLAX = 4  # Pixels from which a match pulls less on the plane. Less makes the plane follow one surface.


@dataclass(frozen=True)
class Epipolar:
    plane: np.ndarray
    """Homography from the image to the view."""
    epipole: np.ndarray
    """Homogeneous, in the image. Scaled so that parallax is roughly in pixels, and signed so that from the rectified
    view to the image it grows towards the camera."""

    @classmethod
    def flat(cls, plane: np.ndarray) -> "Epipolar":
        """A flat scene or a camera that only turned has no parallax, so any epipole will do."""
        return cls(plane, np.array([1.0, 0.0, 0.0]))

    def shift(self, points: np.ndarray, parallax: np.ndarray) -> np.ndarray:
        """Move points along their epipolar lines."""
        x, y, w = self.epipole.tolist()
        scale = 1 / np.maximum(1 + parallax * w, 0.05)
        return np.stack([(points[..., 0] + parallax * x) * scale, (points[..., 1] + parallax * y) * scale], -1)

    def parallax(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parallax that shifts `start` nearest to `end`, and the length of the residual."""
        x, y, w = self.epipole.tolist()
        ux, uy = x - end[..., 0] * w, y - end[..., 1] * w
        dx, dy = end[..., 0] - start[..., 0], end[..., 1] - start[..., 1]
        squared = ux * ux + uy * uy + 1e-5
        return (dx * ux + dy * uy) / squared, np.abs(dx * uy - dy * ux) / np.sqrt(squared)

    def rectify(self, view_points: np.ndarray) -> np.ndarray:
        return project(view_points, np.linalg.inv(self.plane))

    def locate(self, parallax: np.ndarray, correction: np.ndarray | float = 0.0) -> np.ndarray:
        """Where in the view each image pixel lies, given its parallax (H, W) towards the rectified view."""
        return project(self.shift(pixel_grid(parallax.shape), parallax) + correction, self.plane)

    def reversed(self) -> "Epipolar":
        """The same geometry with the image and the view swapped."""
        return Epipolar(np.linalg.inv(self.plane), -self.plane @ self.epipole)


def _fundamental(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The fundamental matrix of noisy matches, and its inliers."""
    if len(p) < _MIN_MATCHES[1]:
        return None
    try:
        matrix, inliers = cv2.findFundamentalMat(
            p, q, cv2.USAC_MAGSAC, ransacReprojThreshold=1, confidence=0.9999, maxIters=5000
        )
    except cv2.error:  # OpenCV asserts when every sample is degenerate.
        return None
    return None if matrix is None else (matrix, inliers.ravel() > 0)


def fit_epipolar(
    p: np.ndarray, q: np.ndarray, shape: tuple[int, ...], view_shape: tuple[int, ...]
) -> tuple[Epipolar, np.ndarray] | None:
    """The geometry of matches from `p` in the image to `q` in the view, and its inliers."""
    if len(p) < _MIN_MATCHES[0]:
        return None
    flat = cv2.findHomography(p, q, cv2.USAC_MAGSAC, ransacReprojThreshold=_ON_PLANE)[0]
    on_plane = np.zeros(len(p), bool) if flat is None else length(project(p, flat) - q) < _ON_PLANE
    # No matrix can beat a plane that holds nearly all matches, and OpenCV can search for one for ten seconds.
    found = None if on_plane.mean() >= _FLAT_SHARE else _fundamental(p, q)
    if found is None or on_plane.sum() >= _FLAT_SHARE * found[1].sum():
        if flat is None or not _is_plausible(flat, p[on_plane]):
            return None
        return Epipolar.flat(flat), on_plane

    matrix, inliers = found
    plane = _middle_plane(matrix, p[inliers], q[inliers], shape)
    if not _is_plausible(plane, p[inliers]):
        return None
    epipole = np.linalg.svd(matrix)[2][2]
    speed = length(epipole[:2] - pixel_grid(shape)[::16, ::16] * epipole[2])
    epipole = epipole / np.sqrt(np.mean(speed**2))

    # The matrix leaves near and far open. With ordinary lenses, only one reading puts the scene before both cameras.
    camera, view_camera = default_intrinsics(shape), default_intrinsics(view_shape)
    rays = project(p[inliers][:200], np.linalg.inv(camera)), project(q[inliers][:200], np.linalg.inv(view_camera))
    pose = cv2.recoverPose(view_camera.T @ matrix @ camera, *rays, np.eye(3), distanceThresh=1e6)  # type: ignore[call-overload]
    centre = -pose[1].T @ pose[2].ravel()
    return Epipolar(plane, epipole * (1 if centre @ np.linalg.solve(camera, epipole) > 0 else -1)), inliers


def default_intrinsics(shape: tuple[int, ...]) -> np.ndarray:
    focal = max(shape[:2])
    return np.array([[focal, 0, shape[1] / 2], [0, focal, shape[0] / 2], [0, 0, 1]])


def area_ratio(homography: np.ndarray, points: np.ndarray) -> float:
    """The factor by which a homography typically enlarges areas around `points`. It is negative for a mirror."""
    return float(np.median(np.linalg.det(homography) / (homogeneous(points) @ homography[2]) ** 3))


def _is_plausible(homography: np.ndarray, points: np.ndarray) -> bool:
    """Whether a homography neither mirrors nor collapses the surroundings of `points`."""
    return len(points) > 0 and 1 / _MAX_AREA_RATIO < area_ratio(homography, points) < _MAX_AREA_RATIO


def _middle_plane(matrix: np.ndarray, p: np.ndarray, q: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The homography that agrees with the fundamental matrix and follows most matches without much distortion."""
    # Four anchors move by the typical local turn and zoom. They keep the plane from cutting across layers of depth.
    a, b = p @ [1, 1j], q @ [1, 1j]
    near = KDTree(p).query(p, min(8, len(p)))[1]
    spans = a[near] - a[:, None], b[near] - b[:, None]
    ratios = spans[1][np.abs(spans[0]) > 2] / spans[0][np.abs(spans[0]) > 2]
    anchors = np.array([x + 1j * y for x in (0, shape[1]) for y in (0, shape[0])])
    moved = _complex_median(ratios) * anchors + _complex_median(b - _complex_median(ratios) * a)
    start, end = homogeneous(np.r_[p, np.c_[anchors.real, anchors.imag]]), np.r_[q, np.c_[moved.real, moved.imag]]

    # The planes that agree are base + epipole v'. A point lies on one if v . start equals its offset.
    epipole = np.linalg.svd(matrix.T)[2][2]
    base = np.cross(epipole, matrix.T).T
    mapped = start @ base.T
    direction, residual = epipole[:2] - end * epipole[2], end * mapped[:, 2:] - mapped[:, :2]
    offset = (direction * residual).sum(1) / ((direction**2).sum(1) + 1e-12)
    depth = np.abs(mapped[:, 2] + offset * epipole[2])
    pixels = length(direction) / np.maximum(depth, 0.5 * np.median(depth))  # per unit of offset

    weight = np.r_[np.zeros(len(p)), np.full(4, _ANCHOR_WEIGHT * np.sqrt(len(p)))]
    for _ in range(6):
        tilt = np.linalg.lstsq(start * (weight * pixels)[:, None], offset * weight * pixels)[0]
        weight[:-4] = 1 / np.hypot(1, ((start @ tilt - offset) * pixels)[:-4] / _OUTLIER_PARALLAX)
    plane = base + np.outer(epipole, tilt)
    return plane / (start[:-4].mean(0) @ plane[2])


def _complex_median(values: np.ndarray) -> complex:
    return complex(np.median(values.real), np.median(values.imag)) if values.size else 1
