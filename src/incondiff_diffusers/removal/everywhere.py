"""Take a thing that is marked in the first photo out of all photos of its place."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..base.warnings import RemovalWarning, UnmatchedContextWarning
from ..detection import Segmenter
from ..detection.objects import paint, pieces_of
from ..images import ImageLike, LayeredPhoto, Photo, Place, read_mask, read_photo, split_batch
from ..pipeline.image_processor import read_view
from ..scene import Frame, Scene
from ..scene.selection import MOST_VIEWS, choose
from ..scene.standing import MASKED
from .masks import Masks
from .planning import plan_removal
from .query import Corners, Point, Query, Spot, check_boxes, check_points
from .tracing import Trace, trace

_HELD_PHOTOS = 4
"""The photos that stay decoded. More are read less often, and take more memory."""
_NOT_FOR_ALL = (
    *("context_image", "context_mask", "mask", "extend", "alignment", "plan"),
    *("height", "width", "latents", "num_images_per_prompt", "return_dict"),
)


@dataclass
class RemovalEverywhere:
    """One entry for each photo, in the order in which they were given."""

    images: list[Any]
    masks: list[np.ndarray]
    """(H, W) bool: what was removed."""
    coverage: list[np.ndarray]
    """(H, W): 1 where a pixel comes from another photo or its result, and 0 where it was invented for this one."""
    places: list[list[Place]]
    layers: list[LayeredPhoto]
    """Empty without `return_layers`. Each view is named after the photo that it is, or is the result of."""


class Cleared(NamedTuple):
    """One photo without the thing."""

    number: int
    result: Any
    """The pipeline's, with `output_type="photo"`."""
    mask: np.ndarray
    photo: Photo
    """As it was given."""
    views: list[int]
    """The photos that were its views, as they are or as results."""


def remove_everywhere(
    pipe: Any,
    images: Sequence[ImageLike],
    mask_image: ImageLike | None = None,
    *,
    classes: str | Sequence[str] | None = None,
    at: Sequence[Point] = (),
    boxes: Sequence[Corners] = (),
    segmenter: Segmenter | None = None,
    output_type: str = "pil",
    on_result: Callable[[int, Any, np.ndarray], None] | None = None,
    **pipe_arguments: Any,
) -> RemovalEverywhere:
    """Take what is marked in the first of the `images` out of all of them, so that the results agree.

    Args:
        images: Photos of one place. Neighbours in the list should overlap. Paths are read only when they are needed.
        mask_image, at, boxes: What is to go, in the first photo: under a mask, at points (x, y), or in boxes.
        classes: Names of what is to go. They are sought in every photo.
        output_type: "pil", "np", "pt" or "photo", for each picture on its own.
        on_result: Takes the place of a photo in the list, its result and its mask as soon as they are made. They are
            then not returned, so memory does not grow with the number of photos.
        pipe_arguments: For the pipeline, such as `generator`, `mask_grow` or `inpainter`.
    """
    from ..pipeline.pipeline_output import from_photo

    sources, _ = split_batch(images, "images")
    if refused := [name for name in pipe_arguments if name in _NOT_FOR_ALL]:
        raise InputError(f"`remove_everywhere` takes no `{refused[0]}`: each photo gives one result, from the others.")
    if output_type not in ("pil", "np", "pt", "photo"):
        raise InputError(f"`output_type` must be pil, np, pt or photo; got {output_type!r}.")
    shapes = [read_photo(source, f"image {number}").size[::-1] for number, source in enumerate(sources, 1)]
    spots: list[Spot] = [*check_points(at, "`at`", shapes[0]), *check_boxes(boxes, "`boxes`", shapes[0])]
    if mask_image is None and classes is None and not spots:
        raise InputError("Say what to remove from the first photo: a `mask_image`, `classes`, `at` or `boxes`.")
    hole = None if mask_image is None else read_mask(mask_image, shapes[0][::-1])
    names = () if classes is None else classes or [""]
    query = Query(names, lambda: segmenter or Segmenter(device=str(pipe._execution_device)))
    if query.caveat:
        warnings.warn(query.caveat, RemovalWarning, stacklevel=2)

    kept: dict[int, tuple[Any, ...]] = {}
    layers: dict[int, LayeredPhoto] = {}
    for number, result, mask, _, views in clear_all(pipe, sources, hole, query, spots, **pipe_arguments):
        if not mask.any():
            warnings.warn(f"found nothing to remove in image {number + 1}, so it is unchanged", RemovalWarning, 2)
        image = from_photo(result.images[0], output_type)
        if on_result:
            on_result(number, image, mask)
        else:
            kept[number] = image, mask, result.coverage[0], result.places[0]
        if result.layers:
            layers[number] = result.layers[0].with_view_names([f"Photo {view + 1}" for view in views])
    results, masks, coverage, places = ([kept[number][field] for number in sorted(kept)] for field in range(4))
    return RemovalEverywhere(results, masks, coverage, places, [layers[number] for number in sorted(layers)])


def clear_all(
    pipe: Any,
    sources: Sequence[ImageLike],
    hole: np.ndarray | None,
    query: Query,
    spots: Sequence[Spot],
    *,
    matcher: Any = None,
    mask_grow: int = 0,
    ignore_strangers: bool = True,
    **pipe_arguments: Any,
) -> Iterator[Cleared]:
    """Yield each photo without what the first has in its `hole` and at its `spots`, or the `query` names in any.

    The first is filled from the photos that best see behind that. Each other one is filled from results that are
    already made, so that what no photo saw is invented once, and from the next photo, for what they do not show.
    """
    if not pipe.transformer.is_guided:
        raise InputError("Removing a thing everywhere needs a guided checkpoint, such as the bundled one.")
    if query.is_judged:
        raise InputError("What moves or obstructs goes from each photo alone; only things that stand go everywhere.")

    @lru_cache(_HELD_PHOTOS)
    def read(number: int) -> Photo:
        photo = read_photo(sources[number])
        return photo.toned_outside(hole) if number == 0 and hole is not None else photo

    first = Frame.of(read(0))
    marked = [thing for thing in query.named(first) if thing.sure]
    marked += [query.at(first, spot, marked) for spot in spots]
    marked += [] if hole is None else pieces_of(hole, MASKED, first.shape, has_margin=True)
    traces = trace(read, len(sources), marked, query, matcher)

    def mask_of(number: int, shape: tuple[int, ...]) -> np.ndarray:
        # An outline that was followed is less exact than one that was given.
        return paint(traces[number].things, shape, generous=number > 0)

    def view_of(number: int, photo: Photo) -> Frame:
        view = read_view(read(number), None, photo)
        return view.without(mask_of(number, view.shape))

    order = list(traces)
    needed = Counter(number for place in range(len(order)) for number in _earlier(traces, order, place))
    results: dict[int, Photo] = {}
    for place, number in enumerate(order):
        photo = read(number)
        frame = Frame.of(photo)
        mask = mask_of(number, frame.shape)
        earlier = _earlier(traces, order, place)
        later = order[place + 1 :] if number == 0 else order[place + 1 : place + 2]
        later = [other for other in later if traces[other].things and mask.any()]
        if len(later) > MOST_VIEWS:
            later = choose(frame.sketch, mask, later, lambda other: view_of(other, read(other)).sketch).chosen
        views = [read_view(results[other], None, photo) for other in earlier]
        views += [view_of(other, photo) for other in later]
        wishes: dict[str, Any] = {"mask_grow": mask_grow, "ignore_strangers": ignore_strangers}
        plan = plan_removal(photo, Scene(frame, views, matcher), Masks(mask), query, [], **wishes)
        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            result = pipe(plan=plan, output_type="photo", **pipe_arguments)
        results[number] = result.images[0]
        needed.subtract(earlier)
        results = {other: cleared for other, cleared in results.items() if needed[other]}
        yield Cleared(number, result, mask, photo, earlier + later)


def _earlier(traces: dict[int, Trace], order: Sequence[int], place: int) -> list[int]:
    """The photos whose results fill the one at this `place`: that from which the thing was followed, and the last."""
    source = traces[order[place]].source
    if not place or not traces[order[place]].things:
        return []
    return list(dict.fromkeys([source or 0, order[place - 1]]))
