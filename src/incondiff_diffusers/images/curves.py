"""The curves between stored values and light, in which white is 1. They are numbered as in ITU-T H.273."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LINEAR = 8
SRGB = 13
PQ = 16
HLG = 18

# The constants of ITU-R BT.2100, with the reference white of BT.2408.
_M1 = 0.1593017578125
_M2 = 78.84375
_C1 = 0.8359375
_C2 = 18.8515625
_C3 = 18.6875
_PQ_PEAK = 10000 / 203
_A = 0.17883277
_B = 0.28466892
_C = 0.55991073
_HLG_WHITE = 0.26496
_HLG_GAMMA = 1.2


class Curve(NamedTuple):
    light: Callable[[np.ndarray], np.ndarray]
    signal: Callable[[np.ndarray], np.ndarray]
    """The inverse of `light`."""


def srgb_light(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((np.maximum(signal, 0) + 0.055) / 1.055) ** 2.4)


def srgb_signal(light: np.ndarray) -> np.ndarray:
    return np.where(light <= 0.04045 / 12.92, 12.92 * light, 1.055 * np.maximum(light, 0) ** (1 / 2.4) - 0.055)


def _pq_light(signal: np.ndarray) -> np.ndarray:
    power = signal.clip(0, 1) ** (1 / _M2)
    return _PQ_PEAK * (np.maximum(power - _C1, 0) / (_C2 - _C3 * power)) ** (1 / _M1)


def _pq_signal(light: np.ndarray) -> np.ndarray:
    power = (light / _PQ_PEAK).clip(0, 1) ** _M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


def _hlg_light(signal: np.ndarray) -> np.ndarray:
    signal = signal.clip(0, 1)
    scene = np.where(signal <= 0.5, signal * signal / 3, (np.exp((signal - _C) / _A) + _B) / 12)
    return (scene / _HLG_WHITE) ** _HLG_GAMMA


def _hlg_signal(light: np.ndarray) -> np.ndarray:
    scene = _HLG_WHITE * np.maximum(light, 0) ** (1 / _HLG_GAMMA)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), _A * np.log(np.maximum(12 * scene, 1) - _B) + _C)


CURVES = {
    LINEAR: Curve(np.asarray, np.asarray),
    SRGB: Curve(srgb_light, srgb_signal),
    PQ: Curve(_pq_light, _pq_signal),
    HLG: Curve(_hlg_light, _hlg_signal),
}
