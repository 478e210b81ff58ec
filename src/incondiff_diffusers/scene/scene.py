"""A photo and its views. What is worked out about a picture, or a pair of them, is worked out once."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..base.fields import Box, resize
from ..detection.objects import Found
from ..geometry import Guide, Matcher, View, build_guide
from ..geometry.layers import Layer, are_twins, each_warp
from ..geometry.refinement import laid_over
from ..geometry.threads import for_each
from ..geometry.view import WORKING_PIXELS
from .comparison import Picture
from .copies import is_copy
from .overlay import Sketch
from .selection import MOST_VIEWS, USUAL_VIEWS, Shortlist
from .strangers import Look

Context = Sequence[tuple[np.ndarray, np.ndarray | None]]
"""Each view's colours, and the pixels in it to ignore."""

_KEPT_BYTES = 256 * 2**20
"""The memory for the frames that an `Alignment` holds beyond those of its scene."""


class Frame:
    """A picture and the pixels in it to ignore.

    Attributes:
        key: A hash of its pixels.
        found: The things that a search of the whole picture found, for each segmenter and set of classes.
        looks: The searches for strangers in parts of the picture.
    """

    def __init__(
        self, key: tuple, rgb: np.ndarray, ignored: np.ndarray | None, found: dict[tuple, list[Found]]
    ) -> None:
        self.key, self.rgb, self.ignored, self.found = key, rgb, ignored, found
        self.looks: dict[tuple, list[Look]] = {}
        self._views: dict[int, View] = {}

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch(self.rgb, self.ignored)

    def view(self, pixels: int) -> View:
        if pixels not in self._views:
            self._views[pixels] = View(self.rgb, self.ignored, pixels)
        return self._views[pixels]


class Scene:
    """A `photo` and its `views`, which are aligned at an area of `pixels` when a hole first needs them.

    Attributes:
        left_out: Why a view cannot fill the last hole, by its number and worded as `ContextReport.left_out`.
    """

    def __init__(self, photo: Frame, views: Sequence[Frame], pixels: int, matcher: Matcher | None = None) -> None:
        self.photo, self.views, self.pixels, self.matcher = photo, list(views), pixels, matcher
        self.left_out: dict[int, str] = {}
        self._size, self._samples = photo.rgb.shape, photo.rgb[::8, ::8].copy()
        self._layers: dict[int, list[Layer]] = {}
        self._last: tuple[Frame, np.ndarray, Guide] | None = None

    def guide(self, hole: np.ndarray) -> Guide:
        """The views that are worth it for this `hole`, aligned to the photo. An empty hole stands for all of it."""
        if self._last and self._last[0] is self.photo and np.array_equal(self._last[1], hole):
            return self._last[2]
        image, sought = View(self.photo.rgb, hole, self.pixels), hole if hole.any() else ~hole
        self.left_out = {
            number: "is a copy of"
            for number, view in enumerate(self.views)
            if is_copy(self.photo.rgb, sought, view.rgb)
        }
        wanted = [number for number in range(len(self.views)) if number not in self.left_out]
        if len(wanted) > MOST_VIEWS:
            wanted = self._shortlist(hole, wanted)
        kept = [number for number in wanted if number in self._layers]
        self._layers |= for_each(lambda n: each_warp(self._layers[n], lambda layer: layer.fitted_to(image)), kept)
        new = for_each(lambda number: self.views[number].view(self.pixels), (n for n in wanted if n not in kept))
        aligned = build_guide(image, list(new.values()), self.matcher).by_view()
        self._layers |= {number: aligned.get(view, []) for number, view in new.items()}
        self.left_out |= {number: "does not match" for number in wanted if not self._layers[number]}
        layers = [layer for number in wanted for layer in self._layers[number]]
        self._last = self.photo, hole.copy(), Guide(image, layers, [bool(self._layers[number]) for number in wanted])
        return self._last[2]

    def number_of(self, view: View) -> int:
        return next(number for number, layers in self._layers.items() if layers and layers[0].source is view)

    def pictures(self, guide: Guide, box: Box, shape: tuple[int, int]) -> list[Picture]:
        """A `box` of the photo at this `shape`, all of it known, and each view of the `guide` laid over it."""
        rgb, views = self.photo.rgb, guide.by_view().values()
        laid = (Picture(*laid_over(layers[0], rgb.shape, box, shape), are_twins(layers)) for layers in views)
        return [Picture(resize(rgb[box], shape), np.ones(shape, bool)), *laid]

    def is_of(self, photo: Frame) -> bool:
        """Whether a `photo` differs from the scene's only in what has been filled since."""
        if photo.rgb.shape != self._size:
            return False
        detail = (self._samples != np.roll(self._samples, 1, 1)).any(2)  # Any two photos agree on a white backdrop.
        return bool(2 * (photo.rgb[::8, ::8] == self._samples).all(2)[detail].sum() > detail.sum())

    def _shortlist(self, hole: np.ndarray, numbers: list[int]) -> list[int]:
        """Of many views, those to align. Some whose sketches do not match are tried if there are too few others."""
        shortlist = Shortlist[int](self.photo.sketch, hole if hole.any() else ~hole)
        shortlist.add((number, self.views[number].sketch) for number in numbers)
        chosen, unmatched = shortlist.chosen(), shortlist.unmatched
        tries = MOST_VIEWS - len(chosen) if len(chosen) < USUAL_VIEWS else 0
        self.left_out |= dict.fromkeys(unmatched[tries:], "hardly matches")
        return sorted(chosen + unmatched[:tries])


class Alignment:
    """Pass one to several calls, such as a second pass over a result or the photos of a burst, to spare repeated work.

    Args:
        most_pixels: Match at no more than this area. Each window is then corrected at its own.
    """

    def __init__(self, most_pixels: int | None = None) -> None:
        self._most_pixels = most_pixels
        self._frames: OrderedDict[tuple, Frame] = OrderedDict()
        self._found: dict[tuple, dict[tuple, list[Found]]] = {}
        self._scene: Scene | None = None

    def frame(self, rgb: np.ndarray, ignored: np.ndarray | None = None) -> Frame:
        """The same `Frame` for the same pixels, as long as they are among the latest."""
        planes = [np.ascontiguousarray(plane) for plane in (rgb, ignored) if plane is not None]
        key = rgb.shape, *(hashlib.sha1(plane.data, usedforsecurity=False).digest() for plane in planes)
        held = (frame for frame in (self._scene.views if self._scene else []) if frame.key == key)
        new = Frame(key, rgb, ignored, self._found.setdefault(key[:2], {}))
        frame = self._frames.setdefault(key, next(held, new))
        self._frames.move_to_end(key)
        while len(self._frames) > 1 and sum(own.rgb.nbytes for own in self._frames.values()) > _KEPT_BYTES:
            self._frames.popitem(last=False)
        return frame

    def scene(
        self, rgb: np.ndarray, views: Context, pixels: int = WORKING_PIXELS, matcher: Matcher | None = None
    ) -> Scene:
        """The last scene if this is its photo, perhaps filled since, with the same views; or else a new one."""
        photo, frames, last = self.frame(rgb), [self.frame(*view) for view in views], self._scene
        pixels = min(pixels, self._most_pixels or pixels)
        if last and (last.views, last.pixels, last.matcher) == (frames, pixels, matcher) and last.is_of(photo):
            last.photo = photo
            return last
        self._scene = Scene(photo, frames, pixels, matcher)
        return self._scene
