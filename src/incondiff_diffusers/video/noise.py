"""Give a fill the flicker of the clip's own noise. From a still camera, every frame reads the same pixels for it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..base.fields import dilate, resize, touched
from ..clips.clip import YuvFrame
from ..images import bounds
from .motion import travel
from .propagation import REACH
from .survey import Survey

_STILL = 0.15
"""A camera that moves by more pixels than this in a frame resamples the fill, which then varies without noise."""
_BLOCK, _MOST_BLOCKS = 16, 256
"""Noise is taken in squares of this side, from at most this many places. More repeat less, and take longer."""


def with_living_grain(frames: Iterable[YuvFrame], survey: Survey) -> Iterator[YuvFrame]:
    """The filled frames, each with noise in its hole that is taken from its difference to the frame before."""
    before = None
    for number, frame in enumerate(frames, survey.clip.stretch.start):
        step, hole, last, before = survey.step(number, -1), survey.holes[number], before, frame
        if last is None or step is None or not hole.any() or travel(step.homography, hole.shape) > _STILL:
            yield frame
            continue
        rng, filled = np.random.default_rng(number), dilate(hole | survey.holes[number - 1], REACH)
        pairs = zip(frame.planes, last.planes, strict=True)
        yield replace(frame, planes=[_grained(*pair, hole, filled, rng, survey.clip.bits) for pair in pairs])


def _grained(
    plane: np.ndarray, last: np.ndarray, hole: np.ndarray, filled: np.ndarray, rng: np.random.Generator, bits: int
) -> np.ndarray:
    rows, columns = plane.shape[0] // _BLOCK, plane.shape[1] // _BLOCK
    if not rows * columns or not len(free := np.argwhere(~dilate(touched(filled, (rows, columns)), 1))):
        return plane
    y, x = rng.permutation(free)[:_MOST_BLOCKS].T
    now, then = (
        own[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK)[y, :, x]
        for own in (plane, last)
    )
    noise = (now.astype(np.float32) - then) / np.sqrt(2)
    noise -= noise.mean((1, 2), keepdims=True)
    # The strongest blocks hold motion, and the weakest are burnt out.
    usual = noise[np.argsort(noise.std((1, 2)))[len(noise) // 4 : len(noise) * 3 // 5 + 1]]
    cover = resize(hole.astype(np.float32), plane.shape)
    box, result = bounds(cover > 0, 0), plane.copy()
    height, width = cover[box].shape
    tiles = usual[rng.integers(len(usual), size=(height // _BLOCK + 1, width // _BLOCK + 1))]
    tiles *= rng.choice([-1, 1], (*tiles.shape[:2], 1, 1))
    grain = tiles.swapaxes(1, 2).reshape(len(tiles) * _BLOCK, -1)[:height, :width]
    result[box] = np.clip(plane[box] + cover[box] * grain + 0.5, 0, 2**bits - 1)
    return result
