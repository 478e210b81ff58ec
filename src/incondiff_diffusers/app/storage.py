"""The private folder that holds uploads and results, each in a folder whose random name is its id."""

import os
import secrets
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..base import InputError
from ..images import Photo, read_photo, save_photo

MAX_UPLOAD_MB = 200
MAX_FOLDER_BYTES = 2 * 2**30
_HELD = 10
"""Pictures that stay decoded: a photo, its views and a result."""


class Store:
    def __init__(self, folder: Path, limit: int = MAX_FOLDER_BYTES) -> None:
        self.folder, self.limit = folder, limit
        self.names: dict[str, str] = {}
        """What the user calls each picture."""
        self._origins: dict[str, dict] = {}
        """The metadata of each result."""
        self._read, self._writing = lru_cache(_HELD)(self._decode), threading.Lock()

    def new(self, name: str) -> tuple[str, Path]:
        """An id, and where the upload is to be written. Its ending is kept, as that tells a raw file."""
        self.prune()
        key, ending = secrets.token_hex(12), Path(name).suffix
        (self.folder / key).mkdir()
        self.names[key] = name
        return key, self.folder / key / f"upload{ending if ending[1:].isalnum() and len(ending) < 9 else ''}"

    def keep(self, photo: Photo, name: str) -> str:
        """A result, without compressing it."""
        key, path = self.new(name)
        self._origins[key] = photo.info
        np.save(path.with_name("result.npy"), photo.pixels)
        return key

    def photo(self, key: str) -> Photo:
        os.utime(self.path(key))
        return self._read(key)

    def path(self, key: str) -> Path:
        if key not in self.names:
            raise InputError("A picture is gone, as the app was restarted; drop it in again.")
        if not (self.folder / key).is_dir():
            raise InputError(f"{self.names[key]} was deleted to make room for newer pictures; drop it in again.")
        return self.folder / key

    def write(self, key: str, name: str, photo: Photo) -> Path:
        """A file beside a picture, which goes when that does."""
        path = self.path(key) / name
        with self._writing:
            try:
                save_photo(photo, path, force=True)
            except InputError as error:
                raise InputError(str(error).replace(f"output {str(path)!r}", "The download")) from error
        return path

    def forget(self, key: str) -> None:
        shutil.rmtree(self.folder / key, ignore_errors=True)

    def prune(self) -> None:
        """Delete the pictures that were used longest ago, until the folder is within its limit."""
        entries = []
        for folder in self.folder.iterdir():
            with suppress(FileNotFoundError):
                size = sum(file.stat().st_size for file in (folder, *folder.iterdir()))
                entries.append((folder.stat().st_mtime, size, folder.name))
        excess = sum(size for _, size, _ in entries) - self.limit
        for _, size, key in sorted(entries):
            if excess > 0:
                excess -= size
                self.forget(key)

    def _decode(self, key: str) -> Photo:
        """A refusal gives the upload's name, and not where the server keeps it."""
        if key in self._origins:
            return replace(read_photo(np.load(self.path(key) / "result.npy")), info=self._origins[key])
        (path,) = self.path(key).glob("upload*")
        try:
            return read_photo(path, "upload")
        except InputError as error:
            raise InputError(str(error).replace(f"upload {str(path)!r}", self.names[key])) from error
