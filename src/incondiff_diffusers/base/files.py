"""Names of files, and writing them: checked before any work, and whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError, describe

PHOTOS = {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def natural_order(path: Path | str) -> str:
    """Frame 2 comes before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).replace(os.sep, "/"))


def check_file(path: str | os.PathLike, endings: Collection[str], inputs: Iterable = (), force: bool = False) -> None:
    """Refuse an output that could not or should not be written."""
    label, path = describe(path, "output"), Path(path).expanduser()
    try:
        if path.is_dir():
            raise InputError(f"{label} is a folder; name a file in it")
        if path.suffix.lower() not in endings:
            raise InputError(f"{label} has no known extension; end it with one of {', '.join(endings)}")
        if not path.parent.is_dir():
            raise InputError(f"{label} is in a folder that does not exist; create {str(path.parent)!r} first")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"{label} is in a folder you cannot write to; choose another")
        if path.exists() and not force:
            cause = "is one of the inputs" if is_among(path, inputs) else "already exists"
            raise InputError(f"{label} {cause}; choose another name, or overwrite it with --force (force=True)")
    except OSError as error:
        raise InputError(f"{label} cannot be used ({error.strerror}); choose another path") from error


def is_among(path: str | os.PathLike, inputs: Iterable) -> bool:
    """Whether `path` is the same file as one of the `inputs`, which need not all be paths."""
    own, *others = (Path(name).expanduser() for name in (path, *inputs) if isinstance(name, str | os.PathLike))
    return os.path.exists(own) and any(other.exists() and own.samefile(other) for other in others)  # noqa: PTH110


@contextmanager
def staged(*paths: str | os.PathLike, check: Callable[..., None] | None = None) -> Iterator[list[Path]]:
    """Files to write in place of `paths`. They replace them once all are on the disk and `check` still passes each."""
    targets = [Path(path).expanduser().resolve() for path in paths]
    temporaries = [target.with_name(f".incondiff-{secrets.token_hex(8)}.tmp") for target in targets]
    try:
        for temporary, target in zip(temporaries, targets, strict=True):
            temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporaries
        for temporary, target in zip(temporaries, targets, strict=True):
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
        for path in paths if check else ():
            check(path)  # type: ignore[misc]
        for temporary, target in zip(temporaries, targets, strict=True):
            temporary.replace(target)
    finally:
        for temporary in temporaries:
            temporary.unlink(missing_ok=True)
