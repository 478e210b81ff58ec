"""Aligned frames that are being drawn on, with the truth about them."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...base.fields import pixel_grid
from ...model.judge import VERDICTS

_FAINTEST = 0.06
"""The share by which a shadow must darken the ground to count."""


class Canvas:
    """`count` square frames, and the random material to draw on them with.

    Attributes:
        frames: (N, side, side, 3) float32.
        known: (N, side, side): where each frame shows anything.
        same_spot: (N,): which frames are said to be from the first one's spot.
        outlined: (N, side, side): the outlines that the judge is given.
        truth: (N, 3, side, side): where each frame shows each of the judge's `VERDICTS`.
        is_subtle: Whether the frames are a clean burst, in which things look much like the ground.
    """

    def __init__(self, rng: np.random.Generator, photos: Sequence[np.ndarray], count: int, side: int) -> None:
        self.rng = rng
        self.photos = photos
        self.count = count
        self.side = side
        self.grid = pixel_grid((side, side))
        self.frames = np.zeros((count, side, side, 3), np.float32)
        self.known = np.ones((count, side, side), bool)
        self.same_spot = np.ones(count, bool)
        self.outlined = np.zeros_like(self.known)
        self.is_subtle = False
        self.truth = np.zeros((count, len(VERDICTS), side, side), bool)

    def texture(self) -> np.ndarray:
        """(side, side, 3) float32: a part of any photo."""
        photo = self.photos[int(self.rng.integers(len(self.photos)))]
        top, left = (self.rng.integers(length - self.side + 1) for length in photo.shape[:2])
        return photo[top : top + self.side, left : left + self.side].astype(np.float32)

    def noise(self, cells: int, channels: int = 1) -> np.ndarray:
        """A smooth field of about unit size, with this many ups and downs along a side. One channel gives (H, W)."""
        coarse = self.rng.standard_normal((cells, cells, channels), np.float32)
        return cv2.resize(
            coarse, (self.side, self.side), interpolation=cv2.INTER_CUBIC if cells < 8 else cv2.INTER_LINEAR
        )

    def moved(self, layer: np.ndarray, affine: Sequence | np.ndarray) -> np.ndarray:
        return cv2.warpAffine(layer, np.array(affine, np.float32), (self.side, self.side))

    def cover(self, index: int, colours: np.ndarray, share: np.ndarray, verdicts: Sequence[str]) -> None:
        """Lay `colours` over a frame by this `share` (H, W). Without `verdicts`, they belong to the background."""
        self.frames[index] = cv2.blendLinear(colours, self.frames[index], share, 1 - share)
        self.truth[index] &= share < 0.9
        for verdict in verdicts:
            self.truth[index, VERDICTS.index(verdict)] |= share > 2 * _FAINTEST

    def darken(self, index: int, shade: np.ndarray, tint: np.ndarray, verdicts: Sequence[str]) -> None:
        self.frames[index] *= cv2.merge([1 - float(channel) * shade for channel in tint])
        for verdict in verdicts:
            self.truth[index, VERDICTS.index(verdict)] |= shade > _FAINTEST
