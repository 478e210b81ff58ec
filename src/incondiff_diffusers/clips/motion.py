"""Find the clip that a phone recorded around a photo: in its file, or beside it."""

import re
import struct
from pathlib import Path

from ..base.errors import InputError

_PHONE_PHOTOS = ".jpg", ".jpeg", ".heic", ".heif", ".hif", ".avif"
_DECLARED = re.compile(rb""":(MotionPhoto|MicroVideo)(=["']|>)1|Semantic(=["']|>)MotionPhoto|MotionPhoto_Data""")
_SHORTEST = 64
"""Fewer bytes than this were never a clip."""
_APPLE_PAIR = b"com.apple.quicktime.content.identifier"
_IDENTIFIER = re.compile(rb"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}")


def own_clip(photo: Path) -> bytes | Path | None:
    """The clip in a motion photo of Google's or Samsung's, or the file of an Apple Live Photo's.

    Each layout holds a whole MP4 after the picture: at the end, in an `mpvd` box, or in Samsung's trailer. The offsets
    that say where go stale when a program edits the metadata, so the MP4 is told by its own boxes.
    """
    if photo.suffix.lower() not in _PHONE_PHOTOS:
        return None
    data = photo.read_bytes()
    if not ((b"MotionPhoto" in data or b"MicroVideo" in data) and _DECLARED.search(data)):
        return _live_clip(photo, data)
    starts = [found.start() - 4 for found in re.finditer(b"ftyp", data) if found.start() > 4]
    # Samsung may add a short preview.
    clip = max((_movie_at(data, start) for start in starts), key=len, default=b"")
    if clip:
        return clip
    # In a JPEG, the clip follows the picture's end or the name of Samsung's field.
    has_trailer = data.startswith(b"\xff\xd8") and not re.search(b"\xff\xd9|MotionPhoto_Data", data[-_SHORTEST:])
    if starts or has_trailer or b"mpvd" in data:
        raise InputError("it is damaged or cut short")
    return None  # An editor dropped the clip, and kept the metadata.


def _movie_at(data: bytes, start: int) -> bytes:
    """The whole boxes that follow each other from `start`, if one of them is a movie's index."""
    end = start
    kinds = set()
    while len(header := data[end : end + 16].ljust(16, b"\0")) and header[4:8].isalnum():
        size, kind, long_size = struct.unpack(">I4sQ", header)
        size = {0: len(data) - end, 1: long_size}.get(size, size)
        if size < 8 or end + size > len(data):
            break
        kinds.add(kind)
        end += size
    return data[start:end] if {b"moov", b"mdat"} <= kinds else b""


def _live_clip(photo: Path, data: bytes) -> Path | None:
    """The MOV of the same name, unless both have Apple's identifier and it differs. Numbers recur after IMG_9999."""
    clip = next(filter(Path.is_file, map(photo.with_suffix, (".MOV", ".mov"))), None)
    if clip is None or b"Apple iOS\0" not in data:
        return clip
    with clip.open("rb") as file:
        movie = file.read(4 * len(data) + 2**24)  # A Live Photo's clip is about as large as its picture.
    is_other = _APPLE_PAIR in movie and not set(_IDENTIFIER.findall(movie)) & set(_IDENTIFIER.findall(data))
    return None if is_other else clip
