"""Long, thin holes, such as those of a fence, cables or scratches. They leave little of a picture far from a hole."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..base.fields import correlation, dilate, grey, length, opened, pixel_grid, project, touched
from .layers import AlignedView
from .sparse import MIN_INLIERS
from .stereo import MIN_CORRELATION, WINDOW
from .view import WORKING_PIXELS, View, working_shape

_WIDEST, _SHORTEST = 0.03, 0.25
"""The most width and the least length of a strand, as shares of the picture's side."""
_STRAIGHT = 0.04
"""The share of the picture's side along which a strand is about straight. More loses the bends of a chain link."""
_ON_PLANE = 2.0
"""The working pixels by which a match may miss a plane. More joins a fence and its background into one."""


def is_stranded(hole: np.ndarray) -> bool:
    """Whether a `hole` consists mostly of strands."""
    hole = touched(hole, working_shape(hole.shape, WORKING_PIXELS))
    thin = hole & ~dilate(_thick(hole), 2)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(hole.view(np.uint8))
    is_long = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) > _SHORTEST * np.sqrt(hole.size)
    return bool(2 * is_long[parts[thin]].sum() > hole.sum())


def bridged(view: View) -> View:
    """The view to match: strands count as known, with the colours of their sides. Few windows fit between them."""
    if view.known.all() or not is_stranded(~view.known):
        return view
    return View(view.rgb, _thick(~view.known), view.pixels)


def main_planes(image: View, views: Sequence[AlignedView]) -> Iterator[list[np.ndarray]]:
    """For the two planes that hold most matches, such as a fence and what is behind it: a homography into each view."""
    some = np.s_[::4, ::4]
    points = pixel_grid(image.shape)[some]
    matched = [
        (
            correlation(image.grey, grey(view.main.rendered), image.known & (view.main.prior > 0), WINDOW)
            > MIN_CORRELATION
        )[some]
        for view in views
    ]
    free = image.textured[some].copy()
    for _ in range(2 if views else 0):
        on_plane = free.copy()
        planes = []
        for view, is_matched in zip(views, matched, strict=True):
            targets = view.main.positions[some]
            used = on_plane & is_matched
            if used.sum() < MIN_INLIERS:
                return
            plane = cv2.findHomography(points[used], targets[used], cv2.USAC_MAGSAC, _ON_PLANE)[0]
            if plane is None:
                return
            on_plane &= (length(project(points, plane) - targets) < 2 * _ON_PLANE) | ~is_matched
            planes.append(plane)
        yield planes
        free &= ~on_plane


def along_strands(chance: np.ndarray) -> np.ndarray:
    """The highest mean of a `chance` (H, W) along a short line through each pixel. Gaps close, and specks fade."""
    reach = max(round(_STRAIGHT / 2 * np.sqrt(chance.size)), 2)
    best = np.zeros_like(chance)
    for angle in np.linspace(0, np.pi, 16, endpoint=False):
        line = np.zeros((2 * reach + 1,) * 2, np.float32)
        x, y = np.round(reach * np.array([np.cos(angle), np.sin(angle)])).astype(int).tolist()
        cv2.line(line, (reach - x, reach - y), (reach + x, reach + y), (1,))
        np.maximum(best, cv2.filter2D(chance, -1, line / line.sum()), out=best)
    return best


def _thick(hole: np.ndarray) -> np.ndarray:
    side = 1 + 2 * round(_WIDEST / 2 * np.sqrt(hole.size))
    return opened(hole, side, side)
