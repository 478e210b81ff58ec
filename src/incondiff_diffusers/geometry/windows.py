"""The parts of a large photo that are filled on their own: each hole, or group of near holes, and its surroundings."""

from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np

from ..base.fields import Box, dilate, reduced, touched
from ..images import bounds
from .strands import is_stranded

_HOLE_CELL = 8  # Holes are grouped in cells of these pixels.
_STRAND_MARGIN = 64  # The pixels around a quarter of a mesh.
_MOST_GROUPS, _MOST_WINDOWS = 64, 12  # More keep scattered holes sharper, and are slower.
_MARGIN_SHARE, _LEAST_MARGIN = 0.7, 112
"""The surroundings, for alignment and as a source of patches: a share of the root of the holes' area, or pixels."""
_BUDGET = 5  # All windows together have at most this many times the working area. More is sharper, and slower.
_MERGED_AREA = 1.3  # Two boxes are joined up to this multiple of the working area. More is faster, and softer.


@dataclass(frozen=True)
class Window:
    box: Box
    own: np.ndarray
    """The pixels in the box that this window fills. It may also show parts of other windows' holes."""
    pixels: int
    """The largest area at which it is worked on."""

    def tightened(self) -> "Window":
        """The window with half the margin, at the same scale."""
        return self.around_hole(int(_margin(self.own.sum()) / 2))

    def around_hole(self, margin: int) -> "Window":
        """The part of the window within this `margin` of its hole's box, at the same scale."""
        inner = bounds(self.own, margin)
        rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(self.box, inner, strict=True))
        return Window((rows, columns), self.own[inner], -(-self.pixels * self.own[inner].size // self.own.size))


def window_around(hole: np.ndarray, padding: int | None, pixels: int) -> Window:
    """One window for the whole mask: its bounding box with this `padding`, or else the whole photo."""
    box = bounds(hole, padding) if padding is not None and hole.any() else bounds(np.ones_like(hole))
    return Window(box, hole[box], pixels)


def plan_windows(hole: np.ndarray, pixels: int) -> list[Window]:
    """Windows that share out the `hole`, each as near to the photo's own resolution as a working area allows."""
    if hole.size <= pixels or not hole.any():
        return [window_around(hole, None, pixels)]
    padded = np.pad(hole, [(0, -side % _HOLE_CELL) for side in hole.shape])
    cells, reach = touched(padded, reduced(padded.shape, _HOLE_CELL)), 1
    while (found := cv2.connectedComponentsWithStats(dilate(cells, reach).view(np.uint8)))[0] > _MOST_GROUPS + 1:
        reach *= 2
    labels, stats = found[1] * cells, found[2][1:]
    margins = _margin(_HOLE_CELL**2 * np.bincount(labels.ravel())[1:])[:, None]
    corners = _HOLE_CELL * np.c_[stats[:, 1::-1], stats[:, 1::-1] + stats[:, 3:1:-1]] + margins * [-1, -1, 1, 1]
    boxes, groups = _merged(corners.clip(0, 2 * hole.shape).astype(int), pixels)

    windows = []
    for (top, left, bottom, right), group in zip(boxes.tolist(), groups, strict=True):
        rows, columns = (np.arange(start, stop) // _HOLE_CELL for start, stop in ((top, bottom), (left, right)))
        box = np.s_[top:bottom, left:right]
        own = hole[box] & np.isin(labels, group)[rows][:, columns]
        window = Window(box, own, min(own.size, pixels))
        windows += _quartered(window) if 4 * len(groups) <= _MOST_WINDOWS else [window]
    share = min(1, _BUDGET * pixels / sum(window.pixels for window in windows))
    return [replace(window, pixels=int(share * window.pixels)) for window in windows]


def _quartered(window: Window) -> list[Window]:
    """A window of strands that would be reduced much, in quarters. A strand needs only what is close beside it."""
    if window.own.size <= _MERGED_AREA * window.pixels or not is_stranded(window.own):
        return [window]
    halves = [(slice(0, side // 2), slice(side // 2, side)) for side in window.own.shape]
    quarters = []
    for quarter in product(*halves):
        own = np.zeros_like(window.own)
        own[quarter] = window.own[quarter]
        if own.any():
            part = replace(window, own=own).around_hole(_STRAND_MARGIN)
            quarters.append(replace(part, pixels=min(part.own.size, window.pixels)))
    return quarters


def _margin(hole_area: np.ndarray | np.integer) -> np.ndarray:
    return np.maximum(_MARGIN_SHARE * np.sqrt(hole_area), _LEAST_MARGIN)


def _merged(boxes: np.ndarray, pixels: int) -> tuple[np.ndarray, list[list[int]]]:
    """The boxes and their labels, joined while that saves work and costs little resolution, or they are too many."""
    groups = [[label] for label in range(1, len(boxes) + 1)]
    while len(boxes) > 1:
        a, b = np.triu_indices(len(boxes), 1)
        unions = np.c_[np.minimum(boxes[a, :2], boxes[b, :2]), np.maximum(boxes[a, 2:], boxes[b, 2:])]
        areas = _area(boxes)
        allowed = np.minimum(areas[a] + areas[b], _MERGED_AREA * np.maximum(np.minimum(areas[a], areas[b]), pixels))
        pair = (_area(unions) / allowed).argmin()
        if _area(unions[pair]) > allowed[pair] and len(boxes) <= _MOST_WINDOWS:
            break
        boxes[a[pair]] = unions[pair]
        groups[a[pair]] += groups.pop(b[pair])
        boxes = np.delete(boxes, b[pair], 0)
    return boxes, groups


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)
