"""The guide: every candidate fill for a hole, and geometry's own blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .alignment import Matcher, align
from .fields import weighted
from .layers import Layer, harmonize, outvote, view_layers
from .synthesis import synthesize
from .threads import for_each
from .view import View

LAYER_CHANNELS = 8
"""Red, green, blue, trust, error, support, visible, invented."""
_SYNTHESIS_TRUST = 0.001


@dataclass(frozen=True)
class Guide:
    image: View
    layers: list[Layer]
    """Patch synthesis first, then two warps of each view that matched."""
    matched: list[bool]
    """For each view given, whether it shows the image's scene."""

    def shares(self) -> np.ndarray:
        """(layers, H, W): each layer's part in `blend`."""
        return _shares(self.layers)

    def blend(self) -> np.ndarray:
        """The image (H, W, 3) filled by geometry alone, in [0, 255]."""
        return _blend(self.image, self.layers)

    def stack(self) -> np.ndarray:
        """(layers, LAYER_CHANNELS, H, W) uint8: the layers as the denoiser reads them."""
        stack = np.empty((len(self.layers), LAYER_CHANNELS, *self.image.shape), np.uint8)
        for planes, layer in zip(stack, self.layers, strict=True):
            planes[:3] = (layer.colours + 0.5).transpose(2, 0, 1)
            maps = np.sqrt(np.sqrt(layer.trust)), layer.error / (layer.error + 16), layer.support, layer.visible
            planes[3:7] = np.clip(maps, 0, 1) * 255 + 0.5
            planes[7] = 255 * (layer.source is self.image)
        return stack


def build_guide(image: View, views: Sequence[View], matcher: Matcher | None = None) -> Guide:
    """Align the views to the image, and synthesise what they leave open."""
    matches = {index: found for index, found in enumerate(align(image, views, matcher)) if found}
    pairs = list(for_each(lambda index: view_layers(image, views[index], matches[index]), matches).values())
    outvote(pairs)
    layers = [layer for pair in pairs for layer in pair]

    zeros = np.zeros(image.shape, np.float32)
    trust = sum((layer.trust for layer in layers), zeros)
    hint = _blend(image, layers).astype(np.uint8) if layers else image.rgb
    colours, positions = synthesize(image, hint, trust / (trust + 0.03))
    colours, error = harmonize(image, colours, image.known)
    invented = Layer(image, positions, np.ones(3, np.float32), colours, zeros + _SYNTHESIS_TRUST, error, zeros, zeros)
    return Guide(image, [invented, *layers], [index in matches for index in range(len(views))])


def _shares(layers: list[Layer]) -> np.ndarray:
    trust = np.stack([layer.trust for layer in layers]) ** 2
    return trust / (trust.sum(0) + 1e-20)


def _blend(image: View, layers: list[Layer]) -> np.ndarray:
    total = sum(weighted(layer.colours, share) for layer, share in zip(layers, _shares(layers), strict=True))
    return np.where(image.known[..., None], image.rgb, total)
