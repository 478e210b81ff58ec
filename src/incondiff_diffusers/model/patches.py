"""Attention whose values are clean patches of the photo and its views.

For a finite set of patches this is the ideal denoiser: the logits are the likelihood of the noisy sample under each
patch. Noise drowns fine detail first, so early steps match by layout and late ones by texture.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from .maps import CELL, blur, energy_of, grey, log_contrast, pool, spread
from .shifts import find_shifts, judge_shifts

STRIDE, SIDE = 8, 16
"""One query for each block of `STRIDE` pixels, answered by a patch of `SIDE` pixels centred on it."""
_MARGIN = (SIDE - STRIDE) // 2
_INNER, _OUTER = 16, 36
"""A patch is described by its own 4 x 4 cells, and by 6 x 6 twice as large ones around the same centre."""
_MOST_KEYS, _MOST_QUERIES = 4096, 1024
"""These bound the search: the keys in all, and the queries at one time."""
_FOUND, _SHIFTS, _BLENDED = 4, 4, 4
"""A query's candidates from the search and from the shifts, and how many of the best make its answer."""
_NEIGHBOURS = (2, 1), (0, 1), (-1, 2), (1, 0), (-2, -1), (0, -1), (1, -2), (-1, 0)
_ROUNDS = 2
_SHIFT_SHARPNESS, _SHIFT_NEARNESS = 8.0, 2.0
"""The logit of a shift for each unit of its fit, and against the log of its length."""
_FREE_COLOUR = 0.5
"""The share of a patch's mean colour that matching ignores, since it can be corrected afterwards."""
_EXACT = 2e-4
"""A squared error this small is as good as none."""
_UNKNOWN = 300.0
"""The logit that a patch loses if all of it lies in the hole."""


class Temperatures(NamedTuple):
    """What each kind of evidence counts for. The transformer sets them for each query, as factors of these values."""

    likelihood: Any = 6.0
    doubt: Any = 0.3
    """The error that any patch has where the sample is a guess, as a share of the surroundings' fine variance."""
    outer: Any = 1.0
    """Of the cells around a patch, against its own."""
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
    """Of each neighbouring query that copies from the same offset."""
    wear: Any = 2.0
    """Against a patch that many queries copy, which would repeat as a grid."""
    recolouring: Any = 1.0


class Library(NamedTuple):
    """One picture's patches and queries. None of it depends on the sampling step. Places are top left corners."""

    colours: torch.Tensor
    """(H + 8, W + 8, 3), padded so that each query's own patch starts at `STRIDE` times its block."""
    detail: torch.Tensor
    """(H + 8, W + 8): the fine band in grey."""
    unknown: torch.Tensor
    """(H - 7, W - 7): the share of each patch that no photo saw."""
    cells: torch.Tensor
    """(patches, C) for the patch at each cell: what the squared error is linear in."""
    looks: torch.Tensor
    """(patches, 5): its texture, and the energy of its fine band."""
    keys: torch.Tensor
    """The rows of those that are searched."""
    key_details: torch.Tensor
    """(keys, 64): their fine band at half size, of unit length."""
    blocks: torch.Tensor
    """(Q, 2): the queries, as (y, x) in blocks."""
    neighbours: torch.Tensor
    """(Q, 8): rows of `blocks`."""
    reach: torch.Tensor
    """(Q, 1): the distance in pixels at which known patches begin."""
    shifted: torch.Tensor
    """(Q, S, 2): the places to which the best shifts lead."""
    fits: torch.Tensor
    """(Q, S): how well those fit."""
    expected: torch.Tensor
    """(Q, 4): the texture of the surroundings."""


class Belief(NamedTuple):
    """What one picture's hole is thought to hold at this step, as maps (C, h, w)."""

    colours: torch.Tensor
    """In cells."""
    certain: torch.Tensor
    """In cells: the weight of the colours that a photo saw."""
    sampled: torch.Tensor
    """In cells: that of the colours that come from the sample."""
    detail: torch.Tensor
    """In pixels: the fine band in grey."""
    usable: torch.Tensor
    """In cells: 1 where the library may be copied, and 0 where it holds a view that is not trusted."""
    temperatures: torch.Tensor
    """In blocks, like the rest: the log of each factor."""
    contrast: torch.Tensor
    """Added to that of the surroundings."""
    queries: torch.Tensor
    keys: torch.Tensor


def open_library(
    picture: torch.Tensor, fine: torch.Tensor, looks: torch.Tensor, known: torch.Tensor, hole: torch.Tensor
) -> tuple[Library, torch.Tensor, torch.Tensor]:
    """The library of a `picture` (3, H, W); the photo continued by its best shifts; and (3, H/8, W/8) how well.

    Args:
        fine, looks: The picture's fine band and its `texture`.
        known: (1, H, W), where the photo or a view saw the picture.
    """
    padding = (_MARGIN,) * 4
    unknown = _unknown(1 - known)
    on_cells = unknown[::CELL, ::CELL].flatten()
    keys = (on_cells <= on_cells.kthvalue(max(min(64, len(on_cells)), len(on_cells) // 20)).values).nonzero()[:, 0]
    if len(keys) > _MOST_KEYS:
        keys = keys[torch.linspace(0, len(keys) - 1, _MOST_KEYS, device=keys.device).long()]

    needed = F.max_pool2d(pool(hole[None], 2), 10, 4, 3)[0, 0] > 0  # The patches that touch the hole or its rim.
    needed[0, 0] |= ~needed.any()
    blocks, limit = needed.nonzero(), keys.new_tensor(needed.shape) - 1
    beside = (blocks[:, None] + keys.new_tensor(_NEIGHBOURS)).clamp(min=0).minimum(limit)
    rows = (needed.flatten().cumsum(0) - 1).view_as(needed)[beside[..., 0], beside[..., 1]]
    own = torch.arange(len(blocks), device=keys.device)[:, None]
    neighbours = torch.where(needed[beside[..., 0], beside[..., 1]], rows, own)
    places = _places(keys[:: 1 + len(keys) // 512], hole.shape[2]).float()
    reach = torch.cdist(STRIDE * blocks.float(), places).amin(1, keepdim=True) + 2 * SIDE

    colours = F.pad(picture, padding, "replicate").permute(1, 2, 0).contiguous()
    shifted, fits, continued, clues = _continue(picture, colours, hole, blocks)

    cells = _describe(pool(picture[None])[0]).flatten(1).T.unflatten(1, (3, -1))
    cells, variances = _centred(cells)
    detail, clear = grey(fine), 1 - F.max_pool2d(pool(1 - known[None]), 3, 1, 1).ceil()
    detail = F.pad(detail, padding)[0]
    key_details = _halved(_patches(detail, _places(keys, hole.shape[2])))
    library = Library(
        colours=colours,
        detail=detail,
        unknown=unknown,
        cells=torch.cat([cells.flatten(1), cells.square().sum(1), variances], 1),
        looks=_patch_means(torch.cat([looks, pool(grey(fine)[None].square())[0]])).flatten(1).T.contiguous(),
        keys=keys,
        key_details=key_details / (key_details.norm(dim=1, keepdim=True) + 0.05),
        blocks=blocks,
        neighbours=neighbours,
        reach=reach,
        shifted=shifted,
        fits=fits,
        expected=_patch_means(spread(looks[None], clear)[0])[:, ::2, ::2][:, needed].T,
    )
    return library, continued, clues


def _unknown(unseen: torch.Tensor) -> torch.Tensor:
    return F.pad(unseen[0], (_MARGIN,) * 4, value=1.0).unfold(0, SIDE, 1).mean(-1).unfold(1, SIDE, 1).mean(-1)


def _continue(
    picture: torch.Tensor, colours: torch.Tensor, hole: torch.Tensor, blocks: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The places to which each query's best shifts lead, their fits, their blend, and clues to its worth."""
    shifts, unknown = find_shifts(grey(picture)[0], 1 - hole[0]), _unknown(hole)
    fits = judge_shifts(picture, 1 - hole[0], shifts)[:, blocks[:, 0], blocks[:, 1]].T
    wanted = STRIDE * blocks[:, None] + shifts
    places = _clamped(wanted, unknown)
    lost = (4 * unknown[places[..., 0], places[..., 1]] + (places != wanted).any(-1)).clamp(max=1)
    logits = _SHIFT_SHARPNESS * fits - _SHIFT_NEARNESS * (shifts.float().norm(dim=1) + 1).log() - 30 * lost
    logits, order = logits.topk(2 * _SHIFTS)
    places, lost, weights = _take(places, order), lost.gather(1, order), logits.softmax(1)[..., None]
    fits, patches = fits.gather(1, order) * (1 - lost), _patches(colours, places).flatten(2)
    blend = (weights.mT @ patches)[:, 0]
    dispute = ((weights.mT @ patches.square_())[:, 0] - blend.square()).mean(1).clamp(min=0)
    clues = picture.new_zeros(3, *(side // STRIDE for side in hole.shape[1:]))
    clues[:, blocks[:, 0], blocks[:, 1]] = torch.stack(
        [(weights[..., 0] * fits).sum(1), lost[:, 0], log_contrast(dispute)]
    )
    return places[:, :_SHIFTS], fits[:, :_SHIFTS], _blend(blend, blocks, colours), clues


def attend(library: Library, belief: Belief) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The fill (3, H, W); and for each block the log contrast that its fine band should have, and its main offset."""
    scores = _Scores(library, belief)
    with torch.no_grad():
        places, fits, votes, wear = scores.candidates()
    heat = scores.temperatures
    weights = (scores.logits(places, fits) + heat.coherence * votes - heat.wear * wear).softmax(1)

    patches = _patches(library.colours, places)  # (Q, candidates, 3, SIDE, SIDE)
    mixed = (weights[:, None] @ patches.flatten(2)).view(-1, 3, SIDE, SIDE)
    share = heat.recolouring / (1 + heat.recolouring)
    mixed = mixed + (share * (scores.mean_colour - mixed.mean((2, 3))))[..., None, None]

    (height, width), (y, x) = belief.temperatures.shape[1:], library.blocks.T

    energy = (weights * library.looks[scores.rows(places), 4]).sum(1, keepdim=True)
    per_query = torch.cat([log_contrast(energy), places[:, 0] - STRIDE * library.blocks, torch.ones_like(energy)], 1)
    maps = per_query.new_zeros(height, width, 4).index_put((y, x), per_query).permute(2, 0, 1)
    smooth = blur(maps[None, ::3])[0]
    return _blend(mixed, library.blocks, library.colours), smooth[:1] / (smooth[1:] + 1e-6), maps[1:3].detach()


class _Scores:
    """The logit of a patch for a query: a log squared error plus other terms, each of them a dot product."""

    def __init__(self, library: Library, belief: Belief) -> None:
        self.library, (y, x) = library, library.blocks.T
        self.width = belief.detail.shape[2]
        factors = belief.temperatures[:, y, x, None].exp()
        self.temperatures = heat = Temperatures(*(f * usual for f, usual in zip(factors, Temperatures(), strict=True)))

        maps = torch.cat([belief.colours, belief.certain, belief.sampled])
        wanted = _describe(maps, 2)[:, y, x].T.unflatten(1, (5, -1))
        self.mean_colour = wanted[:, :3, :_INNER].mean(2)
        colours = _centred(wanted[:, :3])[0]
        shares = torch.cat([torch.ones_like(heat.outer).expand(-1, _INNER), heat.outer * _outer_window(maps)], 1)
        weights = (wanted[:, 3] + wanted[:, 4]) * shares
        total = 3 * weights.sum(1, keepdim=True) + 1e-6
        sampled = torch.stack([part.sum(1) for part in (wanted[:, 4] * shares).split([_INNER, _OUTER], 1)], 1)
        forgiven = heat.forgiveness / (1 + heat.forgiveness) * sampled
        self.errors = torch.cat([-2 * (colours * weights[:, None]).flatten(1), weights, -forgiven], 1) / total
        self.own_error = (colours.square().sum(1) * weights).sum(1, keepdim=True) / total
        doubt = heat.doubt * energy_of(library.expected[:, 1:2]) * 3 * sampled.sum(1, keepdim=True) / total
        self.own_error = self.own_error + doubt

        precision = torch.cat([heat.contrast, heat.contrast, heat.direction, heat.direction], 1)
        looks = library.expected + F.pad(belief.contrast[:, y, x].T, (0, 2))
        self.closeness = torch.cat([heat.down, heat.across], 1) / library.reach**2
        self.queries = torch.cat(
            [2 * precision * looks, -precision, belief.queries[:, y, x].T, torch.ones_like(heat.outer)], 1
        )
        learned = _patch_means(F.interpolate(belief.keys[None], scale_factor=2)[0])
        usable = 8 * (_patch_means(belief.usable) + 1e-3).log()
        looks = library.looks[:, :4]
        self.keys = torch.cat([looks, looks.square(), torch.cat([learned, usable]).flatten(1).T], 1)

        detail = (
            F.pad(belief.detail[0], (_MARGIN,) * 4).unfold(0, SIDE, STRIDE).unfold(1, SIDE, STRIDE)[y, x].flatten(1)
        )
        self.detail = heat.detail * detail / (detail.square().sum(1, keepdim=True) + 1e-2).sqrt()

    def rows(self, places: torch.Tensor) -> torch.Tensor:
        """The rows of the library's patches nearest to `places`."""
        y, x = ((places + CELL // 2) // CELL).unbind(-1)
        return y * (self.width // CELL - 1) + x

    def logits(self, places: torch.Tensor, fits: torch.Tensor) -> torch.Tensor:
        """(Q, candidates)"""
        library, heat, rows = self.library, self.temperatures, self.rows(places)
        error = _dot(F.embedding(rows, library.cells), self.errors) + self.own_error
        detail = _patches(library.detail, places).flatten(2)
        return (
            _dot(F.embedding(rows, self.keys), self.queries)
            - heat.likelihood * (error.clamp(min=0) + _EXACT).log()
            + _dot(detail, self.detail) / (detail.norm(dim=2) + 0.1)
            - _dot((places - STRIDE * library.blocks[:, None]).float().square(), self.closeness)
            - _UNKNOWN * library.unknown[places[..., 0], places[..., 1]]
            + heat.shift * fits
        )

    def search(self) -> torch.Tensor:
        """The places (Q, _FOUND, 2) of the best of all keys."""
        library = self.library
        cells, places = library.cells[library.keys].T, _places(library.keys, self.width)
        lost = _UNKNOWN * library.unknown[places[:, 0], places[:, 1], None]
        keys = torch.cat([self.keys[library.keys], places, places.square(), lost, library.key_details], 1).T
        nearness = [2 * STRIDE * library.blocks * self.closeness, -self.closeness, -torch.ones_like(self.own_error)]
        parts = (
            self.errors,
            self.own_error,
            self.temperatures.likelihood,
            torch.cat([self.queries, *nearness, 2 * _halved(self.detail)], 1),
        )
        found = []
        for errors, own, heat, queries in zip(*(part.split(_MOST_QUERIES) for part in parts), strict=True):
            error = torch.addmm(own + _EXACT, errors, cells).clamp_(min=_EXACT)
            found.append(error.log_().mul_(-heat).addmm_(queries, keys).topk(min(_FOUND, len(places)))[1])
        return places[torch.cat(found)]

    def candidates(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The best places with their fits, votes and wear: of a query's own, and those that continue a neighbour's."""
        library, heat, corners = self.library, self.temperatures, STRIDE * self.library.blocks[:, None]
        places = torch.cat([library.shifted, self.search()], 1)
        fits = F.pad(library.fits, (0, places.shape[1] - _SHIFTS))
        alone = self.logits(places, fits)
        chosen = _take(places, alone.argmax(1, keepdim=True))
        turn = library.blocks.sum(1)[:, None, None] % 2
        for round in range(_ROUNDS):
            continued = _clamped(corners + (chosen - corners)[library.neighbours, 0], library.unknown)
            new = continued[:, round % 2 :: 2]
            places, fits = torch.cat([places, new], 1), F.pad(fits, (0, new.shape[1]))
            alone = torch.cat([alone, self.logits(new, torch.zeros_like(fits[:, :1]))], 1)
            votes = (self.numbers(places)[:, :, None] == self.numbers(continued)[:, None]).sum(2).float().sqrt()
            wear = self.wear(places, chosen)
            logits = alone + heat.coherence * votes - heat.wear * wear
            chosen = torch.where(turn == round % 2, _take(places, logits.argmax(1, keepdim=True)), chosen)
        numbers = self.numbers(places)
        order = (logits - 1e4 * (numbers[:, :, None] == numbers[:, None]).tril(-1).any(2)).topk(_BLENDED)[1]
        return _take(places, order), fits.gather(1, order), votes.gather(1, order), wear.gather(1, order)

    def numbers(self, places: torch.Tensor) -> torch.Tensor:
        return places[..., 0] * self.width + places[..., 1]

    def wear(self, places: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        """The log of how many queries would copy from the block of each of `places`."""
        wanted, taken = self.numbers(places // STRIDE), self.numbers(chosen // STRIDE)
        counts = taken.new_zeros(len(self.library.unknown) // STRIDE * self.width + self.width)
        counts = counts.index_add(0, taken[:, 0], torch.ones_like(taken[:, 0]))
        return (counts[wanted] + (wanted != taken)).float().log()


def _describe(cells: torch.Tensor, stride: int = 1) -> torch.Tensor:
    """(C, h, w) to (C * (_INNER + _OUTER), rows, columns), for the patch at every `stride`-th cell."""
    padded = F.pad(cells[None], (5,) * 4, "replicate")
    inner = F.unfold(padded[..., 4:-4, 4:-4], 4, stride=stride)
    outer = F.unfold(F.avg_pool2d(padded, 2, 1), 6, dilation=2, stride=stride)
    both = torch.cat([part[0].unflatten(0, (len(cells), -1)) for part in (inner, outer)], 1)
    return both.view(len(cells) * (_INNER + _OUTER), (cells.shape[1] - 2) // stride + 1, -1)


def _centred(cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Descriptions (N, 3, _INNER + _OUTER) without part of their mean colour, and the variance (N, 2) of each part."""
    parts = cells.split([_INNER, _OUTER], 2)
    variances = [(part - part.mean(2, keepdim=True)).square().sum(1).mean(1) for part in parts]
    return cells - _FREE_COLOUR * parts[0].mean(2, keepdim=True), torch.stack(variances, 1)


def _outer_window(like: torch.Tensor) -> torch.Tensor:
    ramp = torch.sin((torch.arange(6, device=like.device) + 0.5) * torch.pi / 6)
    return (ramp[:, None] * ramp).flatten()


def _patch_means(cells: torch.Tensor) -> torch.Tensor:
    """(C, h, w) to the mean (C, h - 1, w - 1) over the patch at each cell."""
    return F.avg_pool2d(cells, 4, 1, 1, count_include_pad=False)


def _places(rows: torch.Tensor, width: int) -> torch.Tensor:
    columns = width // CELL - 1
    return CELL * torch.stack([rows // columns, rows % columns], 1)


def _clamped(places: torch.Tensor, unknown: torch.Tensor) -> torch.Tensor:
    return torch.stack([places[..., axis].clamp(0, unknown.shape[axis] - 1) for axis in (0, 1)], -1)


def _patches(picture: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return picture.unfold(0, SIDE, 1).unfold(1, SIDE, 1)[places[..., 0], places[..., 1]]


def _halved(patches: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(patches.view(-1, SIDE, SIDE), 2).flatten(1)


def _take(places: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    return places.gather(1, order[..., None].expand(-1, -1, 2))


def _dot(candidates: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    return (candidates * queries[:, None]).sum(2)


def _blend(patches: torch.Tensor, blocks: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    """The library's `colours` as (3, H, W), with each of the `patches` faded in around its block."""
    rows, columns, (y, x) = len(colours) // STRIDE, colours.shape[1] // STRIDE, blocks.T[..., None, None]
    ramp = torch.sin((torch.arange(SIDE, device=y.device) + 0.5) * torch.pi / SIDE) ** 3
    tiles = F.pad(patches.view(-1, 3, SIDE, SIDE), (0, 0, 0, 0, 0, 1), value=1.0) * (ramp[:, None] * ramp)
    quarters = tiles.unflatten(2, (2, STRIDE)).unflatten(4, (2, STRIDE)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    steps = torch.arange(2, device=y.device)
    index = ((y + steps[:, None]) * columns + x + steps).flatten()
    total = quarters.new_zeros(rows * columns, *quarters.shape[1:]).index_add(0, index, quarters)
    total = total.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return ((total[:3] + 1e-4 * colours.permute(2, 0, 1)) / (total[3:] + 1e-4))[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
