"""Carry the alignment of a whole photo into a window of it, and correct it from coarse to fine."""

from dataclasses import replace

import numpy as np

from ..base.fields import (
    blur,
    correlation,
    erode,
    grey,
    lookup,
    pixel_grid,
    reduced,
    rescale,
    resize,
    sample,
    spread,
    weighted,
)
from .guide import Guide
from .layers import Layer, warp_layer
from .stereo import contrast, one_way_flow
from .threads import for_each
from .view import View
from .windows import Window

_FINER = 4
"""A window with over this many times its working area is aligned once more at that multiple, so that edges meet."""
_SMALLEST_SIDE = 32
_UNLIKE, _ALIKE = 0.5, 0.9
"""The local correlations between which a correction starts to count, and counts in full."""


def zoom(guide: Guide, rgb: np.ndarray, hole: np.ndarray, window: Window) -> Guide:
    """The guide of a `window` of the photo `rgb`, from the `guide` of all of it."""
    image = View(rgb[window.box], hole[window.box], window.pixels)
    levels = [image]
    if guide.layers and window.own.size > _FINER * window.pixels:
        levels.append(View(rgb[window.box], hole[window.box], _FINER * window.pixels))
    corner = np.array([window.box[1].start, window.box[0].start], np.float32)
    in_photo = rescale(pixel_grid(image.shape), image.shape, window.own.shape) + corner
    points = rescale(in_photo, hole.shape, guide.image.shape)

    def carry(index: int) -> Layer:
        layer = guide.layers[index]
        positions = _read(layer.positions, points)
        for level in levels if min(image.shape) >= _SMALLEST_SIDE else []:
            there = _read(positions, rescale(pixel_grid(level.shape), level.shape, image.shape))
            flow = resize(_residual_flow(level, layer.source, there), image.shape) * (len(image.rgb) / len(level.rgb))
            positions = _read(positions, pixel_grid(image.shape) + flow)
        prior, support, visible = (sample(field, points) for field in (layer.prior, layer.support, layer.visible))
        return warp_layer(image, layer.source, positions, layer.gain, layer.offset, prior, support, visible)

    return replace(guide, image=image, layers=list(for_each(carry, range(len(guide.layers))).values()))


def _read(positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A field of positions at `points`. OpenCV rounds those to 1/32 px, so the field's even slope is kept apart."""
    height, width = positions.shape[:2]
    across = (positions[:, -1] - positions[:, 0]).mean(0) / max(width - 1, 1)
    slope = np.stack([across, (positions[-1] - positions[0]).mean(0) / max(height - 1, 1)])
    return sample(positions - pixel_grid(positions.shape) @ slope, points) + points @ slope


def _residual_flow(image: View, view: View, positions: np.ndarray) -> np.ndarray:
    """The motion (H/4, W/4, 2) that is left between the image and the view at `positions`, carried across the hole."""
    warped, both = grey(view.render(positions)), image.known & lookup(view.known, positions)
    flow = one_way_flow(contrast(image.grey, both), contrast(warped, both), precise=True)
    score = correlation(image.grey, sample(warped, pixel_grid(image.shape) + flow), both, 9)
    weight = np.clip((score - _UNLIKE) / (_ALIKE - _UNLIKE), 0, 1) ** 2 * erode(both, 3)
    cells = reduced(image.shape, 4)
    share, total = (blur(resize(field, cells), 1.5) for field in (weight, weighted(flow, weight)))
    return spread(weighted(total, 1 / (share + 1e-6)), np.minimum(2 * share, 1))
