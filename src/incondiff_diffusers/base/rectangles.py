"""The paper's random mask, for training and for evaluation."""

from functools import cache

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
