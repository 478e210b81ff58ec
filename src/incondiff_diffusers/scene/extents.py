"""What goes with a figure: its shadow, its reflection, what it carries, and what its outline missed."""

from collections.abc import Sequence

import cv2
import numpy as np
from skimage.segmentation import watershed

from ..base.fields import Box, channel_mean, closed, dilate, erode, opened, resize, touched
from ..images import bounds
from .comparison import Picture
from .judging import LIKELY, judge, marked

LONGEST_SHADOW = 2.5
"""In heights of its figure. More compares a larger part of the photo."""
_FIGURE_HEIGHT = 110
"""Pictures are judged at about the size at which a figure is this tall. Lengths below are cells at that size."""
_GAP = 4
"""Twice this may lie between a thing and what goes with it: a foot in the air does not touch its shadow."""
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


def extents(pictures: Sequence[Picture], bodies: np.ndarray) -> np.ndarray:
    """The numbered `bodies` (H, W) of the first picture, grown over what the judge attaches to them."""
    inside = bodies > 0
    if len(pictures) < 2 or not inside.any():
        return bodies
    chances = judge(pictures, inside)
    whole = inside | marked(chances.attached[0] * ~inside)
    # Nothing differs at a faint root, nor where the tip lies under a shadow that a view has.
    theirs = (chances.passing[1:] > LIKELY).any(0) & ~whole
    ends = inside | dilate(theirs, 2)
    between = dilate(whole & ~inside, 2 * _GAP + 1) & dilate(ends, 2 * _GAP + 1) & ~theirs
    whole |= closed(whole | ends, _GAP + 1) & between
    return watershed(np.zeros_like(bodies), bodies, mask=dilate(whole, _GAP), connectivity=2) * whole


def in_front(pictures: Sequence[Picture], bodies: np.ndarray) -> np.ndarray:
    """(H, W): posts and rails across the `bodies`. They are long and thin, and the same in three or more pictures."""
    photo = pictures[0].colours.astype(np.float32)
    same = np.full(bodies.shape, len(pictures) > 2)
    for colours, known, _ in pictures[1:]:
        same &= known & (channel_mean(np.abs(colours - photo)) < _UNCHANGED)
    open_ground = opened(same, _POST, _POST)
    thin = same & ~open_ground & erode(bodies, 2)
    posts = opened(thin, 2 * _POST, 2) | opened(thin, 2, 2 * _POST)
    parts = cv2.connectedComponents(dilate(posts, 1).view(np.uint8))[1]
    return posts & np.isin(parts, np.unique(parts[posts & dilate(open_ground, 3)]))


def attached_to(body: np.ndarray, pictures: Sequence[Picture]) -> np.ndarray:
    """(H, W): what goes with a `body` in the first of some pictures of any size, with some room around it."""
    box, shape = reach_of(bounds(body), body.shape)
    small = touched(body[box], shape)
    grown = extents([picture.part(box, shape) for picture in pictures], small.astype(np.int32))
    more = np.zeros_like(body)
    more[box] = resize(dilate((grown > 0) & ~small, 1).astype(np.float32), more[box].shape) > 0.5
    return more
