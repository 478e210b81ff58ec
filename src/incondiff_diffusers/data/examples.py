"""Training examples, made on the fly. Each is a function of the seed and its index alone."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
import torch

from ..geometry import View, build_guide
from ..geometry.fields import reduced, resize
from ..images import InputError
from . import augment
from .folders import Collection, Photos
from .masks import random_hole
from .rendering import render_scene

logger = logging.getLogger(__name__)
T = TypeVar("T")

MOST_VIEWS = 3
MIX = {"real": 0.36, "rendered": 0.26, "warped": 0.12, "alone": 0.26}
"""Real scenes; rendered ones; a single photo and distorted copies of it; a photo without any view."""


class Example(NamedTuple):
    planes: torch.Tensor
    """(C, H, W) uint8: the truth (3), the image as it is known (3), the hole (1), and then the guide's layers."""
    reference: torch.Tensor
    """(3, h, w) uint8"""
    has_reference: bool


class Examples(torch.utils.data.Dataset):
    """An endless data set. With `guided`, each example goes through the same alignment as a user's photos."""

    def __init__(
        self,
        photos: Collection,
        size: int,
        reference_size: int,
        guided: bool,
        seed: int = 0,
        augmented: bool = True,
        mix: dict[str, float] | None = None,
    ) -> None:
        self.size, self.reference_size, self.guided = size, reference_size, guided
        self.seed, self.augmented = seed, augmented
        self.scenes = list(photos.scenes.values())
        self.textures = photos.singles or Photos([path for scene in self.scenes for path in scene.paths])
        shares = mix or (MIX if augmented and guided else {"real": 1.0})
        self.mix = {kind: share for kind, share in shares.items() if self.scenes or kind != "real"}

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, index])
        for _ in range(20):
            try:
                return self._example(rng, *self._pictures(rng))
            except InputError as error:
                logger.warning("Skipped %s", error)
        raise InputError("20 photos in a row could not be read; see the warnings above.")

    def _pictures(self, rng: np.random.Generator) -> tuple[np.ndarray, list[np.ndarray]]:
        kind = _choose(rng, self.mix)
        count = int(rng.choice(MOST_VIEWS, p=[0.74, 0.12, 0.14])) + 1 if self.guided and self.augmented else 1
        shape = self.size, self.size
        if kind == "rendered":
            sizes = [shape] + [(self.size, int(1.2 * self.size))] * count
            truth, *views = (augment.camera_flaws(rng, view.image) for view in render_scene(rng, self.textures, sizes))
        elif kind == "real":
            photo, views = self._frames(rng, count)
            truth = augment.crop(rng, photo, shape, rng.uniform(1, 1.25))
            views = [resize(view, reduced(view.shape, max(1, min(view.shape[:2]) / self.size))) for view in views]
        else:
            photo = self._texture(rng)
            truth = augment.crop(rng, photo, shape, rng.uniform(1, 1.5))
            views = [augment.step_aside(rng, truth) for _ in range(count if kind == "warped" else 0)]
        if not self.augmented:
            return truth, views
        curve = augment.tone_curve(rng, 1)
        return cv2.LUT(truth, curve), [self._vary(rng, cv2.LUT(view, curve), kind) for view in views]

    def _frames(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """A frame of a scene and others, mostly near it in order."""
        scene = self.scenes[_choose(rng, {index: len(scene) ** 0.6 for index, scene in enumerate(self.scenes)})]
        target = int(rng.integers(len(scene)))
        others = [index for index in range(len(scene)) if index != target]
        odds = np.abs(np.array(others) - target) ** -1.3
        chosen = rng.choice(others, min(count, len(others)), replace=False, p=odds / odds.sum())
        return scene[target], [scene[int(index)] for index in chosen]

    def _texture(self, rng: np.random.Generator) -> np.ndarray:
        return self.textures[int(rng.integers(len(self.textures)))]

    def _vary(self, rng: np.random.Generator, view: np.ndarray, kind: str) -> np.ndarray:
        if kind != "rendered" and rng.random() < 0.25:
            view = augment.passer_by(rng, view, self._texture(rng))
        if rng.random() < (0.5 if kind == "warped" else 0.15):
            view = augment.another_day(rng, view)
        elif rng.random() < 0.5:
            view = cv2.LUT(view, augment.tone_curve(rng, 1))
        if rng.random() < 0.15:  # From farther away.
            view = resize(view, reduced(view.shape, rng.uniform(1.1, 1.9)))
        return augment.camera_flaws(rng, view) if kind == "warped" else view

    def _example(self, rng: np.random.Generator, truth: np.ndarray, views: Sequence[np.ndarray]) -> Example:
        hole = random_hole(rng, (self.size, self.size))
        image = View(truth, hole, pixels=self.size**2)
        planes = [truth.transpose(2, 0, 1), image.rgb.transpose(2, 0, 1), hole[None].astype(np.uint8)]
        if self.guided:
            guide = build_guide(image, [View(view) for view in views])
            planes += list(guide.stack())
            views = [view for view, matched in zip(views, guide.matched, strict=True) if matched]
        shape = self.reference_size, self.reference_size
        reference = augment.crop(rng, views[0], shape) if views else np.zeros((*shape, 3), np.uint8)
        packed = np.ascontiguousarray(np.concatenate(planes)), reference.transpose(2, 0, 1).copy()
        return Example(torch.from_numpy(packed[0]), torch.from_numpy(packed[1]), bool(views))


def _choose(rng: np.random.Generator, odds: dict[T, float]) -> T:
    weights = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=weights / weights.sum())]
