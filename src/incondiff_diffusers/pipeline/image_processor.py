"""Read the photos, masks and views of a call, check them, and pair them up."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ..base import InputError
from ..base.files import local
from ..base.warnings import UnmatchedContextWarning
from ..geometry import Matcher
from ..images import Photo, grow_mask, read_context, read_mask, read_photo, split_batch, split_mask_batch
from ..images.border import Border, read_extend
from ..scene import Alignment, Frame, Plan, Scene, Unwanted
from .album import Album, is_collection, own_footage, read_source
from .extent import border_for, planned_border

_MAX_HELD_BYTES = 256 * 2**20
"""How much of a batch stays decoded after its check. More spares a second decoding, and takes more memory."""


class PlanBatch:
    """The plans of a call. All are checked at once, and those that do not fit in memory are read again in turn.

    Args:
        readers: For each photo, a function that reads its plan.

    Attributes:
        sizes: The (width, height) of each photo, with its border.
        borders: What `extend` adds to each photo. The list is empty without `extend`.
    """

    def __init__(self, readers: Sequence[Callable[[], Plan]], extend: Any = None) -> None:
        self._readers = readers
        self._extend = None if extend is None else read_extend(extend)
        self._held: dict[int, Plan] = {}
        self.borders: list[Border] = []
        self.sizes: list[tuple[int, int]] = []
        total = 0
        for index in range(len(self)):
            plan = self._read(index)
            self.sizes.append(plan.photo.size)
            total += plan.nbytes
            if index == 0 or total <= _MAX_HELD_BYTES:
                self._held[index] = plan

    def __len__(self) -> int:
        return len(self._readers)

    def __iter__(self) -> Iterator[Plan]:
        for index in range(len(self)):
            yield self._held.pop(index) if index in self._held else self._read(index)

    def _read(self, index: int) -> Plan:
        try:
            plan = self._readers[index]()
            if self._extend is None:
                return plan
            if self._extend == "auto" and not plan.scene.views:
                raise InputError('`extend="auto"` needs a `context_image`, to see how far; or give the sides.')
            if index == len(self.borders):
                self.borders.append(border_for(self._extend, plan.photo, plan.hole, plan.scene.views))
            return plan.extended(self.borders[index])
        except InputError as error:
            if len(self) == 1:
                raise
            raise InputError(f"Item {index + 1} of the batch: {error}") from error


def read_plans(
    image: Any,
    mask_image: Any,
    context_image: Any,
    context_mask: Any,
    *,
    mask_grow: int = 0,
    extend: Any = None,
    ignore_strangers: bool = True,
    matcher: Matcher | None = None,
    alignment: Alignment | None = None,
    sought: Callable[[Frame], np.ndarray] | None = None,
) -> PlanBatch:
    """Pair each image of a call with its mask and its views. The arguments are those of the call.

    From a folder or a clip, views are chosen for the mask, or else for what is `sought` in the photo.
    """
    if image is None or (mask_image is None and extend is None):
        raise InputError(
            "Both `image` and `mask_image` are needed: call pipe(image, mask_image, context_image). "
            "Only `extend` needs no mask."
        )
    images = split_batch(image, "image")[0]
    masks: list[Any] = [None] if mask_image is None else split_mask_batch(mask_image, "mask_image")[0]
    if len(masks) not in (1, len(images)):
        raise InputError(f"`mask_image` has {len(masks)} masks for {len(images)} images; pass one, or one for each.")
    masks = masks * (len(images) // len(masks))
    contexts = _for_each_image(context_image, len(images), "context_image", split_batch)
    context_masks = _for_each_image(context_mask, len(images), "context_mask", split_mask_batch)

    def read(index: int) -> Plan:
        views = contexts[index]
        view_masks = context_masks[index] or [None] * len(views)
        if len(view_masks) != len(views):
            raise InputError(
                f"`context_mask` has {len(view_masks)} masks for {len(views)} views; pass None for a view without one."
            )
        photo = read_photo(images[index])
        is_bare = masks[index] is None and extend is not None
        hole = np.zeros(photo.size[::-1], bool) if is_bare else read_mask(masks[index], photo.size)
        hole = grow_mask(hole, mask_grow)
        photo = photo.toned_outside(hole)
        frame = Frame.of(photo)
        pairs = list(zip(views, view_masks, strict=True))
        if context_image is None and (footage := own_footage(images[index])):
            pairs = [(footage, None)]
        if any(is_collection(view) for view, _ in pairs):
            wanted = sought(frame) if sought else hole
            border = Border() if extend is None else planned_border(read_extend(extend), photo)
            pairs = _with_choice(pairs, frame, wanted, border, [images[index], masks[index]])
        frames = [read_view(view, mask, photo).grown(mask_grow) for view, mask in pairs]
        make_scene = alignment.scene if alignment else Scene
        return Plan(photo, make_scene(frame, frames, matcher), hole, Unwanted(searches=ignore_strangers))

    return PlanBatch([partial(read, index) for index in range(len(images))], extend)


def _with_choice(
    pairs: Sequence[tuple[Any, Any]], photo: Frame, hole: np.ndarray, border: Border, own: Sequence[Any]
) -> list[tuple[Any, Any]]:
    """Views and their masks: first the named ones, then those that are chosen from the folders and clips."""
    named = [(view, mask) for view, mask in pairs if not is_collection(view)]
    collections = [(view, mask) for view, mask in pairs if is_collection(view)]
    if any(mask is not None for _, mask in collections):
        raise InputError("A folder or a clip takes no `context_mask`; pass None for it.")
    files = [local(file) for file in chain(own, *named) if isinstance(file, str | os.PathLike)]
    album = Album([source for source, _ in collections], files)
    chosen = album.choose(photo, hole).chosen
    if any(border):
        chosen += album.choose_beyond(photo, border, None, None).chosen
    if hole.any() and not chosen:
        message = "no picture in the folder or clip sees the hole; copies of the image do not count"
        warnings.warn(message, UnmatchedContextWarning, stacklevel=2)
    return named + [(read_source(source), None) for source in dict.fromkeys(chosen)]


def _for_each_image(value: Any, count: int, name: str, split: Any) -> list[list[Any]]:
    """Return the list of views, or of their masks, that belongs to each image."""

    def items(entry: Any) -> list[Any]:
        if entry is None:
            return []
        return list(entry) if isinstance(entry, list | tuple) else split(entry, name)[0]

    entries = items(value)
    if count == 1 and not any(isinstance(entry, list | tuple) for entry in entries):
        return [[] if entries and all(entry is None for entry in entries) else entries]
    if len(entries) <= 1:
        return [items(entries[0]) if entries else []] * count
    if len(entries) != count:
        raise InputError(
            f"`{name}` has {len(entries)} entries for {count} images; pass a view or a list of views for each."
        )
    return [items(entry) for entry in entries]


def read_view(source: Any, mask: Any, photo: Photo) -> Frame:
    """Read a view in the developed colours of the `photo`. What is transparent or under its `mask` is ignored."""
    view = Frame(*read_context(source, photo))
    return view if mask is None else view.without(read_mask(mask, view.shape[::-1], "context_mask"))
