"""Follow the things that are marked in the first photo through all the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..detection.objects import Found, paint, pieces_of
from ..geometry import Matcher
from ..images import Photo
from ..pipeline.image_processor import read_view
from ..scene import Frame, Scene
from ..scene.scene import COPY
from ..scene.standing import standing_in_views
from .query import Query

_RECENT_KEYS = 2
"""Besides the first photo, a thing is sought from this many of the latest key photos. More take longer."""


class Trace(NamedTuple):
    things: list[Found]
    source: int | None
    """The photo from which they were followed."""


def trace(
    read: Callable[[int], Photo], count: int, marked: Sequence[Found], query: Query, matcher: Matcher | None
) -> dict[int, Trace]:
    """What goes from each of `count` photos. Each comes after the one from which its things were followed.

    An outline grows a little each time that it is followed. So things are followed from a few key photos, and another
    becomes one only where those no longer match. What a pass forwards has missed is sought again backwards.
    """
    outlines = {0: [thing._replace(label=str(label)) for label, thing in enumerate(marked)]}
    sources: dict[int, int] = {}
    keys: list[int] = []
    tried: set[tuple[int, int]] = set()
    last = 0
    for number in [*range(1, count), *range(count - 1, 0, -1)]:
        for source in dict.fromkeys([0, *keys[::-1][:_RECENT_KEYS], last]):
            known = {thing.label for thing in outlines.get(number, [])}
            missing = [thing for thing in outlines[source] if thing.label not in known]
            if not missing or (source, number) in tried:
                continue
            tried.add((source, number))
            if found := _followed(read(source), outlines[source], missing, read(number), matcher):
                outlines.setdefault(number, []).extend(found)
                sources.setdefault(number, source)
                keys += [source] if source and source not in keys else []
        last = number if number in outlines else last

    traces = {}
    for number in dict.fromkeys([*outlines, *range(count)]):
        named = query.named(Frame.of(read(number))) if number and query.classes else []
        things = outlines.get(number, []) + [thing for thing in named if thing.sure]
        traces[number] = Trace(things, sources.get(number))
    return traces


def _followed(
    photo: Photo, things: Sequence[Found], sought: Sequence[Found], other: Photo, matcher: Matcher | None
) -> list[Found]:
    """The outlines, in an `other` photo, of those of a photo's `things` that are `sought`."""
    scene = Scene(Frame.of(photo), [read_view(other, None, photo)], matcher)
    aligned = scene.aligned(paint(things, scene.shape))
    if aligned.left_out.get(0) == COPY:
        masks = {thing.label: paint([thing], scene.shape) for thing in sought}
        shape = other.size[::-1]
        return [piece for label, mask in masks.items() for piece in pieces_of(mask, label, shape, has_margin=True)]
    found = standing_in_views(scene.photo, aligned.guide, sought, None)
    return [thing for outlines in found.values() for thing in outlines]
