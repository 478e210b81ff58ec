"""One picture of a scene, with all that can be worked out from it alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from ..base.fields import Box
from ..detection.objects import Found
from ..geometry import View
from ..images import Photo, grow_mask
from ..images.deep import Deep
from .overlay import Sketch


class Frame:
    """A picture (H, W, 3) of uint8, and the pixels in it to ignore, or None.

    What a frame remembers depends on these two alone, so it saves time and never changes a result.

    Attributes:
        deep: The picture at its full depth, if that is more than 8 bits. Only pasting reads it.
        found: The things that each search of the picture found, by its segmenter and what was sought.
    """

    def __init__(self, rgb: np.ndarray, ignored: np.ndarray | None = None, deep: Deep | None = None) -> None:
        self.rgb = rgb
        self.deep = deep
        self.ignored = ignored if ignored is not None and ignored.any() else None
        self.found: dict[tuple, list[Found]] = {}
        self._views: dict[int, View] = {}
        self._last_masked: Frame | None = None

    @classmethod
    def of(cls, photo: Photo) -> Self:
        """The frame of a photo that is to be filled. The colour under its wholly transparent pixels is ignored."""
        clear = photo.alpha == 0 if photo.alpha is not None and photo.alpha.any() else None
        return cls(photo.developed, clear, Deep.of(photo))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rgb.shape[0], self.rgb.shape[1]

    @property
    def nbytes(self) -> int:
        planes = self.rgb, self.ignored, self.deep.colour if self.deep else None
        return sum(plane.nbytes for plane in planes if plane is not None)

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch(self.rgb, self.ignored)

    def view(self, pixels: int) -> View:
        """The frame at a working area of this many `pixels`."""
        if pixels not in self._views:
            self._views[pixels] = View(self.rgb, self.ignored, pixels)
        return self._views[pixels]

    def levels(self, box: Box) -> np.ndarray:
        """A `box` of the picture: uint8, or float32 on the same scale if it is deep."""
        return self.deep.develop(self.deep.colour[box]) if self.deep else self.rgb[box]

    def unknown(self, hole: np.ndarray) -> np.ndarray:
        """(H, W): the `hole` and the ignored pixels."""
        return hole if self.ignored is None else hole | self.ignored

    def without(self, mask: np.ndarray | None) -> "Frame":
        """The frame with this `mask` ignored too."""
        if mask is None or not mask.any():
            return self
        masked = Frame(self.rgb, self.unknown(mask).copy(), self.deep)
        if self._last_masked is None or not self._last_masked.equals(masked):
            self._last_masked = masked
            return masked
        return self._last_masked

    def grown(self, pixels: int) -> "Frame":
        """The frame with what is ignored widened by this many `pixels`."""
        if self.ignored is None or not pixels:
            return self
        return Frame(self.rgb, grow_mask(self.ignored, pixels), self.deep)

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Frame":
        """The frame with a `change` that only moves or copies pixels made to each of its arrays."""
        ignored = None if self.ignored is None else change(self.ignored)
        return Frame(change(self.rgb), ignored, self.deep and self.deep._replace(colour=change(self.deep.colour)))

    def is_source_of(self, view: View) -> bool:
        return _are_equal(self.rgb, view.original)

    def equals(self, other: "Frame") -> bool:
        if not (_are_equal(self.rgb, other.rgb) and _are_equal(self.ignored, other.ignored)):
            return False
        if self.deep is None or other.deep is None:
            return self.deep is other.deep
        return self.deep.develop == other.deep.develop and _are_equal(self.deep.colour, other.deep.colour)


def _are_equal(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is b or a is None or b is None:
        return a is b
    # Two different pictures nearly always differ in the first, sparse comparison.
    return np.array_equal(a[::16, ::16], b[::16, ::16]) and np.array_equal(a, b)
