"""What to score: the cases of a `cases.json`, or the pairs in training data."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..base import InputError
from ..base.fields import resize
from ..base.rectangles import rectangles
from ..detection.objects import Found, paint
from ..images import read_context, read_mask, read_photo
from ..removal.query import Query
from ..scene import Frame

PAPER_RATIO = 0.4
SMALLEST_SIDE = 16  # VGG halves a picture four times.
_EXAMPLE = '[{"image": "a.jpg", "mask": "a_mask.png", "contexts": ["b.jpg"]}]'

Loader = Callable[[], np.ndarray]


class NothingFoundError(InputError):
    """A case shows none of the classes to remove."""


@dataclass(frozen=True)
class Case:
    """A photo and its views, which are read when they are needed."""

    index: int
    """The case's place among all the cases, which seeds its random masks."""
    name: str
    scene: str
    image: Loader
    contexts: Sequence[Loader]
    mask: Path | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    listed: bool = False
    """Whether a cases.json names it. A bad one is then an error, where bad training data is skipped."""


@dataclass(frozen=True)
class LoadedCase:
    truth: np.ndarray
    holes: dict[float | None, np.ndarray]
    """For each mask ratio; None is the case's own mask, or that of the classes to remove."""
    views: list[np.ndarray]
    unrelated: np.ndarray | None
    """A view of another scene, for `--contexts shuffled`."""
    masked: list[np.ndarray] | None = None
    """The views and then the unrelated one as RGBA, transparent where they show the classes to remove."""


def open_cases(source: Path, held_out: float | None = None) -> list[Case]:
    """List the cases of a JSON file, of a folder with a `cases.json`, or of anything that training reads.

    Of training data, `held_out` keeps only the scenes that training sets aside with that share.
    """
    listing = source / "cases.json" if source.is_dir() else source
    if not source.exists():
        raise InputError(f"{source} does not exist; pass a cases.json, or data that training takes.")
    is_listed = listing.suffix.lower() == ".json" and listing.is_file()
    if is_listed and held_out:
        raise InputError(f"--held-out splits training data, but {listing} lists its cases.")
    cases = list(_listed(listing) if is_listed else _paired(source, held_out))
    if not cases:
        raise InputError(f"{source} holds no cases. Expected scenes of two or more views, or a list like {_EXAMPLE}.")
    return cases


def _listed(path: Path) -> Iterator[Case]:
    try:
        entries = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(entries, list):
        raise InputError(f"{path} must hold a list, like {_EXAMPLE}.")
    for index, entry in enumerate(entries):
        where = f"{path}, case {index + 1}"
        if not isinstance(entry, dict) or not {"image", "contexts"} <= entry.keys():
            raise InputError(f'{where} needs "image" and "contexts" ([] for none), as in {_EXAMPLE}.')
        if "mask" not in entry and (near := [key for key in entry if key.lower() in ("mask", "masks", "mask_image")]):
            raise InputError(f'{where} has "{near[0]}"; name its mask "mask".')
        image = entry["image"]
        mask = entry.get("mask")
        contexts = entry["contexts"]
        contexts = contexts if isinstance(contexts, list) else [contexts]
        if not all(isinstance(name, str) for name in (image, "" if mask is None else mask, *contexts)):
            raise InputError(f'{where}: "image", "mask" and each of "contexts" must be paths, as in {_EXAMPLE}.')
        photo = path.parent / image
        yield Case(
            index,
            image,
            str(entry.get("scene", photo.parent)),
            partial(_read, photo),
            [partial(_read, photo, path.parent / name) for name in contexts],
            path.parent / mask if mask else None,
            {key: value for key, value in entry.items() if key not in ("image", "mask", "contexts")},
            listed=True,
        )


def _read(photo: Path, context: Path | None = None) -> np.ndarray:
    image = read_photo(photo)
    return image.developed if context is None else read_context(context, image, "context").rgb


def _paired(source: Path, held_out: float | None) -> Iterator[Case]:
    from ..mining.opening import open_collection

    index = 0
    collection = open_collection(source)
    for name, scene in (collection.split(held_out)[1] if held_out else collection).scenes.items():
        for target, path in enumerate(scene.paths):
            if not scene.partners(target):
                continue
            image, *views = (partial(scene.__getitem__, frame) for frame in (target, *scene.partners(target)))
            yield Case(index, Path(name, Path(path).name).as_posix(), name, image, views, labels={"scene": name})
            index += 1


def unrelated_view(case: Case, cases: Sequence[Case]) -> Loader:
    """Return the first view of the next case that shows another scene."""
    for step in range(1, len(cases)):
        other = cases[(case.index + step) % len(cases)]
        if other.scene != case.scene and other.contexts:
            return other.contexts[0]
    raise InputError('A shuffled context needs two scenes: keep each in its own folder, or give each case a "scene".')


class CaseSearch:
    """Finds what a `query` names in the pictures of one case, once however often the case is loaded."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self._found: dict[int, list[Found]] = {}

    def mask(self, place: int, rgb: np.ndarray) -> np.ndarray:
        """The mask of the case's image, at `place` 0, or the generous one of a view."""
        if place not in self._found:
            self._found[place] = self.query.named(Frame(rgb))
        return paint(self._found[place], rgb.shape, generous=place > 0)


def load(
    case: Case,
    ratios: Sequence[float | None],
    views: int,
    other: Loader | None,
    resolution: int | None,
    seed: int,
    search: CaseSearch | None = None,
    mask_views: bool = True,
) -> LoadedCase:
    """Read a case with at most `views` of its views, as centre squares of side `resolution` if that is given.

    A `search` makes the hole in place of the case's own mask. It sees the pictures whole, before they are cut.
    """
    truth = case.image()
    contexts = [read() for read in (*case.contexts[:views], other) if read]
    if any(np.array_equal(view, truth) for view in contexts):
        raise InputError(f"{case.name} has itself as a context, which would give the hole away.")
    mask = masked = None
    if search:
        mask = search.mask(0, truth)
        if not _square_mask(mask, resolution).any():
            raise NothingFoundError(f"found no {search.query.sought}{' in the centre square' * bool(mask.any())}")
        if mask_views:
            masked = [_hide(view, search.mask(place, view), resolution) for place, view in enumerate(contexts, 1)]
    elif case.mask and None in ratios:
        mask = read_mask(case.mask, (truth.shape[1], truth.shape[0]), "mask")
    truth = _square(truth, resolution)
    contexts = [_square(view, resolution) for view in contexts]
    if min(truth.shape[:2]) < SMALLEST_SIDE:
        raise InputError(f"{case.name} is too small to score: each side needs {SMALLEST_SIDE} pixels.")
    holes: dict[float | None, np.ndarray] = {}
    for ratio in ratios:
        if ratio is None and mask is not None:
            holes[ratio] = _square_mask(mask, resolution)
        else:
            holes[ratio] = rectangles(np.random.default_rng([seed, case.index]), truth.shape[:2], ratio or PAPER_RATIO)
        if not holes[ratio].any():
            raise InputError(f"{case.mask} marks nothing to score{' in the centre square' * bool(resolution)}.")
    shuffled = contexts.pop() if other else None
    return LoadedCase(truth, holes, contexts, shuffled, masked)


def _hide(view: np.ndarray, mask: np.ndarray, resolution: int | None) -> np.ndarray:
    return np.dstack([_square(view, resolution), ~_square_mask(mask, resolution) * np.uint8(255)])


def _square_mask(mask: np.ndarray, resolution: int | None) -> np.ndarray:
    """Cut and resize a mask, and keep every pixel that a masked one went into."""
    return _square(mask.astype(np.float32), resolution) > 0


def _square(picture: np.ndarray, resolution: int | None) -> np.ndarray:
    if resolution is None:
        return picture
    side = min(picture.shape[:2])
    top, left = ((length - side) // 2 for length in picture.shape[:2])
    return resize(picture[top : top + side, left : left + side], (resolution, resolution))
