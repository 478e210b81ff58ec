"""Regions in XMP, such as named faces, as MWG, ACDSee, Microsoft and IPTC write them. They follow their pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .border import Border
from .exif import upright
from .keywords import without_names
from .xmp import fields_of, items_of, nodes_in, parse, remove, serialised, set_text, text_of

_COVERED = 1 / 3
"""The share of a region's box in the hole from which it goes. Less also drops a face that a removed arm crossed."""
_SAME_SHAPE = 0.03
"""The share by which aspect ratios may differ. More trusts regions after a crop, and less drops them for rounding."""
_LISTS = "RegionList", "Regions", "ImageRegion"
_NAMES = "Name", "PersonDisplayName", "PersonInImage", "PersonName"


def fitted(
    packet: bytes | None, size: tuple[int, int], orientation: int | None = None, is_resized: bool = False
) -> bytes | None:
    """The packet for a picture that has this `size` (width, height) since it was turned upright or resized."""
    if not packet or b"Region" not in packet:
        return packet
    document, stored = parse(packet), size[::-1] if orientation in (5, 6, 7, 8) else size
    for fields in _dimensions(document):
        if _is_for(fields, size) and not _is_for(fields, stored):  # Some programs draw them on the upright picture.
            orientation, stored = None, size
        if _is_for(fields, stored) or is_resized:
            _set_size(fields, size)
    for region in _regions(document):
        _make_relative(region, stored)
        for shape in _shapes(region):
            shape.turn(orientation, stored[0] / stored[1])
    return serialised(document)


def moved(packet: bytes, size: tuple[int, int], border: Border) -> bytes:
    """The packet for a picture of this `size` (width, height) once it has a `border`."""
    document, wider = parse(packet), np.array(border.around(size))
    for region in _regions(document):
        for shape in _shapes(region):
            shape.move(size / wider, border[:2] / wider, min(size) / wider.min())
    for fields in _dimensions(document):
        _set_size(fields, border.around(size))
    return serialised(document)


def without_regions_in(info: dict[str, Any], hole: np.ndarray) -> dict[str, Any]:
    """A photo's `info` without the regions in `hole`, and without their names among its people and keywords.

    Regions that were drawn on another shape, before something else cropped or turned the photo, may all be in the hole.
    """
    if b"Region" not in (info.get("xmp") or b""):
        return info
    document = parse(info["xmp"])
    gone: set[str] = set()
    staying: set[str] = set()
    is_stale = not all(_is_for(fields, hole.shape[::-1]) for fields in _dimensions(document))
    for region in _regions(document):
        names = {text for node in nodes_in(region) if node.localName in _NAMES for text in _texts(node)}
        if is_stale or _is_in(region, hole):
            remove(region)
            gone |= names
        else:
            staying |= names
    info = info | {"xmp": serialised(document)}
    return without_names(info, gone - staying, staying) if gone - staying else info


class _Shape:
    """A box, a circle or a point, in shares of the picture's sides, and the nodes that hold its numbers."""

    def __init__(self, fields: dict[str, Any], names: tuple[str, ...], numbers: list[float]) -> None:
        self.fields, self.names = fields, names
        self.is_centred = names[0] == "x"
        self.size = np.array(numbers[2:] or [0.0, 0.0])
        self.centre = np.array(numbers[:2]) + (0 if self.is_centred else self.size / 2)

    def corners(self, aspect: float) -> np.ndarray:
        (radius,) = _numbers(self.fields, "rbRx") or [0.0]
        return self.centre + np.array([[-1], [1]]) * (self.size / 2 + [radius, radius * aspect])

    def turn(self, orientation: int | None, aspect: float) -> None:
        if orientation not in range(2, 9):
            return
        grid = upright(np.dstack(np.meshgrid([0, 1], [0, 1])), orientation)  # Where each corner comes from.
        axes = np.array([grid[0, 1] - grid[0, 0], grid[1, 0] - grid[0, 0]])
        self._write(axes @ (self.centre - grid[0, 0]), np.abs(axes @ self.size), 1 if axes[0, 0] else aspect)

    def move(self, scale: np.ndarray, offset: np.ndarray, shorter: float) -> None:
        """Follow a picture that is now the part `scale` of its canvas, and `shorter` of its shorter side."""
        self._write(scale * self.centre + offset, scale * self.size, scale[0])
        if diameter := _numbers(self.fields, "d"):  # MWG gives that of a circle as a share of the shorter side.
            set_text(self.fields["d"], f"{diameter[0] * shorter:.6f}")

    def _write(self, centre: np.ndarray, size: np.ndarray, stretch: float) -> None:
        """Set the numbers. A radius is a share of the width, and is multiplied by `stretch`."""
        texts = [f"{number:.6f}" for number in (*(centre - (0 if self.is_centred else size / 2)), *size)]
        for name, text in zip(self.names, texts if len(self.names) > 1 else [", ".join(texts)], strict=False):
            set_text(self.fields[name], text)
        if stretch != 1 and (radius := _numbers(self.fields, "rbRx")):
            set_text(self.fields["rbRx"], f"{radius[0] * stretch:.6f}")


def _dimensions(document: Any) -> list[dict[str, Any]]:
    """The fields of each record of the size that the regions were drawn on."""
    records = (fields_of(element) for element in document.getElementsByTagNameNS("*", "AppliedToDimensions"))
    return [fields for fields in records if len(sides := _numbers(fields, "w", "h")) == 2 and min(sides) > 0]


def _set_size(dimensions: dict[str, Any], size: tuple[int, int]) -> None:
    for name, side in zip("wh", size, strict=True):
        set_text(dimensions[name], str(side))


def _is_for(dimensions: dict[str, Any], size: tuple[int, ...]) -> bool:
    width, height = _numbers(dimensions, "w", "h")
    return abs(width / height * size[1] / size[0] - 1) < _SAME_SHAPE


def _regions(document: Any) -> list[Any]:
    lists = (element for name in _LISTS for element in document.getElementsByTagNameNS("*", name))
    return [item for element in lists for item in items_of(element)]


def _texts(node: Any) -> list[str]:
    """The text of a node, or of the elements and attributes in it."""
    inner = nodes_in(node) if node.nodeType == node.ELEMENT_NODE else [node]
    return [text for own in inner if own.localName not in ("lang", "parseType") and (text := text_of(own))]


def _structures(region: Any) -> Iterator[dict[str, Any]]:
    """The fields of a region, and of each structure in it."""
    return (fields_of(own) for own in (region, *region.getElementsByTagName("*")) if own.localName != "Description")


def _shapes(region: Any) -> Iterator[_Shape]:
    for fields in _structures(region):
        for names in (("x", "y", "w", "h"), ("x", "y"), ("rbX", "rbY", "rbW", "rbH"), ("rbX", "rbY"), ("Rectangle",)):
            if len(numbers := _numbers(fields, *names)) in (2, 4):
                yield _Shape(fields, names, numbers)
                break


def _numbers(fields: dict[str, Any], *names: str) -> list[float]:
    """The numbers in these fields, or none if one is missing or damaged."""
    try:
        numbers = [float(part) for name in names for part in text_of(fields[name]).split(",")]
    except (KeyError, ValueError):
        return []
    return numbers if np.isfinite(numbers).all() else []


def _make_relative(region: Any, size: tuple[int, int]) -> None:
    """IPTC may count in pixels, which would not survive a change of size."""
    if units := [node for node in nodes_in(region) if node.localName == "rbUnit" and text_of(node) == "pixel"]:
        set_text(units[0], "relative")
        for fields in _structures(region):
            for name, axis in {"rbX": 0, "rbY": 1, "rbW": 0, "rbH": 1, "rbRx": 0}.items():
                for pixels in _numbers(fields, name):
                    set_text(fields[name], f"{pixels / size[axis]:.6f}")


def _is_in(region: Any, hole: np.ndarray) -> bool:
    height, width = hole.shape
    if not (corners := [shape.corners(width / height) for shape in _shapes(region)]):
        return False
    pixels = (np.vstack(corners) * [width, height]).clip(0, [width - 1, height - 1]).astype(int)
    (left, top), (right, bottom) = pixels.min(0), pixels.max(0)
    return bool(hole[top : bottom + 1, left : right + 1].mean() >= _COVERED)
