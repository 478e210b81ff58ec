"""A deep picture beside its developed 8 bits. Only the parts that a fill reads are developed in full."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from .colour import converted
from .photo import Photo
from .tone import Tone, samples_of

_STEP = 5
"""The levels between the colours at which a change of profile is measured. It divides 255."""


@dataclass(frozen=True)
class Development:
    """From the stored values of one picture to levels in the developed colours of a photo, which may be another."""

    tone: Tone
    source: bytes | None = None
    target: bytes | None = None
    to_grey: bool = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 3) float32 for (..., 1 or 3) stored `pixels`."""
        levels = self.tone.levels(pixels)
        channels = pixels.shape[-1]
        if channels == 1:
            levels = levels.repeat(3, -1)
        if self.source == self.target and not self.to_grey:
            return levels
        # Pillow converts only 8 bits, so its results are interpolated. What lies beyond them is carried over.
        inside = levels.clip(0, 255)
        beyond = levels - inside
        places = np.moveaxis(inside / _STEP, -1, 0)
        lattice = _lattice(self.source, self.target, channels, self.to_grey)
        planes = [ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in lattice]
        return np.stack(planes, -1) + (beyond.mean(-1, keepdims=True) if self.to_grey else beyond)


class Deep(NamedTuple):
    colour: np.ndarray
    """(H, W, 1 or 3), as stored."""
    develop: Development

    @classmethod
    def of(cls, photo: Photo) -> Self | None:
        """None if 8 bits hold the photo."""
        return cls(photo.colour, Development(photo.tone)) if photo.tone else None

    @classmethod
    def of_view(cls, view: Photo, photo: Photo) -> Self | None:
        """A `view` in the developed colours of a `photo`, or None if 8 bits hold either."""
        if not (view.tone and photo.tone):
            return None
        to_grey = photo.is_grey and not view.is_grey
        return cls(view.colour, Development(view.tone, view.developed_profile, photo.developed_profile, to_grey))


def toned_like(view: Photo, photo: Photo) -> Photo:
    """The `view` with the tone of the `photo`, if it is stored alike and was exposed much the same."""
    is_stored_alike = all(view.info.get(key) == photo.info.get(key) for key in ("icc_profile", "cicp"))
    if is_stored_alike and view.tone and photo.tone and photo.tone.suits(samples_of(view.colour)):
        return view.with_tone(photo.tone)
    return view


@lru_cache(8)
def _lattice(source: bytes | None, target: bytes | None, channels: int, to_grey: bool) -> np.ndarray:
    """(3, N, N, N): the colours that every `_STEP`th red, green and blue become."""
    count = 255 // _STEP + 1
    colours = _STEP * np.indices((count,) * 3, np.uint8).reshape(3, count, -1).transpose(1, 2, 0)
    changed = converted(np.ascontiguousarray(colours[..., :channels]), source, target, to_grey, "context_image")
    return changed.transpose(2, 0, 1).reshape(3, count, count, count).astype(np.float32)
