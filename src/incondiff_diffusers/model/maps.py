"""Small operations on maps (B, ..., H, W)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F

CELL = 4
"""The side in pixels of a cell, the unit in which layers are compared and weighed."""


def pool(x: torch.Tensor, factor: int = CELL) -> torch.Tensor:
    return F.avg_pool2d(x.flatten(1, -3), factor, ceil_mode=True).unflatten(1, x.shape[1:-2])


def enlarge(x: torch.Tensor, factor: int = CELL) -> torch.Tensor:
    """Enlarge bilinearly by an even factor. On a CPU, mixing whole rows is several times as fast as `interpolate`."""
    weights = torch.linspace(0.5 / factor, 1 - 0.5 / factor, factor, dtype=x.dtype, device=x.device)[:, None]
    for _ in range(2):
        rows = torch.cat([x[..., :1], x, x[..., -1:]], -1).mT.contiguous()[..., None, :]
        x = torch.lerp(rows[..., :-1, :, :], rows[..., 1:, :, :], weights).flatten(-3, -2)
        x = x[..., factor // 2 : -factor // 2, :]
    return x


def reduce(x: torch.Tensor) -> torch.Tensor:
    """Reduce to a quarter of the size, with less aliasing than `pool`."""
    for _ in range(2):
        sums, counts = (F.pad(y, (0, 0, 2, 2)).unflatten(-2, (-1, 4)).sum(-2) for y in (x, x.new_ones(x.shape[-2], 1)))
        x = ((sums[..., 1:, :] + sums[..., :-1, :]) / (counts[1:] + counts[:-1])).mT.contiguous()
    return x


def blur(x: torch.Tensor) -> torch.Tensor:
    """A 3 x 3 binomial filter."""
    padded = F.pad(x.flatten(1, -3), (1, 1, 1, 1), "replicate")
    for axis in (-1, -2):
        for _ in range(2):
            padded = padded.narrow(axis, 1, padded.shape[axis] - 1) + padded.narrow(axis, 0, padded.shape[axis] - 1)
    return (padded / 16).unflatten(1, x.shape[1:-2])


def widened(mask: torch.Tensor, reach: int) -> torch.Tensor:
    """The largest value within `reach` pixels of each, down and across."""
    side = 2 * reach + 1
    return F.max_pool2d(F.max_pool2d(mask, (side, 1), 1, (reach, 0)), (1, side), 1, (0, reach))


def neighbours(x: torch.Tensor) -> Callable[[int, int], torch.Tensor]:
    """Return a function that shifts `x` by up to one pixel down and across."""
    padded = F.pad(x.flatten(1, -3), (1, 1, 1, 1), "replicate").unflatten(1, x.shape[1:-2])
    return lambda down, across: padded.narrow(-2, 1 + down, x.shape[-2]).narrow(-1, 1 + across, x.shape[-1])


def spread(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Keep `values` (B, C, H, W) where `weight` is 1, and continue them like a membrane to where it is 0."""
    kept = values * weight
    if max(values.shape[2:]) <= 2:
        return (kept.sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 1e-6)).expand_as(values)
    share = pool(weight, 2)
    coarse = spread(pool(kept, 2) / (share + 1e-6), (2 * share).clamp(max=1))
    first = torch.addcmul(kept, 1 - weight, F.interpolate(coarse, values.shape[2:], mode="bilinear"))
    return torch.addcmul(kept, 1 - weight, F.avg_pool2d(first, 3, 1, 1, count_include_pad=False))


def sine_ramp(side: int, device: torch.device) -> torch.Tensor:
    """Return weights across a patch that are 1 in its middle and fall towards its edges."""
    return torch.sin((torch.arange(side, device=device) + 0.5) * torch.pi / side)


def evenly(rows: torch.Tensor, most: int) -> torch.Tensor:
    return rows if len(rows) <= most else rows[torch.linspace(0, len(rows) - 1, most, device=rows.device).long()]


def grey(colours: torch.Tensor) -> torch.Tensor:
    return colours.mean(-3, keepdim=True)


class Bands(NamedTuple):
    """A picture by wavelength. It equals `enlarge(broad + middle) + fine`."""

    broad: torch.Tensor
    """Wavelengths over about 40 pixels, in cells."""
    middle: torch.Tensor
    """Wavelengths from about 10 to 40 pixels, in cells."""
    fine: torch.Tensor
    """Wavelengths under about 10 pixels, at full size."""


def split_cells(cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Split cells into the broad and the middle band."""
    broad = enlarge(reduce(cells))
    return broad, cells - broad


def split_bands(picture: torch.Tensor) -> Bands:
    cells = reduce(picture)
    return Bands(*split_cells(cells), picture - enlarge(cells))


def log_contrast(energy: torch.Tensor) -> torch.Tensor:
    """Map a mean square to a number from about -1, for a plain sky, to 1."""
    return (energy + 2e-5).log() / 4 + 1.7


def energy_of(contrast: torch.Tensor) -> torch.Tensor:
    return ((contrast - 1.7) * 4).exp()


def texture(picture: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
    """(B, ..., 4, H/4, W/4): the contrast of grain and of fine detail, and which way edges run."""
    at = neighbours(grey(picture))
    dx, dy = at(0, 1) - at(0, -1), at(1, 0) - at(-1, 0)
    grain = at(0, 0) - (at(0, -1) + at(0, 1) + at(-1, 0) + at(1, 0)) / 4
    products = [grain * grain, grey(fine).square(), dx * dx, dy * dy, dx * dy]
    grains, details, xx, yy, xy = blur(pool(torch.cat(products, -3))).split(1, -3)
    directions = torch.cat([xx - yy, 2 * xy], -3) / (xx + yy + 1e-3)
    return torch.cat([log_contrast(grains), log_contrast(details), directions], -3)
