"""Take the scenery out of tracked masks, which are loose. That is possible where the camera stands or only turns."""

from functools import lru_cache

import cv2
import numpy as np

from ..base.fields import dilate, lookup, opened, resize, sample
from .motion import is_mostly_flat
from .survey import Survey
from .tracking import Tracker

_SAME = 10
"""The levels within which a place looks the same in two frames."""
_MARGIN = 3
"""The pixels that stay masked around what differs from the background: its blurred edge."""
_NARROWEST = 5
"""The side of the smallest patch that is freed. In less, a coat may match the background by chance."""
_WITNESSES = 5
"""How many stills are asked. More take longer."""
_STANDING = 0.4
"""What is outlined in this share of the frames that show it is someone who stands still. Less keeps false finds."""


class Scenery:
    def __init__(self, survey: Survey, tracker: Tracker) -> None:
        self.survey = survey
        self.tracker = tracker
        self._still = lru_cache(2 * _WITNESSES)(lambda still: resize(survey.stills[still], survey.clip.small_shape))

    def freed(self, number: int, rgb: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """A frame's `hole` without what looks the same at most other times, unless that is outlined again and again."""
        survey = self.survey
        stills = [still for still in survey.references(number, _WITNESSES) if self._is_flat(number, still)]
        if not hole.any() or len(stills) < 2:
            return hole
        votes = [looks_same(rgb, sample(self._still(still), survey.positions(number, still))) for still in stills]
        scenery = (2 * np.sum(votes, 0) > len(votes)) & ~self._standing(number)
        return hole & dilate(hole & ~opened(scenery, _NARROWEST, _NARROWEST), _MARGIN)

    def _is_flat(self, number: int, other: int) -> bool:
        return is_mostly_flat(self.survey.steps[min(number, other) + 1 : max(number, other) + 1])

    def _standing(self, number: int) -> np.ndarray:
        """What the segmenter often outlined, among the times at which it looked as in this frame."""
        tracker = self.tracker
        grey = tracker.greys[number]
        shown, outlined = np.zeros((2, *grey.shape), int)
        for other in tracker.found_near(number):
            if self.survey.is_one_shot(number, other):
                there = self.survey.positions(number, other)
                same = looks_same(grey, sample(tracker.greys[other], there))
                shown += same
                outlined += same & lookup(tracker.found[other], there)
        return outlined >= _STANDING * shown


def looks_same(picture: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(H, W): where two aligned pictures of uint8, grey or in colour, are alike."""
    difference = cv2.blur(cv2.absdiff(picture, other), (3, 3))
    return np.max(cv2.split(difference), 0) < _SAME
