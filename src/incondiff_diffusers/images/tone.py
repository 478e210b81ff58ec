"""Develop a deep picture to an ordinary brightness and gamma, in a way that can be undone.

Developed values are *levels*: floats on the scale of 8 bits, which keep all that lies between and beyond its steps.
"""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from .colour import fits, to_depth
from .curves import CURVES, HLG, LINEAR, PQ, SRGB, srgb_light, srgb_signal
from .profiles import curve_of

_SAMPLES = 256 * 256
_BRIGHTEST = 0.999
"""The quantile that is taken for a picture's white. A higher one lets a few hot pixels darken it."""
_SLACK = 1.02
"""White may lie this far above 1 before it counts as above, as 4096 does for 12 bits."""
_LINEAR_MEAN = 0.27
"""Without a profile, a picture is taken for linear if its geometric mean is below this once it fills its range."""
_DARKEST = 1e-9
_MIDDLE, _MOST_LIFT = 0.1, 3
"""Where highlights would leave the median dark, it is lifted toward this light, by at most these stops."""
_KNEE = 0.6
"""The signal from which highlights are compressed, if there are any above white."""
_BRIGHT, _FAIR_LEVELS = 0.9, (64, 270)
"""Another picture shares a tone if this quantile of it comes out between these levels. It may have its own lamps."""


class Tone(NamedTuple):
    """How stored values become levels.

    Attributes:
        curve: The one that they are stored with. `SRGB` stands for any usual gamma, which is left as it is.
        gain: A power of two. It multiplies the light, or with `SRGB` the values themselves.
        top: The signal that becomes level 255.
    """

    curve: int = SRGB
    gain: float = 1.0
    top: float = 1.0

    @classmethod
    def of(cls, samples: np.ndarray, info: dict[str, Any]) -> Self | None:
        """The tone for (N, C) `samples` of a picture with this `info`, or None if 8 bits hold them."""
        if not len(samples) or fits(samples[None], np.uint8):
            return None
        values = to_depth(samples, np.float32)
        white = float(np.quantile(values.max(1), _BRIGHTEST))
        if white <= 0:
            return cls()
        stops = np.trunc(np.log2(_SLACK / white))
        curve = _tagged_curve(info) or _likely_curve(2**stops * values)
        if curve != SRGB:
            light = CURVES[curve].light(np.array([white, np.median(values.mean(1))]))
            white, middle = np.maximum(light, _DARKEST)
            least = np.floor(np.log2(_SLACK / white))
            stops = np.clip(np.floor(np.log2(_MIDDLE / middle)), least, least + _MOST_LIFT)
        gain = float(2**stops)
        top = gain * white if curve == SRGB else srgb_signal(np.array(gain * white))
        return cls(curve, gain, max(float(np.ceil(8 * top / _SLACK)) / 8, 1.0))

    def suits(self, samples: np.ndarray) -> bool:
        """Whether another picture, of which these are (N, C) `samples`, comes out neither dark nor burnt out."""
        return bool(_FAIR_LEVELS[0] <= np.quantile(self.levels(samples.max(1)), _BRIGHT) <= _FAIR_LEVELS[1])

    def holding(self, value: float) -> Self:
        """This tone with highlights compressed so far that a stored `value` stays within level 255."""
        signal = self._replace(top=1.0).levels(np.array([value]))[0] / 255
        return self._replace(top=max(self.top, float(signal)))

    def levels(self, pixels: np.ndarray) -> np.ndarray:
        """The float32 levels of stored `pixels`."""
        if pixels.dtype == np.uint16:
            return _table(self)[pixels]
        values = to_depth(pixels, np.float32)
        signal = self.gain * values if self.curve == SRGB else srgb_signal(self.gain * CURVES[self.curve].light(values))
        if self.top > 1:
            excess = signal.clip(_KNEE, self.top) - _KNEE
            signal = signal - excess + excess / (1 + self._bend * excess)
        return 255 * signal

    def stored(self, levels: np.ndarray) -> np.ndarray:
        """The inverse of `levels`, as float32 in which white is 1."""
        signal = levels.astype(np.float32) / 255
        if self.top > 1:
            excess = signal.clip(_KNEE, 1) - _KNEE
            signal = signal - excess + excess / (1 - self._bend * excess)
        return signal / self.gain if self.curve == SRGB else CURVES[self.curve].signal(srgb_light(signal) / self.gain)

    def developed(self, pixels: np.ndarray) -> np.ndarray:
        """The levels of (H, W, C) `pixels` as uint8. A few rows at a time take less memory."""
        result = np.empty(pixels.shape, np.uint8)
        rows = 1 + _SAMPLES // pixels.shape[1]
        for top in range(0, len(pixels), rows):
            result[top : top + rows] = to_8_bits(self.levels(pixels[top : top + rows]))
        return result

    @property
    def _bend(self) -> float:
        """How strongly the signal above the knee is compressed, so that the `top` comes down to 1."""
        return 1 / (1 - _KNEE) - 1 / (self.top - _KNEE)


def to_8_bits(levels: np.ndarray) -> np.ndarray:
    return levels if levels.dtype == np.uint8 else np.rint(levels).clip(0, 255).astype(np.uint8)


def samples_of(colour: np.ndarray, *left_out: np.ndarray | None) -> np.ndarray:
    """(N, C): evenly spread pixels of a picture, outside some masks."""
    step = max(1, round(np.sqrt(colour[..., 0].size / _SAMPLES)))
    grid = np.s_[::step, ::step]
    wanted = np.ones(colour[grid].shape[:2], bool)
    for mask in left_out:
        if mask is not None:
            wanted &= ~mask[grid]
    return colour[grid][wanted]


def _tagged_curve(info: dict[str, Any]) -> int | None:
    if codes := info.get("cicp"):
        return codes[1] if codes[1] in (LINEAR, PQ, HLG) else SRGB
    return curve_of(info["icc_profile"]) if info.get("icc_profile") else None


def _likely_curve(values: np.ndarray) -> int:
    return LINEAR if np.exp(np.log(np.maximum(values, 0) + 0.01).mean()) < _LINEAR_MEAN else SRGB


@lru_cache(8)
def _table(tone: Tone) -> np.ndarray:
    return tone.levels(np.arange(2**16, dtype=np.float32) / (2**16 - 1))
