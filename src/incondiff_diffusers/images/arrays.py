"""Layouts of arrays (channels last) and tensors (channels first), and batches of them."""

from typing import Any

import numpy as np

from ..base.errors import InputError, check_size
from ..base.fields import Box

CHANNELS = (1, 2, 3, 4)  # grey, grey with alpha, RGB, RGBA


def is_tensor(value: object) -> bool:
    """Whether it is a tensor. This avoids torch itself, which may be absent, or half imported by another thread."""
    return any((kind.__module__, kind.__name__) == ("torch", "Tensor") for kind in type(value).__mro__)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def channels_last(value: Any, label: str) -> np.ndarray:
    """One array or tensor as a finite (H, W, C) array, with its values as they came."""
    tensor, shape = is_tensor(value), tuple(value.shape)
    if value.ndim == 4 and len(value) == 1:
        value = value[0]
    if value.ndim == 2:
        value = value[..., None]
    elif value.ndim == 3 and tensor:
        value = value.permute(1, 2, 0)
    if value.ndim != 3 or value.shape[2] not in CHANNELS:
        layout = "a tensor as (H, W) or (C, H, W)" if tensor else "an array as (H, W) or (H, W, C)"
        raise InputError(f"{label} has shape {shape}; pass {layout}, with 1 to 4 channels")
    check_size(value.shape[1], value.shape[0], label)
    if tensor:  # NumPy has no bfloat16
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy(force=True)
    if value.dtype.kind not in "buif":
        raise InputError(f"{label} has dtype {value.dtype}; pass uint8, uint16 or floats")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise InputError(f"{label} contains NaN or infinity; replace those values with numbers in [0, 1]")
    return value.astype(value.dtype.newbyteorder("="), copy=False)


def bounds(mask: np.ndarray, margin: int = 0) -> Box:
    """The rows and columns that hold the true pixels of `mask`, and `margin` more where it has them."""
    rows = np.flatnonzero(mask.any(1))
    if not len(rows):
        return np.s_[0:0, 0:0]
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(0))
    down, across = (
        slice(max(int(found[0]) - margin, 0), min(int(found[-1]) + 1 + margin, side))
        for found, side in zip((rows, columns), mask.shape, strict=True)
    )
    return down, across


def split_batch(value: Any, name: str) -> tuple[list[Any], bool]:
    """The pictures in a list, tuple, BHWC array or BCHW tensor and True, or a single picture and False."""
    if not (isinstance(value, list | tuple) or (is_array(value) and value.ndim == 4)):
        return [value], False
    if len(value) == 0:
        raise InputError(f"{name} is an empty batch; pass at least one picture")
    return list(value), True


def split_mask_batch(value: Any, name: str) -> tuple[list[Any], bool]:
    """The masks in a batch and True, or a single mask and False. Masks also stack as BHW, and as B1HW in an array."""
    if isinstance(value, np.ndarray) and value.ndim in (3, 4) and value.shape[-1] not in CHANNELS:
        if value.ndim == 3 or value.shape[1] == 1:
            value = value.reshape(len(value), *value.shape[-2:], 1)
    elif is_tensor(value) and value.ndim == 3:
        one_mask = len(value) == 1 or (len(value) == 3 and bool((value == value[0]).all()))  # from an L or RGB file
        value = value if one_mask else value[:, None]
    return split_batch(value, name)
