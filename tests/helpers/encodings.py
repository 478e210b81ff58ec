"""One picture, as floats in sRGB, stored in the ways that photographers export it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from incondiff_diffusers.images import Photo
from incondiff_diffusers.images.colour import to_depth
from incondiff_diffusers.images.curves import CURVES, HLG, PQ, srgb_light, srgb_signal
from incondiff_diffusers.images.spaces import build_profile, colour_from_codes

LINEAR = {"icc_profile": build_profile(np.linspace(0, 1, 256))}
TO_2020 = np.float32([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # ITU-R BT.2087


class Encoding(NamedTuple):
    to_stored: Callable
    to_srgb: Callable
    dtype: type
    info: dict

    def photo(self, picture):
        return Photo(to_depth(self.to_stored(picture).astype(np.float32), self.dtype), info=self.info)

    def picture(self, photo):
        return self.to_srgb(photo.to_float())


def linear(gain, dtype, info):
    return Encoding(lambda srgb: gain * srgb_light(srgb), lambda stored: srgb_signal(stored / gain), dtype, info)


def hdr(code):
    return Encoding(
        lambda srgb: CURVES[code].signal(srgb_light(srgb) @ TO_2020.T),
        lambda stored: srgb_signal(CURVES[code].light(stored) @ np.linalg.inv(TO_2020).T),
        np.uint16,
        colour_from_codes((9, code), False, ""),
    )


ENCODINGS = {
    "16 bits": Encoding(np.asarray, np.asarray, np.uint16, {}),
    "dark linear": linear(1 / 32, np.uint16, LINEAR),
    "dark linear, no profile": linear(1 / 32, np.uint16, {}),
    "12 bits in 16": Encoding(lambda srgb: srgb / 16, lambda stored: 16 * stored, np.uint16, {}),
    "floats above 1": linear(8, np.float32, LINEAR),
    "PQ": hdr(PQ),
    "HLG": hdr(HLG),
}


def with_more_bits(rgb, seed=0):
    """Floats that round to an 8-bit picture."""
    return ((rgb + np.random.default_rng(seed).uniform(-0.49, 0.49, rgb.shape)).clip(0, 255) / 255).astype(np.float32)


def psnr(a, b):
    return -10 * np.log10(np.mean((a - b) ** 2))
