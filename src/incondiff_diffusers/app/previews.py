"""Between the full-size photo and what the page shows of it."""

from collections.abc import Iterable

import cv2
import numpy as np
from pydantic import BaseModel, Field

from ..base.fields import reduced, resize
from ..images import Photo

SIDES = {"thumbnail": 160, "preview": 1600, "full": 65500}
SEEN, INVENTED = (0, 114, 255), (255, 140, 0)  # Blue and orange stay apart for colour-blind eyes.


class Stroke(BaseModel):
    """Of a round brush or eraser, in the pixels of the full photo."""

    width: float = Field(gt=0, lt=32000)
    points: list[tuple[float, float]] = Field(min_length=1)
    erase: bool = False


def preview(photo: Photo, side: int = SIDES["preview"]) -> Photo:
    """A copy that is at most this large, with the photo's colour profile."""
    shape = reduced(photo.colour.shape, max(1, max(photo.size) / side))
    alpha = None if photo.alpha is None else resize(photo.alpha, shape)
    return Photo(np.atleast_3d(resize(photo.colour, shape)), alpha, {"icc_profile": photo.info.get("icc_profile")})


def painted(mask: np.ndarray, strokes: Iterable[Stroke]) -> np.ndarray:
    """The (H, W) bool `mask` after the strokes."""
    canvas = mask.astype(np.uint8)
    for stroke in strokes:
        points = np.floor(stroke.points).clip(-(2**20), 2**20).astype(np.int32)
        cv2.polylines(
            canvas, [np.vstack([points[:1], points])], False, int(not stroke.erase), max(1, round(stroke.width))
        )
    return canvas.astype(bool)


def stencil(mask: np.ndarray) -> Photo:
    """White where the mask is, and clear elsewhere."""
    return preview(Photo(np.full((*mask.shape, 1), 255, np.uint8), mask * np.uint8(255)))


def coverage_map(hole: np.ndarray, coverage: np.ndarray) -> Photo:
    """The hole tinted from SEEN to INVENTED, and clear elsewhere."""
    inside = stencil(hole)
    seen = resize(coverage, inside.colour.shape)[..., None]
    return Photo((seen * SEEN + (1 - seen) * INVENTED).round().astype(np.uint8), inside.alpha)
