"""Batches for the judge. Each is a function of the seed and its index alone."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ...base.fields import blur, channel_mean, lookup, reduced, resize, sample, weighted
from ...model.judge import VERDICTS
from ..augment import camera_flaws
from .canvas import Canvas
from .fences import add_fence
from .stacks import Stack
from .things import add_sunlit_figure, add_things

_FRAME_COUNTS = 2, 4, 3, 5, 2, 3, 4, 6
"""The batches take these in turn."""
_ALIGNED_SHARE = 0.55
"""The odds of a scene that the product aligned. The others are one photo, disturbed a little for each frame."""
_FENCE_SHARE = 0.13
_RAILING_SHARE = 0.04
"""The odds of a fence that is a part of the scene."""
_SUNLIT_SHARE = 0.3
"""The odds that the things of an example are one outlined figure, its shadow and few others."""
_SUBTLE_SHARE = 0.35
"""The odds of a clean burst with faint things, once those have begun."""


class JudgeBatch(NamedTuple):
    """The arguments of `InConDiffJudgeModel`, and the `truth` (B, N, 3, H, W) about them."""

    frames: torch.Tensor
    known: torch.Tensor
    clipped: torch.Tensor
    same_spot: torch.Tensor
    outlined: torch.Tensor
    truth: torch.Tensor


class JudgeBatches(torch.utils.data.Dataset):
    """An endless data set of batches, each of about `size` frames that are `side` pixels square.

    Faint things, such as a dark coat in the shade, appear from the index `subtle_from` on.
    """

    def __init__(
        self,
        stacks: Sequence[Stack],
        photos: Sequence[np.ndarray],
        side: int,
        size: int,
        seed: int,
        subtle_from: int = 0,
    ) -> None:
        self.subtle_from = subtle_from
        self.side = side
        self.size = size
        self.seed = seed
        halved = [(np.array([_shrunk(frame, 2, side) for frame in frames]), spots) for frames, spots in stacks]
        self.stacks = [stack for stack in (*stacks, *halved) if min(stack[0].shape[1:3]) >= side]
        self.photos = [_shrunk(photo, factor, side) for photo in photos for factor in (1, 2)]

    def __getitem__(self, index: int) -> JudgeBatch:
        rng = np.random.default_rng([self.seed, index])
        count = _FRAME_COUNTS[index % len(_FRAME_COUNTS)]
        may_be_subtle = index >= self.subtle_from
        examples = [self.example(rng, count, may_be_subtle) for _ in range(max(1, round(self.size / count)))]
        frames, *others = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
        return JudgeBatch(frames.permute(0, 1, 4, 2, 3).contiguous(), *others)

    def example(self, rng: np.random.Generator, count: int, may_be_subtle: bool) -> tuple[np.ndarray, ...]:
        canvas = Canvas(rng, self.photos, count, self.side)
        stacks = [stack for stack in self.stacks if len(stack[0]) >= count]
        canvas.is_subtle = may_be_subtle and rng.random() < _SUBTLE_SHARE
        if stacks and not canvas.is_subtle and rng.random() < _ALIGNED_SHARE:
            _crop_stack(canvas, stacks[rng.integers(len(stacks))])
        else:
            _disturb_photo(canvas)
        _misplace_views(canvas)
        is_fenced = canvas.truth.any()
        fence = 1 if is_fenced else rng.random()
        if (fence > _FENCE_SHARE and not is_fenced) or rng.random() < 0.2:
            (add_sunlit_figure if rng.random() < _SUNLIT_SHARE else add_things)(canvas)
        if fence < _FENCE_SHARE + _RAILING_SHARE:
            add_fence(canvas, is_in_front=fence < _FENCE_SHARE)
        _add_sheen(canvas)
        _hide_parts(canvas)
        _drain_colours(canvas)
        clipped = np.array([_photograph(canvas, index) for index in range(count)])
        return canvas.frames, canvas.known, clipped, canvas.same_spot, canvas.outlined, canvas.truth


def _shrunk(picture: np.ndarray, factor: float, least_side: int) -> np.ndarray:
    """The picture reduced by this `factor`, but with no side shorter than the least."""
    shape = reduced(picture.shape, min(factor, min(picture.shape[:2]) / least_side))
    return cv2.merge([resize(channel, shape) for channel in cv2.split(picture)])


def _crop_stack(canvas: Canvas, stack: Stack) -> None:
    rng = canvas.rng
    frames, same_spot = stack
    chosen = np.r_[0, 1 + rng.permutation(len(frames) - 1)[: canvas.count - 1]]
    top, left = (rng.integers(length - canvas.side + 1) for length in frames.shape[1:3])
    crops = frames[chosen, top : top + canvas.side, left : left + canvas.side]
    if rng.random() < 0.5:
        crops = crops[:, :, ::-1]
    canvas.frames[:] = crops[..., :3]
    canvas.known[:] = crops[..., 3] == 255
    canvas.truth[:, VERDICTS.index("obstruction")] = crops[..., 4] > 60
    canvas.same_spot[:] = same_spot[chosen]


def _disturb_photo(canvas: Canvas) -> None:
    """Frames that are a little out of line, with leaves that sway, water that ripples, and parts at another depth."""
    rng = canvas.rng
    photo = canvas.texture()
    if canvas.is_subtle:
        photo *= min(rng.uniform(0.2, 1.5), 1)
    if rng.random() < 0.45:
        canvas.same_spot[1:] = rng.random(canvas.count - 1) < 0.25
    shake = rng.exponential(0.35)
    leaves = (canvas.noise(3) + 0.3).clip(0, 1) * rng.uniform(0.5, 2.5) if rng.random() < 0.2 else None
    water = (4 * canvas.noise(2)).clip(0, 1) * rng.uniform(0.04, 0.4) if rng.random() < 0.16 else None
    ripples = int(rng.integers(24, 64)), int(rng.integers(8, 40))
    # A step in depth follows the photo's own edges.
    tones = blur(channel_mean(photo), 3)
    relief = blur(((tones - tones.mean()) / (tones.std() + 1) + canvas.noise(4) > 0.5).astype(np.float32), 1)
    parallax = rng.exponential(2) * np.array([1, 0.4])
    for index in range(canvas.count):
        shift = float(shake * rng.random()) * canvas.noise(rng.choice([2, 4, 12]), 2)
        if leaves is not None:
            shift += weighted(canvas.noise(rng.choice([12, 24]), 2), leaves.astype(np.float32))
        if not canvas.same_spot[index]:
            shift += cv2.merge([float(length) * relief for length in rng.normal(0, parallax)])
        frame = sample(photo, canvas.grid + shift, cv2.INTER_LINEAR)
        if water is not None:
            frame = weighted(frame, np.exp(water * resize(rng.standard_normal(ripples, np.float32), water.shape)))
        canvas.frames[index] = frame


def _misplace_views(canvas: Canvas) -> None:
    """A view from far aside may be laid over the wrong place."""
    rng = canvas.rng
    for index in np.flatnonzero(~canvas.same_spot):
        if rng.random() < 0.12:
            shift = rng.normal(0, 12, 2).astype(np.float32) + float(rng.uniform(0, 10)) * canvas.noise(3, 2)
            places = canvas.grid + shift
            canvas.frames[index] = sample(canvas.frames[index], places)
            canvas.known[index] = lookup(canvas.known[index], places)
            canvas.truth[index] = [lookup(truth, places) for truth in canvas.truth[index]]


def _add_sheen(canvas: Canvas) -> None:
    """Glass and paint are brighter from one spot than from another. That is background, also beside a thing."""
    rng = canvas.rng
    if canvas.same_spot[1:].any() or rng.random() > 0.4:
        return
    places = np.argwhere(canvas.outlined[0] | ~canvas.outlined[0].any())
    row, column = places[rng.integers(len(places))] + rng.normal(0, 10, 2)
    height, width = rng.uniform(6, 25, 2)
    patch = (np.abs(canvas.grid[..., 0] - column) < width) & (np.abs(canvas.grid[..., 1] - row) < height)
    index = rng.integers(canvas.count) * (rng.random() < 0.5)
    patch &= ~canvas.truth[index].any(0) & ~canvas.outlined[index]
    sheen = blur(patch.astype(np.float32), rng.uniform(0.3, 3))
    canvas.frames[index] = weighted(canvas.frames[index], 1 + float(rng.uniform(0.08, 0.35)) * sheen)


def _hide_parts(canvas: Canvas) -> None:
    """A view ends somewhere, and a photo has holes. A mask may hide a thing, or nothing but the ground."""
    rng = canvas.rng
    if rng.random() < 0.08:
        canvas.outlined[0] |= canvas.noise(rng.choice([3, 6])) > rng.uniform(0.8, 1.5)
    if rng.random() < 0.25:
        canvas.known[0] &= ~canvas.outlined[0]
    if rng.random() < 0.06:  # No view reaches this far.
        canvas.known[1:] &= canvas.noise(2) < rng.uniform(0, 0.6)
    for index in range(canvas.count):
        if rng.random() < (0.1 if index else 0.18):
            canvas.known[index] &= canvas.noise(rng.choice([2, 2, 4])) < rng.uniform(0, 0.8)


def _drain_colours(canvas: Canvas) -> None:
    """Some frames are black and white, and at times all the views are."""
    is_grey = canvas.rng.random(canvas.count) < 0.03
    is_grey[1:] |= canvas.rng.random() < 0.03
    for index in np.flatnonzero(is_grey):
        canvas.frames[index] = cv2.cvtColor(canvas.frames[index], cv2.COLOR_RGB2GRAY)[..., None]


def _photograph(canvas: Canvas, index: int) -> np.ndarray:
    """Give a frame another exposure, lens and sensor, as far as matching its light leaves. Return where it clips."""
    rng = canvas.rng
    spread = rng.choice([0.015, 0.06, 0.18], p=[0.5, 0.36, 0.14])
    if canvas.is_subtle:
        spread /= 3
    frame = canvas.frames[index]
    gain = np.exp(rng.normal(0, spread) + rng.normal(0, spread / 3, 3))
    contrast = np.exp(rng.normal(0, spread))
    frame = cv2.transform(frame, np.c_[np.diag(gain * contrast), gain * (1 - contrast) * 80])
    frame = weighted(frame, np.exp(float(0.6 * spread) * canvas.noise(rng.choice([2, 3]))))
    if rng.random() < 0.5:
        frame = blur(
            frame, rng.uniform(1, 3) if rng.random() < 0.15 and not canvas.is_subtle else rng.uniform(0.3, 0.8)
        )
    if rng.random() < 0.2:
        frame = camera_flaws(rng, frame).astype(np.float32)
    else:
        frame += float(rng.exponential(1.3)) * rng.standard_normal((canvas.side, canvas.side), np.float32)[..., None]
    ceiling = float(rng.uniform(60, 230)) if index and rng.random() < 0.08 else 255
    canvas.frames[index] = frame.clip(0, ceiling)
    return cv2.inRange(frame, (-999,) * 3, (ceiling - 3,) * 3) == 0  # type: ignore[call-overload]
