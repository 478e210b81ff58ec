"""Tell the things that moved between photos from those that stood still."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..base.fields import dilate, nearest_pixels, resize, touched
from ..detection.objects import Found, paint
from ..geometry.overlay import Overlay, Sketch, overlay
from ..geometry.view import WORKING_PIXELS
from ..pipeline.aligning import Context

_SAME = 0.72
"""The correlation above which a view shows the same thing."""


def moved(rgb: np.ndarray, objects: Sequence[Found], views: Sequence[Sketch]) -> list[Found]:
    """The objects of a photo that at least half of the views that see their place do not show there."""
    image = sketch(rgb)
    regions = [touched(paint([found], rgb.shape), image.shape) for found in objects]
    everything = np.any([np.zeros(image.shape, bool), *regions], 0)
    overlays = [laid for view in views if (laid := _laid(image, view, everything))]

    # The clearest cases go first. What they cover is then not held against the things behind them.
    scores = [_likeness(region, overlays, 0) for region in regions]
    gone, result = np.zeros(image.shape, bool), []
    for index in np.argsort(scores).tolist():
        score, region = scores[index], regions[index]
        if score < _SAME and (region & gone).any():
            score = np.nan_to_num(_likeness(region & ~gone, overlays, 0.2 * region.sum()), nan=score)
        if score < _SAME:
            result.append(objects[index])
            gone |= region
    return result


def without_standing(rgb: np.ndarray, objects: Sequence[Found], views: Context) -> Context:
    """The views with these objects of the photo masked wherever they stand there too, or they would be put back."""
    if not objects:
        return views
    image = sketch(rgb)
    regions = [touched(paint([found], rgb.shape), image.shape) for found in objects]
    everything, masked = np.any(regions, 0), []
    for view, ignored in views:
        small = sketch(view, ignored)
        laid, there = _laid(image, small, everything), np.zeros(small.shape, bool)
        for region in regions if laid else []:
            assert laid is not None
            score, shift = laid.find(region, 1 + round(3 * laid.parallax))
            if score > _SAME:
                there[nearest_pixels(laid.positions[ndimage.shift(region, shift, order=0)], small.shape)] = True
        if there.any():
            ignored = (resize(dilate(there, 3).view(np.uint8), view.shape) > 0) | (
                False if ignored is None else ignored
            )
        masked.append((view, ignored))
    return masked


def _laid(image: Sketch, view: Sketch, hidden: np.ndarray) -> Overlay | None:
    return overlay(image, view, hidden) or overlay(image, view, hidden, True)


def sketch(rgb: np.ndarray, unknown: np.ndarray | None = None) -> Sketch:
    return Sketch(rgb, unknown, WORKING_PIXELS)


def _likeness(region: np.ndarray, overlays: Sequence[Overlay], least: float) -> float:
    """The lower median over the views that see enough of the region, or NaN if there are none."""
    least = max(least, 0.2 * region.sum(), 16)
    parts = [(laid, region & laid.seen) for laid in overlays]
    scores = [laid.find(part, 1 + round(2 * laid.parallax))[0] for laid, part in parts if part.sum() >= least]
    return sorted(scores)[(len(scores) - 1) // 2] if scores else np.nan
