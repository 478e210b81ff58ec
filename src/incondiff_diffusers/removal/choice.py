"""Choose, among many photos, the few that best see a hole."""

import os
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..base import InputError
from ..base.fields import correlation, erode, pixel_grid, resize, touched
from ..base.files import PHOTOS
from ..geometry.keypoints import match_keypoints
from ..geometry.overlay import Overlay, Sketch, overlay
from ..images import ImageLike, Photo, read_mask, read_photo
from ..images.colour import white
from .signature import is_signed

_SAMPLES = 2000  # Pixels of the hole at which coverage is counted.
_BLOCKED = 0.25
"""The worth of a place at which the view seems to show the obstacle too."""
_FEWEST_KEYPOINTS = 30


class SkippedFileWarning(UserWarning):
    """A picture in a folder of views cannot be read."""


class _Option(NamedTuple):
    path: Path
    sight: np.ndarray
    """For each sample of the hole, how well the view sees it, from 0 to 1."""
    thumbnail: np.ndarray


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
        paths = [Path(source).expanduser() for source in sources]
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{str(absent[0])!r} does not exist as a file or folder; check the path")
        self._named = [path for path in paths if not path.is_dir()]
        listed = [file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if _is_picture(file)]
        unique = {path.resolve(): path for path in (*listed, *self._named)}
        skipped = {path.expanduser().resolve() for path in skip}
        self.paths = [path for real, path in unique.items() if real not in skipped]
        self._keep, self._warn = keep, warn
        self._sketches: dict[Path, Sketch] = {}
        self._unusable: set[Path] = set()

    def choose(self, rgb: np.ndarray, hole: np.ndarray, count: int, skip: Path | None = None) -> list[Path]:
        """At most `count` views of the photo's scene, each the one that adds most to those before it."""
        if not hole.any() or not self.paths:
            return []
        image = Sketch(rgb)
        hole, thumbnail = touched(hole, image.shape), _thumbnail(image)
        options: list[_Option] = []
        unmatched: list[tuple[int, Path]] = []

        def consider(path: Path, view: Sketch, laid: Overlay) -> None:
            own = _thumbnail(view)
            if not _adds_nothing(laid, hole) and not any(_is_copy(own, option.thumbnail) for option in options):
                options[:] = _best([*options, _Option(path, _sight(laid, view, hole), own)], 4 * count)

        for path in self.paths:
            view = None if skip and path.samefile(skip) else self._sketch(path)
            if view is None or _is_copy(_thumbnail(view), thumbnail):
                continue
            if laid := overlay(image, view, hole):
                consider(path, view, laid)
            elif len(view.keypoints.points) >= _FEWEST_KEYPOINTS and len(options) < count:
                unmatched = sorted([*unmatched, (-len(match_keypoints(image.keypoints, view.keypoints)[0]), path)])[
                    :count
                ]
        for _, path in unmatched:  # Another season or a wide angle takes more than keypoints.
            if len(options) < count and (view := self._sketch(path)) and (laid := overlay(image, view, hole, True)):
                consider(path, view, laid)
        return [option.path for option in options[:count]]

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
    count: int = 3,
) -> list[Path]:
    """The files, at most `count`, that together best see what `mask_image` covers in `image`; the best first.

    `candidates` is a folder, or a list of files and folders. Copies of the image and other scenes are left out.
    """
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"`count` must be a whole number, 1 or more; got {count!r}.")
    sources = [candidates] if isinstance(candidates, str | os.PathLike) else list(candidates)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise InputError("`candidates` must be paths of files or folders.")
    photo = read_photo(image)
    files = [Path(source) for source in (image, mask_image) if isinstance(source, str | os.PathLike)]
    return Album(sources, files).choose(photo.rgb, read_mask(mask_image, photo.size), count)


def _is_picture(path: Path) -> bool:
    return not path.name.startswith(".") and path.suffix.lower() in PHOTOS and path.is_file()


def _thumbnail(sketch: Sketch) -> np.ndarray:
    return resize(sketch.grey, (96, 96)).astype(np.int16)


def _is_copy(a: np.ndarray, b: np.ndarray) -> bool:
    """Resized or compressed again. Shots from a tripod differ by more wherever something moved."""
    return bool(np.abs(a - b).max() <= 12)


def _adds_nothing(laid: Overlay, hole: np.ndarray) -> bool:
    """Whether the view is the image itself, cropped or graded: the same in the hole as it is elsewhere."""
    inside = erode(laid.seen, 4)
    if laid.parallax > 0.6 or not (inside & hole).any():
        return False
    a, b = (ndimage.gaussian_filter(grey.astype(np.float32), 1) for grey in (laid.image.grey, laid.grey))
    textured = inside & (correlation(a, a, inside, 7) > 0.9)
    same = correlation(a, b, inside, 7) > 0.85
    return all(part.any() and same[part].mean() > 0.97 for part in (textured, textured & hole))


def _sight(laid: Overlay, view: Sketch, hole: np.ndarray) -> np.ndarray:
    """A view sees a place well if it is in its frame, clear of the obstacle, sharp, and close to matches."""
    worth = laid.seen.astype(np.float32)
    parts = ndimage.label(hole)[0]
    sizes = np.bincount(parts[hole])
    for index in np.argsort(-sizes)[:8]:
        if sizes[index] >= 16:
            score, shift = laid.find(parts == index, int(np.sqrt(sizes[index])))
            if score > 0.7:
                worth[ndimage.shift(parts == index, shift, order=0)] *= _BLOCKED
    (xy, yy), (xx, yx) = (np.moveaxis(step, -1, 0) for step in np.gradient(laid.positions, axis=(0, 1)))
    samples = np.flatnonzero(hole)[:: 1 + hole.sum() // _SAMPLES]
    sharpness = np.sqrt((xx * yy - xy * yx).ravel()[samples].clip(0)) * view.zoom / laid.image.zoom
    gap = KDTree(laid.points).query(pixel_grid(hole.shape).reshape(-1, 2)[samples], 8)[0].mean(1)
    return worth.ravel()[samples] * np.sqrt(sharpness.clip(0, 1)) / (1 + gap / (0.3 * np.sqrt(hole.size)))


def _best(options: list[_Option], count: int) -> list[_Option]:
    """Greedy coverage. A second view of a place is worth less than the first, but not nothing: it can outvote."""
    chosen: list[_Option] = []
    options, need = [option for option in options if option.sight.mean() > 0.005], 1.0
    while options and len(chosen) < count:
        chosen.append(options.pop(int(np.argmax([(option.sight * need).sum() for option in options]))))
        need = need * (1 - chosen[-1].sight)
    return chosen
