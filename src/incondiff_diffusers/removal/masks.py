"""What to take out of a photo: the things that are named or pointed at, and what belongs to them."""

import hashlib
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..detection import Segmenter
from ..detection.objects import Found, area, is_carried, paint, shared_area
from ..pipeline.aligning import Alignment, Context
from ..pipeline.strangers import Lookout
from .extents import compose, extents
from .motion import moved, sketch

Point = tuple[int, int]


class Selection(NamedTuple):
    named: list[Found]
    pointed: list[Found]
    """These go even if they stood still."""
    spared: list[Found]


class Masker:
    """Masks of some classes, which may be none. A picture is segmented once, however often it comes up."""

    def __init__(self, segmenter: Segmenter, names: str | Sequence[str], only_moving: bool = False) -> None:
        self.segmenter, self.only_moving = segmenter, only_moving
        self.classes, self.caveat = segmenter.resolve(names) if names else [], None
        if names and (lacks := segmenter.lacks(names)):
            self.caveat = f"the segmentation model has no class for {', '.join(lacks)}, which the paper also removes"
        self._found: dict[tuple, list[Found]] = {}

    @property
    def sought(self) -> str:
        """For messages, such as "person or car"."""
        *others, last = self.classes or ["thing"]
        return f"{', '.join(others)} or " * bool(others) + last + " that a view shows to have moved" * self.only_moving

    @property
    def lookout(self) -> Lookout:
        """Keeps the classes out of the fill, unless they stood still and may stay."""
        return Lookout(self.segmenter, () if self.only_moving else self.classes, self.classes)

    def everything(self, rgb: np.ndarray, generous: bool = False) -> np.ndarray:
        """The mask of all that is found, moving or not."""
        return paint(self.find(rgb), rgb.shape, generous)

    def find(self, rgb: np.ndarray) -> list[Found]:
        key = rgb.shape, hashlib.sha256(np.ascontiguousarray(rgb).data).digest()
        if key not in self._found:
            self._found[key] = self.segmenter.find(rgb, self.classes) if self.classes else []
        return self._found[key]

    def select(self, rgb: np.ndarray, keep: Sequence[Point] = (), at: Sequence[Point] = ()) -> Selection:
        things = [found for found in self.find(rgb) if found.sure]
        spared = [found for point in keep for found in self._kept(rgb, things, point)]
        pointed = [thing_at(things, point, rgb.shape) or self._outlined(rgb, point, "take") for point in at]
        for point, found in zip(at, pointed, strict=True):
            if any(found is other for other in spared):
                raise InputError(f"The thing at {point[0]},{point[1]} is both to be taken and to be kept; choose one.")
        return Selection([found for found in things if not any(found is other for other in spared)], pointed, spared)

    def hole(self, rgb: np.ndarray, views: Context, selection: Selection, alignment: Alignment) -> np.ndarray:
        taken, spared = [*self.moving(rgb, views, selection.named), *selection.pointed], selection.spared
        return compose(rgb.shape, extents(rgb, views, taken, spared, alignment), spared)

    def moving(self, rgb: np.ndarray, views: Context, things: list[Found]) -> list[Found]:
        return moved(rgb, things, [sketch(*view) for view in views]) if self.only_moving and things else things

    def ignored(self, pipe: Any, view: tuple[np.ndarray, np.ndarray | None], hole: np.ndarray) -> np.ndarray | None:
        """A view's `context_mask`. The paper's model aligns nothing, so the classes are masked all over."""
        rgb, own = view
        if pipe.transformer.kind is not None or not hole.any():
            return own
        return self.everything(rgb, generous=True) | (False if own is None else own)

    def _kept(self, rgb: np.ndarray, things: list[Found], point: Point) -> list[Found]:
        """The thing at a point with what it carries, and any other find of the same one."""
        own = thing_at(things, point, rgb.shape) or self._outlined(rgb, point, "keep")
        box = own.corners[None]
        same = [
            t
            for t in things
            if t.label == own.label and shared_area(t.corners, box) > 0.8 * max(area(t.corners), area(box[0]))
        ]
        carried = [thing for thing in things if own.label == "person" and is_carried(thing.label, thing.corners, box)]
        return [own, *same, *carried]

    def _outlined(self, rgb: np.ndarray, point: Point, verb: str) -> Found:
        if (found := self.segmenter.at(rgb, point)) is None:
            raise InputError(f"Found nothing to {verb} at {point[0]},{point[1]}; point at its middle, or use a mask.")
        return found


def thing_at(things: Sequence[Found], point: Point, shape: tuple[int, ...]) -> Found | None:
    """The smallest that covers the point."""
    return min((found for found in things if found.covers(point, shape)), key=lambda f: area(f.corners), default=None)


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
