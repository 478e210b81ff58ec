"""The guide: every candidate fill for a hole, and geometry's own blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..base.fields import weighted
from .alignment import Matcher, align
from .ground import with_ground
from .layers import Layer, outvote, view_layers
from .threads import for_each
from .view import View


@dataclass(frozen=True)
class Guide:
    image: View
    layers: list[Layer]
    """Two warps of each view that matched."""
    matched: list[bool]
    """For each view given, whether it shows the image's scene."""

    def shares(self) -> np.ndarray:
        """(layers, H, W): each layer's part in `blend`."""
        trust = np.stack([layer.trust for layer in self.layers]) ** 2
        return trust / (trust.sum(0) + 1e-20)

    def blend(self) -> np.ndarray:
        """The image (H, W, 3) filled by geometry alone, in [0, 255]."""
        total = sum(weighted(layer.colours, share) for layer, share in zip(self.layers, self.shares(), strict=True))
        return np.where(self.image.known[..., None], self.image.rgb, total)


def build_guide(image: View, views: Sequence[View], matcher: Matcher | None = None) -> Guide:
    """Align the views to the image."""
    matches = {index: found for index, found in enumerate(align(image, views, matcher)) if found}

    def warp(index: int) -> tuple[Layer, Layer]:
        return view_layers(image, views[index], with_ground(image, views[index], matches[index]))

    pairs = list(for_each(warp, matches).values())
    outvote(pairs)
    return Guide(image, [layer for pair in pairs for layer in pair], [index in matches for index in range(len(views))])
