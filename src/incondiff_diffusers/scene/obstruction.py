"""Find a fence, a grille or cables by their parallax, with the views aligned on the scene behind them.

Against a plain background, dense matching follows the fence, which then seems to stand still. So the judge also sees
the views laid over the photo by whole planes. A fence is there however they lie, and what fits poorly changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..base.fields import dilate, lookup, nearest_pixels, pixel_grid, project, rescale, resize, sample
from ..geometry.strands import along_strands, main_planes
from .comparison import Picture
from .judging import JUDGED_PIXELS, LIKELY, SURE, Chances, judge

if TYPE_CHECKING:
    from .scene import Aligned, Scene

_STRAND = 0.6
"""The chance, at a pixel and along its strand, from which it is taken. Less also takes thin parts of the scene."""


class Sighting(NamedTuple):
    """What the judge sees with the views laid over the photo in one way."""

    chances: Chances
    in_views: dict[int, np.ndarray]
    """For each view that matched, by its place in the scene: a mask of its obstructions, at its own size."""

    @property
    def clarity(self) -> float:
        """The share of its marks that the judge is sure of. Views that are out of line make it mark faintly."""
        chance = self.chances.obstruction
        return float((chance > SURE).mean() / ((chance > 1 - SURE).mean() + 0.01))

    def cleared(self, scene: "Scene") -> "Scene":
        """The scene with each view's obstructions ignored."""
        return replace(scene, views=[view.without(self.in_views.get(place)) for place, view in enumerate(scene.views)])


class Obstruction(NamedTuple):
    mask: np.ndarray
    """In the photo, at the size at which that is judged."""
    clearest: Sighting


def see_through(scene: "Scene") -> Obstruction:
    """What stands in front of a `scene`. The views are aligned a second time, without what the first showed."""
    sightings = sight(scene, scene.aligned(np.zeros(scene.shape, bool)))
    first = _agreed(sightings)
    if not first.mask.any():
        return first
    again = first.clearest.cleared(scene).aligned(_enlarged(dilate(first.mask, 1), scene.shape))
    return _agreed([*sightings, _laid(scene, again, [view.main.positions for view in again.guide.views])])


def sight(scene: "Scene", aligned: "Aligned", hole: np.ndarray | None = None) -> list[Sighting]:
    """Judge the views as they are `aligned`, and laid by each main plane. The photo is not read in a `hole`."""
    image, views = aligned.guide.image, aligned.guide.views
    grid = pixel_grid(image.shape)
    ways = [[view.main.positions for view in views]]
    ways += [[project(grid, plane) for plane in planes] for planes in main_planes(image, views)]
    return [_laid(scene, aligned, warps, hole) for warps in ways]


def clearest(sightings: Sequence[Sighting]) -> Sighting:
    return max(sightings, key=lambda sighting: sighting.clarity)


def _agreed(sightings: Sequence[Sighting]) -> Obstruction:
    """The mean of the odds that the sightings give, in which the clear ones count most."""
    odds = [logit(sighting.chances.obstruction[0].clip(1e-4, 1 - 1e-4)) for sighting in sightings]
    weights = [sighting.clarity**2 + 1e-9 for sighting in sightings]
    chance = expit(np.average(odds, 0, weights)).astype(np.float32)
    # The usual margin grows with a thing's area, and would close a mesh.
    return Obstruction(dilate(chance * along_strands(chance) > _STRAND**2, 1), clearest(sightings))


def _laid(scene: "Scene", aligned: "Aligned", warps: Sequence[np.ndarray], hole: np.ndarray | None = None) -> Sighting:
    """Judge the whole views, each read at the positions of its warp."""
    photo = scene.photo.without(hole).view(JUDGED_PIXELS)
    pictures = [Picture(photo.rgb, photo.known)]
    places = {}
    for view, warp in zip(aligned.guide.views, warps, strict=True):
        number = aligned.numbers[view.source]
        whole = scene.views[number].view(JUDGED_PIXELS)
        positions = resize(rescale(warp, view.source.shape, whole.shape), photo.shape)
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
