"""The shadow on the ground that would give a removed figure away."""

import numpy as np
from scipy import ndimage

from ..base.fields import blur, dilate, resize
from ..images import bounds
from .classes import PRESETS
from .objects import Found

_STANDING = {"person", "rider", "bicycle", "motorcycle", "minibike", "car", "van", "truck", "bus", "dog", "horse"}
_STANDING |= set(PRESETS["indoor"])


def with_shadow(rgb: np.ndarray, found: Found) -> Found:
    """Add the patch that touches an object's foot and is darker than the ground beside it, but of the same hue."""
    if not found.sure or found.label not in _STANDING:
        return found
    body, sides = bounds(found.outline)
    height, (rows, columns) = body.stop - body.start, found.window
    step = (columns.stop - columns.start) / found.outline.shape[1]
    left, right = (int(min(height, room / step)) for room in (columns.start, rgb.shape[1] - columns.stop))
    window = rows, slice(columns.start - round(left * step), columns.stop + round(right * step))
    outline = np.pad(found.outline, ((0, 0), (left, right)))
    band = slice(body.start + int(0.7 * height), len(outline))
    foot, free = outline[band], ~dilate(outline[band], 1)
    if not free.any() or body.stop >= len(outline) - height // 50:  # Its foot is out of the picture.
        return found

    colours = np.log(blur(resize(rgb[window], outline.shape)[band].astype(np.float32), 0.5 + height / 150) + 8)
    # Row by row, so that a kerb or the edge of a step is ground too.
    order = np.argsort(np.where(free, colours.mean(2), np.inf), 1)
    middle = np.take_along_axis(order, (0.6 * free.sum(1, keepdims=True)).astype(int), 1)
    change = colours - np.take_along_axis(colours, middle[..., None], 1)
    darkness = -change.mean(2)
    dark = (darkness > 0.25) & (np.ptp(change, axis=2) < 0.1 + 0.4 * darkness) & ~foot
    patches = ndimage.label(ndimage.binary_opening(dark, np.ones((2, 2))))[0]
    # What runs on out of the band may be a wall or a hedge, so only its part beneath the object is taken.
    endless = np.r_[patches[0], patches[:, 0], patches[:, -1]]
    touching = np.setdiff1d(patches[dilate(foot, 2 + height // 16)], 0)
    shadow = np.isin(patches, np.setdiff1d(touching, endless))
    beneath = np.s_[: body.stop - band.start, left + sides.start : left + sides.stop]
    shadow[beneath] = np.isin(patches[beneath], touching)
    if not 0 < shadow.sum() < outline.sum():
        return found
    outline[band] |= shadow
    return found._replace(window=window, outline=outline)
