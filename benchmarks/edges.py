"""How often a straight edge stays on its line across an unseen hole of 100 px, in rendered rooms and streets."""

import argparse
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.base.fields import grey, pixel_grid, sample
from incondiff_diffusers.data.rendering import procedural_textures, render_scene
from incondiff_diffusers.geometry.segments import find_segments

SHAPE, HOLE, TOLERANCE = (384, 512), 100, 1.5
SHORTEST = HOLE + 60
"""An edge shows for at least 30 px on either side of its hole."""
ACROSS = np.arange(-8, 8.1, 0.25)


def steps_across(picture: np.ndarray, edge: np.ndarray, length: int) -> np.ndarray:
    """(stations, ACROSS, 3): the change of colour across the middle `length` of an `edge`, for each 10 px of it."""
    along = (edge[1] - edge[0]) / np.linalg.norm(edge[1] - edge[0])
    normal = np.array([-along[1], along[0]])
    points = edge.mean(0) + (np.arange(length) - length / 2)[:, None, None] * along + ACROSS[:, None] * normal
    after, before = (sample(picture.astype(np.float32), np.float32(points + side * normal)) for side in (1, -1))
    return (after - before).reshape(-1, 10, len(ACROSS), 3).mean(1)


def strays(picture: np.ndarray, truth: np.ndarray, edge: np.ndarray, length: int = HOLE) -> float:
    """The farthest that the strongest step like the true one lies from the `edge`, at any station."""
    step = steps_across(truth, edge, length)[:, len(ACROSS) // 2].mean(0)
    return float(np.abs(ACROSS[(steps_across(picture, edge, length) @ step).argmax(1)]).max())


def cases(first_seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Scenes, each with one of its long edges that is itself within 0.75 px of its line by this measure."""
    for seed in count(first_seed):
        rng = np.random.default_rng(seed)
        (view,) = render_scene(rng, procedural_textures(rng, 8), [SHAPE], kind=("room", "street")[seed % 2])
        edges = find_segments(grey(view.image), np.ones(SHAPE, bool))
        edges = edges[np.linalg.norm(edges[:, 1] - edges[:, 0], axis=1) >= SHORTEST]
        for edge in rng.permutation(edges):
            if strays(view.image, view.image, edge, SHORTEST) <= TOLERANCE / 2:
                yield view.image, edge
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default=bundled_checkpoint())
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--picture", type=Path, help="a sheet of the fills that stray, each beside its truth")
    options = parser.parse_args()
    pipe = InConDiffInpaintPipeline.from_pretrained(options.checkpoint)
    pipe.set_progress_bar_config(disable=True)

    distances, failures = [], []
    for truth, edge in islice(cases(options.seed), options.cases):
        middle = edge.mean(0)
        hole = np.linalg.norm(pixel_grid(SHAPE) - middle, axis=2) < HOLE / 2
        filled = np.asarray(pipe(truth * ~hole[..., None], hole, generator=torch.manual_seed(0)).images[0])
        distances.append(strays(filled, truth, edge))
        if distances[-1] > TOLERANCE:
            failures.append(np.vstack([cv2.getRectSubPix(own, (180, 180), middle) for own in (filled, truth)]))
    print(f"{len(distances) - len(failures)} of {len(distances)} edges stay within {TOLERANCE} px.")
    print(f"The median strays by {np.median(distances):.2f} px.")
    if options.picture and failures:
        Image.fromarray(np.hstack(failures)).save(options.picture)


if __name__ == "__main__":
    main()
