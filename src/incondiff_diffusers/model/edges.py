"""Straight edges that run into a hole and come out on its other side.

The layout takes the colours of their two sides. Patches on one are copied along it, and no patch is copied across it.
Points are (y, x) in pixels.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

from .maps import CELL, blur, evenly, neighbours, spread

_GAP = 4
"""Ends are looked for this many pixels from the hole, where its smooth fill no longer bends them."""
_MOST_POINTS, _MOST_ENDS, _MOST_EDGES = 6000, 96, 16
_END_LENGTH, _END_SAMPLES = 36, 13
"""The pixels over which an end is followed away from the hole, and at how many places it is read."""
_TURN, _TURNS = math.radians(18), 19
"""How far an end may be turned from the direction that it has at the hole, and in how many steps."""
_FAINT_SLOPE = 0.012
"""A change of colour of less than this for each pixel, in [-1, 1], is hardly an edge."""
_KINK = math.radians(4)
"""The angle between an end and the line that joins it to another, at which the two are half as likely to be one."""
_LIKELY = 0.15, 0.3
"""The scores at which a pair of ends starts to count as an edge, and counts in full."""
_BAND = 7
"""The layout takes the colours of the ends within this many pixels of an edge."""
_ON_EDGE = 9
"""A patch shows an edge that runs within this many pixels of its middle."""
_REACH = 80
"""The pixels from an edge at which it counts half as much in keeping surfaces apart."""
_SLIDES = 4
"""How many places on each end of its edge a patch may be copied from."""


class Edges(NamedTuple):
    """A fixed number of edges, of which those that were not found have no weight."""

    starts: torch.Tensor
    """(E, 2): where each enters the hole."""
    directions: torch.Tensor
    """(E, 2), of unit length."""
    lengths: torch.Tensor
    weights: torch.Tensor

    @property
    def normals(self) -> torch.Tensor:
        return _turned(self.directions)

    def across(self, points: torch.Tensor) -> torch.Tensor:
        """(..., E): the signed distance of `points` (..., 2) from each line."""
        return points @ self.normals.T - (self.starts * self.normals).sum(1)

    def along(self, points: torch.Tensor) -> torch.Tensor:
        return points @ self.directions.T - (self.starts * self.directions).sum(1)

    def beside(self, points: torch.Tensor) -> torch.Tensor:
        """(..., E): each edge's weight at the `points` that lie beside its stretch in the hole, and 0 beyond that."""
        beyond = (self.along(points) - self.lengths / 2).abs() - self.lengths / 2
        return self.weights * (1 - beyond / _ON_EDGE).clamp(0, 1)

    def sides(self, points: torch.Tensor) -> torch.Tensor:
        """(..., E): from -1 to 1, as `points` lie on one side of each line or on the other."""
        return (self.across(points) / _ON_EDGE).clamp(-1, 1)

    def bearing(self, points: torch.Tensor) -> torch.Tensor:
        """(..., E): how much each edge counts for the patches at `points`."""
        return self.beside(points) / (1 + (self.across(points) / _REACH).square())

    def misfit(self, points: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
        """(Q, S), up to 1: how wrongly the patches around `sources` (Q, S, 2) lie to the edges at `points` (Q, 2)."""
        here, there = self.across(points)[:, None], self.across(sources)
        shows = (_ON_EDGE + 1 - torch.minimum(here.abs(), there.abs())).clamp(0, 1)
        displaced = ((here - there).abs() - 0.5).clamp(0, 2) / 2
        wrong = torch.maximum(shows, (here * there < 0).float()) * displaced
        return (wrong * self.bearing(points)[:, None]).amax(2)

    def slides(self, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return shifts (Q, S, 2) along the nearest edge to its ends, and how far (Q, 1) each of `points` is on it."""
        distances = self.across(points).abs()
        nearness = self.beside(points) * (_ON_EDGE + 1 - distances).clamp(0, 1)
        nearest = (nearness * (1 - distances / (4 * _ON_EDGE))).argmax(1, keepdim=True)
        along = self.along(points).gather(1, nearest)
        # Whole multiples of a step, so that neighbouring patches come from neighbouring places.
        step, further = 12, torch.arange(_SLIDES, device=points.device)
        onward = ((self.lengths[nearest] - along + _GAP) / step).ceil() + further
        back = ((along + _GAP) / step).ceil() + further
        shifts = step * torch.cat([onward, -back], 1)[..., None] * self.directions[nearest]
        return shifts.round().long(), nearness.gather(1, nearest)


def contour_points(known: torch.Tensor) -> torch.Tensor:
    """(N, 2): the pixels that lie `_GAP` away from what is not `known` (1, H, W), which is on the host."""
    inner = _grown(known[0] < 0.5, _GAP - 1)
    points = (_grown(inner, 1) & ~inner).nonzero()
    return evenly(points, _MOST_POINTS) if len(points) else points.new_zeros(1, 2)


def find_edges(picture: torch.Tensor, known: torch.Tensor, contour: torch.Tensor) -> Edges:
    """Find the edges of a `picture` (3, H, W) that cross its `contour` twice, where it is not `known` (1, H, W)."""
    smooth = blur(blur(torch.cat([picture, known])[None]))[0]
    at = neighbours(smooth[None, :3])
    clear = (smooth[3:] > 0.99).float()
    slopes = torch.cat([(at(1, 0) - at(-1, 0))[0] * clear / 2, (at(0, 1) - at(0, -1))[0] * clear / 2, clear])
    points, directions, steps, quality = _follow(slopes, *_ends(slopes, contour))

    chords = points[:, None] - points
    lengths = chords.norm(dim=2) + 1e-6
    # An end's direction leads away from the hole, and so away from its partner.
    kinks = ((chords * directions[:, None]).sum(2) / lengths).clamp(-1, 1).acos()
    strengths = steps.square().sum(1)
    alike = (2 * steps @ steps.T / (strengths[:, None] + strengths + 1e-9)).clamp(min=0)
    scores = (quality[:, None] * quality).sqrt() * alike * 0.5 ** ((kinks.square() + kinks.T.square()) / _KINK**2)
    scores = scores * (lengths > 3 * _GAP)
    best, partners = scores.max(1)
    rows = torch.arange(len(points), device=points.device)
    best, first = (best * (partners[partners] == rows) * (rows < partners)).topk(min(_MOST_EDGES, len(points)))
    second = partners[first]
    weights = ((best - _LIKELY[0]) / (_LIKELY[1] - _LIKELY[0])).clamp(0, 1)
    return Edges(points[first], chords[second, first] / lengths[first, second, None], lengths[first, second], weights)


def carried(edges: Edges, cells: torch.Tensor, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Carry the values of `cells` (C, h, w) along the edges, and from there over the rest of what is not `known`.

    Returns the change to the cells, which hold a smooth fill, and the band (1, h, w) along the edges.
    """
    points = _cell_middles(cells)
    distances = edges.across(points)
    nearness = edges.beside(points) * ((_BAND - distances.abs()) / 2 + 0.5).clamp(0, 1)
    nearest = (nearness * (1 - distances.abs() / (4 * _BAND))).argmax(2, keepdim=True)

    offsets = torch.arange(-_BAND - 1, _BAND + 2, device=cells.device)
    outward = torch.linspace(0, _END_LENGTH / 2, 5, device=cells.device)
    along = torch.stack([-outward.expand(len(edges.lengths), -1), edges.lengths[:, None] + outward], 1)
    places = edges.starts[:, None, None] + along[..., None] * edges.directions[:, None, None]
    places = places[:, :, :, None] + offsets[:, None] * edges.normals[:, None, None, None]
    read = _read(torch.cat([cells * known, known]), (places + 0.5) / CELL - 0.5).sum(2)  # (E, ends, offsets, C + 1)

    offset = (distances.gather(2, nearest)[..., 0].round().long() + _BAND + 1).clamp(0, len(offsets) - 1)
    way = (edges.along(points) / edges.lengths).gather(2, nearest).clamp(0.02, 0.98)
    mixed = torch.lerp(read[nearest[..., 0], 0, offset], read[nearest[..., 0], 1, offset], way).movedim(-1, 0)
    weight = nearness.gather(2, nearest).movedim(-1, 0) * (4 * mixed[-1:]).clamp(max=1) * (1 - known)
    change = (mixed[:-1] / (mixed[-1:] + 1e-6) - cells) * weight / (weight + known + 1e-6)
    return spread(change[None], (weight + known)[None])[0], weight


def _ends(slopes: torch.Tensor, contour: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the points of the `contour` at which colour changes most, and the angle at which an edge runs there."""
    steepness = slopes[:6, contour[:, 0], contour[:, 1]].square().sum(0)
    spots = torch.zeros_like(slopes[0]).index_put((contour[:, 0], contour[:, 1]), steepness)
    span = torch.arange(-2, 3, device=contour.device)
    around = F.pad(spots, (2,) * 4)[contour[:, :1, None] + 2 + span[:, None], contour[:, 1:, None] + 2 + span]
    chosen = (steepness * (steepness >= around.amax((1, 2)))).topk(min(_MOST_ENDS, len(contour)))[1]
    points = contour[chosen].float()

    nearby = 2 * torch.stack(torch.meshgrid(span, span, indexing="ij"), -1).flatten(0, 1)
    down, across = _read(slopes[:6], points[:, None] + nearby).split(3, -1)
    angles = torch.atan2(2 * (down * across).sum((1, 2)), (across.square() - down.square()).sum((1, 2))) / 2
    return points, angles + math.pi / 2


def _follow(slopes: torch.Tensor, points: torch.Tensor, angles: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Fit a ray to each end. Return its start, its direction, the step in colour across it, and its quality."""
    device = points.device
    along = torch.linspace(0, _END_LENGTH, _END_SAMPLES, device=device)
    ahead = along[1:4, None] * _direction(angles)[:, None]
    is_outward = (_read(slopes[6:], points[:, None] + ahead) - _read(slopes[6:], points[:, None] - ahead)).sum(1) > 0
    angles = angles[:, None] + math.pi * ~is_outward + torch.linspace(-_TURN, _TURN, _TURNS, device=device)
    offsets = torch.linspace(-1.2, 1.2, 5, device=device)
    directions = _direction(angles)[:, :, None].expand(-1, -1, len(offsets), -1).flatten(1, 2)  # (ends, rays, 2)
    normals = _turned(directions)
    starts = points[:, None] + offsets.repeat(_TURNS)[:, None] * normals

    down, across, clear = _read(slopes, starts[:, :, None] + along[:, None] * directions[:, :, None]).split(3, -1)
    steps = down.mean(2) * normals[..., :1] + across.mean(2) * normals[..., 1:]  # (ends, rays, 3)
    strengths = steps.square().mean(2)
    quality = strengths / ((down.square() + across.square()).mean((2, 3)) + _FAINT_SLOPE**2)
    rows, best = torch.arange(len(points), device=device), strengths.argmax(1)
    direction = directions[rows, best]
    # As a matrix of colour by axis, a step does not depend on the way in which its edge is followed.
    step = (steps[rows, best, :, None] * normals[rows, best, None]).flatten(1)
    return starts[rows, best], direction, step, quality[rows, best]


def _read(maps: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """(..., C): the values of `maps` (C, H, W) at `points` (..., 2), and 0 outside."""
    height, width = maps.shape[1:]
    grid = torch.stack([(2 * points[..., 1] + 1) / width - 1, (2 * points[..., 0] + 1) / height - 1], -1)
    values = F.grid_sample(maps[None], grid.reshape(1, 1, -1, 2), align_corners=False)
    return values[0, :, 0].T.unflatten(0, points.shape[:-1])


def _cell_middles(cells: torch.Tensor) -> torch.Tensor:
    rows, columns = (CELL * (torch.arange(side, device=cells.device) + 0.5) - 0.5 for side in cells.shape[1:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1)


def _direction(angles: torch.Tensor) -> torch.Tensor:
    return torch.stack([angles.sin(), angles.cos()], -1)


def _turned(directions: torch.Tensor) -> torch.Tensor:
    return torch.stack([directions[..., 1], -directions[..., 0]], -1)


def _grown(mask: torch.Tensor, reach: int) -> torch.Tensor:
    for _ in range(2):
        mask = F.pad(mask, (0, 0, reach, reach)).unfold(0, 2 * reach + 1, 1).any(2).T
    return mask
