"""SIFT matches between an image and a view."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..base.fields import erode, homogeneous, length, lookup, pixel_grid, project, sample
from .epipolar import Epipolar
from .view import View

Matches = tuple[np.ndarray, np.ndarray]
"""Float32 points (N, 2) in the image, and the same points in the view."""
_PIXELS_EACH, _COUNTS = 87, (1500, 3000)  # The area for each keypoint, and limits to their number. More are slower.
_MIN_SIMILARITY, _RATIO = 0.75, 0.9  # Of matched descriptors, and Lowe's ratio test. Stricter ones lose hard views.
_CHECKED_MATCHES, _SHIFT_ERROR, _FRAME_ERROR = 25, 0.45, 0.6
"""A match needs two neighbours that move, scale and turn as it does, within these shares. Less loses slanted walls."""
_MIRROR_FACTOR, _MIRROR_MARGIN = 2.5, 8  # The lead that a mirrored view needs. Less rejects symmetrical façades.
_LINE_DISTANCE = 2  # Pixels from an epipolar line. More forgives a poor geometry, and admits more rivals.
_ENOUGH_ON_LINES = 250  # Fewer matches are sought again in the rectified view, which is slow but finds sheared ground.
_SURFACE_STEP, _SURFACE_SLOPE = 1.5, 0.15  # The parallax between neighbours on one surface, and more for each pixel.
_SURFACE_GAPS = 3, 70  # Pixels between neighbours on a surface. A nearer one is the same keypoint again.
_TILTS = (1.8, 0.9), (0.9, 1.8)  # Simulated foreshortening in x and y. Each costs a further detection.


@dataclass(frozen=True)
class Keypoints:
    points: np.ndarray
    descriptors: np.ndarray
    frames: np.ndarray
    """The size and direction of each keypoint, as a complex number."""


def detect(grey: np.ndarray, known: np.ndarray) -> Keypoints:
    """RootSIFT keypoints."""
    most = int(np.clip(grey.size / _PIXELS_EACH, *_COUNTS))
    sift = cv2.SIFT.create(most, contrastThreshold=0.01, enable_precise_upscale=True)
    keys, descriptors = sift.detectAndCompute(grey, erode(known, 2).view(np.uint8))
    descriptors = descriptors if keys else np.zeros((0, 128), np.float32)
    return Keypoints(
        np.array([key.pt for key in keys], np.float32).reshape(-1, 2),
        np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)),
        np.array([key.size for key in keys]) * np.exp(1j * np.radians([key.angle for key in keys])),
    )


def match_keypoints(a: Keypoints, b: Keypoints, allowed: np.ndarray | None = None) -> Matches:
    """Mutual, distinct matches whose neighbours move as they do, among the pairs that are `allowed` (a, b)."""
    nothing = a.points[:0], b.points[:0]
    if min(len(a.points), len(b.points)) < 2:
        return nothing
    similarity = a.descriptors @ b.descriptors.T
    if allowed is not None:
        similarity *= allowed
    i, j = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[i, j]
    mutual = best >= similarity.max(0)[j]
    similarity[i, j] = -1
    keep = mutual & (best > _MIN_SIMILARITY) & (1 - best < _RATIO**2 * (1 - similarity.max(1)))
    i, j = i[keep], j[keep]
    if len(i) < 2:
        return nothing

    p, q, change = a.points[i] @ [1, 1j], b.points[j] @ [1, 1j], b.frames[j] / a.frames[i]
    near = KDTree(a.points[i]).query(a.points[i], min(_CHECKED_MATCHES, len(i)))[1]
    predicted = (p[near] - p[:, None]) * change[:, None]
    agrees = np.abs(q[near] - q[:, None] - predicted) < _SHIFT_ERROR * np.abs(predicted)
    keep = (agrees & (np.abs(change[near] / change[:, None] - 1) < _FRAME_ERROR)).sum(1) >= 2
    return a.points[i[keep]], b.points[j[keep]]


def match_corners(a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray]) -> Matches:
    """Mutual matches between the `corners` of two views."""
    found = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(a[1], b[1]) if len(a[0]) and len(b[0]) else []
    return a[0][[match.queryIdx for match in found]], b[0][[match.trainIdx for match in found]]


def is_mirrored(a: Keypoints, b: Keypoints) -> bool:
    """Whether the second picture matches the first far better once it is mirrored."""
    if min(len(a.points), len(b.points)) < 2:
        return False
    # A descriptor is 4 x 4 histograms of 8 directions, so a mirror only changes their order.
    mirrored = np.roll(b.descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, ::-1], 1, 3).reshape(-1, 128)
    some = a.descriptors[:: 1 + len(a.points) // 600]
    plain, flipped = (1.01 - (some @ descriptors.T).max(1) for descriptors in (b.descriptors, mirrored))
    return (flipped < 0.5 * plain).sum() > _MIRROR_FACTOR * (plain < 0.5 * flipped).sum() + _MIRROR_MARGIN


def match_warped(
    keypoints: Keypoints, view: View, homography: np.ndarray, shape: tuple[int, ...], radius: float | None = None
) -> Matches:
    """Match against the picture of this `shape` whose pixels `homography` takes from the view."""
    warped = _detect_warped(view, homography, shape)
    gaps = (np.abs(keypoints.points[:, axis, None] - warped.points[:, axis]) for axis in (0, 1))
    p, q = match_keypoints(keypoints, warped, None if radius is None else np.maximum(*gaps) < radius)
    return p, project(q, homography)


def match_on_lines(image: View, view: View, a: Keypoints, b: Keypoints, geometry: Epipolar) -> Matches:
    """Match along the epipolar lines only, where more keypoints pass the ratio test since they have fewer rivals."""
    lines = np.cross(homogeneous(a.points), geometry.epipole)
    lines = (lines / (length(lines)[:, None] + 1e-9)).astype(np.float32)

    def on_lines(rectified: np.ndarray) -> np.ndarray:
        return np.abs(lines @ homogeneous(rectified).T) < _LINE_DISTANCE

    p, q = plain = pool(match_keypoints(a, b, on_lines(geometry.rectify(b.points))))
    if len(p) < _ENOUGH_ON_LINES:
        warped = _detect_warped(view, geometry.plane, image.shape)
        p, q = match_keypoints(a, warped, on_lines(warped.points))
        p, q = pool(plain, (p, project(q, geometry.plane)))
    if len(p) < 2:
        return p[:0], q[:0]
    # A chance match lies at any depth; a true one has neighbours on its surface.
    parallax = geometry.parallax(p, geometry.rectify(q))[0]
    gaps, near = KDTree(p).query(p, min(9, len(p)))
    same_depth = np.abs(parallax[near] - parallax[:, None]) < _SURFACE_STEP + _SURFACE_SLOPE * gaps
    keep = (same_depth & (gaps > _SURFACE_GAPS[0]) & (gaps < _SURFACE_GAPS[1])).sum(1) >= 2
    return p[keep], q[keep]


def _detect_warped(view: View, homography: np.ndarray, shape: tuple[int, ...]) -> Keypoints:
    source = project(pixel_grid(shape), homography)
    return detect(sample(view.grey, source), lookup(view.known, source))


def match_tilted(keypoints: Keypoints, view: View) -> Matches:
    """Match against the view as it would look from the side and from above, which SIFT alone does not bridge."""
    found = []
    for stretch in _TILTS:
        shape = int(view.shape[0] / stretch[1]) + 1, int(view.shape[1] / stretch[0]) + 1
        found.append(match_warped(keypoints, view, np.diag([*stretch, 1.0]), shape))
    return pool(*found)


def pool(*matches: Matches) -> Matches:
    """All the matches, each place counted once."""
    p, q = (np.concatenate(side) for side in zip(*matches, strict=True))
    first = np.unique(np.round(np.c_[p, q] / 3), axis=0, return_index=True)[1]
    return p[first], q[first]
