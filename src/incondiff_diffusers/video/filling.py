"""Fill a clip through a window of frames: key frames with the pipeline's help, and the others from their neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from ..base.fields import dilate, erode, local_mean, lookup, pixel_grid, project, resize, sample, spread
from ..clips.clip import YuvFrame
from ..geometry.threads import for_each, thread_count
from ..images import bounds
from .motion import BackgroundStep, camera_step, is_mostly_flat, positions_in, travel
from .places import PlaceLog
from .propagation import Contribution, HeldFrame, HoleFill, merge, render, trace
from .scenery import looks_same
from .survey import Survey

Inpaint = Callable[[np.ndarray, np.ndarray, list[np.ndarray], list[np.ndarray]], tuple[np.ndarray, np.ndarray]]
"""A function from a `Clip.picture`, its hole, views and their holes to the filled picture and its coverage."""

_KEY_FRAMES, _KEY_TRAVEL = 12, 0.25
"""The most frames between key frames, and the most travel as a share of the picture's side. More lets a fill drift."""
_LOOK_AHEAD = 24
"""How many later frames are in the window when a key frame is filled. More find more, and take more memory."""
_WORTH = 0.03
"""Stills are consulted if they may improve this share of a hole. A smaller share calls the pipeline more often."""
_SAME_SPOT, _SAME_LIGHT_SECONDS = 5.0, 10
"""A still is copied from directly if it shows no more parallax than this, in pixels, and is no further off in time.
Others go through the pipeline, which is much slower, but follows depth and matches colours."""
_MOST_STILLS = 6
"""How many stills a key frame copies from directly. More leave less to invent, and take longer."""
_CONTEXT = 48
"""The least margin, in pixels, around a part that is invented. More gives more texture to copy, and takes longer."""
_SEEN, _SHOWN, _INVENTED = 1.5, 8.0, 40.0
"""The expected error, on the scale of `BackgroundStep`, of what a still saw, of an invention that an earlier frame
has shown, and of a new invention. One that was shown is trusted more, so that it stays as it is."""


class Filler:
    """Iterates over the filled frames of the clip's stretch. If `inpaint` `has_context`, it has views of its own."""

    def __init__(self, survey: Survey, inpaint: Inpaint, has_context: bool = False) -> None:
        self.survey, self.clip, self.inpaint = survey, survey.clip, inpaint
        self.has_context = has_context
        self.log = PlaceLog(self.clip.display_shape)
        self.pipeline_calls = 0
        self._window: dict[int, HeldFrame] = {}

    def __iter__(self) -> Iterator[YuvFrame]:
        window = self._window
        done = self.clip.stretch.start - 1
        last = self.clip.stretch[-1]
        for number, frame in self.clip.numbered("Filling"):
            window[number] = HeldFrame(number, frame, self.clip.small(frame.planes[0]), self.survey.holes[number])
            while done < number and min((key := self._key_after(done)) + _LOOK_AHEAD, last) <= number:
                self._measure(-1)
                self._measure(1)
                self._fill_key(window[key])
                yield from self._fill_between(range(done + 1, key + 1))
                for old in range(done, key):
                    window.pop(old, None)
                done = key

    def _key_after(self, key: int) -> int:
        """The next key frame. The first and last frames of a shot are key frames, so all others lie between two."""
        shape, travelled, number = self.clip.small_shape, 0.0, key
        while number < key + _KEY_FRAMES and travelled < _KEY_TRAVEL * max(shape):
            if number not in self.clip.stretch[:-1] or (step := self.survey.step(number, 1)) is None:
                break
            number, travelled = number + 1, travelled + travel(step.homography, shape)
        return max(number, key + 1)

    def _measure(self, direction: int) -> None:
        """Find each frame's step toward one side. Those on that side go first, and hand on their parallax."""
        window, survey = self._window, self.survey

        def measure(number: int) -> BackgroundStep | None:
            picture, other, camera = window[number], window[number + direction], survey.step(number, direction)
            return camera and BackgroundStep(picture.grey, other.grey, picture.hole, other.hole, camera)

        numbers = [own for own in window if own + direction in window and window[own].clear is not None]
        new = for_each(measure, (number for number in numbers if direction not in window[number].steps))
        for number in sorted(numbers, reverse=direction > 0):
            step = window[number].steps.setdefault(direction, new.get(number))
            onward = window[number + direction].steps.get(direction)
            if step and onward and (number in new or direction > 0):
                step.follow(onward)

    def _path(self, picture: HeldFrame, direction: int) -> Iterator[tuple[BackgroundStep, HeldFrame]]:
        """The frames on one side, as far as the next one that is whole."""
        while picture.clear is not None and (step := picture.steps.get(direction)):
            picture = self._window[picture.number + direction]
            yield step, picture

    def _fill_between(self, numbers: range) -> Iterator[YuvFrame]:
        """Fill the frames up to a key frame. One that its neighbours cannot fill becomes a key frame itself."""
        while numbers:
            for number, frame in for_each(self._propagated, numbers[: thread_count()]).items():
                numbers = numbers[1:]
                yield frame or self._fill_key(self._window[number])
                if frame is None:
                    break

    def _propagated(self, number: int) -> YuvFrame | None:
        if (picture := self._window[number]).clear is None:
            return picture.frame
        past, future = (trace(picture, self._path(picture, direction)) for direction in (-1, 1))
        if erode((picture.clear[picture.box] < 1) & (np.maximum(past.found, future.found) < 0.5), 4).any():
            return None
        # Weighted by nearness alone, a pixel fades evenly from where it was last known to where it is next.
        fill = merge(past, future, 1 / (past.drift + 1e-3), 1 / (future.drift + 1e-3), picture.box)
        return replace(picture.frame, planes=render(picture, fill, self.clip.bits)) if fill.sources else None

    def _fill_key(self, picture: HeldFrame) -> YuvFrame:
        """Fill a key frame from its neighbours, from stills and with the pipeline, and keep it for others to read."""
        if picture.clear is None:
            self.log.add(picture.number, {})
            return picture.frame
        box, used = picture.box, list[int]()
        past, future = (trace(picture, self._path(picture, direction)) for direction in (-1, 1))
        fill = merge(past, future, _trust(past.error), _trust(future.error), box)
        while (views := self._views_for(picture, fill, used)) and (still := self._from_still(picture, views[0])):
            fill, used = merge(fill, still, _trust(fill.error), _trust(still.error), box), [*used, views[0]]
        if views is not None:
            has_views = views or self.has_context
            fresh = self._from_pipeline(picture, views) if has_views else self._invented(picture, fill)
            fill = merge(fill, fresh, _trust(fill.error), _trust(fresh.drift), box)
        picture.frame = replace(picture.frame, planes=render(picture, fill, self.clip.bits))
        self.log.add(picture.number, _doubts(picture, fill))
        picture.error = 1 - picture.clear
        picture.error[box] *= np.where(fill.found > 0.5, fill.error, _SHOWN)
        picture.clear = None
        picture.grey = self.clip.small(picture.frame.planes[0])
        return picture.frame

    def _views_for(self, picture: HeldFrame, fill: HoleFill, used: list[int]) -> list[int] | None:
        """The unused stills that could improve a fill: none if the rest must be invented, or None if it will do."""
        hole, error = picture.hole[picture.box], np.where(fill.found > 0.5, fill.error, np.inf)
        weak, is_whole = hole & (error > 1.25 * _SEEN), not erode(dilate(hole, 2) & np.isinf(error), 1).any()
        if is_whole and weak.sum() <= _WORTH * hole.sum():
            return None
        asked = weak if weak.any() else hole
        some = np.s_[:: 1 + int(asked.sum()) // 1000]
        points = positions_in(picture.box)[asked][some]
        views, sees = self.survey.views(picture.number, points, used) if len(used) < _MOST_STILLS else ([], False)
        improved = (sees | (error[asked][some] > _INVENTED / 2)).mean() * weak.sum()
        return None if is_whole and improved <= _WORTH * hole.sum() else views

    def _from_still(self, picture: HeldFrame, number: int) -> HoleFill | None:
        """The fill that a still gives as it is, or None if it was taken too long ago or from another spot."""
        clip, survey = self.clip, self.survey
        first, last = sorted((picture.number, number))
        if last - first > _SAME_LIGHT_SECONDS * clip.rate or not is_mostly_flat(survey.steps[first + 1 : last + 1]):
            return None
        planes = survey.planes(number)
        there = survey.positions(picture.number, number)
        still = HeldFrame(number, YuvFrame(planes, 0, 0), clip.small(planes[0]), survey.holes[number])
        rest = camera_step(picture.grey, sample(still.grey, there), picture.hole | ~lookup(~still.hole, there))
        if rest is None or rest.parallax > _SAME_SPOT:
            return None
        camera = rest._replace(homography=survey.between(picture.number, number) @ rest.homography)
        still = replace(still, hole=still.hole | _contradicted(picture, still, camera.homography))
        fill = trace(picture, [(BackgroundStep(picture.grey, still.grey, picture.hole, still.hole, camera), still)])
        return replace(fill, drift=fill.drift + _SEEN, error=fill.error + _SEEN)

    def _from_pipeline(self, picture: HeldFrame, views: list[int]) -> HoleFill:
        """The pipeline's fill of the whole hole from these stills."""
        self.pipeline_calls += 1
        rgb, coverage = self.inpaint(
            self.clip.picture(picture.frame.planes),
            self._enlarged(picture.hole),
            [self.survey.picture(view) for view in views],
            [self._enlarged(self.survey.holes[view]) for view in views],
        )
        return self._as_fill(rgb, np.clip(1 - 1.5 * resize(coverage, picture.hole.shape)[picture.box], 0, 1) ** 2)

    def _invented(self, picture: HeldFrame, fill: HoleFill) -> HoleFill:
        """The pipeline's fill of only what no frame saw. It gets the surroundings, with the rest of `fill`."""
        self.pipeline_calls += 1
        rgb = self.clip.picture(render(picture, fill, self.clip.bits))
        unseen = np.zeros_like(picture.hole)
        unseen[picture.box] = (fill.found <= 0.5) | (fill.error > _INVENTED / 2)
        hole = self._enlarged(unseen & dilate(picture.hole, 2))
        part = bounds(hole, round(max(_CONTEXT * len(hole) / len(unseen), 1.5 * np.sqrt(hole.sum()))))
        rgb[part] = self.inpaint(rgb[part].copy(), hole[part], [], [])[0]
        return self._as_fill(rgb, np.ones_like(fill.found))

    def _as_fill(self, rgb: np.ndarray, unseen: np.ndarray) -> HoleFill:
        """A filled frame as a fill. `unseen` covers the hole's box, and is 1 where it was invented."""
        planes, ones = self.clip.planes(rgb), np.ones(unseen.shape, np.float32)
        source = Contribution(planes, self.clip.small(planes[0]), np.zeros((*unseen.shape, 2), np.float32), ones)
        return HoleFill([source], ones, _SEEN + unseen * (_INVENTED - _SEEN), _SEEN + unseen * (_SHOWN - _SEEN))

    def _enlarged(self, hole: np.ndarray) -> np.ndarray:
        return resize(dilate(hole, 2).view(np.uint8) * np.uint8(255), self.clip.shape) > 127


def _contradicted(picture: HeldFrame, still: HeldFrame, homography: np.ndarray) -> np.ndarray:
    """Where a still shows another scene than the frame has around its hole, as after a van has driven on."""
    back = project(pixel_grid(still.hole.shape), np.linalg.inv(homography))
    both = lookup(~picture.hole, back) & ~still.hole
    own = sample(picture.grey, back)
    gain = np.median((still.grey[both] + 1.0) / (own[both] + 1.0)) if both.any() else 1
    differs = ~looks_same(still.grey, cv2.convertScaleAbs(own, alpha=float(gain)))
    return spread(local_mean(differs.astype(np.float32), both, 6), both) > 0.5


def _doubts(picture: HeldFrame, fill: HoleFill) -> dict[str, np.ndarray]:
    """Where a fill is a new invention or reads an earlier one, and where it has drifted far."""
    invented, unaligned = np.zeros((2, *picture.hole.shape), bool)
    invented[picture.box] = (fill.drift > _INVENTED / 2) | (fill.error - fill.drift > _SHOWN / 2)
    unaligned[picture.box] = fill.error > _SHOWN / 2
    return {"invented": invented & picture.hole, "unaligned": unaligned & picture.hole & ~invented}


def _trust(error: np.ndarray) -> np.ndarray:
    return (error + 1e-3) ** -2
