"""The metadata that repeats a picture's size in pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .texts import xmp_value
from .xmp import parse, properties_of, serialised, set_text

_SIDES = {"PixelXDimension": 0, "ImageWidth": 0, "PixelYDimension": 1, "ImageLength": 1, "ImageHeight": 1}
"""The XMP properties that hold the width (0) or the height (1). ImageMagick repeats them in a PNG's text."""
_PANORAMA = (
    ("CroppedAreaLeftPixels", "CroppedAreaImageWidthPixels", "FullPanoWidthPixels"),
    ("CroppedAreaTopPixels", "CroppedAreaImageHeightPixels", "FullPanoHeightPixels"),
)
"""For each axis, where a picture starts in its whole panorama, its own length, and that of the whole."""


def with_size(info: dict[str, Any], size: tuple[int, int], place: np.ndarray | None = None) -> dict[str, Any]:
    """The `info` of a picture that now has this `size` (width, height), and perhaps a new `place` in its panorama."""
    numbers = {name: size[axis] for name, axis in _SIDES.items()}
    info = dict(info)
    if text := info.get("text"):
        info["text"] = {key: value for key, value in text.items() if not _is_stale(key, value, numbers)}
    if place is not None:
        numbers |= dict(zip(_PANORAMA[0] + _PANORAMA[1], map(round, place.flat), strict=True))
    if packet := info.get("xmp"):
        document = parse(packet)
        for node in properties_of(document):
            if node.localName in numbers:
                set_text(node, str(numbers[node.localName]))
        info["xmp"] = serialised(document)
    return info


def panorama_place(info: dict[str, Any], size: tuple[int, int] | None = None) -> np.ndarray | None:
    """The numbers of `_PANORAMA` as a (2, 3) array, if there are all six: as written, or scaled to this `size`."""
    try:
        place = np.array([[float(xmp_value(info.get("xmp"), name) or "") for name in names] for names in _PANORAMA])
    except ValueError:
        return None
    if not (np.isfinite(place).all() and (place[:, 1:] > 0).all()):
        return None
    return place if size is None else place * (np.array(size) / place[:, 1])[:, None]


def _is_stale(key: str, value: str, numbers: Mapping[str, int]) -> bool:
    name = key.rpartition(":")[2]
    return name in numbers and value.strip() != str(numbers[name])
