"""Find things by name and fill their place."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..images import ImageLike, InputError, read_photo
from ..pipeline.request import Requests
from .objects import paint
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
    **pipe_arguments: Any,
) -> Removal:
    """Take the things of these `classes` out of one image, and bring none of them in from its views.

    Args:
        classes: Names or presets, such as "person,car" or ["outdoor"].
        context_image: A view or a list of views.
        segmenter: Pass one to choose the model, or to load it once for many calls.
        pipe_arguments: For the pipeline. A `context_mask` is ignored in the views as well as the classes. A
            `mask_image`, such as an edited `mask` of an earlier result, is filled in place of what would be found.
    """
    if not pipe_arguments.get("return_dict", True):
        raise InputError("`remove_objects` always returns a `Removal`; leave `return_dict` out.")
    photo = read_photo(image)
    given = [mask for name in ("mask_image", "mask") if (mask := pipe_arguments.pop(name, None)) is not None]
    blank = np.zeros((*photo.colour.shape[:2], 1), bool)
    request = Requests(photo, given[0] if given else blank, context_image, pipe_arguments.pop("context_mask", None), 0)[
        0
    ]
    segmenter = segmenter or Segmenter(device=str(pipe._execution_device))
    names = segmenter.resolve(classes)
    if lacks := segmenter.lacks(classes):
        warnings.warn(f"The segmentation model has no class for {', '.join(lacks)}.", RemovalWarning, stacklevel=2)

    hole = request.hole if given else paint(segmenter.find(photo, names), blank.shape)
    if not given and not hole.any():
        warnings.warn(f"Found no {' or '.join(names)}, so the image is unchanged.", RemovalWarning, stacklevel=2)
    ignored = []
    for rgb, own in request.views:
        mask = paint(segmenter.find(rgb, names) if hole.any() else [], rgb.shape, generous=True)
        ignored.append(mask if own is None else mask | own)
    result = pipe(photo, hole, [rgb for rgb, _ in request.views], context_mask=ignored, **pipe_arguments)
    return Removal(result.images, result.coverage, result.context_used, hole, ignored)
