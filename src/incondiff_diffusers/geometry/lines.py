"""Keep a view's straight edges straight when it is warped.

Near a straight edge, the distance to it is an affine function of position, from wherever it is seen. So that function
is fitted to what the warp gives, and the warp is moved across the edge by what is left.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ..base.fields import (
    bin_points,
    blur,
    grey,
    length,
    nearest_pixels,
    pixel_grid,
    plane_of,
    project,
    reduced,
    rescale,
    resize,
)
from ..images import bounds
from .segments import find_segments
from .view import View

_SHORTEST = 24  # Pixels. Shorter segments are mostly texture, and a bend in one does not show.
_HALF_WIDTH = 3  # Pixels on each side of an edge that are made straight. More reaches into other surfaces.
_LANES = 2 * _HALF_WIDTH + 3  # Parallels to an edge, one pixel apart.
_REACHES = 10, 5, 2.5, 1.2  # The pixels over which each round spreads. The wide ones keep the texture beside it whole.
_EDGE_MARGIN = 48  # Edges are followed these pixels beyond the holes' box, where the photo pins them. More is slower.
_MEASURED_WEIGHT = 6  # Of a pixel where the warp was measured, against 1 elsewhere. Less moves what was right.
_OUTLIER_BEND = 0.5  # Pixels from which a part of an edge pulls less on its line. More lets a bend tilt the line.
_DEPTH_BREAK = 4  # A part that is off by more pixels lies at another depth, and is moved less and less.
_DAMPING = 0.05  # The density of edges at which half of a correction is made. More fades it out sooner beside them.
_ASIDE = 1.5  # Depth is read this many cells beside an edge. Nearer, matches mix its two sides.
_EDGE_COVER, _EDGE_INLIERS, _EDGE_RESIDUAL = 0.2, 0.7, 0.5
"""An edge gives its depth to the hole if this share is matched, and this share of that is linear within this error."""
_EDGE_WEIGHT = 2  # Of an edge's depth in each cell. More overrules the surfaces beside the edge.


def straightened(image: View, view: View, warps: Sequence[np.ndarray], measured: np.ndarray) -> list[np.ndarray]:
    """Warps (H, W, 2) from the image into the view, changed so that they bend none of its edges near the holes.

    The warps stay nearly as they are on the mask `measured`.
    """
    if image.known.all() or min(image.shape) < _SHORTEST:
        return list(warps)
    box = bounds(~image.known, _EDGE_MARGIN)
    plane = plane_of(warps[0][box])
    if plane is None:
        return list(warps)
    # Through a homography the view keeps its edges straight, and has about the image's scale.
    strips = np.zeros(image.known[box].shape, np.float32)
    segments = segments_through(view, plane, strips.shape)
    for number, (a, b) in enumerate(segments.round().astype(int).tolist(), 1):
        cv2.line(strips, a, b, (number,), 2 * _HALF_WIDTH)
    results = [warp.copy() for warp in warps]
    for warp in results if len(segments) else []:
        flat = project(np.ascontiguousarray(warp[box]), np.linalg.inv(plane))
        warp[box] = project(flat + _correction(flat, segments, strips, measured[box]), plane)
    return results


def segments_through(view: View, homography: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The view's long edges (N, 2, 2), in the picture of this `shape` whose pixels `homography` takes from the view."""
    ends = project(view.segments, np.linalg.inv(homography))
    lengths = length(ends[:, 1] - ends[:, 0])
    overlaps = (ends.max(1) > 0).all(1) & (ends.min(1) < shape[1::-1]).all(1)
    # An edge near the homography's horizon is stretched without bound.
    return ends[overlaps & (lengths > _SHORTEST) & (lengths < 100 * max(shape))]


def depth_along_edges(
    values: np.ndarray, weight: np.ndarray, rgb: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cells of parallax and their weights, continued linearly along a picture's edges that are matched in part."""
    ends = find_segments(grey(rgb), known)
    ends = rescale(ends[length(ends[:, 1] - ends[:, 0]) > _SHORTEST], known.shape, values.shape)
    if not len(ends):
        return values, weight
    span = ends[:, 1:] - ends[:, :1]
    aside = span[..., ::-1] * np.array([-_ASIDE, _ASIDE], np.float32) / length(span)[..., None]
    ends = np.concatenate([ends - aside, ends + aside])  # It may be a depth edge, so each side has its own line.
    t = np.linspace(0, 1, 48, dtype=np.float32)
    points = ends[:, :1] + t[:, None] * (ends[:, 1:] - ends[:, :1])
    at = nearest_pixels(points.reshape(-1, 2), values.shape)
    own, given = values[at].reshape(-1, len(t)), np.minimum(3 * weight[at], 1).reshape(-1, len(t)) + 1e-6
    trust = given
    for _ in range(3):
        share = trust / trust.sum(1, keepdims=True)
        middle, mean = ((share * x).sum(1, keepdims=True) for x in (t, own))
        rise, run = ((share * (t - middle) * x).sum(1, keepdims=True) for x in (own, t))
        line = mean + rise / (run + 1e-3) * (t - middle)
        trust = given / (1 + ((own - line) / _EDGE_RESIDUAL) ** 2)
    fits = (trust.mean(1) > _EDGE_COVER) & (trust.sum(1) > _EDGE_INLIERS * given.sum(1))
    more = _EDGE_WEIGHT * (fits[:, None] * (1 - given) * length(ends[:, 1:] - ends[:, :1]) / len(t)).clip(0).ravel()
    added, extra = bin_points(points.reshape(-1, 2), line.ravel(), more, values.shape)
    return (values * weight + added * extra) / (weight + extra + 1e-9), weight + extra


def _correction(flat: np.ndarray, segments: np.ndarray, strips: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """What to add to `flat` (H, W, 2), a warp into the picture whose `segments` are numbered in `strips`."""
    half = reduced(flat.shape, 2)
    pixels, coarse = (
        cv2.resize(field, half[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for field in (pixel_grid(flat.shape), flat)
    )
    numbers = cv2.remap(strips, coarse, None, cv2.INTER_NEAREST).ravel()  # type: ignore[call-overload]
    cells = np.flatnonzero(numbers)
    if not len(cells):
        return np.zeros_like(flat)
    cells = cells[np.argsort(numbers[cells], kind="stable")]
    shown, starts, counts = np.unique(numbers[cells], return_index=True, return_counts=True)
    origin, end = segments[shown.astype(int) - 1].repeat(counts, 0).swapaxes(0, 1)
    ny, nx = (end - origin).T * np.array([[1], [-1]], np.float32) / length(end - origin)
    x, y = (coarse.reshape(-1, 2)[cells] - origin).T
    terms = np.stack([np.ones(len(cells)), *pixels.reshape(-1, 2)[cells].T])
    products = terms[:, None] * terms + np.diag([0, 0.01, 0.01])[..., None]  # The ridge allows a one-pixel strip.
    first_lane = _LANES * np.arange(len(shown)).repeat(counts)

    def blurred(values: np.ndarray, reach: float) -> np.ndarray:
        field = np.zeros(half, np.float32)
        field.ravel()[cells] = values
        return blur(field, reach / 2)

    measured = resize(measured.astype(np.float32), half)
    prior = weight = 1 + (_MEASURED_WEIGHT - 1) * measured.take(cells)
    damping = _DAMPING + blur(measured, 2) ** 2
    move_x, move_y = np.zeros((2, *half), np.float32)
    for reach in _REACHES:
        distance = (x + move_x.take(cells)) * nx + (y + move_y.take(cells)) * ny
        for _ in range(2):  # Reweighted least squares, for all edges at once.
            matrices, sums = (np.add.reduceat(own * weight, starts, -1).T for own in (products, terms * distance))
            fit = np.linalg.solve(matrices, sums[..., None])[..., 0]
            error = (fit.T.repeat(counts, 1) * terms).sum(0) - distance
            weight = prior / np.sqrt(1 + (error / _OUTLIER_BEND) ** 2)
        # A jump in depth beside the edge is the same all along it, and bends nothing.
        lane = first_lane + (distance + error + _LANES / 2).clip(0, _LANES - 1).astype(int)
        error -= (np.bincount(lane, error * weight) / (np.bincount(lane, weight) + 1e-9))[lane]
        error /= 1 + (error / _DEPTH_BREAK) ** 2
        xx, xy, yy, bx, by = (blurred(own, reach) for own in (nx * nx, nx * ny, ny * ny, nx * error, ny * error))
        xx, yy = xx + damping, yy + damping
        move_x += (yy * bx - xy * by) / (xx * yy - xy * xy)
        move_y += (xx * by - xy * bx) / (xx * yy - xy * xy)
    return resize(cv2.merge([move_x, move_y]), flat.shape)
