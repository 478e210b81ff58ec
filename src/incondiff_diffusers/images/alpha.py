"""Premultiplied alpha. A `Photo` holds straight alpha, whose colour is as bright as it looks."""

import numpy as np

from ..base.errors import InputError
from .colour import white


def check_no_glow(pixels: np.ndarray, label: str) -> None:
    """Refuse premultiplied pixels whose colour straight alpha cannot hold."""
    alpha = pixels[..., -1:]
    is_glow = pixels[..., :-1] > alpha + np.float32(white(pixels.dtype) / 255)
    if pixels.dtype.kind == "f":  # Floats have room for a colour above white.
        is_glow &= alpha == 0
    if is_glow.any():
        raise InputError(
            f"{label} has premultiplied alpha with colour that exceeds it, as in a glow; "
            "flatten it, or export it with straight alpha"
        )


def to_straight(pixels: np.ndarray) -> np.ndarray:
    """(H, W, C) pixels with their colour divided by the last channel. `to_premultiplied` gives the integers back."""
    alpha = pixels[..., -1:]
    gain = np.divide(white(pixels.dtype), alpha, out=np.zeros(alpha.shape), where=alpha > 0)
    return _with_gain(pixels, gain)


def to_premultiplied(pixels: np.ndarray) -> np.ndarray:
    return _with_gain(pixels, pixels[..., -1:] / white(pixels.dtype))


def _with_gain(pixels: np.ndarray, gain: np.ndarray) -> np.ndarray:
    result = pixels.copy()
    for channel in range(pixels.shape[2] - 1):
        values = pixels[..., channel] * gain[..., 0]
        result[..., channel] = values if pixels.dtype.kind == "f" else values.round().clip(0, white(pixels.dtype))
    return result
