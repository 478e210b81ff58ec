"""Tell an earlier result from a photo of the place, also where the program that saved it dropped our mark."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from ..base.fields import dilate, grey, resize, touched
from ..images import Photo

_GAP = 8
"""Changes within twice this many pixels are one patch. More joins a shadow to its owner, and two places of a walker."""
_UNTOUCHED = 0.5
"""The share of the detail outside the hole that must be exact. Less finds larger fills, and frames of a still clip."""


def is_repainted(rgb: np.ndarray, hole: np.ndarray, view: Photo) -> bool:
    """Whether the `view` has the very pixels of the photo, except for patches at its `hole`.

    A second shot has its own noise, even from a tripod, so such a view was made from the photo.
    """
    shape = view.colour.shape[:2]
    if abs(shape[0] * rgb.shape[1] - shape[1] * len(rgb)) > max(rgb.shape):
        return False
    own, hole = resize(rgb, shape), touched(hole, shape)
    if compression := view.info.get("jpeg"):  # Compressed alike, equal blocks stay equal.
        Image.fromarray(own).save(file := io.BytesIO(), "JPEG", **compression)
        own = np.asarray(Image.open(file))
    levels = grey(own)
    changed = levels != grey(view.developed)
    detail = (levels != np.roll(levels, 1, 1)) & ~hole
    patches = ndimage.label(dilate(changed | hole, _GAP))[0]
    if not detail.any() or (patches[detail] == 0).mean() < _UNTOUCHED:
        return False
    return bool(np.isin(patches[changed], np.unique(patches[hole])).all())
