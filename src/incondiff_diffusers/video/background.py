"""Compare each frame with a clean plate of its background, to find shadows, carried things and whatever moved."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..base.fields import Box, channel_mean, closed, dilate, grey, lookup, resize, sample, spread
from ..detection.objects import pieces_of
from ..removal.masks import mask
from ..scene.comparison import Picture
from ..scene.judging import judge, marked, passing_in_photo
from .shelf import Shelf
from .survey import Survey

_PLATE_STILLS, _VOTING_STILLS = 9, 5
"""How many stills make a clean plate, and how many vote on what moved. More take longer."""
_PLATE_SECONDS = 5
"""How far in time a plate's stills may be. Over longer, the light changes, and what was parked drives on."""
_SEEN = 0.45
"""The share of a plate's stills that must show a place. Fewer may all have the same shadow on it."""
_LIT = 0.8
"""The quantile of brightness that a plate takes from its stills. A shadow may lie on a place up to this often."""
_PENUMBRA = 2
"""The pixels by which a shadow is widened. Its soft edge would darken the fill of every frame that reads it."""
_GAP = 6
"""Gaps of twice this many pixels in a shadow are closed. What stays in one frame is carried into all others."""
_AS_DARK = 1.35
"""Background of up to this many times the brightness of a shadow may be that shadow."""
_STEADY_FRAMES = 3
"""A shadow that is missed for up to this many frames stays masked. More also masks ground that a limb only passed."""
_LONGEST = 100
"""The longest shadow, in heights of its figure. It is so large that only the frame limits a shadow."""


class Background:
    """The background as a clip's stills show it. All pictures are at the clip's working size."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.shape = survey.clip.small_shape
        self._still = lru_cache(2 * _PLATE_STILLS)(self._read)
        self._plate = lru_cache(4)(self._clean_plate)
        self._attached: dict[int, np.ndarray] = {}
        """What was attached to the figures of the latest frame, by its number."""

    def attached(self, number: int, rgb: np.ndarray, hole: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """A frame's `hole` with its figures' shadows, reflections and carried things. Call it frame after frame."""
        more = np.zeros_like(hole)
        if hole.any():
            still = self.survey.nearest_still(number)
            plate = self._warped(self._plate(still), number, still)
            if number - 1 in self._attached and self.survey.is_one_shot(number, number - 1):
                before = lookup(self._attached[number - 1], self.survey.positions(number, number - 1))
                plate = _without_shadow(plate, rgb, before)
            taken, spared = (pieces_of(region, "tracked", self.shape, has_margin=True) for region in (hole, kept))
            more = mask(_Plated(Picture(rgb, np.ones_like(hole)), plate), taken, spared, longest_shadow=_LONGEST).hole
        self._attached = {number: more & ~dilate(hole, 2)}
        shadows = dilate(self._attached[number], _PENUMBRA)
        return hole | more | (closed(shadows | hole, _GAP) & dilate(shadows, _GAP))

    def moved(self, number: int, rgb: np.ndarray) -> np.ndarray:
        """What a frame shows where frames from other times agree on something else."""
        if len(views := self._laid(self.survey.references(number, _VOTING_STILLS), number)) < 2:
            return np.zeros(self.shape, bool)
        frame = Picture(rgb, np.ones(self.shape, bool))
        pictures = [frame, *(view._replace(is_exact=True) for view in views)]
        return dilate(marked(passing_in_photo(pictures, judge(pictures))), 1)

    def steadied(self, masks: Shelf, number: int) -> np.ndarray:
        """A frame's mask, plus what is masked both shortly before and shortly after it, so that it does not flicker.

        Where a place leaves the picture on one of the two sides, as at the edge of a pan, the other side decides. At
        the end of a shot, the one neighbour does.
        """
        near = range(number - _STEADY_FRAMES, number + _STEADY_FRAMES + 1)
        others = [other for other in near if other != number and other in masks]
        others = [other for other in others if self.survey.is_one_shot(number, other)]
        neighbours = [other for other in others if abs(other - number) == 1]
        is_end = len(neighbours) == 1
        masked = np.zeros((2, *self.shape), bool)
        unseen = np.full_like(masked, is_end)
        for other in neighbours if is_end else others:
            side = int(other > number)
            there = self.survey.positions(number, other)
            masked[side] |= lookup(masks[other], there)
            unseen[side] |= ~lookup(np.ones(self.shape, bool), there)
        return masks[number] | (masked.any(0) & (masked | unseen).all(0))

    def _read(self, still: int) -> Picture:
        return Picture(resize(self.survey.stills[still], self.shape), ~self.survey.holes[still])

    def _laid(self, stills: list[int], number: int) -> list[Picture]:
        return [self._warped(self._still(still), number, still) for still in stills]

    def _clean_plate(self, still: int) -> Picture:
        """The background from where a still was taken. Each pixel comes from a bright one of the stills that see it."""
        others = self.survey.references(still, _PLATE_STILLS, _PLATE_SECONDS)
        pictures = [self._still(still), *self._laid(others, still)]
        colours = np.stack([picture.colours for picture in pictures])
        known = np.stack([picture.known for picture in pictures])
        order = np.argsort(np.where(known, [channel_mean(rgb) for rgb in colours], np.inf), 0)
        rank = np.ceil(_LIT * (known.sum(0) - 1)).astype(int)
        chosen = np.take_along_axis(order, rank[None].clip(0), 0)
        return Picture(np.take_along_axis(colours, chosen[..., None], 0)[0], known.sum(0) >= _SEEN * len(known))

    def _warped(self, picture: Picture, number: int, still: int) -> Picture:
        there = self.survey.positions(number, still)
        return Picture(sample(picture.colours, there), lookup(picture.known, there))


@dataclass(frozen=True)
class _Plated:
    """A frame and its clean plate, for `mask` to compare as it does a photo and its views."""

    frame: Picture
    plate: Picture

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.known.shape

    def pictures(self, box: Box, shape: tuple[int, int]) -> list[Picture]:
        return [self.frame.part(box, shape), self.plate.part(box, shape)]


def _without_shadow(plate: Picture, rgb: np.ndarray, before: np.ndarray) -> Picture:
    """Brighten the plate where it is as dark as the shadow of the frame `before`, which may lie in every still."""
    if not before.any():
        return plate
    dark = grey(plate.colours) < _AS_DARK * np.quantile(grey(rgb)[before], 0.15)
    lit = plate.known & ~(before & dilate(dark & before, 2 * _PENUMBRA))
    return plate._replace(colours=spread(plate.colours.astype(np.float32), lit))
