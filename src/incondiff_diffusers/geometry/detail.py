"""Bring a fill from working size to the photo's size, with the detail of the photos that it came from."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..base.fields import (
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
from .layers import Layer
from .view import View

_TILE = 512
_LEAST_SHARE = 0.02
_PROBES, _PROBE = 24, 32
"""How many blocks, of what side in pixels, compare a view's sharpness with the photo's."""
_FAINT = 2.0
"""Detail of less than this variance, in grey levels, says nothing about either."""
_UNLIKE = 0.65
"""What is kept of a view's detail if it has nothing in common with the photo's: it is then noise, or out of place."""
_LARGEST_STEP = 30
"""Grey levels. A larger step at the rim is an edge that is out of place, and evening it out would smear it."""
_FADE = 8
"""Working pixels over which the correction of a step falls to a third."""


def enlarge_fill(
    image: View, hole: np.ndarray, fill: np.ndarray, layers: Sequence[Layer] = (), weights: np.ndarray | None = None
) -> np.ndarray:
    """A uint8 picture of the original's size that holds the fill wherever `hole`, of that size, is set.

    `fill` (h, w, 3) is float32 at working size, and `weights` (layers, h, w) say whose detail it holds.
    """
    if hole.shape == image.shape:
        return fill.round().clip(0, 255).astype(np.uint8)
    sources = [] if weights is None or not layers else list(zip(layers, _winners(weights), strict=True))
    sources = [(layer, share) for layer, share in sources if (share[~image.known] >= _LEAST_SHARE).any()]
    details = [_Detail(layer, share, image, hole.shape) for layer, share in sources]
    result, wanted = np.zeros((*hole.shape, 3), np.uint8), dilate(hole, 2)
    windows, filled, rims = list(_windows(wanted)), (~image.known).astype(np.float32), []
    for window in windows:
        corner = np.array([window[1].start, window[0].start], np.float32)
        points = rescale(pixel_grid(hole[window].shape) + corner, hole.shape, image.shape)
        tile = sample(fill, points, cv2.INTER_CUBIC)
        for detail in details:
            tile += detail.at(points)
        result[window] = (tile + 0.5).clip(0, 255)
        if len(rim := np.flatnonzero(wanted[window] & ~hole[window])):
            rim = rim[:: 1 + len(rim) // 8192]
            places = points.reshape(1, -1, 2)[:, rim]
            rims.append((places[0], image.render(places)[0] - tile.reshape(-1, 3)[rim], sample(filled, places)[0]))
    if rims:
        places, steps, shares = map(np.concatenate, zip(*rims, strict=True))
        correction = _rim_correction(places, steps, shares, filled)
        for window in windows:
            result[window] = cv2.add(result[window], resize_window(correction, hole.shape, window), dtype=cv2.CV_8U)
    return result


def _windows(mask: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Small boxes that together hold all of `mask`."""
    for top in range(0, mask.shape[0], _TILE):
        for left in range(0, mask.shape[1], _TILE):
            x, y, width, height = cv2.boundingRect(mask[top : top + _TILE, left : left + _TILE].astype(np.uint8))
            if width:
                yield np.s_[top + y : top + y + height, left + x : left + x + width]


def _rim_correction(points: np.ndarray, steps: np.ndarray, share: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """A tint (h, w, 3) for the `filled` pixels, from the `steps` between fill and photo at `points` around the hole.

    Enlarging mixes the fill with known pixels there, so a step shows only a `share` of the tint.
    """
    tints = steps.T * share / (share**2 + 0.02)
    means, weights = zip(*(bin_points(points, tint, share**2, filled.shape) for tint in tints), strict=True)
    mean, rim = cv2.merge(means), weights[0] > 0.05
    mean = weighted(mean, 1 / (1 + (channel_mean(np.abs(mean)) / _LARGEST_STEP) ** 8))
    distance = cv2.distanceTransform((~rim).view(np.uint8), cv2.DIST_L2, 3)
    return weighted(spread(local_mean(mean, weights[0], 0.7), rim), filled * np.exp(-distance / _FADE))


def _winners(weights: np.ndarray) -> np.ndarray:
    """Give each pixel's whole weight to one layer: two that agree at working size would ghost at full size."""
    votes = np.stack([blur(weight, 3) for weight in weights]) * (weights > 1e-4)
    winner = votes.argmax(0)
    if len(votes) > 1:  # The views together stand against the synthesis, which is layer 0.
        winner = np.where(votes[1:].sum(0) > votes[0], 1 + votes[1:].argmax(0), 0)
    total = np.minimum(1.1 * weights.sum(0), 1)
    return np.stack([blur(total * (winner == index), 0.8) * (weight > 1e-4) for index, weight in enumerate(weights)])


class _Detail:
    """What a layer's source holds beyond working size."""

    def __init__(self, layer: Layer, share: np.ndarray, image: View, shape: tuple[int, ...]) -> None:
        self.layer, self.share, self.quilted = layer, share, layer.source is image
        self.motion = layer.positions - pixel_grid(share.shape)
        self.coarse = (image.rgb if self.quilted else layer.rendered).astype(np.float32)
        self.gain = np.diag(layer.gain)
        if not self.quilted:
            self.gain = self.gain * self._sharpness(image, shape)

    def at(self, points: np.ndarray) -> np.ndarray | float:
        """The detail at `points` of the image's working size, weighted by the layer's share."""
        share = sample(self.share, points)
        return weighted(self._read(points), share) if share.max() >= _LEAST_SHARE else 0.0

    def _read(self, points: np.ndarray) -> np.ndarray:
        # A quilt is cut into patches, so its coarse part is read in the source, where it has no seams.
        positions = points + sample(self.motion, points, cv2.INTER_NEAREST if self.quilted else cv2.INTER_LINEAR)
        coarse = sample(self.coarse, positions if self.quilted else points, cv2.INTER_CUBIC)
        return cv2.transform(self.layer.source.render(positions) - coarse, self.gain)

    def _sharpness(self, image: View, shape: tuple[int, ...]) -> float:
        """The factor that fits a view's detail to the photo's, measured beside the hole."""
        clear = erode(image.known & (self.layer.visible > 0.9), 3)
        beside = np.argwhere(clear & dilate(~image.known, 12))[:, ::-1]
        block = pixel_grid((_PROBE, _PROBE)) * (image.shape[0] / shape[0])
        details = [np.zeros((2, 0))]
        for middle in beside[:: 1 + len(beside) // _PROBES].astype(np.float32):
            points = rescale(np.round(rescale(block - block.mean() + middle, image.shape, shape)), shape, image.shape)
            own = image.render(points) - sample(image.rgb, points, cv2.INTER_CUBIC).astype(np.float32)
            details.append(np.stack([own, self._read(points)])[:, lookup(clear, points)].reshape(2, -1))
        both = np.concatenate(details, 1)
        (own, shared), (_, theirs) = both @ both.T / max(both.shape[1], 1) + _FAINT
        alike = max(shared / np.sqrt(own * theirs), 0)
        return float(np.clip(np.sqrt(own / theirs), 0.4, 1.2) * (_UNLIKE + (1 - _UNLIKE) * alike))
