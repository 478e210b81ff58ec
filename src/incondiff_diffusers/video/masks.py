"""Masks that the user made: one for every frame, or one for all."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..base import InputError
from ..base.errors import describe
from ..base.fields import resize
from ..base.files import PHOTOS, local
from ..clips.clip import Clip, progress_bar
from ..images import read_mask, split_mask_batch
from ..images.mask import NOISE
from ..images.read import decode
from .folders import pictures_in


def read_masks(masks: Any, clip: Clip) -> Iterator[tuple[int, np.ndarray]]:
    """The number and the hole of each frame, or of each in the stretch. The count is checked before the first."""
    label, sources = describe(masks, "masks"), None
    if not isinstance(masks, str | os.PathLike):
        sources = split_mask_batch(masks, "masks")[0]
    elif (path := local(masks)).is_dir():
        sources = pictures_in(path, label)
    elif _is_still(path):
        sources = [masks]

    if sources is None:
        video = Clip(masks, "masks", clip.progress)
        numbers = _numbers(video.count, clip, label, "frame")
        holes = (_fitted(_marked(video.rgb(frame.planes), label), clip, label) for frame in video.frames("Masks"))
        yield from zip(numbers, holes if video.count > 1 else [*holes] * len(numbers), strict=True)
    elif len(sources) == 1 and not (isinstance(masks, str | os.PathLike) and path.is_dir()):
        yield from enumerate([_fitted(sources[0], clip, "masks")] * clip.count)
    else:
        numbers = _numbers(len(sources), clip, label, "picture")
        for number, source in zip(numbers, progress_bar(sources, "Masks", clip.progress), strict=True):
            yield number, _fitted(source, clip, "mask")


def _is_still(path: Path) -> bool:
    if path.suffix.lower() in (".gif", ".png", ".webp"):
        with suppress(OSError), Image.open(path) as picture:  # `read_mask` tells what is wrong with a bad file.
            return not getattr(picture, "is_animated", False)
    return path.suffix.lower() in PHOTOS


def _numbers(count: int, clip: Clip, label: str, unit: str) -> range:
    """The frames that this `count` of masks are for."""
    if count == clip.count or (count, unit) == (1, "frame"):
        return range(clip.count)
    if count == len(clip.stretch):
        return clip.stretch
    stretch = f", of which {len(clip.stretch)} are to be written" * (len(clip.stretch) < clip.count)
    raise InputError(
        f"{label} has {count} {unit}{'s' * (count != 1)} but {clip.label} has {clip.count} frames{stretch}; "
        "give a mask for each frame (black where there is nothing), or name one picture for all"
    )


def _marked(rgb: np.ndarray, label: str) -> np.ndarray:
    """Threshold a frame of a mask video. `read_mask` would refuse the faint ghosts of compression as ambiguous."""
    level = np.maximum.reduce([rgb[..., channel] for channel in range(3)])
    faint, top = 255 * NOISE, int(level.max())
    if ((level > faint) & (level < top - faint)).mean() > 0.25:
        raise InputError(f"{label} is full of mid-tones, like a film rather than a mask; make it white on black")
    return level > max(top / 2, faint)


def _fitted(source: Any, clip: Clip, name: str) -> np.ndarray:
    """Read a mask at the frame's size. Where pixels are not square, it may have the shape as stored or as shown."""
    if clip.display_shape != clip.shape:
        height, width = decode(source, describe(source, name))[0].shape[:2]
        shown, stored = (abs(width / height - w / h) for h, w in (clip.display_shape, clip.shape))
        if shown < stored:
            return resized_mask(read_mask(source, clip.display_shape[::-1], name), clip.shape)
    return read_mask(source, clip.shape[::-1], name)


def resized_mask(hole: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The mask at another size, with every pixel that it touches."""
    return hole if hole.shape == shape else resize(hole.astype(np.float32), shape) > 0
