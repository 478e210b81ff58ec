"""From things to a mask: each goes with the shadow, reflection and load that the views show it to have."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.fields import resize, touched
from ..detection.objects import Found, Window, paint, window_of
from ..geometry.changes import belongings, reach_of
from ..geometry.refinement import laid_over
from ..geometry.threads import for_each
from ..geometry.view import WORKING_PIXELS
from ..pipeline.aligning import Alignment, Context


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
        if guide is None or not guide.layers:
            return Extent(found.window, found.region(rgb.shape))
        box, shape = reach_of(window_of(found.corners, rgb.shape), rgb.shape)
        picture, body = (resize(rgb[box], shape), ~touched(occupied[box], shape)), paint([found], rgb.shape)[box]
        more = belongings(picture, touched(body, shape), laid_over(guide, rgb.shape, box, shape))
        return Extent(box, body | (resize(more.astype(np.float32), body.shape) > 0.4))

    return list(for_each(extent, range(len(things))).values())


def compose(shape: tuple[int, ...], taken: Iterable[Extent], spared: Iterable[Found]) -> np.ndarray:
    """(H, W) bool."""
    hole = np.zeros(shape[:2], bool)
    for window, mask in taken:
        hole[window] |= mask
    for found in spared:
        hole[found.window] &= resize(found.outline.astype(np.float32), hole[found.window].shape) < 0.25
    return hole
