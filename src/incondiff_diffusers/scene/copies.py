"""Tell a copy of a photo from another shot of its place."""

import cv2
import numpy as np

from ..base.fields import blur, erode, grey, reduced, resize, touched
from ..images import bounds
from .overlay import Overlay

_THUMBNAIL_ERROR = 12
"""Grey levels by which resizing and compression change a thumbnail."""
_PLAIN_ERROR, _EDGE_ERROR = 5, 0.2
"""The error of a copy in a blurred picture: grey levels where it is plain, and this share of the contrast at an edge.

Higher values take a clean view for a copy where the blemish is faint, and lower ones let a rough copy through.
"""
UNGRADED_SLACK = 1.5
"""The `slack` for a view that `ungraded` has resampled and recoloured. More misses a small, faint walker."""
_MOST_PIXELS = 1024 * 1024


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    step = max(1, min(rgb.shape[:2]) // 768)
    return blur(grey(resize(rgb[::step, ::step], (96, 96))), 0.8).astype(np.int16)


def look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two thumbnails could be of one photo. Shots from a tripod differ where something large moved."""
    return bool(np.abs(a - b).max() <= _THUMBNAIL_ERROR)


def is_from_same_spot(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two thumbnails agree for the most part, as those of copies, results and shots from a tripod do."""
    return bool(np.median(np.abs(a - b)) <= _THUMBNAIL_ERROR)


def is_copy(rgb: np.ndarray, hole: np.ndarray, view: np.ndarray, slack: float = 1) -> bool:
    """Whether the `view` is the photo, perhaps resized and compressed again, down to what is in its `hole`.

    `slack` multiplies the error that is allowed.
    """
    if not hole.any() or not look_alike(thumbnail(rgb), thumbnail(view)):
        return False
    box = bounds(hole, 16)
    shape = reduced(hole[box].shape, max(1, len(rgb) / len(view), np.sqrt(hole[box].size / _MOST_PIXELS)))
    parts = rgb[box], resize(view, rgb.shape)[box]
    ours, theirs = (blur(grey(resize(part, shape)).astype(np.float32), 1.5) for part in parts)
    inside = touched(hole[box], shape)
    difference = ours - theirs
    exposure = 0 if inside.all() else np.median(difference[~inside])
    contrast = cv2.morphologyEx(theirs, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    excess = np.abs(difference - exposure) / (_PLAIN_ERROR + _EDGE_ERROR * contrast)
    return bool(excess[inside].max() <= max(slack, 1.2 * excess[~inside].max(initial=0)))


def ungraded(laid: Overlay, hole: np.ndarray) -> np.ndarray:
    """The view that is `laid` over a photo, with any crop and grading undone, so that `is_copy` can judge it.

    Its tones are fitted to the photo's outside the `hole`, and the photo's own pixels stand in for what it lacks.
    """
    seen = erode(laid.seen & laid.image.known, 2)
    colours = laid.rgb.astype(np.float32) / 255
    terms = np.dstack([np.ones(seen.shape, np.float32), colours, colours**2, colours**3])
    blurred_terms, blurred_photo = (blur(picture, 1.5) for picture in (terms, laid.image.rgb.astype(np.float32)))
    samples = np.s_[::3, ::3]
    fitted = (seen & ~hole)[samples]
    grading = np.linalg.lstsq(blurred_terms[samples][fitted], blurred_photo[samples][fitted])[0]
    return np.where(seen[..., None], (terms @ grading + 0.5).clip(0, 255).astype(np.uint8), laid.image.rgb)
