"""Shifts under which a picture matches itself around a hole. They carry lines, stripes and lattices across it."""

import math

import torch
import torch.nn.functional as F

from .devices import send
from .maps import blur, enlarge, evenly, grey, pool, split_bands, spread

_SECTORS = 16
_RADII = 12, 20, 32, 50, 80, 130, 240
"""One shift is kept for each sector of each ring, so that every part of a hole can reach some known pixel."""
_RIM = 3
"""The width of the rim around the hole at which shifts are compared, in cells of 4 pixels."""
_LEAST_OVERLAP = 0.15
"""The share of the rim that a shift must lay on known pixels to be judged."""
_MOST_POINTS = 16_000
_UNJUDGED_ERROR = 0.8
"""Where a shift leads from the rim to nothing known, it is taken to have this share of the usual error."""
_ERROR_FLOOR = 1e-4
"""A squared error this small is as good as none."""


def find_shifts(picture: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Return the best shifts (M, 2) as (y, x), for a grey `picture` and its `known` pixels, both (H, W)."""
    rim = _rim(known)
    reach = [min(_RADII[-1], side // 2) for side in known.shape]
    size = [32 * math.ceil((side + extra) / 32) for side, extra in zip(known.shape, reach, strict=True)]
    a, b = (torch.fft.rfft2(torch.stack([mask, mask * picture, mask * picture**2]), size) for mask in (rim, known))
    a = a.conj()
    sums = torch.fft.irfft2(torch.stack([a[2] * b[0] - 2 * a[1] * b[1] + a[0] * b[2], a[0] * b[0]]), size)

    ys, xs = (torch.arange(-extra, extra + 1, device=known.device) for extra in reach)
    squares, overlap = sums[:, ys][:, :, xs]
    error = torch.where(overlap > _LEAST_OVERLAP * rim.sum() + 1, squares / overlap.clamp(min=1), 4.0).flatten()
    y, x = ys[:, None].float(), xs.float()
    sector = (torch.atan2(y, x) / (2 * math.pi) * _SECTORS).round().long() % _SECTORS
    ring = torch.bucketize(torch.hypot(y, x), send(_RADII, y.device).float())
    group, count = (ring * _SECTORS + sector).flatten(), (len(_RADII) + 1) * _SECTORS
    least = error.new_full((count,), 4.0).scatter_reduce(0, group, error, "amin")
    # MPS often cannot reduce int64, and float32 holds these indices exactly.
    index = torch.arange(len(error), device=known.device).float() * (error == least[group])
    best = index.new_zeros(count).scatter_reduce(0, group, index, "amax")[_SECTORS:-_SECTORS].long()
    return torch.stack([ys[best // len(xs)], xs[best % len(xs)]], 1)


def rim_points(known: torch.Tensor, effort: float) -> torch.Tensor:
    """(N, 2) as (y, x): the `known` pixels around the hole at which shifts are judged."""
    return evenly(_rim(known).nonzero(), int(effort * _MOST_POINTS))


def judge_shifts(
    picture: torch.Tensor, known: torch.Tensor, shifts: torch.Tensor, points: torch.Tensor
) -> torch.Tensor:
    """(M, H/8, W/8): how much better than the usual one each shift fits the rim near each block, as a log ratio."""
    (height, width), margin = known.shape, _RADII[-1]
    # Half of a difference in broad colour is forgiven, since it can be corrected.
    features = blur(picture[None])[0] - enlarge(split_bands(picture[None]).broad)[0] / 2
    table = F.pad(torch.stack([*features, known], -1), (0, 0, *(margin,) * 4)).flatten(0, 1)
    steps = send([width + 2 * margin, 1], shifts.device)
    rows = ((points + margin) * steps).sum(1, keepdim=True)
    moved, own = F.embedding(rows + (shifts * steps).sum(1), table), F.embedding(rows, table)
    squares = (moved - own).square_() @ send([1 / 3, 1 / 3, 1 / 3, 0], own.device) * moved[..., 3]

    tokens, count = points[:, 0] // 16 * (width // 16) + points[:, 1] // 16, height // 16 * (width // 16)
    moments = torch.cat([own[:, 0, :3], own[:, 0, :3].square()], 1)
    squares, judged, total, moments = (
        blur(
            part.new_zeros(count, part.shape[1]).index_add(0, tokens, part).T.reshape(1, -1, height // 16, width // 16)
        )
        for part in (squares, moved[..., 3], own[..., 3], moments)
    )
    usual = squares.sum(1, keepdim=True) / (judged.sum(1, keepdim=True) + 1e-6)
    error = (squares + (total - judged) * usual * _UNJUDGED_ERROR) / (total + 1e-6)
    mean, square = (moments / (total + 1e-6)).split(3, 1)
    unrelated = grey(square - mean.square()).clamp(min=0)  # The error of a plain fill.
    errors = spread(torch.cat([unrelated, error], 1), (2 * total / (total.max() + 1e-6)).clamp(max=1))
    unrelated, error = (errors + _ERROR_FLOOR).log().tensor_split([1], 1)
    return enlarge(error.median(1, keepdim=True).values.maximum(unrelated) - error, 2)[0]


def _rim(known: torch.Tensor) -> torch.Tensor:
    near = F.max_pool2d(pool(1 - known[None, None]), 2 * _RIM + 1, 1, _RIM)
    return known * (F.interpolate(near, known.shape)[0, 0] > 0)
