"""Sparse matches between an image and a view."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from .fields import erode, lookup, pixel_grid, project, sample

Matches = tuple[np.ndarray, np.ndarray]
"""Points (N, 2) in the image, and the same points in the view."""
Matcher = Callable[[np.ndarray, np.ndarray], Matches]
"""Finds matches between two uint8 RGB pictures."""
K = dict(ratio=0.9, r2=0.85, ct=0.01, nb=2, rad=100)


@dataclass(frozen=True)
class Keypoints:
    points: np.ndarray
    descriptors: np.ndarray
    frames: np.ndarray
    """Size and direction of each keypoint, as a complex number."""


def detect(grey: np.ndarray, known: np.ndarray, count: int = 3000) -> Keypoints:
    """RootSIFT keypoints."""
    sift = cv2.SIFT.create(count, contrastThreshold=K["ct"], enable_precise_upscale=True)
    keys, descriptors = sift.detectAndCompute(grey, erode(known, 2).view(np.uint8))
    descriptors = descriptors if keys else np.zeros((0, 128), np.float32)
    return Keypoints(
        np.array([key.pt for key in keys], np.float32).reshape(-1, 2),
        np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)),
        np.array([key.size * np.exp(1j * np.radians(key.angle)) for key in keys], np.complex64),
    )


def _mutual(similarity: np.ndarray, ratio: float):
    rows, best = np.arange(len(similarity)), similarity.argmax(1)
    first = similarity[rows, best]
    mutual = first >= similarity.max(0)[best]
    similarity[rows, best] = -1
    keep = mutual & (1 - first < ratio**2 * (1 - similarity.max(1)))
    return rows[keep], best[keep]


def match_keypoints(a: Keypoints, b: Keypoints, upright=False) -> Matches:
    if min(len(a.points), len(b.points)) < 8:
        return a.points[:0], b.points[:0]
    similarity = a.descriptors @ b.descriptors.T
    if upright:
        for axis in (0, 1):
            similarity *= np.abs(a.points[:, axis, None] - b.points[:, axis]) < K["rad"]
    i, j = _mutual(similarity, K["ratio"])
    if len(i) < 8:
        return a.points[:0], b.points[:0]
    # A true match has neighbours that move as its own change of size and direction predicts.
    p, q = (np.ascontiguousarray(x).view(np.complex64)[:, 0] for x in (a.points[i], b.points[j]))
    change = b.frames[j] / a.frames[i]
    near = KDTree(a.points[i]).query(a.points[i], min(25, len(i)))[1]
    predicted = (p[near] - p[:, None]) * change[:, None]
    agrees = (np.abs(q[near] - q[:, None] - predicted) < 0.45 * np.abs(predicted)) & (
        np.abs(change[near] / change[:, None] - 1) < 0.6
    )
    keep = agrees.sum(1) >= K["nb"]
    return a.points[i[keep]], b.points[j[keep]]


def rematch(keypoints, image, view, homography):
    source = project(pixel_grid(image.shape), homography)
    p, q = match_keypoints(keypoints, detect(sample(view.grey, source), lookup(view.known, source)), True)
    return p, project(q, homography) if len(q) else q
