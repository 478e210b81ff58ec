"""Find a fence, a grille or cables by their parallax, with the views aligned on the scene behind them.

Against a plain background, dense matching follows the fence, which then seems to stand still. So the judge also sees
the views laid over the photo by whole planes, and the way in which it is surest counts.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..base.fields import dilate, lookup, nearest_pixels, pixel_grid, project, rescale, resize, sample
from ..geometry import View
from ..geometry.strands import along_strands, main_planes
from .comparison import Picture
from .judging import JUDGED_PIXELS, LIKELY, SURE, Chances, judge

if TYPE_CHECKING:
    from .scene import Aligned, Scene


class Sighting(NamedTuple):
    """What the judge sees with the views laid over the scene behind any obstruction."""

    chances: Chances
    in_views: dict[int, np.ndarray]
    """For each view that matched, by its place in the scene: a mask of its obstructions, at its own size."""


def see_through(scene: "Scene", aligned: "Aligned", hole: np.ndarray | None = None) -> Sighting:
    """Judge a `scene` whose views are `aligned`. What the photo shows in a `hole` is not read."""
    views = aligned.guide.views
    numbers = [aligned.numbers[view.source] for view in views]

    def laid(warps: list[np.ndarray], pixels: int) -> tuple[list[Picture], list[tuple[View, np.ndarray]]]:
        """The pictures at an area of `pixels`; and each view with the positions at which it is read."""
        photo = scene.photo.without(hole).view(pixels)
        pictures = [Picture(photo.rgb, photo.known)]
        places = []
        for number, view, warp in zip(numbers, views, warps, strict=True):
            whole = scene.views[number].view(pixels)
            positions = resize(rescale(warp, view.source.shape, whole.shape), photo.shape)
            pictures.append(Picture(sample(whole.rgb, positions), lookup(whole.known, positions), view.is_same_spot))
            places.append((whole, positions))
        return pictures, places

    grid = pixel_grid(aligned.guide.image.shape)
    ways = [[view.main.positions for view in views]]
    ways += [[project(grid, plane) for plane in planes] for planes in main_planes(aligned.guide.image, views)]
    glances = [judge(laid(warps, JUDGED_PIXELS // 4)[0]).obstruction for warps in ways]
    best = int(np.argmax([_clarity(glance) for glance in glances]))
    pictures, places = laid(ways[best], JUDGED_PIXELS)
    chances = judge(pictures)
    for chance, glance in zip(chances.obstruction, glances[best], strict=True):
        # The glance sees more of a wire's course, and of a thick one.
        chance += _GLANCE * (resize(glance, chance.shape) - chance)
        chance[:] = np.sqrt((chance * along_strands(chance)).clip(0, 1)) if _LINES else chance

    in_views = {}
    for number, (whole, positions), chance in zip(numbers, places, chances.obstruction[1:], strict=True):
        found = np.zeros(whole.shape, bool)
        found[nearest_pixels(positions[chance > LIKELY], whole.shape)] = True
        in_views[number] = resize(dilate(found, 1).view(np.uint8) * np.uint8(255), whole.full_shape) > 64
    return Sighting(chances, in_views)


_GLANCE = 0.35
_LINES = True


def _clarity(chances: np.ndarray) -> float:
    """The share of its marks that the judge is sure of. Views that are out of line make it mark faintly."""
    return float((chances > SURE).mean() / ((chances > 0.1).mean() + 0.01))
