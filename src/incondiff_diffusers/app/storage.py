"""Uploads and results. Each has a folder whose random name is its id, and lasts as long as its page."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add, sub
from pathlib import Path

import numpy as np

from ..base import InputError
from ..clips.footage import Footage, Still
from ..images import LayeredPhoto, Photo, read_photo
from ..images.border import Border
from ..images.save import FORMATS, save_photos
from .previews import SIDES, preview

MAX_UPLOAD_MB = 200
HELD_PIXELS = 130 * 10**6
"""How much stays decoded between jobs: ten photos of a phone, or one of the largest. More saves reading them again."""


@dataclass
class Entry:
    name: str
    """What the user calls the picture."""
    page: str
    """The tab that holds it."""
    stem: str
    """What the name of its download starts with."""
    ending: str | None
    """That of its file, if that format can be written."""
    shape: tuple[int, int] = 0, 0
    parent: str | None = None
    """The picture that a result was made from."""
    info: dict | None = None
    """The metadata of a result."""
    border: Border = field(default_factory=Border)
    """What all passes together have added around the upload."""
    footage: Footage | None = None
    """The clip that an upload is, or holds."""
    still: Still | None = None
    """The frame of a clip that the picture is, or was made from."""


class Store:
    def __init__(self, folder: Path, held_pixels: int = HELD_PIXELS) -> None:
        self.folder, self.held_pixels = folder, held_pixels
        self.entries: dict[str, Entry] = {}
        self._held: dict[str, Photo] = {}
        self._reading, self._writing = threading.RLock(), threading.Lock()

    def new(self, name: str, page: str) -> tuple[str, Path]:
        """An id, and where the upload is to be written. Its ending is kept, as that tells a raw file."""
        key, ending = secrets.token_hex(12), Path(name).suffix
        (self.folder / key).mkdir()
        self.entries[key] = Entry(name, page, Path(name).stem, ending if ending.lower() in FORMATS else None)
        return key, self.folder / key / f"upload{ending if ending[1:].isalnum() and len(ending) < 9 else ''}"

    def keep(self, photo: Photo, parent: str, hole: np.ndarray, border: Border) -> str:
        """Store a result that differs from its `parent` only in the `hole`, which holds any new `border`.

        Only those pixels take room.
        """
        origin = self.entry(parent)
        key, path = self.new(origin.name, origin.page)
        total = Border(*map(add, origin.border, border))
        self.entries[key] = replace(origin, parent=parent, info=photo.info, border=total)
        np.savez(path.with_name("result.npz"), hole=np.packbits(hole), pixels=photo.pixels[hole])
        self._hold(key, photo)
        return key

    def photo(self, key: str) -> Photo:
        """The decoded picture. Only one is decoded at a time, since that takes several times its size in memory."""
        with self._reading:
            return self._hold(key, self._held.get(key) or self._decode(key))

    def entry(self, key: str) -> Entry:
        if key not in self.entries:
            raise InputError("The app no longer has this page's pictures. Reload the page, and drop them in again.")
        return self.entries[key]

    def added(self, earlier: str, later: str) -> Border:
        """The border that a `later` picture has around an `earlier` one that it was made from."""
        return Border(*map(sub, self.entry(later).border, self.entry(earlier).border))

    def origin(self, key: str) -> tuple[Photo, np.ndarray]:
        """The upload that a result was made from, and where in the result any pass has filled."""
        entry = self.entry(key)
        if entry.parent is None:
            return self.photo(key), np.zeros(entry.shape, bool)
        upload, earlier = self.origin(entry.parent)
        return upload, self.added(entry.parent, key).padded(earlier, True) | self._changes(key)[0]

    @contextmanager
    def upload(self, key: str) -> Iterator[Path]:
        """The file that was uploaded. An error in reading it gives the user's name for it, not the server's path."""
        (path,) = self.path(key).glob("upload*")
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(f"upload {str(path)!r}", self.entry(key).name)) from error

    def path(self, key: str) -> Path:
        name = self.entry(key).name
        if not (self.folder / key).is_dir():
            raise InputError(f"The app's copy of {name} was deleted from the temporary folder; drop it in again.")
        return self.folder / key

    def shown(self, key: str, kind: str) -> Path:
        """A JPEG of the picture at one of the `SIDES`."""
        if not (path := self.path(key) / f"{kind}.jpg").exists():
            self.write(key, path.name, preview(self.photo(key), SIDES[kind]))
        return path

    def overlay(self, key: str, name: str) -> Path:
        """A PNG that was written beside the picture."""
        if not name.isalnum() or not (path := self.path(key) / f"{name}.png").exists():
            raise InputError("There is no such picture.")
        return path

    def write(self, key: str, name: str, photo: Photo | LayeredPhoto) -> Path:
        """A file beside a picture, which goes when that does."""
        path = self.path(key) / name
        with self._writing:
            try:
                save_photos({path: photo}, force=True)
            except InputError as error:
                raise InputError(str(error).replace(f"output {str(path)!r}", "The picture")) from error
        return path

    def forget(self, key: str) -> None:
        with self._reading:
            self.entries.pop(key, None)
            self._held.pop(key, None)
        shutil.rmtree(self.folder / key, ignore_errors=True)

    def _hold(self, key: str, photo: Photo) -> Photo:
        """Keep a picture decoded, in place of those that were used longest ago."""
        with self._reading:
            self.entry(key).shape = photo.size[::-1]
            self._held.pop(key, None)
            self._held[key] = photo
            while sum(own.size[0] * own.size[1] for own in self._held.values()) > self.held_pixels:
                del self._held[next(iter(self._held))]
        return photo

    def _decode(self, key: str) -> Photo:
        """Read an upload or a frame, or rebuild a result from its parent."""
        entry = self.entry(key)
        if entry.parent is not None:
            pixels = self.added(entry.parent, key).padded(self.photo(entry.parent).pixels).copy()
            hole, filled = self._changes(key)
            pixels[hole] = filled
            return replace(read_photo(pixels), info=entry.info or {})
        if entry.still:
            return entry.still.photo()
        with self.upload(key) as path:
            return read_photo(path, "upload")

    def _changes(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The hole of a result, and the pixels in it."""
        shape = self.entry(key).shape
        with np.load(self.path(key) / "result.npz") as stored:
            return np.unpackbits(stored["hole"], count=shape[0] * shape[1]).reshape(shape).view(bool), stored["pixels"]


@dataclass(frozen=True)
class Shots:
    """A job's photo and views. They are decoded only if the job reads them, and held until it ends."""

    store: Store
    photo_key: str
    view_keys: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.store.entry(self.photo_key).shape

    @cached_property
    def photo(self) -> Photo:
        return self.store.photo(self.photo_key)

    @cached_property
    def views(self) -> list[Photo]:
        return [self.store.photo(key) for key in self.view_keys]

    @property
    def is_large(self) -> bool:
        """Whether together they are more than may stay in memory between jobs."""
        shapes = [self.store.entry(key).shape for key in (self.photo_key, *self.view_keys)]
        return sum(height * width for height, width in shapes) > self.store.held_pixels
