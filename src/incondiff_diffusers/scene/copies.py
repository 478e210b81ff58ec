"""Tell a copy of a photo from another shot of its place."""

import cv2
import numpy as np

from ..base.fields import blur, grey, reduced, resize, touched
from ..images import bounds

_SAME = 12
"""Grey levels by which resizing and compression change a thumbnail."""
_PLAIN_ERROR, _EDGE_ERROR = 5, 0.2
"""What they change in a blurred picture: grey levels where it is plain, and this share of the contrast at an edge.

Higher values take a clean view for a copy where the blemish is faint, and lower ones let a rough copy through.
"""
_MOST_PIXELS = 1024 * 1024


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    step = max(1, min(rgb.shape[:2]) // 768)
    return blur(grey(resize(rgb[::step, ::step], (96, 96))), 0.8).astype(np.int16)


def look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Of two thumbnails. Shots from a tripod differ by more wherever something large moved."""
    return bool(np.abs(a - b).max() <= _SAME)


def is_from_same_spot(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two thumbnails agree for the most part, as those of copies, results and shots from a tripod do."""
    return bool(np.median(np.abs(a - b)) <= _SAME)


def is_copy(rgb: np.ndarray, hole: np.ndarray, view: np.ndarray) -> bool:
    """Whether the `view` is the photo, perhaps resized and compressed again, down to what is in its `hole`."""
    if not hole.any() or not look_alike(thumbnail(rgb), thumbnail(view)):
        return False
    box, scale = bounds(hole, 16), len(rgb) / len(view)
    own, inside = rgb[box], hole[box]
    shape = reduced(own.shape, max(1, scale, np.sqrt(inside.size / _MOST_PIXELS)))
    pictures = own, resize(view, rgb.shape)[box]
    ours, theirs = (blur(grey(resize(part, shape)).astype(np.float32), 1.5) for part in pictures)
    inside, difference = touched(inside, shape), ours - theirs
    exposure = 0 if inside.all() else np.median(difference[~inside])
    contrast = cv2.morphologyEx(theirs, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    excess = np.abs(difference - exposure) / (_PLAIN_ERROR + _EDGE_ERROR * contrast)
    return bool(excess[inside].max() <= max(1, 1.2 * excess[~inside].max(initial=0)))
