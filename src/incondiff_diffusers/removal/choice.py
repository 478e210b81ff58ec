"""Choose, among many photos, the few that best see a hole."""

import os
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path

import numpy as np

from ..base import InputError
from ..base.files import PHOTOS, local, real
from ..base.warnings import SkippedFileWarning
from ..images import ImageLike, Photo, read_context, read_mask, read_photo
from ..images.border import Border
from ..images.signature import is_signed
from ..scene import Frame
from ..scene.copies import is_copy, is_from_same_spot, thumbnail
from ..scene.overlay import Sketch
from ..scene.selection import Choice, choose
from .signature import is_repainted


class Album:
    """The photos that could serve as views: files, and the pictures in folders but for results of `incondiff`.

    Args:
        skip: Files to leave out.
        keep: How many photos stay in memory, at about 1 MB each, for the next choice.
        warn: Is told of each picture that cannot be read.
    """

    def __init__(
        self,
        sources: Iterable[str | os.PathLike],
        skip: Iterable[Path] = (),
        keep: int = 0,
        warn: Callable[[str], None] = lambda message: warnings.warn(message, SkippedFileWarning, stacklevel=7),
    ) -> None:
        paths = [local(source) for source in sources]
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{str(absent[0])!r} does not exist as a file or folder; check the path")
        self._named = [path for path in paths if not path.is_dir()]
        listed = [file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if _is_picture(file)]
        unique = {real(path): path for path in (*listed, *self._named)}
        skipped = {real(path) for path in skip}
        self.paths = [path for target, path in unique.items() if target not in skipped]
        self._keep = keep
        self._warn = warn
        self._sketches: dict[Path, Sketch] = {}
        self._unusable: set[Path] = set()

    def choose(
        self, photo: Frame, hole: np.ndarray, count: int | None = None, skip: Path | None = None
    ) -> Choice[Path]:
        """At most `count` views of the photo's scene, each the one that adds most to those before it."""
        if not hole.any() or not self.paths:
            return Choice([], [], 0)
        small = thumbnail(photo.sketch.rgb)

        def is_made_from_photo(path: Path, view: Sketch) -> bool:
            if not is_from_same_spot(thumbnail(view.rgb), small):
                return False
            whole = read_photo(path)
            if photo.deep and whole.tone:
                whole = whole.with_tone(photo.deep.develop.tone)
            is_result = path not in self._named and is_repainted(photo.rgb, hole, whole)
            return is_result or is_copy(photo.rgb, hole, whole.developed)

        def sketch_of(path: Path) -> Sketch | None:
            view = self._sketch(path)
            return None if view is None or is_made_from_photo(path, view) else view

        paths = (path for path in self.paths if not (skip and path.samefile(skip)))
        return choose(photo.sketch, hole, paths, sketch_of, count, has_copies=True)

    def choose_beyond(self, photo: Frame, border: Border, count: int | None, skip: Path) -> Choice[Path]:
        """The views that best see a new `border` around the photo."""
        hole = border.padded(np.zeros(photo.shape, bool), True)
        return self.choose(Frame(border.padded(photo.rgb)), hole, count, skip)

    def _sketch(self, path: Path) -> Sketch | None:
        if path in self._sketches or path in self._unusable:
            return self._sketches.get(path)
        try:
            photo: Photo | None = read_photo(path, "view")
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


def choose_views(
    image: ImageLike,
    mask_image: ImageLike,
    candidates: str | os.PathLike | Iterable[str | os.PathLike],
    count: int | None = None,
) -> list[Path]:
    """The files, at most `count`, that together best see what `mask_image` covers in `image`; the best first.

    By default there are 3, and more if those leave a hole unseen.
    `candidates` is a folder, or a list of files and folders. Copies of the image and other scenes are left out.
    """
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise InputError(f"`count` must be a whole number, 1 or more; got {count!r}.")
    sources = [candidates] if isinstance(candidates, str | os.PathLike) else list(candidates)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("`candidates` must be paths of files or folders.")
    photo = read_photo(image)
    files = [Path(source) for source in (image, mask_image) if isinstance(source, str | os.PathLike)]
    return Album(sources, files).choose(Frame.of(photo), read_mask(mask_image, photo.size), count).chosen


def _is_picture(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in PHOTOS and path.is_file()
