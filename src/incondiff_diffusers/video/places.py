"""The places of a filled clip that are worth a look, each with the frames through which it lasts."""

from typing import NamedTuple

import numpy as np

from ..images.review import REASONS
from ..pipeline.places import DoubtMap


class VideoPlace(NamedTuple):
    first: int
    last: int
    """The frames of the clip in which it shows, counted from 0."""
    box: tuple[int, int, int, int]
    """Left, top, right and bottom in the first of them, as a player shows it."""
    reason: str

    def __str__(self) -> str:
        return f"frames {self.first} to {self.last}, {','.join(map(str, self.box))}: {REASONS[self.reason]}"


class PlaceLog:
    """Follows the doubtful places from one key frame to the next, in frames of this `shape`."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        self.places: list[VideoPlace] = []
        self._open: dict[int, tuple[int, int, int, int]] = {}
        """For each place that lasts up to the latest key frame, by its index: its box there."""

    def add(self, number: int, doubts: dict[str, np.ndarray]) -> None:
        """Note a key frame's `doubts`: for each reason, a mask of any size."""
        found = DoubtMap(self._shape, None)
        if doubts:
            nothing = np.zeros_like(next(iter(doubts.values())))
            layers = np.dstack([doubts.get(reason, nothing) for reason in REASONS]).astype(np.float32)
            found.add(layers, np.s_[0 : self._shape[0], 0 : self._shape[1]])
        lasting: dict[int, tuple[int, int, int, int]] = {}
        for place in found.places():
            index = next((index for index, box in self._open.items() if _overlap(box, place.box)), len(self.places))
            if index == len(self.places):
                self.places.append(VideoPlace(number, number, place.box, place.reason))
            self.places[index] = self.places[index]._replace(last=number)
            lasting.setdefault(index, place.box)
        self._open = lasting


def _overlap(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return max(a[0], b[0]) < min(a[2], b[2]) and max(a[1], b[1]) < min(a[3], b[3])
