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
"""The colour with which the hole is painted over before a method sees it."""


@dataclass(frozen=True)
class Trial:
    """A method with one value for each of its settings: a row of the table."""

    method: Method
    mask_ratio: float | None
    settings: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        return {"method": self.method.name, "mask_ratio": self.mask_ratio, **self.settings}


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    scores: dict[str, float]
    damaged: np.ndarray
    result: np.ndarray


def plan_trials(
    methods: Sequence[Method], ratios: Sequence[float | None], sweeps: Mapping[str, Sequence[Any]]
) -> list[Trial]:
    """List every combination, except that a method runs once for all the values of a setting that it lacks."""
    for name in sweeps.keys() - {"contexts"}:
        if not any(name in method.settings for method in methods):
            raise InputError(f"--{name.replace('_', '-')} applies to none of the methods chosen.")
    trials = []
    for ratio, method in product(ratios, methods):
        own = {name: values for name, values in sweeps.items() if name in method.settings}
        for values in product(*own.values()):
            trials.append(Trial(method, ratio, dict(zip(own, values, strict=True))))
            method.check(**_sampling(trials[-1]))
    return trials


def run_case(pictures: LoadedCase, trials: Sequence[Trial], scorer: Scorer, seed: int) -> Iterator[Outcome]:
    """Only the hole is taken from a method's output, so none is marked down for what it does to known pixels."""
    truth = pictures.truth
    for trial in trials:
        hole, contexts = pictures.holes[trial.mask_ratio], trial.settings.get("contexts", 0)
        views: list[Any] = [*pictures.views, pictures.unrelated]
        if trial.mask_ratio is None and pictures.masked:
            views = pictures.masked
        views = views[-1:] if contexts == "shuffled" else views[: min(contexts, len(pictures.views))]
        damaged = np.where(hole[..., None], PAINT, truth)
        views, start = [view.copy() for view in views], time.perf_counter()
        filled = trial.method.fill(damaged.copy(), hole.copy(), views, seed, **_sampling(trial))
        cost = {"hole_share": float(hole.mean()), "seconds": time.perf_counter() - start}
        result = np.where(hole[..., None], filled, truth)
        yield Outcome(trial, scorer(result, truth, hole) | cost, damaged, result)


def _sampling(trial: Trial) -> dict[str, int]:
    return {name: value for name, value in trial.settings.items() if name != "contexts"}
