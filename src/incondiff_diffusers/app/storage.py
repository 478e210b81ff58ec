"""The private folder that holds uploads and results."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..base import InputError
from ..images import Photo, read_photo, save_photo

MAX_UPLOAD_MB = 200
MAX_FOLDER_BYTES = 2 * 2**30
BLOCK = 4096  # What even an empty file costs.


def read_upload(path: str, role: str) -> Photo:
    """Read an uploaded file. A refusal gives its name, and not where the server keeps it."""
    name = Path(path).name
    if not Path(path).exists():
        raise InputError(f"{role} {name!r} was deleted to make room for newer uploads; drop it in again")
    try:
        return read_photo(path, role)
    except InputError as error:
        raise InputError(str(error).replace(repr(path), repr(name))) from error


def store(folder: Path, photo: Photo, name: str) -> str:
    """Save under an address of its own, which no browser has cached."""
    path = Path(tempfile.mkdtemp(dir=folder), name)
    try:
        save_photo(photo, path)
    except InputError as error:
        raise InputError(str(error).replace(repr(str(path)), repr(name))) from error
    return str(path)


def prune(folder: Path, in_use: Iterable[str], limit: int = MAX_FOLDER_BYTES) -> None:
    """Delete the oldest files that are not in use until the folder holds at most `limit` bytes."""
    kept, files = set(map(Path, in_use)), []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # An upload is renamed as it ends.
            if path.is_file():
                files.append((path.stat().st_mtime, max(BLOCK, path.stat().st_size), path))
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files):
        if excess > 0 and path not in kept:
            excess -= size
            with suppress(OSError):
                path.unlink()
                if path.parent != folder:
                    path.parent.rmdir()  # This fails unless it is empty.
