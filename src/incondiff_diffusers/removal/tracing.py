"""Follow the things that are marked in the first photo through all the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..base.fields import blur, dilate
from ..detection.objects import Found, paint, pieces_of
from ..geometry import Matcher
from ..geometry.cutout import Cutout
from ..geometry.following import drawn
from ..geometry.palette import odds
from ..geometry.view import WORKING_PIXELS
from ..images import Photo
from ..pipeline.image_processor import read_view
from ..scene import Frame, Scene
from ..scene.scene import COPY
from ..scene.standing import standing_in_views
from .query import Query

_BACKGROUND_ODDS = -1
"""The log odds below which a colour on the rim of an outline is background. More cuts into the thing."""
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
        # The nearest photo is the last resort, and there the thing's colours will do.
        for source in [*(key for key in [0, *keys[::-1][:_RECENT_KEYS]] if key != last), last]:
            known = {thing.label for thing in outlines.get(number, [])}
            missing = [thing for thing in outlines[source] if thing.label not in known]
            if not missing or (source, number) in tried:
                continue
            tried.add((source, number))
            if source:
                missing = [_tightened(Frame.of(read(source)), thing) for thing in missing]
            if found := _followed(read(source), outlines[source], missing, read(number), matcher, source == last):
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


def _tightened(frame: Frame, thing: Found) -> Found:
    """An outline that was followed, without the background along its rim. Each step would add more of that."""
    photo = frame.view(WORKING_PIXELS)
    cutout = Cutout.of(photo, thing.window, thing.region(frame.shape), photo.known)
    if cutout is None:
        return thing
    is_unlike_ring = blur(odds(cutout.rgb, *cutout.palettes), 1) > _BACKGROUND_ODDS
    parts = ndimage.label(cutout.deep | cutout.mask & is_unlike_ring)[0]
    tight = ndimage.binary_fill_holes(dilate(np.isin(parts, parts[cutout.deep]), 1)) & cutout.mask
    outline = drawn(tight, cutout.points, photo.shape)
    return Found(thing.label, np.s_[0 : frame.shape[0], 0 : frame.shape[1]], outline, has_margin=True)


def _followed(
    photo: Photo,
    things: Sequence[Found],
    sought: Sequence[Found],
    other: Photo,
    matcher: Matcher | None,
    by_colours: bool,
) -> list[Found]:
    """The outlines, in an `other` photo, of those of a photo's `things` that are `sought`."""
    scene = Scene(Frame.of(photo), [read_view(other, None, photo)], matcher)
    aligned = scene.aligned(paint(things, scene.shape))
    if aligned.left_out.get(0) == COPY:
        masks = {thing.label: paint([thing], scene.shape) for thing in sought}
        shape = other.size[::-1]
        return [piece for label, mask in masks.items() for piece in pieces_of(mask, label, shape, has_margin=True)]
    found = standing_in_views(scene.photo, aligned.guide, sought, None, are_standing=by_colours)
    return [thing for outlines in found.values() for thing in outlines]
