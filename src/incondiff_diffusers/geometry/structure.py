"""Matches by the layout of edges, for upright photos whose light or season is too different for keypoints.

Only the direction of each edge is used: not its strength, nor which side is brighter.
"""

import cv2
import numpy as np

from ..base.fields import blur, erode, length, lookup, pixel_grid, project, reduced, rescale, resize, sample, weighted
from .keypoints import Matches
from .view import View

_DIRECTIONS, _HISTOGRAM_CELL = 6, 6  # A descriptor has 5 by 5 cells of these pixels, each with these edge directions.
_COARSE_SIDE = 200  # Pixels at which the pictures are described. More is slower, and needs them more alike.
_ZOOMS, _ZOOM_ERROR = 2 ** (np.arange(-3, 5) / 3), 0.3  # The scales tried, and how far a fit may be from its own.
_MIN_POINTS, _MIN_NORM = 8, 0.25  # The descriptors that a fit needs, and their contrast. Less matches noise.
_HALF_WINDOW, _SEARCH_RADIUS = 14, 20  # Pixels. More of either is slower, and bridges more change or parallax.
_MIN_PEAK, _PEAK_NEIGHBOURHOOD = 0.3, 80  # A window's correlation, and the pixels within which others must confirm it.


def match_structure(image: View, view: View) -> Matches:
    """Find the view's place and scale from coarse descriptors, then match small windows around that guess."""
    nothing = np.zeros((0, 2), np.float32), np.zeros((0, 2), np.float32)
    factor = np.sqrt(image.shape[0] * image.shape[1]) / _COARSE_SIDE
    points, descriptors = _describe(image, factor, stride=6)
    best: tuple[int, np.ndarray | None] = 0, None
    for zoom in _ZOOMS:
        view_factor = zoom * np.sqrt(view.shape[0] * view.shape[1]) / _COARSE_SIDE
        view_points, view_descriptors = _describe(view, view_factor, stride=3 if zoom > 0.7 else 4)
        if min(len(points), len(view_points)) < _MIN_POINTS:
            continue
        similarity = descriptors @ view_descriptors.T
        nearest = similarity.argmax(1)
        mutual = similarity[np.arange(len(points)), nearest] >= similarity.max(0)[nearest]
        if mutual.sum() < _MIN_POINTS:
            continue
        p, q = points[mutual], view_points[nearest[mutual]]
        affine, inliers = cv2.estimateAffinePartial2D(p, q, ransacReprojThreshold=6 * view_factor)
        if affine is None or abs(complex(*affine[:, 0]) * factor / view_factor - 1) > _ZOOM_ERROR:
            continue
        if inliers.sum() > best[0]:
            best = int(inliers.sum()), np.r_[affine, [[0, 0, 1]]]
    return nothing if best[1] is None else _match_windows(image, view, best[1])


def _edges(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(H, W, directions): how clearly an edge runs each way."""
    smooth = blur(np.sqrt(grey.astype(np.float32) + 4), 0.8)
    dx, dy = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
    strength = np.sqrt(dx * dx + dy * dy)
    angles = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    along = [np.abs(dx * float(np.cos(angle)) + dy * float(np.sin(angle))) for angle in angles]
    edges = cv2.merge([np.maximum(x - 0.8 * strength, 0) for x in along])
    return weighted(edges, erode(known, 1) / (blur(strength, 3) + 0.5))


def _describe(view: View, factor: float, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on a grid, and unit descriptors of the edges in 5 by 5 cells around each."""
    shape, reach = reduced(view.shape, factor), 2 * _HISTOGRAM_CELL
    if min(shape) <= 2 * reach:
        return np.zeros((0, 2), np.float32), np.zeros((0, 0), np.float32)
    known = resize(view.known.astype(np.float32), shape) > 0.99
    pooled = np.sqrt(blur(_edges(resize(view.grey, shape), known), _HISTOGRAM_CELL / 2.5))
    windows = np.lib.stride_tricks.sliding_window_view(pooled, (2 * reach + 1,) * 2, (0, 1))
    centres = np.s_[reach:-reach:stride, reach:-reach:stride]
    usable = cv2.blur(known.astype(np.float32), (2 * reach + 1,) * 2)[centres] > 0.75
    cells = windows[::stride, ::stride, :, ::_HISTOGRAM_CELL, ::_HISTOGRAM_CELL][usable]
    descriptors = (cells - 0.7 * cells.mean((2, 3), keepdims=True)).reshape(len(cells), _DIRECTIONS * 25)
    descriptors -= descriptors.mean(1, keepdims=True)
    norm = np.linalg.norm(descriptors, axis=1)
    points, textured = rescale(pixel_grid(shape)[centres][usable], shape, view.shape), norm > _MIN_NORM
    return points[textured], descriptors[textured] / (norm[textured, None] + 1e-9)


def _match_windows(image: View, view: View, guess: np.ndarray) -> Matches:
    """Slide windows of the image's edges over the roughly aligned view's, and keep clear peaks."""
    source = project(pixel_grid(image.shape), guess)
    seen = lookup(view.known, source)
    search, margin = _SEARCH_RADIUS, _HALF_WINDOW + _SEARCH_RADIUS
    a, b = (
        np.pad(_orientation(grey, known), ((margin, margin), (margin, margin), (0, 0)))
        for grey, known in ((image.grey, image.known), (sample(view.grey, source), seen))
    )
    allowed = erode(image.known & seen, 4).view(np.uint8)
    corners = cv2.goodFeaturesToTrack(image.grey, 250, 0.005, minDistance=_HALF_WINDOW, mask=allowed, blockSize=7)
    found = []
    for x, y in [] if corners is None else corners.reshape(-1, 2).astype(int):
        area = b[y : y + 2 * margin + 1, x : x + 2 * margin + 1]
        window = a[y : y + 2 * margin + 1, x : x + 2 * margin + 1][search:-search, search:-search]
        scores = cv2.matchTemplate(area, window, cv2.TM_CCOEFF_NORMED)
        _, peak, _, (u, v) = cv2.minMaxLoc(scores)
        if peak > _MIN_PEAK and min(u, v) > 0 and max(u, v) < 2 * search:
            found.append((x, y, x + u - search, y + v - search))
    p, q = np.array(found, np.float32).reshape(-1, 2, 2).transpose(1, 0, 2).copy()
    # Chance peaks point anywhere; true ones agree with their neighbours.
    gaps = length(p[:, None] - p)
    keep = ((gaps < _PEAK_NEIGHBOURHOOD) & (length((q - p)[:, None] - (q - p)) < 2 + 0.04 * gaps)).sum(1) > 3
    return p[keep], project(q[keep], guess)


def _orientation(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(H, W, 2): the edge direction as a doubled angle, which makes opposite gradients equal."""
    doubled = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    return blur(_edges(grey, known) @ np.c_[np.cos(doubled), np.sin(doubled)].astype(np.float32), 1)
