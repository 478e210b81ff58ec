"""`Alignment`: the way for a caller to keep a scene from one call to the next."""

from collections.abc import Sequence

import numpy as np

from ..geometry import Matcher
from .frame import Frame
from .scene import Scene

_KEPT_BYTES = 256 * 2**20
"""The memory for the frames that an `Alignment` holds beyond those of its scene."""


class Alignment:
    """Pass one to several calls, such as other seeds for one hole or the photos of a burst, to spare repeated work.

    It never changes a result: each call gives the pixels that it would give with a new one.

    Args:
        most_pixels: Match at no more than this area. Each window is then corrected at its own.
    """

    def __init__(self, most_pixels: int | None = None) -> None:
        self._most_pixels = most_pixels
        self._frames: list[Frame] = []
        self._scene: Scene | None = None

    def scene(self, photo: Frame, views: Sequence[Frame], matcher: Matcher | None = None) -> Scene:
        """The scene of these pictures, with all that is already known about them."""
        photo, *views = (self._kept(frame) for frame in (photo, *views))
        spare = [frame for frame in self._frames if frame is not photo and frame not in views]
        while sum(frame.nbytes for frame in spare) > _KEPT_BYTES:
            self._frames.remove(spare.pop(0))
        last = self._scene
        if last and (last.photo, last.views, last.matcher) == (photo, views, matcher):
            return last
        self._scene = Scene(photo, views, matcher, self._most_pixels)
        return self._scene

    def _kept(self, frame: Frame) -> Frame:
        """The frame with the same pixels that is held, or else a copy, since the caller may reuse the array."""
        kept = next(filter(frame.equals, self._frames), None)
        if kept is None:
            kept = frame.mapped(np.copy)
        else:
            self._frames.remove(kept)
        self._frames.append(kept)
        return kept
