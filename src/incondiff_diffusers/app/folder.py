"""The temporary folder of a running app, and those that crashed apps left behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "incondiff-app-"


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder that only this account can read. The system frees its lock when the process ends, however it ends."""
    own = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with FileLock(own / "lock"):
            _delete_abandoned(own)
            (own / "pictures").mkdir()
            yield own / "pictures"
    finally:
        with suppress(OSError):  # Under another name, a job that is still running can add nothing to it.
            own = own.rename(f"{own}-closed")
        shutil.rmtree(own, ignore_errors=True)


def _delete_abandoned(own: Path) -> None:
    """A folder without `pictures` is left alone, since its app may be just about to lock it."""
    for folder in own.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # The timeout for a lock that a running app holds is one.
            if folder.lstat().st_uid == own.stat().st_uid and (folder / "pictures").is_dir():
                with FileLock(folder / "lock", timeout=0):
                    pass
                shutil.rmtree(folder)
