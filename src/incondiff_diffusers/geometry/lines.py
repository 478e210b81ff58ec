"""Keep a view's straight edges straight when it is warped.

Near a straight edge, the distance to it is an affine function of position, from wherever it is seen. So that function
is fitted to what the warp gives, and the warp is moved across the edge by what is left.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from ..base.fields import blur, grey, length, lookup, pixel_grid, plane_of, project, reduced, resize
from ..images import bounds
from .view import View

_SHORTEST = 24
"""Pixels. Shorter segments are mostly texture, and a bend in one does not show."""
_GAP, _OFFSET = 24, 1.2
"""Two segments are one edge if they are this near along it, and this near across it."""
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
    grid, plane = pixel_grid(image.known[box].shape), plane_of(warps[0][box])
    if plane is None:
        return list(warps)
    # Through a homography the view keeps its edges straight, and has about the image's scale.
    through = project(grid, plane)
    segments = segments_of(grey(view.render(through, cv2.INTER_LINEAR)), lookup(view.known, through))
    strips = np.zeros(grid.shape[:2], np.float32)
    for number, (a, b) in enumerate(segments.round().astype(int).tolist(), 1):
        cv2.line(strips, a, b, (number,), 2 * _HALF_WIDTH)
    results = [warp.copy() for warp in warps]
    for warp in results if len(segments) else []:
        flat = project(np.ascontiguousarray(warp[box]), np.linalg.inv(plane))
        warp[box] = project(_straighten(flat, segments, strips, measured[box]), plane)
    return results


def segments_of(picture: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The ends (N, 2, 2) of a grey picture's straight edges, the longest last. Pieces of one edge are joined."""
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE).detect(picture)[0]
    pieces = np.zeros((0, 2, 2), np.float32) if found is None else found.reshape(-1, 2, 2)
    pieces = pieces[length(pieces[:, 1] - pieces[:, 0]) > _SHORTEST / 2]
    if not len(pieces := pieces[lookup(known, pieces).all(1)] if len(pieces) else pieces):
        return pieces
    ends = pieces @ np.array([1, 1j], np.complex64)
    middle, span = ends.mean(1), ends[:, 1] - ends[:, 0]
    local = (ends[None] - middle[:, None, None]) * (np.abs(span) / span)[:, None, None]  # Each in each one's frame.
    near = np.abs(local.real).min(2) < np.abs(span)[:, None] / 2 + _GAP
    _, labels = connected_components(near & (np.abs(local.imag).max(2) < _OFFSET), directed=False)
    edges: list = []
    for group in np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1]):
        points = ends[group].ravel()
        a = points[np.abs(points - points[0]).argmax()]
        b = points[np.abs(points - a).argmax()]
        is_straight = np.abs(((points - a) * abs(b - a) / (b - a)).imag).max() < 2 * _OFFSET  # A chain may be an arch.
        edges += [(a, b)] if is_straight else ends[group].tolist()
    joined = np.array(edges, np.complex64)
    sizes = np.abs(joined[:, 1] - joined[:, 0])
    return joined[np.argsort(sizes)][np.sort(sizes) > _SHORTEST, :, None].view(np.float32)


def _straighten(flat: np.ndarray, segments: np.ndarray, strips: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """`flat` (H, W, 2) is the warp into the picture that has the `segments`, whose numbers are drawn in `strips`."""
    numbers = cv2.remap(strips, flat, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
    y, x = np.nonzero(numbers)
    if not len(x):
        return flat
    shown, edge = np.unique(numbers[y, x], return_inverse=True)
    segments = segments[shown.astype(int) - 1]
    span = segments[:, 1] - segments[:, 0]
    normal, origin = (span[:, ::-1] * [-1, 1] / length(span)[:, None])[edge].astype(np.float32), segments[edge, 0]
    pinned = np.where(measured[y, x], _PINNED, 1)

    def mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return (np.bincount(edge, values * weight) / np.bincount(edge, weight))[edge]

    def gathered(*values: np.ndarray) -> np.ndarray:
        field = np.zeros((*flat.shape[:2], len(values)), np.float32)
        field[y, x] = np.stack(values, 1)
        return resize(field, reduced(flat.shape, 2))

    nx, ny = normal.T
    directions, weight = gathered(nx * nx, nx * ny, ny * ny), pinned.astype(float)
    damping = _DAMPING + blur(resize(measured.astype(np.float32), directions.shape), 2) ** 2
    for reach in _REACHES:
        distance = ((flat[y, x] - origin) * normal).sum(1)
        for _ in range(2):
            u, v, d = (values - mean(values, weight) for values in (x, y, distance))
            uu, uv, vv = mean(u * u, weight) + 0.01, mean(u * v, weight), mean(v * v, weight) + 0.01
            ud, vd = mean(u * d, weight), mean(v * d, weight)
            error = ((vv * ud - uv * vd) * u + (uu * vd - uv * ud) * v) / (uu * vv - uv * uv) - d
            weight = pinned / np.hypot(1, error / 0.5)
        # A jump in depth beside the edge is the same all along it, and bends nothing.
        lane = edge * _LANES + (distance + error + _LANES / 2).clip(0, _LANES - 1).astype(int)
        error -= (np.bincount(lane, error * weight) / (np.bincount(lane, weight) + 1e-9))[lane]
        error /= 1 + (error / _BREAK) ** 2
        xx, xy, yy = cv2.split(blur(directions, reach / 2))
        bx, by = cv2.split(blur(gathered(nx * error, ny * error), reach / 2))
        xx, yy = xx + damping, yy + damping
        move = cv2.merge([(yy * bx - xy * by) / (xx * yy - xy * xy), (xx * by - xy * bx) / (xx * yy - xy * xy)])
        flat = flat + resize(move, flat.shape)
    return flat
