"""Masks by class: segment a frame now and then, and track what was found through the frames between."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO

import cv2
import numpy as np

from ..base.fields import blur, dilate, erode, pixel_grid, reduced, resize, sample, spread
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
_REACH = 40
"""How far a thing is looked for in the next frame, in pixels."""
_AGE, _THING, _GREY = 2, 3, 4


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

    def _settle(self, span: dict[int, Planes], first: int, last: int) -> None:
        """Segment both frames, and more between them where tracking does not lead from one to the other."""
        for number in (first, last):
            if number not in self.found:
                shape = reduced(self.clip.display_shape, max(1, max(self.clip.display_shape) / _SEGMENTED_SIDE))
                mask = self.segment(resize(self.clip.rgb(span[number]), shape))
                self.found[number] = resized_mask(mask, self.clip.small_shape)
        between = range(first, last + 1)
        # What comes or goes needs placing only to within a few frames. If both happen, it was lost on the way.
        changes = (self._is_new(frames) for frames in (between, between[::-1]))
        if len(between) > 2 and (any(changes) if len(between) > 4 else all(changes)):
            self._settle(span, first, (first + last) // 2)
            self._settle(span, (first + last) // 2, last)

    def _is_new(self, frames: range) -> bool:
        """Whether much of something found in the last frame is not where tracking from the first leads."""
        points = self._points(frames[0])
        for before, after in pairwise(frames):
            points = self._advance(points, before, after)
        target = self.found[frames[-1]]
        things = _labels(target)
        missed = erode(target & ~dilate(self._drawn(points), 2), _SMALLEST)
        areas = np.bincount(things.ravel())
        return bool((np.bincount(things[missed], minlength=len(areas)) > 0.05 * areas).any())

    def sweep(self, frames: range, label: str) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame's mask as known from the frames before it in `frames`."""
        points = np.zeros((0, 5), np.float32)
        with progress_bar(label, len(frames), self.clip.progress) as bar:
            for number in frames:
                points = self._advance(points, number - frames.step, number)
                points = points[points[:, _AGE] <= max(1, _MEMORY_SECONDS * self.clip.rate)]
                if number in self.found:
                    points = np.concatenate([self._missed(points, number), self._points(number)])
                yield number, dilate(self._drawn(points), 2)
                bar.update()

    def _points(self, number: int) -> np.ndarray:
        """(N, 5): x, y, the frames since the segmenter found the point, the thing it was part of, and its grey."""
        y, x = np.nonzero(found := self.found[number])
        columns = x, y, np.zeros_like(x), _labels(found)[y, x], blur(self.greys[number], 1)[y, x]
        return np.column_stack(columns).astype(np.float32)

    def _missed(self, points: np.ndarray, number: int) -> np.ndarray:
        """The points on things that the segmenter did not find here, although they still look as they did."""
        found, at, grey = self.found[number], _pixels(points), blur(self.greys[number], 1)
        mask = self._drawn(points)
        missed = dilate(erode(mask & ~dilate(found, 2), _SMALLEST), 2 * _SMALLEST) & ~found
        pieces, core, same = _labels(missed)[at], _core(mask & missed)[at], np.abs(points[:, _GREY] - grey[at]) < 12
        alike = np.bincount(pieces, same & core) / np.maximum(np.bincount(pieces, core), 1)
        kept = (pieces > 0) & (alike[pieces] > 0.5) & (_shares(points, pieces) > 0.25)
        return np.column_stack([points[:, :_GREY], grey[at]])[kept]

    def _advance(self, points: np.ndarray, before: int, after: int) -> np.ndarray:
        if not len(points) or self.shots[before] != self.shots[after]:
            return points[:0]
        mask = self._drawn(points)
        motion = _motion_of_things(self.greys[before], self.greys[after], mask)
        points = points[_shares(points, _labels(mask)[_pixels(points)]) > 0.05]  # Crumbs were left on the background.
        points[:, :2] += motion[_pixels(points)]
        points[:, _AGE] += 1
        (y, x), (height, width) = _pixels(points), self.clip.small_shape
        return points[(x >= 0) & (y >= 0) & (x < width) & (y < height)]

    def _drawn(self, points: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.clip.small_shape, bool)
        mask[_pixels(points)] = True
        return erode(dilate(mask, 4), 4)


def _pixels(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return points[:, 1].round().astype(int), points[:, 0].round().astype(int)


def _labels(mask: np.ndarray) -> np.ndarray:
    return cv2.connectedComponents(mask.view(np.uint8))[1]


def _core(mask: np.ndarray) -> np.ndarray:
    """A mask without its rim, which is background if the mask was grown. Limbs keep their middle."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return mask & (depth >= 0.5 * cv2.dilate(depth, np.ones((41, 41), np.uint8)))


def _shares(points: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """For each point, the share of its thing's points that lie in the same piece."""

    def counts(keys: np.ndarray) -> np.ndarray:
        _, inverse, count = np.unique(keys, return_inverse=True, return_counts=True)
        return count[inverse]

    thing = (points[:, _AGE].astype(np.int64) << 40) + (points[:, _THING].astype(np.int64) << 20)
    return counts(thing + pieces) / counts(thing)


def _motion_of_things(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Optical flow, which loses what is small, plain or fast; so a thing moves as one piece where that fits better.

    The mask's rim would stay behind with the background, so it is given the motion of the core.
    """
    motion, a = flow(a, b), a.astype(np.float32)
    misfit = (sample(b, pixel_grid(a.shape) + motion) - a) ** 2
    padded = np.pad(b, _REACH, "edge").astype(np.float32)
    _, things, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for index, (x, y, width, height, _) in enumerate(boxes[1:], 1):
        box = np.s_[y : y + height, x : x + width]
        thing = things[box] == index
        core = _core(thing)
        near = padded[y : y + height + 2 * _REACH, x : x + width + 2 * _REACH]
        least, _, place, _ = cv2.minMaxLoc(cv2.matchTemplate(near, a[box], cv2.TM_SQDIFF, mask=core.astype(np.float32)))
        if core.sum() >= 25 and least + 4 * core.sum() < misfit[box][core].sum():
            motion[box][thing] = np.subtract(place, _REACH)
        else:
            motion[box][thing] = spread(motion[box], core)[thing]
    return motion
