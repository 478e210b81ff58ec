"""Find things by name and fill their place."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base import InputError
from ..base.warnings import RemovalWarning
from ..detection import Segmenter
from ..detection.objects import Found
from ..images import ImageLike, Photo, grow_mask, read_mask, read_photo
from ..images.border import Border
from ..pipeline.image_processor import InputBatch
from ..scene import Alignment, Unwanted
from ..scene.scene import Context
from .masks import Masks, mask
from .things import Point, Query, check_points, find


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
    borders: list[Border] | None = None
    """What `extend` added. The `mask` is of the photo without it."""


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
    protect: ImageLike | None = None,
    **pipe_arguments: Any,
) -> Removal:
    """Take the things of these `classes` out of one image, and bring none of them in from its views.

    Args:
        classes: Names or presets, such as "person,car" or ["outdoor"]. "moving" is whatever the views agree was not
            there, of any class.
        context_image: A view or a list of views.
        segmenter: Pass one to choose the model, or to load it once for many calls.
        only_moving: Keep the things that the views show in the same place, such as parked cars.
        keep: Points (x, y) of the upright photo. The thing at each is spared.
        at: Points (x, y) of the upright photo. The thing at each is taken, whatever it is.
        protect: A mask whose white pixels come back unchanged.
        pipe_arguments: For the pipeline. A `context_mask` is ignored in the views as well as the classes. A
            `mask_image`, such as an edited `mask` of an earlier result, is filled in place of what would be found.
    """
    if not pipe_arguments.get("return_dict", True):
        raise InputError("`remove_objects` always returns a `Removal`; leave `return_dict` out.")
    photo = read_photo(image)
    given = [own for name in ("mask_image", "mask") if (own := pipe_arguments.pop(name, None)) is not None]
    blank = np.zeros(photo.colour.shape[:2], bool)
    context_mask = pipe_arguments.pop("context_mask", None)
    (inputs,) = InputBatch(photo, given[0] if given else blank, context_image, context_mask, mask_grow=0)
    keep, at = check_points(keep, "`keep`", blank.shape), check_points(at, "`at`", blank.shape)
    if classes is None and not at:
        raise InputError('Say what to remove: `classes` such as "person", or points as `at=[(x, y)]`.')
    if given and (keep or at):
        raise InputError("`keep` and `at` choose among what is found, so they take no `mask_image`.")
    if only_moving and not inputs.views:
        raise InputError("`only_moving` needs a `context_image`, to see what moved.")
    names = () if at and not classes else classes or [""]
    query = Query(names, lambda: segmenter or Segmenter(device=str(pipe._execution_device)), only_moving)
    if query.caveat:
        warnings.warn(query.caveat, RemovalWarning, stacklevel=2)

    protected = None if protect is None else read_mask(protect, photo.size, "protect")
    if given:
        masks, banned = Masks(inputs.hole, None, protected), list[Found]()
    else:
        alignment = pipe_arguments.setdefault("alignment", Alignment())
        scene = alignment.scene(photo.rgb, inputs.views, matcher=pipe_arguments.get("matcher"))
        things = find(scene, query, keep, at)
        masks, banned = mask(scene, things.taken, things.kept, protected), things.banned
        if not things.taken:
            outcome = "the image is unchanged" if pipe_arguments.get("extend") is None else "nothing is removed"
            warnings.warn(f"found no {query.sought}, so {outcome}", RemovalWarning, stacklevel=2)
    result, ignored = fill(pipe, photo, inputs.views, masks, query, banned, **pipe_arguments)
    pairs = zip(result.context_reports[0], ignored, strict=True)
    context_masks = [report.mask() | (False if own is None else own) for report, own in pairs]
    removed = masks.spare(masks.hole)
    return Removal(result.images, result.coverage, result.context_used, removed, context_masks, result.borders)


def fill(
    pipe: Any, photo: Photo, views: Context, masks: Masks, query: Query, banned: Sequence[Found] = (), **arguments: Any
) -> tuple[Any, list[np.ndarray | None]]:
    """Call the pipeline on a `photo` and its `views`. Return its result, and the mask that it was given for each view.

    Nothing that the `query` names comes in from a view, nor does a `banned` thing of the photo.
    """
    searches, ignored = bool(arguments.pop("ignore_strangers", True)), [own for _, own in views]
    is_filled = masks.hole.any() or arguments.get("extend") is not None
    if not pipe.transformer.is_guided and is_filled and query.classes and searches:  # The paper's model aligns nothing.
        found = (query.everything(rgb, generous=True) for rgb, _ in views)
        ignored = [named if own is None else named | own for named, own in zip(found, ignored, strict=True)]
    unwanted = Unwanted(
        segmenter=query.segmenter if query.classes else None,
        classes=() if query.only_moving else query.classes,
        passing=query.classes,
        things=banned,
        hidden=masks.kept,
        searches=searches and bool(query.classes or not query.moving),
    )
    # The views are in the photo's colour space by now, and must not be converted again.
    profile = photo.without_metadata().info
    context = [Photo(rgb[..., :1] if photo.is_grey else rgb, info=profile) for rgb, _ in views]
    grow = arguments.pop("mask_grow", 0)
    hole, ignored = masks.spare(grow_mask(masks.hole, grow)), [x if x is None else grow_mask(x, grow) for x in ignored]
    return pipe(photo, hole, context, context_mask=ignored, ignore_strangers=unwanted, **arguments), ignored
