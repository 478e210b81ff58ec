"""Cut between a picture and its views, to find what goes with a figure."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ..base.fields import Box, channel_mean, dilate, erode, opened, resize, touched
from ..images import bounds
from .comparison import Comparison, Picture, outline_owner
from .cut import cut

LONGEST_SHADOW = 2.5
"""In heights of its figure. More compares a larger part of the photo."""
_FIGURE_HEIGHT = 110
"""Pictures are compared at about the size at which a figure is this tall. Lengths below are cells at that size."""
_ARM, _FOOT = 40, 10
"""How far what a figure carries may reach, and how far from its feet its shadow may start."""
_BEYOND = 0.3
"""A change with this share of it beyond that reach is another thing, such as a car that passes behind the figure."""
_TAKING_COST = 0.02
"""The cost of replacing a cell. More keeps masks tighter, and leaves the faint ends of shadows."""
_OUTVOTED_COST, _SHADE_COST = 0.25, 0.3
"""The costs of keeping a cell in which the views outvote the picture, and one that lies in a shadow."""
_UNCONFIRMED = 0.4
"""What a change counts for where no second view confirms it. More takes misaligned ground along."""
_THEIR_OUTLINE = 0.2
"""How clearly views that agree must have a change's outline for it to be theirs. Less leaves a dark bag behind."""
_PENUMBRA, _SHADOW = 0.08, 0.2
"""The darkening, as a log, from which a cell starts to count as shadow, and counts in full."""
_MOSTLY = 0.7
"""The share of a dark streak that must be new for all of it to go. Less takes the shadows of trees along."""
_OUT_OF_PLACE = 5
"""The cells by which a view with parallax may be off."""
_SHEEN = 0.25
"""How much lighter, as a log, a place may look from another spot. Less takes glare and flare along with a figure."""
_POST, _UNCHANGED = 11, 10
"""A post is thinner than this many cells, and differs between the pictures by less than this many grey levels."""


def reach_of(body: Box, shape: tuple[int, ...], longest: float = LONGEST_SHADOW) -> tuple[Box, tuple[int, int]]:
    """The box that holds what may belong to a figure with this `body` box, and the shape at which to look at it.

    Its shadow may be `longest` times its height.
    """
    rows, columns = body
    height = max(body[0].stop - body[0].start, (body[1].stop - body[1].start) // 3)
    top = max(rows.start - height // 2, 0)
    bottom = min(rows.stop + height, shape[0])
    left = max(columns.start - int(longest * height), 0)
    right = min(columns.stop + int(longest * height), shape[1])
    down, across = (max(1, round(side * min(_FIGURE_HEIGHT / height, 1))) for side in (bottom - top, right - left))
    return np.s_[top:bottom, left:right], (down, across)


def extents(pictures: Sequence[Picture], bodies: np.ndarray, only_shade: bool = False) -> np.ndarray:
    """The numbered `bodies` (H, W) of the first picture, grown over their shadows, reflections and what they carry."""
    inside = bodies > 0
    known = pictures[0].known & ~inside
    if len(pictures) < 2 or not inside.any() or not known.any():
        return bodies
    comparison = Comparison([pictures[0]._replace(known=known), *pictures[1:]])
    arms, feet, ground = np.zeros((3, *bodies.shape), bool)
    for rows, columns in filter(None, ndimage.find_objects(bodies)):
        height = rows.stop - rows.start
        arm, foot = (length * height // _FIGURE_HEIGHT + 2 for length in (_ARM, _FOOT))
        arms[max(rows.start - arm, 0) : rows.stop + height + arm, max(columns.start - arm, 0) : columns.stop + arm] = 1
        feet[rows.stop - 1 - height // 5 : rows.stop + foot, max(columns.start - foot, 0) : columns.stop + foot] = 1
        ground[rows.start + 3 * height // 5 :] = 1

    shade = _shade(comparison, ground, feet, is_bold=not only_shade)
    if not only_shade:
        shade = np.maximum(shade, _faint_shade(comparison, shade > 0.5, inside, feet) & ground)
    attached, change = (0 * shade, 0 * shade) if only_shade else _attached(comparison, inside, arms | (shade > 0))
    costs = _SHADE_COST * shade + _OUTVOTED_COST * attached
    labels = np.where(inside | known, inside, -1)
    near = dilate(inside | (costs > 0), 4) & known
    taken = _cut(costs, np.maximum(change, shade), labels, near) & ~inside
    bridged = inside | taken | dilate(shade > 0, 1) | feet  # A foot in the air does not touch its shadow.
    return watershed(np.zeros_like(bodies), bodies, mask=bridged, connectivity=2) * (inside | taken)


def in_front(pictures: Sequence[Picture], bodies: np.ndarray) -> np.ndarray:
    """(H, W): posts and rails across the `bodies`. They are long and thin, and the same in three or more pictures."""
    photo = pictures[0].colours.astype(np.float32)
    same = np.full(bodies.shape, len(pictures) > 2)
    for colours, known, _ in pictures[1:]:
        same &= known & (channel_mean(np.abs(colours - photo)) < _UNCHANGED)
    open_ground = opened(same, _POST, _POST)
    thin = same & ~open_ground & erode(bodies, 2)
    return _reached(opened(thin, 2 * _POST, 2) | opened(thin, 2, 2 * _POST), dilate(open_ground, 3))


def shadow_of(body: np.ndarray, pictures: Sequence[Picture]) -> np.ndarray:
    """(H, W): the shadow of a `body` in the first of some pictures of any size, with some room around it."""
    box, shape = reach_of(bounds(body), body.shape)
    small = touched(body[box], shape)
    grown = extents([picture.part(box, shape) for picture in pictures], small.astype(np.int32), only_shade=True)
    shadow = np.zeros_like(body)
    shadow[box] = resize(dilate((grown > 0) & ~small, 1).astype(np.float32), shadow[box].shape) > 0.5
    # Less is a dark spot on the ground, and more is another light on the whole place.
    return shadow & (0.1 * body.sum() < (shadow & ~body).sum() < 1.5 * body.sum())


def _shade(comparison: Comparison, ground: np.ndarray, feet: np.ndarray, is_bold: bool) -> np.ndarray:
    """From 0 to 1: streaks on the `ground` that start at the `feet`, darker than the views and than their sides.

    If it `is_bold`, it is enough that the views have no such streak: they may be far off, or not reach there.
    """
    # A view may be a little off, so it counts close by too.
    near = np.ones((5, 5))
    known = comparison.known[1:]
    lights = np.stack([cv2.erode(light, near) for light in comparison.ground[1:]])
    dips = np.stack([cv2.dilate(dip, near) for dip in comparison.dips[1:]])
    # A view with someone else's shadow in the same place would agree with this one, so it counts for less.
    lit = comparison.votes[1:] ** 2 / (1 + (dips / (1.5 * _SHADOW)) ** 4) + 1e-12
    light, dip = ((lit * values).sum(0) / lit.sum(0) for values in (lights, dips))
    darkening = (light - comparison.light[0]) * known.max(0)
    is_seen = known.max(0)
    if is_bold:
        darkening = np.maximum(darkening, comparison.dips[0] - 2 * dip)
    # The dip is blurred, so it ends a cell before the darkening does where a shadow runs along a larger one.
    streak = cv2.dilate(np.minimum(darkening, comparison.dips[0]), np.ones((3, 1)))
    darkening = np.minimum(darkening, np.maximum(comparison.dips[0], streak))
    shade = ((darkening - _PENUMBRA) / (_SHADOW - _PENUMBRA)).clip(0, 1) * ground
    shade = np.maximum(opened(shade, 1, 7), opened(shade, 7, 2))
    # A streak that is a new shadow for most of its length is one to its tip, even if a view is dark there too.
    count, streaks = cv2.connectedComponents(((comparison.dips[0] > _SHADOW) & ground).view(np.uint8))
    is_new = np.bincount(streaks[shade > 0.5], minlength=count) > _MOSTLY * np.bincount(streaks.ravel())
    shade[is_new[streaks] & (streaks > 0)] = 1
    return shade * (_reached(shade > 0.2, feet) & _reached(shade > 0.2, is_seen))  # It may go on where the views end.


def _faint_shade(comparison: Comparison, shadows: np.ndarray, bodies: np.ndarray, feet: np.ndarray) -> np.ndarray:
    """The parts of these `shadows` that are no darker than their sides, and so were not found as streaks."""
    # Where a shadow leaves the feet along a larger one, it seems to start some way off.
    gaps = opened(~bodies, 1, 2 * _FOOT) & ~opened(~bodies & ~shadows, 1, 2 * _FOOT) & feet
    # On steps it hides among the risers, but the views still agree that the place is brighter.
    darker = (comparison.outvoted[0] > 0.5) & (comparison.agreed(comparison.light[1:]) > comparison.light[0])
    return gaps | _reached(opened(darker, 3, 3), shadows) & dilate(shadows, _FOOT)


def _attached(comparison: Comparison, bodies: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From 0 to 1: the changes that hang on the `bodies` within their `reach`, and how plainly any seam would show."""
    change = comparison.agreed(comparison.differs[0, 1:])
    rim = dilate(bodies, 2)
    alone = (change > 0.5) & (comparison.votes[1:].sum(0) < 1.2)
    foreign = np.maximum(comparison.outvoted[0], _UNCONFIRMED * alone)
    # A change may as well be someone who stands in the only view, or in most of them. Then they have its outline.
    border = dilate(changed := foreign > 0.2, 1) & ~erode(changed, 4) & ~rim
    owner = outline_owner(comparison.logs[0], comparison.agreed(comparison.logs[1:]), changed, border)
    foreign *= owner >= np.where(alone, 0, -_THEIR_OUTLINE)
    if not comparison.exact.all():  # An edge that is out of place has its colours close by.
        is_lighter = comparison.light[0] > comparison.agreed(comparison.light[1:])
        least = np.where(is_lighter, _SHEEN, _PENUMBRA)
        foreign *= dilate(_is_foreign(comparison, _OUT_OF_PLACE, least) > 0.5, 2)

    attached = _reached(foreign > 0.2, rim)
    parts, count = ndimage.label(dilate(attached, 1))
    beyond, whole = (np.bincount(parts[cells], minlength=count + 1) for cells in (attached & ~reach, attached))
    return foreign * (attached & reach & (beyond < _BEYOND * whole)[parts]), change * np.maximum(foreign, 0.3)


def _is_foreign(comparison: Comparison, reach: int, least: np.ndarray | float = _PENUMBRA) -> np.ndarray:
    """From 0 to 1: whether the first picture has a colour at `least` this far from all the views' within `reach`."""
    views = range(1, len(comparison.known))
    return comparison.agreed(np.stack([comparison.foreign(0, view, reach) > least for view in views]))


def _cut(costs: np.ndarray, visible: np.ndarray, labels: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Where the views take over from the picture, given the `costs` of keeping it."""
    both = np.stack([costs, np.full_like(costs, _TAKING_COST)])
    return cut(both, np.broadcast_to(visible, (2, 2, *visible.shape)), labels, free) == 1


def _reached(mask: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The parts of `mask` that touch `start`, across gaps of two cells."""
    parts = cv2.connectedComponents(dilate(mask, 1).view(np.uint8))[1]
    return mask & np.isin(parts, np.unique(parts[mask & start]))
