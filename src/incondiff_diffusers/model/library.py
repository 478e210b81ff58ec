"""The clean patches of a photo and its views, described for search, and the queries that a hole puts to them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from .devices import send
from .edge_search import contour_points
from .edges import Edges
from .maps import CELL, evenly, grey, log_contrast, pool, sine_ramp
from .shifts import find_shifts, judge_shifts, rim_points

STRIDE, SIDE = 8, 16
"""One query for each block of `STRIDE` pixels, answered by a patch of `SIDE` pixels centred on it."""
MARGIN = (SIDE - STRIDE) // 2
INNER, OUTER = 16, 36
"""A patch is described by its own 4 x 4 cells, and by 6 x 6 twice as large ones around the same centre."""
_MOST_KEYS = 4096
"""The most patches that are searched. More give a better fill of a large picture, and take longer."""
_SEARCH_SAVED = 0.6
"""The share of the search that is saved if the views saw all of the hole."""
_SHIFTS = 4
"""How many of its best shifts a query keeps as candidates. Twice as many are blended to continue the photo."""
_SHIFT_SHARPNESS, _SHIFT_NEARNESS = 8.0, 2.0
"""The logit of a shift for each unit of its fit, and against the log of its length."""
_SLIDE_FIT = 1.0
"""The fit of a shift along a straight edge, for the patches on it. A shift that fits the rim exactly has more."""
MISFIT_COST = 12.0
"""The logit that a patch loses if it would displace a straight edge, or comes from its other side."""
_NEIGHBOURS = (2, 1), (0, 1), (-1, 2), (1, 0), (-2, -1), (0, -1), (1, -2), (-1, 0)
_FREE_COLOUR = 0.5
"""The share of a patch's mean colour that matching ignores, since it can be corrected afterwards."""


class Library(NamedTuple):
    """One picture's patches and queries. None of it depends on the sampling step. Places are top left corners."""

    colours: torch.Tensor
    """(3, H + 8, W + 8), padded so that each query's own patch starts at `STRIDE` times its block."""
    detail: torch.Tensor
    """(H + 8, W + 8): the fine band in grey."""
    unknown: torch.Tensor
    """(H - 7, W - 7): the share of each patch that no photo saw."""
    cells: torch.Tensor
    """(patches, C) for the patch at each cell: what the squared error is linear in."""
    textures: torch.Tensor
    """(patches, 5): each patch's texture, and the energy of its fine band."""
    keys: torch.Tensor
    """The rows of `cells` and `textures` that are searched."""
    key_details: torch.Tensor
    """(keys, 64): the fine band of each searched patch at half size, of unit length."""
    blocks: torch.Tensor
    """(Q, 2): the queries, as (y, x) in blocks."""
    neighbours: torch.Tensor
    """(Q, 8): the rows of `blocks` that lie beside each query."""
    reach: torch.Tensor
    """(Q, 1): the distance in pixels at which known patches begin."""
    shifted: torch.Tensor
    """(Q, S, 2): the places to which the best shifts lead."""
    fits: torch.Tensor
    """(Q, S): how well the best shifts fit."""
    expected: torch.Tensor
    """(Q, 4): the texture of the surroundings."""
    nudges: torch.Tensor
    """(Q, 1, 2): what is added to the places that the search finds, so that a patch repeats at uneven distances."""
    drafted: torch.Tensor
    """(Q, 1): how far each query follows a draft."""
    edges: Edges


class Search(NamedTuple):
    """The parts of a `Library` that follow from the masks alone, and where shifts and edges are looked for."""

    unknown: torch.Tensor
    keys: torch.Tensor
    blocks: torch.Tensor
    neighbours: torch.Tensor
    rim: torch.Tensor
    contour: torch.Tensor


def plan_search(known: torch.Tensor, hole: torch.Tensor, device: torch.device) -> Search:
    """Plan the search for one picture from its masks (1, H, W), which are on the host."""
    unknown = _unknown(1 - known)
    on_cells = unknown[::CELL, ::CELL].flatten()
    keys = (on_cells <= on_cells.kthvalue(max(min(64, len(on_cells)), len(on_cells) // 20)).values).nonzero()[:, 0]
    effort = 1 - _SEARCH_SAVED * float((known * hole).sum() / (hole.sum() + 1))
    keys = evenly(keys, int(effort * _MOST_KEYS))

    needed = F.max_pool2d(pool(hole[None], 2), 10, 4, 3)[0, 0] > 0  # The patches that touch the hole or its rim.
    needed[0, 0] |= ~needed.any()
    blocks, limit = needed.nonzero(), keys.new_tensor(needed.shape) - 1
    beside = (blocks[:, None] + keys.new_tensor(_NEIGHBOURS)).clamp(min=0).minimum(limit)
    rows = (needed.flatten().cumsum(0) - 1).view_as(needed)[beside[..., 0], beside[..., 1]]
    own = torch.arange(len(blocks))[:, None]
    neighbours = torch.where(needed[beside[..., 0], beside[..., 1]], rows, own)
    parts = unknown, keys, blocks, neighbours, rim_points(1 - hole[0], effort), contour_points(known)
    return Search(*(send(part, device) for part in parts))


def build_library(
    picture: torch.Tensor,
    fine: torch.Tensor,
    textures: torch.Tensor,
    expected: torch.Tensor,
    hole: torch.Tensor,
    search: Search,
    edges: Edges,
) -> tuple[Library, torch.Tensor, torch.Tensor]:
    """Return the library of a `picture` (3, H, W), the photo continued by its best shifts, and maps of their fit.

    Args:
        fine: The picture's fine band.
        textures: Its `texture`.
        expected: That texture, continued over what no photo saw.
    """
    padding, (unknown, keys, blocks, neighbours, rim, _) = (MARGIN,) * 4, search
    places = places_of(keys[:: 1 + len(keys) // 512], hole.shape[2]).float()
    reach = torch.cdist(STRIDE * blocks.float(), places).amin(1, keepdim=True) + 2 * SIDE

    colours = F.pad(picture, padding, "replicate")
    shifted, fits, continued, clues = _continue(picture, colours, hole, blocks, rim, edges)

    cells = describe(pool(picture[None])[0]).flatten(1).T.contiguous().unflatten(1, (3, -1))
    cells, variances = centred(cells)
    detail = F.pad(grey(fine), padding)[0]
    key_details = halved(cut(detail, places_of(keys, hole.shape[2])))
    library = Library(
        colours=colours,
        detail=detail,
        unknown=unknown,
        cells=torch.cat([cells.flatten(1), cells.square().sum(1), variances], 1),
        textures=patch_means(torch.cat([textures, pool(grey(fine)[None].square())[0]])).flatten(1).T.contiguous(),
        keys=keys,
        key_details=key_details / (key_details.norm(dim=1, keepdim=True) + 0.05),
        blocks=blocks,
        neighbours=neighbours,
        reach=reach,
        shifted=shifted,
        fits=fits,
        expected=at_blocks(expected, blocks),
        nudges=torch.zeros_like(blocks[:, None]),
        drafted=torch.zeros_like(reach),
        edges=edges,
    )
    return library, continued, clues


def _unknown(unseen: torch.Tensor) -> torch.Tensor:
    return F.pad(unseen[0], (MARGIN,) * 4, value=1.0).unfold(0, SIDE, 1).mean(-1).unfold(1, SIDE, 1).mean(-1)


def _continue(
    picture: torch.Tensor,
    colours: torch.Tensor,
    hole: torch.Tensor,
    blocks: torch.Tensor,
    rim: torch.Tensor,
    edges: Edges,
) -> tuple[torch.Tensor, ...]:
    """Return the places to which each query's best shifts lead, their fits, their blend, and maps of its quality."""
    shifts, unknown = find_shifts(grey(picture)[0], 1 - hole[0]), _unknown(hole)
    fits = judge_shifts(picture, 1 - hole[0], shifts, rim)[:, blocks[:, 0], blocks[:, 1]].T
    slides, on_edge = edges.slides(middles(STRIDE * blocks))
    shifts = torch.cat([shifts.expand(len(blocks), -1, -1), slides], 1)
    fits = torch.cat([fits, (_SLIDE_FIT * on_edge - 10 * (on_edge == 0)).expand(-1, slides.shape[1])], 1)
    wanted = STRIDE * blocks[:, None] + shifts
    places = clamped(wanted, unknown)
    lost = (4 * unknown[places[..., 0], places[..., 1]] + (places != wanted).any(-1)).clamp(max=1)
    logits = _SHIFT_SHARPNESS * fits - _SHIFT_NEARNESS * (shifts.float().norm(dim=2) + 1).log() - 30 * lost
    logits = logits - MISFIT_COST * edges.misfit(middles(STRIDE * blocks), middles(places))
    logits, order = logits.topk(2 * _SHIFTS)
    places, lost, weights = take(places, order), lost.gather(1, order), logits.softmax(1)[..., None]
    fits, patches = fits.gather(1, order) * (1 - lost), cut(colours, places).flatten(2)
    mean = (weights.mT @ patches)[:, 0]
    dispute = ((weights.mT @ patches.square_())[:, 0] - mean.square()).mean(1).clamp(min=0)
    clues = picture.new_zeros(3, *(side // STRIDE for side in hole.shape[1:]))
    clues[:, blocks[:, 0], blocks[:, 1]] = torch.stack(
        [(weights[..., 0] * fits).sum(1), lost[:, 0], log_contrast(dispute)]
    )
    return places[:, :_SHIFTS], fits[:, :_SHIFTS], blend(mean, blocks, colours), clues


def describe(cells: torch.Tensor, stride: int = 1) -> torch.Tensor:
    """(C, h, w) to (C * (INNER + OUTER), rows, columns), for the patch at every `stride`-th cell."""
    padded = F.pad(cells[None], (5,) * 4, "replicate")
    inner = F.unfold(padded[..., 4:-4, 4:-4], 4, stride=stride)
    outer = F.unfold(F.avg_pool2d(padded, 2, 1), 6, dilation=2, stride=stride)
    both = torch.cat([part[0].unflatten(0, (len(cells), -1)) for part in (inner, outer)], 1)
    return both.view(len(cells) * (INNER + OUTER), (cells.shape[1] - 2) // stride + 1, -1)


def centred(cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Take part of the mean colour out of descriptions (N, 3, INNER + OUTER). Also return their variances (N, 2)."""
    parts = cells.split([INNER, OUTER], 2)
    variances = [(part - part.mean(2, keepdim=True)).square().sum((1, 2)) / part.shape[2] for part in parts]
    return cells - _FREE_COLOUR * parts[0].mean(2, keepdim=True), torch.stack(variances, 1)


def patch_means(cells: torch.Tensor) -> torch.Tensor:
    """(C, h, w) to the mean (C, h - 1, w - 1) over the patch at each cell."""
    return F.avg_pool2d(cells, 4, 1, 1, count_include_pad=False)


def at_blocks(cells: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    """(C, h, w) to the mean (Q, C) over the patch of each of the `blocks`."""
    return patch_means(cells)[:, 2 * blocks[:, 0], 2 * blocks[:, 1]].T


def block_hash(blocks: torch.Tensor, count: int) -> torch.Tensor:
    """Give each of the `blocks` a number below `count` that looks random and is the same on every device."""
    return (131 * blocks[:, 0] + 71 * blocks[:, 1] + 17) ** 2 % 1009 % count


def places_of(rows: torch.Tensor, width: int) -> torch.Tensor:
    columns = width // CELL - 1
    return CELL * torch.stack([rows // columns, rows % columns], 1)


def middles(places: torch.Tensor) -> torch.Tensor:
    """The points of the picture on which the patches at `places` are centred."""
    return places + (STRIDE - 1) / 2


def clamped(places: torch.Tensor, unknown: torch.Tensor) -> torch.Tensor:
    return torch.stack([places[..., axis].clamp(0, unknown.shape[axis] - 1) for axis in (0, 1)], -1)


def cut(picture: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Cut the patches (..., [C,] SIDE, SIDE) out of a `picture` ([C,] H, W), a row at a time."""
    width = picture.shape[-1]
    rows = torch.arange(0, picture.numel(), width, device=places.device).view(picture.shape[:-1])[..., :SIDE]
    starts = (places[..., 0] * width + places[..., 1])[..., None] + rows.flatten()
    runs = picture.flatten().unfold(0, SIDE, 1).index_select(0, starts.flatten())
    return runs.view(*places.shape[:-1], *rows.shape, SIDE)


def halved(patches: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(patches.view(-1, SIDE, SIDE), 2).flatten(1)


def take(places: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    return places.gather(1, order[..., None].expand(-1, -1, 2))


def blend(patches: torch.Tensor, blocks: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    """Return the library's `colours` as (3, H, W), with each of the `patches` faded in around its block."""
    (rows, columns), (y, x) = (side // STRIDE for side in colours.shape[1:]), blocks.T[..., None, None]
    ramp = sine_ramp(SIDE, y.device) ** 3
    tiles = F.pad(patches.view(-1, 3, SIDE, SIDE), (0, 0, 0, 0, 0, 1), value=1.0) * (ramp[:, None] * ramp)
    quarters = tiles.unflatten(2, (2, STRIDE)).unflatten(4, (2, STRIDE)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    steps = torch.arange(2, device=y.device)
    index = ((y + steps[:, None]) * columns + x + steps).flatten()
    total = quarters.new_zeros(rows * columns, *quarters.shape[1:]).index_add(0, index, quarters)
    total = total.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
    return ((total[:3] + 1e-4 * colours) / (total[3:] + 1e-4))[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
