"""Whether an MKV or WebM file is whole. FFmpeg takes a break for the end, and reports nothing."""

import os
from pathlib import Path
from typing import BinaryIO

_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675


def is_whole(path: Path) -> bool:
    """Whether the file's elements follow each other up to the end that it declares, or else up to its last byte."""
    with path.open("rb") as file:
        file_size = end = path.stat().st_size
        while file.tell() < end:
            try:
                kind, size = _read_header(file)
            except EOFError:
                return False
            if kind == _SEGMENT and size is not None:
                end = file.tell() + size
            elif kind not in (_SEGMENT, _CLUSTER):  # Those two are entered, since they need not know their size.
                file.seek(size or 0, os.SEEK_CUR)
        return file.tell() <= file_size


def _read_header(file: BinaryIO) -> tuple[int, int | None]:
    """An element's ID, and the size of its content if that is known (RFC 8794, sections 5 and 6)."""
    kind = _read_number(file)
    marked_size = _read_number(file)
    marker = 1 << (marked_size.bit_length() - 1)
    size = marked_size - marker
    return kind, None if size == marker - 1 else size


def _read_number(file: BinaryIO) -> int:
    """A number whose first set bit, which is left in place, marks how many bytes it has."""
    first = file.read(1)
    if first in (b"", b"\0"):  # An unfinished download can have its full size, and end in zeros.
        raise EOFError
    count = 8 - first[0].bit_length()
    rest = file.read(count)
    if len(rest) < count:
        raise EOFError
    return int.from_bytes(first + rest)
