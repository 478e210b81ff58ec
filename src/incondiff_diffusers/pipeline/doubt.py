"""How likely each pixel of a window is to be plainly wrong, and why.

Errors are differences of log colour, measured at half the working size.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ..base.fields import Box, blur, channel_mean, local_mean, reduced, resize, spread
from ..geometry import Guide, View
from ..geometry.layers import Layer
from ..images import bounds
from ..images.review import REASONS

_PLAIN_ERROR = 0.1
"""The error at which a flaw is as likely as not to show. An invention in a textured place is expected to have it."""
_FLAT = 0.01
"""Amid less texture than this, as in a clear sky, an invention is expected to have less than half of that error."""
_BLAME = 0.5
"""Where two pictures differ, either may be the wrong one."""
_MARGIN = 16
"""The pixels around a hole in which its texture is measured."""
_LIGHT_SIGMA = 10
"""Differences that are smooth over this distance are another light."""
_SHADOWS = 20
"""The levels that are added before the logarithm, so that noise in the shadows is no error."""


def doubt_in(guide: Guide, fill: np.ndarray, hole: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(h, w, reasons): the chance of a flaw, shared out among the `REASONS`. All maps are at working size.

    Args:
        hole: The share of each pixel that this `fill` is pasted into.
        seen: How far the fill shows what a view saw.
    """
    box = bounds(hole > 0, _MARGIN)
    ours = _log_colour(fill[box])
    errors = {"invented": _invention(ours, _half(hole[box]), _half(seen[box]))} | _differences(ours, guide, box)
    total = blur(np.sum([*errors.values()], 0), 1) + 1e-6
    chance_per_error = _chance(total) / total
    doubt = {reason: np.zeros_like(hole) for reason in REASONS}
    for reason, error in errors.items():
        doubt[reason][box] = hole[box] * resize(blur(error, 1) * chance_per_error, hole[box].shape)
    exact = [view.main for view in guide.views if view.is_same_spot]  # Parallax makes others differ anywhere.
    if len(exact) > 1:
        doubt["leftover"] = resize(_chance(blur(_in_photo_alone(guide.image, exact), 1)), hole.shape)
    return cv2.merge([*doubt.values()])


def _invention(ours: np.ndarray, hole: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The error of what no view saw, by the texture of what is real around it."""
    grey = channel_mean(ours)
    real = 1 - (1 - seen) * hole
    texture = spread(local_mean(np.abs(grey - blur(grey, 2)), real, 3), real) if real.any() else _PLAIN_ERROR
    return (1 - seen) * _PLAIN_ERROR * texture / (texture + _FLAT)


def _differences(ours: np.ndarray, guide: Guide, box: Box) -> dict[str, np.ndarray]:
    """The errors that the views show in a `box`: they differ from the fill, or the two warps of one differ."""
    count, apart, bent = np.zeros((3, *ours.shape[:2]), np.float32)
    for view in guide.views:
        usable = _half(view.main.prior[box]) > 0
        first, *others = (_log_colour(warp.colours[box]) for warp in view.warps)
        count += usable
        apart += usable * _gap(ours, first)
        bent += usable * sum(_gap(first, other) for other in others)
    share = _BLAME / np.maximum(count, 1)
    # The fill leaves a single view where that does not fit its surroundings.
    return {"disagreed": share * apart * (count > 1), "unaligned": share * (apart * (count == 1) + bent)}


def _in_photo_alone(image: View, layers: Sequence[Layer]) -> np.ndarray:
    """By how much the image differs from every layer outside its holes, where two or more see it."""
    ours = _log_colour(image.rgb.astype(np.float32))
    known = _half(image.known.astype(np.float32)) > 0.99
    count = np.zeros(known.shape, np.float32)
    least = np.full_like(count, np.inf)
    for layer in layers:
        usable = known & (_half(layer.prior) > 0)
        theirs = _log_colour(layer.untinted)
        gap = _gap(ours, theirs + local_mean(ours - theirs, usable, _LIGHT_SIGMA))
        count += usable
        np.minimum(least, gap, out=least, where=usable)
    return np.where(count > 1, least, 0)


def _chance(error: np.ndarray) -> np.ndarray:
    power = np.square(np.square(error / _PLAIN_ERROR))
    return power / (power + 1)


def _half(values: np.ndarray) -> np.ndarray:
    return resize(values, reduced(values.shape, 2))


def _log_colour(rgb: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(_half(rgb), 0) + _SHADOWS)


def _gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By how much two pictures differ, in the channel that differs most, beyond what a shift of a pixel explains."""
    near = np.ones((3, 3), np.uint8)
    gaps = [cv2.max(cv2.erode(x, near) - y, y - cv2.dilate(x, near)) for x, y in ((a, b), (b, a))]
    return np.maximum.reduce(cv2.split(cv2.max(gaps[0], gaps[1]))).clip(0)
