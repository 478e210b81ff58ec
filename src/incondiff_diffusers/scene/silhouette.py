"""Outline a thing in a view that shows it, with the sides that the photo does not see."""

import cv2
import numpy as np

from ..base.fields import (
    channel_mean,
    dilate,
    lookup,
    pixel_grid,
    project,
    reduced,
    sample,
)
from ..geometry.bundle import relative_pose
from ..geometry.epipolar import default_intrinsics
from ..geometry.following import Sighting, colours_at, drawn
from ..geometry.palette import odds, palette
from .cut import cut

_SIDE = 72
"""The side, in cells, of a square with the thing's area. More follows its outline closer, and is slower."""
_ROOM = 0.6
"""How far around the thing a view is looked at, in such sides; twice as far if only its colours were found."""
_LIKELY, _POSSIBLE = 0.7, 2.0
"""A thing is likely, and may well be, this many times as deep as it is half wide."""
_FADES = 7, 1.5
"""The cells beyond that over which the log odds of belonging to it fall by 1: half matched, and wholly."""
_FADE_BY_COLOURS = 30
"""The same where only its colours were found."""
_MOST_ODDS, _ODDS_COST = 3, 0.08
"""The most that a colour proves, in log odds, and their cost in the cut. A lower cost gives rounder outlines."""
_EDGE = 12
"""The step in grey levels across which an outline costs little."""


def silhouette(sighting: Sighting) -> np.ndarray:
    """The thing in the view of a `sighting`, at its working size."""
    cutout = sighting.cutout
    source = sighting.view.source
    zoom = np.sqrt(abs(np.linalg.det(sighting.rigid[:, :2])))
    step = max(zoom * cutout.side / _SIDE, 1)
    room = _ROOM * (1 + sighting.is_by_colours) * zoom * cutout.side
    corner = sighting.positions[cutout.mask].min(0) - room
    shape = reduced((np.ptp(sighting.positions[cutout.mask], axis=0) + 2 * room)[::-1], step)
    points = (pixel_grid(shape) * step + corner).astype(np.float32)
    colours = colours_at(sighting.view, points)

    positions = (sighting.positions - corner) / step
    front = drawn(cutout.mask, positions, shape)
    half_width = _hidden_side(sighting) * zoom * cutout.depth.max() / step
    likely = _swept(front, _LIKELY * half_width)
    distance = cv2.distanceTransform((~_swept(front, _POSSIBLE * half_width)).view(np.uint8), cv2.DIST_L2, 3)

    fade = _FADE_BY_COLOURS if sighting.is_by_colours else np.interp(sighting.share, (0.5, 1), _FADES)

    sure = drawn(sighting.matched & cutout.deep, positions, shape)
    inside = palette([(cutout.rgb, cutout.deep), (colours, sure)])
    outside = palette([(cutout.rgb, cutout.ring), (colours, distance > 2 * fade)])
    chance = odds(colours, inside, outside).clip(-_MOST_ODDS, _MOST_ODDS) + likely - distance / fade
    costs = _ODDS_COST * np.stack([chance.clip(0), (-chance).clip(0)])
    edges = channel_mean(cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3))))
    visible = np.broadcast_to(0.15 / (1 + (edges / _EDGE) ** 2), (2, 2, *shape))
    free = ~front & (distance < (_MOST_ODDS + 1) * fade)
    parts = cv2.connectedComponents((cut(costs, visible, front.astype(int), free) == 1).view(np.uint8))[1]
    thing = front | dilate(np.isin(parts, parts[front]) & ~front, 1)
    in_cells = ((pixel_grid(source.shape) - corner) / step).astype(np.float32)
    return (sample(thing.astype(np.float32), in_cells) > 0.4) & lookup(np.ones_like(thing), in_cells)


def _swept(mask: np.ndarray, way: np.ndarray) -> np.ndarray:
    """All that a `mask` covers while it moves by this `way` (x, y)."""
    reach = int(np.abs(way).max()) + 1
    path = np.zeros((2 * reach + 1,) * 2, np.uint8)
    cv2.line(path, (reach, reach), (reach - round(way[0]), reach - round(way[1])), (1,))
    return cv2.dilate(mask.view(np.uint8), path) > 0


def _hidden_side(sighting: Sighting) -> np.ndarray:
    """(x, y): how far the view sees a point move for each pixel that it lies deeper along the photo's line of sight."""
    cutout = sighting.cutout
    view = sighting.view
    if view.is_same_spot or not sighting.matched.any():
        return np.zeros(2)
    every = 1 + int(sighting.matched.sum()) // 150
    some = np.s_[::24, ::24]
    supported = (view.main.support * view.main.visible)[some] > 0.3
    ours = np.r_[cutout.points[sighting.matched][::every], pixel_grid(cutout.photo.shape)[some][supported]]
    theirs = np.r_[sighting.positions[sighting.matched][::every], view.main.positions[some][supported]]
    rays = project(ours, np.linalg.inv(default_intrinsics(cutout.photo.shape)))
    view_rays = project(theirs, np.linalg.inv(default_intrinsics(view.source.shape)))
    pose = relative_pose(rays, view_rays, 1 / max(view.source.shape))
    if pose is None:
        return np.zeros(2)
    on_thing = len(ours) - supported.sum()
    sight = pose[0] @ np.r_[rays[:on_thing].mean(0), 1]
    return (sight[:2] - view_rays[:on_thing].mean(0) * sight[2]).clip(-1, 1)
