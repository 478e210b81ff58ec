"""Ask the judge what in each of some aligned pictures is not the background. It is loaded at the first question."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..base.fields import blur, dilate, grey, reduced, resize, touched
from ..geometry.layers import recoloured
from .comparison import Picture
from .cut import cut

if TYPE_CHECKING:
    from ..model.judge import InConDiffJudgeModel

BUNDLED_JUDGE = Path(__file__).parent.parent / "judge_weights"
JUDGED_PIXELS = 800 * 600
"""The area at which a whole photo is judged. More finds smaller things, and takes longer."""
LIKELY = 0.5
"""The chance from which a place counts as a thing."""
SURE = 0.9
"""The chance from which the judge is taken at its word."""
_FAINTEST = 0.15
"""The chance down to which a thing is followed. `benchmarks/judge.py` shows what each value misses and adds."""
_COLOURLESS = 0.25
"""A view with less than this share of the photo's colour is black and white, or toned."""


class Chances(NamedTuple):
    """Each is (N, H, W), from 0 to 1, and is 0 where a picture is unknown."""

    passing: np.ndarray
    """That a picture shows something that comes and goes, or its shadow. 0 where no other picture is known."""
    obstruction: np.ndarray
    """That it shows a thin thing in front of the scene."""
    attached: np.ndarray
    """That it shows what an outlined thing carries, a part that its outline missed, or a passing shadow."""


def judge(pictures: Sequence[Picture], outlines: np.ndarray | None = None) -> Chances:
    """Judge `pictures` of one size, of which the first is the photo. `outlines` (H, W) are those of things in it."""
    photo = pictures[0]
    known = np.stack([picture.known for picture in pictures])
    frames = [photo.colours.astype(np.float32)]
    clipped = [np.any(_clipped(photo), axis=2)]
    for view in pictures[1:]:
        channels = _clipped(view)
        clipped.append(channels.any(2))
        colours = _in_light_of(photo, view, np.logical_or(clipped[0], clipped[-1]))
        if _colourfulness(view) < _COLOURLESS * _colourfulness(photo):  # It contradicts no hue.
            colours = grey(colours)[..., None] + (frames[0] - grey(frames[0])[..., None]) * photo.known[..., None]
        # A view that is burnt out contradicts nothing that is brighter.
        frames.append(np.maximum(colours, frames[0], out=colours, where=channels & photo.known[..., None]))
    same_spot = np.array([True, *(view.is_exact for view in pictures[1:])])
    outlined = np.zeros_like(known)
    outlined[0] = False if outlines is None else outlines
    chances = _ask(np.stack(frames).clip(0, 255), known, np.stack(clipped), same_spot, outlined) * known[:, None]
    return Chances(chances[:, 0] * (known.sum(0) > 1), chances[:, 1], chances[:, 2])


def passing_in_photo(pictures: Sequence[Picture], chances: Chances) -> np.ndarray:
    """(H, W): the photo's chance at a second look, without the views' plain passers-by. They hide a faint one."""
    passers = [dilate(chance > SURE, 2) for chance in chances.passing[1:]]
    if not np.any(passers):
        return chances.passing[0]
    views = [view._replace(known=view.known & ~mask) for view, mask in zip(pictures[1:], passers, strict=True)]
    is_seen = np.any([view.known for view in views], 0)
    return np.where(is_seen, judge([pictures[0], *views]).passing[0], chances.passing[0])


def marked(chance: np.ndarray, faintest: float = _FAINTEST) -> np.ndarray:
    """(H, W) bool: each likely thing of a `chance` (H, W), with what hangs on it down to the `faintest` chance."""
    parts = cv2.connectedComponents((chance > faintest).view(np.uint8))[1]
    near = dilate(np.isin(parts, np.unique(parts[(blur(chance, 1.5) > LIKELY) & (parts > 0)])), 2)
    costs = np.stack([chance, np.full_like(chance, faintest)])
    # A border shows as far as it runs through a thing.
    return cut(costs, np.broadcast_to(chance, (2, 2, *chance.shape)), np.zeros(chance.shape, int), near) == 1


@cache
def _model() -> "InConDiffJudgeModel":
    import torch

    from ..model.judge import InConDiffJudgeModel

    return InConDiffJudgeModel.from_pretrained(BUNDLED_JUDGE, dtype=torch.float32)


def _ask(frames: np.ndarray, *flags: np.ndarray) -> np.ndarray:
    """The chances (N, 3, H, W), always in float32 on the processor, so that machines agree on a mask."""
    import torch

    arrays = np.ascontiguousarray(frames.transpose(0, 3, 1, 2)), *flags
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        return _model()(*(torch.from_numpy(array)[None] for array in arrays))[0].sigmoid().numpy()


def _colourfulness(picture: Picture) -> float:
    """How much its hues vary, in levels."""
    colours = picture.colours[::4, ::4][picture.known[::4, ::4]].astype(np.float32)
    return float(np.diff(colours).std(0).sum()) if len(colours) else 0


def _clipped(picture: Picture) -> np.ndarray:
    """(H, W, 3): where a channel is as bright as it gets in this picture, so that the scene may be brighter."""
    colours = picture.colours.astype(np.float32)
    ranges = [cv2.minMaxLoc(channel, picture.known.view(np.uint8))[:2] for channel in cv2.split(colours)]
    floor, ceiling = np.array(ranges, np.float32).T
    # A plain picture is at its brightest all over, which shows no clipping.
    return colours > np.maximum(ceiling - 3, floor + 3).clip(max=252)


def _in_light_of(photo: Picture, view: Picture, clipped: np.ndarray) -> np.ndarray:
    """A view's colours with the photo's level and contrast. What is `clipped`, or another thing, does not count."""
    colours = view.colours.astype(np.float32)
    small = reduced(view.known.shape, 4)
    usable = ~touched(~photo.known | ~view.known | clipped, small)
    if usable.mean() < 0.05:
        return colours
    target = resize(photo.colours.astype(np.float32), small)[usable]
    source = resize(colours, small)[usable]
    weight = np.ones(len(target), np.float32)
    for _ in range(4):
        target_mean, target_spread = _moments(target, weight)
        source_mean, source_spread = _moments(source, weight)
        gain = target_spread / source_spread
        offset = target_mean - gain * source_mean
        error = np.abs(gain * source + offset - target).mean(1)
        weight = 1 / (1 + (error / (2 * np.median(error) + 1)) ** 4)
    return recoloured(colours, gain, offset)


def _moments(colours: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean, and its spread with some noise added, so that a plain view gets no wild gain."""
    mean = np.average(colours, 0, weight)
    return mean, np.sqrt(np.average((colours - mean) ** 2, 0, weight) + 9)
