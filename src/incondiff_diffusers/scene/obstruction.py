"""Find a fence, a grille or cables by their parallax, with the views aligned on the scene behind them.

Against a plain background, dense matching follows the fence, which then seems to stand still. So the judge also sees
the views laid over the photo by whole planes. They are then aligned again without what it marked most clearly.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..base.fields import (
    correlation,
    dilate,
    grey,
    length,
    lookup,
    nearest_pixels,
    pixel_grid,
    project,
    rescale,
    resize,
    sample,
)
from ..geometry import Guide, View
from ..geometry.sparse import MIN_INLIERS
from ..geometry.stereo import MIN_CORRELATION, WINDOW
from ..geometry.view import working_shape
from .comparison import Picture
from .judging import JUDGED_PIXELS, LIKELY, SURE, Chances, judge

if TYPE_CHECKING:
    from .scene import Aligned, Scene

_ON_PLANE = 2.0
"""The working pixels by which a match may miss a plane. More joins a fence and its background into one."""


class Sighting(NamedTuple):
    """What the judge makes of one way of laying the views over the photo."""

    chances: Chances
    in_views: dict[int, np.ndarray]
    """For each view that matched, by its place in the scene: a mask of its obstructions, at its own size."""

    @property
    def clarity(self) -> float:
        """The share of its marks that the judge is sure of. Views that are out of line make it mark faintly."""
        chance = self.chances.obstruction[0]
        return float((chance > SURE).mean() / ((chance > 0.1).mean() + 0.01))


def see_through(scene: "Scene") -> Sighting:
    """Judge a `scene` with its views aligned on what is behind any obstruction."""
    aligned = scene.aligned(np.zeros(scene.shape, bool))
    if not aligned.guide.views:
        return _sight(scene, aligned, [])
    grid = pixel_grid(aligned.guide.image.shape)
    flat = ([project(grid, plane) for plane in planes] for planes in _planes(aligned.guide))
    sightings = [_sight(scene, aligned, warps) for warps in (_dense_warps(aligned), *flat)]
    best = max(sightings, key=lambda sighting: sighting.clarity)
    found = _enlarged(dilate(best.chances.obstruction[0] > LIKELY, 2), scene.shape)
    if not found.any():
        return sightings[0]
    aligned = without_obstructions(scene, best).aligned(found)
    if not aligned.guide.views:
        return best
    again = _sight(scene, aligned, _dense_warps(aligned))
    # A fence is there however the views lie. What is marked only because they fit poorly is not.
    confirmed = again.chances.obstruction.copy()
    confirmed[0] = np.sqrt(confirmed[0] * best.chances.obstruction[0])
    return again._replace(chances=again.chances._replace(obstruction=confirmed))


def without_obstructions(scene: "Scene", sighting: Sighting) -> "Scene":
    """The scene with each view's obstructions ignored."""
    return replace(scene, views=[view.without(sighting.in_views.get(place)) for place, view in enumerate(scene.views)])


def _dense_warps(aligned: "Aligned") -> list[np.ndarray]:
    return [view.main.positions for view in aligned.guide.views]


def _sight(scene: "Scene", aligned: "Aligned", warps: list[np.ndarray]) -> Sighting:
    """Judge the whole views, each read at the positions of its warp."""
    shape = working_shape(scene.shape, JUDGED_PIXELS)
    pictures = [Picture(resize(scene.photo.rgb, shape), np.ones(shape, bool))]
    places: dict[int, tuple[View, np.ndarray]] = {}
    for view, warp in zip(aligned.guide.views, warps, strict=True):
        number = aligned.numbers[view.source]
        whole = scene.views[number].view(JUDGED_PIXELS)
        positions = resize(rescale(warp, view.source.shape, whole.shape), shape)
        pictures.append(Picture(sample(whole.rgb, positions), lookup(whole.known, positions), view.is_same_spot))
        places[number] = whole, positions
    chances = judge(pictures)
    in_views = {}
    for (number, (whole, positions)), chance in zip(places.items(), chances.obstruction[1:], strict=True):
        found = np.zeros(whole.shape, bool)
        found[nearest_pixels(positions[chance > LIKELY], whole.shape)] = True
        in_views[number] = _enlarged(dilate(found, 1), whole.full_shape)
    return Sighting(chances, in_views)


def _enlarged(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return resize(mask.view(np.uint8) * np.uint8(255), shape) > 64


def _planes(guide: Guide) -> Iterator[list[np.ndarray]]:
    """For the two planes that hold most matches, such as a fence and what is behind it: a homography into each view."""
    image = guide.image
    some = np.s_[::4, ::4]
    points = pixel_grid(image.shape)[some]
    matched = [
        (
            correlation(image.grey, grey(view.main.rendered), image.known & (view.main.prior > 0), WINDOW)
            > MIN_CORRELATION
        )[some]
        for view in guide.views
    ]
    free = image.textured[some].copy()
    for _ in range(2):
        on_plane = free.copy()
        planes = []
        for view, is_matched in zip(guide.views, matched, strict=True):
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
