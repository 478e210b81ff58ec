"""From a video file to a video file."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base import InputError
from ..images import grow_mask
from ..removal import Segmenter
from .clip import Clip
from .filling import Filler
from .masks import read_masks, resized_mask
from .shelf import Shelf
from .survey import Survey
from .tracking import track_masks
from .writer import VideoWarning, check_video_output, open_writer

if TYPE_CHECKING:
    import torch

    from ..pipeline.inpaint import InConDiffInpaintPipeline


@dataclass(frozen=True)
class VideoResult:
    frames: int
    frames_filled: int
    shots: int
    pipeline_calls: int


def inpaint_video(
    pipe: "InConDiffInpaintPipeline",
    clip: str | os.PathLike | Clip,
    output: str | os.PathLike,
    *,
    masks: Any = None,
    remove: str | Sequence[str] | None = None,
    segmenter: Segmenter | None = None,
    mask_grow: int = 0,
    generator: "torch.Generator | None" = None,
    force: bool = False,
    progress: bool = True,
) -> VideoResult:
    """Write `clip` to `output` with the masked or named things filled from the frames that saw behind them.

    Args:
        masks: A folder with a mask for each frame, a mask video, a list or stack of masks, or one mask for all frames.
        remove: Classes or presets, such as "person,car", in place of `masks`.
        segmenter: Finds them. By default, the default model on the pipeline's device.
        mask_grow: Widen the masks by this many pixels.
        force: Replace an existing output. The clip and the masks are never replaced.
    """
    if (masks is None) == (remove is None):
        raise InputError("Pass either `masks` or `remove`: a mask for each frame, or the classes to find.")
    grow_mask(np.zeros((1, 1), bool), mask_grow)  # This refuses a bad value.
    check_video_output(output, [clip.path if isinstance(clip, Clip) else clip, masks], force)
    clip = clip if isinstance(clip, Clip) else Clip(clip, progress=progress)
    if remove is not None:
        segmenter = segmenter or Segmenter(device=str(pipe.device))
        classes = segmenter.resolve(remove)
        segment = partial(segmenter.mask, classes=classes)

    # The scratch file has no name, so no run leaves it behind. The system's own folder for such files may be memory.
    folder = Path(output).expanduser().resolve().parent
    with open_writer(clip, output, force) as writer, tempfile.TemporaryFile(dir=folder) as scratch:
        holes, grow = Shelf(scratch), -(-mask_grow * clip.small_shape[0] // clip.shape[0])
        for number, hole in enumerate(
            read_masks(masks, clip) if remove is None else track_masks(clip, segment, scratch)
        ):
            holes[number] = grow_mask(resized_mask(hole, clip.small_shape), grow)
        survey = Survey(clip, holes, Shelf(scratch))
        if not survey.frames_with_holes:
            cause = "the masks mark nothing" if remove is None else f"found no {' or '.join(classes)}"
            warnings.warn(f"{cause} in {clip.label}, so nothing is removed", VideoWarning, stacklevel=2)
        filler = Filler(survey, partial(_inpaint, pipe, generator))
        for frame in filler:
            writer.write(frame)
    return VideoResult(clip.count, survey.frames_with_holes, int(survey.starts[:-1].sum()), filler.pipeline_calls)


def _inpaint(
    pipe: Any, generator: Any, rgb: np.ndarray, hole: np.ndarray, views: list[np.ndarray], ignored: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    from ..pipeline.inpaint import UnmatchedContextWarning

    settings = getattr(pipe, "_progress_bar_config", {})
    pipe.set_progress_bar_config(disable=True)
    try:
        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            result = pipe(rgb, hole, views or None, context_mask=ignored or None, generator=generator)
    finally:
        pipe.set_progress_bar_config(**settings)
    coverage = result.coverage[0] if result.coverage else (~hole).astype(np.float32)
    return np.asarray(result.images[0]), coverage
