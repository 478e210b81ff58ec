"""Notice a fill that looks like what was masked, because the views show the same there."""

import warnings

import numpy as np
from scipy import ndimage

from ..base.fields import correlation, erode, grey, reduced, resize
from ..base.warnings import UnchangedFillWarning
from ..geometry.stereo import WINDOW
from ..images import Photo
from .conditioning import PreparedPhoto

_SIDE = 96
"""A piece of the hole is compared with at most the area of a square of this side. More lets a shift hide a likeness."""
_TEXTURE, _ALIKE, _MOSTLY = 0.9, 0.75, 0.8
"""The correlation of texture with itself and with a like fill, and the share of it that must be alike."""
_MOST_PIECES = 8


def warn_of_unchanged(photo: PreparedPhoto, filled: Photo, index: int | None) -> None:
    """Warn if the views painted back what was masked, in the image at this `index` of a batch."""
    plan = photo.given
    if not (photo.is_guided and plan.unwanted.searches and any(report.used for report in photo.reports)):
        return
    if _is_unchanged(*(plan.border.inside(picture) for picture in (plan.scene.photo.rgb, filled.developed, plan.hole))):
        subject = "The fill" if index is None else f"The fill of image {index + 1}"
        message = (
            f"{subject} looks like what was masked, because the views show the same there. If that is to go, add a "
            "view without it or from a few steps aside; or give no view, so that its place is invented."
        )
        warnings.warn(message, UnchangedFillWarning, stacklevel=5)


def _is_unchanged(rgb: np.ndarray, filled: np.ndarray, hole: np.ndarray) -> bool:
    """Whether the photo that was `filled` still shows what it had in one of the largest pieces of its `hole`."""
    step = max(1, round(np.sqrt(hole.size) / 512))
    pieces = ndimage.label(hole[::step, ::step])[0]
    boxes = ndimage.find_objects(pieces)
    for label in 1 + np.argsort(-np.bincount(pieces.ravel())[1:])[:_MOST_PIECES]:
        piece = pieces[boxes[label - 1]] == label
        box = tuple(slice(step * side.start, step * side.stop) for side in boxes[label - 1])
        shape = reduced(hole[box].shape, max(1, step * np.sqrt(piece.sum()) / _SIDE))
        inside = erode(np.pad(resize(piece.astype(np.float32), shape) > 0.5, 1), 2)[1:-1, 1:-1]
        before, after = (grey(resize(picture[box], shape)) for picture in (rgb, filled))
        textured = correlation(before, before, inside, WINDOW) > _TEXTURE
        is_alike = correlation(before, after, inside, WINDOW) > _ALIKE
        if textured.sum() > WINDOW**2 and is_alike[textured].mean() > _MOSTLY:
            return True
    return False
