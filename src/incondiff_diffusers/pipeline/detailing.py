"""Give the parts of a fill that came from a soft view the photo's own fine detail, with the bundled detailer."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ..base.fields import Box, blur, erode, lookup, pixel_grid, reduced, resize, resize_window, sample, weighted
from ..geometry import View
from ..geometry.exemplars import Exemplars, band_strengths, softness
from ..geometry.layers import Layer
from ..images import bounds
from ..images.tone import to_8_bits
from ..model.detailer import InConDiffDetailModel
from .enlarging import MIN_SHARE, probes, tiles

BUNDLED_DETAILER = Path(__file__).parent.parent / "detailer_weights"
_SOFT = 0.2, 0.4
"""The softness at which the detailer starts to act, and acts in full. Warping alone leaves a sharp view below it."""
_CELL, _REACH = 16, 96
"""In pixels of working size: the cells for which softness is measured, and how far each probe counts."""
_SURROUNDINGS = 128
"""The pixels around a hole from which patches are taken."""
_TILE, _MARGIN = 192, 16
"""The side of the tiles in which the detailer works, and what it reads around each."""


def softness_of(
    image: View, shape: tuple[int, ...], layers: Sequence[Layer], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two maps at working size: how soft a fill is at full `shape`, and how far the detailer is to act there.

    The fill has its detail from these `layers`, by their `weights`.
    """
    lack, share = np.zeros((2, *image.shape), np.float32)
    for layer, weight in zip(layers, weights, strict=True):
        if layer.source is not image and (weight[~image.known] >= MIN_SHARE).any():
            own = _layer_softness(layer, image, shape)
            lack += weight * own
            share += weight * np.interp(own, _SOFT, (0, 1))
    return lack / np.maximum(weights[1:].sum(0), MIN_SHARE), blur(2 * share, 2).clip(max=1)


def _layer_softness(layer: Layer, image: View, shape: tuple[int, ...]) -> np.ndarray:
    """(h, w): how much softer than the photo a layer is, from probes in which both show the same."""
    clear = erode(image.known & (layer.visible > 0.9), 5)
    cells = (pixel_grid(reduced(image.shape, _CELL)) + 0.5) * _CELL
    total, strengths = np.zeros((*cells.shape[:2], 1, 1)), np.zeros((*cells.shape[:2], 2, 2))
    motion = layer.positions - pixel_grid(image.shape)
    for points in probes(clear, image, shape):
        theirs = layer.source.render(points + sample(motion, points)) * layer.gain
        counted = lookup(clear, points)
        nearness = (1 + np.square((cells - points.mean((0, 1))) / _REACH).sum(2)[..., None, None]) ** -2
        strengths += nearness * [band_strengths(own)[counted].sum(0) for own in (image.render(points), theirs)]
        total += nearness * counted.sum()
    ours, theirs = np.moveaxis(strengths / (total + 1e-9), 2, 0)
    return resize(softness(ours, theirs).astype(np.float32), image.shape)


def add_detail(picture: np.ndarray, unknown: np.ndarray, own: np.ndarray, lack: np.ndarray, share: np.ndarray) -> None:
    """Change the `own` part of the `unknown` of a filled `picture` in place, as the maps of `softness_of` say."""
    wanted = own & (resize(share, own.shape) >= MIN_SHARE)
    if not wanted.any():
        return
    around = bounds(wanted, _SURROUNDINGS)
    before = picture[around].astype(np.float32)
    lack, share = (resize_window(field, own.shape, around) * own[around] for field in (lack, share))
    exemplars = Exemplars(before, ~unknown[around])
    for tile in tiles(wanted[around], _TILE):
        box, inner = _with_margin(tile, before.shape)
        mosaics, kinship = exemplars.mosaics(box)
        change = _change(before[box], mosaics, lack[box])[inner]
        # Where the photo shows nothing of the kind, such as skin, nothing tells how rough that should be.
        after = before[tile] + weighted(change, share[tile] * kinship[inner])
        picture[around][tile] = to_8_bits(after) if picture.dtype == np.uint8 else after


def _with_margin(tile: Box, shape: tuple[int, ...]) -> tuple[Box, Box]:
    """The box that the detailer reads for a `tile` of a picture, and the tile's place in that box."""
    rows, columns = tile
    top, left = max(rows.start - _MARGIN, 0), max(columns.start - _MARGIN, 0)
    box = np.s_[top : min(rows.stop + _MARGIN, shape[0]), left : min(columns.stop + _MARGIN, shape[1])]
    return box, np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


@cache
def _model() -> InConDiffDetailModel:
    return InConDiffDetailModel.from_pretrained(BUNDLED_DETAILER, dtype=torch.float32)


def _change(picture: np.ndarray, mosaics: np.ndarray, lack: np.ndarray) -> np.ndarray:
    """What the detailer adds to a `picture` (h, w, 3), in levels. It runs in float32 on the processor."""
    height, width = lack.shape
    arrays = picture / 127.5 - 1, mosaics / 127.5, lack[..., None]
    padding = (0, -height % 4), (0, -width % 4), (0, 0)
    padded = (np.pad(own, [(0, 0)] * (own.ndim - 3) + list(padding), "edge") for own in arrays)
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        change = _model()(*(torch.from_numpy(own).movedim(-1, -3).contiguous()[None] for own in padded))
    return 127.5 * change[0, :, :height, :width].permute(1, 2, 0).contiguous().numpy()
