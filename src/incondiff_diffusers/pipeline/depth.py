"""Give a fill back the bits that its sources lost on their way to the denoiser, which reads 8."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ..base.fields import weighted
from ..geometry import View
from ..geometry.layers import Layer
from ..images import bounds
from ..images.deep import Deep
from ..scene import Scene
from ..scene.parts import Part


class Depth(NamedTuple):
    """The sources of one window's fill at their full depth."""

    image: View
    originals: Mapping[View, Deep | None]
    """For the `image` and each view. A view may have only 8 bits."""

    @classmethod
    def of(cls, scene: Scene, part: Part) -> Self | None:
        """None if 8 bits hold the photo."""
        deep = scene.photo.deep
        if deep is None:
            return None
        image = part.guide.image
        originals = {view.source: scene.views[scene.number_of(view.source)].deep for view in part.guide.views}
        return cls(image, originals | {image: deep._replace(colour=deep.colour[part.window.box])})

    def beyond(self, layer: Layer, positions: np.ndarray, rounded: np.ndarray) -> np.ndarray | float:
        """What a layer's source has at `positions` between, and beyond, the 8-bit colours that are `rounded` there."""
        deep = self.originals[layer.source]
        return (layer.source.render(positions, deep=deep) - rounded) * layer.gain if deep else 0.0

    def lost_in_reading(self, layers: Sequence[Layer], weights: np.ndarray) -> np.ndarray:
        """(h, w, 3): what is `beyond` the `layers` in the hole, by their `weights` in a fill at full size."""
        lost = np.zeros((*self.image.shape, 3), np.float32)
        box = bounds(~self.image.known)
        for layer, weight in zip(layers, weights, strict=True):
            positions = np.ascontiguousarray(layer.positions[box])
            is_view = layer.source is not self.image
            rounded = layer.rendered[box] if is_view else layer.source.render(positions)
            lost[box] += weight[box][..., None] * self.beyond(layer, positions, rounded)
        return lost

    def unrounded(self, fill: np.ndarray, layers: Sequence[Layer], weights: np.ndarray) -> np.ndarray:
        """A `fill` (h, w, 3) with the views' own colours where it is within a level of them, and their highlights.

        The denoiser's smaller changes are its noise, which rounding would hide and a strong edit would show.
        """
        total = np.zeros(self.image.shape, np.float32)
        mixed = np.zeros_like(fill)
        clipped = np.zeros_like(fill)
        for layer, weight in zip(layers, weights, strict=True):
            if layer.source is not self.image:
                total += weight
                mixed += weighted(layer.colours, weight)
                clipped += weighted(np.maximum(layer.untinted - 255, 0) * (layer.colours == 255), weight)
        change = fill - weighted(mixed, 1 / (total + 1e-9))
        noise = weighted(change / (1 + change**4), np.minimum(2 * total, 1) * ~self.image.known)
        return fill - noise + clipped
