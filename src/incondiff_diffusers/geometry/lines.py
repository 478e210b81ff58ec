"""Keep a view's straight edges straight when it is warped.

Near a straight edge, the distance to it is an affine function of position, from wherever it is seen. So that function
is fitted to what the warp gives, and the warp is moved across the edge by what is left.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ..base.fields import blur, length, pixel_grid, plane_of, project, reduced, resize
from ..images import bounds
from .view import View

_SHORTEST = 24
"""Pixels. Shorter segments are mostly texture, and a bend in one does not show."""
_HALF_WIDTH = 3
"""The strip on each side of an edge that is made straight, in pixels."""
_LANES = 2 * _HALF_WIDTH + 3
_REACHES = 10, 5, 2.5, 1.2
"""How far a correction spreads from its edge in each round. The wide ones keep the texture beside it whole."""
_MARGIN = 48
"""Edges are followed this far beyond the holes' box, where the photo pins them."""
_PINNED = 6
"""How many times more a pixel counts where the warp was measured."""
_BREAK = 4
"""A part of an edge that is off by more pixels than this lies at another depth, and is moved less and less."""
_DAMPING = 0.05
"""The density of edges at which half of their correction is made. It lets the correction fade out beside them."""


def straightened(image: View, view: View, warps: Sequence[np.ndarray], measured: np.ndarray) -> list[np.ndarray]:
    """Warps (H, W, 2) from the image into the view, changed so that they bend none of its edges near the holes.

    They stay nearly as they are where (H, W) they were `measured`.
    """
    if image.known.all() or min(image.shape) < _SHORTEST:
        return list(warps)
    box = bounds(~image.known, _MARGIN)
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
    ny, nx = (end - origin).T * np.float32([[1], [-1]]) / length(end - origin)
    x, y = (coarse.reshape(-1, 2)[cells] - origin).T
    terms = np.stack([np.ones(len(cells)), *pixels.reshape(-1, 2)[cells].T])
    products = terms[:, None] * terms + np.diag([0, 0.01, 0.01])[..., None]
    first_lane = _LANES * np.arange(len(shown)).repeat(counts)

    def blurred(values: np.ndarray, reach: float) -> np.ndarray:
        field = np.zeros(half, np.float32)
        field.ravel()[cells] = values
        return blur(field, reach / 2)

    measured = resize(measured.astype(np.float32), half)
    pinned = weight = 1 + (_PINNED - 1) * measured.take(cells)
    damping = _DAMPING + blur(measured, 2) ** 2
    move_x, move_y = np.zeros((2, *half), np.float32)
    for reach in _REACHES:
        distance = (x + move_x.take(cells)) * nx + (y + move_y.take(cells)) * ny
        for _ in range(2):
            matrices, sums = (np.add.reduceat(x * weight, starts, -1).T for x in (products, terms * distance))
            fit = np.linalg.solve(matrices, sums[..., None])[..., 0]
            error = (fit.T.repeat(counts, 1) * terms).sum(0) - distance
            weight = pinned / np.sqrt(1 + (error / 0.5) ** 2)
        # A jump in depth beside the edge is the same all along it, and bends nothing.
        lane = first_lane + (distance + error + _LANES / 2).clip(0, _LANES - 1).astype(int)
        error -= (np.bincount(lane, error * weight) / (np.bincount(lane, weight) + 1e-9))[lane]
        error /= 1 + (error / _BREAK) ** 2
        xx, xy, yy, bx, by = (blurred(x, reach) for x in (nx * nx, nx * ny, ny * ny, nx * error, ny * error))
        xx, yy = xx + damping, yy + damping
        move_x += (yy * bx - xy * by) / (xx * yy - xy * xy)
        move_y += (xx * by - xy * bx) / (xx * yy - xy * xy)
    return resize(cv2.merge([move_x, move_y]), flat.shape)
