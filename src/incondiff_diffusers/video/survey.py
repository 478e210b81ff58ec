"""A first look at the whole clip: how the camera moves, where it cuts, and which frames saw behind a hole."""

from functools import reduce

import numpy as np

from ..base.fields import lookup, pixel_grid, project
from .clip import Clip
from .motion import camera_step, travel
from .shelf import Shelf

_STILL_SECONDS, _STILL_TRAVEL = 0.4, 0.03
"""A frame is kept as a possible view after this long, or once the picture has moved by this share of its side."""
_SEARCH_SECONDS = 60
_VIEWS = 2
_APART_SECONDS = 1
"""Within less time than this, a figure or its shadow may not have left its place."""


class Survey:
    def __init__(self, clip: Clip, holes: Shelf, stills: Shelf) -> None:
        self.clip, self.holes, self.stills = clip, holes, stills
        self.steps = np.tile(np.eye(3), (clip.count, 1, 1))
        """The homography to each frame from the one before."""
        self.starts = np.ones(clip.count + 1, bool)
        """Whether a new shot starts with each frame."""
        before, waited, travelled, side = None, 0, 0.0, max(clip.small_shape)
        for number, frame in enumerate(clip.frames("Following the camera")):
            grey, hole = clip.small(frame.planes[0]), holes[number]
            if before is not None and (step := camera_step(before[0], grey, before[1] | hole)) is not None:
                self.steps[number], self.starts[number] = step, False
                waited, travelled = waited + 1, travelled + travel(step, grey.shape) / side
            elif before is not None:
                stills[number - 1] = clip.rgb(before[2])
            is_end = self.starts[number] or number == clip.count - 1
            if is_end or waited >= _STILL_SECONDS * clip.rate or travelled >= _STILL_TRAVEL:
                stills[number], waited, travelled = clip.rgb(frame.planes), 0, 0.0
            before = grey, hole, frame.planes

    def step(self, number: int, direction: int) -> np.ndarray | None:
        """The homography from a frame to the next (1) or the one before (-1). None at the end of its shot."""
        if self.starts[max(number, number + direction)]:
            return None
        return self.steps[number + 1] if direction > 0 else np.linalg.inv(self.steps[number])

    def between(self, number: int, other: int) -> np.ndarray:
        """The homography from a frame to another of its shot."""
        onward = reduce(np.matmul, self.steps[max(number, other) : min(number, other) : -1], np.eye(3))
        return onward if other > number else np.linalg.inv(onward)

    def views(self, number: int, points: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The few stills of the shot that best see `points` (N, 2) of a frame, and which points any of them sees."""
        scores = self._scores(number, points)
        chosen: list[int] = []
        best = np.zeros(len(points))
        while scores and len(chosen) < _VIEWS:
            gains = {other: np.maximum(score - best, 0).mean() for other, score in scores.items()}
            other = max(gains, key=lambda other: gains[other])
            if gains[other] <= (0.02 * best.mean() if chosen else 0):
                break
            chosen.append(other)
            best = np.maximum(best, scores.pop(other))
        return chosen, best > 0

    def witnesses(self, number: int, count: int) -> list[int]:
        """Stills that together see all of a frame's place several times, at times far from its own and each other's."""
        points = pixel_grid(self.clip.small_shape)[::16, ::16].reshape(-1, 2)
        sees = {other: score > 0 for other, score in self._scores(number, points).items()}
        chosen, need, apart = [number], np.ones(len(points)), _APART_SECONDS * float(self.clip.rate)

        def gain(other: int) -> float:
            return (sees[other] * need).mean() * min(min(abs(other - own) for own in chosen) / apart, 1)

        while sees and len(chosen) <= count and gain(best := max(sees, key=gain)) > 0:
            chosen.append(best)
            need *= 1 - 0.5 * sees.pop(best)
        return chosen[1:]

    def nearest_still(self, number: int) -> int:
        """Each shot starts with one."""
        before = next(other for other in range(number, -1, -1) if other in self.stills)
        after = next((other for other in range(number, 2 * number - before) if other in self.stills), before)
        return before if self.starts[number + 1 : after + 1].any() else after

    def _scores(self, number: int, points: np.ndarray) -> dict[int, np.ndarray]:
        """How well each still of the shot sees each of the points."""
        shape, scores = self.clip.small_shape, {}
        for direction in (-1, 1):
            homography, travelled, other, latest = np.eye(3), 0.0, number, 0.0
            while (step := self.step(other, direction)) is not None:
                other, homography, travelled = other + direction, step @ homography, travelled + travel(step, shape)
                seconds, away = abs(other - number) / float(self.clip.rate), travel(homography, shape) / max(shape)
                if seconds > _SEARCH_SECONDS or away > 1.5:
                    break
                if other in self.stills and seconds > 1.05 * latest:  # Far off, stills are tried more sparsely.
                    latest = seconds
                    sees = lookup(~self.holes[other], project(points[None], homography))[0]
                    # Of the frames that see a point, the nearest differs least in viewpoint and light.
                    scores[other] = sees / (1 + 4 * away + 0.5 * travelled / max(shape) + 0.05 * seconds)
        return scores
