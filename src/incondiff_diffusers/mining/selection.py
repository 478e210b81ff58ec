"""The score of a pair, and the choice among scored pairs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from ..sources.manifest import Pair

T = TypeVar("T")

CANDIDATES = 24
"""How many others a frame is compared with, however large its scene. More finds better pairs, and takes longer."""
_REPEAT_OVERLAP, _REPEAT_ANGLE = 0.9, 0.5  # With more overlap and fewer degrees, one photo repeats another.


@dataclass(frozen=True)
class Settings:
    min_overlap: float = 0.2
    min_angle: float = 1.0
    max_angle: float = 75.0
    pairs_per_image: int = 4
    distance: float = 15.0
    """Metres from a camera of poses.csv to what it typically sees."""


class Candidate(NamedTuple):
    scene: str
    image: str
    context: str
    overlap: float
    """Intersection over union of what the two see."""
    angle: float
    """Degrees between the two lines of sight to a shared point; the median over those points."""
    preference: float = 1.0

    @property
    def score(self) -> float:
        """The pair score of CroCo v2, which is highest at 60 degrees, and zero at 0 and 90."""
        cosine = np.cos(np.radians(self.angle))
        return float(self.preference * self.overlap * 4 * cosine * (1 - cosine))


def select(candidates: Iterable[Candidate], settings: Settings) -> list[Pair]:
    """The best pairs first, until each photo is in enough of them. A photo that repeats another is left out."""
    unique = {frozenset((candidate.image, candidate.context)): candidate for candidate in candidates}
    repeats: set[str] = set()
    for _, image, context, overlap, angle, _ in unique.values():
        if overlap > _REPEAT_OVERLAP and angle < min(_REPEAT_ANGLE, settings.min_angle) and image not in repeats:
            repeats.add(context)
    uses: Counter[str] = Counter()
    pairs = []
    for candidate in sorted(unique.values(), key=lambda candidate: -candidate.score):
        scene, image, context, overlap, angle, _ = candidate
        fits = overlap >= settings.min_overlap and settings.min_angle <= angle <= settings.max_angle
        if fits and not {image, context} & repeats and max(uses[image], uses[context]) < settings.pairs_per_image:
            uses.update((image, context))
            pairs.append(Pair(scene, image, context, float(overlap), float(angle), candidate.score))
    return sorted(pairs)


def sharing(seen: Sequence[np.ndarray]) -> list[list[int]]:
    """For each frame, some later frames that see the same things; `seen` holds the ids of those things.

    Partners are drawn through shared ids, so the cost stays linear even when every frame sees the same thing.
    """
    ids, frames = np.concatenate(seen), np.repeat(np.arange(len(seen)), [len(own) for own in seen])
    order = np.argsort(ids, kind="stable")
    ids, frames, rng = ids[order], frames[order], np.random.default_rng(0)
    partners: list[set[int]] = [set() for _ in seen]
    for frame, own in enumerate(seen):
        probes = rng.choice(own, 16 * CANDIDATES) if len(own) else own
        drawn = frames[rng.integers(np.searchsorted(ids, probes), np.searchsorted(ids, probes, "right"))]
        for other in list(dict.fromkeys(drawn[drawn != frame].tolist()))[:CANDIDATES]:
            partners[min(frame, other)].add(max(frame, other))
    return [sorted(others) for others in partners]


def union_overlap(a: float, b: float) -> float:
    """Intersection over union, from the share of each view that the other sees."""
    return a * b / (a + b - a * b) if a and b else 0.0


def angle_between(a: np.ndarray, b: np.ndarray) -> float:
    """The median angle between directions (N, 3), in degrees."""
    cosines = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1) + 1e-30)
    return float(np.degrees(np.arccos(np.clip(np.sort(cosines)[len(cosines) // 2], -1, 1))))


def progress(items: Iterable[T], label: str, total: int | None = None, unit: str = "frame") -> Iterator[T]:
    """Iterate over `items` with a progress bar, which shows only on a terminal and only if the work lasts."""
    return iter(tqdm(items, label, total, leave=False, unit=unit, delay=0.5, disable=None))
