"""Decide how far `extend` widens a photo's frame: as far as asked, or as far as its views saw."""

import warnings
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ..base.fields import lookup, nearest_pixels, pixel_grid, project, touched
from ..base.warnings import UnextendedWarning
from ..geometry.threads import for_each
from ..images import Photo
from ..images.border import Border, Extend, read_extend
from ..images.canvas import within_panorama
from ..scene import Frame
from ..scene.overlay import Sketch, overlay

_CELLS = 40
"""The steps along a side of the photo in which "auto" widens it, by at most that side's length each way."""
_UNSEEN_COST = 9
"""The seen cells that make up for one that no view saw. Fewer give a larger frame, with more of it invented."""
_SOUGHT = 4
"""For "auto", views are chosen for a border of the photo's sides over this. A wider one leaves less to match."""


def planned_border(extend: Extend, photo: Photo) -> Border:
    """The border for which views are chosen. That of "auto" is only known once they are."""
    if extend == "auto":
        return Border(*(side // _SOUGHT for side in 2 * photo.size))
    return border_for(extend, photo, np.zeros(photo.size[::-1], bool), [])


def border_for(extend: Extend, photo: Photo, hole: np.ndarray, views: Sequence[Frame]) -> Border:
    """Return the border that `extend` stands for. Nothing in the `hole` is read."""
    if isinstance(extend, Border):
        return extend
    if isinstance(extend, float):
        return Border.for_ratio(photo.size, extend)
    image = Frame.of(photo).without(hole).sketch
    hidden = touched(hole, image.shape)
    seen = for_each(lambda view: _seen_by(view.sketch, image, hidden), views)
    sides = _largest_frame(np.any([*seen.values()], 0)) * np.tile(photo.size, 2) // _CELLS
    return within_panorama(photo, Border(*sides.tolist()))


def warn_of_unextended(extend: Any, borders: list[Border]) -> None:
    for number, border in enumerate(borders, 1):
        if not any(border) and read_extend(extend) == "auto":
            subject = f"image {number}" if len(borders) > 1 else "the image"
            warnings.warn(f"No view saw a whole strip beyond {subject}, so it was not extended.", UnextendedWarning, 5)


def _seen_by(view: Sketch, image: Sketch, hole: np.ndarray) -> np.ndarray:
    """Return the cells that a `view` sees in three by three frames around the `image`, if the scene is one plane."""
    cells = pixel_grid((3 * _CELLS, 3 * _CELLS))
    laid = overlay(image, view, hole, image.matches(view)) or overlay(image, view, hole, None)
    plane = None
    if laid is not None:
        plane = cv2.findHomography(laid.points, laid.positions[nearest_pixels(laid.points, image.shape)])[0]
    if laid is None or plane is None:
        return np.zeros(cells.shape[:2], bool)
    points = (((cells + 0.5) / _CELLS - 1) * image.shape[::-1] - 0.5).astype(np.float32)
    is_ahead = (points @ plane[2, :2] + plane[2, 2]) * (laid.points.mean(0) @ plane[2, :2] + plane[2, 2]) > 0
    return is_ahead & lookup(view.known, project(points, plane))


def _largest_frame(seen: np.ndarray) -> np.ndarray:
    """Return the number of cells to add on the left, top, right and bottom, so that each strip is nearly all `seen`."""
    worth = np.where(seen, 1.0, -_UNSEEN_COST)
    worth[_CELLS:-_CELLS, _CELLS:-_CELLS] = 0
    sums = cv2.integral(worth).astype(np.int32)
    starts = np.arange(_CELLS, -1, -1)
    ends = np.arange(2 * _CELLS, 3 * _CELLS + 1)
    left, top, right, bottom = np.ix_(starts, starts, ends, ends)
    frames = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.array(np.unravel_index(frames.argmax(), frames.shape))
