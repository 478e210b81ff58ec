"""Attention whose values are clean patches of the photo and its views.

For a finite set of patches this is the ideal denoiser: the logits are the likelihood of the noisy sample under each
patch. Noise drowns fine detail first, so early steps match by layout and late ones by texture.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from .library import (
    INNER,
    MARGIN,
    MISFIT_COST,
    OUTER,
    SIDE,
    STRIDE,
    Library,
    blend,
    block_hash,
    centred,
    clamped,
    cut,
    describe,
    halved,
    middles,
    patch_means,
    places_of,
    take,
)
from .maps import CELL, blur, energy_of, log_contrast, sine_ramp

_MOST_QUERIES = 1024
"""The queries that are searched for at one time, which bounds the memory."""
_FOUND, _BLENDED = 4, 4
"""A query's candidates from the search, and how many of all its candidates make its answer."""
_ROUNDS = 2
"""The rounds in which half of the queries try what their neighbours chose. More join patches better, and cost time."""
_DUPLICATE_COST = 6.0
"""The logit that a patch loses if a neighbour shows it too. Less lets a grid form, and more breaks up fine stripes."""
_DRAFTED_DUPLICATE_COST = 14.0
"""What it loses besides to a neighbour in its row of a draft. Few patches fit a skyline, and less makes one a comb."""
_SLOPE_SHARE = 0.6
"""How far a patch's slope is corrected, against its mean. More hides the steps between blocks, and softens edges."""
_ERROR_FLOOR = 2e-4
"""A squared error this small is as good as none."""
_UNKNOWN_COST = 300.0
"""The logit that a patch loses if all of it lies in the hole."""


class Temperatures(NamedTuple):
    """What each kind of evidence counts for. The transformer sets them for each query, as factors of these values."""

    likelihood: Any = 6.0
    doubt: Any = 0.3
    """The error that any patch has where the sample is a guess, as a share of the surroundings' fine variance."""
    outer: Any = 1.0
    """The weight of the cells around a patch, against its own cells."""
    forgiveness: Any = 0.5
    """The share of a patch's own variance that is no misfit. Without it a fill drifts to the smoothest patches."""
    detail: Any = 10.0
    contrast: Any = 6.0
    direction: Any = 1.5
    across: Any = 0.6
    down: Any = 1.0
    """Near patches are preferred, and those at the same height most of all: perspective scales them alike."""
    shift: Any = 4.0
    coherence: Any = 2.0
    """The bonus for each neighbouring query that copies from the same offset."""
    reuse: Any = 6.0
    """The penalty on a patch that many queries copy, which would repeat as a grid."""
    recolouring: Any = 1.0


class Belief(NamedTuple):
    """What one picture's hole is thought to hold at this step, as maps (C, h, w)."""

    colours: torch.Tensor
    """In cells: the expected colours."""
    certain: torch.Tensor
    """In cells: the weight of the colours that a photo saw."""
    sampled: torch.Tensor
    """In cells: the weight of the colours that come from the sample."""
    detail: torch.Tensor
    """In pixels: the fine band in grey."""
    usable: torch.Tensor
    """In cells: 1 where the library may be copied, and 0 where it holds a view that is not trusted."""
    temperatures: torch.Tensor
    """In blocks, like the fields below: the log of the factor on each of the `Temperatures`."""
    contrast: torch.Tensor
    """How much more contrast is wanted than the surroundings have."""
    queries: torch.Tensor
    keys: torch.Tensor


def attend(library: Library, belief: Belief) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the fill (3, H, W), and for each block the log contrast that its fine band needs and its main offset."""
    scores = _Scores(library, belief)
    with torch.no_grad():
        places, fits, votes, reuse, duplicates = scores.candidates()
    temps = scores.temperatures
    weights = (scores.logits(places, fits) + temps.coherence * votes - temps.reuse * reuse - duplicates).softmax(1)

    patches = cut(library.colours, places)  # (Q, candidates, 3, SIDE, SIDE)
    mixed = (weights[:, None] @ patches.flatten(2)).view(-1, 3, SIDE, SIDE)
    mixed = _recoloured(mixed, scores.colours, temps.recolouring / (1 + temps.recolouring))

    (height, width), (y, x) = belief.temperatures.shape[1:], library.blocks.T

    energy = (weights * library.textures[scores.rows(places), 4]).sum(1, keepdim=True)
    per_query = torch.cat([log_contrast(energy), places[:, 0] - STRIDE * library.blocks, torch.ones_like(energy)], 1)
    maps = per_query.new_zeros(height, width, 4).index_put((y, x), per_query).permute(2, 0, 1)
    smooth = blur(maps[None, ::3])[0]
    return blend(mixed, library.blocks, library.colours), smooth[:1] / (smooth[1:] + 1e-6), maps[1:3].detach()


class _Scores:
    """The logit of a patch for a query: a log squared error plus other terms, each of them a dot product."""

    def __init__(self, library: Library, belief: Belief) -> None:
        self.library, (y, x) = library, library.blocks.T
        self.width = belief.detail.shape[2]
        factors = belief.temperatures[:, y, x, None].exp()
        self.temperatures = temps = Temperatures(*(f * usual for f, usual in zip(factors, Temperatures(), strict=True)))

        maps = torch.cat([belief.colours, belief.certain, belief.sampled])
        wanted = describe(maps, 2)[:, y, x].T.unflatten(1, (5, -1))
        self.colours = wanted[:, :3, :INNER]
        colours = centred(wanted[:, :3])[0]
        ramp = sine_ramp(6, maps.device)
        shares = F.pad(temps.outer * ramp.outer(ramp).flatten(), (INNER, 0), value=1.0)
        weights = (wanted[:, 3] + wanted[:, 4]) * shares
        total = 3 * weights.sum(1, keepdim=True) + 1e-6
        sampled = torch.stack([part.sum(1) for part in (wanted[:, 4] * shares).split([INNER, OUTER], 1)], 1)
        forgiven = temps.forgiveness / (1 + temps.forgiveness) * sampled
        self.errors = torch.cat([-2 * (colours * weights[:, None]).flatten(1), weights, -forgiven], 1) / total
        self.own_error = (colours.square().sum(1) * weights).sum(1, keepdim=True) / total
        doubt = temps.doubt * energy_of(library.expected[:, 1:2]) * 3 * sampled.sum(1, keepdim=True) / total
        self.own_error = self.own_error + doubt

        precision = torch.cat([temps.contrast, temps.contrast, temps.direction, temps.direction], 1)
        textures = library.expected + F.pad(belief.contrast[:, y, x].T, (0, 2))
        self.closeness = torch.cat([temps.down, temps.across], 1) / library.reach**2
        self.queries = torch.cat(
            [2 * precision * textures, -precision, belief.queries[:, y, x].T, torch.ones_like(temps.outer)], 1
        )
        learned = patch_means(F.interpolate(belief.keys[None], scale_factor=2)[0])
        usable = 8 * (patch_means(belief.usable) + 1e-3).log()
        textures = library.textures[:, :4]
        self.keys = torch.cat([textures, textures.square(), torch.cat([learned, usable]).flatten(1).T], 1)

        detail = F.pad(belief.detail[0], (MARGIN,) * 4).unfold(0, SIDE, STRIDE).unfold(1, SIDE, STRIDE)[y, x].flatten(1)
        self.detail = temps.detail * detail / (detail.square().sum(1, keepdim=True) + 1e-2).sqrt()

    def rows(self, places: torch.Tensor) -> torch.Tensor:
        """Return the rows of the library's patches nearest to `places`."""
        y, x = ((places + CELL // 2) // CELL).unbind(-1)
        return y * (self.width // CELL - 1) + x

    def logits(self, places: torch.Tensor, fits: torch.Tensor) -> torch.Tensor:
        """Return the logits (Q, candidates) of the patches at `places`."""
        library, temps, rows = self.library, self.temperatures, self.rows(places)
        error = _dot(F.embedding(rows, library.cells), self.errors) + self.own_error
        detail = cut(library.detail, places).flatten(2)
        return (
            _dot(F.embedding(rows, self.keys), self.queries)
            - temps.likelihood * (error.clamp(min=0) + _ERROR_FLOOR).log()
            + _dot(detail, self.detail) / (detail.norm(dim=2) + 0.1)
            - _dot((places - STRIDE * library.blocks[:, None]).float().square(), self.closeness)
            - _UNKNOWN_COST * library.unknown[places[..., 0], places[..., 1]]
            - MISFIT_COST * library.edges.misfit(middles(STRIDE * library.blocks), middles(places))
            + temps.shift * fits
        )

    def search(self) -> torch.Tensor:
        """Return the places (Q, _FOUND, 2) of the best of all keys."""
        library = self.library
        cells, places = library.cells[library.keys].T, places_of(library.keys, self.width)
        lost = _UNKNOWN_COST * library.unknown[places[:, 0], places[:, 1], None]
        edges, points = library.edges, middles(STRIDE * library.blocks)
        described = [places, places.square(), lost, library.key_details, edges.sides(middles(places))]
        keys = torch.cat([self.keys[library.keys], *described], 1).T
        sides = MISFIT_COST / 2 * edges.sides(points) * edges.bearing(points)
        distances = [2 * STRIDE * library.blocks * self.closeness, -self.closeness, -torch.ones_like(self.own_error)]
        parts = (
            self.errors,
            self.own_error,
            self.temperatures.likelihood,
            torch.cat([self.queries, *distances, 2 * halved(self.detail), sides], 1),
        )
        found = []
        for errors, own, temps, queries in zip(*(part.split(_MOST_QUERIES) for part in parts), strict=True):
            error = torch.addmm(own + _ERROR_FLOOR, errors, cells).clamp_(min=_ERROR_FLOOR)
            found.append(error.log_().mul_(-temps).addmm_(queries, keys).topk(min(_FOUND, len(places)))[1])
        return clamped(places[torch.cat(found)] + library.nudges, library.unknown)

    def candidates(self) -> tuple[torch.Tensor, ...]:
        """Return each query's best places, its neighbours' included, with their fits, votes, reuse and duplicates."""
        library, temps, corners = self.library, self.temperatures, STRIDE * self.library.blocks[:, None]
        places = torch.cat([library.shifted, self.search()], 1)
        fits = F.pad(library.fits, (0, places.shape[1] - library.fits.shape[1]))
        alone = self.logits(places, fits)
        chosen = take(places, alone.argmax(1, keepdim=True))
        turn = block_hash(library.blocks, 2)[:, None, None]  # A chequerboard of turns would show as a lattice.
        for number in range(_ROUNDS):
            continued = clamped(corners + (chosen - corners)[library.neighbours, 0], library.unknown)
            new = continued[:, number % 2 :: 2]
            places, fits = torch.cat([places, new], 1), F.pad(fits, (0, new.shape[1]))
            alone = torch.cat([alone, self.logits(new, torch.zeros_like(fits[:, :1]))], 1)
            votes = (
                (self.flat_indices(places)[:, :, None] == self.flat_indices(continued)[:, None]).sum(2).float().sqrt()
            )
            reuse, duplicates = self.reuse(places, chosen), self.duplicates(places, chosen)
            logits = alone + temps.coherence * votes - temps.reuse * reuse - duplicates
            chosen = torch.where(turn == number % 2, take(places, logits.argmax(1, keepdim=True)), chosen)
        flat_indices = self.flat_indices(places)
        order = (logits - 1e4 * (flat_indices[:, :, None] == flat_indices[:, None]).tril(-1).any(2)).topk(_BLENDED)[1]
        return take(places, order), *(part.gather(1, order) for part in (fits, votes, reuse, duplicates))

    def flat_indices(self, places: torch.Tensor) -> torch.Tensor:
        return places[..., 0] * self.width + places[..., 1]

    def reuse(self, places: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """Return the log of how many queries would copy from the block of each of `places`."""
        wanted, taken = self.flat_indices(places // STRIDE), self.flat_indices(chosen // STRIDE)
        counts = torch.zeros(len(self.library.unknown) // STRIDE * self.width + self.width, device=taken.device)
        counts = counts.index_add(0, taken[:, 0], counts.new_ones(len(taken)))  # MPS often cannot add int64 here.
        return (counts[wanted] + (wanted != taken)).log()

    def duplicates(self, places: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """Return the logit that each of `places` loses to the neighbours that copy almost the same patch."""
        rows = self.library.neighbours
        others = rows != torch.arange(len(rows), device=rows.device)[:, None]
        down, across = ((places[:, :, None, axis] - chosen[rows, 0, axis][:, None]).abs() for axis in (0, 1))
        is_same = (torch.maximum(down, across) <= STRIDE // 2) & others[:, None]
        in_row = is_same & (self.library.blocks[rows, 0] == self.library.blocks[:, :1])[:, None]
        more = _DRAFTED_DUPLICATE_COST * self.library.drafted * in_row.sum(2).float().sqrt()
        return _DUPLICATE_COST * is_same.sum(2).float().sqrt() + more


def _recoloured(patches: torch.Tensor, cells: torch.Tensor, share: torch.Tensor) -> torch.Tensor:
    """Move the mean and the slope of `patches` (Q, 3, SIDE, SIDE) a `share` of the way to those of `cells`."""
    ramp = (torch.arange(SIDE, device=cells.device) - (SIDE - 1) / 2).expand(SIDE, -1)
    planes = torch.stack([torch.ones_like(ramp), ramp, ramp.T])
    coarse = F.avg_pool2d(planes, CELL).flatten(1)
    amounts = (cells - F.avg_pool2d(patches, CELL).flatten(2)) @ (coarse.T / coarse.square().sum(1)) * share[..., None]
    return patches + (amounts @ torch.cat([planes[:1], _SLOPE_SHARE * planes[1:]]).flatten(1)).view_as(patches)


def _dot(candidates: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    return (candidates * queries[:, None]).sum(2)
