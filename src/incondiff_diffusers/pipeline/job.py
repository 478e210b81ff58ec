"""One photo's way into the denoiser and back out at its own size."""

from typing import Any

import cv2
import numpy as np
import torch

from ..geometry import Guide, Matcher, View, build_guide, enlarge_fill
from ..geometry.fields import reduced, resize
from ..images import Photo
from ..model.conditions import Conditions, build_conditions
from .request import Request


class Job:
    """A request at working size, with its guide if the model, whose configuration is `config`, reads one."""

    def __init__(self, request: Request, config: Any, matcher: Matcher | None, crop_padding: int | None) -> None:
        self.request, self.config = request, config
        self.window = _around(request.hole, crop_padding)
        self.hole = request.hole[self.window]
        self.image = View(request.photo.rgb[self.window], self.hole, config.sample_size**2)
        self.views = [View(rgb, ignored, config.sample_size**2) for rgb, ignored in request.views]
        self.matched = [True] * len(self.views)
        self.guide: Guide | None = None
        if config.guide_width:
            self.guide = build_guide(self.image, self.views if self.hole.any() else [], matcher)
            self.matched = self.guide.matched or self.matched

    def conditions(self, device: torch.device) -> Conditions:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.tensor(array, device=device)[None]

        references = []
        for view in (view for view, matched in zip(self.views, self.matched, strict=True) if matched):
            factor = max(1, np.sqrt(view.known.size) / self.config.reference_size)
            references.append(tensor(resize(view.rgb, reduced(view.shape, factor)).transpose(2, 0, 1)))
        layers = None if self.guide is None else tensor(self.guide.stack())
        picture, hole = tensor(self.image.rgb.transpose(2, 0, 1)), tensor(~self.image.known[None])
        return build_conditions(picture, hole, references, layers, self.config.patch_size)

    def original(self, like: torch.Tensor) -> torch.Tensor:
        """The photo with what is under its mask, which only a `strength` below 1 may read."""
        picture = torch.tensor(resize(self.request.photo.rgb[self.window], self.image.shape)).permute(2, 0, 1)
        original = like.clone()
        original[0, :, : picture.shape[1], : picture.shape[2]] = picture.to(like) / 127.5 - 1
        return original

    def finish(self, result: torch.Tensor, layer_weights: torch.Tensor | None) -> tuple[Photo, np.ndarray | None]:
        """The filled photo and its coverage, from the denoiser's result (1, 3, H, W)."""
        crop = np.s_[..., : self.image.shape[0], : self.image.shape[1]]
        fill = ((result[0][crop] + 1) * 127.5).permute(1, 2, 0).contiguous().cpu().numpy()
        if not np.isfinite(fill).all():
            raise FloatingPointError("The denoiser returned NaN: its weights are damaged, or its dtype is too narrow.")
        coverage = None
        if self.guide is None or layer_weights is None:
            patch = enlarge_fill(self.image, self.hole, fill)
        else:
            colour, detail = layer_weights[0][crop].transpose(0, 1).contiguous().cpu().numpy()
            patch = enlarge_fill(self.image, self.hole, fill, self.guide.layers, detail)
            seen = (colour * [layer.visible for layer in self.guide.layers]).sum(0) / (colour.sum(0) + 1e-9)
            coverage = np.ones(self.request.hole.shape, np.float32)
            np.copyto(coverage[self.window], resize(seen.clip(0, 1), self.hole.shape), where=self.hole)
        if patch.shape[:2] != self.request.hole.shape:
            patch, cropped = np.zeros_like(self.request.photo.rgb), patch
            patch[self.window] = cropped
        return self.request.photo.filled(patch, self.request.hole), coverage


def _around(hole: np.ndarray, padding: int | None) -> tuple[slice, slice]:
    if padding is None or not hole.any():
        return np.s_[:, :]
    x, y, width, height = cv2.boundingRect(hole.astype(np.uint8))
    return np.s_[max(y - padding, 0) : y + height + padding, max(x - padding, 0) : x + width + padding]
