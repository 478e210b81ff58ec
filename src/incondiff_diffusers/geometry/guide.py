"""The guide: every candidate fill for a hole, and geometry's own blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..base.fields import weighted
from .alignment import Matcher, align
from .closeups import close_up, needs_close_up
from .coverage import by_coverage
from .layers import AlignedView, Layer
from .strands import bridged
from .threads import for_each
from .view import View
from .warps import warp_view


@dataclass(frozen=True)
class Guide:
    image: View
    views: list[AlignedView]
    """Each view that matched."""
    quilt: Layer | None = None
    """Patches of the image itself, for a network that does not find its own."""

    @property
    def layers(self) -> list[Layer]:
        """The quilt, if there is one, and two layers for each view."""
        first = [self.quilt] if self.quilt else []
        return first + [layer for view in self.views for layer in view.layers]

    def seen(self, hole: np.ndarray) -> float:
        """The share of a `hole` of the guide's size that some view saw."""
        if not self.views:
            return 0.0
        return float(np.max([layer.visible[hole] for layer in self.layers], 0).mean())

    def ranked_for(self, hole: np.ndarray) -> "Guide":
        """The guide with its views ordered so that each adds most to those before it, in a `hole` of its size."""
        if len(self.views) < 2 or not hole.any():
            return self
        parts = cv2.connectedComponents(hole.view(np.uint8))[1][hole]
        part_areas = np.bincount(parts)[parts]
        sights = {view: view.main.trust[hole] / part_areas for view in self.views}
        return replace(self, views=list(by_coverage(sights)))

    def shares(self) -> np.ndarray:
        """(layers, H, W): each layer's part in `blend`."""
        trust = np.stack([layer.trust for layer in self.layers]) ** 2
        return trust / (trust.sum(0) + 1e-20)

    def blend(self) -> np.ndarray:
        """The image (H, W, 3) filled by geometry alone, in [0, 255]."""
        total = sum(weighted(layer.colours, share) for layer, share in zip(self.layers, self.shares(), strict=True))
        return np.where(self.image.known[..., None], self.image.rgb, total)


def build_guide(image: View, views: Sequence[View], matcher: Matcher | None = None) -> Guide:
    """Align the views to the image. One that does not show its scene is left out."""
    matches = align(bridged(image), [bridged(view) for view in views], matcher)
    # One after another, as a user's matcher need not be safe for threads.
    close_ups = [
        close_up(image, view, matcher) if needs_close_up(found) else None
        for view, found in zip(views, matches, strict=True)
    ]

    def aligned(index: int) -> AlignedView | None:
        found = matches[index]
        return close_ups[index] or (warp_view(image, views[index], found) if found else None)

    return Guide(image, [view for view in for_each(aligned, range(len(views))).values() if view])
