"""Random holes, and the outlines of strangers."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ..base import InputError
from ..base.files import local
from ..base.rectangles import rectangles
from ..images import read_photo
from ..images.colour import to_depth

_MOST_HIDDEN = 2 / 3


def read_cutouts(folder: Path) -> list[np.ndarray]:
    """The PNGs of a folder, as uint8 RGBA."""
    cutouts = []
    for path in sorted(local(folder).glob("[!.]*.[pP][nN][gG]")):
        if (photo := read_photo(path)).alpha is None:
            raise InputError(f"--cutouts_dir: {path} has no transparency; scripts/cut_out.py makes cut-outs.")
        cutouts.append(np.dstack([photo.rgb, to_depth(photo.alpha, np.uint8)]))
    if not cutouts:
        raise InputError(f"--cutouts_dir {folder} holds no PNG; scripts/cut_out.py makes cut-outs.")
    return cutouts


def blobs(rng: np.random.Generator, shape: tuple[int, int], count: int, size: float) -> np.ndarray:
    """Rounded shapes like people and cars, each about `size` of the picture's side across."""
    hole = np.zeros(shape, np.uint8)
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    for _ in range(count):
        waves = sum(rng.normal(0, 0.2 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(2, 8))
        radius = 0.5 * size * min(shape) * rng.uniform(0.6, 1.4) * np.exp(waves * rng.choice([0.2, 1.0]))
        stretch = np.exp(rng.uniform(-0.6, 0.6))
        outline = radius * (np.cos(angles) * stretch + 1j * np.sin(angles) / stretch) * np.exp(1j * rng.normal(0, 0.4))
        outline += complex(shape[1] * rng.uniform(0.1, 0.9), shape[0] * rng.uniform(0.1, 0.9))
        cv2.fillPoly(hole, [np.c_[outline.real, outline.imag].astype(np.int32)], (1,))
    return hole > 0


def strokes(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Brush strokes, from wires to broad swipes."""
    hole = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(2, 6)):
        path = (rng.uniform(0.1, 0.9, 2) + rng.normal(0, 0.18, (4, 2)).cumsum(0)) * shape[::-1]
        width = max(1, int(min(shape) * np.exp(rng.uniform(np.log(0.008), np.log(0.14)))))
        cv2.polylines(hole, [path.astype(np.int32)], False, (1,), width)
    return hole > 0


def scatter(rng: np.random.Generator, shape: tuple[int, int], cutouts: Sequence[np.ndarray], count: int) -> np.ndarray:
    """An RGBA picture with this many of the RGBA `cutouts` in it, in any size and either way round."""
    canvas = np.zeros((*shape, 4), np.uint8)
    for index in rng.integers(len(cutouts), size=count):
        cutout = cutouts[index]
        scale = rng.uniform(0.25, 0.8) * min(shape) / max(cutout.shape[:2])
        linear = np.diag([rng.choice([-scale, scale]), scale])
        place = np.c_[linear, rng.uniform(0.1, 0.9, 2) * shape[::-1] - linear @ cutout.shape[1::-1] / 2]
        figure = cv2.warpAffine(cutout, place, shape[::-1])
        np.copyto(canvas, figure, where=figure[..., 3:] > canvas[..., 3:])
    return canvas


def borders(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """The margins by which a frame is widened, on one to four sides."""
    sides = rng.permutation(4) <= rng.integers(4)
    top, left, bottom, right = (sides * rng.uniform(0.1, min(0.4, 0.8 / sides.sum()), 4) * (2 * shape)).astype(int)
    hole = np.ones(shape, bool)
    hole[top : shape[0] - bottom, left : shape[1] - right] = False
    return hole


def large_hole(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Borders or a broad blob, and further shapes as long as a third of the picture stays."""
    hole = np.zeros(shape, bool)
    first = borders(rng, shape) if rng.random() < 0.4 else blobs(rng, shape, 1, 0.6)
    for part in (first, blobs(rng, shape, 1, 0.55), strokes(rng, shape), blobs(rng, shape, 2, 0.3)):
        if (hole | part).mean() <= _MOST_HIDDEN:
            hole |= part
    return hole


def random_hole(rng: np.random.Generator, shape: tuple[int, int], cutouts: Sequence[np.ndarray] = ()) -> np.ndarray:
    kind = rng.random()
    if cutouts and 0.4 < kind < 0.6:
        return cv2.dilate(scatter(rng, shape, cutouts, 4)[..., 3], np.ones((7, 7), np.uint8)) > 0
    if kind < 0.4:
        return rectangles(rng, shape, rng.uniform(0.21, 0.48), int(rng.integers(4, 11)))
    hole = blobs(rng, shape, int(rng.integers(2, 5)), rng.uniform(0.18, 0.42))
    return hole | strokes(rng, shape) if kind > 0.85 else hole
