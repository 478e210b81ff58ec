"""Masks by class: segment a frame now and then, and track what was found through the frames between."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO

import numpy as np

from ..base.fields import blur, dilate, erode, reduced, resize
from .clip import Clip, Planes, progress_bar
from .masks import resized_mask
from .motion import camera_step
from .points import AGE, GREY, advanced, core_of, drawn, labels_of, pixels_of, points_of, shares_of
from .shelf import Shelf
from .visitors import visited_frame

Segment = Callable[[np.ndarray, int], np.ndarray]
"""From an upright RGB picture and its frame's number to its mask."""

_GAP_SECONDS, _GAP_FRAMES = 0.4, 24
"""The longest run of frames without a look by the segmenter."""
_MEMORY_SECONDS = 1.5
"""How long something stays masked, before and after it was found, while the segmenter misses it."""
_SEGMENTED_SIDE = 1280
_SMALLEST = 4
"""Anything thinner than twice this is a difference between two outlines, not a thing."""


def segmented_shape(clip: Clip) -> tuple[int, int]:
    return reduced(clip.display_shape, max(1, max(clip.display_shape) / _SEGMENTED_SIDE))


def track_masks(clip: Clip, segment: Segment, file: IO[bytes]) -> Iterator[np.ndarray]:
    """Each frame's hole at working size."""
    tracker = _Tracker(clip, segment, file)
    tracker.search()
    later = Shelf(file)
    for number, hole in tracker.sweep(range(clip.count)[::-1], "Tracking back"):
        later[number] = hole
    for number, hole in tracker.sweep(range(clip.count), "Tracking on"):
        yield hole | later[number]


class _Tracker:
    def __init__(self, clip: Clip, segment: Segment, file: IO[bytes]) -> None:
        self.clip, self.segment, self.greys, self.found = clip, segment, Shelf(file), Shelf(file)
        self.shots = np.zeros(clip.count, np.int32)

    def search(self) -> None:
        """Segment the ends of every shot, and a frame after every gap."""
        clip = self.clip
        span: dict[int, Planes] = {}
        gap, nothing = min(max(1, round(_GAP_SECONDS * clip.rate)), _GAP_FRAMES), np.zeros(clip.small_shape, bool)
        before = None
        for number, frame in enumerate(clip.frames("Finding")):
            self.greys[number] = grey = clip.small(frame.planes[0])
            is_cut = before is not None and camera_step(before, grey, nothing) is None
            self.shots[number], before = self.shots[number - 1] + is_cut, grey
            if is_cut:
                self._settle(span, min(span), number - 1)
                span = {}
            span[number] = frame.planes
            if len(span) > gap or number == clip.count - 1:
                self._settle(span, min(span), number)
                span = {number: frame.planes}

    def _settle(self, span: dict[int, Planes], first: int, last: int, patience: int = 2) -> None:
        """Segment both frames, and more between them where tracking does not lead from one to the other.

        A frame that shows something which neither has is segmented too, until that was in vain `patience` times.
        """
        for number in (first, last):
            self._look(span, number)
        between, middle = range(first, last + 1), None
        # What comes or goes needs placing only to within a few frames. If both happen, it was lost on the way.
        changes = (self._is_new(frames) for frames in (between, between[::-1]))
        if len(between) > 2 and (any(changes) if len(between) > 4 else all(changes)):
            middle = (first + last) // 2
        elif len(between) > 2 and patience and (visit := self._visit(span, between)):
            middle, patience = visit[0], patience - (not (self._look(span, visit[0]) & visit[1]).any())
        if middle is not None:
            self._settle(span, first, middle, patience)
            self._settle(span, middle, last, patience)

    def _look(self, span: dict[int, Planes], number: int) -> np.ndarray:
        if number not in self.found:
            mask = self.segment(resize(self.clip.rgb(span[number]), segmented_shape(self.clip)), number)
            self.found[number] = resized_mask(mask, self.clip.small_shape)
        return self.found[number]

    def _visit(self, span: dict[int, Planes], frames: range) -> tuple[int, np.ndarray] | None:
        points, known = self._points(frames[0]), [self.found[frames[0]]]
        for before, after in pairwise(frames):
            known.append(self._drawn(points := self._advance(points, before, after)))
        pictures = [np.dstack([self.clip.small(plane) for plane in span[number]]) for number in frames]
        visit = visited_frame(pictures, known)
        return visit and (frames[visit[0]], visit[1])

    def _is_new(self, frames: range) -> bool:
        """Whether much of something found in the last frame is not where tracking from the first leads."""
        points = self._points(frames[0])
        for before, after in pairwise(frames):
            points = self._advance(points, before, after)
        target = self.found[frames[-1]]
        things = labels_of(target)
        missed = erode(target & ~dilate(self._drawn(points), 2), _SMALLEST)
        areas = np.bincount(things.ravel())
        return bool((np.bincount(things[missed], minlength=len(areas)) > 0.05 * areas).any())

    def sweep(self, frames: range, label: str) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame's mask as known from the frames before it in `frames`."""
        points = np.zeros((0, 5), np.float32)
        with progress_bar(label, len(frames), self.clip.progress) as bar:
            for number in frames:
                points = self._advance(points, number - frames.step, number)
                points = points[points[:, AGE] <= max(1, _MEMORY_SECONDS * self.clip.rate)]
                if number in self.found:
                    points = np.concatenate([self._missed(points, number), self._points(number)])
                yield number, dilate(self._drawn(points), 2)
                bar.update()

    def _missed(self, points: np.ndarray, number: int) -> np.ndarray:
        """The points on things that the segmenter did not find here, although they still look as they did."""
        found, at, grey = self.found[number], pixels_of(points), blur(self.greys[number], 1)
        mask = self._drawn(points)
        missed = dilate(erode(mask & ~dilate(found, 2), _SMALLEST), 2 * _SMALLEST) & ~found
        pieces, core, same = labels_of(missed)[at], core_of(mask & missed)[at], np.abs(points[:, GREY] - grey[at]) < 12
        alike = np.bincount(pieces, same & core) / np.maximum(np.bincount(pieces, core), 1)
        kept = (pieces > 0) & (alike[pieces] > 0.5) & (shares_of(points, pieces) > 0.25)
        return np.column_stack([points[:, :GREY], grey[at]])[kept]

    def _points(self, number: int) -> np.ndarray:
        return points_of(self.found[number], self.greys[number])

    def _advance(self, points: np.ndarray, before: int, after: int) -> np.ndarray:
        if not len(points) or self.shots[before] != self.shots[after]:
            return points[:0]
        return advanced(points, self.greys[before], self.greys[after])

    def _drawn(self, points: np.ndarray) -> np.ndarray:
        return drawn(points, self.clip.small_shape)
