"""Still scenes as the product aligns them, with real misalignment and parallax. That is slow, so they are cached."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...base.fields import lookup, pixel_grid, plane_of, project
from ...base.files import staged
from ...geometry import View, build_guide
from ...geometry.layers import Layer
from ...geometry.refinement import laid_over
from ...model.judge import VERDICTS
from ...sources.collection import Collection
from .. import augment
from ..rendering import procedural_textures, render_scene
from .canvas import Canvas
from .fences import add_fence

MOST_FRAMES = 6
_ALIGNED_PIXELS = 400 * 400
"""The area at which views are aligned. As in a call, they are then laid over the photo at a larger one."""
_LAID_PIXELS = 520 * 520
_RENDERED_SHAPE = 336, 448
_RENDERED_SHARE = 0.3
_KINDS = "dense", "dense", "fenced", "dense", "flat", "dense", "fenced", "dense", "dense", "fenced flat"
"""The scenes take these in turn. A fence that is there before the alignment misleads it, as a real one does. Flat
views are laid over the photo by one plane each."""

Stack = tuple[np.ndarray, np.ndarray]
"""Frames (N, H, W, 5) of uint8: colours, 255 where known, and a fence's cover; and (N,), which are from one spot."""


def load_stacks(photos: Collection, count: int, seed: int, cache_dir: Path) -> list[Stack]:
    """Align `count` photos with their views, or read what an earlier run aligned. Drop those that no view matches."""
    paths = [scene.paths for scene in photos.scenes.values()]
    key = hashlib.sha256(repr((paths, photos.singles.paths, seed, _KINDS)).encode()).hexdigest()[:16]
    folder = cache_dir / f"judge-stacks-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    stacks = []
    for index in tqdm(range(count), "Aligning still scenes", disable=None):
        file = folder / f"{index}.npz"
        if not file.exists():
            frames, same_spot = _stack(np.random.default_rng([seed, index]), photos, _KINDS[index % len(_KINDS)])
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


def _stack(rng: np.random.Generator, photos: Collection, kind: str) -> Stack:
    photo, views = _still_scene(rng, photos)
    pictures = [photo, *views]
    fences = [np.zeros_like(picture) for picture in pictures]
    if "fenced" in kind:
        pictures, fences = _behind_fence(rng, pictures)
    photo = pictures[0]
    image, *sources = (View(picture, None, _ALIGNED_PIXELS) for picture in pictures)
    laid, fence = (View(picture, None, _LAID_PIXELS).rgb for picture in (photo, fences[0]))
    whole = np.s_[0 : photo.shape[0], 0 : photo.shape[1]]
    frames = [np.dstack([laid, np.full(laid.shape[:2], 255), fence[..., 0]])]
    same_spot = [True]
    for view in build_guide(image, sources).views:
        layer = _flattened(view.main) if "flat" in kind else view.main
        source = View(fences[1 + sources.index(view.source)], None, _ALIGNED_PIXELS)
        fence_layer = replace(layer, source=source, gain=np.ones(3), offset=np.zeros(3))
        colours, known = laid_over(layer, photo.shape, whole, laid.shape[:2])
        fence = laid_over(fence_layer, photo.shape, whole, laid.shape[:2])[0]
        frames.append(np.dstack([colours.clip(0, 255).round(), 255 * known, fence[..., 0].clip(0, 255)]))
        same_spot.append(view.is_same_spot)
    return np.array(frames, np.uint8), np.array(same_spot)


def _behind_fence(rng: np.random.Generator, pictures: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The `pictures` with one fence in front of them all, and its mask in each, as a picture."""
    pictures = [View(picture, None, _LAID_PIXELS).rgb for picture in pictures]
    canvas = Canvas(rng, [], len(pictures), max(max(picture.shape) for picture in pictures))
    boxes = [np.s_[: picture.shape[0], : picture.shape[1]] for picture in pictures]
    for frame, box, picture in zip(canvas.frames, boxes, pictures, strict=True):
        frame[box] = picture
    add_fence(canvas, is_in_front=True)
    masks = np.repeat(255 * canvas.truth[:, VERDICTS.index("obstruction"), ..., None], 3, -1)
    fenced, fences = (
        [frame[box].clip(0, 255).astype(np.uint8) for frame, box in zip(frames, boxes, strict=True)]
        for frames in (canvas.frames, masks)
    )
    return fenced, fences


def _flattened(layer: Layer) -> Layer:
    plane = plane_of(layer.positions)
    if plane is None:
        return layer
    positions = project(pixel_grid(layer.prior.shape), plane)
    return replace(layer, positions=positions, prior=lookup(layer.source.known, positions).astype(np.float32))
