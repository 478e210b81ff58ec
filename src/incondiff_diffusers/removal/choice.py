"""Choose, among many photos, the few that best see a hole."""

import os
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..base import InputError
from ..base.fields import correlation, erode, touched
from ..base.files import PHOTOS, local, real
from ..base.warnings import SkippedFileWarning
from ..geometry.keypoints import match_keypoints
from ..images import ImageLike, Photo, read_mask, read_photo
from ..images.colour import white
from ..images.signature import is_signed
from ..scene.copies import is_copy, is_from_same_spot, look_alike, thumbnail
from ..scene.overlay import Overlay, Sketch, overlay
from ..scene.selection import USUAL_VIEWS, needed, ranked, samples_of, sight
from .signature import is_repainted

_FEWEST_KEYPOINTS = 30


class _Option(NamedTuple):
    path: Path
    sight: np.ndarray
    """For each sample of the hole, how well the view sees it, from 0 to 1."""
    thumbnail: np.ndarray
    inside: np.ndarray
    """What it shows in the hole, in grey."""

    def repeats(self, other: "_Option") -> bool:
        return look_alike(self.thumbnail, other.thumbnail) and np.abs(self.inside - other.inside).max() < 40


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
        warn: Callable[[str], None] = lambda message: warnings.warn(message, SkippedFileWarning, stacklevel=5),
    ) -> None:
        paths = [local(source) for source in sources]
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{str(absent[0])!r} does not exist as a file or folder; check the path")
        self._named = [path for path in paths if not path.is_dir()]
        listed = [file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if _is_picture(file)]
        unique = {real(path): path for path in (*listed, *self._named)}
        skipped = {real(path) for path in skip}
        self.paths = [path for target, path in unique.items() if target not in skipped]
        self._keep, self._warn = keep, warn
        self._sketches: dict[Path, Sketch] = {}
        self._unusable: set[Path] = set()
        self.passed_over = 0
        """How many more photos saw the last hole than were chosen."""

    def choose(
        self, rgb: np.ndarray, hole: np.ndarray, count: int | None = None, skip: Path | None = None
    ) -> list[Path]:
        """At most `count` views of the photo's scene, each the one that adds most to those before it."""
        self.passed_over = 0
        if not hole.any() or not self.paths:
            return []
        image = Sketch(rgb)
        full, hole, own_thumbnail = hole, touched(hole, image.shape), thumbnail(image.rgb)
        samples, is_fixed, count = samples_of(hole), count is not None, count or USUAL_VIEWS
        hidden = hole & (not hole.all())  # All of the photo is sought when whatever moved is to go.
        options: list[_Option] = []
        unmatched: list[tuple[int, Path]] = []

        def consider(path: Path, view: Sketch, laid: Overlay, is_new: bool = False) -> None:
            new = _Option(path, sight(laid, view, hole, samples), thumbnail(view.rgb), laid.grey[hole].astype(np.int16))
            if (is_new or not _adds_nothing(laid, hole)) and not any(new.repeats(option) for option in options):
                options[:] = ranked([*options, new], attrgetter("sight"), 4 * count)

        for path in self.paths:
            view = None if skip and path.samefile(skip) else self._sketch(path)
            if view is None:
                continue
            if is_from_same_spot(small := thumbnail(view.rgb), own_thumbnail):
                whole = read_photo(path)
                if is_copy(rgb, full, whole.rgb) or (path not in self._named and is_repainted(rgb, full, whole)):
                    continue
            if laid := overlay(image, view, hidden):
                consider(path, view, laid, is_new=look_alike(small, own_thumbnail))  # `is_copy` has looked closer.
            elif len(view.keypoints.points) >= _FEWEST_KEYPOINTS and len(options) < count:
                unmatched = sorted([*unmatched, (-len(match_keypoints(image.keypoints, view.keypoints)[0]), path)])[
                    :count
                ]
        for _, path in unmatched:  # Another season or a wide angle takes more than keypoints.
            if len(options) < count and (view := self._sketch(path)) and (laid := overlay(image, view, hidden, True)):
                consider(path, view, laid)
        ranks = range(count) if is_fixed else needed([option.sight for option in options], hole)
        chosen = [option.path for rank, option in enumerate(options) if rank in ranks]
        self.passed_over = len(options) - len(chosen)
        return chosen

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
        sketch = Sketch(photo.rgb, None if photo.alpha is None else photo.alpha < white(photo.alpha.dtype) / 2)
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
    return Album(sources, files).choose(photo.rgb, read_mask(mask_image, photo.size), count)


def _is_picture(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in PHOTOS and path.is_file()


def _adds_nothing(laid: Overlay, hole: np.ndarray) -> bool:
    """Whether the view is the image itself, cropped or graded: the same in the hole as it is elsewhere."""
    inside = erode(laid.seen, 4)
    if laid.parallax > 0.6 or not (inside & hole).any():
        return False
    a, b = (ndimage.gaussian_filter(grey.astype(np.float32), 1) for grey in (laid.image.grey, laid.grey))
    textured = inside & (correlation(a, a, inside, 7) > 0.9)
    same = correlation(a, b, inside, 7) > 0.85
    return all(part.any() and same[part].mean() > 0.97 for part in (textured, textured & hole))
