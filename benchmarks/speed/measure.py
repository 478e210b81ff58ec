"""What the sections share: clocks, inputs and the form of a row."""

import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from diffusers.utils import logging

from incondiff_diffusers import InConDiffInpaintPipeline, UnmatchedContextWarning
from incondiff_diffusers.data.rendering import procedural_textures, render_scene


class Row(NamedTuple):
    measure: str
    result: str
    compared: str = ""


def now() -> float:
    """The time, once the GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[..., Any], *arguments: Any, repeats: int = 1, **options: Any) -> float:
    """The median time of `work(*arguments, **options)`."""
    times = []
    for _ in range(repeats):
        start = now()
        work(*arguments, **options)
        times.append(now() - start)
    return float(np.median(times))


def duration(time: float) -> str:
    for limit, unit, name in ((0.1, 1e-3, "ms"), (100, 1, "s"), (6000, 60, "min")):
        if time < limit:
            return f"{time / unit:.3g} {name}"
    return f"{time / 3600:.3g} h"


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The best rate of a large matrix product, in operations a second."""
    side = 8192 if device.type == "cuda" else 2048
    a, b = torch.randn(2, side, side, device=device).to(dtype)
    return 2 * side**3 / min(seconds(torch.nn.functional.linear, a, b) for _ in range(8))


def load(options: Namespace) -> InConDiffInpaintPipeline:
    logging.disable_progress_bar()
    warnings.simplefilter("ignore", UnmatchedContextWarning)
    pipe = InConDiffInpaintPipeline.from_pretrained(options.checkpoint).to(options.device)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def scene(seed: int, shape: tuple[int, int], count: int) -> list[np.ndarray]:
    """Rendered photos of one street."""
    rng = np.random.default_rng(seed)
    textures, sizes = procedural_textures(rng, 8), [shape] * count
    views = render_scene(rng, textures, sizes, kind="street", motion="sideways", baseline=0.05, transients=False)
    return [view.image for view in views]


def ellipse(shape: tuple[int, ...]) -> np.ndarray:
    """A hole of 8% of the area."""
    height, width = shape[:2]
    hole = np.zeros((height, width), np.uint8)
    cv2.ellipse(hole, ((0.6 * width, 0.55 * height), (0.226 * width, 0.45 * height), 0), 1, -1)
    return hole > 0
