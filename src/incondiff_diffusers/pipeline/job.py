"""One photo's way into the denoiser and back out at its own size."""

import math
from typing import Any

import cv2
import numpy as np
import torch

from ..geometry import Guide, Matcher, View, build_guide, enlarge_fill
from ..geometry.fields import reduced, resize, resize_window
from ..images import Photo, bounds
from ..model.conditions import Conditions, build_conditions, to_signal
from .request import Request
from .tiles import Tiles, plan_tiles


class Job:
    """A request at working size, with its guide if the model, whose configuration is `config`, reads one.

    Args:
        crop_padding: Show the denoiser only the hole's bounding box and this many pixels around it.
        pixels: The working area, in place of the model's own.
    """

    def __init__(
        self,
        request: Request,
        config: Any,
        matcher: Matcher | None = None,
        crop_padding: int | None = None,
        pixels: int | None = None,
    ) -> None:
        self.request, self.config = request, config
        pixels = pixels or config.sample_size**2
        # A crop has too few keypoints to align on. So a guided model's is cut afterwards (`crop`, at working size),
        # and an unguided model's first (`window`, at the photo's size), which gains it resolution.
        self.window = _around(request.hole, None if config.guide_width else crop_padding)
        self.hole = request.hole[self.window]
        self.image = View(request.photo.rgb[self.window], self.hole, pixels)
        self.views = [View(rgb, ignored, pixels) for rgb, ignored in request.views]
        self.matched = [True] * len(self.views)
        self.guide: Guide | None = None
        self.crop = np.s_[:, :]
        self.tiles: Tiles | None = None
        if config.guide_width:
            self.guide = build_guide(self.image, self.views if self.hole.any() else [], matcher)
            self.matched = self.guide.matched or self.matched
            if crop_padding is None:
                self.tiles = plan_tiles(~self.image.known, config.patch_size)
            else:
                self.crop = _around(~self.image.known, math.ceil(crop_padding * len(self.image.rgb) / len(self.hole)))

    def conditions(self, device: torch.device) -> Conditions:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.tensor(array, device=device)[None]

        references = []
        for view in (view for view, matched in zip(self.views, self.matched, strict=True) if matched):
            factor = max(1, np.sqrt(view.known.size) / self.config.reference_size)
            references.append(tensor(resize(view.rgb, reduced(view.shape, factor)).transpose(2, 0, 1)))
        layers = None if self.guide is None else tensor(self.guide.stack()[..., *self.crop])
        picture, hole = tensor(self.image.rgb[self.crop].transpose(2, 0, 1)), tensor(~self.image.known[self.crop][None])
        return build_conditions(picture, hole, references, layers, self.config.patch_size)

    def original(self, like: torch.Tensor) -> torch.Tensor:
        """The photo with what is under its mask, which only a `strength` below 1 may read."""
        picture = resize(self.request.photo.rgb[self.window], self.image.shape)[self.crop]
        original = like.clone()
        original[0, :, : picture.shape[0], : picture.shape[1]] = to_signal(torch.tensor(picture)).permute(2, 0, 1)
        return original

    def finish(
        self, result: torch.Tensor, layer_weights: torch.Tensor | None, strength: float = 1.0
    ) -> tuple[Photo, np.ndarray | None]:
        """The filled photo and its coverage, from the denoiser's result (1, 3, H, W)."""
        fill = self.image.rgb.astype(np.float32)
        unpadded = np.s_[..., : fill[self.crop].shape[0], : fill[self.crop].shape[1]]
        fill[self.crop] = ((result[0][unpadded] + 1) * 127.5).permute(1, 2, 0).cpu().numpy()
        if not np.isfinite(fill).all():
            raise FloatingPointError("The denoiser returned NaN: its weights are damaged, or its dtype is too narrow.")
        coverage = None
        if self.guide is None:
            patch = enlarge_fill(self.image, self.hole, fill)
        else:
            weights = np.zeros((2, len(self.guide.layers), *self.image.shape), np.float32)
            if layer_weights is not None:  # There are none before the first step.
                weights[..., *self.crop] = layer_weights[0][unpadded].transpose(0, 1).float().cpu().numpy()
            colour, detail = weights
            patch = enlarge_fill(self.image, self.hole, fill, self.guide.layers, detail)
            if strength < 1:  # The share of the image that a cosine schedule leaves at that point.
                kept = math.cos(math.pi / 2 * strength) ** 2
                patch = cv2.addWeighted(self.request.photo.rgb, kept, patch, 1 - kept, 0)
            seen = (colour * [layer.visible for layer in self.guide.layers]).sum(0) / (colour.sum(0) + 1e-9)
            coverage, box = np.ones(self.hole.shape, np.float32), bounds(self.hole)
            if coverage[box].size:
                np.copyto(coverage[box], resize_window(seen, self.hole.shape, box).clip(0, 1), where=self.hole[box])
        if patch.shape[:2] != self.request.hole.shape:
            patch, cropped = np.zeros_like(self.request.photo.rgb), patch
            patch[self.window] = cropped
        return self.request.photo.filled(patch, self.request.hole), coverage


def _around(hole: np.ndarray, padding: int | None) -> tuple[slice, slice]:
    return np.s_[:, :] if padding is None or not hole.any() else bounds(hole, padding)
