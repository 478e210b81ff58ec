"""EXIF: apply the orientation, keep what describes the shot, drop what can hold a picture of it."""

import struct
import warnings
from collections.abc import Mapping

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

# The main directory also holds previews, XMP, Photoshop layers and a TIFF's layout, so it is kept by name.
KEPT_TAGS = {
    Base[tag]
    for tag in (
        *("Make", "Model", "Software", "HostComputer", "DateTime", "Artist", "Copyright", "ImageDescription"),
        *("DocumentName", "XResolution", "YResolution", "ResolutionUnit", "Rating", "RatingPercent"),
        *("XPTitle", "XPComment", "XPAuthor", "XPKeywords", "XPSubject"),
    )
}
DROPPED_SHOT_TAGS = {Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, IFD.Interop, Base.XMLPacket}


def upright(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Like `ImageOps.exif_transpose`, for arrays of any depth."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def clean_exif(exif: Image.Exif, label: str) -> bytes | None:
    """EXIF without orientation, thumbnail, maker notes or XMP."""
    kept = Image.Exif()
    try:
        kept.update({tag: exif[tag] for tag in exif if tag in KEPT_TAGS})
        for directory in (IFD.Exif, IFD.GPSInfo):
            if tags := {tag: value for tag, value in exif.get_ifd(directory).items() if tag not in DROPPED_SHOT_TAGS}:
                kept[directory] = tags
        return kept.tobytes() if kept else None
    except (AttributeError, TypeError, ValueError, struct.error):  # a tag of the wrong type cannot be written back
        warnings.warn(f"{label} has damaged EXIF data, which the result will not carry", stacklevel=2)
        return None


def with_texts(block: bytes, text: Mapping[str, str], xmp: bytes | None) -> bytes:
    """An EXIF block with a PNG's `text`, for formats that have no other place for it; and with a TIFF's XMP."""
    exif, rest = Image.Exif(), dict(text)
    exif.load(block)
    for key, tag in {"Copyright": Base.Copyright, "Author": Base.Artist, "Description": Base.ImageDescription}.items():
        if key in rest and tag not in exif:
            exif[tag] = rest.pop(key).encode()
    if rest:
        comment = "\n".join(f"{key}: {value}" for key, value in rest.items()).encode(
            f"utf-16-{'le' if exif.endian == '<' else 'be'}"
        )
        exif[IFD.Exif] = {Base.UserComment: b"UNICODE\0" + comment} | exif.get_ifd(IFD.Exif)
    if xmp:
        exif[Base.XMLPacket] = xmp
    return exif.tobytes()
