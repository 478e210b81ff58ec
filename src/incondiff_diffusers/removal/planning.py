"""From the masks of a removal to the plan that the pipeline fills."""

from collections.abc import Sequence
from dataclasses import replace

from ..detection.objects import Found
from ..images import Photo, grow_mask
from ..scene import Overview, Plan, Scene, Unwanted
from .masks import Masks
from .moving import without_passers
from .query import Query


def plan_removal(
    photo: Photo,
    scene: Scene,
    masks: Masks,
    query: Query,
    banned: Sequence[Found],
    *,
    mask_grow: int = 0,
    ignore_strangers: bool = True,
) -> Plan:
    """Plan to fill the `masks` so that nothing that the `query` names comes in from a view, nor a `banned` thing."""
    if query.moving and banned and scene.views:
        banned = without_passers(Overview(scene, query.outlines(scene.photo)), banned)
    if query.obstruction and masks.hole.any():
        scene = scene.obstruction.clearest.cleared(scene)
    if mask_grow and any(view.ignored is not None for view in scene.views):
        scene = replace(scene, views=[view.grown(mask_grow) for view in scene.views])
    unwanted = Unwanted(
        segmenter=query.segmenter if query.classes else None,
        classes=() if query.only_moving else query.classes,
        passing=query.classes,
        things=banned,
        hidden=masks.kept,
        searches=ignore_strangers and bool(query.classes or not query.is_judged),
        hides_passers=query.moving,
    )
    return Plan(photo, scene, masks.spare(grow_mask(masks.hole, mask_grow)), unwanted)
