"""Notice what comes and goes between two frames that the segmenter looked at."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..base.fields import dilate, erode, lookup, pixel_grid, project, reduced, resize, sample, touched
from .motion import camera_step, flow

_PIXELS = 320 * 180
_CHANGE = 14
"""Levels by which a pixel must lie outside all that another frame has around its place."""
_LEAST_AREA = 24


def visited_frame(pictures: Sequence[np.ndarray], known: Sequence[np.ndarray]) -> tuple[int, np.ndarray] | None:
    """Which of the YUV `pictures` shows most that the first and last lack, outside its `known` mask; and where."""
    full = known[0].shape
    shape = reduced(full, max(1, np.sqrt(known[0].size / _PIXELS)))
    small, masks = [resize(picture, shape) for picture in pictures], [dilate(touched(mask, shape), 5) for mask in known]
    greys = [np.ascontiguousarray(picture[..., 0]) for picture in small]
    to_first = [np.eye(3)]
    for index in range(1, len(small)):
        step = camera_step(greys[index], greys[index - 1], masks[index])
        to_first.append(to_first[-1] if step is None else to_first[-1] @ step)

    best, most = None, _LEAST_AREA
    for index in range(1, len(small) - 1):
        new, judged = ~masks[index], np.zeros(shape, bool)
        for end in (0, -1):
            planar = project(pixel_grid(shape), np.linalg.inv(to_first[end]) @ to_first[index])
            positions = sample(planar, pixel_grid(shape) + flow(greys[index], sample(greys[end], planar)))
            # The flow is bent by a visitor, and the plane misses the parallax: either may explain a pixel.
            for places in (planar, positions):
                seen = lookup(~masks[end], places)
                new &= ~seen | _differs(small[index], sample(small[end], places))
                judged |= seen
        _, parts, stats, _ = cv2.connectedComponentsWithStats(dilate(erode(new & judged, 1), 1).view(np.uint8))
        if len(stats) > 1 and stats[largest := 1 + stats[1:, cv2.CC_STAT_AREA].argmax(), cv2.CC_STAT_AREA] > most:
            best, most = (
                (index, resize((parts == largest).astype(np.float32), full) > 0),
                stats[largest, cv2.CC_STAT_AREA],
            )
    return best


def _differs(picture: np.ndarray, other: np.ndarray) -> np.ndarray:
    near = np.ones((3, 3), np.uint8)
    outside = np.maximum(cv2.subtract(picture, cv2.dilate(other, near)), cv2.subtract(cv2.erode(other, near), picture))
    return outside.max(2) > _CHANGE
