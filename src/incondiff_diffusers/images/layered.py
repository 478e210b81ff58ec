"""A result together with the layers that an editor can take it apart into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .photo import Photo


class PhotoLayer(NamedTuple):
    """One layer. Its pixels are stored as those of the result are."""

    name: str
    colour: np.ndarray
    alpha: np.ndarray | None = None
    mask: np.ndarray | None = None
    """Bool, of the size of `colour`: where the layer shows."""
    corner: tuple[int, int] = 0, 0
    """The left and the top of the layer in the result."""
    view: int | None = None
    """For a view, its place among those that were given. Views are hidden, and the other layers are visible."""


@dataclass(frozen=True)
class LayeredPhoto:
    """The `layers` run from the bottom to the top. Flattening the visible ones gives the `result`."""

    result: Photo
    layers: Sequence[PhotoLayer]

    def without_metadata(self) -> "LayeredPhoto":
        return replace(self, result=self.result.without_metadata())

    def with_view_names(self, names: Sequence[str]) -> "LayeredPhoto":
        """These layers, with one of the `names` for each view that was given."""
        layers = [layer if layer.view is None else layer._replace(name=names[layer.view]) for layer in self.layers]
        return replace(self, layers=layers)
