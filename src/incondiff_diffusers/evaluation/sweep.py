"""Run every method and setting on each case."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ..base import InputError
from .cases import LoadedCase
from .methods import Method
from .metrics import Scorer

PAINT = np.array([255, 0, 255], np.uint8)
"""What a method finds in the hole."""


@dataclass(frozen=True)
class Run:
    """A method with one value for each of its settings: a row of the table."""

    method: Method
    mask_ratio: float | None
    settings: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        return {"method": self.method.name, "mask_ratio": self.mask_ratio, **self.settings}


@dataclass(frozen=True)
class Outcome:
    run: Run
    scores: dict[str, float]
    damaged: np.ndarray
    result: np.ndarray


def plan(methods: Sequence[Method], ratios: Sequence[float | None], sweeps: Mapping[str, Sequence[Any]]) -> list[Run]:
    """Every combination, but a method runs once for all the values of a setting that it lacks."""
    for name in sweeps.keys() - {"contexts"}:
        if not any(name in method.settings for method in methods):
            raise InputError(f"--{name.replace('_', '-')} applies to none of the methods chosen.")
    runs = []
    for ratio, method in product(ratios, methods):
        own = {name: values for name, values in sweeps.items() if name in method.settings}
        for values in product(*own.values()):
            runs.append(Run(method, ratio, dict(zip(own, values, strict=True))))
            method.check(**_sampling(runs[-1]))
    return runs


def run_case(pictures: LoadedCase, runs: Sequence[Run], scorer: Scorer, seed: int) -> Iterator[Outcome]:
    """Only the hole is taken from a method's output, so none is marked down for what it does to known pixels."""
    truth = pictures.truth
    for run in runs:
        hole, contexts = pictures.holes[run.mask_ratio], run.settings.get("contexts", 0)
        views: list[Any] = [*pictures.views, pictures.stranger]
        if run.mask_ratio is None and pictures.masked:
            views = pictures.masked
        views = views[-1:] if contexts == "shuffled" else views[: min(contexts, len(pictures.views))]
        damaged = np.where(hole[..., None], PAINT, truth)
        start = time.perf_counter()
        filled = run.method.fill(damaged.copy(), hole.copy(), [view.copy() for view in views], seed, **_sampling(run))
        cost = {"hole_share": float(hole.mean()), "seconds": time.perf_counter() - start}
        result = np.where(hole[..., None], filled, truth)
        yield Outcome(run, scorer(result, truth, hole) | cost, damaged, result)


def _sampling(run: Run) -> dict[str, int]:
    return {name: value for name, value in run.settings.items() if name != "contexts"}
