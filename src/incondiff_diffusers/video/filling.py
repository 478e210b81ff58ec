"""Fill a clip through a window of frames: key frames with the pipeline's help, and the others from their neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..base.fields import dilate, erode, resize
from ..geometry.threads import for_each, thread_count
from .carry import Fill, HeldFrame, Source, merge, render, trace
from .clip import Frame
from .motion import Step, positions_in, travel
from .survey import Survey

Inpaint = Callable[[np.ndarray, np.ndarray, list[np.ndarray], list[np.ndarray]], tuple[np.ndarray, np.ndarray]]
"""From an RGB frame, its hole, views and their holes to the filled frame and its coverage."""

_KEY_FRAMES, _KEY_TRAVEL = 12, 0.25
"""Keys are at most this many frames apart, and this share of the picture's side."""
_LOOK_AHEAD = 24
"""Frames after a key that are in the window when it is filled."""
_WORTH = 0.03
"""The pipeline is called if it may improve this share of a hole."""

# Doubts, on the scale of `Step`'s. An invention counts for more once it has been shown, so that it stays as it is.
_SEEN, _SHOWN, _INVENTED = 1.5, 8.0, 40.0


class Filler:
    """Iterates over the filled frames."""

    def __init__(self, survey: Survey, inpaint: Inpaint) -> None:
        self.survey, self.clip, self.inpaint = survey, survey.clip, inpaint
        self.pipeline_calls = 0
        self._window: dict[int, HeldFrame] = {}

    def __iter__(self) -> Iterator[Frame]:
        done, window = -1, self._window
        for number, frame in enumerate(self.clip.frames("Filling")):
            window[number] = HeldFrame(number, frame, self.clip.small(frame.planes[0]), self.survey.holes[number])
            while done < number and min((key := self._key_after(done)) + _LOOK_AHEAD, self.clip.count - 1) <= number:
                self._measure(-1)
                self._measure(1)
                self._fill_key(window[key])
                yield from self._fill_between(range(done + 1, key + 1))
                for old in range(done, key):
                    window.pop(old, None)
                done = key

    def _key_after(self, key: int) -> int:
        """The first and last frames of a shot are keys, so every other frame lies between two."""
        shape, travelled, number = self.clip.small_shape, 0.0, key
        while number < key + _KEY_FRAMES and travelled < _KEY_TRAVEL * max(shape):
            if (step := self.survey.step(number, 1)) is None:
                break
            number, travelled = number + 1, travelled + travel(step, shape)
        return max(number, key + 1)

    def _measure(self, direction: int) -> None:
        """Find each frame's step toward one side. Those on that side go first, and hand on the relief they saw."""
        window = self._window
        pairs = {
            number: (window[number], window[number + direction], camera)
            for number in sorted(window, reverse=direction > 0)
            if number + direction in window and window[number].clear is not None
            if (camera := self.survey.step(number, direction)) is not None
        }

        def measure(number: int) -> Step:
            picture, other, camera = pairs[number]
            return Step(picture.grey, other.grey, picture.hole, other.hole, camera)

        new = for_each(measure, (number for number in pairs if direction not in window[number].steps))
        for number, (picture, other, _) in pairs.items():
            if number in new:
                picture.steps[direction] = new[number]
            if direction in other.steps and (number in new or direction > 0):
                picture.steps[direction].follow(other.steps[direction])

    def _path(self, picture: HeldFrame, direction: int) -> Iterator[tuple[Step, HeldFrame]]:
        """The frames on one side, as far as the next one that is whole."""
        while picture.clear is not None and (step := picture.steps.get(direction)):
            picture = self._window[picture.number + direction]
            yield step, picture

    def _fill_between(self, numbers: range) -> Iterator[Frame]:
        """A few at a time. One that its neighbours cannot fill is made a key, from which those after it then read."""
        while numbers:
            for number, frame in for_each(self._carried, numbers[: thread_count()]).items():
                numbers = numbers[1:]
                yield frame or self._fill_key(self._window[number])
                if frame is None:
                    break

    def _carried(self, number: int) -> Frame | None:
        if (picture := self._window[number]).clear is None:
            return picture.frame
        past, future = (trace(picture, self._path(picture, direction)) for direction in (-1, 1))
        if erode((picture.clear[picture.box] < 1) & (np.maximum(past.found, future.found) < 0.5), 4).any():
            return None
        # Weighted by nearness alone, a pixel fades evenly from where it was last known to where it is next.
        fill = merge(past, future, 1 / (past.drift + 1e-3), 1 / (future.drift + 1e-3), picture.box)
        return replace(picture.frame, planes=render(picture, fill, self.clip.bits)) if fill.sources else None

    def _fill_key(self, picture: HeldFrame) -> Frame:
        """A key is kept whole, for others to read."""
        if picture.clear is None:
            return picture.frame
        box = picture.box
        past, future = (trace(picture, self._path(picture, direction)) for direction in (-1, 1))
        fill = merge(past, future, _trust(past.doubt), _trust(future.doubt), box)
        if fresh := self._from_pipeline(picture, np.where(fill.found > 0.5, fill.doubt, np.inf)):
            fill = merge(fill, fresh, _trust(fill.doubt), _trust(fresh.drift), box)
        picture.frame = replace(picture.frame, planes=render(picture, fill, self.clip.bits))
        picture.doubt = 1 - picture.clear
        picture.doubt[box] *= np.where(fill.found > 0.5, fill.doubt, _SHOWN)
        picture.clear = None
        picture.grey = self.clip.small(picture.frame.planes[0])
        return picture.frame

    def _from_pipeline(self, picture: HeldFrame, doubt: np.ndarray) -> Fill | None:
        """The pipeline's fill, unless it cannot improve on one with this `doubt`."""
        clip, survey, box = self.clip, self.survey, picture.box
        hole = picture.hole[box]
        weak, unknown = hole & (doubt > 1.25 * _SEEN), erode(dilate(hole, 2) & np.isinf(doubt), 1).any()
        if not unknown and weak.sum() <= _WORTH * hole.sum():
            return None
        asked = weak if weak.any() else hole
        some = np.s_[:: 1 + int(asked.sum()) // 1000]
        views, sees = survey.views(picture.number, positions_in(box)[asked][some])
        if not unknown and (sees | (doubt[asked][some] > _INVENTED / 2)).mean() * weak.sum() <= _WORTH * hole.sum():
            return None

        def enlarged(hole: np.ndarray) -> np.ndarray:
            return resize(dilate(hole, 2).view(np.uint8) * np.uint8(255), clip.shape) > 127

        self.pipeline_calls += 1
        rgb, coverage = self.inpaint(
            clip.rgb(picture.frame.planes),
            enlarged(picture.hole),
            [survey.stills[view] for view in views],
            [enlarged(survey.holes[view]) for view in views],
        )
        planes, ones = clip.planes(rgb), np.ones(hole.shape, np.float32)
        unseen = np.clip(1 - 1.5 * resize(coverage, picture.hole.shape)[box], 0, 1) ** 2
        source = Source(planes, clip.small(planes[0]), np.zeros((*hole.shape, 2), np.float32), ones)
        return Fill([source], ones, _SEEN + unseen * (_INVENTED - _SEEN), _SEEN + unseen * (_SHOWN - _SEEN))


def _trust(doubt: np.ndarray) -> np.ndarray:
    return (doubt + 1e-3) ** -2
