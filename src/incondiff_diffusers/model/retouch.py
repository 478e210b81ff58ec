"""The retouch of a finished fill: a filter that varies from place to place.

Its result is a sum of the fill's own local differences, so it can shift and sharpen an edge or revive a texture that
blending has dulled, but it cannot paint: what is plain stays plain.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .maps import blur, enlarge, grey, log_contrast, neighbours, pool, reduce

STYLE_CHANNELS = 8
_FILTERS = 9
_LARGEST_CHANGE = 0.25
"""The most by which the retouch changes a colour in [-1, 1]."""


class PixelNorm(nn.Module):
    """Layer norm of each pixel alone, so that a crop gives the same features as the whole picture."""

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = x.new_full(x.shape[1:2], self.scale)
        return F.layer_norm(x.permute(0, 2, 3, 1), weight.shape, weight).permute(0, 3, 1, 2)


class Residual(nn.Module):
    def __init__(self, width: int, norm: bool, dilation: int = 1) -> None:
        super().__init__()
        self.enter = PixelNorm() if norm else nn.SiLU()
        self.conv1 = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.conv2.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.conv2(F.silu(self.conv1(self.enter(x))))


def channels_last(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x.to(dtype).contiguous(memory_format=torch.channels_last)


class Retouch(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(8, width, 4, 2, 1)
        self.read_style = nn.Conv2d(STYLE_CHANNELS, width, 1)
        self.blocks = nn.Sequential(*(Residual(width, True, 1 + index % 2) for index in range(depth)), PixelNorm(0.25))
        self.write = nn.Conv2d(width, _FILTERS, 3, padding=1)

    def forward(self, picture: torch.Tensor, hole: torch.Tensor, style: torch.Tensor) -> torch.Tensor:
        """`style` (B, 1 + STYLE_CHANNELS, H/8, W/8) says how far to retouch each block, and in which way."""
        smooth, local = blur(picture), enlarge(reduce(picture))
        detail, shade = picture - local, grey(picture - local)
        energy = enlarge(blur(pool(shade.square()))).detach()
        clues = [detail / (energy + 2e-4).sqrt(), 2 * hole - 1, log_contrast(energy), local]
        dtype = self.read.weight.dtype
        x = self.read(channels_last(torch.cat(clues, 1), dtype))
        x = x + self.read_style(channels_last(enlarge(style[:, 1:]), dtype))
        gains = enlarge(self.write(self.blocks(x)).contiguous().float().tanh() * enlarge(style[:, :1]), 2)

        at = neighbours(picture)
        filters = [
            (at(0, 1) - at(0, -1)) / 2,
            (at(1, 0) - at(-1, 0)) / 2,
            (at(0, -1) + at(0, 1)) / 2 - picture,
            (at(-1, 0) + at(1, 0)) / 2 - picture,
            (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4,
            smooth - local,
            detail - shade,
            4 * shade * (local - grey(local)),  # Light and shade also change a colour's saturation.
            local - enlarge(blur(blur(reduce(picture)))),
        ]
        change: Any = sum(gain * part for gain, part in zip(gains.split(1, 1), filters, strict=True))
        return picture + hole * _LARGEST_CHANGE * torch.tanh(change / _LARGEST_CHANGE)
