"""Read the photos, masks and views of a call, check them, and pair them up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base import InputError
from ..images import Photo, grow_mask, read_context, read_mask, read_photo, split_batch, split_mask_batch
from ..images.border import Border, read_extend
from ..images.canvas import on_canvas
from ..images.panorama import Seam
from ..scene.copies import is_copy
from .extent import border_for

_MAX_HELD_BYTES = 256 * 2**20
"""How much of a batch stays decoded after its check. More spares a second decoding, and takes more memory."""


@dataclass(frozen=True)
class InpaintInput:
    """One photo to fill, with its hole and its views."""

    photo: Photo
    hole: np.ndarray
    views: list[tuple[np.ndarray, np.ndarray | None]]
    """Each view's uint8 colours, and the pixels in it to ignore."""
    border: Border = field(default_factory=Border)
    """What `extend` added around the caller's photo. It is a part of the hole."""

    def extended(self, border: Border) -> "InpaintInput":
        return InpaintInput(on_canvas(self.photo, border), border.padded(self.hole, True), self.views, border)

    def comparable_views(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """Return the views, with any copy of the caller's photo extended too, so that it is recognised as a copy."""
        if not any(self.border):
            return self.views
        rgb, hole = self.border.inside(self.photo.rgb), self.border.inside(self.hole)
        sought = hole if hole.any() else ~hole
        return [(self.photo.rgb, None) if is_copy(rgb, sought, view[0]) else view for view in self.views]

    def opened_at(self, seam: Seam) -> "InpaintInput":
        """Cut a 360° photo open, and its views of the same aspect ratio in the same place."""
        views = [
            (seam.opened(rgb), ignored if ignored is None else seam.opened(ignored))
            if self.has_aspect_ratio_of(rgb)
            else (rgb, ignored)
            for rgb, ignored in self.views
        ]
        return InpaintInput(Photo(seam.opened(self.photo.rgb)), seam.opened(self.hole), views, self.border)

    def has_aspect_ratio_of(self, view: np.ndarray) -> bool:
        return abs(view.shape[1] / view.shape[0] * self.hole.shape[0] / self.hole.shape[1] - 1) < 0.01

    @property
    def nbytes(self) -> int:
        planes = self.photo.colour, self.photo.alpha, self.hole, *(plane for view in self.views for plane in view)
        return sum(plane.nbytes for plane in planes if plane is not None)


class InputBatch:
    """The inputs of a call. All are checked at once, and those that do not fit in memory are read again in turn.

    Attributes:
        sizes: The (width, height) of each photo, with its border.
        borders: What `extend` adds to each photo. The list is empty without `extend`.
    """

    def __init__(
        self, image: Any, mask_image: Any, context_image: Any, context_mask: Any, mask_grow: int, extend: Any = None
    ) -> None:
        if image is None or (mask_image is None and extend is None):
            raise InputError(
                "Both `image` and `mask_image` are needed: call pipe(image, mask_image, context_image). "
                "Only `extend` needs no mask."
            )
        self._extend = None if extend is None else read_extend(extend)
        images = split_batch(image, "image")[0]
        masks: list[Any] = [None] if mask_image is None else split_mask_batch(mask_image, "mask_image")[0]
        if len(masks) not in (1, len(images)):
            raise InputError(
                f"`mask_image` has {len(masks)} masks for {len(images)} images; pass one, or one for each."
            )
        contexts = _for_each_image(context_image, len(images), "context_image", split_batch)
        ignored = _for_each_image(context_mask, len(images), "context_mask", split_mask_batch)
        self._sources = list(zip(images, masks * (len(images) // len(masks)), contexts, ignored, strict=True))
        self._grow = mask_grow
        self._held: dict[int, InpaintInput] = {}
        self.borders: list[Border] = []
        self.sizes, total = [], 0
        for index in range(len(self)):
            item = self._read(index)
            self.sizes.append(item.photo.size)
            total += item.nbytes
            if index == 0 or total <= _MAX_HELD_BYTES:
                self._held[index] = item

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[InpaintInput]:
        for index in range(len(self)):
            yield self._held.pop(index) if index in self._held else self._read(index)

    def _read(self, index: int) -> InpaintInput:
        source, mask, views, view_masks = self._sources[index]
        try:
            if view_masks and len(view_masks) != len(views):
                raise InputError(
                    f"`context_mask` has {len(view_masks)} masks for {len(views)} views; "
                    "pass None for a view without one."
                )
            photo = read_photo(source)
            is_bare = mask is None and self._extend is not None
            hole = grow_mask(np.zeros(photo.size[::-1], bool) if is_bare else read_mask(mask, photo.size), self._grow)
            pairs = zip(views, view_masks or [None] * len(views), strict=True)
            item = InpaintInput(photo, hole, [read_view(view, ignore, photo, self._grow) for view, ignore in pairs])
            if self._extend is None:
                return item
            if self._extend == "auto" and not views:
                raise InputError('`extend="auto"` needs a `context_image`, to see how far; or give the sides.')
            if index == len(self.borders):
                self.borders.append(border_for(self._extend, photo, hole, item.views))
            return item.extended(self.borders[index])
        except InputError as error:
            if len(self) == 1:
                raise
            raise InputError(f"Item {index + 1} of the batch: {error}") from error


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


def read_view(source: Any, mask: Any, photo: Photo, grow: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
    """Read a view in the colour space of the `photo`, and the pixels in it to ignore."""
    rgb, ignored = read_context(source, photo)
    if mask is not None:
        masked = grow_mask(read_mask(mask, (rgb.shape[1], rgb.shape[0]), "context_mask"), grow)
        ignored = masked if ignored is None else ignored | masked
    return rgb, ignored
