"""Where views disagree about a hole, two that agree outvote a third, whatever it shows."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ..base.fields import blur, channel_mean, dilate, erode, reduced, resize, touched
from ..geometry import Guide
from ..geometry.layers import Layer

_SAME, _OTHER = 28, 45
"""Grey levels within which two views show the same, and beyond which they plainly do not."""
_FEWEST_CELLS = 4


def is_disputed(guide: Guide, hole: np.ndarray) -> bool:
    """Whether there are just two views, and they show other things in a part of the `hole`."""
    views = [own[0] for own in guide.by_view().values()]
    return len(views) == 2 and bool(_solid(_gap(*views) > _OTHER, hole).any())


def without_outvoted(guide: Guide, hole: np.ndarray) -> Guide:
    views = list(guide.by_view().values())
    if len(views) < 3:
        return guide
    gaps = {frozenset(pair): _gap(*(views[at][0] for at in pair)) for pair in combinations(range(len(views)), 2)}
    layers = []
    for index, own in enumerate(views):
        others = [at for at in range(len(views)) if at != index]
        gap = {at: gaps[frozenset((index, at))] for at in others}
        lost = [
            (gaps[frozenset((a, b))] < _SAME) & (gap[a] > _OTHER) & (gap[b] > _OTHER)
            for a, b in combinations(others, 2)
        ]
        nearest = np.fmin.reduce(list(gap.values()))
        core = _solid(np.any(lost, 0) & (nearest > _OTHER), hole)
        whole = dilate(dilate(core, 4) & (nearest > _OTHER) | core, 2)
        cover = resize(whole.astype(np.float32), hole.shape) > 0.5
        layers += [layer.without(cover, guide.image) for layer in own] if core.any() else own
    return replace(guide, layers=layers)


def _gap(a: Layer, b: Layer) -> np.ndarray:
    """At a quarter of the size, where a slight misalignment does not count. NaN unless both saw the place."""
    shape = reduced(a.visible.shape, 4)
    gap = channel_mean(np.abs(blur(resize(a.colours - b.colours, shape), 0.7)))
    return np.where(resize(((a.prior > 0) & (b.prior > 0)).astype(np.float32), shape) > 0.9, gap, np.nan)


def _solid(cells: np.ndarray, hole: np.ndarray) -> np.ndarray:
    core = erode(cells, 1) & touched(hole, cells.shape)
    return core & (core.sum() >= _FEWEST_CELLS)
