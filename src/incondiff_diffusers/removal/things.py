"""What to take out of a photo: the things that are named, pointed at, or shown by the views to have moved."""

from collections.abc import Sequence
from typing import NamedTuple

from ..base import InputError
from ..base.fields import opened
from ..detection.classes import JUDGED, MOVING
from ..detection.duplicates import is_same_thing
from ..detection.objects import Found, is_carried, is_tiny, paint, pieces_of
from ..scene import Overview, Scene
from ..scene.moved import moved
from .moving import VIEWS_FOR_MOVING, what_moved, what_obstructs, what_passes
from .query import Point, Query, Spot


class Things(NamedTuple):
    taken: list[Found]
    kept: list[Found]
    standing: list[Found]
    """The things that were named, but stood still."""
    pointed: list[Found]
    """Those of the taken things that were pointed at."""
    overview: Overview
    """The scene around all of them, in which `mask` finds what goes with each."""


def find(scene: Scene, query: Query, keep: Sequence[Point] = (), at: Sequence[Spot] = ()) -> Things:
    """What goes and what stays. The thing at each point to `keep` stays, and that at each spot `at` goes."""
    photo = scene.photo
    overview = Overview(scene, query.outlines(photo, at))
    named = [found for found in query.named(photo) if found.sure]
    if len(scene.views) >= VIEWS_FOR_MOVING:
        named += [found._replace(sure=True) for found in _doubtful_that_moved(overview, query)]
    pointed = [query.at(photo, point, named) for point in at]
    going = moved(overview, named) if query.only_moving and named else named
    others = what_moved(overview) if query.moving else []
    others += what_obstructs(overview) if query.obstruction else []
    bearers = [query.at(photo, point, named + others, "keep") for point in keep]
    kept = [found for bearer in bearers for found in _with_carried(bearer, named, scene.shape)]
    for point, found in zip(at, pointed, strict=True):
        if _among(found, kept):
            raise InputError(f"The thing at {point[0]},{point[1]} is both to be taken and to be kept; choose one.")
    taken = [found for found in going + others if not _among(found, kept + pointed)] + pointed
    standing = [found for found in named if not _among(found, going + pointed)]
    return Things(taken, kept, standing, pointed, overview)


def _doubtful_that_moved(overview: Overview, query: Query) -> list[Found]:
    """Of the finds that the detector doubts, those that moved. A lamp or a statue that looks like a figure does not."""
    doubtful = [found for found in query.named(overview.scene.photo) if not found.sure]
    tiny = [found for found in doubtful if is_tiny(found.corners)]
    large = [found for found in doubtful if not _among(found, tiny)]
    things = moved(overview, tiny) if tiny else []
    if not large:
        return things
    # The judge outlines a large one. It must pass by itself, and not as a driver does with his car.
    for piece in pieces_of(opened(what_passes(overview) & ~overview.outlines, 3, 3), MOVING, overview.shape):
        if labels := [found.label for found in large if is_same_thing(piece.corners, found.corners)]:
            things.append(piece._replace(label=labels[0]))
    return things


def _among(found: Found, things: Sequence[Found]) -> bool:
    return any(found is other for other in things)


def _with_carried(bearer: Found, things: Sequence[Found], shape: tuple[int, int]) -> list[Found]:
    """A thing with what it carries, and any other find of the same one or of a part of it, such as an arm."""
    region = paint([bearer], shape)

    def belongs(thing: Found) -> bool:
        if bearer.label not in JUDGED and thing.share_in(region) > 0.5:
            return True
        if thing.label == bearer.label:
            return is_same_thing(thing.corners, bearer.corners)
        return bearer.label == "person" and is_carried(thing.label, thing.corners, bearer.corners[None])

    return [bearer, *(thing for thing in things if thing is not bearer and belongs(thing))]
