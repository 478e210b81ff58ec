"""Training examples, made on the fly. Each is a function of the seed and its index alone, except from a stream."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import ConcatDataset

from ..base import InputError
from ..base.fields import reduced, resize
from ..geometry import View, build_guide
from ..model.conditions import pack_layers
from ..model.transformer import ARCHITECTURES
from ..pipeline.conditioning import guide_for
from ..scene.sources import choose_sources
from ..sources.collection import Collection, lot
from . import augment
from .masks import large_hole, random_hole
from .rendering import procedural_textures, render_scene

logger = logging.getLogger(__name__)

_TRIES = 100
MOST_VIEWS = 3
MIX = {"real": 0.36, "rendered": 0.26, "warped": 0.12, "alone": 0.26}
"""The odds of a real scene, a rendered one, a photo with distorted copies as its views, and one without a view."""
_VIEW_COUNT_ODDS = 0.62, 0.22, 0.16
"""The odds of one, two and three views. Most calls have one, and each further view takes time to align."""
_LARGE_ALONE, _LARGE_WITH_VIEWS = 0.6, 0.15
"""The odds that a guided model gets a large hole. Views are hard to align to the little that such a hole leaves."""


class Example(NamedTuple):
    planes: torch.Tensor
    """(C, H, W) uint8: the truth (3), the image as it is known (3), the hole (1), and then the guide's layers."""
    reference: torch.Tensor
    """(3, h, w) uint8"""
    has_reference: bool


class Examples(torch.utils.data.Dataset):
    """An endless data set. With a `guide_kind`, each example gets the same alignment and cut as a user's photos.

    `mix` gives the odds of each kind in `MIX`. By default an unguided model sees real pairs only, as in the paper.
    `cutouts` are RGBA pictures of people and cars, which become holes, and strangers in the views.
    """

    def __init__(
        self,
        photos: Collection,
        size: int,
        reference_size: int,
        guide_kind: str | None,
        seed: int = 0,
        augmented: bool = True,
        mix: dict[str, float] | None = None,
        cutouts: Sequence[np.ndarray] = (),
    ) -> None:
        self.size = size
        self.reference_size = reference_size
        self.architecture = ARCHITECTURES[guide_kind]
        self.seed = seed
        self.augmented = augmented
        self.cutouts = cutouts
        self.guided = bool(guide_kind)
        self.scenes = list(photos.scenes.values())
        weights = np.array([scene.weight for scene in self.scenes], float)
        self.odds = weights / weights.sum()
        self.textures: Any = photos.singles or (
            ConcatDataset(self.scenes) if self.scenes else procedural_textures(np.random.default_rng(0), 16)  # type: ignore[arg-type]
        )
        if mix is None:
            usual = MIX if augmented and self.guided else {"real": 1.0}
            mix = {kind: share for kind, share in usual.items() if self.scenes or kind != "real"} or usual
        if not (set(mix) <= set(MIX) and all(0 <= share < np.inf for share in mix.values()) and any(mix.values())):
            raise InputError(f"The mix {mix} must give positive shares to some of {', '.join(MIX)}.")
        if mix.get("real") and not self.scenes:
            raise InputError(
                f"Real pairs are needed, and the data has {photos}. "
                "Expected two or more views of each scene; see docs/data.md."
            )
        self.mix = mix
        # One flag for each unreadable photo, found by its message, and shared with the data loader's workers.
        self._unreadable = torch.zeros(2**20, dtype=torch.bool).share_memory_()

    @property
    def skipped(self) -> int:
        """How many different photos could not be read so far."""
        return int(self._unreadable.count_nonzero())

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, index])
        for _ in range(_TRIES):
            try:
                return self._example(rng, *self._pictures(rng))
            except InputError as error:
                problem = str(error)
                if not self._unreadable[flag := int(lot(problem) * len(self._unreadable))]:
                    self._unreadable[flag] = True
                    logger.warning("Skipped (%d so far): %s", self.skipped, problem)
        raise InputError(f"{_TRIES} examples in a row had a photo that could not be read; the last: {problem}")

    def _pictures(self, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
        kind = _choose(rng, self.mix)
        count = int(rng.choice(MOST_VIEWS, p=_VIEW_COUNT_ODDS)) + 1 if self.guided and self.augmented else 1
        shape = self.size, self.size
        if kind == "rendered":
            sizes = [shape] + [(self.size, int(1.2 * self.size))] * count
            truth, *views = (augment.camera_flaws(rng, view.image) for view in render_scene(rng, self.textures, sizes))
        elif kind == "real":
            photo, views = self.scenes[rng.choice(len(self.scenes), p=self.odds)].draw(rng, count)
            truth = augment.crop(rng, photo, shape, rng.uniform(1, 1.25))
            views = [resize(view, reduced(view.shape, max(1, min(view.shape[:2]) / self.size))) for view in views]
        else:
            photo = self._texture(rng)
            truth = augment.crop(rng, photo, shape, rng.uniform(1, 1.5))
            if self.augmented and (look := rng.random()) < 0.45:
                truth = augment.repeated(rng, truth) if look < 0.1 else augment.close_up(rng, truth)
            views = [augment.step_aside(rng, truth) for _ in range(count if kind == "warped" else 0)]
        if not self.augmented:
            return truth, views
        curve = augment.tone_curve(rng, 1)
        return cv2.LUT(truth, curve), [self._vary(rng, cv2.LUT(view, curve), kind) for view in views]

    def _texture(self, rng: np.random.Generator) -> np.ndarray:
        return self.textures[int(rng.integers(len(self.textures)))]

    def _vary(self, rng: np.random.Generator, view: np.ndarray, kind: str) -> np.ndarray:
        if rng.random() < (0.15 if kind == "rendered" else 0.3):  # A rendered scene has strangers of its own.
            view = augment.passer_by(rng, view, self._texture(rng), self.cutouts)
        if rng.random() < (0.25 if kind == "warped" else 0.15):
            view = augment.another_day(rng, view)
        elif rng.random() < 0.5:
            view = cv2.LUT(view, augment.tone_curve(rng, 1))
        if rng.random() < 0.15:  # From farther away.
            view = resize(view, reduced(view.shape, rng.uniform(1.1, 1.9)))
        return augment.camera_flaws(rng, view) if kind == "warped" else view

    def _example(self, rng: np.random.Generator, truth: np.ndarray, views: Sequence[np.ndarray]) -> Example:
        square = self.size, self.size
        # The choice has a stream of its own, so that the odds change no other example.
        is_large = self.guided and rng.spawn(1)[0].random() < (_LARGE_WITH_VIEWS if views else _LARGE_ALONE)
        hole = large_hole(rng, square) if is_large else random_hole(rng, square, self.cutouts)
        image = View(truth, hole, pixels=self.size**2)
        planes = [truth.transpose(2, 0, 1), image.rgb.transpose(2, 0, 1), hole[None].astype(np.uint8)]
        if self.guided:
            sources = [View(view) for view in views]
            guide = choose_sources(build_guide(image, sources), hole).guide  # The detector would be too slow.
            planes += list(pack_layers(guide_for(self.architecture, guide)).numpy())
            views = [views[sources.index(view.source)] for view in guide.views]
        shape = self.reference_size, self.reference_size
        reference = augment.crop(rng, views[0], shape) if views else np.zeros((*shape, 3), np.uint8)
        packed = np.ascontiguousarray(np.concatenate(planes)), reference.transpose(2, 0, 1).copy()
        return Example(torch.from_numpy(packed[0]), torch.from_numpy(packed[1]), bool(views))


def _choose(rng: np.random.Generator, odds: dict[str, float]) -> str:
    weights = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=weights / weights.sum())]
