"""The parts of a picture that a guided denoiser has to see: the holes and their surroundings."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch

from ..geometry.fields import reduced, touched
from ..model.conditions import Conditions

MARGIN = 48
"""Pixels around a hole that its tile also holds."""
_SMALLEST_SIDE = 128  # That of the smallest training crops.
_MOST_TILES = 24


@dataclass(frozen=True)
class Tiles:
    """Windows (top, left, bottom, right) of one size on the patch grid, which the denoiser takes as a batch."""

    windows: list[list[int]]
    kept: list[list[int]]
    """For each window, the part of the picture that is taken from it: its holes and one patch around them."""

    def cut(self, picture: torch.Tensor) -> torch.Tensor:
        """(1, ..., H, W) to (tiles, ..., h, w)."""
        return torch.cat([picture[..., top:bottom, left:right] for top, left, bottom, right in self.windows])

    def cut_conditions(self, conditions: Conditions) -> Conditions:
        layers = None if conditions.layers is None else self.cut(conditions.layers)
        return conditions._replace(image=self.cut(conditions.image), hole=self.cut(conditions.hole), layers=layers)

    def paste(self, tiles: torch.Tensor, picture: torch.Tensor) -> torch.Tensor:
        """Write (tiles, ..., h, w) into `picture` (1, ..., H, W), and return it."""
        for tile, (y, x, _, _), (top, left, bottom, right) in zip(tiles, self.windows, self.kept, strict=True):
            picture[0, ..., top:bottom, left:right] = tile[..., top - y : bottom - y, left - x : right - x]
        return picture


def plan_tiles(hole: np.ndarray, patch: int) -> Tiles | None:
    """The tiles with the least area for `hole` (H, W), or None if they would be no less than the whole picture."""
    padded = np.pad(hole, [(0, -side % patch) for side in hole.shape])
    cells = touched(padded, reduced(padded.shape, patch))
    limit, margin = np.array(cells.shape), -(-MARGIN // patch)
    stats = cv2.connectedComponentsWithStats(cells.astype(np.uint8))[2][1:]
    boxes = np.c_[stats[:, 1::-1], stats[:, 1::-1] + stats[:, 3:1:-1]]
    if len(boxes) > _MOST_TILES:
        boxes = np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)][None]

    def grown(boxes: np.ndarray, by: int) -> np.ndarray:
        return np.c_[np.maximum(boxes[:, :2] - by, 0), np.minimum(boxes[:, 2:] + by, limit)]

    best, least = None, cells.size
    while len(boxes):
        wanted = grown(boxes, margin)
        size = np.maximum((wanted[:, 2:] - wanted[:, :2]).max(0), _SMALLEST_SIDE // patch).clip(max=limit)
        if (area := len(boxes) * size.prod()) < least:
            corners = ((wanted[:, :2] + wanted[:, 2:] - size) // 2).clip(0, limit - size)
            best = Tiles((patch * np.c_[corners, corners + size]).tolist(), (patch * grown(boxes, 1)).tolist())
            least = area
        boxes = _merge_closest(boxes)
    return best


def _merge_closest(boxes: np.ndarray) -> np.ndarray:
    """One box fewer: the two that fit into the smallest box become it."""
    if len(boxes) == 1:
        return boxes[:0]
    a, b = np.triu_indices(len(boxes), 1)
    unions = np.c_[np.minimum(boxes[a, :2], boxes[b, :2]), np.maximum(boxes[a, 2:], boxes[b, 2:])]
    pair = (unions[:, 2:] - unions[:, :2]).sum(1).argmin()
    return np.r_[np.delete(boxes, [a[pair], b[pair]], 0), unions[pair, None]]
