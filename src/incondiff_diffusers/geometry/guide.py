"""The guide: every candidate fill for a hole, and geometry's own blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

import cv2
import numpy as np

from ..base.fields import weighted
from .alignment import Matcher, align
from .closeups import close_up_layers, needs_close_up
from .layers import Layer
from .threads import for_each
from .view import View
from .warps import layers_of

_REPEAT_WORTH = 0.2  # The worth of a view of a place that another has shown. More prefers outvoting to covering.


@dataclass(frozen=True)
class Guide:
    image: View
    layers: list[Layer]
    """Two warps of each view that matched."""
    matched: list[bool]
    """For each view given, whether it shows the image's scene."""

    def by_view(self) -> dict[View, list[Layer]]:
        return {view: list(layers) for view, layers in groupby(self.layers, attrgetter("source"))}

    def seen(self, hole: np.ndarray) -> float:
        """The share of a `hole` of the guide's size that some view saw."""
        return float(np.max([layer.visible[hole] for layer in self.layers], 0).mean()) if self.layers else 0.0

    def ranked_for(self, hole: np.ndarray) -> "Guide":
        """The guide with its views ordered so that each adds most to those before it, in a `hole` of its size."""
        views = self.by_view()
        if len(views) < 2 or not hole.any():
            return self
        parts = cv2.connectedComponents(hole.view(np.uint8))[1][hole]
        worth = {view: layers[0].trust[hole] / np.bincount(parts)[parts] for view, layers in views.items()}
        chosen, best = list[View](), np.zeros(len(parts))
        while worth:
            gains = {view: (np.maximum(own - best, 0).sum(), own.sum()) for view, own in worth.items()}
            view = max(gains, key=lambda view: gains[view][0] + _REPEAT_WORTH * gains[view][1])
            chosen.append(view)
            best = np.maximum(best, worth.pop(view))
        return replace(self, layers=[layer for view in chosen for layer in views[view]])

    def shares(self) -> np.ndarray:
        """(layers, H, W): each layer's part in `blend`."""
        trust = np.stack([layer.trust for layer in self.layers]) ** 2
        return trust / (trust.sum(0) + 1e-20)

    def blend(self) -> np.ndarray:
        """The image (H, W, 3) filled by geometry alone, in [0, 255]."""
        total = sum(weighted(layer.colours, share) for layer, share in zip(self.layers, self.shares(), strict=True))
        return np.where(self.image.known[..., None], self.image.rgb, total)


def build_guide(image: View, views: Sequence[View], matcher: Matcher | None = None) -> Guide:
    """Align the views to the image. One that shows only a small part of it is aligned to that part."""
    matches = align(image, views, matcher)
    # One after another, as a user's matcher need not be safe for threads.
    close_ups = [
        close_up_layers(image, view, matcher) if needs_close_up(found) else []
        for view, found in zip(views, matches, strict=True)
    ]

    def layers(index: int) -> Sequence[Layer]:
        found = matches[index]
        return close_ups[index] or (layers_of(image, views[index], found) if found else [])

    pairs = for_each(layers, range(len(views))).values()
    return Guide(image, [layer for pair in pairs for layer in pair], [bool(pair) for pair in pairs])
