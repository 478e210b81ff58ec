"""Tell the things that moved between photos from those that stood still."""

from collections.abc import Sequence

import numpy as np

from ..base.fields import touched
from ..geometry.overlay import Overlay, Sketch, overlay
from ..geometry.view import WORKING_PIXELS
from .objects import Found, paint

_SAME = 0.72
"""The correlation above which a view shows the same thing."""


def moved(rgb: np.ndarray, objects: Sequence[Found], views: Sequence[Sketch], unseen: bool = False) -> list[Found]:
    """The objects of a photo that at least half of the views that see their place do not show there.

    `unseen` is the verdict on those whose place no view sees.
    """
    image = sketch(rgb)
    regions = [touched(paint([found._replace(sure=True)], rgb.shape), image.shape) for found in objects]
    everything = np.any([np.zeros(image.shape, bool), *regions], 0)
    overlays = [
        laid for view in views if (laid := overlay(image, view, everything) or overlay(image, view, everything, True))
    ]

    # The clearest cases go first. What they cover is then not held against the things behind them.
    scores = [_likeness(region, overlays, 0) for region in regions]
    gone, result = np.zeros(image.shape, bool), []
    for index in np.argsort(scores).tolist():
        score, region = scores[index], regions[index]
        if score < _SAME and (region & gone).any():
            score = np.nan_to_num(_likeness(region & ~gone, overlays, 0.2 * region.sum()), nan=score)
        if unseen if np.isnan(score) else score < _SAME:
            result.append(objects[index])
            gone |= region & objects[index].sure
    return result


def sketch(rgb: np.ndarray, unknown: np.ndarray | None = None) -> Sketch:
    return Sketch(rgb, unknown, WORKING_PIXELS)


def _likeness(region: np.ndarray, overlays: Sequence[Overlay], least: float) -> float:
    """The lower median over the views that see enough of the region, or NaN if there are none."""
    least = max(least, 0.2 * region.sum(), 16)
    parts = [(laid, region & laid.seen) for laid in overlays]
    scores = [laid.find(part, 1 + round(2 * laid.parallax))[0] for laid, part in parts if part.sum() >= least]
    return sorted(scores)[(len(scores) - 1) // 2] if scores else np.nan
