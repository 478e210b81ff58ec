"""A view laid roughly over an image: enough to tell what it sees, at a small part of the cost of aligning it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..base.fields import dilate, interpolate, length, lookup, pixel_grid, project, sample
from ..geometry.alignment import align
from ..geometry.epipolar import fit_epipolar
from ..geometry.keypoints import Keypoints, detect, match_keypoints
from ..geometry.sparse import MIN_INLIERS
from ..geometry.view import View

_SKETCH_PIXELS = 400 * 300


class Sketch:
    """A photo's keypoints and a small copy of it. `unknown` marks what it does not show."""

    def __init__(self, rgb: np.ndarray, unknown: np.ndarray | None = None) -> None:
        view = View(rgb, unknown, _SKETCH_PIXELS)
        self.rgb, self.grey, self.known, self.shape = view.rgb, view.grey, view.known, view.shape
        self.zoom = len(rgb) / len(view.rgb)
        self._keypoints: Keypoints | None = None

    def keypoints(self) -> Keypoints:
        """They are detected at the first call, which may come from a worker thread."""
        if self._keypoints is None:
            self._keypoints = detect(self.grey, self.known)
        return self._keypoints


@dataclass(frozen=True)
class Overlay:
    image: Sketch
    positions: np.ndarray
    """(H, W, 2): where the view has the background of each pixel of the image."""
    grey: np.ndarray
    """The view, read at these positions."""
    seen: np.ndarray
    points: np.ndarray
    """(N, 2): the matches in the image."""
    parallax: float
    """How far, in pixels, parts of the background lie off its mean plane."""


def overlay(image: Sketch, view: Sketch, hole: np.ndarray, thorough: bool = False) -> Overlay | None:
    """Match around `hole`, which is at the sketch's size. `thorough` tries all that the pipeline would."""
    if thorough:
        (dense,) = align(View(image.rgb, hole | ~image.known), [View(view.rgb, ~view.known)])
        if dense is None:
            return None
        every = 1 + len(dense.points) // 1000
        plane, p, q = dense.geometry.plane, dense.points[::every], dense.view_points[::every]
    else:
        p, q = match_keypoints(image.keypoints(), view.keypoints())
        if len(p) < MIN_INLIERS:
            return None
        outside = ~lookup(dilate(hole, 1), p[None])[0]
        fitted = fit_epipolar(p[outside], q[outside], image.shape, view.shape)
        if fitted is None or fitted[1].sum() < MIN_INLIERS:
            return None
        plane, p, q = fitted[0].plane, p[outside][fitted[1]], q[outside][fitted[1]]
    if len(p) < MIN_INLIERS:
        return None
    offsets = np.median((project(q, np.linalg.inv(plane)) - p)[KDTree(p).query(p, 7)[1]], 1)
    shift = np.dstack([interpolate(p, offsets[:, axis], image.shape) for axis in (0, 1)])
    positions = project(pixel_grid(image.shape) + shift, plane)
    parallax = float(np.quantile(length(offsets), 0.9))
    return Overlay(image, positions, sample(view.grey, positions), lookup(view.known, positions), p, parallax)
