"""From things to a mask: each goes with the shadow, reflection and load that the views show it to have."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.fields import closed, resize, touched
from ..detection.objects import Found, Window, area, paint, shared_area, window_of
from ..geometry.changes import belongings, reach_of
from ..geometry.refinement import laid_over
from ..geometry.threads import for_each
from ..geometry.view import WORKING_PIXELS
from ..pipeline.aligning import Alignment, Context

_SLIT = 2
"""Half its width, at the size of `reach_of`."""


class Extent(NamedTuple):
    window: Window
    mask: np.ndarray


def extents(
    rgb: np.ndarray, views: Context, things: Sequence[Found], others: Sequence[Found], alignment: Alignment
) -> list[Extent]:
    """Of each of the `things`. None reaches into another, or into the `others`."""
    occupied = paint([*things, *others], rgb.shape)
    guide = alignment.of(rgb, occupied, views, WORKING_PIXELS).guide if things and views else None

    def extent(index: int) -> Extent:
        found = things[index]
        own = found.region(rgb.shape)
        if _is_huddled(found, [*things, *others]):
            own |= ~occupied[found.window]
        if guide is None or not guide.layers:
            return Extent(found.window, own)
        box, shape = reach_of(window_of(found.corners, rgb.shape), rgb.shape)
        picture, body = (resize(rgb[box], shape), ~touched(occupied[box], shape)), paint([found], rgb.shape)[box]
        more = belongings(picture, touched(body, shape), laid_over(guide, rgb.shape, box, shape))
        whole = np.zeros_like(occupied)
        whole[found.window] = own
        mask = whole[box] | (resize(more.astype(np.float32), body.shape) > 0.4)
        # A slit, as between the feet, holds scraps of shadow that are too small to be found.
        return Extent(box, closed(mask, round(_SLIT * len(mask) / shape[0])))

    return list(for_each(extent, range(len(things))).values())


def _is_huddled(found: Found, everything: Sequence[Found]) -> bool:
    """In a knot of people, the gaps between the outlines hold limbs of those behind, which no box has."""
    people = [other.corners for other in everything if other is not found and other.label == found.label == "person"]
    shares = shared_area(found.corners, np.reshape(people, (-1, 4))) / max(area(found.corners), 1)
    return bool((shares > 0.05).sum() >= 2 and shares.sum() > 0.4)


def compose(shape: tuple[int, ...], taken: Iterable[Extent], spared: Iterable[Found]) -> np.ndarray:
    """(H, W) bool."""
    hole = np.zeros(shape[:2], bool)
    for window, mask in taken:
        hole[window] |= mask
    for found in spared:
        hole[found.window] &= resize(found.outline.astype(np.float32), hole[found.window].shape) < 0.25
    return hole
