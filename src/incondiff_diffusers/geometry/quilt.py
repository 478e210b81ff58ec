"""A quilt of the image's own patches, for what no view saw. Convolutional checkpoints and "the guide alone" need it."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..base.fields import dilate, grey, pixel_grid, reduced, resize, sample, spread, weighted
from .guide import Guide
from .layers import Layer, harmonize
from .view import View

_SCALE = 4
"""Patches are compared at this fraction of working size."""
_PATCH = 8
_STRIDE = _PATCH // 2
_MOST_SOURCES = 5000
_TRUST = 0.001


def quilted(guide: Guide) -> Guide:
    """The guide with a quilt as its first layer."""
    image = guide.image
    zeros = np.zeros(guide.image.shape, np.float32)
    trust = sum((layer.trust for layer in guide.layers), zeros)
    hint = guide.blend().astype(np.uint8) if guide.layers else image.rgb
    colours, positions = _synthesize(image, hint, trust / (trust + 0.03))
    colours, error = harmonize(image, colours, image.known)
    quilt = Layer.patched(image, positions, colours, error, _TRUST)
    return replace(guide, quilt=quilt)


def _synthesize(image: View, hint: np.ndarray, certainty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Colours (H, W, 3) for the hole, and the position (H, W, 2) in the image that each mostly came from.

    The patches continue the known pixels, and the uint8 picture `hint` as far as `certainty` (H, W) says.
    """
    padding = [(0, max(-side % _SCALE, 2 * _PATCH * _SCALE - side)) for side in image.shape]
    rgb, hint = (np.pad(x, [*padding, (0, 0)], "edge") for x in (image.rgb, hint))
    certainty = np.maximum(certainty, image.known)
    certainty[dilate(certainty < 0.05, 2)] = 0  # Roughness is too low at the rim of a smooth fill.
    shape = reduced(rgb.shape, _SCALE)
    known, hole, weight = (
        resize(np.pad(x, padding).astype(np.float32), shape) for x in (image.known, ~image.known, certainty)
    )
    source = resize(_features(rgb), shape)
    fixed = resize(_features(hint), shape)

    search = _Search(source, known, hole > 0)
    estimate = spread(fixed, weight)
    for varied in (False, True):
        offsets = search.offsets(weighted(fixed, weight) + weighted(estimate, 1 - weight), varied)
        estimate = _quilt(source, offsets, _STRIDE, sharpness=1)[0]
    colours, positions = _quilt(rgb.astype(np.float32), offsets * _SCALE, _STRIDE * _SCALE, sharpness=1.6)
    crop = np.s_[: image.shape[0], : image.shape[1]]
    return colours[crop].copy(), positions[crop].copy()


def _features(rgb: np.ndarray) -> np.ndarray:
    """Colour and roughness; without roughness, the smoothest patch would match a blurred estimate best."""
    gradients = [np.abs(cv2.Sobel(grey(rgb), cv2.CV_32F, *order, scale=0.35)) for order in ((1, 0), (0, 1))]
    return np.dstack([rgb.astype(np.float32), gradients[0] + gradients[1]])


class _Search:
    """Finds, for overlapping patches on a grid, the most alike patch among the known ones."""

    def __init__(self, source: np.ndarray, usable: np.ndarray, hole: np.ndarray) -> None:
        share = sliding_window_view(usable, (_PATCH, _PATCH)).mean((2, 3))
        y, x = np.nonzero(share >= min(0.6, np.quantile(share, 0.95)))
        y, x = (axis[:: 1 + len(axis) // _MOST_SOURCES] for axis in (y, x))
        self.patches = sliding_window_view(source, (_PATCH, _PATCH), (0, 1))[y, x].reshape(len(y), -1)
        self.corners = np.c_[x, y].astype(np.float32)
        self.needed = self._windows(hole[..., None]).any((2, 3, 4))
        self.targets = pixel_grid(self.needed.shape)[self.needed] * _STRIDE - _STRIDE
        # Near patches are preferred, and those at the same height most of all: perspective scales them alike.
        dx, dy = ((self.targets[:, axis, None] - self.corners[:, axis]) for axis in (0, 1))
        # A patch that reaches into the hole costs more, but may be all that is left of a surface.
        penalty = 3 * dx * dx + 9 * dy * dy + 400 * np.sqrt(np.maximum(1 - share[y, x], 0))
        self.base_cost = (self.patches**2).sum(1) + self.patches.shape[1] * penalty

    @staticmethod
    def _windows(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, [(_STRIDE, _PATCH), (_STRIDE, _PATCH), (0, 0)], "edge")
        return sliding_window_view(padded, (_PATCH, _PATCH), (0, 1))[::_STRIDE, ::_STRIDE]

    def offsets(self, estimate: np.ndarray, varied: bool) -> np.ndarray:
        """(rows, columns, 2): the way from each patch of the grid to its source."""
        wanted = self._windows(estimate)[self.needed].reshape(len(self.targets), self.patches.shape[1])
        cost = self.base_cost - 2 * wanted @ self.patches.T + (wanted**2).sum(1, keepdims=True)
        offsets = np.zeros((*self.needed.shape, 2), np.float32)
        offsets[self.needed] = self.corners[self._vary(cost) if varied else cost.argmin(1)] - self.targets
        return offsets

    def _vary(self, cost: np.ndarray) -> list[int]:
        """Choose in turn, making used patches dearer and continued ones cheaper, or the best repeats as a grid."""
        x, y = self.corners.astype(int).T
        wear = np.ones((y.max() + 1 + _STRIDE, x.max() + 1 + _STRIDE), np.float32)
        places = y * wear.shape[1] + x
        chosen: dict[tuple[int, int], int] = {}
        for (row, column), costs in zip(np.argwhere(self.needed).tolist(), cost, strict=True):
            factors = wear.copy()
            for dy, dx in ((0, 1), (1, 0)):
                if (before := chosen.get((row - dy, column - dx))) is not None:
                    factors[y[before] + dy * _STRIDE, x[before] + dx * _STRIDE] *= 0.6
            best = chosen[row, column] = int((costs * factors.ravel()[places]).argmin())
            wear[max(y[best] - 2, 0) : y[best] + 3, max(x[best] - 2, 0) : x[best] + 3] += 0.3
        return list(chosen.values())


def _quilt(source: np.ndarray, offsets: np.ndarray, stride: int, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
    """Cross-fade the four patches over each pixel. Also returns the positions that the nearest patch reads."""
    height, width = source.shape[:2]
    grid = pixel_grid(source.shape)
    phase = (np.arange(max(height, width), dtype=np.float32) % stride + 0.5) / stride
    fade = phase**sharpness / (phase**sharpness + (1 - phase) ** sharpness)
    shifts = offsets.repeat(stride, 0).repeat(stride, 1)
    total = np.zeros_like(source)
    for y, row_weight in ((0, 1 - fade), (stride, fade)):
        for x, column_weight in ((0, 1 - fade), (stride, fade)):
            patch = sample(source, grid + shifts[y : y + height, x : x + width], cv2.INTER_NEAREST)
            total += weighted(patch, np.outer(row_weight[:height], column_weight[:width]))
    half = stride // 2
    return total, grid + shifts[half : half + height, half : half + width]
