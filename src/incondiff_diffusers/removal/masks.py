"""From things to a mask: each goes, or stays, with whatever the views show to belong to it, such as its shadow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import ndimage

from ..base.fields import Box, closed, dilate, reduced, resize, touched
from ..detection.classes import JUDGED
from ..detection.objects import Found, paint, window_of
from ..geometry.threads import for_each
from ..scene.comparison import Picture
from ..scene.extents import LONGEST_SHADOW, extents, in_front, reach_of
from .moving import VIEWS_FOR_MOVING

_SLIT = 2
"""Gaps of up to twice this many cells are closed: one between the feet holds scraps of shadow too small to be found."""
_COARSE = 3
"""The side of a cell, in pixels, from which it is wider than the margin that every outline has."""
_BESIDE_KEPT = 0.01
"""Within this share of the photo's side of something that is kept, whatever else moved is a part of it."""


class Masks(NamedTuple):
    """What to fill and what to spare. Each mask is (H, W) bool, or None if it is empty."""

    hole: np.ndarray
    kept: np.ndarray | None = None
    """The things that are kept, with their shadows. They serve as no patch."""
    protected: np.ndarray | None = None

    def spare(self, hole: np.ndarray) -> np.ndarray:
        """A `hole` without what must stay."""
        return hole & (self.kept is None or ~self.kept) & (self.protected is None or ~self.protected)


class Backdrop(Protocol):
    """A picture with others that show its background: an `Overview`, or a frame of a clip with its clean plate."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def pictures(self, box: Box, shape: tuple[int, int]) -> list[Picture]:
        """A `box` of the picture at this `shape`, and the others laid over it."""


class _Group(NamedTuple):
    """Figures that are cut together."""

    box: Box
    shape: tuple[int, int]
    """Of the box, in cells."""
    members: tuple[int, ...]


def mask(
    backdrop: Backdrop,
    taken: Sequence[Found],
    kept: Sequence[Found] = (),
    protect: np.ndarray | None = None,
    longest_shadow: float = LONGEST_SHADOW,
) -> Masks:
    """All that goes with the `taken` things, and nothing of what is `kept` or under `protect`."""
    size = backdrop.shape
    going = [found for found in taken if found.label not in JUDGED]
    staying = [found for found in kept if found.label not in JUDGED]
    figures = going + staying
    bodies = paint(going, size)
    outlines = bodies | paint(staying, size)
    groups = list(_groups(figures, size, longest_shadow)) if taken and figures else []
    stacks = [backdrop.pictures(group.box, group.shape) for group in groups]

    def cut(index: int) -> list[np.ndarray]:
        box, shape, members = groups[index]
        photo, *views = stacks[index]
        owners = np.zeros(shape, np.int32)
        for number in members:
            owners[touched(paint([figures[number]], size)[box], shape)] = number + 1
        outside = owners == 0
        owners = extents([photo._replace(known=~touched(outlines[box], shape)), *views], owners)
        goes = (owners > 0) & (owners <= len(going))
        stays = owners > len(going)
        # The outlines themselves are finer than the cells, so only the cells beyond them count.
        more, more_spared = (whole & dilate(whole & outside, 1) for whole in (goes, stays))
        if len(bodies[box]) > _COARSE * shape[0]:
            # Such cells hide a hair clip that sticks out of an outline, and a burst fills one more without a trace.
            is_burst = np.sum([view.known & view.is_exact for view in views], 0) >= VIEWS_FOR_MOVING
            more |= dilate(goes & ~outside, 1) & is_burst
        cells = more, more_spared, in_front([photo, *views], ~outside)
        return [resize(part.astype(np.float32), bodies[box].shape) > 0.5 for part in cells]

    hole = bodies.copy()
    spared = paint(kept, size)
    posts = np.zeros_like(hole)
    compared = (index for index, stack in enumerate(stacks) if len(stack) > 1)
    for index, (more, more_spared, post) in for_each(cut, compared).items():
        box, shape, members = groups[index]
        more |= paint([figures[number] for number in members if number < len(going)], size)[box]
        hole[box] |= closed(more, round(_SLIT * len(more) / shape[0]))
        spared[box] |= more_spared
        posts[box] |= post
    spared &= ~bodies  # Beside a neighbour who goes, only the outline itself is kept: its margin holds a rim of him.
    for found in kept:
        spared[found.window] |= resize(found.outline.astype(np.float32), hole[found.window].shape) >= 0.25
    if others := [found for found in taken if found.label in JUDGED]:
        hole |= apart_from(paint(others, size), spared)
    masks = Masks(hole & ~posts, spared if kept else None, protect)
    return masks._replace(hole=masks.spare(masks.hole))


def apart_from(moved: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """What `moved`, without whatever is so close to a `kept` thing that it is a part of it."""
    return moved & ~dilate(kept, round(_BESIDE_KEPT * np.sqrt(kept.size))) if kept.any() else moved


def _groups(figures: Sequence[Found], size: tuple[int, ...], longest_shadow: float) -> Iterator[_Group]:
    """Figures of like height whose surroundings overlap."""
    bodies = [window_of(found.corners, size) for found in figures]
    boxes, shapes = zip(*(reach_of(body, size, longest_shadow) for body in bodies), strict=True)
    octaves = np.log2([(box[0].stop - box[0].start) / shape[0] for box, shape in zip(boxes, shapes, strict=True)])
    steps = np.round(octaves / 1.5)
    for step in np.unique(steps):
        alike = np.flatnonzero(steps == step).tolist()
        covered = np.zeros(size, bool)
        for number in alike:
            covered[boxes[number]] = True
        parts = ndimage.label(covered)[0]
        for label, box in enumerate(ndimage.find_objects(parts), 1):
            members = [number for number in alike if parts[bodies[number]][0, 0] == label]
            yield _Group(box, reduced(covered[box].shape, 2 ** octaves[members].mean()), tuple(members))
