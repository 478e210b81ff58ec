"""Files, PIL images, arrays and tensors to upright pixels."""

import io
import os
import warnings
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base

from ..base import require
from ..base.errors import TOO_LARGE, InputError, check_size, describe
from ..base.files import local
from .arrays import channels_last, is_array
from .colour import convert, profile_for, to_depth, to_image, white
from .exif import clean_exif, upright
from .extras import extras_of
from .iptc import iptc_of
from .light import light_of
from .pages import refuse_raw, skip_previews
from .photo import Photo
from .regions import fitted
from .spaces import colour_of
from .texts import clean_text, clean_xmp

if TYPE_CHECKING:
    import torch

ImageLike: TypeAlias = Union[Image.Image, Photo, str, os.PathLike, np.ndarray, "torch.Tensor"]

HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis")
OVERSHOOT = 0.2  # How far floats may lie outside [0, 1], as after bicubic resizing. More lets a wrong scale pass.
_STRIP = 2**16  # The pixels that are copied out of a PIL image at once. More would not stay in the cache.
_HEADER = 2**20  # The bytes at the start of a file that are searched for colour tags which Pillow passes over.


def read_photo(source: ImageLike, name: str = "image") -> Photo:
    """Read one picture, keeping its depth, alpha, colour profile and metadata."""
    label = describe(source, name)
    pixels, info = decode(source, label)
    if pixels.dtype not in (np.uint8, np.uint16):
        low, high, is_float = pixels.min(), pixels.max(), pixels.dtype.kind == "f"
        if low < -OVERSHOOT or high > (1 + OVERSHOOT if is_float else 255):
            raise InputError(
                f"{label} has {pixels.dtype} values from {low:g} to {high:g}; "
                "rescale to floats in [0, 1], or pass uint8 or uint16"
            )
        if pixels.dtype == bool:
            pixels = to_depth(pixels, np.uint8)
        pixels = pixels.astype(np.result_type(pixels, np.float32) if is_float else np.uint8, copy=False)
    return Photo(*split_alpha(pixels), info)


def read_context(source: ImageLike, photo: Photo, name: str = "context_image") -> tuple[np.ndarray, np.ndarray | None]:
    """(H, W, 3) uint8 in the colour space of `photo`, and the pixels that are more than half transparent, if any."""
    context = read_photo(source, name)
    profiles = context.info.get("icc_profile"), photo.info.get("icc_profile")
    if profiles[0] != profiles[1] or (photo.is_grey and not context.is_grey):
        image = to_image(to_depth(context.colour, np.uint8))
        image = convert(image, *profiles, "L" if photo.is_grey else "RGB", describe(source, name))
        rgb = np.array(image.convert("RGB"))
    else:
        rgb = context.rgb
    if context.alpha is None:
        return rgb, None
    transparent = context.alpha < white(context.alpha.dtype) / 2
    return rgb, transparent if transparent.any() else None


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (pixels[..., :-1], pixels[..., -1]) if pixels.shape[2] in (2, 4) else (pixels, None)


def heic_codec(label: str) -> ModuleType:
    """pillow-heif, registered with Pillow."""
    require("pillow_heif", "heic", f"{label} is HEIC, which")
    import pillow_heif

    pillow_heif.register_heif_opener()
    return pillow_heif


def decode(source: Any, label: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Upright (H, W, C) pixels, grey or RGB with an optional alpha, and the metadata worth keeping."""
    if isinstance(source, Photo):
        return source.pixels, source.info
    if is_array(source):
        return channels_last(source, label), {}
    if not isinstance(source, Image.Image | str | os.PathLike):
        raise InputError(f"{label} is of type {type(source).__name__}; pass a PIL image, a path, an array or a tensor")
    try:
        if isinstance(source, Image.Image):
            return _decode_image(source, None, _header_of(source), label)
        with local(source).open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Pillow warns below our limit
            header = file.read(_HEADER)
            file.seek(0)
            refuse_raw(os.fspath(source), header, label)
            if header[4:12] in HEIC_BRANDS or (header[4:12] == b"ftypmif1" and b"avif" not in header[:32]):
                heic_codec(label)
            return _decode_image(Image.open(file), file, header, label)
    except InputError:
        raise
    except FileNotFoundError as error:
        fix = "download it first" if "://" in str(source) else "check the path"
        raise InputError(f"{label} does not exist as a file; {fix}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{label} is {TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{label} is damaged or not in a known picture format; export it as PNG or JPEG") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # each decoder has its own
        if isinstance(error, OSError) and error.filename:
            fix = "pass a picture file you can read"
            raise InputError(f"{label} cannot be opened ({error.strerror}); {fix}") from error
        cause = " ".join(str(error).split())
        raise InputError(f"{label} is truncated or damaged ({cause}); copy or export it again") from error


def _to_array(image: Image.Image) -> np.ndarray:
    """(H, W, C) uint8. `np.array` would make three whole copies; those of a strip stay in the cache."""
    pixels = np.empty((image.height, image.width, len(image.mode)), np.uint8)
    rows = 1 + _STRIP // image.width
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.atleast_3d(np.asarray(strip))
    return pixels


def _header_of(image: Any) -> bytes:
    """The start of a PIL image's file, if it may hold colour tags that Pillow passes over."""
    if image.format not in ("PNG", "AVIF") or not Path(name := getattr(image, "filename", "")).is_file():
        return b""
    with Path(name).open("rb") as file:
        return file.read(_HEADER)


def _decode_image(
    image: Any, file: io.BufferedReader | None, header: bytes, label: str
) -> tuple[np.ndarray, dict[str, Any]]:
    skip_previews(image, label)
    check_size(image.width, image.height, label)
    raw_mode = str(image.tile[0].args) if file and image.format in ("PNG", "PPM", "TIFF") else ""
    tags = getattr(image, "tag_v2", {})
    is_deep = (";16" in raw_mode or "65535" in raw_mode) and image.mode in ("RGB", "RGBA")
    if is_deep and tags and image.tell():
        raise InputError(f"{label} starts with a preview, and its 16-bit picture cannot be read; export it without one")
    if tags.get(Base.PlanarConfiguration) == 2 and tags.get(Base.BitsPerSample, ())[:2] == (16, 16):
        raise InputError(f"{label} is a 16-bit TIFF stored per channel, which is not supported; export it interleaved")
    if getattr(image, "tile", None) and image.fp is None:
        raise InputError(f"{label} was closed before its pixels were read; pass the path, or call .load() while open")
    turned_on_loading = tags.get(Base.Orientation) or image.info.get("original_orientation")
    iptc = iptc_of(image, label)
    image.load()  # this turns a TIFF or HEIC upright and clears its tag
    exif, profile = image.getexif(), image.info.get("icc_profile")

    # Pillow cuts colour to 8 bits, so deeper files are decoded again.
    if file and image.format == "HEIF" and image.info["bit_depth"] > 8:
        file.seek(0)
        pixels = np.array(heic_codec(label).open_heif(file, convert_hdr_to_8bit=False))
    elif file and is_deep:
        file.seek(0)
        deep: Any = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if deep is None:
            raise ValueError("its 16-bit data cannot be decoded")
        channels = 4 if image.has_transparency_data else 3
        pixels = deep.take([0, 3] if raw_mode.startswith("LA") else [2, 1, 0, 3][:channels], axis=2)
    elif image.mode == "CMYK":
        pixels = np.array(convert(image, profile_for(b"CMYK", profile), None, "RGB", label))
    elif image.mode.startswith("I"):
        pixels = np.array(image).clip(0, 65535).astype(np.uint16)
    elif image.mode == "F":
        pixels = np.array(image)
    else:
        mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
        pixels = _to_array(image if image.mode == mode else image.convert(mode))

    if tags.get(Base.PhotometricInterpretation) == 0 and image.mode[0] in "IF":  # Pillow inverts only 8 bits and fewer.
        pixels = white(pixels.dtype) - pixels
    pixels = np.ascontiguousarray(upright(channels_last(pixels, label), exif.get(Base.Orientation)))
    orientation = turned_on_loading or exif.get(Base.Orientation)
    info = {
        "icc_profile": profile_for(b"GRAY" if pixels.shape[2] < 3 else b"RGB", profile),
        "exif": clean_exif(exif, label),
        "dpi": image.info.get("dpi") if min(image.info.get("dpi", [0])) > 1 else None,
        "xmp": fitted(clean_xmp(image.info.get("xmp"), label), (pixels.shape[1], len(pixels)), orientation),
        "iptc": iptc,
        "extras": extras_of(image, file, header, label),
        "text": clean_text(getattr(image, "text", None) or image.info.get("text", {})),
        "light": light_of(image, header),
        "jpeg": _compression(image, exif.get(Base.Orientation) in (5, 6, 7, 8)),
    } | colour_of(image, header, pixels.shape[2] < 3, label)
    return pixels, {key: value for key, value in info.items() if value}


def _compression(image: Any, is_transposed: bool) -> dict[str, Any] | None:
    """How a JPEG was compressed. Saving it the same way loses least, and gives a file of its size."""
    if not hasattr(image, "quantization") or image.mode == "CMYK":
        return image.info.get("jpeg")
    tables = [np.reshape(image.quantization[key], (8, 8)) for key in dict.fromkeys(own[3] for own in image.layer)]
    flat = [(table.T if is_transposed else table).ravel().tolist() for table in tables]
    subsampling = JpegImagePlugin.get_sampling(image)
    return {"qtables": flat, "subsampling": subsampling, "progressive": "progressive" in image.info, "optimize": True}
