"""Files, PIL images, arrays and tensors to upright pixels."""

import os
import warnings
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base

from ..base.errors import TOO_LARGE, InputError, check_size, describe
from ..base.files import local
from .alpha import check_no_glow, to_straight
from .arrays import channels_last, is_array
from .colour import converted, profile_for, to_depth, white
from .deep import Deep, toned_like
from .exif import clean_exif, upright
from .extras import extras_of
from .formats import refuse_unread_format
from .iptc import iptc_of
from .light import light_of
from .pages import refuse_raw, skip_previews
from .photo import Photo
from .pixels import heic_codec, load_pixels
from .regions import fitted
from .sizes import with_size
from .spaces import colour_of
from .texts import clean_text, clean_xmp
from .tiff import TiffTags, check_samples, open_image, tags_of

if TYPE_CHECKING:
    import torch

ImageLike: TypeAlias = Union[Image.Image, Photo, str, os.PathLike, np.ndarray, "torch.Tensor"]

HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis")
OVERSHOOT = 0.2  # How far floats may lie below 0, as a share of their white. More lets a scale from -1 to 1 pass.
_BRIGHTEST_MEAN = 8  # An array of floats with a higher mean counts to 255. In HDR, only the highlights are that bright.
_HEADER = 2**20  # The bytes at the start of a file that are searched for colour tags which Pillow passes over.


def read_photo(source: ImageLike, name: str = "image") -> Photo:
    """Read one picture, keeping its depth, alpha, colour profile and metadata."""
    label = describe(source, name)
    pixels, info = decode(source, label)
    if pixels.dtype not in (np.uint8, np.uint16):
        _check_range(pixels, label, is_from_file=isinstance(source, str | os.PathLike | Photo))
        if pixels.dtype == bool:
            pixels = to_depth(pixels, np.uint8)
        pixels = pixels.astype(np.result_type(pixels, np.float32) if pixels.dtype.kind == "f" else np.uint8, copy=False)
    return Photo(*split_alpha(pixels), info)


class Context(NamedTuple):
    """A view in the developed colours of a photo."""

    rgb: np.ndarray
    """(H, W, 3) uint8."""
    transparent: np.ndarray | None
    """The pixels that are more than half transparent, if there are any."""
    deep: Deep | None


def read_context(source: ImageLike, photo: Photo, name: str = "context_image") -> Context:
    view = toned_like(read_photo(source, name), photo)
    pixels = view.developed[..., :1] if view.is_grey else view.developed
    rgb = converted(pixels, view.developed_profile, photo.developed_profile, photo.is_grey, describe(source, name))
    transparent = None if view.alpha is None else view.alpha < white(view.alpha.dtype) / 2
    is_opaque = transparent is None or not transparent.any()
    return Context(rgb, None if is_opaque else transparent, Deep.of_view(view, photo))


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (pixels[..., :-1], pixels[..., -1]) if pixels.shape[2] in (2, 4) else (pixels, None)


def decode(source: Any, label: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Upright (H, W, C) pixels, grey or RGB with an optional alpha, and the metadata worth keeping."""
    if isinstance(source, Photo):
        return source.pixels, source.info
    if is_array(source):
        return channels_last(source, label), {}
    if not isinstance(source, Image.Image | str | os.PathLike):
        raise InputError(f"{label} is of type {type(source).__name__}; pass a PIL image, a path, an array or a tensor")
    header = b""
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
            return _decode_image(open_image(file), file, header, label)
    except InputError:
        raise
    except FileNotFoundError as error:
        fix = "download it first" if "://" in str(source) else "check the path"
        raise InputError(f"{label} does not exist as a file; {fix}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{label} is {TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        refuse_unread_format(header, label)
        raise InputError(f"{label} is damaged or not in a known picture format; export it as PNG or JPEG") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # each decoder has its own
        if isinstance(error, OSError) and error.filename:
            fix = "pass a picture file you can read"
            raise InputError(f"{label} cannot be opened ({error.strerror}); {fix}") from error
        refuse_unread_format(header, label)
        cause = " ".join(str(error).split())
        raise InputError(f"{label} is truncated or damaged ({cause}); copy or export it again") from error


def _check_range(pixels: np.ndarray, label: str, is_from_file: bool) -> None:
    """Refuse values that do not show which of them is white."""
    low = pixels.min()
    high = pixels.max()
    is_float = pixels.dtype.kind == "f"
    is_too_high = high > 255
    if is_float:
        is_too_high = not is_from_file and high > _BRIGHTEST_MEAN and pixels.mean() > _BRIGHTEST_MEAN
    if is_too_high or low < (-OVERSHOOT * max(high, 1) if is_float else 0):
        numbers = "floats" if is_float else "integers"
        raise InputError(
            f"{label} has {numbers} from {low:g} to {high:g}, so its black and white are not known; "
            "rescale it to floats with black at 0 and white at 1, "
            "or to unsigned integers of 8 or 16 bits (uint8 or uint16)"
        )


def _header_of(image: Any) -> bytes:
    """The start of a PIL image's file, if it may hold colour tags that Pillow passes over."""
    if image.format not in ("PNG", "AVIF") or not Path(name := getattr(image, "filename", "")).is_file():
        return b""
    with Path(name).open("rb") as file:
        return file.read(_HEADER)


def _decode_image(image: Any, file: IO[bytes] | None, header: bytes, label: str) -> tuple[np.ndarray, dict[str, Any]]:
    skip_previews(image, label)
    check_size(image.width, image.height, label)
    check_samples(image, label)
    if getattr(image, "tile", None) and image.fp is None:
        raise InputError(f"{label} was closed before its pixels were read; pass the path, or call .load() while open")
    turned_on_loading = tags_of(image).get(Base.Orientation) or image.info.get("original_orientation")
    pixels, is_premultiplied = load_pixels(image, file, header, label)
    exif = image.getexif()  # Loading has cleared the orientation of a TIFF or HEIC.
    orientation = None if isinstance(image, TiffTags) else exif.get(Base.Orientation)
    pixels = np.ascontiguousarray(upright(channels_last(pixels, label), orientation))
    if is_premultiplied:
        if image.format != "HEIF":  # Its compression leaves colour a little above alpha.
            check_no_glow(pixels, label)
        pixels = to_straight(pixels)

    height, width, channels = pixels.shape
    info = {
        "icc_profile": profile_for(b"GRAY" if channels < 3 else b"RGB", image.info.get("icc_profile")),
        "exif": clean_exif(exif, label),
        "dpi": image.info.get("dpi") if min(image.info.get("dpi", [0])) > 1 else None,
        "xmp": fitted(clean_xmp(image.info.get("xmp"), label), (width, height), turned_on_loading or orientation),
        "iptc": iptc_of(image, label),
        "extras": extras_of(image, file, header, label),
        "text": clean_text(getattr(image, "text", None) or image.info.get("text", {})),
        "light": light_of(image, header),
        "jpeg": _compression(image, orientation in (5, 6, 7, 8)),
        "premultiplied": is_premultiplied or image.info.get("premultiplied"),
    } | colour_of(image, header, channels < 3, label)
    return pixels, {key: value for key, value in with_size(info, (width, height)).items() if value}


def _compression(image: Any, is_transposed: bool) -> dict[str, Any] | None:
    """How a JPEG was compressed. Saving it the same way loses least, and gives a file of its size."""
    if not hasattr(image, "quantization") or image.mode == "CMYK":
        return image.info.get("jpeg")
    tables = [np.reshape(image.quantization[key], (8, 8)) for key in dict.fromkeys(own[3] for own in image.layer)]
    flat = [(table.T if is_transposed else table).ravel().tolist() for table in tables]
    subsampling = JpegImagePlugin.get_sampling(image)
    return {"qtables": flat, "subsampling": subsampling, "progressive": "progressive" in image.info, "optimize": True}
