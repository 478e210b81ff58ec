"""The default call by stage, beside methods without a model on the same cases."""

import runpy
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np
from measure import Row, duration, ellipse, load, now, scene, seconds

from incondiff_diffusers.evaluation.cases import open_cases
from incondiff_diffusers.geometry import guide
from incondiff_diffusers.images import read_mask
from incondiff_diffusers.pipeline import pipeline_incondiff_inpaint
from incondiff_diffusers.pipeline.sampling import WindowState
from incondiff_diffusers.scene import parts
from incondiff_diffusers.scene import scene as scenes

Case = tuple[np.ndarray, np.ndarray, list[np.ndarray]]
STAGES = {
    "matching the view": (guide, "align"),
    "warping": (scenes, "build_guide"),
    "cutting, and searching it for strangers": (parts, "choose_sources"),
    "encoding the views and the patches": (WindowState, "_encode"),
    "denoising steps": (pipeline_incondiff_inpaint, "denoising_step"),
}


def default_call(options: Namespace) -> Iterator[Row]:
    pipe, cases = load(options), list(_cases(options))
    spent: dict[str, float] = defaultdict(float)

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start, inner = now(), sum(spent.values())
            result = function(*arguments)
            spent[stage] += now() - start - (sum(spent.values()) - inner)  # Less the stages within this one.
            return result

        return run

    def mean(method: Callable[..., Any]) -> float:
        return float(np.mean([seconds(method, *case) for case in cases]))

    pipe(*cases[0])
    with ExitStack() as stack:
        for stage, (owner, name) in STAGES.items():
            stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        ours = options.call_seconds = mean(pipe)
    yield Row(f"**Default call** with one view, mean of {len(cases)} cases", duration(ours))
    shares = {stage: spent[stage] / len(cases) for stage in STAGES}
    for stage, part in (shares | {"reading, pasting and the rest": ours - sum(shares.values())}).items():
        yield Row(f"… {stage}", duration(part), f"{part / ours:.0%} of the call")

    others: dict[str, Callable[..., Any]] = {"OpenCV's Telea, which uses no view": _telea}
    if options.baselines:
        others["Flow baseline: warp the view and blend it in"] = runpy.run_path(str(options.baselines))["flow"]
    for name, method in others.items():
        theirs = mean(method)
        yield Row(name, duration(theirs), f"the call takes {ours / theirs:.1f} times as long")


def _telea(image: np.ndarray, hole: np.ndarray, views: list[np.ndarray]) -> np.ndarray:
    return cv2.inpaint(image, hole.view(np.uint8), 3, cv2.INPAINT_TELEA)


def _cases(options: Namespace) -> Iterator[Case]:
    if options.cases is None:
        for image, view in (scene(seed, (384, 512), 2) for seed in range(4)):
            yield image, ellipse(image.shape), [view]
        return
    for case in open_cases(options.cases)[:: options.every]:
        image = case.image()
        hole = read_mask(case.mask, (image.shape[1], image.shape[0])) if case.mask else ellipse(image.shape)
        yield image, hole, [case.contexts[0]()]
