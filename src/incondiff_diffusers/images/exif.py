"""EXIF: apply the orientation, keep what describes the shot, drop what can hold a picture of it."""

import struct
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from ..base.warnings import DroppedDataWarning
from .texts import holds_picture

# The main directory also holds previews, XMP, Photoshop layers and a TIFF's layout, so it is kept by name.
KEPT_TAGS = {
    Base[tag]
    for tag in (
        *("Make", "Model", "Software", "HostComputer", "DateTime", "Artist", "Copyright", "ImageDescription"),
        *("DocumentName", "XResolution", "YResolution", "ResolutionUnit", "Rating", "RatingPercent"),
        *("XPTitle", "XPComment", "XPAuthor", "XPKeywords", "XPSubject"),
    )
}
DROPPED_SHOT_TAGS: set[int] = {Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, IFD.Interop}
DROPPED_SHOT_TAGS |= {Base.XMLPacket, Base.SubjectLocation, 0x9214}  # The last is SubjectArea, the subject's box.
_TEXT_TAGS: set[int] = {GPS.GPSProcessingMethod, GPS.GPSAreaInformation, Base.UserComment}
_TEXT_TAGS |= {Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject}
_MOST_VALUES = 64
"""The most bytes or numbers in a tag that is no text. A camera's settings need fewer, and a picture needs more."""


def load_exif(block: bytes | None) -> Image.Exif:
    exif = Image.Exif()
    exif.load(block or b"")
    return exif


def upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Apply an EXIF orientation to an array of any depth, as `ImageOps.exif_transpose` does to a PIL image."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def clean_exif(exif: Image.Exif, label: str) -> bytes | None:
    """EXIF without orientation, thumbnail, maker notes, XMP or any other tag that can hold a picture."""
    kept = Image.Exif()
    try:
        kept.update({tag: exif[tag] for tag in exif if tag in KEPT_TAGS and _is_harmless(tag, exif[tag])})
        for directory in (IFD.Exif, IFD.GPSInfo):
            if tags := {tag: value for tag, value in exif.get_ifd(directory).items() if _is_harmless(tag, value)}:
                kept[directory] = tags
        return kept.tobytes() if kept else None
    except (AttributeError, TypeError, ValueError, struct.error):  # a tag of the wrong type cannot be written back
        warnings.warn(f"{label} has damaged EXIF data, which the result will not carry", DroppedDataWarning, 2)
        return None


def _is_harmless(tag: int, value: Any) -> bool:
    if tag in DROPPED_SHOT_TAGS:
        return False
    if isinstance(value, str) or (isinstance(value, bytes) and tag in _TEXT_TAGS):
        return not holds_picture(value)
    return not isinstance(value, bytes | tuple) or len(value) <= _MOST_VALUES


def with_keywords_edited(block: bytes, edit: Callable[[str], str]) -> bytes:
    """An EXIF block with the list of keywords that Windows writes passed through `edit`."""
    exif = load_exif(block)
    if not isinstance(stored := exif.get(Base.XPKeywords), bytes):
        return block
    keywords = stored.decode("utf-16-le", "replace").rstrip("\0")
    exif[Base.XPKeywords] = f"{edit(keywords)}\0".encode("utf-16-le")
    return exif.tobytes()


def with_texts(block: bytes, text: Mapping[str, str], xmp: bytes | None) -> bytes:
    """An EXIF block with a PNG's `text`, for formats that have no other place for it; and with a TIFF's XMP."""
    exif, rest = load_exif(block), dict(text)
    for key, tag in {"Copyright": Base.Copyright, "Author": Base.Artist, "Description": Base.ImageDescription}.items():
        if key in rest and tag not in exif:
            exif[tag] = rest.pop(key).encode()
    if rest:
        lines = "\n".join(f"{key}: {value}" for key, value in rest.items())
        comment = lines.encode("utf-16-le" if exif.endian == "<" else "utf-16-be")
        exif[IFD.Exif] = {Base.UserComment: b"UNICODE\0" + comment} | exif.get_ifd(IFD.Exif)
    if xmp:
        exif[Base.XMLPacket] = xmp
    return exif.tobytes()
