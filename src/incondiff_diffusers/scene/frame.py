"""One picture of a scene, with all that can be worked out from it alone."""

from functools import cached_property
from typing import Self

import numpy as np

from ..detection.objects import Found
from ..geometry import View
from ..images import Photo, grow_mask
from .overlay import Sketch


class Frame:
    """A picture (H, W, 3) of uint8, and the pixels in it to ignore, or None.

    What a frame remembers depends on these two alone, so it saves time and never changes a result.

    Attributes:
        found: The things that each search of the picture found, by its segmenter and what was sought.
    """

    def __init__(self, rgb: np.ndarray, ignored: np.ndarray | None = None) -> None:
        self.rgb = rgb
        self.ignored = ignored if ignored is not None and ignored.any() else None
        self.found: dict[tuple, list[Found]] = {}
        self._views: dict[int, View] = {}
        self._last_masked: Frame | None = None

    @classmethod
    def of(cls, photo: Photo) -> Self:
        """The frame of a photo that is to be filled. The colour under its wholly transparent pixels is ignored."""
        if photo.alpha is None or not photo.alpha.any():
            return cls(photo.rgb)
        return cls(photo.rgb, photo.alpha == 0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rgb.shape[0], self.rgb.shape[1]

    @property
    def nbytes(self) -> int:
        return self.rgb.nbytes + (0 if self.ignored is None else self.ignored.nbytes)

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch(self.rgb, self.ignored)

    def view(self, pixels: int) -> View:
        """The frame at a working area of this many `pixels`."""
        if pixels not in self._views:
            self._views[pixels] = View(self.rgb, self.ignored, pixels)
        return self._views[pixels]

    def unknown(self, hole: np.ndarray) -> np.ndarray:
        """(H, W): the `hole` and the ignored pixels."""
        return hole if self.ignored is None else hole | self.ignored

    def without(self, mask: np.ndarray | None) -> "Frame":
        """The frame with this `mask` ignored too."""
        if mask is None or not mask.any():
            return self
        masked = Frame(self.rgb, self.unknown(mask).copy())
        if self._last_masked is None or not self._last_masked.equals(masked):
            self._last_masked = masked
            return masked
        return self._last_masked

    def grown(self, pixels: int) -> "Frame":
        """The frame with what is ignored widened by this many `pixels`."""
        return self if self.ignored is None or not pixels else Frame(self.rgb, grow_mask(self.ignored, pixels))

    def equals(self, other: "Frame") -> bool:
        return _are_equal(self.rgb, other.rgb) and _are_equal(self.ignored, other.ignored)


def _are_equal(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    if a is b or a is None or b is None:
        return a is b
    # Two different pictures nearly always differ in the first, sparse comparison.
    return np.array_equal(a[::16, ::16], b[::16, ::16]) and np.array_equal(a, b)
