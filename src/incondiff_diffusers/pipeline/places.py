"""Gather the doubt of a photo's windows, and pick the few places that hold most of it."""

import cv2
import numpy as np

from ..base.fields import Box, reduced, resize
from ..images.panorama import Seam
from ..images.review import REASONS, Place

_CELLS = 128
"""The cells along the longer side of a photo."""
_MOST_PLACES = 6
_PLACE_CELLS = 32
"""The longest side of a place. Larger ones hold more of the flaws, and say less about where they are."""
_WORTH_A_LOOK = 4.0
"""The doubtful cells that the worst place in the fill must have for any to be listed. Fewer list clean results."""
_WHILE_LOOKING = 0.1
"""The share of that which each listed place must have."""
_LARGEST_CELL = 16
"""In a large photo, those limits count cells of these pixels, since a flaw is judged at 100%."""
_OUTSKIRTS, _MARGIN = 0.002, 4
"""A place leaves out this share of its doubt on each side, and then takes in these cells around the rest."""


class DoubtMap:
    """The doubt of a photo of this `shape`, in cells. If it has a `seam`, windows lie in the opened photo."""

    def __init__(self, shape: tuple[int, ...], seam: Seam | None) -> None:
        self._shape = shape
        self._seam = seam
        self._cell = max(max(shape) / _CELLS, 1)
        self._grid = reduced(shape, self._cell)
        cells = np.zeros((*self._grid, len(REASONS)), np.float32)
        self._cells = seam.opened(cells) if seam else cells

    def add(self, doubt: np.ndarray, box: Box) -> None:
        """Add the `doubt` (h, w, reasons) of the window in this `box`."""
        spans = zip(box, self._grid, self._shape, strict=True)
        rows, columns = (slice(span.start * n // side, -(-span.stop * n // side)) for span, n, side in spans)
        cells = self._cells[rows, columns]
        if cells.size:
            cells += resize(doubt, cells.shape)

    def places(self) -> list[Place]:
        """The worst first."""
        cells = self._seam.joined(self._cells, self._grid[1]) if self._seam else self._cells.copy()
        least = _WORTH_A_LOOK * min(self._cell, _LARGEST_CELL) ** 2
        # What stands beside a fill may be meant to stay, so that alone starts no list.
        in_fill = cells[..., [reason != "leftover" for reason in REASONS]].sum(2)
        if in_fill[_worst_square(in_fill)].sum() * self._cell**2 < least:
            return []
        places: list[Place] = []
        while len(places) < _MOST_PLACES:
            doubt = cells.sum(2)
            square = _worst_square(doubt)
            if doubt[square].sum() * self._cell**2 < least * _WHILE_LOOKING:
                break
            box = _tightened(doubt, square)
            by_reason = cells[box].sum((0, 1))
            area = round(float(by_reason.sum()) * self._cell**2)
            place = Place((box[1].start, box[0].start, box[1].stop, box[0].stop), [*REASONS][by_reason.argmax()], area)
            places.append(place._replace(box=place.resized(self._grid[::-1], self._shape[::-1]).box))
            cells[box] = 0
        return sorted(places, key=lambda place: -place.area)


def _worst_square(doubt: np.ndarray) -> Box:
    size = _PLACE_CELLS, _PLACE_CELLS
    sums = cv2.boxFilter(doubt, -1, size, anchor=(0, 0), normalize=False, borderType=cv2.BORDER_CONSTANT)
    top, left = map(int, np.unravel_index(sums.argmax(), sums.shape))
    return np.s_[top : top + _PLACE_CELLS, left : left + _PLACE_CELLS]


def _tightened(doubt: np.ndarray, square: Box) -> Box:
    """The part of a `square` that holds its doubt, with as much of a margin as a place has room for."""
    spans = []
    for axis, span in enumerate(square):
        running = doubt[square].sum(1 - axis).cumsum()
        first, last = (span.start + np.searchsorted(running / running[-1], [_OUTSKIRTS, 1 - _OUTSKIRTS])).tolist()
        margin = min(_MARGIN, (_PLACE_CELLS - (last + 1 - first)) // 2)
        spans.append(slice(max(first - margin, 0), min(last + 1 + margin, doubt.shape[axis])))
    return spans[0], spans[1]
