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
from ..images import ImageLike, LayeredPhoto, Place, read_mask, read_photo
from ..images.border import Border
from ..pipeline.album import own_footage
from ..pipeline.image_processor import read_plans
from .masks import Masks, mask
from .planning import plan_removal
from .query import Corners, Point, Query, Spot, check_boxes, check_points
from .things import find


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
    places: list[list[Place]] | None = None
    layers: list[LayeredPhoto] | None = None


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
    boxes: Sequence[Corners] = (),
    protect: ImageLike | None = None,
    **pipe_arguments: Any,
) -> Removal:
    """Take the things of these `classes` out of one image, and bring none of them in from its views.

    Args:
        classes: Names or presets, such as "person,car" or ["outdoor"]. "moving" is whatever the views show to come
            and go, of any class. "obstruction" is a fence, a grille or cables in front of the scene.
        context_image: A view, a folder or a clip, or a list of them. By default, the clip of a motion photo.
        segmenter: Pass one to choose the model.
        only_moving: Keep the things that the views show in the same place, such as parked cars.
        keep: Points (x, y) of the upright photo. The thing at each is spared.
        at: Points (x, y) of the upright photo. The thing at each is taken, whatever it is.
        boxes: Boxes (left, top, right, bottom) of the upright photo. The whole thing in each is taken.
        protect: A mask whose white pixels come back unchanged.
        pipe_arguments: For the pipeline. A `context_mask` is ignored in the views as well as the classes. A
            `mask_image`, such as an edited `mask` of an earlier result, is filled in place of what would be found.
    """
    if not pipe_arguments.get("return_dict", True):
        raise InputError("`remove_objects` always returns a `Removal`; leave `return_dict` out.")
    photo = read_photo(image)
    given = [edited for name in ("mask_image", "mask") if (edited := pipe_arguments.pop(name, None)) is not None]
    shape = photo.size[::-1]
    keep = check_points(keep, "`keep`", shape)
    spots: list[Spot] = [*check_points(at, "`at`", shape), *check_boxes(boxes, "`boxes`", shape)]
    if classes is None and not spots:
        raise InputError('Say what to remove: `classes` such as "person", points as `at=[(x, y)]`, or `boxes`.')
    if given and (keep or spots):
        raise InputError("`keep`, `at` and `boxes` choose among what is found, so they take no `mask_image`.")
    if context_image is None:
        context_image = own_footage(image)
    if only_moving and (context_image is None or (isinstance(context_image, list | tuple) and not context_image)):
        raise InputError("`only_moving` needs a `context_image`, to see what moved.")
    names = () if spots and not classes else classes or [""]
    query = Query(names, lambda: segmenter or Segmenter(device=str(pipe._execution_device)), only_moving)
    if query.caveat:
        warnings.warn(query.caveat, RemovalWarning, stacklevel=2)

    (read,) = read_plans(
        photo,
        given[0] if given else np.zeros(shape, bool),
        context_image,
        pipe_arguments.pop("context_mask", None),
        matcher=pipe_arguments.pop("matcher", None),
        alignment=pipe_arguments.pop("alignment", None),
        sought=None if given else lambda frame: query.outlines(frame, spots) | query.is_judged,
    )
    scene = read.scene
    protected = None if protect is None else read_mask(protect, photo.size, "protect")
    masks = Masks(read.hole, None, protected)
    pointed: list[Found] = []
    if not given:
        things = find(scene, query, keep, spots)
        masks = mask(things.overview, things.taken, things.kept, protected)
        pointed = things.pointed
        if not things.taken:
            outcome = "the image is unchanged" if pipe_arguments.get("extend") is None else "nothing is removed"
            warnings.warn(f"found no {query.sought}, so {outcome}", RemovalWarning, stacklevel=2)

    banned = query.named_under(scene.photo, masks.hole) + pointed
    wishes = {name: pipe_arguments.pop(name) for name in ("mask_grow", "ignore_strangers") if name in pipe_arguments}
    plan = plan_removal(read.photo, scene, masks, query, banned, **wishes)
    result = pipe(plan=plan, **pipe_arguments)
    pairs = zip(plan.scene.views, result.context_reports[0], strict=True)
    context_masks = [view.unknown(report.mask()) for view, report in pairs]
    removed = masks.spare(masks.hole)
    return Removal(
        result.images,
        result.coverage,
        result.context_used,
        removed,
        context_masks,
        result.borders,
        result.places,
        result.layers,
    )
