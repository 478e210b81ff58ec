"""From matches to layers: the simplest warp of a view that its matches support."""

import cv2
import numpy as np

from ..base.fields import (
    bin_points,
    blur,
    dilate,
    erode,
    local_mean,
    lookup,
    pixel_grid,
    reduced,
    rescale,
    resize,
    sample,
)
from .ground import with_ground
from .layers import SMOOTH_TRUST, AlignedView, Layer, colour_transfer, warp_layer
from .lines import straightened
from .planes import with_planes
from .stereo import Correspondences
from .surface import layered_surface, smooth_surface
from .view import View

_MIN_TRUST = 0.1  # What is left where a surface is hidden or unmatched. At 0, a near guess loses to invention.
_RESIDUAL_CELL, _RESIDUAL_SIGMA = 8, 4  # In pixels and in cells. Less follows the matches' noise, and bends edges.
_FULL_WEIGHT = 32  # The weight of matches from which a cell counts as fully matched.
_SUPPORT_SIGMAS = 1.5, 3.9  # In cells. More trusts a view farther from its matches.


def warp_view(image: View, view: View, matches: Correspondences) -> AlignedView:
    """The view warped by a surface with depth edges, and by one without. Where they agree, both are likely right."""
    if matches.is_same_spot:
        transfer = colour_transfer(image, view, matches)
        everywhere = np.ones(image.shape, np.float32)
        positions = matches.geometry.locate(0 * everywhere, _distortion(matches, 0, image.shape)[0])
        layer = warp_layer(image, view, positions, transfer, [everywhere] * 3)
        return AlignedView([layer], is_same_spot=True, geometry=matches.geometry)

    matches = with_ground(image, view, matches)
    transfer = colour_transfer(image, view, matches)
    measured = image.known | np.isfinite(matches.motion(image.shape)[..., 0])
    matches = with_planes(image, view, matches)
    correction, density = _distortion(matches, matches.parallax(), image.shape)
    support = resize(np.sqrt(np.mean([blur(density, sigma) for sigma in _SUPPORT_SIGMAS], 0)), image.shape)
    layered, visible = layered_surface(image, view, matches)
    warps = [matches.geometry.locate(parallax, correction) for parallax in (layered, smooth_surface(image, matches))]

    def layer_at(positions: np.ndarray, weight: float) -> Layer:
        sees = blur((visible & lookup(erode(view.known, 1), positions)).astype(np.float32), 1)
        prior = weight * (_MIN_TRUST + (1 - _MIN_TRUST) * sees) * (_MIN_TRUST + (1 - _MIN_TRUST) * support)
        return warp_layer(image, view, positions, transfer, (prior, support, sees))

    first, second = straightened(image, view, warps, dilate(measured, 1))
    layers = [layer_at(first, 1.0), layer_at(second, SMOOTH_TRUST)]
    return AlignedView(layers, is_same_spot=False, geometry=matches.geometry)


def sample_positions(positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A field of positions at `points`. OpenCV rounds those to 1/32 px, so the field's mean slope is kept apart.

    Beyond its border the field goes on at that slope.
    """
    height, width = positions.shape[:2]
    across = (positions[:, -1] - positions[:, 0]).mean(0) / max(width - 1, 1)
    slope = np.stack([across, (positions[-1] - positions[0]).mean(0) / max(height - 1, 1)], 1)
    return sample(positions - cv2.transform(pixel_grid(positions.shape), slope), points) + cv2.transform(points, slope)


def _distortion(
    matches: Correspondences, parallax: np.ndarray | float, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """A smooth field (H, W, 2) of what lens distortion and a rolling shutter add to the `parallax` of the matches.

    The second result says how densely each cell is matched, from 0 to 1.
    """
    geometry = matches.geometry
    cells = reduced(shape, _RESIDUAL_CELL)
    in_cells = rescale(matches.points, shape, cells)
    residuals = geometry.rectify(matches.view_points) - geometry.shift(matches.points, np.asarray(parallax, np.float32))
    (across, count), (down, _) = (bin_points(in_cells, residual, matches.weight, cells) for residual in residuals.T)
    density = np.minimum(count / _FULL_WEIGHT, 1)
    return resize(local_mean(np.dstack([across, down]), density, _RESIDUAL_SIGMA, damping=0.01), shape), density
