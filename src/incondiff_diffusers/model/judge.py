"""The judge: it reads aligned frames of one place together, and says for each what is not the background."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn

VERDICTS = "passing", "obstruction", "attached"
"""What the judge marks: things that come and go, with their shadows; thin things in front of the scene; and what goes
with an outlined thing that passes. That is what it carries, what its outline missed, and any passing shadow."""
_FEATURES = 17
_BAND_PIXELS = 100_000
"""Features are made for about this many pixels at a time, which stay in the processor's cache."""
_GROUP_CELLS = 200_000
"""About this many cells of the first level are worked on at a time."""
_BLACK = 20
"""Added to colours before their log is taken, so that noise in the dark does not count as a change."""


class InConDiffJudgeModel(ModelMixin, ConfigMixin):
    """A U-Net that every frame goes through, and in which the frames share what they see at each level but the first.

    It takes any number of frames of any size, and their order does not matter.

    Args:
        widths: The channels at each level. The first level has half the frames' size, and each further one halves it.
    """

    @register_to_config
    def __init__(self, widths: tuple[int, ...] = (32, 32, 48, 64, 96)) -> None:
        super().__init__()
        self.stem = nn.Conv2d(_FEATURES, widths[0], 2, stride=2)
        self.first = nn.Conv2d(widths[0], widths[0], 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.encoder = nn.ModuleList(_SharingBlock(width) for width in widths[1:])
        self.decoder = nn.ModuleList(_SharingBlock(width) for width in widths[1:])
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.last = nn.Conv2d(widths[0], widths[0], 3, padding=1)
        self.head = nn.Conv2d(widths[0], 4 * len(VERDICTS), 1)
        nn.init.constant_(self.head.bias, -3)  # type: ignore[arg-type]

    def forward(
        self,
        frames: torch.Tensor,
        known: torch.Tensor,
        clipped: torch.Tensor,
        same_spot: torch.Tensor,
        outlined: torch.Tensor,
    ) -> torch.Tensor:
        """Return the logits (B, N, 3, H, W) of the `VERDICTS`. The first means nothing where one frame alone is known.

        Args:
            frames: (B, N, 3, H, W) in [0, 255], aligned and in about the same light.
            known: (B, N, H, W) bool: where each frame shows anything. Of the rest, only a rim of one pixel is read.
            clipped: (B, N, H, W) bool: where the scene may be brighter than a frame could record.
            same_spot: (B, N) bool: the photo, and the views from its spot. The others may have parallax.
            outlined: (B, N, H, W) bool: things that a detector or a mask outlines. They need not be known.
        """
        count = frames.shape[1]
        height, width = frames.shape[-2:]
        x = self._embed(frames, (known, clipped, outlined), same_spot)
        # Frames share nothing at the first level, so large ones pass it one by one, in memory that can be used again.
        together = max(_GROUP_CELLS // x[0, 0].numel(), 1)
        fine = [self.first(F.hardswish(group)).add_(group) for group in x.split(together)]
        x = self.encoder[0](torch.cat([self.down[0](group) for group in fine]), count)
        skips = []
        for down, block in zip(self.down[1:], self.encoder[1:], strict=True):
            skips.append(x)
            x = block(down(x), count)
        for up, block in zip(self.up[:0:-1], self.decoder[:0:-1], strict=True):
            x = F.interpolate(up(block(x, count)), scale_factor=2).add_(skips.pop())
        coarse = self.up[0](self.decoder[0](x, count)).split(together)
        logits = torch.cat([self._logits(*groups) for groups in zip(coarse, fine, strict=True)])
        return logits[..., :height, :width].unflatten(0, (-1, count))

    def _logits(self, coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
        x = F.hardswish(F.interpolate(coarse, scale_factor=2).add_(fine), inplace=True)
        return F.pixel_shuffle(self.head(F.hardswish(self.last(x), inplace=True)), 2)

    def _embed(self, frames: torch.Tensor, masks: Sequence[torch.Tensor], same_spot: torch.Tensor) -> torch.Tensor:
        """(B * N, widths[0], H / 2, W / 2), padded so that every level can halve it. It is made in bands of rows."""
        _, count, _, height, width = frames.shape
        multiple = 2 ** len(self.config.widths)
        padded_height = height + -height % multiple
        rows = 2 * max(_BAND_PIXELS // (2 * count * width), 1)
        bands = []
        for top in range(0, padded_height, rows):
            bottom = min(top + rows, padded_height)
            above = min(max(top - 1, 0), height - 1)
            colours, known, clipped, outlined = (part[..., above : bottom + 1, :].float() for part in (frames, *masks))
            x = _features(colours, known, clipped, outlined, same_spot.float())
            x = x.flatten(0, 1)[..., top - above : bottom - above, :]
            x = F.pad(x, (0, -width % multiple, 0, bottom - top - x.shape[-2]))
            bands.append(self.stem(x.to(self.dtype, memory_format=torch.channels_last)))
        return torch.cat(bands, 2)


class _SharingBlock(nn.Module):
    """Two convolutions, between which each frame hears the mean and the maximum of all frames' features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Conv2d(width, width, 3, padding=1)
        self.share = nn.Linear(2 * width, width)
        self.after = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: torch.Tensor, count: int) -> torch.Tensor:
        stack = (
            F.hardswish(self.before(x), inplace=True).permute(0, 2, 3, 1).unflatten(0, (-1, count))
        )  # (B, N, H, W, C)
        # Pooling is several times faster than `amax` and its gradient.
        largest = F.max_pool2d(stack.flatten(2, 3).permute(0, 3, 1, 2), (count, 1)).permute(0, 2, 3, 1)
        mean = stack.mean(1, keepdim=True)
        stack = stack + self.share(torch.cat([mean, largest.reshape(mean.shape)], -1))
        return self.after(F.hardswish(stack, inplace=True).flatten(0, 1).permute(0, 3, 1, 2)).add_(x)


def _features(
    frames: torch.Tensor, known: torch.Tensor, clipped: torch.Tensor, outlined: torch.Tensor, same_spot: torch.Tensor
) -> torch.Tensor:
    """(B, N, 17, H, W): each frame's log colours, and how they differ from the other frames'."""
    known = known[:, :, None]
    clipped = clipped[:, :, None]
    colour = (frames + _BLACK).log() - 4.7
    light = colour.mean(2, keepdim=True)
    around = _neighbours(light)
    detail = light - sum(around) / len(around)
    # The range of light that a frame could show here if it were off by a pixel, or had not been clipped.
    lowest = torch.stack(around).amin(0)
    highest = torch.stack(around).amax(0) + clipped

    others = torch.zeros_like(known)
    total_gap = torch.zeros_like(colour)
    total_sizes = torch.zeros_like(colour)
    least_sizes = torch.full_like(colour, 9)
    for shift in range(1, frames.shape[1]):
        other_known = known.roll(shift, 1)
        gap = colour - colour.roll(shift, 1)
        colour_gap = gap.abs().mean(2, keepdim=True)
        detail_gap = (detail - detail.roll(shift, 1)).abs()
        beyond = torch.maximum(light - highest.roll(shift, 1), lowest.roll(shift, 1) - light - clipped).relu()
        sizes = torch.cat([colour_gap, 2 * detail_gap, 2 * beyond], 2)
        others += other_known
        total_gap.addcmul_(gap, other_known)
        total_sizes.addcmul_(sizes, other_known)
        least_sizes = torch.minimum(least_sizes, sizes + 9 * (1 - other_known))
    share = 1 / others.clamp(min=1)
    gaps = torch.cat([total_gap * share, total_sizes * share, least_sizes * others.clamp(max=1)], 2)
    is_exact = same_spot[..., None, None, None].expand_as(known)
    parts = colour, 3 * gaps / (gaps.abs() + 0.3), others / 3, clipped, is_exact, torch.ones_like(known)
    return torch.cat([torch.cat(parts, 2) * known, 2 * outlined[:, :, None]], 2)


def _neighbours(values: torch.Tensor) -> list[torch.Tensor]:
    """The `values` (B, N, 1, H, W) as they are, and shifted by one pixel each way."""
    padded = F.pad(values[:, :, 0], (1, 1, 1, 1), mode="replicate")[:, :, None]
    return [values, padded[..., :-2, 1:-1], padded[..., 2:, 1:-1], padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]]
