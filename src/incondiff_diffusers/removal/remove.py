"""Find things by name and fill their place."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import InputError
from ..detection import Segmenter
from ..images import ImageLike, Photo, read_photo
from ..pipeline.aligning import Alignment, Context
from ..pipeline.request import Requests
from .masks import Masker, Point, check_points
from .motion import without_standing


class RemovalWarning(UserWarning):
    """Nothing was found, or a preset names classes that the model lacks."""


@dataclass
class Removal:
    """The pipeline's result, and the masks that it was given."""

    images: Any
    coverage: list[np.ndarray] | None
    context_used: list[list[bool]]
    mask: np.ndarray
    """(H, W) bool: what was removed."""
    context_masks: list[np.ndarray]
    """What was ignored in each view: its own mask, and the things that it would have brought into the hole."""


def remove_objects(
    pipe: Any,
    image: ImageLike,
    classes: str | Sequence[str] | None = None,
    context_image: Any = None,
    *,
    segmenter: Segmenter | None = None,
    only_moving: bool = False,
    keep: Sequence[Point] = (),
    at: Sequence[Point] = (),
    **pipe_arguments: Any,
) -> Removal:
    """Take the things of these `classes` out of one image, and bring none of them in from its views.

    Args:
        classes: Names or presets, such as "person,car" or ["outdoor"].
        context_image: A view or a list of views.
        segmenter: Pass one to choose the model, or to load it once for many calls.
        only_moving: Keep the things that the views show in the same place, such as parked cars.
        keep: Points (x, y) of the upright photo. The thing at each is spared.
        at: Likewise. The thing at each is taken, whatever it is.
        pipe_arguments: For the pipeline. A `context_mask` is ignored in the views as well as the classes. A
            `mask_image`, such as an edited `mask` of an earlier result, is filled in place of what would be found.
    """
    if not pipe_arguments.get("return_dict", True):
        raise InputError("`remove_objects` always returns a `Removal`; leave `return_dict` out.")
    photo = read_photo(image)
    given = [mask for name in ("mask_image", "mask") if (mask := pipe_arguments.pop(name, None)) is not None]
    blank = np.zeros(photo.colour.shape[:2], bool)
    request = Requests(photo, given[0] if given else blank, context_image, pipe_arguments.pop("context_mask", None), 0)[
        0
    ]
    keep, at = check_points(keep, "`keep`", blank.shape), check_points(at, "`at`", blank.shape)
    if classes is None and not at:
        raise InputError('Say what to remove: `classes` such as "person", or points as `at=[(x, y)]`.')
    if given and (keep or at):
        raise InputError("`keep` and `at` choose among what is found, so they take no `mask_image`.")
    if only_moving and not request.views:
        raise InputError("`only_moving` needs a `context_image`, to see what moved.")
    segmenter = segmenter or Segmenter(device=str(pipe._execution_device))
    masker = Masker(segmenter, () if at and not classes else classes or [""], only_moving)
    if masker.caveat:
        warnings.warn(masker.caveat, RemovalWarning, stacklevel=2)

    alignment, hole = pipe_arguments.setdefault("alignment", Alignment()), request.hole
    views: Context = request.views
    if not given:
        selection = masker.select(photo.rgb, keep, at)
        views = without_standing(photo.rgb, selection.pointed, views)
        hole = masker.hole(photo.rgb, views, selection, alignment)
    if not given and not hole.any():
        warnings.warn(f"found no {masker.sought}, so the image is unchanged", RemovalWarning, stacklevel=2)
    # The views are in the photo's colour space by now, and must not be converted again.
    profile = photo.without_metadata().info
    context = [Photo(rgb[..., :1] if photo.is_grey else rgb, info=profile) for rgb, _ in request.views]
    ignored = [masker.ignored(pipe, view, hole) for view in views]
    if pipe_arguments.get("ignore_strangers", True) is True:
        pipe_arguments["ignore_strangers"] = masker.lookout
    result = pipe(photo, hole, context, context_mask=ignored, **pipe_arguments)
    pairs = zip(result.context_reports[0], ignored, strict=True)
    masks = [report.mask() | (False if own is None else own) for report, own in pairs]
    return Removal(result.images, result.coverage, result.context_used, hole, masks)
