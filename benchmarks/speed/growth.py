"""How time and memory grow with pixels, views and calls. Each section runs in a fresh process, and needs Linux."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from measure import Row, duration, ellipse, load, scene, seconds
from PIL import Image

from incondiff_diffusers.data.masks import random_hole


def sizes(options: Namespace) -> Iterator[Row]:
    yield from _fresh(_sizes, options, scene(0, (756, 1008), 2))


def views(options: Namespace) -> Iterator[Row]:
    yield from _fresh(_views, options, scene(0, (384, 512), 51))


def repeats(options: Namespace) -> Iterator[Row]:
    yield from _fresh(_repeats, options, scene(0, (144, 192), 2))


def _fresh(section: Callable[..., list[Row]], *arguments: Any) -> list[Row]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(section, *arguments).result()


def _memory(kind: str = "VmHWM") -> float:
    """GiB of this process: the most that it has held, or with "VmRSS" what it holds now."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 2**20


def _series(cases: Iterator[tuple[str, int, Callable[[], float]]], unit: str) -> list[Row]:
    """Cases come smallest first, so that each sets the peak. Each is compared with the one before."""
    rows, before = [], None
    for name, amount, run in cases:
        after = np.array([run(), _memory(), amount])
        compared = ""
        if before is not None:
            time, memory, work = after / before
            compared = f"{time:.1f} times the time and {memory:.1f} times the memory, for {work:.3g} times the {unit}"
        rows.append(Row(name, f"{duration(after[0])}, {after[1]:.2f} GiB", compared))
        before = after
    return rows


def _sizes(options: Namespace, photos: list[np.ndarray]) -> list[Row]:
    pipe = load(options)

    def run(width: int, height: int) -> Callable[[], float]:
        def measure() -> float:
            image, view = (Image.fromarray(photo).resize((width, height)) for photo in photos)
            return seconds(pipe, image, Image.fromarray(ellipse((height, width))), view, repeats=3)

        return measure

    run(512, 384)()  # The first calls are slower, which would flatter the ratios.
    names = {512: "**Photo and view of 512 x 384**, hole of 8%", 4032: "… 4032 x 3024", 8000: "… 8000 x 6000"}
    return _series(((name, width**2, run(width, width * 3 // 4)) for width, name in names.items()), "pixels")


def _views(options: Namespace, photos: list[np.ndarray]) -> list[Row]:
    pipe, (image, *others) = load(options), photos
    hole = ellipse(image.shape)

    def run(count: int) -> Callable[[], float]:
        def call() -> None:
            (reports,) = pipe(image, hole, others[:count]).context_reports
            if np.mean([report.left_out is None for report in reports]) < 0.9:
                raise RuntimeError("Views did not match, so they would cost too little.")

        return lambda: seconds(call, repeats=3)

    run(1)()  # The first calls are slower, which would flatter the ratios.
    names = {1: "**1 view** of 512 x 384", 2: "… 2 views", 10: "… 10 views", 50: "… 50 views"}
    return _series(((name, count, run(count)) for count, name in names.items()), "views")


def _repeats(options: Namespace, photos: list[np.ndarray]) -> list[Row]:
    pipe, (image, view), rng, held = load(options), photos, np.random.default_rng(0), []
    for _ in range(200):
        pipe(image, random_hole(rng, image.shape[:2]), view)
        held.append(1024 * _memory("VmRSS"))
    result = ", ".join(f"{held[call - 1]:,.0f}" for call in (20, 100, 200))
    return [Row("**Memory after 20, 100 and 200 calls**, 192 x 144, each with another hole", f"{result} MiB")]
