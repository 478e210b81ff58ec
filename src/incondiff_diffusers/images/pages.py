"""Files that hold more than one picture: camera raw, previews and pages."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence
from PIL.ExifTags import Base

from ..base.errors import InputError
from .tiff import open_image, tags_of

RAW = {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mos", ".mrw", ".nef", ".nrw", ".orf"}
RAW |= {".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
_EXPORT = "develop it in your raw converter, and export it as a 16-bit TIFF or a JPEG"


def refuse_raw(name: str, header: bytes, label: str) -> None:
    """Refuse a camera raw file, of which Pillow would read only the small preview."""
    has_raw_header = header[8:11] == b"CR\2" or header[4:12] == b"ftypcrx " or header[:8] == b"FUJIFILM"
    if has_raw_header or Path(name).suffix.lower() in RAW:
        raise InputError(f"{label} is a camera raw file; {_EXPORT}")


def skip_previews(image: Any, label: str) -> None:
    """Move on to the first page that is not marked as a reduced copy."""
    if Base.DNGVersion in tags_of(image):
        raise InputError(f"{label} is a camera raw file; {_EXPORT}")
    while _is_preview(image):
        if image.fp is None or image.tell() + 1 >= image.n_frames:
            raise InputError(f"{label} shows only a {image.width}x{image.height} preview, as raw files do; {_EXPORT}")
        image.seek(image.tell() + 1)


def count_pages(path: Path) -> int:
    """The number of pictures in an existing file, without its previews. A JPEG's further pictures count as previews."""
    with suppress(OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError), path.open("rb") as file:
        image = open_image(file)
        if image.format != "TIFF":
            return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        return sum(not _is_preview(page) for page in ImageSequence.Iterator(image))
    return 1


def _is_preview(image: Any) -> bool:
    tags = tags_of(image)
    return bool(tags.get(Base.NewSubfileType, 0) & 1) or tags.get(Base.SubfileType) == 2
