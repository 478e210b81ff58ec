"""Where a clip was shot, in the `©xyz` box of MP4 and MOV files, which is where phones write it.

FFmpeg writes that box only into a MOV file that has none of a phone's other tags, and otherwise 3GPP's `loci`. It is
given a blank place name for `loci`, and the bytes of that name then become the box, so nothing else in the file moves.
"""

import mmap
import struct
from collections.abc import Mapping
from pathlib import Path

_KEYS = "com.apple.quicktime.location.iso6709", "location"
_PLACE_NAME = 14
"""The offset of the place name in a `loci` box."""


def location_in(tags: Mapping[str, str]) -> str | None:
    """The ISO 6709 position among a clip's tags, such as +48.8577+002.2950/. Matroska has the keys in capitals."""
    lower = {key.lower(): value for key, value in tags.items()}
    return next((f"{lower[key].partition('/')[0]}/" for key in _KEYS if key in lower), None)


def with_room(location: str) -> str:
    """The value of the `location` tag that makes FFmpeg leave room for `add_box`."""
    return location + " " * len(_box(location))


def add_box(path: Path, location: str) -> None:
    """Put the `©xyz` box into a finished file that was tagged by `with_room`."""
    box = _box(location)
    with path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as data:
        blank = data.find(b" " * len(box) + b"\0", max(data.find(b"loci\0\0\0\0"), 0))
        start = blank - _PLACE_NAME
        if blank < _PLACE_NAME or data[start + 4 : start + 8] != b"loci":  # FFmpeg could not read the position.
            return
        end = start + int.from_bytes(data[start : start + 4])
        loci = data[start + 4 : blank] + data[blank + len(box) : end]
        data[start:end] = struct.pack(">I", 4 + len(loci)) + loci + box


def _box(location: str) -> bytes:
    text, english = location.encode(), 0x15C7
    return struct.pack(">I4sHH", 12 + len(text), b"\xa9xyz", len(text), english) + text
