"""Take the scenery out of tracked masks, which are loose. That is possible where the camera stands or only turns."""

import cv2
import numpy as np

from ..base.fields import dilate, lookup, opened, sample
from .motion import is_mostly_flat
from .survey import Survey
from .tracking import Tracker

_SAME = 10
"""The grey levels within which a place looks the same in two frames."""
_MARGIN = 3
"""The pixels that stay masked around what differs from the background: its blurred edge."""
_NARROWEST = 5
"""The side of the smallest patch that is freed. In less, a coat may match the background by chance."""
_WITNESSES = 5
"""How many stills are asked. More take longer."""


class Scenery:
    def __init__(self, survey: Survey, tracker: Tracker) -> None:
        self.survey = survey
        self.tracker = tracker

    def freed(self, number: int, hole: np.ndarray) -> np.ndarray:
        """A frame's `hole` without what looks the same at most other times, unless it was outlined looking so."""
        survey = self.survey
        tracker = self.tracker
        stills = [still for still in survey.references(number, _WITNESSES) if self._is_flat(number, still)]
        if not hole.any() or len(stills) < 2:
            return hole
        votes = [self._is_same(number, still, survey.greys[still]) for still in stills]
        scenery = 2 * np.sum(votes, 0) > len(votes)
        for other in tracker.found_near(number):
            if survey.is_one_shot(number, other):
                outlined = lookup(tracker.found[other], survey.positions(number, other))
                scenery &= ~(outlined & self._is_same(number, other, tracker.greys[other]))
        return hole & dilate(hole & ~opened(scenery, _NARROWEST, _NARROWEST), _MARGIN)

    def _is_flat(self, number: int, other: int) -> bool:
        return is_mostly_flat(self.survey.steps[min(number, other) + 1 : max(number, other) + 1])

    def _is_same(self, number: int, other: int, grey: np.ndarray) -> np.ndarray:
        """Where a frame looks like the `grey` of another."""
        return looks_same(self.tracker.greys[number], sample(grey, self.survey.positions(number, other)))


def looks_same(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.absdiff(grey, other), (3, 3)) < _SAME
