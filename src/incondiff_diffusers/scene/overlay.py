"""A view laid roughly over an image: enough to tell what it sees, at a small part of the cost of aligning it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from ..base.fields import dilate, grey, interpolate, lookup, nearest_pixels, pixel_grid, project, sample, sharpness
from ..geometry.alignment import Matcher, align
from ..geometry.epipolar import Epipolar
from ..geometry.keypoints import Keypoints, Matches, detect, match_keypoints
from ..geometry.layers import AlignedView, colour_transfer, warp_layer
from ..geometry.sparse import MIN_INLIERS, verified
from ..geometry.stereo import Correspondences
from ..geometry.view import View

_SKETCH_PIXELS = 400 * 300


class Sketch:
    """A photo's keypoints and a small copy of it. `unknown` marks what it does not show."""

    def __init__(self, rgb: np.ndarray, unknown: np.ndarray | None = None) -> None:
        view = View(rgb, unknown, _SKETCH_PIXELS)
        self.rgb = view.rgb
        self.grey = view.grey
        self.known = view.known
        self.shape = view.shape
        self.zoom = len(rgb) / len(view.rgb)
        self.sharpness = sharpness(self.grey)
        self._keypoints: Keypoints | None = None

    def keypoints(self) -> Keypoints:
        """They are detected at the first call, which may come from a worker thread."""
        if self._keypoints is None:
            self._keypoints = detect(self.grey, self.known)
        return self._keypoints

    def matches(self, view: "Sketch") -> Matches:
        return match_keypoints(self.keypoints(), view.keypoints())


@dataclass(frozen=True)
class Overlay:
    image: Sketch
    positions: np.ndarray
    """(H, W, 2): where the view has the background of each pixel of the image."""
    rgb: np.ndarray
    """The view, read at these positions."""
    seen: np.ndarray
    points: np.ndarray
    """(N, 2): the matches in the image."""
    geometry: Epipolar
    view: Sketch

    @cached_property
    def grey(self) -> np.ndarray:
        return grey(self.rgb)

    def as_aligned(self) -> AlignedView:
        """The overlay as a rough alignment, in which a thing can be sought."""
        image, view = (View(sketch.rgb, ~sketch.known) for sketch in (self.image, self.view))
        ends = self.points, self.positions[nearest_pixels(self.points, image.shape)]
        transfer = colour_transfer(image, view, Correspondences(self.geometry, *ends, np.ones(len(self.points))))
        layer = warp_layer(image, view, self.positions, transfer, [np.ones(image.shape, np.float32)] * 3)
        return AlignedView([layer, layer], is_same_spot=False, geometry=self.geometry)


def overlay(
    image: Sketch, view: Sketch, hole: np.ndarray, matches: Matches | None, matcher: Matcher | None = None
) -> Overlay | None:
    """Fit the `matches` around a `hole` of the sketch's size. Without any, try all that the pipeline would."""
    if matches is None:
        (found,) = align(View(image.rgb, hole | ~image.known), [View(view.rgb, ~view.known)], matcher)
    else:
        outside = ~dilate(hole, 1)[nearest_pixels(matches[0], hole.shape)]
        found = verified(image.shape, view.shape, (matches[0][outside], matches[1][outside]))
    if found is None or len(found.points) < MIN_INLIERS:
        return None
    found = found.only(np.arange(0, len(found.points), 1 + len(found.points) // 1000))
    points = found.points
    offsets = found.geometry.rectify(found.view_points) - points
    offsets = np.median(offsets[KDTree(points).query(points, 7)[1]], 1)
    shift = np.dstack([interpolate(points, offsets[:, axis], image.shape) for axis in (0, 1)])
    positions = project(pixel_grid(image.shape) + shift, found.geometry.plane)
    return Overlay(
        image, positions, sample(view.rgb, positions), lookup(view.known, positions), points, found.geometry, view
    )
