"""All bits of an opened picture's pixels. Pillow cuts colour to 8, so deeper files are decoded again."""

import re
from contextlib import suppress
from types import ModuleType
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from ..base import require
from ..base.errors import InputError
from .colour import convert, profile_for, to_depth, white
from .tiff import TiffTags, bits_of, load_as_stored, stays_premultiplied, tags_of, with_stored_sign

_STRIP = 2**16  # The pixels that are copied out of a PIL image at once. More would not stay in the cache.
_SAME_DECODING = 2
"""The mean difference, in 8-bit levels, that rounding explains. Video levels taken for full ones differ by more."""


def heic_codec(label: str) -> ModuleType:
    """pillow-heif, registered with Pillow."""
    require("pillow_heif", "heic", f"{label} is HEIC, which")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return pillow_heif


def load_pixels(image: Any, file: IO[bytes] | None, header: bytes, label: str) -> tuple[np.ndarray, bool]:
    """(H, W) or (H, W, C) grey or RGB, with any alpha last, and whether that is premultiplied.

    A TIFF or a HEIC comes out upright. Without its `file`, an image has only the bits that Pillow holds.
    """
    tags = tags_of(image)
    largest = _largest_value(image, header) if file else 255
    is_premultiplied = image.mode in ("La", "RGBa")
    if file and stays_premultiplied(image):
        is_premultiplied = True
        load_as_stored(image)
    image.load()
    if file and image.format == "HEIF" and largest > 255:
        file.seek(0)
        heif = heic_codec(label).open_heif(file, convert_hdr_to_8bit=False)
        return np.array(heif), heif.premultiplied_alpha
    if file and largest > 255 and image.mode in ("L", "LA", "RGB", "RGBA"):
        return _from_opencv(image, file, header, largest, label), is_premultiplied
    pixels = with_stored_sign(_from_pillow(image, label), tags)
    if pixels.dtype.kind in "iu" and pixels.itemsize > 1 and pixels.min() >= 0 and pixels.max() <= 65535:
        pixels = pixels.astype(np.uint16)  # Pillow holds some 16-bit pictures in 32 bits.
    if bits_of(tags) == 12:
        pixels = _stretched(pixels, 4095)
    if tags.get(Base.PhotometricInterpretation) == 0 and image.mode[0] in "IF":  # Pillow inverts only 8 bits and fewer.
        pixels = white(pixels.dtype) - pixels
    return pixels, is_premultiplied


def _largest_value(image: Any, header: bytes) -> int:
    """The largest integer that a sample of the file has room for."""
    bits = 8
    if image.format == "TIFF":
        bits = bits_of(image.tag_v2)
    elif image.format == "HEIF":
        bits = image.info["bit_depth"]
    elif image.format == "PNG":
        bits = header[24]
    elif image.format == "SGI":
        bits = 8 * header[3]
    elif image.format == "AVIF":
        flags = [ord(byte) for byte in re.findall(rb"av1C\x81.(.)", header.partition(b"mdat")[0], re.DOTALL)]
        bits = next((12 if flag & 0x20 else 10 for flag in flags if flag & 0x40), 8)
    elif image.format == "JPEG2000" and (sizes := re.search(rb"\xff\x4f\xff\x51.{38}(.)", header, re.DOTALL)):
        bits = 1 + (ord(sizes[1]) & 0x7F)
    elif image.format == "PPM" and image.tile[0].codec_name.startswith("ppm") and image.mode == "RGB":
        return image.tile[0].args[-1]
    return 2**bits - 1


def _from_opencv(image: Any, file: IO[bytes], header: bytes, largest: int, label: str) -> np.ndarray:
    kind = f"{largest.bit_length()}-bit {image.format}"
    if image.format == "TIFF" and image.tell():
        raise InputError(f"{label} starts with a preview, and its {kind} cannot be read; export it without one")
    file.seek(0)
    decoded: Any = None
    with suppress(cv2.error):
        decoded = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None and image.format in ("PNG", "PPM", "TIFF"):
        raise ValueError(f"its {kind} data cannot be decoded")
    if decoded is not None:
        pixels = _in_rgb_order(np.atleast_3d(decoded), image, header)
        if pixels.dtype == np.uint16 and largest < 65535:
            pixels = _stretched(pixels, largest)
        if image.format != "AVIF" or _agree(pixels, _from_pillow(image, label)):
            return pixels
    raise InputError(f"{label} is a {kind} that the installed OpenCV cannot read whole; export it as a 16-bit PNG")


def _stretched(pixels: np.ndarray, largest: int) -> np.ndarray:
    """Integers whose white is `largest`, as uint16 with its own white."""
    return to_depth(pixels / np.float32(largest), np.uint16)


def _in_rgb_order(bgr: np.ndarray, image: Any, header: bytes) -> np.ndarray:
    if bgr.shape[2] < 3:
        return bgr
    if image.mode == "LA" or (image.format == "PNG" and header[25] == 4):  # Grey with alpha comes in four channels.
        return bgr.take([0, 3], axis=2)
    if isinstance(image, TiffTags):
        has_alpha = image.tag_v2.get(Base.ExtraSamples) != (0,)  # That is a channel with no meaning.
    else:
        has_alpha = image.has_transparency_data
    return bgr.take([2, 1, 0, 3] if has_alpha and bgr.shape[2] == 4 else [2, 1, 0], axis=2)


def _agree(deep: np.ndarray, shallow: np.ndarray) -> bool:
    """Whether OpenCV found the picture that Pillow did. It takes a grey AVIF's video levels as they are stored."""
    if deep.shape[:2] != shallow.shape[:2]:
        return False
    difference = cv2.absdiff(to_depth(deep[..., 0], np.uint8), shallow[..., 0])
    return bool(difference.mean() <= _SAME_DECODING)


def _from_pillow(image: Any, label: str) -> np.ndarray:
    if image.mode == "CMYK":
        profile = profile_for(b"CMYK", image.info.get("icc_profile"))
        return np.array(convert(image, profile, None, "RGB", label))
    if image.mode[0] in "IF":
        return np.array(image)
    if image.mode in ("La", "RGBa"):
        return _to_array(image)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return _to_array(image if image.mode == mode else image.convert(mode))


def _to_array(image: Image.Image) -> np.ndarray:
    """(H, W, C) uint8. `np.array` would make three whole copies; those of a strip stay in the cache."""
    pixels = np.empty((image.height, image.width, len(image.mode)), np.uint8)
    rows = 1 + _STRIP // image.width
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.atleast_3d(np.asarray(strip))
    return pixels
