"""Bring a fill from working size to the photo's size, with the detail of the photos that it came from."""

from collections.abc import Sequence

import cv2
import numpy as np

from .fields import blur, pixel_grid, rescale, sample, weighted
from .layers import Layer
from .view import View

_TILE = 512


def enlarge_fill(
    image: View, hole: np.ndarray, fill: np.ndarray, layers: Sequence[Layer] = (), weights: np.ndarray | None = None
) -> np.ndarray:
    """A uint8 picture of the original's size that holds the fill wherever `hole`, of that size, is set.

    `fill` (h, w, 3) is float32 at working size, and `weights` (layers, h, w) say whose detail it holds.
    """
    if hole.shape == image.shape:
        return fill.round().clip(0, 255).astype(np.uint8)
    sources = [] if weights is None else list(zip(layers, _winners(weights), strict=True))
    details = [_Detail(layer, share, layer.source is image) for layer, share in sources if share[~image.known].any()]
    result = np.zeros((*hole.shape, 3), np.uint8)
    for top in range(0, hole.shape[0], _TILE):
        for left in range(0, hole.shape[1], _TILE):
            x, y, width, height = cv2.boundingRect(hole[top : top + _TILE, left : left + _TILE].astype(np.uint8))
            if width == 0:
                continue
            x, y = left + x, top + y
            points = rescale(pixel_grid((height, width)) + np.array([x, y], np.float32), hole.shape, image.shape)
            tile = sample(fill, points, cv2.INTER_CUBIC)
            for detail in details:
                tile += detail.at(points)
            result[y : y + height, x : x + width] = (tile + 0.5).clip(0, 255)
    return result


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

    def __init__(self, layer: Layer, share: np.ndarray, quilted: bool) -> None:
        self.layer, self.share, self.quilted = layer, share, quilted
        self.motion = layer.positions - pixel_grid(share.shape)
        self.coarse = (layer.source.rgb if quilted else layer.source.render(layer.positions)).astype(np.float32)

    def at(self, points: np.ndarray) -> np.ndarray | float:
        """The detail at `points` of the image's working size, weighted by the layer's share."""
        share = sample(self.share, points)
        if share.max() < 0.02:
            return 0.0
        # A quilt is cut into patches, so its coarse part is read in the source, where it has no seams.
        positions = points + sample(self.motion, points, cv2.INTER_NEAREST if self.quilted else cv2.INTER_LINEAR)
        coarse = sample(self.coarse, positions if self.quilted else points, cv2.INTER_CUBIC)
        return weighted(cv2.transform(self.layer.source.render(positions) - coarse, np.diag(self.layer.gain)), share)
