"""Tell a copy of a photo from another shot of its place."""

import numpy as np

from ..base.fields import blur, grey, reduced, resize, touched
from ..images import bounds

_SAME = 12
"""Grey levels by which resizing and compression change a blurred picture."""
_MOST_PIXELS = 1024 * 1024


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    step = max(1, min(rgb.shape[:2]) // 768)
    return blur(grey(resize(rgb[::step, ::step], (96, 96))), 0.8).astype(np.int16)


def look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Of two thumbnails. Shots from a tripod differ by more wherever something large moved."""
    return bool(np.abs(a - b).max() <= _SAME)


def is_copy(rgb: np.ndarray, hole: np.ndarray, view: np.ndarray) -> bool:
    """Whether the `view` is the photo, perhaps resized and compressed again, down to what is in its `hole`."""
    if not hole.any() or not look_alike(thumbnail(rgb), thumbnail(view)):
        return False
    box, scale = bounds(hole, 16), len(rgb) / len(view)
    own, inside = rgb[box], hole[box]
    shape = reduced(own.shape, max(1, scale, np.sqrt(inside.size / _MOST_PIXELS)))
    pictures = own, resize(view, rgb.shape)[box]
    difference = np.abs(np.subtract(*(blur(grey(resize(part, shape)).astype(np.float32), 1.5) for part in pictures)))
    inside = touched(inside, shape)
    return bool(difference[inside].max() <= max(_SAME, 1.2 * difference[~inside].max(initial=0)))
