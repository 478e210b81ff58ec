"""Scenes and single photos, wherever they came from."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..base.fields import reduced, resize
from ..images import read_photo

LONGEST_SIDE = 1024
_HELD_VIEWS = 3  # The most views that a photo gets when it is held out for validation.


def read_small(source: Any, side: int = LONGEST_SIDE) -> np.ndarray:
    """Uint8 RGB of at most `side` pixels a side."""
    rgb = read_photo(source).rgb
    return resize(rgb, reduced(rgb.shape, max(1, max(rgb.shape) / side)))


class Photos(Sequence[np.ndarray]):
    """Photos that are read when asked for. As a scene, any two go together, and neighbours in order most of all."""

    def __init__(self, paths: Sequence[Any], read: Callable[[Any], np.ndarray] = read_small) -> None:
        self.paths, self.read = list(paths), read

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "Photos": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | Photos":
        return Photos(self.paths[index], self.read) if isinstance(index, slice) else self.read(self.paths[index])

    @property
    def weight(self) -> float:
        """The odds of drawing this scene."""
        return len(self) ** 0.6

    def partners(self, index: int) -> list[int]:
        """The photos that go best with this one."""
        return [index + step for step in (1, -1, 2, -2, 3, -3) if 0 <= index + step < len(self)]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """A photo and up to `count` other views of it."""
        target = int(rng.integers(len(self)))
        others = np.delete(np.arange(len(self)), target)
        odds = np.abs(others - target) ** -1.3
        chosen = rng.choice(others, min(count, len(others)), replace=False, p=odds / odds.sum())
        return self[target], [self[int(index)] for index in chosen]

    def hold_out(self, share: float) -> tuple["Photos", "Photos"] | None:
        """Split off this share of the photos, each with views from the rest, or return None if there are too few."""
        count = min(int(np.ceil(share * len(self))), (len(self) - 1) // 3)
        held = {int((rank + 0.5) * len(self) / count) for rank in range(count)}
        pairs = [(a, b) for a in sorted(held) for b in self.partners(a)[:_HELD_VIEWS] if b not in held]
        if not pairs or (rest := self.without(held)) is None:
            return None
        return rest, HeldOutPhotos([(self.paths[a], self.paths[b]) for a, b in pairs], self.read)

    def without(self, indices: set[int]) -> "Photos | None":
        return Photos([path for index, path in enumerate(self.paths) if index not in indices], self.read)


class PairedPhotos(Photos):
    """A scene in which only the listed pairs go together, either way round."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], read: Callable[[Any], np.ndarray] = read_small) -> None:
        indices: dict[Any, int] = {}
        self.pairs = np.array([[indices.setdefault(path, len(indices)) for path in pair] for pair in pairs])
        super().__init__(list(indices), read)

    @property
    def weight(self) -> float:
        return len(self.pairs)

    def partners(self, index: int) -> list[int]:
        return list(dict.fromkeys(self.pairs[:, ::-1][self.pairs == index].tolist()))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        target, *chosen = rng.permutation(self.pairs[rng.integers(len(self.pairs))])
        if count > 1:
            chosen += list(rng.permutation(np.setdiff1d(self.partners(target), chosen)))
        return self[int(target)], [self[int(index)] for index in chosen[:count]]

    def without(self, indices: set[int]) -> Photos | None:
        pairs = [(self.paths[a], self.paths[b]) for a, b in self.pairs.tolist() if not {a, b} & indices]
        return PairedPhotos(pairs, self.read) if pairs else None


class HeldOutPhotos(PairedPhotos):
    """Pairs for validation. Only the first photo of each is filled, since training saw the second."""

    def partners(self, index: int) -> list[int]:
        return self.pairs[self.pairs[:, 0] == index, 1].tolist()

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        target = int(rng.choice(self.pairs[:, 0]))
        return self[target], [self[index] for index in self.partners(target)[:count]]


@dataclass(frozen=True)
class Collection:
    scenes: dict[str, Photos]
    """Views of one place each."""
    singles: Photos
    skipped: Sequence[str] = ()
    """Why each file that was left out while opening could not be used."""

    def __str__(self) -> str:
        photos = sum(map(len, self.scenes.values()))
        pairs = sum(len(scene.pairs) for scene in self.scenes.values() if isinstance(scene, PairedPhotos))
        parts = [f"{counted(len(self.scenes), 'scene')} of {counted(photos, 'photo')}"]
        counts = (pairs, "pair"), (len(self.singles), "single photo"), (len(self.skipped), "skipped file")
        return ", ".join(parts + [counted(*count) for count in counts if count[0]])

    def split(self, share: float) -> tuple["Collection", "Collection"]:
        """Training and validation parts. Scenes are kept whole, and chosen by name, so the split is repeatable.

        Of a lone scene, some photos are held out.
        """
        names = sorted(self.scenes, key=lot)
        if len(names) == 1 and (parts := self.scenes[names[0]].hold_out(share)):
            training, validation = ({names[0]: part} for part in parts)
        else:
            held = min(int(np.ceil(share * len(names))), max(len(names) - 1, 0))
            training, validation = ({name: self.scenes[name] for name in part} for part in (names[held:], names[:held]))
        return Collection(training, self.singles, self.skipped), Collection(validation, Photos([]))


def lot(scene: str) -> float:
    """A number in [0, 1) that depends on the name alone. The lowest go to validation."""
    return zlib.crc32(scene.encode(errors="replace")) / 2**32


def group_pairs(
    pairs: Sequence[tuple[str, Any, Any]], read: Callable[[Any], np.ndarray] = read_small
) -> dict[str, Photos]:
    """Scenes from (scene, image, context). Scenes that share a photo become one, so that no split can part them."""
    linked = DisjointSet(scene for scene, _, _ in pairs)
    homes: dict[Any, str] = {}
    for scene, *paths in pairs:
        for path in paths:
            if homes.setdefault(path, scene) != scene:
                linked.merge(homes[path], scene)
    names = {scene: first for group in linked.subsets() for first in [min(group)] for scene in group}
    scenes: dict[str, list[tuple[Any, Any]]] = {}
    for scene, image, context in pairs:
        scenes.setdefault(names[scene], []).append((image, context))
    return {name: PairedPhotos(listed, read) for name, listed in scenes.items()}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
