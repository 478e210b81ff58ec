"""Carry the alignment of a whole photo into a window of it, and correct it from coarse to fine."""

from dataclasses import replace

import cv2
import numpy as np

from ..base.fields import (
    Box,
    blur,
    contrast,
    correlation,
    erode,
    grey,
    length,
    local_mean,
    lookup,
    pixel_grid,
    reduced,
    rescale,
    resize,
    sample,
    spread,
    weighted,
)
from ..images import bounds
from .guide import Guide
from .layers import AlignedView, Layer, recoloured, warp_layer
from .lines import straightened
from .stereo import WINDOW, optical_flow
from .threads import for_each
from .view import MIN_SIDE, View
from .warps import sample_positions
from .windows import Window

_FINER = 4  # A window with over this many times its working area is aligned again at that multiple. More is slower.
_FLOW_MARGIN = 56  # Flow is measured within these pixels of the holes' box. More is steadier, and slower.
_FLOW_CELL, _FLOW_SIGMA = 4, 1.5  # Flow is averaged in cells of these pixels, and blurred. Less bends edges.
_ZERO_SCORE, _FULL_SCORE = 0.5, 0.9  # The correlations between which flow starts to count, and counts in full.
_OUTLIER_FLOW, _NEIGHBOURHOOD = 1.5, 8
"""Flow counts little if it is this many pixels from the mean within this many cells. More follows what has moved."""


def zoom(guide: Guide, rgb: np.ndarray, hole: np.ndarray, window: Window) -> Guide:
    """The guide of a `window` of the photo `rgb`, from the `guide` of all of it."""
    image = View(rgb[window.box], hole[window.box], window.pixels)
    levels = [image]
    if guide.views and window.own.size > _FINER * window.pixels:
        levels.append(View(rgb[window.box], hole[window.box], _FINER * window.pixels))
    points = _in_guide(guide.image.shape, hole.shape, window.box, image.shape)

    def corrected(layer: Layer) -> np.ndarray:
        positions = sample_positions(layer.positions, points)
        for level in levels if min(image.shape) >= MIN_SIDE else []:
            grid = rescale(pixel_grid(level.shape), level.shape, image.shape)
            there = positions if level is image else sample_positions(positions, grid)
            flow = resize(_residual_flow(level, layer.source, there), image.shape) * (len(image.rgb) / len(level.rgb))
            positions = sample_positions(positions, pixel_grid(image.shape) + flow)
        return positions

    def layer_at(layer: Layer, positions: np.ndarray) -> Layer:
        maps = [sample(field, points) for field in (layer.prior, layer.support, layer.visible)]
        return warp_layer(image, layer.source, positions, (layer.gain, layer.offset), maps)

    def carry(view: AlignedView) -> AlignedView:
        positions = straightened(image, view.source, [corrected(warp) for warp in view.warps], image.known)
        return replace(view, warps=list(map(layer_at, view.warps, positions)))

    return Guide(image, list(for_each(carry, guide.views).values()))


def laid_over(layer: Layer, size: tuple[int, ...], box: Box, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A layer's colours and where they are known, at this `shape`, over a `box` of a photo of that `size`."""
    points = _in_guide(layer.prior.shape, size, box, shape)
    colours = layer.source.render(sample_positions(layer.positions, points), cv2.INTER_LINEAR)
    return recoloured(colours, layer.gain, layer.offset), sample(layer.prior, points) > 0


def _in_guide(guide_shape: tuple[int, ...], size: tuple[int, ...], box: Box, shape: tuple[int, int]) -> np.ndarray:
    corner = np.array([box[1].start, box[0].start], np.float32)
    in_photo = rescale(pixel_grid(shape), shape, (box[0].stop - box[0].start, box[1].stop - box[1].start)) + corner
    return rescale(in_photo, size, guide_shape)


def _residual_flow(image: View, view: View, positions: np.ndarray) -> np.ndarray:
    """The flow in cells that is left between the image and the view at `positions`, carried across the hole."""
    near = bounds(~image.known, _FLOW_MARGIN) if not image.known.all() else np.s_[:, :]
    photo = image.grey[near]
    there = np.ascontiguousarray(positions[near])
    warped = grey(view.render(there, cv2.INTER_CUBIC))
    both = image.known[near] & lookup(view.known, there)
    flow = np.zeros_like(positions)
    weight = np.zeros(image.shape, np.float32)
    flow[near] = found = optical_flow(contrast(photo, both), contrast(warped, both), precise=True)
    score = correlation(photo, sample(warped, pixel_grid(photo.shape) + found), both, WINDOW)
    weight[near] = np.clip((score - _ZERO_SCORE) / (_FULL_SCORE - _ZERO_SCORE), 0, 1) ** 2 * erode(both, 3)
    cells = reduced(image.shape, _FLOW_CELL)
    share, total = (resize(field, cells) for field in (weight, weighted(flow, weight)))
    measured = weighted(total, 1 / (share + 1e-6))
    trusted = share
    for _ in range(2):  # A shadow or a person also matches somewhere, but does not move as the ground around it does.
        is_measured = np.minimum(20 * blur(trusted, _NEIGHBOURHOOD), 1)
        usual = spread(local_mean(measured, trusted, _NEIGHBOURHOOD), is_measured)
        trusted = share / (1 + (length(measured - usual) / _OUTLIER_FLOW) ** 2) ** 2
    share, total = (blur(field, _FLOW_SIGMA) for field in (trusted, weighted(measured, trusted)))
    return spread(weighted(total, 1 / (share + 1e-6)), np.minimum(2 * share, 1))
