"""The layout of a large hole, sampled from coarse to fine before its pixels are.

A patch of the denoiser spans 16 pixels, so deep in a hole it has only a smooth fill to match, and gives a haze. Here
the picture is first reduced until a patch spans a good part of the hole. Each patch of the hole takes the place of the
most similar known one, a few times over, and the next finer size starts from the result. The channels are colour and
contrast, so that a plain sky and the ground under it stay apart.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from .devices import send
from .maps import CELL, blur, evenly, neighbours, pool, sine_ramp, spread, widened

_SCALES = 8, 4, 2
"""The side in cells of a pixel at each size. Coarser ones close wider holes, and stray further from the truth."""
_SIDE = 5
"""The side of a patch, in the pixels of each size."""
_ROUNDS = 3
"""The searches at each size. More make edges harder, and take as much more time."""
_MIN_DEPTH = 4
"""A hole is drafted where it is more than this many blocks of 8 pixels deep. Less costs fidelity in narrow holes."""
_KNOWN_SHARE, _LEAST_KEYS, _MOST_KEYS = 0.75, 0.15, 2048
"""The share of a patch that must be known for it to be searched, the least share searched, and the most patches."""
_MOST_QUERIES = 1024
"""The patches that are searched for at one time, which bounds the memory."""
_CONTRAST_WEIGHT = 0.25
"""The weight of the channels of contrast against those of colour."""
_GUESS_WEIGHT = 0.3
"""The weight in a match of a pixel that was guessed, against one that is known."""
_ERROR_FLOOR = 2e-3
"""A squared error this small is as good as none."""
_VERTICAL_COST, _HORIZONTAL_COST = 10.0, 0.6
"""The logit that a patch loses for each 512 pixels that it lies away. Keeping to one height keeps horizons level."""
_UNKNOWN_COST, _REUSE_COST = 3.0, 0.3
"""The logit that a patch loses if none of it is known, and for the log of the number of patches that copied it."""
_MAX_TINT = 0.15
"""A difference in mean colour up to about this is corrected. More makes skies smoother, and skylines softer."""
_RIM_SHARE = 0.5
"""The share of the error at the rim that is carried into the hole. More hides steps, and bleeds colour."""
_HORIZONTAL_SPREAD = 40.0
"""How many times as readily the first guess spreads sideways as up and down."""
_LAYOUT_VARIANCE = 0.01
"""The variance of the layout around its guess. More lets the layout differ more from seed to seed."""


class DraftScale(NamedTuple):
    """What the masks decide at one size."""

    known: torch.Tensor
    """(1, 1, h, w): how far each pixel is known."""
    queries: torch.Tensor
    """The flat indices of the pixels whose patches touch the hole."""
    keys: torch.Tensor
    """The flat indices of the pixels whose patches are searched."""


class DraftPlan(NamedTuple):
    """The part of one picture's draft that does not depend on the sample. Maps are (1, C, H/4, W/4)."""

    share: torch.Tensor
    """How far the draft replaces the smooth fill: 1 in the deep parts of the hole that no photo saw."""
    known: torch.Tensor
    sizes: list[DraftScale]


def plan_draft(known: torch.Tensor, device: torch.device) -> DraftPlan | None:
    """Plan a draft from the `known` pixels (1, H, W) on the host. Return None for a picture without a deep hole."""
    cells = (pool(known[None]) > 0.7).float()
    deep = 1 - widened(pool(cells, 2).ceil(), _MIN_DEPTH)
    if not (deep.any() and cells.any()):
        return None
    share = blur(blur(F.interpolate(widened(deep, _MIN_DEPTH + 2), scale_factor=2))) * (1 - cells)
    sizes = []
    for factor in _SCALES:
        own = _known_at(cells, factor)
        whole = _patches(own)[:, 0] @ _window(own)
        keys = (whole >= whole.quantile(1 - _LEAST_KEYS).clamp(1e-3, _KNOWN_SHARE)).nonzero()[:, 0]
        parts = own, (_patches(own)[:, 0].amin(1) < 1).nonzero()[:, 0], evenly(keys, _MOST_KEYS)
        sizes.append(DraftScale(*(send(part, device) for part in parts)))
    return DraftPlan(send(share, device), send(cells, device), sizes)


def knowing(plan: DraftPlan | None, band: torch.Tensor) -> DraftPlan | None:
    """The plan for a picture in which the cells of a `band` (1, 1, H/4, W/4) are settled too."""
    if plan is None:
        return None
    known = plan.known.maximum(band)
    sizes = [size._replace(known=_known_at(known, factor)) for factor, size in zip(_SCALES, plan.sizes, strict=True)]
    return plan._replace(known=known, sizes=sizes)


def _known_at(cells: torch.Tensor, factor: int) -> torch.Tensor:
    return (2 * pool(cells, factor)).clamp(max=1)


def sample_draft(
    plan: DraftPlan, cells: torch.Tensor, sample: torch.Tensor, noise: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Continue the colours and the contrast of `cells` (1, 5, H/4, W/4) across what is not known.

    `sample`, in cells too, is the clean picture plus noise that has the variance `noise` in each pixel.
    """
    clear = 1 - widened(1 - plan.known, 1)  # Beside the hole, the smooth fill lowers the contrast.
    cells, draft = torch.cat([cells[:, :3], _CONTRAST_WEIGHT * spread(cells[:, 3:], clear)], 1), cells
    for factor, size in zip(_SCALES, plan.sizes, strict=True):
        picture = pool(cells * plan.known, factor) / (pool(plan.known, factor) + 1e-6)
        guess = _horizontal_guess(picture, size.known) if factor == _SCALES[0] else _doubled(draft, picture)
        guess = torch.lerp(_informed(guess, sample, noise, factor), picture, size.known)
        draft = _settle(guess, picture, size, factor)
    draft = torch.lerp(_informed(_doubled(draft, cells), sample, noise, 1), cells, plan.known)
    return draft[:, :3], draft[:, 3:] / _CONTRAST_WEIGHT


def _informed(guess: torch.Tensor, sample: torch.Tensor, noise: torch.Tensor, factor: int) -> torch.Tensor:
    """Mix the sample's colours into the `guess`. Noise averages out, so they count for more at a coarser size."""
    shown = _LAYOUT_VARIANCE / (_LAYOUT_VARIANCE + noise / (CELL * factor) ** 2)
    return torch.cat([torch.lerp(guess[:, :3], pool(sample, factor), shown), guess[:, 3:]], 1)


def _settle(draft: torch.Tensor, picture: torch.Tensor, size: DraftScale, factor: int) -> torch.Tensor:
    """Make each patch of the `draft` more like one of the known `picture`."""
    known, queries, keys = size
    window, knowns, width = _window(known), _patches(known), known.shape[3]
    values, valid = _patches(draft)[keys], knowns[keys]
    described = torch.cat([values.flatten(1), values.square().sum(1)], 1).T
    weights = (_GUESS_WEIGHT + (1 - _GUESS_WEIGHT) * knowns[queries]) * window.sqrt()
    weights = weights / weights.sum(2, keepdim=True)
    here, there = (
        CELL * factor / 512 * torch.stack([_VERTICAL_COST * (own // width), _HORIZONTAL_COST * (own % width)], 1)
        for own in (queries, keys)
    )
    price = lost = _UNKNOWN_COST * (1 - valid[:, 0] @ window)
    for _ in range(_ROUNDS):
        wanted = _patches(draft)[queries]
        own = (wanted.square() * weights).sum((1, 2))[:, None] + _ERROR_FLOOR
        parts = own, torch.cat([-2 * wanted * weights, weights], 1).flatten(1), here
        found = []
        for error, asked, place in zip(*(part.split(_MOST_QUERIES) for part in parts), strict=True):
            cost = torch.addmm(error, asked, described).clamp_(min=_ERROR_FLOOR).log_().add_(price)
            for axis in (0, 1):
                cost += (place[:, axis, None] - there[:, axis]).abs_()
            found.append(cost.min(1).indices)
        chosen = torch.cat(found)
        counts = draft.new_zeros(known.numel()).index_add(0, keys[chosen], draft.new_ones(len(chosen)))
        price = lost + _REUSE_COST * blur(counts.view_as(known)).flatten()[keys].log1p()
        voted = _vote(draft, queries, _tinted(values[chosen], wanted), valid[chosen])
        draft = torch.lerp(voted + _RIM_SHARE * spread(picture - voted, known), picture, known)
    return draft


def _tinted(patches: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Give the `patches` the mean of the `wanted` ones, unless that is far from their own."""
    tint = (wanted - patches).mean(2, keepdim=True)
    return patches + tint / (1 + tint.square().mean(1, keepdim=True) / _MAX_TINT**2)


def _vote(draft: torch.Tensor, queries: torch.Tensor, patches: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """Blend the `patches` into the `draft` around the `queries`. Their `valid` pixels count the most."""
    weights = (valid + 0.02) * _window(draft).square()
    votes = torch.cat([patches * weights, weights], 1).flatten(1)
    votes = votes.new_zeros(draft[0, 0].numel(), votes.shape[1]).index_put((queries,), votes)
    sums = F.fold(votes.T[None], draft.shape[2:], _SIDE, padding=_SIDE // 2)
    return (sums[:, :-1] + 1e-9 * draft) / (sums[:, -1:] + 1e-9)


def _horizontal_guess(picture: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Return a smooth fill that follows the rows more than the columns, as skies, horizons and the ground do."""
    guess = spread(picture, known)
    for _ in range(2 * max(known.shape[2:])):
        at = neighbours(guess)
        mean = (_HORIZONTAL_SPREAD * (at(0, -1) + guess + at(0, 1)) + at(-1, 0) + at(1, 0)) / (
            3 * _HORIZONTAL_SPREAD + 2
        )
        guess = torch.lerp(mean, picture, known)
    return guess


def _patches(maps: torch.Tensor) -> torch.Tensor:
    """(1, C, h, w) to the patch around each pixel, (h * w, C, _SIDE * _SIDE)."""
    return F.unfold(F.pad(maps, (_SIDE // 2,) * 4, "replicate"), _SIDE)[0].T.unflatten(1, (maps.shape[1], -1))


def _window(like: torch.Tensor) -> torch.Tensor:
    """Return weights for the pixels of a patch, which fall off towards its edges and add up to 1."""
    ramp = sine_ramp(_SIDE, like.device)
    return (ramp[:, None] * ramp).flatten() / ramp.sum() ** 2


def _doubled(maps: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return F.interpolate(maps, scale_factor=2, mode="bilinear")[..., : like.shape[2], : like.shape[3]]
