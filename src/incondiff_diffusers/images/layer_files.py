"""The files that hold layers: what each can take, and which writer it has."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from ..base.errors import InputError, describe, require
from ..base.files import check_file
from .colour import white
from .layer_pages import write_pages
from .layered import LayeredPhoto
from .photo import Photo
from .psd import write_psd

FORMATS = {".psd": "PSD", ".psb": "PSB", ".tif": "TIFF", ".tiff": "TIFF"}
_MOST_SIDE, _MOST_BYTES = 30_000, 2**31
"""The limits of a PSD file. PSB is the same format without them."""


def check_layers_output(path: str | os.PathLike, *, inputs: Iterable = (), force: bool = False) -> None:
    """Refuse, before any work, a path to which layers could not or should not be written."""
    check_file(path, FORMATS, inputs, force)


def check_layers_format(photo: Photo, path: str | os.PathLike, count: int, size: tuple[int, int] | None = None) -> None:
    """Refuse a format that cannot hold this `count` of layers of a photo, or of the `size` that it is going to have."""
    label = describe(path, "output")
    kind = _kind(path)
    require("tifffile" if kind == "TIFF" else "psd_tools", "layers", f"{label} is a file of layers, which")
    if kind == "TIFF" and photo.alpha is not None and photo.alpha.min() < white(photo.alpha.dtype):
        raise InputError(f"{label}: TIFF cannot hide layers under a photo with transparency; end it with .psd")
    width, height = size or photo.size
    planes = (count + 1) * photo.colour.shape[2]  # Masks and alpha compress to next to nothing.
    is_too_large = planes * width * height * min(photo.colour.itemsize, 4) > _MOST_BYTES
    if kind == "PSD" and (is_too_large or max(width, height) > _MOST_SIDE):
        raise InputError(
            f"{label}: PSD holds 2 GB and {_MOST_SIDE} pixels a side, which {count} layers of "
            f"{width}x{height} may exceed; end it with .psb or .tif"
        )


def write_layers(layered: LayeredPhoto, path: str | os.PathLike, file: IO[bytes]) -> None:
    """Write into `file` what is to become `path`."""
    check_layers_format(layered.result, path, len(layered.layers))
    if _kind(path) == "TIFF":
        write_pages(layered, file)
    else:
        write_psd(layered, file, is_psb=_kind(path) == "PSB")


def _kind(path: str | os.PathLike) -> str:
    return FORMATS[Path(path).suffix.lower()]
