"""Carry parallax from the matched pixels across the hole, with planes."""

import cv2
import numpy as np
from scipy.linalg.lapack import dptsv

from ..base.fields import bin_points, lookup, pixel_grid, project, reduced, rescale, resize, sample, spread
from .lines import depth_along_edges
from .stereo import Correspondences
from .view import View

_LAYERED_CELL, _SMOOTH_CELL = 3, 6  # Pixels. Larger cells are faster, and place depth edges less precisely.
_SMOOTH_LINK = 0.9  # The stiffness between the cells of the smooth surface. More averages depth over a wider area.
_COLOUR_LINK, _COLOUR_STEP = 300, 3.5  # The stiffness within one colour, and the Lab difference that weakens it.
_TEXTURE_LINK, _TEXTURE_STEP = 0.5, 25  # The stiffness and difference for one texture. More carries depth over edges.
_CUT_SLOPE = 0.6  # Parallax between cells that cuts their link. Less turns slanted ground into steps.
_SHARP_STEP = 8  # Parallax between cells that stays a step when enlarged. More smears depth edges.
_RIDGE = 0.8  # In cells squared. It flattens a plane that rests on a single spot, and more flattens true slopes.
_PASSES = 0.85, 0.15  # The share of the stiffness in each pass over rows and columns. Fewer leave streaks.


def smooth_surface(image: View, matches: Correspondences) -> np.ndarray:
    """Parallax (H, W) without depth edges: right on open ground, where edges in the picture are only paint."""
    cells = reduced(image.shape, _SMOOTH_CELL)
    values, weight = bin_points(rescale(matches.points, image.shape, cells), matches.parallax(), matches.weight, cells)
    across, down = (np.full(np.subtract(cells, less), _SMOOTH_LINK) for less in ((0, 1), (1, 0)))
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
    cells = reduced((image.shape[0] + 2 * margin, image.shape[1] + 2 * margin), _LAYERED_CELL)
    canvas = pixel_grid((cells[0] * _LAYERED_CELL, cells[1] * _LAYERED_CELL)) - margin
    source = project(canvas, geometry.plane)

    picture, seen = sample(view.rgb, source), lookup(view.known, source)
    colours = cv2.cvtColor(resize(picture, cells), cv2.COLOR_RGB2Lab) * np.array([1, 2, 2], np.float32)
    across, down = (_stiffness(np.linalg.norm(np.diff(colours, axis=axis), axis=2)) for axis in (1, 0))
    values, weight = bin_points(rescale(rectified + margin, canvas.shape, cells), parallax, matches.weight, cells)
    values, weight = depth_along_edges(values, weight, picture, seen)
    coarse = _fit_planes(values, weight, across, down)
    # Where that fit is steep there is a depth edge. Cutting the links there turns the ramp into a step.
    for links, axis in ((across, 1), (down, 0)):
        links /= (1 + (np.diff(coarse, axis=axis) / _CUT_SLOPE) ** 2) ** 2
    coarse = cv2.medianBlur(_fit_planes(values, weight, across, down), 3)
    start = canvas[seen]
    end = geometry.shift(start, _enlarge_with_steps(coarse, canvas.shape, _SHARP_STEP)[seen])

    x, y = np.round(end).astype(int).T
    inside = (x >= 0) & (y >= 0) & (x < image.shape[1]) & (y < image.shape[0])
    nearest = np.full(image.shape, -1e4, np.float32)
    np.maximum.at(nearest.ravel(), (y * image.shape[1] + x)[inside], -geometry.parallax(end, start)[0][inside])
    closed = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # Stretching leaves cracks.
    visible = closed > -1e4
    return -spread(closed, visible), visible


def _stiffness(step: np.ndarray) -> np.ndarray:
    """Cells of one colour are tied firmly, those of one texture loosely, and those across a strong edge hardly."""
    return _COLOUR_LINK * np.exp(-step / _COLOUR_STEP) + _TEXTURE_LINK / (1 + (step / _TEXTURE_STEP) ** 4)


def _enlarge_with_steps(field: np.ndarray, shape: tuple[int, ...], step: float) -> np.ndarray:
    """Enlarge smoothly, but keep differences of more than `step` as edges."""
    size = shape[1], shape[0]
    steep = cv2.morphologyEx(field, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > step
    edges, stepped = (cv2.resize(x, size, interpolation=cv2.INTER_NEAREST_EXACT) for x in (steep.view(np.uint8), field))
    return np.where(edges > 0, stepped, cv2.resize(field, size))


def _fit_planes(values: np.ndarray, weight: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """At each cell, the plane that best fits the weighted values to which the links connect it."""
    y, x = np.indices(values.shape, np.float64)
    terms = np.stack([np.ones_like(x), x, y, values, x * x, x * y, y * y, x * values, y * values])
    moments = _diffuse(terms * weight, across, down)
    mx, my, mean, xx, xy, yy, xv, yv = moments[1:] / (moments[0] + 1e-300)
    xx, xy, yy, xv, yv = xx - mx * mx + _RIDGE, xy - mx * my, yy - my * my + _RIDGE, xv - mx * mean, yv - my * mean
    fit = mean + ((yy * xv - xy * yv) * (x - mx) + (xx * yv - xy * xv) * (y - my)) / (xx * yy - xy * xy)
    return fit.astype(np.float32)


def _diffuse(values: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Smooth (C, H, W) along links of the given stiffness, solving rows and columns in turn."""
    for share in _PASSES:
        for stiffness in (across, down.T):
            links = np.pad(share * stiffness.astype(np.float64), ((0, 0), (0, 1))).ravel()
            columns = values.reshape(len(values), -1).T
            solved = dptsv(1 + links + np.roll(links, 1), -links[:-1], columns, overwrite_b=True)[2]
            values = np.ascontiguousarray(solved.T.reshape(values.shape).transpose(0, 2, 1))
    return values
