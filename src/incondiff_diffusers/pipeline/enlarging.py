"""Enlarge a fill to the photo's own size, with the detail that its sources hold beyond working size."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..base.fields import (
    Box,
    bin_points,
    blur,
    channel_mean,
    dilate,
    erode,
    local_mean,
    lookup,
    pixel_grid,
    rescale,
    resize_window,
    sample,
    spread,
    weighted,
)
from ..geometry import View
from ..geometry.layers import Layer
from ..images.tone import to_8_bits
from .depth import Depth

_TILE = 512
"""A fill is enlarged in tiles with this side, which bounds the memory that it takes."""
MIN_SHARE = 0.02
"""A layer with a smaller share of the fill adds no detail to it. A lower value reads more layers at full size."""
_PROBES, _PROBE = 24, 32
"""How many blocks, of what side in pixels, compare a view's sharpness with the photo's."""
_FAINT_VARIANCE = 2.0
"""Detail of less than this variance, in grey levels, says nothing about either."""
_UNRELATED_GAIN = 0.65
"""What is kept of a view's detail if it has nothing in common with the photo's: it is then noise, or out of place."""
_MAX_RIM_STEP = 30
"""A step of more grey levels at the rim is an edge that is out of place, and evening it out would smear it."""
_RIM_FADE = 8
"""The correction of a step at the rim falls to a third over this many pixels of working size."""


def enlarge_fill(
    image: View,
    hole: np.ndarray,
    fill: np.ndarray,
    layers: Sequence[Layer] = (),
    weights: np.ndarray | None = None,
    depth: Depth | None = None,
) -> np.ndarray:
    """Enlarge a fill to the size of `hole` as uint8, with the fine detail of the photos that it was copied from.

    `fill` (h, w, 3) is float32 at working size, and `weights` (layers, h, w) say whose detail it holds.
    With a `depth`, the result holds float32 levels, with all the bits of those photos.
    """
    is_full_size = hole.shape == image.shape
    if depth and weights is not None:
        fill = depth.unrounded(fill, layers, weights)
        if is_full_size:
            fill = fill + depth.lost_in_reading(layers, weights)
    if is_full_size:
        return fill if depth else to_8_bits(fill)
    sources = [] if weights is None or not layers else list(zip(layers, _winning_shares(weights), strict=True))
    sources = [(layer, share) for layer, share in sources if (share[~image.known] >= MIN_SHARE).any()]
    details = [_LayerDetail(layer, share, image, hole.shape, depth) for layer, share in sources]
    result = np.zeros((*hole.shape, 3), np.float32 if depth else np.uint8)
    wanted = dilate(hole, 2)
    windows = list(tiles(wanted))
    filled = (~image.known).astype(np.float32)
    rims = []
    for window in windows:
        corner = np.array([window[1].start, window[0].start], np.float32)
        points = rescale(pixel_grid(hole[window].shape) + corner, hole.shape, image.shape)
        tile = sample(fill, points, cv2.INTER_CUBIC)
        for detail in details:
            tile += detail.at(points)
        result[window] = tile if depth else (tile + 0.5).clip(0, 255)
        if len(rim := np.flatnonzero(wanted[window] & ~hole[window])):
            rim = rim[:: 1 + len(rim) // 8192]
            places = points.reshape(1, -1, 2)[:, rim]
            around = image.render(places, deep=depth.originals[image] if depth else None)[0]
            rims.append((places[0], around - tile.reshape(-1, 3)[rim], sample(filled, places)[0]))
    if rims:
        places, steps, shares = map(np.concatenate, zip(*rims, strict=True))
        correction = _rim_correction(places, steps, shares, filled)
        for window in windows:
            tint = resize_window(correction, hole.shape, window)
            result[window] = cv2.add(result[window], tint, dtype=cv2.CV_32F if depth else cv2.CV_8U)
    return result


def tiles(mask: np.ndarray, side: int = _TILE) -> Iterator[Box]:
    """Yield small boxes that together hold all of `mask`."""
    for top in range(0, mask.shape[0], side):
        for left in range(0, mask.shape[1], side):
            x, y, width, height = cv2.boundingRect(mask[top : top + side, left : left + side].astype(np.uint8))
            if width:
                yield np.s_[top + y : top + y + height, left + x : left + x + width]


def probes(clear: np.ndarray, image: View, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield blocks of the pixels at full `shape` that lie in the `clear` beside the hole, as points of working size."""
    beside = np.argwhere(clear & dilate(~image.known, 12))[:, ::-1]
    block = pixel_grid((_PROBE, _PROBE)) * (image.shape[0] / shape[0])
    for middle in beside[:: 1 + len(beside) // _PROBES].astype(np.float32):
        yield rescale(np.floor(rescale(block - block.mean() + middle, image.shape, shape) + 0.5), shape, image.shape)


def _rim_correction(points: np.ndarray, steps: np.ndarray, share: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Return a tint (h, w, 3) that evens out the `steps` between fill and photo at `points` around the hole.

    Enlarging mixes the fill with known pixels there, so a step shows only a `share` of the tint.
    """
    tints = steps.T * share / (share**2 + 0.02)
    means, weights = zip(*(bin_points(points, tint, share**2, filled.shape) for tint in tints), strict=True)
    mean = cv2.merge(means)
    rim = weights[0] > 0.05
    mean = weighted(mean, 1 / (1 + (channel_mean(np.abs(mean)) / _MAX_RIM_STEP) ** 8))
    distance = cv2.distanceTransform((~rim).view(np.uint8), cv2.DIST_L2, 3)
    return weighted(spread(local_mean(mean, weights[0], 0.7), rim), filled * np.exp(-distance / _RIM_FADE))


def _winning_shares(weights: np.ndarray) -> np.ndarray:
    """Give each pixel's whole weight to one layer: two that agree at working size would ghost at full size."""
    votes = np.stack([blur(weight, 3) for weight in weights]) * (weights > 1e-4)
    winner = votes.argmax(0)
    if len(votes) > 1:  # The views together stand against the synthesis, which is layer 0.
        winner = np.where(votes[1:].sum(0) > votes[0], 1 + votes[1:].argmax(0), 0)
    total = np.minimum(1.1 * weights.sum(0), 1)
    return np.stack([blur(total * (winner == index), 0.8) * (weight > 1e-4) for index, weight in enumerate(weights)])


class _LayerDetail:
    """The detail that a layer's source photo holds beyond working size."""

    def __init__(
        self, layer: Layer, share: np.ndarray, image: View, shape: tuple[int, ...], depth: Depth | None
    ) -> None:
        self.layer = layer
        self.depth = depth
        self.share = share
        self.is_patches = layer.source is image
        self.motion = layer.positions - pixel_grid(share.shape)
        self.coarse = (image.rgb if self.is_patches else layer.rendered).astype(np.float32)
        self.gain = np.diag(layer.gain)
        if not self.is_patches:
            self.gain = self.gain * self._sharpness(image, shape)

    def at(self, points: np.ndarray) -> np.ndarray | float:
        """Return the detail at `points` of the image's working size, weighted by the layer's share."""
        share = sample(self.share, points)
        return weighted(self._read(points, self.depth), share) if share.max() >= MIN_SHARE else 0.0

    def _read(self, points: np.ndarray, depth: Depth | None = None) -> np.ndarray:
        # The coarse part of a layer of patches is read in the source, where it has no seams.
        positions = points + sample(self.motion, points, cv2.INTER_NEAREST if self.is_patches else cv2.INTER_LINEAR)
        coarse = sample(self.coarse, positions if self.is_patches else points, cv2.INTER_CUBIC)
        rounded = self.layer.source.render(positions)
        detail = cv2.transform(rounded - coarse, self.gain)
        return detail + depth.beyond(self.layer, positions, rounded) if depth else detail

    def _sharpness(self, image: View, shape: tuple[int, ...]) -> float:
        """Return the factor that fits a view's detail to the photo's, measured beside the hole."""
        clear = erode(image.known & (self.layer.visible > 0.9), 3)
        details = [np.zeros((2, 0))]
        for points in probes(clear, image, shape):
            ours = image.render(points) - sample(image.rgb, points, cv2.INTER_CUBIC).astype(np.float32)
            details.append(np.stack([ours, self._read(points)])[:, lookup(clear, points)].reshape(2, -1))
        both = np.concatenate(details, 1)
        (ours, shared), (_, theirs) = both @ both.T / max(both.shape[1], 1) + _FAINT_VARIANCE
        alike = max(shared / np.sqrt(ours * theirs), 0)
        return float(np.clip(np.sqrt(ours / theirs), 0.4, 1.2) * (_UNRELATED_GAIN + (1 - _UNRELATED_GAIN) * alike))
