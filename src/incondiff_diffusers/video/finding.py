"""The masks of a clip from names and points: what is taken, what is spared, and what belongs to what is taken."""

from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Integral
from typing import IO, Any

import numpy as np

from ..base import InputError
from ..base.fields import Box, dilate, erode, rescale, resize
from ..clips.clip import Clip, progress_bar
from ..detection.objects import paint
from ..images import bounds
from ..removal.masks import apart_from
from ..removal.query import Query, check_points
from ..removal.things import find
from ..scene import Frame, Scene
from .background import Background
from .masks import resized_mask
from .motion import camera_step
from .points import advanced, drawn, points_of
from .scenery import Scenery
from .shelf import Shelf
from .survey import Survey
from .tracking import Tracker, segmented_shape

FramePoint = tuple[int, int, int]
"""The x and y of a pixel, and the number of its frame."""

_OUTLINE_SECONDS = 0.2
"""How often something that was pointed at is outlined afresh. Less follows its shape better, and takes longer."""


def check_spots(spots: Any, name: str, clip: Clip) -> list[FramePoint]:
    checked = []
    for spot in [spots] if spots and all(isinstance(value, Integral) for value in spots) else spots:
        point, frame = (spot[:2], spot[2]) if np.shape(spot) == (3,) else (spot, 0)
        if not isinstance(frame, Integral) or not 0 <= int(frame) < clip.count:
            raise InputError(f"{name} names frame {frame!r}, but {clip.label} has frames 0 to {clip.count - 1}.")
        checked.append((*check_points([point], name, clip.display_shape)[0], int(frame)))
    return checked


class Finder:
    """Finds the things that a query names or that are pointed `at`, without those to `keep`, in every frame."""

    def __init__(self, clip: Clip, query: Query, keep: list[FramePoint], at: list[FramePoint], file: IO[bytes]) -> None:
        self.clip = clip
        self.query = query
        self.classes = query.classes
        self.moving = query.moving
        self.file = file
        self._named = Query(query.classes, lambda: query.segmenter)  # What moved is found later, against the stills.
        self.tracker = Tracker(clip, self._segment, file)
        self._pictures = Shelf(file)
        self._greys = Shelf(file)
        for number, frame in clip.numbered("Reading", range(clip.count)) if keep or at else []:
            self._pictures[number] = resize(clip.rgb(frame.planes), segmented_shape(clip))
            self._greys[number] = clip.small(frame.planes[0])
        self._kept, self._pointed = ([self._follow(spot) for spot in spots] for spots in (keep, at))

    def masks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the number and the mask of each frame of the stretch, at working size and without shadows as yet."""
        nothing = [np.zeros(self.clip.small_shape, bool)] * len(self.clip.stretch)
        for number, named in enumerate(self.tracker if self.classes else nothing, self.clip.stretch.start):
            yield number, self._with_pointed(named, number)

    def mask_of_still(self, number: int, rgb: np.ndarray) -> np.ndarray:
        """The same for one frame beyond the stretch."""
        named = self._segment(resize(rgb, segmented_shape(self.clip)), number, np.s_[:, :])
        return self._with_pointed(resized_mask(named, self.clip.small_shape), number)

    def refine(self, survey: Survey) -> None:
        """Free the scenery in the survey's holes. Then add shadows, belongings, and what moved if that is sought."""
        if self.classes:
            self._free_scenery(survey)
        background = Background(survey)
        grown = Shelf(self.file)
        beyond = ((still, survey.stills[still]) for still in survey.stills if still not in self.clip.stretch)
        stretch = ((number, self.clip.rgb(frame.planes)) for number, frame in self.clip.numbered("Finding shadows"))
        for number, whole in chain(stretch, beyond):
            rgb = resize(whole, self.clip.small_shape)
            kept = self._union(self._kept, number)
            hole = survey.holes[number] | (self.moving and apart_from(background.moved(number, rgb), kept))
            grown[number] = background.attached(number, rgb, hole, kept)
        for number in grown:
            survey.holes[number] = background.steadied(grown, number) & ~self._union(self._kept, number)

    def _free_scenery(self, survey: Survey) -> None:
        scenery = Scenery(survey, self.tracker)
        for number, frame in self.clip.numbered("Sparing the scenery"):
            rgb = resize(self.clip.rgb(frame.planes), self.clip.small_shape)
            survey.holes[number] = self._with_pointed(scenery.freed(number, rgb, survey.holes[number]), number)

    def _with_pointed(self, named: np.ndarray, number: int) -> np.ndarray:
        return (named | dilate(self._union(self._pointed, number), 3)) & ~self._union(self._kept, number)

    def _segment(self, rgb: np.ndarray, number: int, part: Box) -> np.ndarray:
        """The mask of the things in a `part` of a frame that are sought and not kept."""
        mask = np.zeros(rgb.shape[:2], bool)
        kept = resized_mask(self._union(self._kept, number), rgb.shape[:2])[part]
        things = find(Scene(Frame(rgb[part])), self._named).taken
        mask[part] = paint((thing for thing in things if thing.share_in(kept) < 0.5), kept.shape)
        return mask

    def _union(self, things: Sequence[Shelf], number: int) -> np.ndarray:
        return np.any(
            [np.zeros(self.clip.small_shape, bool), *(masks[number] for masks in things if number in masks)], 0
        )

    def _follow(self, spot: FramePoint) -> Shelf:
        """The masks of the thing at a spot, both ways in time until it leaves or the shot ends."""
        x, y, start = spot
        clip = self.clip
        masks = Shelf(self.file)
        rgb = self._pictures[start]
        column, row = map(int, rescale(np.array([x, y], np.float32), clip.display_shape, rgb.shape).clip(0))
        if (found := self.query.segmenter.at(rgb, (column, row))) is None:
            raise InputError(f"Found nothing at {x},{y} in frame {start}; point at its middle, or use masks.")
        masks[start] = resized_mask(paint([found], rgb.shape), clip.small_shape)
        every = max(1, round(_OUTLINE_SECONDS * clip.rate))
        for frames in (range(start + 1, clip.count), range(start - 1, -1, -1)):
            mask = masks[start]
            before = self._greys[start]
            points = points_of(mask, before)
            for number in progress_bar(frames, "Following", clip.progress):
                grey = self._greys[number]
                if camera_step(before, grey, mask) is None or not len(points := advanced(points, before, grey)):
                    break
                mask = drawn(points, grey.shape)
                before = grey
                if (number - start) % every == 0 and (outline := self._outlined(number, mask)) is not None:
                    mask = outline
                    points = points_of(outline, grey)
                masks[number] = mask
        return masks

    def _outlined(self, number: int, tracked: np.ndarray) -> np.ndarray | None:
        """The thing where it was `tracked` to, unless that outline is plainly of something else."""
        if not (core := erode(tracked, 2)).any():
            return None
        rgb = self._pictures[number]
        rows, columns = bounds(core, 1)
        box = rescale(np.array([columns.start, rows.start, columns.stop, rows.stop], np.float32), core.shape, rgb.shape)
        outline = resized_mask(paint([self.query.segmenter.around(rgb, box)], rgb.shape), core.shape)
        return outline if (outline & tracked).sum() > 0.5 * (outline | tracked).sum() else None
