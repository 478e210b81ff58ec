"""How far a fill is from looking like the place, whether or not it shows what was really there."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import nn

from ..base import InputError
from .lpips import imagenet_statistics

JUDGE = "facebook/dinov2-small"
_BLOCK = 16
"""The side in pixels of the part of a picture that becomes one of the judge's patches."""


class Oddness(nn.Module):
    """The cosine distance from each patch of a fill to the most similar one of the truth, in DINOv2's features.

    PSNR and LPIPS compare place by place, so the mean of all likely fills pleases them. That haze is like no patch of
    the real photo, and neither is a grid.
    """

    def __init__(self, judge: str = JUDGE) -> None:
        """`judge` is the Hub id or the folder of a DINOv2 model."""
        from transformers import Dinov2Model

        super().__init__()
        try:
            self.network = Dinov2Model.from_pretrained(judge, use_safetensors=True, use_kernels=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--oddness_model: cannot load {judge}: {str(error).splitlines()[0]}") from error
        self.shift, self.scale = imagenet_statistics()
        self.requires_grad_(False).eval()

    def forward(self, filled: torch.Tensor, truth: torch.Tensor, hole: torch.Tensor) -> torch.Tensor:
        """The mean (B,) over the `hole` of each picture in [-1, 1]."""
        grid = [side // _BLOCK for side in hole.shape[2:]]
        nearest = (self._features(filled, grid) @ self._features(truth.detach(), grid).mT).float().amax(2)
        weight = F.avg_pool2d(hole, _BLOCK).flatten(1)
        return ((1 - nearest) * weight).sum(1) / (weight.sum(1) + 1e-6)

    def _features(self, picture: torch.Tensor, grid: list[int]) -> torch.Tensor:
        size = [side * cast(int, self.network.config.patch_size) for side in grid]
        picture = (F.interpolate(picture, size, mode="bilinear") - self.shift) / self.scale
        return F.normalize(self.network(picture).last_hidden_state[:, 1:].float(), dim=2)
