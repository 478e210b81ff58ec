"""Bit depths and ICC profiles."""

import io

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image, ImageCms

from ..base.errors import InputError

_ROUNDING = 1e-6
"""The error of a few sums in 32-bit floats. A step of 16 bits is fifteen times as much."""


def white(dtype: DTypeLike) -> int:
    return 2 ** (8 * np.dtype(dtype).itemsize) - 1 if np.dtype(dtype).kind == "u" else 1


def to_depth(pixels: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Rescale between uint8, uint16 and floats in [0, 1]. The same dtype makes no copy."""
    if pixels.dtype == dtype:
        return pixels
    if pixels.dtype == np.uint16 and dtype == np.uint8:
        return (pixels >> 8).astype(np.uint8)  # as Pillow does, so that a path and its PIL image agree
    if np.dtype(dtype).kind == "f":
        return pixels.astype(dtype) / white(pixels.dtype)
    return np.rint(to_depth(pixels, np.float32).clip(0, 1) * white(dtype)).astype(dtype)


def is_in_range(pixels: np.ndarray) -> bool:
    """Whether all values lie from black to white, up to the rounding of floats."""
    return pixels.dtype.kind != "f" or bool(pixels.min() >= -_ROUNDING and pixels.max() <= 1 + _ROUNDING)


def fits(pixels: np.ndarray, dtype: DTypeLike) -> bool:
    """Whether these unsigned integers hold all the values, as 8 bits hold floats that were made from 8 bits."""
    if pixels.dtype.kind == "u" and pixels.itemsize <= np.dtype(dtype).itemsize:
        return True
    for row in pixels:
        values = to_depth(row, np.float32)
        if np.abs(to_depth(to_depth(values, dtype), np.float32) - values).max() > _ROUNDING:
            return False
    return True


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def profile_for(space: bytes, profile: bytes | None) -> bytes | None:
    """`profile` if it describes this colour space. `Image.convert` leaves the old mode's profile behind."""
    return profile if profile and profile[16:20].strip() == space else None


def convert(image: Image.Image, source: bytes | None, target: bytes | None, mode: str, label: str) -> Image.Image:
    """Convert between two ICC profiles and to `mode`. No profile means sRGB."""
    if source == target:
        return image.convert(mode)
    profiles = [io.BytesIO(profile) if profile else ImageCms.createProfile("sRGB") for profile in (source, target)]
    try:
        image = image if source else image.convert("RGB")
        transform = ImageCms.buildTransform(profiles[0], profiles[1], image.mode, mode if target else "RGB")
    except ImageCms.PyCMSError as error:
        raise InputError(f"{label}: a colour profile is damaged ({error}); export the pictures as sRGB") from error
    return transform.apply(image).convert(mode)


def converted(pixels: np.ndarray, source: bytes | None, target: bytes | None, to_grey: bool, label: str) -> np.ndarray:
    """(H, W, 1 or 3) uint8 `pixels` as (H, W, 3) for another ICC profile."""
    if source == target and pixels.shape[2] == 3 and not to_grey:
        return np.ascontiguousarray(pixels)
    return np.array(convert(to_image(pixels), source, target, "L" if to_grey else "RGB", label).convert("RGB"))
