"""Carry parallax from the matched pixels across the hole, with planes."""

import cv2
import numpy as np
from scipy.linalg.lapack import dptsv

from ..base.fields import (
    bin_points,
    length,
    lookup,
    nearest_pixels,
    pixel_grid,
    project,
    reduced,
    rescale,
    resize,
    sample,
    spread,
)
from .lines import segments_through
from .stereo import Correspondences
from .view import View

_CELL = 3
_ASIDE = 1.5
"""Depth is read this many cells beside an edge. Nearer, matches mix its two sides."""
_MATCHED, _EDGE_WEIGHT = 0.2, 2
"""The share of an edge that must be matched to give the rest its depth, and what that counts for in each cell."""


def smooth_surface(image: View, matches: Correspondences) -> np.ndarray:
    """Parallax (H, W) without depth edges: right on open ground, where edges in the picture are only paint."""
    cells = reduced(image.shape, 6)
    values, weight = bin_points(rescale(matches.points, image.shape, cells), matches.parallax(), matches.weight, cells)
    across, down = np.full((cells[0], cells[1] - 1), 0.9), np.full((cells[0] - 1, cells[1]), 0.9)
    return resize(_fit_planes(values, weight, across, down), image.shape)


def layered_surface(image: View, view: View, matches: Correspondences) -> tuple[np.ndarray, np.ndarray]:
    """Parallax (H, W) with depth edges, and which pixels the view really sees.

    The image has no edges inside its hole, but the view has. So the surface is completed in the rectified view, then
    moved into the image, where near surfaces cover far ones and leave gaps that the view could not see.
    """
    geometry = matches.geometry
    rectified = geometry.rectify(matches.view_points)
    parallax = geometry.parallax(rectified, matches.points)[0]
    margin = int(np.clip(np.percentile(np.abs(parallax), 99) + 8, 8, 128))
    cells = reduced((image.shape[0] + 2 * margin, image.shape[1] + 2 * margin), _CELL)
    canvas = pixel_grid((cells[0] * _CELL, cells[1] * _CELL)) - margin
    source = project(canvas, geometry.plane)

    picture, seen = sample(view.rgb, source), lookup(view.known, source)
    colours = cv2.cvtColor(resize(picture, cells), cv2.COLOR_RGB2Lab) * np.array([1, 2, 2], np.float32)
    # Cells of one colour are tied firmly, those of one texture loosely, and those across a strong edge hardly at all.
    steps = (np.linalg.norm(np.diff(colours, axis=axis), axis=2) for axis in (1, 0))
    across, down = (300 * np.exp(-step / 3.5) + 0.5 / (1 + (step / 25) ** 4) for step in steps)
    values, weight = bin_points(rescale(rectified + margin, canvas.shape, cells), parallax, matches.weight, cells)
    segments = segments_through(view, geometry.plane @ [[1, 0, -margin], [0, 1, -margin], [0, 0, 1]], seen.shape)
    values, weight = _along_edges(values, weight, rescale(segments, canvas.shape, cells))
    coarse = _fit_planes(values, weight, across, down)
    # Where that fit is steep there is a depth edge. Cutting the links there turns the ramp into a step.
    across, down = (links / (1 + (np.diff(coarse, axis=a) / 0.6) ** 2) ** 2 for links, a in ((across, 1), (down, 0)))
    coarse = cv2.medianBlur(_fit_planes(values, weight, across, down), 3)
    start = canvas[seen]
    end = geometry.shift(start, resize(coarse, canvas.shape)[seen])

    x, y = np.round(end).astype(int).T
    inside = (x >= 0) & (y >= 0) & (x < image.shape[1]) & (y < image.shape[0])
    nearest = np.full(image.shape, -1e4, np.float32)
    np.maximum.at(nearest.ravel(), (y * image.shape[1] + x)[inside], -geometry.parallax(end, start)[0][inside])
    closed = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # Stretching leaves cracks.
    visible = closed > -1e4
    return -spread(closed, visible), visible


def _along_edges(values: np.ndarray, weight: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Parallax is linear along a straight edge, so one that is matched in part carries it on into the hole."""
    if not len(ends):
        return values, weight
    span = ends[:, 1:] - ends[:, :1]
    aside = span[..., ::-1] * np.array([-_ASIDE, _ASIDE], np.float32) / length(span)[..., None]
    ends = np.concatenate([ends - aside, ends + aside])  # It may be a depth edge, so each side has its own line.
    t = np.linspace(0, 1, 48, dtype=np.float32)
    points = ends[:, :1] + t[:, None] * (ends[:, 1:] - ends[:, :1])
    at = nearest_pixels(points.reshape(-1, 2), values.shape)
    own, given = values[at].reshape(-1, len(t)), np.minimum(3 * weight[at], 1).reshape(-1, len(t)) + 1e-6
    trust = given
    for _ in range(3):
        share = trust / trust.sum(1, keepdims=True)
        middle, mean = ((share * x).sum(1, keepdims=True) for x in (t, own))
        rise, run = ((share * (t - middle) * x).sum(1, keepdims=True) for x in (own, t))
        line = mean + rise / (run + 1e-3) * (t - middle)
        trust = given / (1 + ((own - line) / 0.5) ** 2)
    fits = (trust.mean(1) > _MATCHED) & (trust.sum(1) > 0.7 * given.sum(1))
    more = _EDGE_WEIGHT * (fits[:, None] * (1 - given) * length(ends[:, 1:] - ends[:, :1]) / len(t)).clip(0).ravel()
    added, extra = bin_points(points.reshape(-1, 2), line.ravel(), more, values.shape)
    return (values * weight + added * extra) / (weight + extra + 1e-9), weight + extra


def _fit_planes(values: np.ndarray, weight: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """At each cell, the plane that best fits the weighted values to which the links connect it."""
    y, x = np.indices(values.shape, np.float64)
    terms = np.stack([np.ones_like(x), x, y, values, x * x, x * y, y * y, x * values, y * values])
    moments = _diffuse(terms * weight, across, down)
    mx, my, mean, xx, xy, yy, xv, yv = moments[1:] / (moments[0] + 1e-300)
    ridge = 0.8  # In cells squared; it flattens a plane that rests on a single spot.
    xx, xy, yy, xv, yv = xx - mx * mx + ridge, xy - mx * my, yy - my * my + ridge, xv - mx * mean, yv - my * mean
    fit = mean + ((yy * xv - xy * yv) * (x - mx) + (xx * yv - xy * xv) * (y - my)) / (xx * yy - xy * xy)
    return fit.astype(np.float32)


def _diffuse(values: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Smooth (C, H, W) along links of the given stiffness, solving rows and columns in turn."""
    for share in (0.85, 0.15):
        for stiffness in (across, down.T):
            links = np.pad(share * stiffness.astype(np.float64), ((0, 0), (0, 1))).ravel()
            columns = values.reshape(len(values), -1).T
            solved = dptsv(1 + links + np.roll(links, 1), -links[:-1], columns, overwrite_b=True)[2]
            values = np.ascontiguousarray(solved.T.reshape(values.shape).transpose(0, 2, 1))
    return values
