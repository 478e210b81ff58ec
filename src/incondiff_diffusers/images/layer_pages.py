"""Layers as the pages of a TIFF, which GIMP and Krita open as layers at any depth."""

from typing import IO

import numpy as np

from .colour import to_depth, white
from .layered import LayeredPhoto, PhotoLayer
from .signature import NAME, is_signed
from .tiff import STRAIGHT

_PAGE = 2
_PAGE_NAME = 285
_MOST_BYTES = 2**32 - 2**25
"""Beyond this, a TIFF needs offsets of 64 bits."""


def write_pages(layered: LayeredPhoto, file: IO[bytes]) -> None:
    """A page has no mask and cannot be hidden. The fill's mask is its alpha, and the photo covers the views."""
    import tifffile

    result = layered.result
    dtype = np.float32 if result.colour.dtype.kind == "f" else result.colour.dtype
    is_large = 2 * result.colour.nbytes * len(layered.layers) > _MOST_BYTES
    with tifffile.TiffWriter(file, bigtiff=is_large) as writer:
        for layer in sorted(layered.layers, key=lambda layer: layer.view is None):
            writer.write(
                _page(layer, result.colour.shape, dtype),
                photometric="minisblack" if result.is_grey else "rgb",
                extrasamples=[STRAIGHT],
                subfiletype=_PAGE,
                compression="zlib",
                compressionargs={"level": 1},
                iccprofile=result.info.get("icc_profile"),
                resolution=tuple(map(float, result.info.get("dpi", (72, 72)))),  # type: ignore[arg-type]
                software=NAME if is_signed(result) else False,
                metadata=None,
                extratags=[(_PAGE_NAME, "s", 0, layer.name.encode(errors="replace"), False)],
            )


def _page(layer: PhotoLayer, shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """The layer with an alpha, on a clear canvas for colour of this `shape`."""
    page = np.zeros((shape[0], shape[1], shape[2] + 1), dtype)
    left, top = layer.corner
    own = page[top : top + len(layer.colour), left : left + layer.colour.shape[1]]
    own[..., :-1] = to_depth(layer.colour, dtype)
    own[..., -1] = white(dtype) if layer.alpha is None else to_depth(layer.alpha, dtype)
    if layer.mask is not None and layer.view is None:
        own[..., -1] *= layer.mask
    return page
