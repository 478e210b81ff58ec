"""Masks by class: segment a frame now and then, and track what was found through the frames between."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO

import cv2
import numpy as np

from ..geometry.fields import dilate, erode, reduced, resize
from .carry import read_points
from .clip import Clip, Planes, progress_bar
from .masks import resized_mask
from .motion import camera_step, flow
from .shelf import Shelf

_GAP_SECONDS, _GAP_FRAMES = 0.4, 24
"""The longest run of frames without a look by the segmenter."""
_MEMORY_SECONDS = 1.5
"""How long something stays masked, before and after it was found, while the segmenter misses it."""
_SEGMENTED_SIDE = 1280
_SMALLEST = 4
"""Anything thinner than twice this is a difference between two outlines, not a thing."""


def track_masks(clip: Clip, segment: Callable[[np.ndarray], np.ndarray], file: IO[bytes]) -> Iterator[np.ndarray]:
    """Each frame's hole at working size. `segment` takes an upright RGB picture to its mask."""
    tracker = _Tracker(clip, segment, file)
    tracker.search()
    later = Shelf(file)
    for number, hole in tracker.sweep(range(clip.count)[::-1], "Tracking back"):
        later[number] = hole
    for number, hole in tracker.sweep(range(clip.count), "Tracking on"):
        yield hole | later[number]


class _Tracker:
    """A mask is tracked as its pixels, each a point that the flow carries, so that it leaves no trail."""

    def __init__(self, clip: Clip, segment: Callable[[np.ndarray], np.ndarray], file: IO[bytes]) -> None:
        self.clip, self.segment, self.greys, self.found = clip, segment, Shelf(file), Shelf(file)
        self.shots = np.zeros(clip.count, np.int32)

    def search(self) -> None:
        """Segment the ends of every shot, and a frame after every gap."""
        clip, span = self.clip, {}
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

    def _settle(self, span: dict[int, Planes], first: int, last: int) -> None:
        """Segment both frames, and more between them where tracking does not lead from one to the other."""
        for number in (first, last):
            if number not in self.found:
                shape = reduced(self.clip.display_shape, max(1, max(self.clip.display_shape) / _SEGMENTED_SIDE))
                mask = self.segment(resize(self.clip.rgb(span[number]), shape))
                self.found[number] = resized_mask(mask, self.clip.small_shape)
        between = range(first, last + 1)
        # Something new needs placing only to within a few frames. If something also vanished, it was lost on the way.
        if len(between) > 2 and self._is_new(between) and (len(between) > 4 or self._is_new(between[::-1])):
            self._settle(span, first, (first + last) // 2)
            self._settle(span, (first + last) // 2, last)

    def _is_new(self, frames: range) -> bool:
        """Whether much of something found in the last frame is not where tracking from the first leads."""
        points = _points(self.found[frames[0]])
        for before, after in pairwise(frames):
            points = self._advance(points, before, after)
        target = self.found[frames[-1]]
        things = cv2.connectedComponents(target.view(np.uint8))[1]
        missed = erode(target & ~dilate(self._drawn(points), 2), _SMALLEST)
        areas = np.bincount(things.ravel())
        return bool((np.bincount(things[missed], minlength=len(areas)) > 0.05 * areas).any())

    def sweep(self, frames: range, label: str) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame's mask as known from the frames before it in `frames`."""
        points = np.zeros((0, 3), np.float32)
        with progress_bar(label, len(frames), self.clip.progress) as bar:
            for number in frames:
                points = self._advance(points, number - frames.step, number)
                points = points[points[:, 2] <= max(1, _MEMORY_SECONDS * self.clip.rate)]
                if number in self.found:
                    found = self.found[number]
                    missed = dilate(erode(self._drawn(points) & ~dilate(found, 2), _SMALLEST), 2 * _SMALLEST)
                    x, y = points[:, :2].round().astype(int).T
                    points = np.concatenate([points[(missed & ~found)[y, x]], _points(found)])
                yield number, dilate(self._drawn(points), 2)
                bar.update()

    def _advance(self, points: np.ndarray, before: int, after: int) -> np.ndarray:
        if not len(points) or self.shots[before] != self.shots[after]:
            return points[:0]
        shift = read_points(flow(self.greys[before], self.greys[after]), points[:, :2])
        points = points + np.column_stack([shift, np.ones(len(shift), np.float32)])
        height, width = self.clip.small_shape
        x, y = points[:, :2].round().T
        return points[(x >= 0) & (y >= 0) & (x < width) & (y < height)]

    def _drawn(self, points: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.clip.small_shape, bool)
        x, y = points[:, :2].round().astype(int).T
        mask[y, x] = True
        return erode(dilate(mask, 4), 4)


def _points(mask: np.ndarray) -> np.ndarray:
    """(N, 3): x, y, and the frames since the segmenter found it."""
    y, x = np.nonzero(mask)
    return np.column_stack([x, y, np.zeros_like(x)]).astype(np.float32)
