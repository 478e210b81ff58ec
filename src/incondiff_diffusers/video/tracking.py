"""Masks by class: segment a frame now and then, and track what was found through the frames between."""

from collections.abc import Callable, Iterator
from functools import cache
from heapq import nlargest
from typing import IO

import numpy as np

from ..base.fields import Box, blur, dilate, erode, reduced, resize
from ..clips.clip import Clip, Planes, progress_bar
from ..images import bounds
from .changes import find_changes
from .masks import resized_mask
from .motion import CameraStep, camera_step
from .points import AGE, GREY, advanced, core_of, drawn, labels_of, pixels_of, points_of, shares_of
from .shelf import Shelf

Segment = Callable[[np.ndarray, int, Box], np.ndarray]
"""A function from an upright RGB picture, the number of its frame and the part to search, to its mask."""

_GAP_SECONDS, _GAP_FRAMES = 0.4, 24
"""The longest gap between two segmented frames. A longer one takes fewer calls, and lets tracked masks grow looser."""
_MEMORY_SECONDS = 1.5
"""How long a thing stays masked while the segmenter misses it. A false detection stays masked for just as long."""
_SEGMENTED_SIDE = 1280
"""The longest side at which a frame is segmented. More finds smaller things, and takes longer."""
_SMALLEST = 4
"""Anything thinner than twice this many pixels is a difference between two outlines, not a thing."""
_SAME_GREY, _STRETCH, _LEAST_PIECE = 12, 1.5, 0.25
"""A missed piece stays masked if its grey levels changed by less than the first, its area grew by less than the second
factor, and it holds the third share of its thing. Looser limits also keep background that a mask left behind."""
_MOST_CHANGES, _CONTEXT = 2, 0.1
"""How many changes in a gap are shown to the segmenter, and the margin around each as a share of the frame's side.
More of either misses fewer things, and takes longer."""
_LIMB_MARGIN = 8
"""The pixels by which a change that touches a mask is widened. Fewer leave its blurred edge in the picture."""


def segmented_shape(clip: Clip) -> tuple[int, int]:
    return reduced(clip.display_shape, max(1, max(clip.display_shape) / _SEGMENTED_SIDE))


class Tracker:
    """Iterates over the mask of each frame of the clip's stretch, at working size."""

    def __init__(self, clip: Clip, segment: Segment, file: IO[bytes]) -> None:
        self.clip, self.segment = clip, segment
        self.greys, self.found, self.masks = Shelf(file), Shelf(file), Shelf(file)
        self.missed = {1: Shelf(file), -1: Shelf(file)}
        """For each direction in time, what was tracked into a segmented frame but not found there."""
        self.steps: dict[int, CameraStep] = {}
        """The camera's motion to each frame from the one before, except at the start of a shot."""
        self._gap, self._tracked = dict[int, Planes](), cache(self._track)

    def __iter__(self) -> Iterator[np.ndarray]:
        self._search()
        for frames in (self.clip.stretch[::-1], self.clip.stretch):
            self._add_missed(frames)
        return (dilate(self.masks[number], 2) for number in self.clip.stretch)

    def found_near(self, number: int) -> list[int]:
        """The segmented frames whose finds may still be masked in a frame."""
        reach = max(1, round(_MEMORY_SECONDS * self.clip.rate))
        return [other for other in range(number - reach, number + reach + 1) if other in self.found]

    def _search(self) -> None:
        """Segment the ends of every shot and a frame after every gap, and track masks across the gaps."""
        clip, gap, greys = self.clip, self._gap, self.greys
        longest = min(max(1, round(_GAP_SECONDS * clip.rate)), _GAP_FRAMES)
        for number, frame in clip.numbered("Finding"):
            greys[number], before = clip.small(frame.planes[0]), number - 1
            if gap and (step := camera_step(greys[before], greys[number], self._mask(min(gap), before))):
                self.steps[number] = step
            elif gap:
                self._close_gap()
            gap[number] = frame.planes
            if len(gap) > longest or number == clip.stretch[-1]:
                self._close_gap()
                gap[number] = frame.planes

    def _close_gap(self) -> None:
        self._settle(min(self._gap), max(self._gap))
        self._gap.clear()
        self._tracked.cache_clear()

    def _settle(self, first: int, last: int) -> None:
        """Track the masks of two frames toward each other, and segment a frame between if they leave something out."""
        frames, middle = range(first, last + 1), None
        onward, back = ([self._mask(start, number) for number in frames] for start in (first, last))
        masks = [self._segmented(first), *map(np.logical_or, onward[1:-1], back[1:-1]), self._segmented(last)]
        ways = (first, last), (last, first)
        missed = {end: self._drawn(self._missed(self._tracked(start, end), end)) for start, end in ways}
        if len(frames) > 2:
            # A thing that seems both to go and to come was lost on the way. One that has come apart may have left
            # background behind, which its outline took in. Over fewer frames, that is too thin to pass for a thing.
            is_lost = _lacks_a_thing(onward[-1], masks[-1]) and _lacks_a_thing(back[0], masks[0])
            is_torn = any((dilate(mask, _SMALLEST) & self.found[end]).any() for end, mask in missed.items())
            middle = (first + last) // 2 if is_lost or is_torn else self._find_unmasked(frames, masks)
        if middle is not None:
            self._settle(first, middle)
            self._settle(middle, last)
            return
        for number, mask in zip(frames, masks, strict=False):
            self.masks[number] = mask
        if last > first:
            self.missed[1][last], self.missed[-1][first] = missed[last], missed[first]

    def _find_unmasked(self, frames: range, masks: list[np.ndarray]) -> int | None:
        """Find a frame that shows a sought thing outside its mask, by segmenting only around the largest changes.

        Changes that belong to what is masked, such as a limb, are added to the `masks` in place.
        """
        pictures = [np.dstack([self.clip.small(plane) for plane in self._gap[number]]) for number in frames]
        steps, patches = [self.steps[number] for number in frames[1:]], list[tuple[int, np.ndarray]]()
        for index, patch, is_attached in find_changes(pictures, masks, steps):
            if is_attached:
                masks[index] |= dilate(patch, _LIMB_MARGIN)
            else:
                patches = nlargest(_MOST_CHANGES, [*patches, (frames[index], patch)], key=lambda own: own[1].sum())
        for number, patch in patches:
            rgb = self._rgb(number)
            patch = resized_mask(patch, rgb.shape[:2])
            near = bounds(patch, round(_CONTEXT * np.sqrt(patch.size) + np.sqrt(patch.sum())))
            if (self.segment(rgb, number, near) & patch).any():
                return number
        return None

    def _rgb(self, number: int) -> np.ndarray:
        return resize(self.clip.rgb(self._gap[number]), segmented_shape(self.clip))

    def _segmented(self, number: int) -> np.ndarray:
        if number not in self.found:
            mask = self.segment(self._rgb(number), number, np.s_[:, :])
            self.found[number] = resized_mask(mask, self.clip.small_shape)
        return self.found[number]

    def _track(self, start: int, number: int) -> np.ndarray:
        """The points of what was found in frame `start`, tracked to frame `number` of the same gap."""
        if number == start:
            return points_of(self._segmented(start), self.greys[start])
        before = number - 1 if number > start else number + 1
        return advanced(self._tracked(start, before), self.greys[before], self.greys[number])

    def _mask(self, start: int, number: int) -> np.ndarray:
        return self._drawn(self._tracked(start, number))

    def _add_missed(self, frames: range) -> None:
        """Go through the `frames`, and keep masking for a while what the segmenter found earlier and then missed."""
        points, missed, segmented = np.zeros((0, 5), np.float32), self.missed[frames.step], frames[0]
        for number in progress_bar(frames, "Tracking", self.clip.progress):
            if max(number, before := number - frames.step) not in self.steps:
                points = points[:0]
            elif len(points):
                points = advanced(points, self.greys[before], self.greys[number])
            if number in missed:
                new = points_of(missed[number], self.greys[number], age=abs(number - segmented))
                points = np.concatenate([self._missed(points, number), new])
            segmented = number if number in self.found else segmented
            if len(points := points[points[:, AGE] <= max(1, _MEMORY_SECONDS * self.clip.rate)]):
                self.masks[number] |= self._drawn(points)

    def _missed(self, points: np.ndarray, number: int) -> np.ndarray:
        """The points on things that the segmenter did not find in a frame, although they still look as they did."""
        found, at, grey = self.found[number], pixels_of(points), blur(self.greys[number], 1)
        mask = self._drawn(points)
        labels = labels_of(dilate(erode(mask & ~dilate(found, 2), _SMALLEST), 2 * _SMALLEST) & ~found) * mask
        pieces, core, same = labels[at], core_of(labels > 0)[at], np.abs(points[:, GREY] - grey[at]) < _SAME_GREY
        alike = np.bincount(pieces, same & core) / np.maximum(np.bincount(pieces, core), 1)
        is_intact = np.bincount(labels.ravel())[pieces] < _STRETCH * np.bincount(pieces)[pieces]
        kept = (pieces > 0) & (alike[pieces] > 0.5) & is_intact & (shares_of(points, pieces) > _LEAST_PIECE)
        return np.column_stack([points[:, :GREY], grey[at]])[kept]

    def _drawn(self, points: np.ndarray) -> np.ndarray:
        return drawn(points, self.clip.small_shape)


def _lacks_a_thing(tracked: np.ndarray, found: np.ndarray) -> bool:
    """Whether most of one of the things that were `found` lies outside the `tracked` mask."""
    things = labels_of(found) * erode(found, _SMALLEST)
    return bool((np.bincount(things.ravel(), ~tracked.ravel()) > np.bincount(things.ravel()) / 2)[1:].any())
