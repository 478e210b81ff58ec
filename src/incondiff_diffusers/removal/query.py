"""What is sought in a photo: classes by name, whatever moved, and the things at points."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ..base import InputError
from ..detection import Segmenter
from ..detection.classes import JUDGED, MOVING, OBSTRUCTION, split_names
from ..detection.duplicates import without_pieces
from ..detection.objects import Found, area, paint
from ..scene import Frame

Point = tuple[int, int]
Corners = tuple[int, int, int, int]
"""Left, top, right and bottom."""
Spot = Point | Corners


class Query:
    """The names of what is to go, which may be none. The segmenter is loaded only if a name or a point needs it.

    Attributes:
        moving: Whether whatever moved is sought.
        obstruction: Whether thin things in front of the scene are.
        is_judged: Whether either is, so that anything in the photo may go.
        classes: The segmenter's own names for the rest.
        caveat: Words for a warning, if the segmenter lacks some classes of a preset.
    """

    def __init__(self, names: str | Sequence[str], load: Callable[[], Segmenter], only_moving: bool = False) -> None:
        self._load = load
        self.only_moving = only_moving
        words = split_names(names) if names else []
        named = [word for word in words if word not in JUDGED]
        self.moving = MOVING in words
        self.obstruction = OBSTRUCTION in words
        self.is_judged = self.moving or self.obstruction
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
        judged = ["thing that moved"] * self.moving + [OBSTRUCTION] * self.obstruction
        *others, last = [*self.classes, *judged] or ["thing"]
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

    def at(self, frame: Frame, spot: Spot, among: Sequence[Found] = (), verb: str = "take") -> Found:
        """The whole thing in a box; or the smallest at a point, `among` some that were found or else whatever it is."""
        if len(spot) == 4:
            return self._whatever_at(frame, spot)[0]
        point = spot
        covering = [found for found in among if found.covers(point, frame.shape)] or self._whatever_at(frame, point)
        if not covering:
            raise InputError(f"Found nothing to {verb} at {point[0]},{point[1]}; point at its middle, or use a mask.")
        return min(covering, key=lambda found: (found.label in JUDGED, area(found.corners)))

    def outlines(self, frame: Frame, at: Sequence[Spot] = ()) -> np.ndarray:
        """(H, W) bool: what is named or pointed at, before any view is asked."""
        named = [found for found in self.named(frame) if found.sure]
        return paint([*named, *(self.at(frame, spot, named) for spot in at)], frame.shape)

    def _whatever_at(self, frame: Frame, spot: Spot) -> list[Found]:
        key = self.segmenter, spot
        if key not in frame.found:
            found = self.segmenter.within(frame.rgb, spot) if len(spot) == 4 else self.segmenter.at(frame.rgb, spot)
            frame.found[key] = [found] if found else []
        return frame.found[key]


def check_points(points: Any, name: str, shape: tuple[int, ...]) -> list[Point]:
    """Points (x, y) within a picture of this `shape`. A lone one need not be in a list."""
    checked = []
    for x, y in _numbers(points, 2, f"{name} takes points (x, y) in pixels, as in [(120, 340)]"):
        if not (0 <= x < shape[1] and 0 <= y < shape[0]):
            size = f"{shape[1]}x{shape[0]}"
            raise InputError(f"{name} {x},{y} is outside the upright photo of {size}; count from its top left.")
        checked.append((int(x), int(y)))
    return checked


def check_boxes(boxes: Any, name: str, shape: tuple[int, ...]) -> list[Corners]:
    """Boxes, cut down to a picture of this `shape`. A lone one need not be in a list."""
    checked = []
    form = f"{name} takes the left, top, right and bottom of a box in pixels, as in [(120, 340, 400, 720)]"
    for box in _numbers(boxes, 4, form):
        left, top, right, bottom = np.clip(np.nan_to_num(box), 0, shape[1::-1] * 2).round().astype(int).tolist()
        if min(right - left, bottom - top) < 2:
            raise InputError(
                f"{name} {','.join(map(str, box))} holds nothing of the upright photo of {shape[1]}x{shape[0]}; "
                "give its left, top, right and bottom, and not its width and height."
            )
        checked.append((left, top, right, bottom))
    return checked


def _numbers(given: Any, count: int, form: str) -> list[tuple]:
    """A list of tuples of `count` numbers, from such a list or from one tuple."""
    items = [] if given is None else list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if items and all(isinstance(value, Real) for value in items):
        items = [items]
    for item in items:
        if not (np.iterable(item) and len(tuple(item)) == count and all(isinstance(value, Real) for value in item)):
            raise InputError(f"{form}; got {item!r}.")
    return [tuple(item) for item in items]
