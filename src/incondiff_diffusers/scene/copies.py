"""Tell a copy of a photo from another shot of its place."""

import cv2
import numpy as np

from ..base.fields import blur, correlation, erode, grey, reduced, resize, touched
from ..images import bounds
from .overlay import Overlay

_THUMBNAIL_ERROR = 12
"""Grey levels by which resizing and compression change a thumbnail."""
_PLAIN_ERROR, _EDGE_ERROR = 5, 0.2
"""The error of a copy in a blurred picture: grey levels where it is plain, and this share of the contrast at an edge.

Higher values take a clean view for a copy where the blemish is faint, and lower ones let a rough copy through.
"""
_MOST_PIXELS = 1024 * 1024
_FLAT, _ALIKE, _NEARLY_ALL = 0.6, 0.85, 0.97
"""The most parallax of a cropped copy in pixels, its least correlation, and the share of its detail that must have it.

Looser values take a shot from a tripod for a copy.
"""


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    step = max(1, min(rgb.shape[:2]) // 768)
    return blur(grey(resize(rgb[::step, ::step], (96, 96))), 0.8).astype(np.int16)


def look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two thumbnails could be of one photo. Shots from a tripod differ where something large moved."""
    return bool(np.abs(a - b).max() <= _THUMBNAIL_ERROR)


def is_from_same_spot(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two thumbnails agree for the most part, as those of copies, results and shots from a tripod do."""
    return bool(np.median(np.abs(a - b)) <= _THUMBNAIL_ERROR)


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


def is_reframed(laid: Overlay, hole: np.ndarray) -> bool:
    """Whether the view that is `laid` over a photo is that photo, cropped or graded: it shows what the `hole` hides."""
    inside = erode(laid.seen, 4)
    if laid.parallax > _FLAT or not (inside & hole).any():
        return False
    a, b = (blur(own.astype(np.float32), 1) for own in (laid.image.grey, laid.grey))
    textured, same = inside & (correlation(a, a, inside, 7) > 0.9), correlation(a, b, inside, 7) > _ALIKE
    return all(part.any() and same[part].mean() > _NEARLY_ALL for part in (textured, textured & hole))
