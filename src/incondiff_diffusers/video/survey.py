"""A first look at the whole clip: how the camera moves, where it cuts, and which frames saw behind a hole."""

from collections.abc import Callable, Container
from functools import reduce
from itertools import islice

import numpy as np

from ..base.fields import lookup, pixel_grid, project
from ..clips.clip import Clip, Planes
from ..geometry.coverage import by_coverage
from .motion import CameraStep, camera_step, is_mostly_flat, travel
from .shelf import Shelf

_STILL_SECONDS, _STILL_TRAVEL = 0.4, 0.03
"""A frame is kept as a still after this long, or once the picture has moved by this share of its side. Less gives
more views to choose from, and takes more disk space and time."""
_SEARCH_SECONDS = 60
"""How far in time a still may be from the frame that it serves. More leaves less to invent, but the light changes."""
_VIEWS = 2
"""The most stills that the pipeline gets for one frame. More see more of the hole, and each must be aligned."""
_APART_SECONDS = 1
"""Within less time than this, a figure or its shadow may not have left its place."""


class Survey:
    """The camera's motion through a clip, its cuts, and its stills: the frames that are kept to serve as views.

    Args:
        holes: The masks of the clip's stretch, and perhaps of the frames beyond it.
        known: Steps that are used if they have no parallax, since nearly all corners agree on those.
        find: Gives the mask of a still beyond the stretch. Without it, only frames that have one are surveyed.
    """

    def __init__(
        self,
        clip: Clip,
        holes: Shelf,
        stills: Shelf,
        known: dict[int, CameraStep] | None = None,
        find: Callable[[int, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.clip = clip
        self.holes = holes
        self.stills = stills
        """Developed, with 8 bits."""
        self._find = find
        self._deep_planes = [stills.another() for _ in "YUV" if clip.bits > 8]
        stretch = clip.stretch
        reach = round(_SEARCH_SECONDS * clip.rate) if find or len(holes) > len(stretch) else 0
        surveyed = range(max(stretch.start - reach, 0), min(stretch.stop + reach, clip.count))
        self.steps: list[CameraStep | None] = [None] * surveyed.start
        """The camera's motion to each frame from the one before, or None where a shot starts."""
        before = None
        waited = 0
        travelled = 0.0
        side = max(clip.small_shape)
        for number, frame in clip.numbered("Following the camera", surveyed):
            grey = clip.small(frame.planes[0])
            hole = holes[number] if number in holes else np.zeros(grey.shape, bool)
            if not is_mostly_flat([step := (known or {}).get(number)]) and before:
                step = camera_step(before[0], grey, before[1] | hole)
            self.steps.append(step)
            if step:
                waited = waited + 1
                travelled = travelled + travel(step.homography, grey.shape) / side
            elif before:
                self._keep(number - 1, before[2])
            is_end = step is None or number in (stretch[0], stretch[-1], surveyed[-1])
            seconds_away = max(stretch[0] - number, number - stretch[-1], 0) / float(clip.rate)
            sparsity = 1 + seconds_away if find else 1  # Each still beyond the stretch takes a search.
            if is_end or max(waited / (_STILL_SECONDS * clip.rate), travelled / _STILL_TRAVEL) >= sparsity:
                self._keep(number, frame.planes)
                waited = 0
                travelled = 0.0
            before = grey, hole, frame.planes

    def _keep(self, number: int, planes: Planes) -> None:
        self.stills[number] = rgb = self.clip.rgb(planes)
        for shelf, plane in zip(self._deep_planes, planes, strict=False):
            shelf[number] = plane
        if self._find and number not in self.holes:
            self.holes[number] = self._find(number, rgb)

    def planes(self, still: int) -> Planes:
        return [shelf[still] for shelf in self._deep_planes] or self.clip.planes(self.stills[still])

    def picture(self, still: int) -> np.ndarray:
        """A still as `Clip.picture` gives it."""
        return self.clip.picture(self.planes(still)) if self._deep_planes else self.stills[still]

    def step(self, number: int, direction: int) -> CameraStep | None:
        """The camera's motion from a frame to the next (1) or the one before (-1), or None at the end of its shot."""
        if direction > 0:
            return self.steps[number + 1] if number + 1 < len(self.steps) else None
        return (step := self.steps[number]) and step._replace(homography=np.linalg.inv(step.homography))

    def between(self, number: int, other: int) -> np.ndarray:
        """The homography from a frame to another of its shot."""
        steps = self.steps[max(number, other) : min(number, other) : -1]
        onward = reduce(np.matmul, (step.homography for step in steps if step), np.eye(3))
        return onward if other > number else np.linalg.inv(onward)

    def positions(self, number: int, other: int) -> np.ndarray:
        """(H, W, 2): where the camera's motion puts each pixel of a frame in another frame of its shot."""
        return project(pixel_grid(self.clip.small_shape), self.between(number, other))

    def is_one_shot(self, number: int, other: int) -> bool:
        return 0 <= other < len(self.steps) and all(self.steps[min(number, other) + 1 : max(number, other) + 1])

    def views(self, number: int, points: np.ndarray, used: Container[int] = ()) -> tuple[list[int], np.ndarray]:
        """The few stills of the shot that best see `points` (N, 2) of a frame, and which points any of them sees."""
        scores = {other: score for other, score in self._scores(number, points).items() if other not in used}
        chosen: list[int] = []
        best = np.zeros(len(points))
        for other in islice(by_coverage(scores, repeat_worth=0), _VIEWS):
            if np.maximum(scores[other] - best, 0).mean() <= 0.02 * best.mean():
                break
            chosen.append(other)
            best = np.maximum(best, scores[other])
        return chosen, best > 0

    def references(self, number: int, count: int, seconds: float = _SEARCH_SECONDS) -> list[int]:
        """Stills that together see all of a frame's place several times, at times far from its own and each other's."""
        points = pixel_grid(self.clip.small_shape)[::16, ::16].reshape(-1, 2)
        scores = self._scores(number, points, seconds)
        chosen = [number]
        need = np.ones(len(points))
        stills = np.array([*scores])
        sees = np.array([*scores.values()]) > 0
        while scores and len(chosen) <= count:
            seconds_apart = np.abs(stills[:, None] - chosen).min(1) / float(self.clip.rate)
            gains = sees @ need * np.minimum(seconds_apart / _APART_SECONDS, 1)
            if gains[best := gains.argmax()] <= 0:
                break
            chosen.append(int(stills[best]))
            need *= 1 - 0.5 * sees[best]
        return chosen[1:]

    def nearest_still(self, number: int) -> int:
        """The still of a frame's shot that is closest to it in time. Every shot starts with a still."""
        before = next(other for other in range(number, -1, -1) if other in self.stills)
        after = next((other for other in range(number, 2 * number - before) if other in self.stills), before)
        return after if self.is_one_shot(number, after) else before

    def _scores(self, number: int, points: np.ndarray, most_seconds: float = _SEARCH_SECONDS) -> dict[int, np.ndarray]:
        """How well each still of the shot sees each of the points."""
        shape = self.clip.small_shape
        scores = {}
        for direction in (-1, 1):
            homography = np.eye(3)
            travelled = 0.0
            other = number
            latest = 0.0
            while (step := self.step(other, direction)) is not None:
                other = other + direction
                homography = step.homography @ homography
                travelled += travel(step.homography, shape)
                seconds = abs(other - number) / float(self.clip.rate)
                away = travel(homography, shape) / max(shape)
                if seconds > most_seconds or away > 1.5:
                    break
                if other in self.stills and seconds > 1.05 * latest:  # Far off, stills are tried more sparsely.
                    latest = seconds
                    sees = lookup(~self.holes[other], project(points[None], homography))[0]
                    # Of the frames that see a point, the nearest differs least in viewpoint and light.
                    scores[other] = sees / (1 + 4 * away + 0.5 * travelled / max(shape) + 0.05 * seconds)
        return scores
