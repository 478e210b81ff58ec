"""Choose, among many photos and the frames of clips, the few that best see a hole."""

import os
import warnings
from collections.abc import Callable, Iterable
from copy import copy
from itertools import chain
from numbers import Integral
from pathlib import Path

import numpy as np

from ..base import InputError
from ..base.files import PHOTOS, local, real
from ..base.warnings import SkippedFileWarning
from ..clips.footage import Footage, Still, is_clip
from ..images import ImageLike, Photo, read_context, read_mask, read_photo
from ..images.border import Border
from ..images.signature import is_signed
from ..scene import Frame
from ..scene.copies import is_copy, is_from_same_spot, thumbnail
from ..scene.overlay import Sketch
from ..scene.selection import MOST_VIEWS, Choice, choose
from .repainting import is_repainted

Source = Path | Still
_STILLS = 24
"""How many stills of a clip are tried for a hole. More see more, and each must be matched."""


def _warn(message: str) -> None:
    warnings.warn(message, SkippedFileWarning, stacklevel=8)


class Album:
    """What could serve as views: files, the stills of clips, and the pictures in folders but for our own results.

    Args:
        skip: Files to leave out.
        keep: How many photos stay in memory, at about 1 MB each, for the next choice.
        warn: Is told of each picture that cannot be read.
    """

    def __init__(
        self,
        sources: Iterable[str | os.PathLike | Footage],
        skip: Iterable[Path] = (),
        keep: int = 0,
        warn: Callable[[str], None] = _warn,
    ) -> None:
        opened = [Footage(source) if is_clip(source) else source for source in sources]  # type: ignore[arg-type]
        self.clips = [source for source in opened if isinstance(source, Footage)]
        paths = [local(source) for source in opened if not isinstance(source, Footage)]
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{str(absent[0])!r} does not exist as a file or folder; check the path")
        self._named = [path for path in paths if not path.is_dir()]
        listed = [file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if _is_picture(file)]
        unique = {real(path): path for path in (*listed, *self._named)}
        skipped = {real(path) for path in skip}
        self.paths = [path for target, path in unique.items() if target not in skipped]
        self._has_sources = bool(opened)
        self._keep = keep
        self._warn = warn
        self._sketches: dict[Source, Sketch] = {}
        self._unusable: set[Source] = set()

    @property
    def is_empty(self) -> bool:
        """Whether it was given nothing to choose from."""
        return not (self._has_sources or self.clips)

    def choose(
        self, photo: Frame, hole: np.ndarray, count: int | None = None, skip: Path | None = None
    ) -> Choice[Source]:
        """At most `count` views of the photo's scene, each the one that adds most to those before it."""
        if not hole.any() or not (self.paths or self.clips):
            return Choice([], [], 0)
        small = thumbnail(photo.sketch.rgb)

        def is_made_from_photo(path: Source, view: Sketch) -> bool:
            if not is_from_same_spot(thumbnail(view.rgb), small):
                return False
            whole = read_source(path)
            if photo.deep and whole.tone:
                whole = whole.with_tone(photo.deep.develop.tone)
            is_listed = isinstance(path, Path) and path not in self._named
            is_result = is_listed and is_repainted(photo.rgb, hole, whole)
            return is_result or is_copy(photo.rgb, hole, whole.developed)

        def sketch_of(path: Source) -> Sketch | None:
            view = self._sketch(path)
            return None if view is None or is_made_from_photo(path, view) else view

        paths = (path for path in self.paths if not (skip and path.samefile(skip)))
        # To tell what moved, frames must be far apart. Close ones would vouch for each other's passers-by.
        stills = MOST_VIEWS + 1 if hole.all() else _STILLS
        sources = chain[Source](paths, *(clip.stills(max(stills, count or 0)) for clip in self.clips))
        return choose(photo.sketch, hole, sources, sketch_of, count, has_copies=True)

    def choose_beyond(self, photo: Frame, border: Border, count: int | None, skip: Path | None) -> Choice[Source]:
        """The views that best see a new `border` around the photo."""
        hole = border.padded(np.zeros(photo.shape, bool), True)
        return self.choose(Frame(border.padded(photo.rgb)), hole, count, skip)

    def with_clip(self, clip: Footage | None) -> "Album":
        """The album with one more `clip`. The two share what they remember."""
        album = copy(self)
        album.clips = [*self.clips, clip] if clip else self.clips
        return album

    def _sketch(self, path: Source) -> Sketch | None:
        if path in self._sketches or path in self._unusable:
            return self._sketches.get(path)
        try:
            photo: Photo | None = read_source(path)
        except InputError as error:
            photo = None
            self._warn(f"skipped: {error}")
        if photo is None or (is_signed(photo) and path not in self._named):
            self._unusable.add(path)
            return None
        view = read_context(photo, photo)
        sketch = Sketch(view.rgb, view.transparent)
        if len(self._sketches) < self._keep:
            self._sketches[path] = sketch
        return sketch


def read_source(source: Source) -> Photo:
    return source.photo() if isinstance(source, Still) else read_photo(source, "view")


def own_footage(image: object, warn: Callable[[str], None] = _warn) -> Footage | None:
    """The clip of an `image` that is the file of a motion photo. One that cannot be read gives a warning."""
    name = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", None)
    if not name or not os.path.isfile(local(name)):  # noqa: PTH113 (it does not raise)
        return None
    try:
        return Footage.of_photo(local(name))
    except (InputError, OSError) as error:
        warn(f"{name} is filled without its clip: {error}")
        return None


def is_collection(source: object) -> bool:
    """Whether `source` is a folder or a clip, from which views must be chosen."""
    if isinstance(source, str | os.PathLike):
        is_folder = os.path.isdir(local(source))  # noqa: PTH112 (it does not raise)
        return bool(os.fspath(source)) and (is_folder or is_clip(source))
    return isinstance(source, Footage)


def choose_views(
    image: ImageLike,
    mask_image: ImageLike,
    candidates: str | os.PathLike | Iterable[str | os.PathLike],
    count: int | None = None,
) -> list[Path | Photo]:
    """The views, at most `count`, that together best see what `mask_image` covers in `image`; the best first.

    By default there are 3, and more if those leave a hole unseen.
    `candidates` is a folder, a clip, or a list of those and of files. Copies of the image and other scenes are left
    out. A file is returned as its path, and a clip's frame as a `Photo`.
    """
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise InputError(f"`count` must be a whole number, 1 or more; got {count!r}.")
    sources = [candidates] if isinstance(candidates, str | os.PathLike) else list(candidates)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("`candidates` must be paths of files, folders or clips.")
    photo = read_photo(image)
    files = [Path(source) for source in (image, mask_image) if isinstance(source, str | os.PathLike)]
    choice = Album(sources, files).choose(Frame.of(photo), read_mask(mask_image, photo.size), count)
    return [source.photo() if isinstance(source, Still) else source for source in choice.chosen]


def _is_picture(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in PHOTOS and path.is_file()
