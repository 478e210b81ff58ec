"""TIFFs whose samples Pillow cannot read, or would change."""

from typing import IO, Any

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base

from ..base.errors import InputError

# The kinds of alpha in the tag ExtraSamples.
PREMULTIPLIED = 1
STRAIGHT = 2
# The kinds of number in the tag SampleFormat.
UNSIGNED = 1
SIGNED = 2
FLOAT = 3
_NUMBERS = {UNSIGNED: "unsigned integers", SIGNED: "signed integers", FLOAT: "floats"}
_UNITS_IN_AN_INCH = {2: 1, 3: 2.54}


class TiffTags(TiffImagePlugin.TiffImageFile):
    """The pages, size and metadata of a TIFF that Pillow has no mode for. It has no pixels."""

    def _setup(self) -> None:
        tags = self.tag_v2
        if Base.ImageWidth not in tags or Base.ImageLength not in tags:
            raise SyntaxError("it has no size")
        self._mode = "RGB"
        self._size = tags[Base.ImageWidth], tags[Base.ImageLength]
        self.info["icc_profile"] = tags.get(Base.InterColorProfile)
        if units := _UNITS_IN_AN_INCH.get(tags.get(Base.ResolutionUnit, 2)):
            self.info["dpi"] = tuple(units * tags.get(tag, 0) for tag in (Base.XResolution, Base.YResolution))

    def load(self) -> None:
        pass


def open_image(file: IO[bytes]) -> Any:
    """A Pillow image, or only the tags of a TIFF that Pillow does not open."""
    try:
        return Image.open(file)
    except UnidentifiedImageError as unknown:
        file.seek(0)
        try:
            return TiffTags(file)
        except SyntaxError:
            raise unknown from None


def tags_of(image: Any) -> Any:
    """A TIFF's tags, and none for other images."""
    return getattr(image, "tag_v2", {})


def bits_of(tags: Any) -> int:
    return max(tags.get(Base.BitsPerSample, (1,)))


def stays_premultiplied(image: Any) -> bool:
    """Whether `load_as_stored` gives premultiplied colour. Pillow divides compressed planes by alpha in any case."""
    tags = tags_of(image)
    has_compressed_planes = tags.get(Base.PlanarConfiguration) == 2 and tags.get(Base.Compression, 1) != 1
    return tags.get(Base.ExtraSamples, ())[:1] == (PREMULTIPLIED,) and not has_compressed_planes


def load_as_stored(image: Any) -> None:
    """Load premultiplied colour without Pillow's division by alpha, which rounds down and cannot be undone."""
    if image.mode == "RGBA":
        image.tile = [tile._replace(args=(tile.args[0].replace("a", "A"), *tile.args[1:])) for tile in image.tile]
    image.load()


def check_samples(image: Any, label: str) -> None:
    """Refuse a TIFF that neither Pillow nor OpenCV reads whole."""
    tags = tags_of(image)
    channels = tags.get(Base.SamplesPerPixel, 1)
    bits = bits_of(tags)
    if tags.get(Base.PlanarConfiguration) == 2 and channels > 1 and bits > 8:
        raise InputError(
            f"{label} is a {bits}-bit TIFF stored per channel, which is not supported; export it interleaved"
        )
    if not isinstance(image, TiffTags):
        return
    is_grey_or_rgb = (tags.get(Base.PhotometricInterpretation), channels) in ((1, 1), (2, 3), (2, 4))
    if not (is_grey_or_rgb and _number_kind(tags) == FLOAT and bits in (32, 64)):
        numbers = _NUMBERS.get(_number_kind(tags), "numbers of another kind")
        raise InputError(
            f"{label} is a TIFF with {channels} channel{'s' * (channels > 1)} of {bits}-bit {numbers}, "
            "which is not supported; export it as RGB with 16-bit unsigned integers or 32-bit floats"
        )


def with_stored_sign(pixels: np.ndarray, tags: Any) -> np.ndarray:
    """The integers as the file means them. Pillow takes all of 8 bits as unsigned, and all of 32 bits as signed."""
    if tags and pixels.dtype == np.int32 and _number_kind(tags) == UNSIGNED:
        return pixels.view(np.uint32)
    if pixels.dtype == np.uint8 and _number_kind(tags) == SIGNED:
        return pixels.view(np.int8)
    return pixels


def _number_kind(tags: Any) -> int:
    return tags.get(Base.SampleFormat, (UNSIGNED,))[0]
