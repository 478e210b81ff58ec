"""A photo at the depth it came in, and the step that puts a fill into it."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from ..base.fields import resize
from ..base.warnings import DroppedDataWarning
from .arrays import bounds
from .colour import is_in_range, to_depth, to_image, white
from .curves import SRGB
from .profiles import with_srgb_curve
from .regions import fitted, without_regions_in
from .sizes import panorama_place, with_size
from .tone import Tone, samples_of


@dataclass(frozen=True, eq=False, repr=False)
class Photo:
    """An upright picture. It may share memory with the caller's array, and never writes to it."""

    colour: np.ndarray  # (H, W, 1 or 3); uint8, uint16 or floats
    alpha: np.ndarray | None = None  # (H, W), of the same dtype; straight, not premultiplied
    info: dict[str, Any] = field(default_factory=dict)
    """The metadata: Pillow's `icc_profile`, `exif`, `xmp` and `dpi`; a PNG's `text`; `iptc`; `cicp` and `light` for
    HDR; `jpeg` for a JPEG's compression; `premultiplied` if the file's alpha was; and `extras`, which names the
    further pictures that the file held."""
    fixed_tone: Tone | Literal["measured"] | None = "measured"
    """What takes the place of a `tone` that is measured on all pixels."""

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)."""
        return self.colour.shape[1], self.colour.shape[0]

    @property
    def is_grey(self) -> bool:
        return self.colour.shape[2] == 1

    @property
    def pixels(self) -> np.ndarray:
        """(H, W, C): the colour channels, then alpha if there is one."""
        return self.colour if self.alpha is None else np.dstack([self.colour, self.alpha])

    @cached_property
    def rgb(self) -> np.ndarray:
        """(H, W, 3) uint8, in the photo's own colour space."""
        colour = to_depth(self.colour, np.uint8)
        return colour.repeat(3, axis=2) if self.is_grey else np.ascontiguousarray(colour)

    @cached_property
    def tone(self) -> Tone | None:
        """How the photo is developed, or None if 8 bits hold it. It is then taken as it is."""
        return self._tone_outside(None) if self.fixed_tone == "measured" else self.fixed_tone

    @cached_property
    def developed(self) -> np.ndarray:
        """(H, W, 3) uint8 of an ordinary brightness and gamma: what matching, detection and the networks see."""
        return self.rgb if self.tone is None else Photo(self.tone.developed(self.colour)).rgb

    @property
    def developed_profile(self) -> bytes | None:
        profile = self.info.get("icc_profile")
        return profile if self.tone is None or self.tone.curve == SRGB else with_srgb_curve(profile)

    def with_tone(self, tone: Tone | None) -> "Photo":
        return self if self.colour.dtype == np.uint8 else replace(self, fixed_tone=tone)

    def toned_outside(self, hole: np.ndarray) -> "Photo":
        """This photo with a tone that does not depend on what is in the `hole`."""
        return self.with_tone(self._tone_outside(hole))

    def _tone_outside(self, hole: np.ndarray | None) -> Tone | None:
        if self.colour.dtype == np.uint8:
            return None
        clear = self.alpha == 0 if self.alpha is not None and self.alpha.any() else None
        return Tone.of(samples_of(self.colour, hole, clear), self.info)

    def stored(self, fill: np.ndarray) -> np.ndarray:
        """A `fill` with the channels, the encoding and the dtype of the photo's `colour`.

        It is (H, W, 3): uint8 like `rgb`, or for a photo with a `tone`, float32 levels like `developed`.
        """
        if self.is_grey:
            fill = cv2.cvtColor(fill, cv2.COLOR_RGB2GRAY)[..., None]
        if self.tone and fill.dtype != np.uint8:
            fill = self.tone.stored(fill)
        return to_depth(fill, self.colour.dtype)

    def filled(self, fill: np.ndarray, hole: np.ndarray) -> "Photo":
        """This photo with a `fill`, as `stored` takes it, wherever `hole`, (H, W) bool, is set.

        The fill passes black or white only if the rest of the photo does, since not every format holds that.
        Faces and other regions that its metadata has in the hole go, with their names.
        """
        hole = hole.astype(bool, copy=False)
        if not hole.any():
            return self
        box = bounds(hole)
        colour = self.colour.copy()
        patch = np.ascontiguousarray(self.stored(fill[box]))
        if self.tone and colour.dtype.kind == "f":
            patch = patch.clip(*_limits(colour, hole))
        pixel = f"V{colour[0, 0].nbytes}"  # As one item each, pixels are copied a run at a time.
        np.copyto(colour.view(pixel)[box], patch.view(pixel), where=hole[box][..., None])
        alpha = None if self.alpha is None else _continue_alpha(self.alpha, hole)
        return Photo(colour, alpha, without_regions_in(self.info, hole), self.tone)

    def resized(self, size: tuple[int, int]) -> "Photo":
        """This photo at another (width, height)."""
        alpha = None if self.alpha is None else resize(self.alpha, size[::-1])
        regions = {"xmp": fitted(self.info["xmp"], size, is_resized=True)} if "xmp" in self.info else {}
        info = with_size(self.info | regions, size, panorama_place(self.info, size))
        return Photo(np.atleast_3d(resize(self.colour, size[::-1])), alpha, info)

    def without_metadata(self) -> "Photo":
        """This photo with only its colour space and the way its pixels are stored."""
        kept = "icc_profile", "cicp", "light", "jpeg", "premultiplied"
        return replace(self, info={key: self.info[key] for key in kept if key in self.info})

    def to_pil(self) -> Image.Image:
        """A PIL image in mode L, LA, RGB or RGBA, or I;16 for 16-bit grey, the only deeper kind that Pillow holds."""
        if not is_in_range(self.colour):
            message = 'a PIL image clips the values outside [0, 1]; output_type="np", "pt" or "photo" keeps them'
            warnings.warn(message, DroppedDataWarning, stacklevel=2)
        deep_grey = self.is_grey and self.alpha is None and self.colour.dtype == np.uint16
        image = to_image(self.pixels if deep_grey else to_depth(self.pixels, np.uint8))
        image.info.update(self.info.items())
        return image

    def to_float(self) -> np.ndarray:
        """(H, W, 3) float32, in which white is 1. Floats that came in a little outside [0, 1] stay there."""
        colour = to_depth(self.colour, np.float32).copy()
        return colour.repeat(3, axis=2) if self.is_grey else colour


def _limits(colour: np.ndarray, hole: np.ndarray) -> tuple[float, float]:
    """Black and white, or no limit on a side on which these floats pass them outside the `hole`."""
    if is_in_range(colour):
        return 0, 1
    known = colour[~hole]
    low = known.min(initial=0)
    high = known.max(initial=1)
    return 0 if is_in_range(low) else -np.inf, 1 if is_in_range(high) else np.inf


def _continue_alpha(alpha: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Give each hole pixel the alpha of the nearest pixel outside, so the removed object leaves no outline."""
    if hole.all():
        return np.full_like(alpha, white(alpha.dtype))
    window = bounds(hole, 1)
    nearest = ndimage.distance_transform_edt(hole[window], return_distances=False, return_indices=True)
    alpha = alpha.copy()
    alpha[window] = alpha[window][tuple(nearest)]
    return alpha
