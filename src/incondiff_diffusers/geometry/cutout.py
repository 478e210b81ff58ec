"""A masked part of the photo, cut out so that it can be sought in the views."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from ..base.fields import Box, correlation, dilate, grey, lookup, pixel_grid, reduced, rescale, resize
from ..images import bounds
from .palette import palette
from .stereo import WINDOW
from .view import View

_SIDES = 32, 112  # The least and most side of a square with the area of a mask. More sees less parallax, and is slower.
_LONGEST = 512  # The most pixels along a mask that is long and thin.
_MARGIN = 16  # The pixels around the mask.
_RIM = 2.5  # The pixels inside a mask that may be a soft edge.
_DEEP = 0.25  # The share of its greatest depth from which a pixel is taken to be on the thing, if the mask is loose.
_TEXTURE = 0.8  # The correlation of a place with itself from which it has texture, and not only noise.


@dataclass(frozen=True, eq=False)
class Cutout:
    """A mask and its surroundings, at about the same size whatever its size in the photo."""

    photo: View
    rgb: np.ndarray
    mask: np.ndarray
    around: np.ndarray
    """The pixels that are in the photo, and under no mask."""
    points: np.ndarray
    """(h, w, 2): where each pixel lies in the photo at working size."""

    @classmethod
    def of(cls, photo: View, window: Box, region: np.ndarray, known: np.ndarray) -> Self | None:
        """A `region` in a `window` of the unmasked `photo`, or None if it is too thin to match, as a wire is.

        `known` marks what is under no mask, at working size.
        """
        if not region.any():
            return None
        side = np.sqrt(np.count_nonzero(region))
        rows, columns = bounds(region)
        step = max(side / np.clip(side, *_SIDES), max(region[rows, columns].shape) / _LONGEST)
        shape = reduced(region[rows, columns].shape, step)
        mask = np.pad(resize(region[rows, columns].view(np.uint8) * np.uint8(255), shape) > 127, _MARGIN)
        corner = np.array([window[1].start + columns.start, window[0].start + rows.start], np.float32)
        points = rescale(pixel_grid(mask.shape) - _MARGIN, shape, region[rows, columns].shape) + corner
        points = rescale(points, photo.full_shape, photo.shape)
        cutout = cls(photo, photo.render(points, cv2.INTER_LINEAR), mask, lookup(known, points) & ~mask, points)
        return cutout if cutout.core.sum() > max(0.2 * mask.sum(), WINDOW**2) else None

    @cached_property
    def side(self) -> float:
        return float(np.sqrt(self.mask.sum()))

    @cached_property
    def depth(self) -> np.ndarray:
        """How far inside the mask each pixel is."""
        return cv2.distanceTransform(self.mask.view(np.uint8), cv2.DIST_L2, 3)

    @cached_property
    def core(self) -> np.ndarray:
        return self.depth > _RIM

    @cached_property
    def deep(self) -> np.ndarray:
        return self.depth > _DEEP * self.depth.max()

    @cached_property
    def ring(self) -> np.ndarray:
        """The known pixels close around the mask."""
        return self.around & dilate(self.mask, _MARGIN - 2) & ~dilate(self.mask, 2)

    @cached_property
    def grey(self) -> np.ndarray:
        return grey(self.rgb)

    @cached_property
    def textured(self) -> np.ndarray:
        """The pixels of the core and of the ring that have texture of their own."""
        inside, outside = (correlation(self.grey, self.grey, part, WINDOW) for part in (self.core, self.around))
        return (inside > _TEXTURE) | (outside > _TEXTURE) & self.ring

    @cached_property
    def palettes(self) -> tuple[np.ndarray, np.ndarray]:
        """The colours deep in the mask, and those of the ring."""
        return palette([(self.rgb, self.deep)]), palette([(self.rgb, self.ring)])
