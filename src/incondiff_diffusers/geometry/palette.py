"""How often each colour occurs in a region, to tell a thing from its surroundings whatever its pose."""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy import ndimage

_BIN = 16, 6, 6  # Levels of L, a and b. Wider bins forgive more change of light, and tell less apart.
_BLUR = 0.9, 0.6, 0.6  # In bins. A side that is turned from the light differs mostly in L.
_SHAPE = 16, 43, 43
_RAREST = 2e-4  # The share that a colour has at least. Less lets a single colour prove more.


def palette(regions: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The share of each colour in some pictures, each under its mask."""
    counts = np.bincount(np.concatenate([_bins(rgb)[mask] for rgb, mask in regions]), minlength=np.prod(_SHAPE))
    counts = ndimage.gaussian_filter(counts.reshape(_SHAPE).astype(np.float32), _BLUR, truncate=2.5).ravel()
    return counts / max(counts.sum(), 1)


def unlikeness(a: np.ndarray, b: np.ndarray) -> float:
    """From 0 for the same palettes to 1 for those that share no colour."""
    return float(1 - np.minimum(a, b).sum())


def odds(rgb: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """(H, W): the log odds that each pixel has its colour from the palette `inside`, and not from the one `outside`."""
    return np.log((inside + _RAREST) / (outside + _RAREST))[_bins(rgb)].astype(np.float32)


def _bins(rgb: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(rgb.clip(0, 255).astype(np.uint8), cv2.COLOR_RGB2Lab) // np.array(_BIN)
    return np.ravel_multi_index(tuple(np.moveaxis(lab, -1, 0)), _SHAPE)
