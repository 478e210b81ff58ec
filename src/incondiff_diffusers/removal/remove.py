"""Find things by name and fill their place."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import InputError
from ..images import ImageLike, Photo, read_photo
from ..pipeline.request import Requests
from .masks import Masker
from .segmenter import Segmenter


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
    """What was ignored in each view."""


def remove_objects(
    pipe: Any,
    image: ImageLike,
    classes: str | Sequence[str],
    context_image: Any = None,
    *,
    segmenter: Segmenter | None = None,
    only_moving: bool = False,
    **pipe_arguments: Any,
) -> Removal:
    """Take the things of these `classes` out of one image, and bring none of them in from its views.

    Args:
        classes: Names or presets, such as "person,car" or ["outdoor"].
        context_image: A view or a list of views.
        segmenter: Pass one to choose the model, or to load it once for many calls.
        only_moving: Keep the things that the views show in the same place, such as parked cars.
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
    views = [rgb for rgb, _ in request.views]
    if only_moving and not views:
        raise InputError("`only_moving` needs a `context_image`, to see what moved.")
    masker = Masker(segmenter or Segmenter(device=str(pipe._execution_device)), classes, only_moving)
    if masker.caveat:
        warnings.warn(masker.caveat, RemovalWarning, stacklevel=2)

    hole = request.hole if given else masker.hole(photo.rgb, views)
    if not given and not hole.any():
        warnings.warn(f"found no {masker.sought}, so the image is unchanged", RemovalWarning, stacklevel=2)
    ignored = [masker.ignored(rgb, photo.rgb, hole) | (False if own is None else own) for rgb, own in request.views]
    # The views are in the photo's colour space by now, and must not be converted again.
    profile = {"icc_profile": photo.info.get("icc_profile")}
    context = [Photo(rgb[..., :1] if photo.is_grey else rgb, info=profile) for rgb in views]
    result = pipe(photo, hole, context, context_mask=ignored, **pipe_arguments)
    return Removal(result.images, result.coverage, result.context_used, hole, ignored)
