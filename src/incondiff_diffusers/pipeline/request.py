"""The pictures of a call, checked and paired up."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base import InputError
from ..images import Photo, grow_mask, read_context, read_mask, read_photo, split_batch, split_mask_batch
from ..images.border import Border, read_extend
from ..images.canvas import on_canvas
from ..images.panorama import Cut
from ..scene.copies import is_copy
from .extent import border_for

_MOST_HELD = 256 * 2**20
"""Bytes of a batch that stay decoded between its check and their turn."""


@dataclass(frozen=True)
class Request:
    """One photo to fill."""

    photo: Photo
    hole: np.ndarray
    views: list[tuple[np.ndarray, np.ndarray | None]]
    """Each view's uint8 colours, and the pixels in it to ignore."""
    border: Border = field(default_factory=Border)
    """What was added around the caller's photo, and is a part of the hole."""

    def extended(self, border: Border) -> "Request":
        return Request(on_canvas(self.photo, border), border.padded(self.hole, True), self.views, border)

    def comparable_views(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The views, with the extended photo in place of any copy of the caller's, so that it is known as a copy."""
        if not any(self.border):
            return self.views
        rgb, hole = self.border.inside(self.photo.rgb), self.border.inside(self.hole)
        sought = hole if hole.any() else ~hole
        return [(self.photo.rgb, None) if is_copy(rgb, sought, view[0]) else view for view in self.views]

    def opened(self, cut: Cut) -> "Request":
        """Of a 360° photo. Views of its shape are cut in the same place."""
        views = [
            (cut.opened(rgb), ignored if ignored is None else cut.opened(ignored))
            if self.shares_shape(rgb)
            else (rgb, ignored)
            for rgb, ignored in self.views
        ]
        return Request(Photo(cut.opened(self.photo.rgb)), cut.opened(self.hole), views, self.border)

    def shares_shape(self, view: np.ndarray) -> bool:
        return abs(view.shape[1] / view.shape[0] * self.hole.shape[0] / self.hole.shape[1] - 1) < 0.01

    @property
    def nbytes(self) -> int:
        planes = self.photo.colour, self.photo.alpha, self.hole, *(plane for view in self.views for plane in view)
        return sum(plane.nbytes for plane in planes if plane is not None)


class Requests:
    """A batch. Every picture is checked at once, and those that do not fit in memory are read again in their turn."""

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
        self._held: dict[int, Request] = {}
        self.borders: list[Border] = []
        """For each image, if the call extends them."""
        self.sizes, total = [], 0
        for index in range(len(self)):
            request = self._read(index)
            self.sizes.append(request.photo.size)
            total += request.nbytes
            if index == 0 or total <= _MOST_HELD:
                self._held[index] = request

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: int) -> Request:
        return self._held.pop(index, None) or self._read(index)

    def _read(self, index: int) -> Request:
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
            request = Request(photo, hole, [read_view(view, ignore, photo, self._grow) for view, ignore in pairs])
            if self._extend is None:
                return request
            if self._extend == "auto" and not views:
                raise InputError('`extend="auto"` needs a `context_image`, to see how far; or give the sides.')
            if index == len(self.borders):
                self.borders.append(border_for(self._extend, photo, hole, request.views))
            return request.extended(self.borders[index])
        except InputError as error:
            if len(self) == 1:
                raise
            raise InputError(f"Item {index + 1} of the batch: {error}") from error


def _for_each_image(value: Any, count: int, name: str, split: Any) -> list[list[Any]]:
    """The list of views, or of their masks, that belongs to each image."""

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
    """A view in the colours of the `photo`, and the pixels in it to ignore."""
    rgb, ignored = read_context(source, photo)
    if mask is not None:
        masked = grow_mask(read_mask(mask, (rgb.shape[1], rgb.shape[0]), "context_mask"), grow)
        ignored = masked if ignored is None else ignored | masked
    return rgb, ignored
