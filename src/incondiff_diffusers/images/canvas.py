"""A photo on a wider canvas, with metadata that describes the new size."""

from typing import Any

import numpy as np

from ..base.errors import InputError, check_size
from .border import Border
from .photo import Photo
from .regions import moved, without_regions_in
from .texts import xmp_value
from .xmp import nodes_in, parse, serialised, set_text

_SIZES = ("PixelXDimension", "ImageWidth"), ("PixelYDimension", "ImageLength", "ImageHeight")
"""The XMP properties that repeat a picture's width and its height."""
_PANORAMA = (
    ("CroppedAreaLeftPixels", "CroppedAreaImageWidthPixels", "FullPanoWidthPixels"),
    ("CroppedAreaTopPixels", "CroppedAreaImageHeightPixels", "FullPanoHeightPixels"),
)
"""For each axis, where a picture starts in its whole panorama, its own length, and that of the whole."""


def on_canvas(photo: Photo, border: Border) -> Photo:
    """The photo with a `border` that is still to be filled. Its faces and its place in a panorama stay true."""
    if not any(border):
        return photo
    check_border(photo, border)
    info = photo.info
    if info.get("xmp"):
        info = without_regions_in(info, np.zeros(photo.size[::-1], bool))  # Only those of another shape go.
        info = info | {"xmp": _with_sizes(moved(info["xmp"], photo.size, border), photo, border)}
    if text := info.get("text"):  # ImageMagick repeats the EXIF sizes there.
        info = info | {"text": {key: own for key, own in text.items() if not key.endswith(sum(_SIZES, ()))}}
    return Photo(border.padded(photo.colour), None if photo.alpha is None else border.padded(photo.alpha), info)


def check_border(photo: Photo, border: Border) -> None:
    """Refuse a border that makes the photo too large, or wider than the panorama that it is a part of."""
    check_size(*border.around(photo.size), "the extended photo")
    if (most := within_panorama(photo, border)) != border:
        raise InputError(
            f"The photo is a panorama, and a border of {','.join(map(str, border))} would reach beyond its sphere; "
            f"{','.join(map(str, most))} would fit."
        )


def within_panorama(photo: Photo, border: Border) -> Border:
    """The `border`, cut down to what the photo's whole panorama has room for."""
    if (place := _place(photo)) is None:
        return border
    (_, width, full_width), (top, height, full_height) = place * (np.array(photo.size) / place[:, 1])[:, None]
    across, above, below = (max(round(own), 0) for own in (full_width - width, top, full_height - top - height))
    left = min(border.left, max(across // 2, across - border.right))
    return Border(left, min(border.top, above), min(border.right, across - left), min(border.bottom, below))


def _place(photo: Photo) -> np.ndarray | None:
    """The numbers of `_PANORAMA` as a (2, 3) array, if the photo has them all."""
    try:
        place = np.array([[float(xmp_value(photo.info.get("xmp"), name) or "") for name in own] for own in _PANORAMA])
    except ValueError:
        return None
    return place if np.isfinite(place).all() and (place[:, 1:] > 0).all() else None


def _with_sizes(packet: bytes, photo: Photo, border: Border) -> bytes:
    size, place = border.around(photo.size), _place(photo)
    values: dict[str, Any] = {name: side for names, side in zip(_SIZES, size, strict=True) for name in names}
    if place is not None:
        scale = place[:, 1] / photo.size  # A panorama that was scaled down may have kept its numbers.
        starts = (place[:, 0] - scale * border[:2]).round()
        values |= {_PANORAMA[0][0]: starts[0] % place[0, 2], _PANORAMA[1][0]: max(starts[1], 0)}
        values |= {names[1]: side for names, side in zip(_PANORAMA, scale * size, strict=True)}
    document = parse(packet)
    for node in nodes_in(document):
        if node.localName in values:
            set_text(node, str(round(values[node.localName])))
    return serialised(document)
