"""What to take out of a photo, and what to ignore in its views."""

import hashlib
from collections.abc import Sequence

import numpy as np

from .motion import moved, sketch
from .objects import Found, paint
from .segmenter import Segmenter


class Masker:
    """Masks of some classes. A picture is segmented once, however often it comes up as a photo or a view."""

    def __init__(self, segmenter: Segmenter, names: str | Sequence[str], only_moving: bool = False) -> None:
        self.segmenter, self.classes, self.only_moving = segmenter, segmenter.resolve(names), only_moving
        self.caveat = None
        if lacks := segmenter.lacks(names):
            self.caveat = f"the segmentation model has no class for {', '.join(lacks)}, which the paper also removes"
        self._found: dict[tuple, list[Found]] = {}

    @property
    def sought(self) -> str:
        """For messages, such as "person or car"."""
        *others, last = self.classes
        return f"{', '.join(others)} or " * bool(others) + last + " that a view shows to have moved" * self.only_moving

    def everything(self, rgb: np.ndarray) -> np.ndarray:
        """The mask of all that is found, moving or not."""
        return paint(self._find(rgb), rgb.shape)

    def hole(self, rgb: np.ndarray, views: Sequence[np.ndarray]) -> np.ndarray:
        objects = [found for found in self._find(rgb) if found.sure]
        if self.only_moving and objects:
            objects = moved(rgb, objects, [sketch(view) for view in views])
        return paint(objects, rgb.shape)

    def ignored(self, view: np.ndarray, rgb: np.ndarray, hole: np.ndarray) -> np.ndarray:
        """What a view must not bring into the `hole` of the photo `rgb`."""
        objects = self._find(view) if hole.any() else []
        if self.only_moving and objects:
            objects = moved(view, objects, [sketch(rgb, hole)], unseen=True)
        return paint(objects, view.shape, generous=True)

    def _find(self, rgb: np.ndarray) -> list[Found]:
        key = rgb.shape, hashlib.sha256(np.ascontiguousarray(rgb).data).digest()
        if key not in self._found:
            self._found[key] = self.segmenter.find(rgb, self.classes)
        return self._found[key]
