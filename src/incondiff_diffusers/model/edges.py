"""Straight edges that run into a hole and come out on its other side.

The layout takes the colours of their two sides. Patches on one are copied along it, and no patch is copied across it.
Points are (y, x) in pixels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from .maps import CELL, spread

GAP = 4
"""An edge starts this many pixels outside the hole."""
_READ_LENGTH = 18
"""The pixels of each end from which its colours are taken."""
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
        return turned(self.directions)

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
        onward = ((self.lengths[nearest] - along + GAP) / step).ceil() + further
        back = ((along + GAP) / step).ceil() + further
        shifts = step * torch.cat([onward, -back], 1)[..., None] * self.directions[nearest]
        return shifts.round().long(), nearness.gather(1, nearest)


def carried(edges: Edges, cells: torch.Tensor, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Carry the values of `cells` (C, h, w) along the edges, and from there over the rest of what is not `known`.

    Returns the change to the cells, which hold a smooth fill, and the band (1, h, w) along the edges.
    """
    points = _cell_middles(cells)
    distances = edges.across(points)
    nearness = edges.beside(points) * ((_BAND - distances.abs()) / 2 + 0.5).clamp(0, 1)
    nearest = (nearness * (1 - distances.abs() / (4 * _BAND))).argmax(2, keepdim=True)

    offsets = torch.arange(-_BAND - 1, _BAND + 2, device=cells.device)
    outward = torch.linspace(0, _READ_LENGTH, 5, device=cells.device)
    along = torch.stack([-outward.expand(len(edges.lengths), -1), edges.lengths[:, None] + outward], 1)
    places = edges.starts[:, None, None] + along[..., None] * edges.directions[:, None, None]
    places = places[:, :, :, None] + offsets[:, None] * edges.normals[:, None, None, None]
    read = read_at(torch.cat([cells * known, known]), (places + 0.5) / CELL - 0.5).sum(2)  # (E, ends, offsets, C + 1)

    offset = (distances.gather(2, nearest)[..., 0].round().long() + _BAND + 1).clamp(0, len(offsets) - 1)
    way = (edges.along(points) / edges.lengths).gather(2, nearest).clamp(0.02, 0.98)
    mixed = torch.lerp(read[nearest[..., 0], 0, offset], read[nearest[..., 0], 1, offset], way).movedim(-1, 0)
    weight = nearness.gather(2, nearest).movedim(-1, 0) * (4 * mixed[-1:]).clamp(max=1) * (1 - known)
    change = (mixed[:-1] / (mixed[-1:] + 1e-6) - cells) * weight / (weight + known + 1e-6)
    return spread(change[None], (weight + known)[None])[0], weight


def read_at(maps: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """(..., C): the values of `maps` (C, H, W) at `points` (..., 2), and 0 outside."""
    height, width = maps.shape[1:]
    grid = torch.stack([(2 * points[..., 1] + 1) / width - 1, (2 * points[..., 0] + 1) / height - 1], -1)
    values = F.grid_sample(maps[None], grid.reshape(1, 1, -1, 2), align_corners=False)
    return values[0, :, 0].T.unflatten(0, points.shape[:-1])


def _cell_middles(cells: torch.Tensor) -> torch.Tensor:
    rows, columns = (CELL * (torch.arange(side, device=cells.device) + 0.5) - 0.5 for side in cells.shape[1:])
    return torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1)


def turned(directions: torch.Tensor) -> torch.Tensor:
    return torch.stack([directions[..., 1], -directions[..., 0]], -1)
