"""Which of many views best see a hole, judged from sketches of them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..base.fields import pixel_grid
from .comparison import same_thing
from .overlay import Overlay, Sketch

_Option = TypeVar("_Option")
USUAL_VIEWS, MOST_VIEWS = 3, 6
"""There are more than the usual number only for holes that those do not see."""
_SAMPLES = 2000  # Pixels of the holes at which coverage is counted, as many for a small one as for a large one.
_BLOCKED = 0.25
"""The worth of a place at which the view seems to show the obstacle too."""
_SEEN = 0.3
"""The worth from which a place counts as seen."""


def samples_of(hole: np.ndarray) -> np.ndarray:
    """Flat indices of pixels."""
    pixels = np.flatnonzero(hole)
    parts = ndimage.label(hole)[0].ravel()[pixels]
    running = np.cumsum(1 / np.bincount(parts)[np.sort(parts)])
    return pixels[parts.argsort(kind="stable")][
        running.searchsorted((np.arange(_SAMPLES) + 0.5) * running[-1] / _SAMPLES)
    ]


def sight(laid: Overlay, view: Sketch, hole: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """A view sees a place well if it is in its frame, clear of the obstacle, sharp, and close to matches."""
    worth = laid.seen.astype(np.float32)
    parts = ndimage.label(hole)[0]
    sizes = np.bincount(parts[hole])
    for index in np.argsort(-sizes)[:16]:
        part, reach = parts == index, int(np.sqrt(sizes[index]))
        if sizes[index] >= 12 and (shift := same_thing(laid.image.grey, laid.grey, part, reach)) is not None:
            worth[ndimage.shift(part, shift, order=0)] *= _BLOCKED
    (xy, yy), (xx, yx) = (np.moveaxis(step, -1, 0) for step in np.gradient(laid.positions, axis=(0, 1)))
    sharpness = np.sqrt((xx * yy - xy * yx).ravel()[samples].clip(0)) * view.zoom / laid.image.zoom
    gap = KDTree(laid.points).query(pixel_grid(hole.shape).reshape(-1, 2)[samples], 8)[0].mean(1)
    return worth.ravel()[samples] * np.sqrt(sharpness.clip(0, 1)) / (1 + gap / (0.3 * np.sqrt(hole.size)))


def ranked(options: Sequence[_Option], sight_of: Callable[[_Option], np.ndarray], count: int) -> list[_Option]:
    """Greedy coverage. A second view of a place is worth less than the first, but not nothing: it can outvote."""
    chosen: list[_Option] = []
    left, need = [option for option in options if sight_of(option).mean() > 0.002], np.ones(_SAMPLES)
    while left and len(chosen) < count:
        chosen.append(left.pop(int(np.argmax([(sight_of(option) * need).sum() for option in left]))))
        need = need * (1 - sight_of(chosen[-1]))
    return chosen


def needed(sights: Sequence[np.ndarray], hole: np.ndarray) -> list[int]:
    """Of ranked views: the usual number, and each further one that is the first to see a good part of some hole.

    Many holes are a crowd, which stands in the views too, so each beyond the second adds a view.
    """
    seen, holes = np.maximum.accumulate([np.zeros(_SAMPLES), *sights]) > _SEEN, ndimage.label(hole)[1]
    fresh = (seen[1:] & ~seen[:-1]).sum(1) > _SAMPLES / (4 * holes)
    usual = MOST_VIEWS if hole.all() else max(USUAL_VIEWS, holes + 1)
    return [rank for rank in range(len(sights)) if rank < usual or fresh[rank]][:MOST_VIEWS]
