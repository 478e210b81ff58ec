"""What to take out of a photo: the things that are named, pointed at, or shown by the views to have moved."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ..base import InputError
from ..detection import Segmenter
from ..detection.classes import MOVING, split_names
from ..detection.objects import Found, area, is_carried, is_tiny, paint, shared_area, surroundings
from ..geometry.view import working_shape
from ..scene import Alignment, Frame, Scene
from ..scene.extents import moving
from ..scene.standing import moved
from .pieces import without_pieces

Point = tuple[int, int]

_MOVING_PIXELS = 800 * 600
"""The area at which a photo is searched for what moved. More finds smaller things, and takes longer."""
VIEWS_FOR_MOVING = 2


class Things(NamedTuple):
    taken: list[Found]
    kept: list[Found]
    standing: list[Found]
    """The things that were named, but stood still."""

    @property
    def banned(self) -> list[Found]:
        """The things that must not come back from a view in which they stand too."""
        return [found for found in self.taken if found.label != MOVING]


class Query:
    """The names of what is to go, which may be none. The segmenter is loaded only if a name or a point needs it."""

    def __init__(self, names: str | Sequence[str], load: Callable[[], Segmenter], only_moving: bool = False) -> None:
        self._load, self.only_moving, self._pictures = load, only_moving, Alignment()
        words = split_names(names) if names else []
        self.moving, named = MOVING in words, [word for word in words if word != MOVING]
        self.classes, self.caveat = self.segmenter.resolve(named) if named else [], None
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
        if (key := (self.segmenter, tuple(self.classes))) not in frame.found:
            frame.found[key] = without_pieces(self.segmenter.find(frame.rgb, self.classes), frame.rgb.shape)
        return frame.found[key]

    def everything(self, rgb: np.ndarray, generous: bool = False) -> np.ndarray:
        """The mask of all that is named in a picture that belongs to no scene."""
        return paint(self.named(self._pictures.frame(rgb)), rgb.shape, generous)

    def at(self, frame: Frame, point: Point, among: Sequence[Found] = (), verb: str = "take") -> Found:
        """The smallest thing at a point, `among` some that were found or else whatever it is."""
        covering = [found for found in among if found.covers(point, frame.rgb.shape)]
        if not covering and (key := (self.segmenter, point)) not in frame.found:
            frame.found[key] = list(filter(None, [self.segmenter.at(frame.rgb, point)]))
        if not (covering := covering or frame.found[key]):
            raise InputError(f"Found nothing to {verb} at {point[0]},{point[1]}; point at its middle, or use a mask.")
        return min(covering, key=lambda found: (found.label == MOVING, area(found.corners)))

    def outlines(self, frame: Frame, at: Sequence[Point] = ()) -> np.ndarray:
        """(H, W) bool: what is named or pointed at, before any view is asked."""
        named = [found for found in self.named(frame) if found.sure]
        return paint([*named, *(self.at(frame, point, named) for point in at)], frame.rgb.shape)


def find(scene: Scene, query: Query, keep: Sequence[Point] = (), at: Sequence[Point] = ()) -> Things:
    """What goes and what stays. The thing at each point to `keep` stays, and that at each point `at` goes."""
    photo = scene.photo
    named = [found for found in query.named(photo) if found.sure]
    doubtful = [found for found in query.named(photo) if not found.sure and is_tiny(found.corners)]
    if doubtful and len(scene.views) >= VIEWS_FOR_MOVING:  # A lamp that passes for a distant figure does not move.
        named += [found._replace(sure=True) for found in moved(scene, scene.guide(query.outlines(photo, at)), doubtful)]
    pointed, taken = [query.at(photo, point, named) for point in at], named
    if query.only_moving and named:
        taken = moved(scene, scene.guide(query.outlines(photo, at)), named)
    others = _moving(scene, query.outlines(photo, at)) if query.moving else []
    kept = [found for point in keep for found in _with_carried(query.at(photo, point, named + others, "keep"), named)]
    for point, found in zip(at, pointed, strict=True):
        if _among(found, kept):
            raise InputError(f"The thing at {point[0]},{point[1]} is both to be taken and to be kept; choose one.")
    standing = [found for found in named if not _among(found, taken + pointed)]
    return Things([x for x in taken + others if not _among(x, kept + pointed)] + pointed, kept, standing)


def _among(found: Found, things: Sequence[Found]) -> bool:
    return any(found is other for other in things)


def _with_carried(own: Found, things: Sequence[Found]) -> list[Found]:
    """A thing with what it carries, and any other find of the same one."""
    box = own.corners[None]

    def belongs(thing: Found) -> bool:
        if thing.label == own.label:
            return bool(shared_area(thing.corners, box) > 0.8 * max(area(thing.corners), area(box[0])))
        return own.label == "person" and is_carried(thing.label, thing.corners, box)

    return [own, *(thing for thing in things if thing is not own and belongs(thing))]


def _moving(scene: Scene, outlines: np.ndarray) -> list[Found]:
    """Whatever the views agree was not there, one thing for each piece."""
    guide, size = scene.guide(outlines), outlines.shape
    if (count := len(guide.by_view())) < VIEWS_FOR_MOVING:
        raise InputError(
            f'To tell what is "{MOVING}", at least {VIEWS_FOR_MOVING} other photos must match this one; {count} did. '
            "Add more shots from the same spot, or name what is to go."
        )
    shape = working_shape(size, _MOVING_PIXELS)
    pieces = ndimage.label(moving(scene.pictures(guide, np.s_[0 : size[0], 0 : size[1]], shape)), np.ones((3, 3)))[0]
    things, stretch = [], np.array(size[::-1] * 2) / (shape[::-1] * 2)
    for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), 1):
        cells = surroundings(np.array([columns.start, rows.start, columns.stop, rows.stop]), shape)
        left, top, right, bottom = (stretch * [cells[1].start, cells[0].start, cells[1].stop, cells[0].stop]).round()
        things.append(Found(MOVING, np.s_[int(top) : int(bottom), int(left) : int(right)], pieces[cells] == number))
    return things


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
