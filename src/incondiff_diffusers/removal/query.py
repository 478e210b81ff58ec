"""What is sought in a photo: classes by name, whatever moved, and the things at points."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ..base import InputError
from ..detection import Segmenter
from ..detection.classes import MOVING, split_names
from ..detection.duplicates import without_pieces
from ..detection.objects import Found, area, paint
from ..scene import Frame

Point = tuple[int, int]


class Query:
    """The names of what is to go, which may be none. The segmenter is loaded only if a name or a point needs it.

    Attributes:
        moving: Whether whatever moved is sought.
        classes: The segmenter's own names for the rest.
        caveat: Words for a warning, if the segmenter lacks some classes of a preset.
    """

    def __init__(self, names: str | Sequence[str], load: Callable[[], Segmenter], only_moving: bool = False) -> None:
        self._load = load
        self.only_moving = only_moving
        words = split_names(names) if names else []
        named = [word for word in words if word != MOVING]
        self.moving = MOVING in words
        self.classes = self.segmenter.resolve(named) if named else []
        self.caveat = None
        if named and (lacks := self.segmenter.lacks(named)):
            self.caveat = f"the segmentation model has no class for {', '.join(lacks)}, which the paper also removes"

    @cached_property
    def segmenter(self) -> Segmenter:
        return self._load()

    @property
    def sought(self) -> str:
        """What is sought, in words for a message, such as "person or car"."""
        *others, last = [*self.classes, *["thing that moved"] * self.moving] or ["thing"]
        return f"{', '.join(others)} or " * bool(others) + last + " that a view shows to have moved" * self.only_moving

    def named(self, frame: Frame) -> list[Found]:
        """The things of the classes, doubtful ones too."""
        if not self.classes:
            return []
        key = self.segmenter, tuple(self.classes)
        if key not in frame.found:
            frame.found[key] = without_pieces(self.segmenter.find(frame.rgb, self.classes), frame.shape)
        return frame.found[key]

    def named_under(self, frame: Frame, hole: np.ndarray) -> list[Found]:
        """The things of the classes that lie mostly in a `hole`."""
        things = (thing for thing in self.named(frame) if thing.sure) if hole.any() else ()
        return [thing for thing in things if thing.share_in(hole) > 0.5]

    def at(self, frame: Frame, point: Point, among: Sequence[Found] = (), verb: str = "take") -> Found:
        """The smallest thing at a point, `among` some that were found or else whatever it is."""
        covering = [found for found in among if found.covers(point, frame.shape)] or self._whatever_at(frame, point)
        if not covering:
            raise InputError(f"Found nothing to {verb} at {point[0]},{point[1]}; point at its middle, or use a mask.")
        return min(covering, key=lambda found: (found.label == MOVING, area(found.corners)))

    def outlines(self, frame: Frame, at: Sequence[Point] = ()) -> np.ndarray:
        """(H, W) bool: what is named or pointed at, before any view is asked."""
        named = [found for found in self.named(frame) if found.sure]
        return paint([*named, *(self.at(frame, point, named) for point in at)], frame.shape)

    def _whatever_at(self, frame: Frame, point: Point) -> list[Found]:
        key = self.segmenter, point
        if key not in frame.found:
            frame.found[key] = list(filter(None, [self.segmenter.at(frame.rgb, point)]))
        return frame.found[key]


def check_points(points: Any, name: str, shape: tuple[int, ...]) -> list[Point]:
    """Points (x, y) within a picture of this `shape`. A lone one need not be in a list."""
    points = [] if points is None else list(points) if np.iterable(points) and not isinstance(points, str) else [points]
    checked = []
    for point in [points] if points and all(isinstance(value, Real) for value in points) else points:
        if not (np.iterable(point) and len(pair := tuple(point)) == 2 and all(isinstance(v, Real) for v in pair)):
            raise InputError(f"{name} takes points (x, y) in pixels, as in [(120, 340)]; got {point!r}.")
        if not (0 <= pair[0] < shape[1] and 0 <= pair[1] < shape[0]):
            size = f"{shape[1]}x{shape[0]}"
            raise InputError(
                f"{name} {pair[0]},{pair[1]} is outside the upright photo of {size}; count from its top left."
            )
        checked.append((int(pair[0]), int(pair[1])))
    return checked
