"""The latents that a caller passes and a callback sees: one tensor for a photo, however many windows it has."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from ..base import InputError
from ..geometry.view import working_shape
from ..geometry.windows import Window
from .conditioning import PreparedPhoto
from .sampling import WindowState

CALLBACK_TENSORS = ["latents", "mask", "masked_image_latents"]
TEXT_TENSORS = ["prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "add_text_embeds", "add_time_ids"]
"""diffusers' stock callbacks ask for these, and are given empty tensors."""


class PhotoState(NamedTuple):
    """One picture of the result while it is denoised. There is no VAE, so its latents are pixels at working size."""

    position: int
    """The picture's place in the result."""
    photo: PreparedPhoto
    windows: Sequence[WindowState]

    def callback_tensor(self, name: str) -> torch.Tensor:
        first = self.windows[0]
        if name == "latents":
            return self.join([window.latents for window in self.windows])
        if name in TEXT_TENSORS:
            return first.image.new_zeros(1, 0)
        source = first if self.photo.is_one_window else self.photo.frame_conditions
        return (source.hole if name == "mask" else source.image).to(first.image)

    def join(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Lay one tensor of each window into its place in the photo's frame."""
        if self.photo.is_one_window:
            return tensors[0]
        frame = self.callback_tensor("masked_image_latents").clone()
        for tensor, (in_frame, in_window) in zip(tensors, self._overlaps(), strict=True):
            frame[in_frame] = F.interpolate(tensor[in_window], frame[in_frame].shape[2:], mode="area")
        return frame

    def set_latents(self, latents: torch.Tensor) -> None:
        """Apply a callback's change. Each window keeps the detail that the photo's latents are too small to show."""
        before = self.callback_tensor("latents")
        latents = _checked(latents, before)
        if self.photo.is_one_window:
            self.windows[0].latents = latents
            return
        for window, (in_frame, in_window) in zip(self.windows, self._overlaps(), strict=True):
            own = window.latents[in_window]
            own += F.interpolate((latents - before)[in_frame], own.shape[2:], mode="bilinear")

    def _overlaps(self) -> list[tuple[Any, Any]]:
        """Return where each window meets the frame, as an index into the frame's latents and one into its own."""
        frame = self.photo.frame
        return [(_covered(frame, part.window), _covered(part.window, frame)) for part in self.photo.parts]


def starting_noise(latents: torch.Tensor, photo: PreparedPhoto, like: torch.Tensor) -> torch.Tensor:
    """Return a window's share of the caller's `latents`. They are tiled, not enlarged, so they stay white noise."""
    if photo.is_one_window:
        return _checked(latents, like)
    latents = _checked(latents, photo.frame_conditions.image.to(like))
    repeats = [-(-wanted // given) for wanted, given in zip(like.shape, latents.shape, strict=True)]
    return latents.repeat(repeats)[..., : like.shape[2], : like.shape[3]]


def split_latents(latents: torch.Tensor | Sequence[torch.Tensor], count: int) -> list[torch.Tensor]:
    """Return one tensor (1, C, H, W) for each of `count` pictures."""
    if len(latents) != count:
        raise InputError(f"`latents` has {len(latents)} entries for {count} pictures; pass one for each.")
    return [own if own.ndim == 4 else own[None] for own in latents]


def _checked(latents: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if latents.shape != like.shape:
        raise InputError(
            f"`latents` must have the shape {tuple(like.shape[1:])} for this picture, which is in pixels at working "
            f"size as there is no VAE; got {tuple(latents.shape[1:])}."
        )
    if not latents.isfinite().all():
        raise InputError("`latents` contains NaN or infinity.")
    return latents.to(like)


def _covered(window: Window, other: Window) -> tuple[Any, ...]:
    """Return the rows and columns of a `window` at working size that the `other` covers."""
    spans = []
    for own, theirs, size in zip(window.box, other.box, working_shape(window.own.shape, window.pixels), strict=True):
        full, start, stop = own.stop - own.start, theirs.start - own.start, theirs.stop - own.start
        spans.append(slice(max(start, 0) * size // full, -(-min(stop, full) * size // full)))
    return ..., *spans
