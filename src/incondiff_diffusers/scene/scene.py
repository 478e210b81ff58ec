"""A photo and its views. Whoever reads the pictures makes one, and passes it on."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base.fields import Box, resize
from ..geometry import Guide, Matcher, View, build_guide
from ..geometry.refinement import laid_over
from ..geometry.threads import for_each
from ..geometry.view import WORKING_PIXELS
from .comparison import Picture
from .copies import is_copy
from .frame import Frame
from .obstruction import Obstruction, see_through
from .selection import MOST_VIEWS, choose

COPY = "is a copy of"
_KEPT_HOLES = 2
"""A scene remembers its alignment for this many holes: the outlines of a removal, and its finished mask."""


class Aligned(NamedTuple):
    """The views of a scene, aligned around one hole."""

    guide: Guide
    numbers: dict[View, int]
    """For the source of each of the guide's views, its place among the scene's."""
    left_out: dict[int, str]
    """Why a view cannot fill the hole, by its place and worded as `ContextReport.left_out`."""


@dataclass(frozen=True, eq=False)
class Scene:
    """A `photo` and its `views`. Nothing that it returns depends on what it was asked before.

    Attributes:
        most_pixels: Match at no more than this area.
        copies: The places of views that are already known to be copies of the photo.
    """

    photo: Frame
    views: Sequence[Frame] = ()
    matcher: Matcher | None = None
    most_pixels: int | None = None
    copies: frozenset[int] = frozenset()
    _latest: deque[tuple[np.ndarray, int, Aligned]] = field(
        default_factory=lambda: deque(maxlen=_KEPT_HOLES), init=False, repr=False
    )

    @property
    def shape(self) -> tuple[int, int]:
        return self.photo.shape

    @cached_property
    def obstruction(self) -> Obstruction:
        """Any fence in front of the scene, and what the judge says with the views aligned behind it."""
        return see_through(self)

    def aligned(self, hole: np.ndarray, pixels: int = WORKING_PIXELS) -> Aligned:
        """The views that are worth it for a `hole`, aligned by what lies around it at an area of `pixels`.

        An empty hole stands for all of the photo.
        """
        for kept_hole, kept_pixels, aligned in self._latest:
            if kept_pixels == pixels and np.array_equal(kept_hole, hole):
                return aligned
        aligned = self._align(hole, pixels)
        self._latest.appendleft((hole.copy(), pixels, aligned))
        return aligned

    def number_of(self, source: View) -> int:
        """The place among the views of the one that an aligned layer reads."""
        return next(number for number, view in enumerate(self.views) if view.is_source_of(source))

    def _align(self, hole: np.ndarray, pixels: int) -> Aligned:
        pixels = min(pixels, self.most_pixels or pixels)
        sought = hole if hole.any() else ~hole
        left_out = {}
        wanted: list[int] = []
        for number, view in enumerate(self.views):
            if number in self.copies or is_copy(self.photo.rgb, sought, view.rgb):
                left_out[number] = COPY
            elif not any(view.equals(self.views[earlier]) for earlier in wanted):  # It must not vouch for itself.
                wanted.append(number)
        if len(wanted) > MOST_VIEWS:
            choice = choose(self.photo.sketch, sought, wanted, lambda n: self.views[n].sketch, matcher=self.matcher)
            left_out |= dict.fromkeys(choice.unmatched, "hardly matches")
            wanted = sorted(choice.chosen)

        sources = for_each(lambda number: self.views[number].view(pixels), wanted)
        guide = build_guide(self.photo.without(hole).view(pixels), list(sources.values()), self.matcher)
        matched = {view.source for view in guide.views}
        left_out |= {number: "does not match" for number, source in sources.items() if source not in matched}
        return Aligned(guide, {source: number for number, source in sources.items()}, left_out)


@dataclass(frozen=True, eq=False)
class Overview:
    """A scene with its views laid over the photo around some `outlines`. It shows what is to go, and fills nothing."""

    scene: Scene
    outlines: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.scene.shape

    @cached_property
    def guide(self) -> Guide:
        return self.scene.aligned(self.outlines).guide

    def pictures(self, box: Box, shape: tuple[int, int]) -> list[Picture]:
        """A `box` of the photo at this `shape`, all of it known, and each view laid over it."""
        pictures = [Picture(resize(self.scene.photo.rgb[box], shape), np.ones(shape, bool))]
        for view in self.guide.views if self.scene.views else []:
            colours, known = laid_over(view.main, self.shape, box, shape)
            pictures.append(Picture(colours, known, view.is_same_spot))
        return pictures
