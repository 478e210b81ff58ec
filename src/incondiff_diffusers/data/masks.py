"""Random holes."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

_AREA = 0.5, 1.5  # A rectangle's area, as a multiple of the mean.
_LOG_ASPECT = -0.8, 0.8


def rectangles(rng: np.random.Generator, shape: tuple[int, int], ratio: float = 0.4, count: int = 10) -> np.ndarray:
    """The paper's random mask: a union of `count` rectangles that covers `ratio` of the picture on average."""
    hole, mean_area = np.zeros(shape, bool), np.interp(ratio, *_coverage_curve(count))
    for _ in range(count):
        sides = _sides(mean_area * rng.uniform(*_AREA), rng.uniform(*_LOG_ASPECT))
        height, width = (sides * shape).round().astype(int).clip(1, shape)
        top, left = rng.integers(0, shape[0] - height + 1), rng.integers(0, shape[1] - width + 1)
        hole[top : top + height, left : left + width] = True
    return hole


def _sides(area: float | np.ndarray, log_aspect: float | np.ndarray) -> np.ndarray:
    return np.sqrt([area * np.exp(-log_aspect), area * np.exp(log_aspect)])


@cache
def _coverage_curve(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The expected share under `count` rectangles, and the mean areas that give it.

    Rectangles lie wholly inside the picture and so pile up in its middle: 1 - (1 - area)^count overstates the share.
    """
    mean_areas, x, nodes = np.linspace(0, 1.4, 100) ** 2, (np.arange(32) + 0.5) / 64, (np.arange(8) + 0.5) / 8
    area, log_aspect = np.meshgrid(*(np.interp(nodes, (0, 1), limits) for limits in (_AREA, _LOG_ASPECT)))
    shares = []
    for mean_area in mean_areas:
        side = _sides(mean_area * area.ravel(), log_aspect.ravel()).clip(0, 1 - 1e-6)[..., None]  # (2, 64, 1)
        rows, columns = (np.minimum(x, 1 - side) - np.maximum(x - side, 0)) / (1 - side)  # The chance to span x.
        shares.append(1 - np.mean((1 - rows.T @ columns / len(rows)) ** count))
    return np.array(shares), mean_areas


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


def random_hole(rng: np.random.Generator, shape: tuple[int, int], cutouts: Sequence[np.ndarray] = ()) -> np.ndarray:
    kind = rng.random()
    if cutouts and 0.4 < kind < 0.6:
        return cv2.dilate(scatter(rng, shape, cutouts, 4)[..., 3], np.ones((7, 7), np.uint8)) > 0
    if kind < 0.4:
        return rectangles(rng, shape, rng.uniform(0.21, 0.48), int(rng.integers(4, 11)))
    hole = blobs(rng, shape, int(rng.integers(2, 5)), rng.uniform(0.18, 0.42))
    return hole | strokes(rng, shape) if kind > 0.85 else hole
