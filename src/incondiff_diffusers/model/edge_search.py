"""Find the straight edges that cross a hole: follow each that meets it, and pair the ends that continue each other.

Points are (y, x) in pixels.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

from .devices import send
from .edges import GAP, Edges, read_at, turned
from .maps import blur, evenly, neighbours, pool, widened

_SCALES = 1, 2
"""The factors by which the picture is reduced. An edge between two textures shows only once those are averaged out."""
_MOST_POINTS, _MOST_ENDS, _MOST_PAIRS, _MOST_EDGES = 6000, 96, 128, 16
_END_LENGTH, _END_SAMPLES = 32, 12
"""The pixels of each scale over which an end is followed away from the hole, and at how many places it is read."""
_TURN, _TURNS = math.radians(16), 15
"""How far an end may be turned from the direction that it has at the hole, and in how many steps."""
_FAINT_SLOPE = 0.02
"""A change of colour of less than this for each pixel, in [-1, 1], is hardly an edge."""
_KINK = math.radians(4)
"""A usual angle between an end and the line that joins it to its partner."""
_CLUE_WEIGHTS = 1.25, -0.22, -0.52, -0.79, 0.54, 0.07, -0.32, -0.02, -0.08, 0.13, 6.42, -4.11
"""The logit that two ends are one edge is the sum of its `_clues` times these. `benchmarks/edge_odds.py` fits them."""
_LIKELY = 0.12, 0.22
"""The chances at which a pair starts to count, and counts in full. A broken edge shows more than a false one."""
_RIVAL_ANGLE, _RIVAL_DISTANCE = math.radians(25), 2.0
"""Two edges that come within this many pixels at less than this angle cannot both be there."""


class Ends(NamedTuple):
    """Pieces of straight edges, each of which leads away from the hole."""

    starts: torch.Tensor
    directions: torch.Tensor
    steps: torch.Tensor
    """(N, 6): the mean slope of each colour across the piece, down and across."""
    quality: torch.Tensor
    """From 0 to 1: how much of the piece shows a crisp edge in its direction."""
    sides: torch.Tensor
    """(N, 2, 3): the mean colours to its left and to its right."""
    scales: torch.Tensor


def contour_points(known: torch.Tensor) -> torch.Tensor:
    """(N, 2): the pixels that lie `GAP` away from what is not `known` (1, H, W), which is on the host."""
    inner = widened((known < 0.5).float(), GAP - 1)
    return evenly((widened(inner, 1) - inner)[0].nonzero(), _MOST_POINTS)


def find_edges(picture: torch.Tensor, known: torch.Tensor, contour: torch.Tensor) -> Edges:
    """Find the edges of a `picture` (3, H, W) that cross its `contour` twice, where it is not `known` (1, H, W)."""
    if not len(contour):
        return Edges(picture.new_zeros(1, 2), picture.new_zeros(1, 2), picture.new_ones(1), picture.new_zeros(1))
    edges, clues = candidates(picture, known, contour)
    chances = (clues @ send(_CLUE_WEIGHTS, clues.device)).sigmoid() * edges.weights
    chances, order = chances.topk(len(chances))
    edges = Edges(*(part[order] for part in edges))
    is_beaten = _are_rivals(edges).tril(-1).any(1)
    chances, best = (chances * ~is_beaten).topk(min(_MOST_EDGES, len(chances)))
    weights = ((chances - _LIKELY[0]) / (_LIKELY[1] - _LIKELY[0])).clamp(0, 1)
    return Edges(edges.starts[best], edges.directions[best], edges.lengths[best], weights)


def candidates(picture: torch.Tensor, known: torch.Tensor, contour: torch.Tensor) -> tuple[Edges, torch.Tensor]:
    """Return the pairs of ends that point most nearly at each other, and the clues (N, C) to whether they are one."""
    maps = [_slopes(picture, known, scale) for scale in _SCALES]
    found = (_follow(own, contour, scale) for own, scale in zip(maps, _SCALES, strict=True))
    ends = Ends(*map(torch.cat, zip(*found, strict=True)))

    chords = ends.starts[:, None] - ends.starts
    lengths = chords.norm(dim=2) + 1e-3
    # An end's direction leads away from the hole, and so away from its partner.
    kinks = ((chords * ends.directions[:, None]).sum(2) / lengths).clamp(-1, 1).acos() / _KINK
    kinks = torch.hypot(kinks, kinks.T)
    promise = (ends.quality[:, None] * ends.quality).sqrt() * 0.5 ** kinks.square()
    promise = (promise * (lengths > 3 * GAP) * (ends.scales[:, None] == ends.scales)).triu(1)
    promise, pairs = promise.flatten().topk(min(_MOST_PAIRS, promise.numel()))
    a, b = pairs // len(lengths), pairs % len(lengths)
    edges = Edges(ends.starts[a], chords[b, a] / lengths[a, b, None], lengths[a, b], (promise > 2e-3).float())

    first, second = (Ends(*(part[rows] for part in ends)) for rows in (a, b))
    return edges, _clues(edges, first, second, kinks[a, b], maps[0])


def _clues(edges: Edges, first: Ends, second: Ends, kinks: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    """(N, C): what speaks for and against joining the `first` ends to the `second`."""
    step = (first.steps + second.steps) / 2
    strength = step.square().sum(1) + 1e-9
    alike = 2 * (first.steps * second.steps).sum(1) / ((first.steps.square() + second.steps.square()).sum(1) + 1e-9)
    # Where the way between the ends is known, the edge must show there too.
    way = torch.linspace(0.1, 0.9, _END_SAMPLES, device=step.device) * edges.lengths[:, None]
    between = read_at(slopes, edges.starts[:, None] + way[..., None] * edges.directions[:, None])
    missing = between[..., 6] * (1 - (between[..., :6] * step[:, None]).sum(2) / strength[:, None]).clamp(0, 1)
    unlike = (first.sides - second.sides.flip(1)).square().mean(2)
    contrast = (first.sides.diff(dim=1) - second.sides.diff(dim=1)).square().mean((1, 2)) / 4
    # Colour changes across an edge, and not along it.
    skews = [
        (end.steps.unflatten(1, (2, 3)) * edges.directions[..., None]).sum(1).norm(dim=1)
        / (end.steps.norm(dim=1) + 1e-6)
        for end in (first, second)
    ]
    clues = [
        (first.quality * second.quality).sqrt(),
        (1.02 - first.quality.minimum(second.quality)).log(),
        (kinks + 0.2).log(),
        (skews[0] + skews[1] + 0.03).log(),
        alike,
        (strength + 1e-5).log() / 2,
        (edges.lengths / 100).log(),
        (unlike.amin(1) + 2e-4).log(),
        (unlike.amax(1) + 2e-4).log(),
        (contrast + 2e-4).log(),
        -missing.mean(1),
        torch.ones_like(kinks),
    ]
    return torch.stack(clues, 1)


def _are_rivals(edges: Edges) -> torch.Tensor:
    """(N, N): whether the edge of each row runs into that of each column, or along it."""
    stops = edges.starts + edges.lengths[:, None] * edges.directions
    start, stop = edges.across(edges.starts), edges.across(stops)
    meets = (start * stop < 0) | (start.abs().minimum(stop.abs()) < _RIVAL_DISTANCE)
    start, stop = edges.along(edges.starts), edges.along(stops)
    overlaps = (start.maximum(stop) > GAP) & (start.minimum(stop) < edges.lengths - GAP)
    return meets & overlaps & ((edges.directions @ edges.directions.T).abs() > math.cos(_RIVAL_ANGLE))


def _slopes(picture: torch.Tensor, known: torch.Tensor, scale: int) -> torch.Tensor:
    """(10, h, w), from the known pixels alone: the slopes down and across, where those are known, and the colours."""
    sums = blur(blur(pool(torch.cat([picture * known, known])[None], scale)))
    colours, clear = sums[:, :3] / (sums[:, 3:] + 1e-3), (sums[:, 3:] > 0.9).float()
    at = neighbours(colours)
    slopes = torch.cat([at(1, 0) - at(-1, 0), at(0, 1) - at(0, -1)], 1) * (clear / 2)
    return torch.cat([slopes, clear, colours], 1)[0]


def _steepest(slopes: torch.Tensor, contour: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the points of the `contour` at which colour changes most, and the angle at which an edge runs there."""
    y, x = contour.T
    span = torch.arange(-2, 3, device=contour.device)
    steepness = slopes[:6, y, x].square().sum(0)
    spots = F.pad(torch.zeros_like(slopes[0]).index_put((y, x), steepness), (2,) * 4)
    around = spots[y[:, None, None] + 2 + span[1:-1, None], x[:, None, None] + 2 + span[1:-1]].amax((1, 2))
    # A reduced contour names its pixels more than once.
    numbers = torch.arange(len(y), device=y.device).float()
    is_first = torch.zeros_like(slopes[0]).index_put((y, x), numbers)[y, x] == numbers
    points = contour[(steepness * (steepness >= around) * is_first).topk(min(_MOST_ENDS, len(y)))[1]].float()

    nearby = 1.5 * torch.stack(torch.meshgrid(span, span, indexing="ij"), -1).flatten(0, 1)
    down, across = read_at(slopes[:6], points[:, None] + nearby).split(3, -1)
    angles = torch.atan2(2 * (down * across).sum((1, 2)), (across.square() - down.square()).sum((1, 2))) / 2
    return points, angles + math.pi / 2


def _follow(slopes: torch.Tensor, contour: torch.Tensor, scale: int) -> Ends:
    """Fit a ray to the edge at each of the steepest points, in the `slopes` of a picture that is reduced by `scale`."""
    points, angles = _steepest(slopes, contour // scale)
    device = points.device
    along = torch.linspace(0, _END_LENGTH, _END_SAMPLES, device=device)[:, None]
    ahead = along[1:4] * _direction(angles)[:, None]
    onward, back = (read_at(slopes[6:7], points[:, None] + way).sum(1) for way in (ahead, -ahead))
    angles = angles[:, None] + math.pi * (onward < back) + torch.linspace(-_TURN, _TURN, _TURNS, device=device)
    offsets = torch.linspace(-1, 1, 4, device=device)
    directions = _direction(angles)[:, :, None].expand(-1, -1, len(offsets), -1).flatten(1, 2)  # (ends, rays, 2)
    normals = turned(directions)
    starts = points[:, None] + offsets.repeat(_TURNS)[:, None] * normals

    # Each place has one vote, so that a bold thing in the way does not outweigh the edge.
    votes = slopes[:6] * (slopes[:6].square().sum(0) + 3 * _FAINT_SLOPE**2).rsqrt()
    mean = read_at(votes, starts[:, :, None] + along * directions[:, :, None]).mean(2)
    quality, best = (mean.unflatten(2, (2, 3)) * normals[..., None]).sum(2).square().sum(2).max(1)
    chosen = torch.arange(len(points), device=device), best
    start, direction, normal = starts[chosen], directions[chosen], normals[chosen]
    ray = start[:, None] + along * direction[:, None]
    left, middle, right = (read_at(slopes, ray + side * normal[:, None]).mean(1) for side in (-3, 0, 3))
    # A slope that goes on beside the ray is a shading, such as the rim of a soft shadow, and has no line to keep.
    step = middle[:, :6]
    shading = ((left + right)[:, :6] * step).sum(1) / (2 * step.square().sum(1) + 1e-9)
    return Ends(
        starts=(start + 0.5) * scale - 0.5,
        directions=direction,
        steps=step / scale,
        quality=quality * (1 - shading.clamp(0, 1)),
        sides=torch.stack([left[:, 7:], right[:, 7:]], 1),
        scales=torch.full_like(quality, scale),
    )


def _direction(angles: torch.Tensor) -> torch.Tensor:
    return torch.stack([angles.sin(), angles.cos()], -1)
