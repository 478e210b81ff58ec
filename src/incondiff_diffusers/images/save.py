"""Writing a photo: the whole file or nothing."""

import io
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base

from ..base.errors import InputError, describe
from ..base.files import check_file, local, staged
from ..base.warnings import DroppedDataWarning
from .alpha import to_premultiplied
from .colour import convert, fits, is_in_range, to_depth
from .curves import srgb_light
from .exif import load_exif, with_texts
from .extras import without_extras
from .iptc import exif_with_iptc, jpeg_segment, xmp_with_iptc
from .layer_files import check_layers_output, write_layers
from .layered import LayeredPhoto
from .light import heic_options, png_chunks
from .pages import count_pages
from .photo import Photo
from .pixels import heic_codec
from .spaces import HDR, build_profile
from .tiff import FLOAT, PREMULTIPLIED, STRAIGHT

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF"}
FORMATS |= {".heic": "HEIF", ".heif": "HEIF"}
OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 2},  # For a photo, the usual 6 takes four times as long and saves 2%.
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "HEIF": {"quality": 95, "chroma": 444},
}
MAX_SIDE = {"JPEG": 65500, "WEBP": 16383}
_ROUNDED_TO: dict[str, Any] = {"JPEG": np.uint8, "PNG": np.uint16}
"""The formats that take a deeper photo, and the depth that they give it."""
_PNG_HEADER = 33  # The bytes of the signature and the IHDR chunk.


def check_output(path: str | os.PathLike, *, inputs: Iterable = (), force: bool = False) -> None:
    """Refuse, before any work, a path that `save_photo` could not or should not write."""
    check_file(path, FORMATS, inputs, force)
    if _kind(path) == "HEIF":
        heic_codec(describe(path, "output"))
    if local(path).exists() and (pages := count_pages(local(path))) > 1:
        raise InputError(f"{describe(path, 'output')} holds {pages} pictures, which would be lost; choose another name")


def check_format(photo: Photo, path: str | os.PathLike, size: tuple[int, int] | None = None) -> None:
    """Refuse, before any work, a format that cannot hold this photo, or the `size` that it is going to have."""
    kind = _kind(path)
    label = describe(path, "output")
    _check_size(size or photo.size, kind, label)
    _check_values(photo, kind, label)
    _encode(Photo(photo.colour[:16, :16], None, photo.info), kind, label)
    if kind in _ROUNDED_TO and not fits(photo.colour, _ROUNDED_TO[kind]):
        bits = np.iinfo(_ROUNDED_TO[kind]).bits
        message = f"{label}: {kind} holds {bits} bits, so the whole photo is rounded to them; .tif keeps every bit"
        warnings.warn(message, DroppedDataWarning, stacklevel=2)


def save_photo(photo: Photo, path: str | os.PathLike, *, force: bool = False) -> None:
    """Write `photo` in the format of the extension, with the profile, metadata, alpha and depth that it can hold."""
    save_photos({path: photo}, force=force)


def save_layers(layers: LayeredPhoto, path: str | os.PathLike, *, force: bool = False) -> None:
    """Write a PSD, PSB or TIFF file, with the depth and the profile of the result."""
    if not isinstance(layers, LayeredPhoto):
        raise InputError("`layers` must be one entry of a result's `layers`, which `return_layers=True` asks for.")
    save_photos({path: layers}, force=force)


def save_photos(photos: Mapping[Any, Photo | LayeredPhoto], *, force: bool = False) -> None:
    """Write each photo to its path, in the format of the extension. No file appears until all are on the disk."""

    def check(path: str | os.PathLike) -> None:
        (check_layers_output if isinstance(photos[path], LayeredPhoto) else check_output)(path, force=force)

    for path in photos:
        check(path)
    try:
        with staged(*photos, check=check) as temporaries:
            for (path, photo), temporary in zip(photos.items(), temporaries, strict=True):
                with temporary.open("wb") as file:
                    if isinstance(photo, LayeredPhoto):
                        write_layers(photo, path, file)
                    else:
                        bare = replace(photo, info=without_extras(photo.info))
                        file.write(_encode(bare, _kind(path), describe(path, "output")))
    except OSError as error:
        label = " and ".join(describe(path, "output") for path in photos)
        raise InputError(f"{label} was not written ({error.strerror}); free some space or save elsewhere") from error


def _kind(path: str | os.PathLike) -> str:
    return FORMATS[Path(path).suffix.lower()]


def _check_size(size: tuple[int, int], kind: str, label: str) -> None:
    if kind in MAX_SIDE and max(size) > MAX_SIDE[kind]:
        raise InputError(f"{label}: {kind} holds at most {MAX_SIDE[kind]} pixels a side; save as .png")


def _check_values(photo: Photo, kind: str, label: str) -> None:
    """Refuse a format that would cut the photo's values. JPEG is chosen in the knowledge that it changes them all."""
    planes = [photo.colour] if photo.alpha is None else [photo.colour, photo.alpha]
    if kind not in ("TIFF", "JPEG") and not all(map(is_in_range, planes)):
        raise InputError(f"{label}: {kind} cannot hold the photo's values outside [0, 1]; save as .tif")
    if kind == "WEBP" and not all(fits(plane, np.uint8) for plane in planes):
        raise InputError(f"{label}: WebP holds 8 bits, and the photo has more; save as .png or .tif")


def _encode(photo: Photo, kind: str, label: str) -> bytes:
    _check_size(photo.size, kind, label)
    if (curve := HDR.get(photo.info.get("cicp", (0, 0))[1])) and kind not in ("PNG", "HEIF"):
        raise InputError(f"{label}: {kind} cannot hold the photo's HDR colour ({curve}); save as .png or .heic")
    _check_values(photo, kind, label)
    is_deep = photo.colour.dtype != np.uint8 and kind in ("PNG", "TIFF", "HEIF")
    is_premultiplied = kind == "TIFF" and photo.alpha is not None and photo.info.get("premultiplied", False)
    # WebP is always RGB, and grey with alpha is widely read only with 8 bits and straight alpha.
    if photo.is_grey and (kind == "WEBP" or is_premultiplied or (is_deep and photo.alpha is not None)):
        photo = _as_rgb(photo, label)
    options = _options(photo.info, kind)
    if kind == "TIFF" and (is_deep or is_premultiplied):
        data = _whole_tiff(photo.pixels, is_premultiplied, options)
    elif is_deep:
        write = _deep_png if kind == "PNG" else _deep_heic
        data = write(to_depth(photo.pixels, np.uint16), options)
    else:
        data = _with_8_bits(photo, kind, options, label)
    if kind == "PNG" and (light := photo.info.get("light")):  # Pillow passes over chunks that it does not know.
        return data[:_PNG_HEADER] + png_chunks(light) + data[_PNG_HEADER:]
    return data


def _with_8_bits(photo: Photo, kind: str, options: dict[str, Any], label: str) -> bytes:
    alpha = None if photo.alpha is None else to_depth(photo.alpha, np.uint8)
    image = Photo(to_depth(photo.colour, np.uint8), alpha).to_pil()
    if kind == "JPEG" and alpha is not None:  # dropping alpha would reveal what it hides
        image, layer = Image.new(image.mode[:-1], image.size, "white"), image
        image.paste(layer, mask=layer)
    buffer = io.BytesIO()
    try:
        image.save(buffer, kind, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{label}: {kind} cannot hold this ({' '.join(str(error).split())}); save as .png") from error
    return buffer.getvalue()


def _as_rgb(photo: Photo, label: str) -> Photo:
    """A grey photo in three channels, with a profile that gives them the same tones."""
    if profile := photo.info.get("icc_profile"):
        ramp = convert(Image.fromarray(np.arange(256, dtype=np.uint8)[None]), profile, None, "RGB", label)
        profile = build_profile(srgb_light(np.asarray(ramp)[0, :, 1] / 255))
    return Photo(photo.colour.repeat(3, 2), photo.alpha, photo.info | {"icc_profile": profile})


def _options(info: dict[str, Any], kind: str) -> dict[str, Any]:
    """A photo's `info` as the writer of a format takes it."""
    options = {key: info[key] for key in ("icc_profile", "exif", "xmp", "dpi") if info.get(key)}
    options |= info.get("jpeg", OPTIONS[kind]) if kind == "JPEG" else OPTIONS.get(kind, {})
    if iptc := info.get("iptc"):
        if kind == "JPEG" and (segment := jpeg_segment(iptc)):
            options["extra"] = segment
        else:
            options["xmp"] = xmp_with_iptc(options.get("xmp"), iptc)
            if not iptc.is_unicode:
                options["exif"] = exif_with_iptc(options.get("exif"), iptc)
    text = info.get("text", {})
    codes = info.get("cicp")
    if kind == "PNG":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        for key, value in text.items():
            chunks.add_text(key, value)
        if "xmp" in options:
            chunks.add_itxt("XML:com.adobe.xmp", options["xmp"])
        if codes:
            chunks.add(b"cICP", bytes([*codes, 0, 1]))
    elif text or (kind == "TIFF" and "xmp" in options):
        options["exif"] = with_texts(options.get("exif", b""), text, options.get("xmp") if kind == "TIFF" else None)
    if kind == "HEIF":
        options |= heic_options(info.get("light", {}))
    if kind == "HEIF" and codes:
        options.pop("icc_profile", None)
        options |= {"color_primaries": codes[0], "transfer_characteristics": codes[1]}
        options |= {"matrix_coefficients": 6, "full_range_flag": 1}  # BT.601 at full range, as in a JPEG.
    return options


def _deep_png(pixels: np.ndarray, options: dict[str, Any]) -> bytes:
    """OpenCV writes the 16-bit pixels. The metadata that Pillow writes for a stand-in goes in after the header."""
    bgr = pixels if pixels.shape[2] == 1 else pixels.take([2, 1, 0, 3][: pixels.shape[2]], axis=2)
    data, stand_in = cv2.imencode(".png", bgr)[1].tobytes(), io.BytesIO()
    Image.new("L", (1, 1)).save(stand_in, "PNG", **options)
    return data[:_PNG_HEADER] + stand_in.getvalue()[_PNG_HEADER:].rpartition(b"IDAT")[0][:-4] + data[_PNG_HEADER:]


def _whole_tiff(pixels: np.ndarray, is_premultiplied: bool, info: dict[str, Any]) -> bytes:
    """An EXIF block is a TIFF without pixels: add the layout tags and one strip.

    OpenCV would lose all metadata, and tifffile the EXIF and GPS directories.
    """
    if pixels.dtype.kind == "f" and fits(pixels, np.uint16):  # More programs read those.
        pixels = to_depth(pixels, np.uint16)
    if is_premultiplied:
        pixels = to_premultiplied(pixels)
    height, width, channels = pixels.shape
    tags = load_exif(info.get("exif"))
    tags.endian = "<"
    tags.update({Base.ImageWidth: width, Base.ImageLength: height, Base.RowsPerStrip: height, Base.Compression: 1})
    tags.update({Base.SamplesPerPixel: channels, Base.BitsPerSample: (8 * pixels.itemsize,) * channels})
    tags.update({Base.StripOffsets: 0, Base.StripByteCounts: pixels.nbytes})  # Pillow counts from the end of the tags
    tags[Base.PhotometricInterpretation] = 1 if channels == 1 else 2  # grey or RGB
    if channels == 4:
        tags[Base.ExtraSamples] = PREMULTIPLIED if is_premultiplied else STRAIGHT
    if pixels.dtype.kind == "f":
        tags[Base.SampleFormat] = (FLOAT,) * channels
    if "dpi" in info:
        tags.update({Base.XResolution: info["dpi"][0], Base.YResolution: info["dpi"][1], Base.ResolutionUnit: 2})
    if info.get("icc_profile"):
        tags[Base.InterColorProfile] = info["icc_profile"]
    strip = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
    return tags.tobytes().removeprefix(b"Exif\0\0") + strip


def _deep_heic(pixels: np.ndarray, info: dict[str, Any]) -> bytes:
    mode, buffer = {1: "I;16", 3: "RGB;16", 4: "RGBA;16"}[pixels.shape[2]], io.BytesIO()
    heic_codec("output").encode(mode, pixels.shape[1::-1], pixels.tobytes(), buffer, **info)
    return buffer.getvalue()
