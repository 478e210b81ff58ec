"""A 360° photo has no left and right edge. It is cut open where that does no harm, and joined again after the fill."""

from typing import NamedTuple, Self

import numpy as np

from .photo import Photo
from .texts import xmp_value

_NEAR = 1 / 32
"""A hole this near to the join, as a share of the width, needs what lies beyond it."""


class Seam(NamedTuple):
    start: float
    """Where the opened picture begins, as a share of the width."""
    overlap: float
    """How far it runs on past its beginning, for a hole that goes all the way round."""

    @classmethod
    def for_hole(cls, photo: Photo, hole: np.ndarray) -> Self | None:
        """Where to open a 360° photo for this hole, or None if its own edges will do."""
        width, columns = hole.shape[1], np.flatnonzero(hole.any(0))
        if not len(columns) or min(columns[0], width - 1 - columns[-1]) > _NEAR * width or not _goes_round(photo, hole):
            return None
        gaps = np.diff(columns, append=columns[0] + width)
        if gaps.max() < 2 * _NEAR * width:
            return cls(0.0, 2 * _NEAR)
        return cls(float(columns[gaps.argmax()] + gaps.max() // 2) / width, 0.0)

    def opened(self, picture: np.ndarray) -> np.ndarray:
        width = picture.shape[1]
        return picture.take(np.arange(width + round(self.overlap * width)) + round(self.start * width), 1, mode="wrap")

    def joined(self, picture: np.ndarray, width: int) -> np.ndarray:
        """The inverse of `opened`. The end fades into the beginning."""
        whole, rest = picture[:, :width].copy(), picture[:, width:]
        share = np.linspace(0, 1, rest.shape[1], dtype=np.float32).reshape(-1, *[1] * (picture.ndim - 2))
        mixed = share * whole[:, : len(share)] + (1 - share) * rest
        whole[:, : len(share)] = mixed if picture.dtype.kind == "f" else mixed.round()
        return np.roll(whole, round(self.start * width), 1)


def _goes_round(photo: Photo, hole: np.ndarray) -> bool:
    """Whether a photo is marked as 360°, or else is 2:1 with edges that fit each other as neighbouring columns do."""
    xmp, (width, height) = photo.info.get("xmp"), photo.size
    if xmp_value(xmp, "ProjectionType") in ("equirectangular", "cylindrical"):
        return xmp_value(xmp, "CroppedAreaImageWidthPixels") == xmp_value(xmp, "FullPanoWidthPixels")
    columns = [-2, -1, 0, 1, width // 8]
    if width != 2 * height or width < 16 or not (rows := ~hole[:, columns].any(1)).any():
        return False
    before, join, after, far = np.abs(np.diff(photo.developed[:, columns][rows].astype(int), axis=1)).mean((0, 2))
    return bool(join <= before + after and join < 0.5 * far)
