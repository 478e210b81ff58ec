"""Compare each frame with the ground as other frames saw it clear, to find shadows, loads and whatever moved."""

from functools import lru_cache

import cv2
import numpy as np

from ..base.fields import (
    channel_mean,
    closed,
    dilate,
    grey,
    lookup,
    pixel_grid,
    project,
    resize,
    sample,
    spread,
    touched,
)
from ..images import bounds
from ..scene.comparison import Picture
from ..scene.extents import extents, moving, reach_of
from .shelf import Shelf
from .survey import Survey

_WITNESSES, _VOTERS = 9, 5
"""How many stills make a picture of the clear ground, and how many vote on what moved. More take longer."""
_SEEN = 0.45
"""The share of them that must show a place. Fewer may all have the same shadow on it."""
_LIT = 0.8
"""The quantile of brightness that the clear ground has among them. A shadow may lie on a place up to this often."""
_PENUMBRA = 2
"""The pixels by which a shadow is widened. Its soft edge would darken the fill of every frame that reads it."""
_GAP = 6
"""Gaps of twice this many pixels in a shadow are closed. What stays in one frame is carried into all others."""
_AS_DARK = 1.35
"""Ground of up to this many times the brightness of a shadow may be that shadow."""
_LONGEST = 100
"""In heights of its figure, the length of a shadow: any that the frame can hold."""


class Ground:
    """All pictures are at the clip's working size."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.shape = survey, survey.clip.small_shape
        self._still = lru_cache(2 * _WITNESSES)(self._read)
        self._before = np.zeros(self.shape, bool)
        self._plate = lru_cache(4)(self._clear)

    def attached(self, number: int, rgb: np.ndarray, hole: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The `hole` of a frame with the shadows, reflections and loads of its figures. Call it frame after frame."""
        more, (count, parts) = np.zeros_like(hole), cv2.connectedComponents(hole.view(np.uint8))
        if count > 1:
            still = self.survey.nearest_still(number)
            plate = self._laid(self._plate(still), number, still)
            if (step := self.survey.step(number, -1)) is not None:
                plate = _without_shadow(plate, rgb, lookup(self._before, project(pixel_grid(self.shape), step)))
            for body in (parts == label for label in range(1, count)):
                box, size = reach_of(bounds(body), self.shape, _LONGEST)
                pictures = [picture.part(box, size) for picture in (Picture(rgb, ~(hole | kept)), plate)]
                grown = extents(pictures, touched(body[box], size).astype(np.int32)) > 0
                more[box] |= resize(grown.astype(np.float32), more[box].shape) > 0.4
        self._before = more & ~dilate(hole, 2)
        shadows = dilate(self._before, _PENUMBRA)
        return hole | more | (closed(shadows | hole, _GAP) & dilate(shadows, _GAP))

    def moved(self, number: int, rgb: np.ndarray) -> np.ndarray:
        """What a frame shows where frames from other times agree on something else."""
        if len(views := self._witnesses(number, _VOTERS)) < 2:
            return np.zeros(self.shape, bool)
        own = Picture(rgb, np.ones(self.shape, bool))
        return dilate(moving([own, *(view._replace(is_exact=True) for view in views)]), 1)

    def steadied(self, masks: Shelf, number: int) -> np.ndarray:
        """A frame's mask, with whatever those before and after it both have, so that it does not flicker."""
        steps = ((way, self.survey.step(number, way)) for way in (-1, 1))
        grid = pixel_grid(self.shape)
        beside = [lookup(masks[number + way], project(grid, step)) for way, step in steps if step is not None]
        return masks[number] | (len(beside) == 2 and beside[0] & beside[1])

    def _read(self, still: int) -> Picture:
        return Picture(resize(self.survey.stills[still], self.shape), ~self.survey.holes[still])

    def _witnesses(self, number: int, count: int) -> list[Picture]:
        return [self._laid(self._still(still), number, still) for still in self.survey.witnesses(number, count)]

    def _clear(self, still: int) -> Picture:
        pictures = [self._still(still), *self._witnesses(still, _WITNESSES)]
        colours, known = np.stack([own.colours for own in pictures]), np.stack([own.known for own in pictures])
        order = np.argsort(np.where(known, [channel_mean(own) for own in colours], np.inf), 0)
        rank = np.ceil(_LIT * (known.sum(0) - 1)).astype(int)
        chosen = np.take_along_axis(order, rank[None].clip(0), 0)
        return Picture(np.take_along_axis(colours, chosen[..., None], 0)[0], known.sum(0) >= _SEEN * len(known))

    def _laid(self, picture: Picture, number: int, still: int) -> Picture:
        there = project(pixel_grid(self.shape), self.survey.between(number, still))
        return Picture(sample(picture.colours, there), lookup(picture.known, there))


def _without_shadow(plate: Picture, rgb: np.ndarray, before: np.ndarray) -> Picture:
    """A shadow that lay `before` a frame may have lain there in every still. Where the plate is as dark, it is lit."""
    if not before.any():
        return plate
    dark = grey(plate.colours) < _AS_DARK * np.quantile(grey(rgb)[before], 0.15)
    lit = plate.known & ~(before & dilate(dark & before, 2 * _PENUMBRA))
    return plate._replace(colours=spread(plate.colours.astype(np.float32), lit))
