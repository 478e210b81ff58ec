"""Writing a photo: the whole file or nothing."""

import io
import os
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base

from ..base.errors import InputError, describe
from ..base.files import check_file, staged
from .colour import convert, to_depth
from .photo import Photo
from .read import heic_codec

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}
FORMATS |= {".heic": "HEIF", ".heif": "HEIF"}
OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "HEIF": {"quality": 95, "chroma": 444},
}
MAX_SIDE = {"JPEG": 65500, "WEBP": 16383}


def check_output(path: str | os.PathLike, *, inputs: Iterable = (), force: bool = False) -> None:
    """Refuse, before any work, a path that `save_photo` could not or should not write."""
    check_file(path, FORMATS, inputs, force)
    if FORMATS[Path(path).suffix.lower()] == "HEIF":
        heic_codec(describe(path, "output"))


def save_photo(photo: Photo, path: str | os.PathLike, *, force: bool = False) -> None:
    """Write `photo` in the format of the extension, with the profile, EXIF data, alpha and depth that it can hold."""
    save_photos({path: photo}, force=force)


def save_photos(photos: Mapping[Any, Photo], *, force: bool = False) -> None:
    """Like `save_photo` for each path. None of the files appears until all of them are on the disk."""
    for path in photos:
        check_output(path, force=force)
    try:
        with staged(*photos, check=partial(check_output, force=force)) as temporaries:
            for (path, photo), temporary in zip(photos.items(), temporaries, strict=True):
                temporary.write_bytes(_encode(photo, FORMATS[Path(path).suffix.lower()], describe(path, "output")))
    except OSError as error:
        label = " and ".join(describe(path, "output") for path in photos)
        raise InputError(f"{label} was not written ({error.strerror}); free some space or save elsewhere") from error


def _encode(photo: Photo, kind: str, label: str) -> bytes:
    if kind in MAX_SIDE and max(photo.size) > MAX_SIDE[kind]:
        raise InputError(f"{label}: {kind} holds at most {MAX_SIDE[kind]} pixels a side; save as .png")
    if photo.colour.dtype != np.uint8 and kind in ("PNG", "TIFF", "HEIF"):
        pixels, info = to_depth(photo.pixels, np.uint16), photo.info
        if pixels.shape[2] == 2:  # neither OpenCV nor Pillow handles 16-bit grey with alpha
            pixels, info = pixels.take([0, 0, 0, 1], axis=2), {**info, "icc_profile": None}
        return {"PNG": _deep_png, "TIFF": _deep_tiff, "HEIF": _deep_heic}[kind](pixels, info)

    alpha = None if photo.alpha is None else to_depth(photo.alpha, np.uint8)
    colour, info = to_depth(photo.colour, np.uint8), dict(photo.info)
    if kind == "WEBP" and photo.is_grey:  # WebP is always RGB, which a grey profile cannot describe
        colour = np.array(convert(Photo(colour).to_pil(), info.pop("icc_profile", None), None, "RGB", label))
    image = Photo(colour, alpha).to_pil()
    if kind == "JPEG" and alpha is not None:  # dropping alpha would reveal what it hides
        image, layer = Image.new(image.mode[:-1], image.size, "white"), image
        image.paste(layer, mask=layer)
    buffer = io.BytesIO()
    try:
        image.save(buffer, kind, **info, **OPTIONS.get(kind, {}))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{label}: {kind} cannot hold this ({' '.join(str(error).split())}); save as .png") from error
    return buffer.getvalue()


def _deep_png(pixels: np.ndarray, info: dict[str, Any]) -> bytes:
    """OpenCV writes the 16-bit pixels; the metadata goes in after the header."""
    bgr = pixels if pixels.shape[2] == 1 else pixels.take([2, 1, 0, 3][: pixels.shape[2]], axis=2)
    data, chunks, header_end = cv2.imencode(".png", bgr)[1].tobytes(), io.BytesIO(), 33
    if info.get("icc_profile"):
        PngImagePlugin.putchunk(chunks, b"iCCP", b"ICC Profile\0\0", zlib.compress(info["icc_profile"]))
    if "exif" in info:
        PngImagePlugin.putchunk(chunks, b"eXIf", info["exif"].removeprefix(b"Exif\0\0"))
    return data[:header_end] + chunks.getvalue() + data[header_end:]


def _deep_tiff(pixels: np.ndarray, info: dict[str, Any]) -> bytes:
    """An EXIF block is a TIFF without pixels: add the layout tags and one strip. OpenCV would lose the metadata."""
    height, width, channels = pixels.shape
    tags = Image.Exif()
    tags.load(info.get("exif", b""))
    tags.endian = "<"
    tags.update({Base.ImageWidth: width, Base.ImageLength: height, Base.RowsPerStrip: height, Base.Compression: 1})
    tags.update({Base.SamplesPerPixel: channels, Base.BitsPerSample: (16,) * channels})
    tags.update({Base.StripOffsets: 0, Base.StripByteCounts: pixels.nbytes})  # Pillow counts from the end of the tags
    tags[Base.PhotometricInterpretation] = 1 if channels == 1 else 2  # grey or RGB
    if channels == 4:
        tags[Base.ExtraSamples] = 2  # straight alpha
    if info.get("icc_profile"):
        tags[Base.InterColorProfile] = info["icc_profile"]
    return tags.tobytes().removeprefix(b"Exif\0\0") + pixels.astype("<u2", copy=False).tobytes()


def _deep_heic(pixels: np.ndarray, info: dict[str, Any]) -> bytes:
    mode, buffer = {1: "I;16", 3: "RGB;16", 4: "RGBA;16"}[pixels.shape[2]], io.BytesIO()
    metadata = {key: info[key] for key in ("icc_profile", "exif") if info.get(key)}
    heic_codec("output").encode(mode, pixels.shape[1::-1], pixels.tobytes(), buffer, **metadata, **OPTIONS["HEIF"])
    return buffer.getvalue()
