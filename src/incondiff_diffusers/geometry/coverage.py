"""Rank views by what each adds to those before it. Folders, windows and clips all choose their views this way."""

from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

import numpy as np

_Key = TypeVar("_Key", bound=Hashable)

_REPEAT_WORTH = 0.2  # The worth of a view of a place that another has shown. More prefers outvoting to covering.


def by_coverage(sights: Mapping[_Key, np.ndarray], repeat_worth: float = _REPEAT_WORTH) -> Iterator[_Key]:
    """Yield the views, the best first. `sights` says how well each sees the same list of places."""
    waiting = dict(sights)
    best: np.ndarray | float = 0.0
    while waiting:
        gains = {key: np.maximum(sight - best, 0).sum() + repeat_worth * sight.sum() for key, sight in waiting.items()}
        chosen = max(gains, key=gains.__getitem__)
        best = np.maximum(best, waiting.pop(chosen))
        yield chosen
