"""From a video file to a video file."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base import InputError
from ..base.fields import dilate, resize
from ..base.files import local, names_folder, nearest_folder, real, staged_folder
from ..base.warnings import UnmatchedContextWarning, VideoWarning
from ..clips.clip import Clip
from ..detection import Segmenter
from ..images import Photo, grow_mask, read_photo, save_photo, split_batch
from ..images.colour import is_in_range
from ..removal.query import Query
from ..scene import Alignment
from .filling import Filler
from .finding import Finder, check_spots
from .folders import FrameFolder, check_pictures_output, write_frames
from .masks import read_masks, resized_mask
from .noise import with_living_grain
from .places import VideoPlace
from .propagation import REACH
from .shelf import Shelf
from .survey import Survey
from .writer import check_video_output, open_writer

if TYPE_CHECKING:
    import torch

    from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline

_MATCHED_PIXELS = 448 * 448
"""Frames are softer than photos, and gain little from being matched at a larger size."""


@dataclass(frozen=True)
class VideoResult:
    frames: int
    frames_filled: int
    shots: int
    pipeline_calls: int
    places: list[VideoPlace]
    """Where a flaw is likely."""


def inpaint_video(
    pipe: "InConDiffInpaintPipeline",
    clip: str | os.PathLike | Clip,
    output: str | os.PathLike,
    *,
    masks: Any = None,
    remove: str | Sequence[str] | None = None,
    segmenter: Segmenter | None = None,
    keep: Sequence[Sequence[int]] = (),
    at: Sequence[Sequence[int]] = (),
    protect: Any = None,
    start: float | None = None,
    end: float | None = None,
    context_image: Any = None,
    save_mask: str | os.PathLike | None = None,
    mask_grow: int = 0,
    generator: "torch.Generator | None" = None,
    metadata: bool = True,
    force: bool = False,
    progress: bool = True,
) -> VideoResult:
    """Write `clip` to `output` with the masked or named things filled from the frames that saw behind them.

    Args:
        clip: A video file, a folder of frames, or a `FrameFolder`, which also takes their rate.
        output: A video file; or a folder for frames, which exists or ends with a slash.
        masks: A folder with a mask for each frame, a mask video, a list or stack of masks, or one mask for all frames.
        remove: Classes or presets, such as "person,car", in place of `masks`; "moving" is whatever moved.
        segmenter: The model that finds named things. The default is DETR with SAM 2.1, on the pipeline's device.
        keep, at: Points (x, y) of the first frame, or (x, y, frame). The thing at each is spared, or taken.
        protect: Masks in any form that `masks` takes. White comes back unchanged.
        start, end: In seconds, the stretch to write. The rest of the clip still serves as views.
        context_image: A clean photo of the place, or a list of them, for what no frame saw.
        save_mask: A folder for the masks, before `mask_grow`, to edit and pass back as `masks`.
        mask_grow: Widen the masks by this many pixels.
        metadata: False drops tags, chapters and subtitles, and with them the location.
        force: Replace an existing output. The clip and the masks are never replaced.
    """
    if (masks is None) == (remove is None and not at) or (keep and masks is not None):
        raise InputError("Pass either `masks`, or what to find: `remove` with `keep`, or `at`.")
    grow_mask(np.zeros((1, 1), bool), mask_grow)  # This refuses a bad value.
    views = [] if context_image is None else split_batch(context_image, "context_image")[0]
    context = [read_photo(view, "context_image") for view in views]
    clip = open_clip(clip, output, [masks, protect, *views], save_mask, force, progress, (start, end))
    keep = check_spots(keep, "`keep`", clip)
    at = check_spots(at, "`at`", clip)
    query = Query(() if remove is None else remove or [""], lambda: segmenter or Segmenter(device=str(pipe.device)))
    if query.obstruction:
        raise InputError('An "obstruction" is found in photos only. For a clip, give masks of it.')

    if isinstance(clip, FrameFolder) and not names_folder(output) and not is_in_range(np.array(clip.peak)):
        message = f"a video clips the values above 1 in {clip.label}; an output folder keeps them"
        warnings.warn(message, VideoWarning, stacklevel=2)

    with ExitStack() as stack:
        mask_folder = stack.enter_context(staged_folder(save_mask)) if save_mask else None
        writer = None if names_folder(output) else stack.enter_context(open_writer(clip, output, force, metadata))
        # The scratch file has no name, so no run leaves it behind. The system's folder for such files may be memory.
        scratch = stack.enter_context(tempfile.TemporaryFile(dir=nearest_folder(output)))
        protected = Shelf(scratch)
        for number, spared in [] if protect is None else read_masks(protect, clip):
            protected[number] = dilate(resized_mask(spared, clip.small_shape), REACH)
        finder = Finder(clip, query, keep, at, scratch) if masks is None else None
        holes = Shelf(scratch)
        for number, hole in finder.masks() if finder else read_masks(masks, clip):
            holes[number] = resized_mask(hole, clip.small_shape)
        if finder is None:
            _finish_masks(holes, clip, mask_folder, mask_grow, protected)
            survey = Survey(clip, holes, Shelf(scratch))
        else:
            survey = Survey(clip, holes, Shelf(scratch), finder.tracker.steps, finder.mask_of_still)
            finder.refine(survey)
            _finish_masks(holes, clip, mask_folder, mask_grow, protected)
        filled = sum(bool(holes[number].any()) for number in clip.stretch)
        if not filled:
            cause = f"found no {query.sought}" if finder else "the masks mark nothing"
            warnings.warn(f"{cause} in {clip.label}, so nothing is removed", VideoWarning, stacklevel=2)
        filler = Filler(survey, partial(_inpaint, pipe, generator, clip.picture_info, context), bool(context))
        if writer is None:
            write_frames(clip, with_living_grain(filler, survey), stack.enter_context(staged_folder(output)), metadata)
        else:
            writer.write(with_living_grain(filler, survey))
    shots = 1 + sum(survey.steps[number] is None for number in clip.stretch[1:])
    return VideoResult(len(clip.stretch), filled, shots, filler.pipeline_calls, filler.log.places)


def open_clip(
    clip: str | os.PathLike | Clip,
    output: str | os.PathLike,
    others: list,
    save_mask: Any,
    force: bool,
    progress: bool,
    times: tuple[float | None, float | None],
) -> Clip:
    """The clip with its stretch between two `times`, once it is safe to write the outputs beside the `others`."""
    inputs = [clip.path if isinstance(clip, Clip) else clip, *others]
    if not names_folder(output):
        check_video_output(output, inputs, force)
    if not isinstance(clip, Clip):
        clip = (FrameFolder if local(clip).is_dir() else Clip)(clip, progress=progress)
    clip = clip.cut(*times)
    if save_mask and real(save_mask) == real(output):
        raise InputError("The masks and the frames would have the same names; give each a folder of its own.")
    if names_folder(output):
        check_pictures_output(output, "output", clip.frame_names(), inputs, force)
    if save_mask:
        check_pictures_output(save_mask, "save_mask", clip.mask_names(), inputs, force)
    return clip


def _finish_masks(holes: Shelf, clip: Clip, folder: Path | None, grow: int, protected: Shelf) -> None:
    """Save the masks into `folder` as they are, and then widen them, except into what is `protected`."""
    for number, name in zip(clip.stretch, clip.mask_names(), strict=True):
        if folder:
            save_photo(read_photo(resize(holes[number].astype(np.float32), clip.shape) > 0.5), folder / name)
    for number in holes if grow or len(protected) else []:
        holes[number] = grow_mask(holes[number], -(-grow * clip.small_shape[0] // clip.shape[0]))
        if number in protected:
            holes[number] = holes[number] & ~protected[number]


def _inpaint(
    pipe: Any,
    generator: Any,
    info: dict[str, Any],
    context: Sequence[Photo],
    rgb: np.ndarray,
    hole: np.ndarray,
    views: list[np.ndarray],
    ignored: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    # Whoever else is in the other frames belongs to the clip, so its views are not searched for strangers.
    settings = getattr(pipe, "_progress_bar_config", {})
    pipe.set_progress_bar_config(disable=True)
    try:
        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            options = {"generator": generator, "ignore_strangers": False, "alignment": Alignment(_MATCHED_PIXELS)}
            photo, *others = (Photo(picture, info=info) for picture in (rgb, *views))
            others += context
            masks = [*ignored, *(np.zeros(view.size[::-1], bool) for view in context)]
            result = pipe(photo, hole, others or None, context_mask=masks or None, output_type="photo", **options)
    finally:
        pipe.set_progress_bar_config(**settings)
    coverage = result.coverage[0] if result.coverage else (~hole).astype(np.float32)
    return result.images[0].colour, coverage
