"""Between the full-size photo and what the page shows of it."""

from typing import Any

import cv2
import numpy as np

from ..base.fields import resize
from ..images import Photo

PREVIEW_SIDE = 1600
SEEN, INVENTED = (0, 114, 255), (255, 140, 0)  # Blue and orange stay apart for colour-blind eyes.


def preview(photo: Photo) -> Photo:
    """A copy of screen size, with the photo's colour profile."""
    scale = min(1, PREVIEW_SIDE / max(photo.size))
    shape = tuple(max(1, round(scale * side)) for side in photo.size[::-1])
    alpha = None if photo.alpha is None else resize(photo.alpha, shape)
    return Photo(np.atleast_3d(resize(photo.colour, shape)), alpha, {"icc_profile": photo.info.get("icc_profile")})


def painted(strokes: list[dict[str, Any]], size: tuple[int, int]) -> np.ndarray:
    """(H, W) bool under round brush strokes, whose `width` and (x, y) `points` are in the full photo's pixels."""
    canvas = np.zeros(size[::-1], np.uint8)
    for stroke in strokes:
        points = np.floor(stroke["points"]).astype(np.int32)
        cv2.polylines(canvas, [np.vstack([points[:1], points])], False, 1, max(1, round(stroke["width"])))
    return canvas.astype(bool)


def coverage_map(shown: Photo, hole: np.ndarray, coverage: np.ndarray) -> Photo:
    """The preview `shown` in grey, its hole tinted from SEEN to INVENTED. `hole` and `coverage` are of full size."""
    inside, seen = (resize(plane.astype(np.float32), shown.size[::-1])[..., None] for plane in (hole, hole * coverage))
    tint = seen * SEEN + (inside - seen) * INVENTED
    grey = cv2.cvtColor(shown.rgb, cv2.COLOR_RGB2GRAY)[..., None]
    return Photo((0.8 * tint + (1 - 0.8 * inside) * grey).round().astype(np.uint8), shown.alpha)
