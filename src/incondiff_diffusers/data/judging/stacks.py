"""Still scenes as the product aligns them, with real misalignment and parallax. That is slow, so they are cached."""

import hashlib
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...base.files import staged
from ...geometry import View, build_guide
from ...geometry.refinement import laid_over
from ...geometry.view import working_shape
from ...sources.collection import Collection
from .. import augment
from ..rendering import procedural_textures, render_scene

MOST_FRAMES = 6
_ALIGNED_PIXELS = 400 * 400
"""The area at which views are aligned. As in a call, they are then laid over the photo at a larger one."""
_LAID_PIXELS = 520 * 520
_RENDERED_SHAPE = 336, 448
_RENDERED_SHARE = 0.3

Stack = tuple[np.ndarray, np.ndarray]
"""Frames (N, H, W, 4) of uint8, whose last channel is 255 where known; and (N,), which are from the first's spot."""


def load_stacks(photos: Collection, count: int, seed: int, cache_dir: Path) -> list[Stack]:
    """Align `count` photos with their views, or read what an earlier run aligned. Drop those that no view matches."""
    paths = [scene.paths for scene in photos.scenes.values()]
    key = hashlib.sha256(repr((paths, photos.singles.paths, seed)).encode()).hexdigest()[:16]
    folder = cache_dir / f"judge-stacks-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    stacks = []
    for index in tqdm(range(count), "Aligning still scenes", disable=None):
        file = folder / f"{index}.npz"
        if not file.exists():
            frames, same_spot = _align(*_still_scene(np.random.default_rng([seed, index]), photos))
            with staged(file) as (temporary,), temporary.open("wb") as stream:
                np.savez(stream, frames=frames, same_spot=same_spot)
        with np.load(file) as stored:
            stacks.append((stored["frames"], stored["same_spot"]))
    return [stack for stack in stacks if len(stack[0]) > 1]


def _still_scene(rng: np.random.Generator, photos: Collection) -> tuple[np.ndarray, list[np.ndarray]]:
    """A photo and its views, real or rendered."""
    view_count = int(rng.integers(2, MOST_FRAMES))
    scenes = list(photos.scenes.values())
    if scenes and rng.random() > _RENDERED_SHARE:
        weights = np.array([scene.weight for scene in scenes], float)
        return scenes[rng.choice(len(scenes), p=weights / weights.sum())].draw(rng, view_count)
    rendered = render_scene(
        rng,
        photos.singles or procedural_textures(rng, 16),
        [_RENDERED_SHAPE] * (1 + view_count),
        baseline=0.4 * rng.random() ** 2,
        transients=False,
        relight=False,
    )
    photo, *views = (augment.camera_flaws(rng, view.image) for view in rendered)
    return photo, views


def _align(photo: np.ndarray, views: list[np.ndarray]) -> Stack:
    guide = build_guide(View(photo, None, _ALIGNED_PIXELS), [View(view, None, _ALIGNED_PIXELS) for view in views])
    shape = working_shape(photo.shape, _LAID_PIXELS)
    whole = np.s_[0 : photo.shape[0], 0 : photo.shape[1]]
    frames = [np.dstack([View(photo, None, _LAID_PIXELS).rgb, np.full(shape, 255)])]
    same_spot = [True]
    for view in guide.views:
        colours, known = laid_over(view.main, photo.shape, whole, shape)
        frames.append(np.dstack([colours.clip(0, 255).round(), 255 * known]))
        same_spot.append(view.is_same_spot)
    return np.array(frames, np.uint8), np.array(same_spot)
