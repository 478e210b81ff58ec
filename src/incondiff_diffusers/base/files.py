"""Names of files, and writing them: checked before any work, and whole or not at all."""

import os
import re
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import InputError, describe

PHOTOS = {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
PHOTOS |= {".gif", ".hif", ".j2k", ".jfif", ".jp2", ".jpe", ".pcx", ".pnm", ".ppm", ".qoi", ".sgi", ".tga"}


def local(name: str | os.PathLike) -> Path:
    """A path as typed. A leading ~ is a home folder where there is one, and otherwise part of the name."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises)


def real(name: str | os.PathLike) -> Path:
    """A path as typed, with its links followed. A loop of links gives an error only when the file is used."""
    return Path(os.path.realpath(local(name)))


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Within this context, `kill` and a closed terminal act as Ctrl-C does, so temporary files are deleted."""
    signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as handlers:
        for number in signals if is_main else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup it is ignored, and stays so.
                handlers.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


def natural_order(path: Path | str) -> str:
    """A sort key by which frame 2 comes before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).replace(os.sep, "/"))


def check_file(path: str | os.PathLike, endings: Collection[str], inputs: Iterable = (), force: bool = False) -> None:
    """Refuse an output that could not or should not be written."""
    label, path = describe(path, "output"), local(path)
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
        if path.is_dir():
            raise InputError(f"{label} is a folder; name a file in it")
        if path.suffix.lower() not in endings:
            raise InputError(f"{label} has no known extension; end it with one of {', '.join(endings)}")
        if not path.parent.is_dir():
            raise InputError(f"{label} is in a folder that does not exist; create {str(path.parent)!r} first")
        if not os.access(real(path).parent, os.W_OK):
            raise InputError(f"{label} is in a folder you cannot write to; choose another")
        if path.exists() and not force:
            cause = "is one of the inputs" if is_among(path, inputs) else "already exists"
            raise InputError(f"{label} {cause}; choose another name, or overwrite it with --force (force=True)")
    except OSError as error:
        raise InputError(f"{label} cannot be used ({error.strerror}); choose another path") from error


def check_folder(flag: str, folder: Path) -> None:
    """Refuse a folder that can neither be written to nor made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag} {folder}: {nearest} is not a folder that you can write to.")


def is_among(path: str | os.PathLike, inputs: Iterable) -> bool:
    """Whether `path` is the same file as one of the `inputs`, which need not all be paths."""
    own, *others = (local(name) for name in (path, *inputs) if isinstance(name, str | os.PathLike))
    return os.path.exists(own) and any(other.exists() and own.samefile(other) for other in others)  # noqa: PTH110


def nearest_folder(name: str | os.PathLike) -> Path:
    """The path itself if it is a folder, or else the first above it that exists."""
    return next(filter(Path.is_dir, (real(name), *real(name).parents)))


def names_folder(name: str | os.PathLike) -> bool:
    return os.path.isdir(local(name)) or os.fspath(name).endswith(("/", os.sep))  # noqa: PTH112 (it does not raise)


@contextmanager
def staged_folder(folder: str | os.PathLike) -> Iterator[Path]:
    """A folder to write into. Its files are moved into `folder`, which is made if need be, once all are there."""
    target = real(folder)
    with tempfile.TemporaryDirectory(prefix=".incondiff-", dir=nearest_folder(target)) as temporary:
        yield Path(temporary)
        target.mkdir(parents=True, exist_ok=True)
        for file in Path(temporary).iterdir():
            file.replace(target / file.name)


@contextmanager
def staged(*paths: str | os.PathLike, check: Callable[..., None] | None = None) -> Iterator[list[Path]]:
    """Files to write in place of `paths`. They replace them once all are on the disk and `check` still passes each."""
    targets = [real(path) for path in paths]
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
