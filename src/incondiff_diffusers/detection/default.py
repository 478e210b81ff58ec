"""The default segmenter: DETR's boxes, cut down to outlines by SAM 2.1."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch

from ..base import InputError
from .classes import DEFAULT_CLASSES
from .detector import Box, Detector
from .objects import Found, is_carried, window_of
from .outliner import Outliner

_LIKELY = 0.5
"""The score that does for something that a person carries."""
_TINY = 48
"""A quick look takes all around and above a thing of fewer pixels than this, since its box may lack the head."""


class DefaultModel:
    classes: Sequence[str] = DEFAULT_CLASSES

    def __init__(self, device: torch.device) -> None:
        self.detector, self.device = Detector(device), device

    @cached_property
    def outliner(self) -> Outliner:
        """Loaded when the first thing is found."""
        return Outliner(self.device)

    @cached_property
    def _can_outline(self) -> bool:
        """A call with a mask must work without a network, also where only the detector was ever downloaded."""
        with suppress(InputError):
            return self.outliner is not None
        return False

    def __call__(self, rgb: np.ndarray, classes: Sequence[str], within: np.ndarray | None = None) -> Iterator[Found]:
        """Each thing with what it carries. With a mask `within`: those that touch it, by one quick look."""
        boxes = self.detector(rgb, classes) if within is None else self.detector.glance(rgb, classes)
        for box in (box for box in boxes if box.label in classes):
            if not box.sure or (within is not None and not self._can_outline):
                yield Found(box.label, window_of(box.corners, rgb.shape), np.ones((1, 1), bool), box.sure)
                continue
            parts = _with_load(box, boxes)
            if within is None or any(within[window_of(part.corners, rgb.shape)].any() for part in parts):
                corners = np.array([part.corners for part in parts])
                if within is None or (size := np.ptp(box.corners.reshape(2, 2), axis=0).max()) >= _TINY:
                    yield self.outliner.around(rgb, box.label, corners, quick=within is not None)
                    continue
                found = self.outliner.around(rgb, box.label, box.corners - [[0] * 4, [0, size / 5, 0, 0]], quick=True)
                yield found._replace(outline=np.ones_like(found.outline))

    def at(self, rgb: np.ndarray, point: tuple[int, int]) -> Found | None:
        """The thing at (x, y): one of a known class if there is one, since SAM alone may take a coat for its wearer."""
        for found in sorted(self._named_at(rgb, point), key=lambda found: found.label != "person"):
            if found.covers(point, rgb.shape):
                return found
        return self.outliner.at(rgb, point)

    def _named_at(self, rgb: np.ndarray, point: tuple[int, int]) -> Iterator[Found]:
        boxes = [box for box in self.detector(rgb, self.classes, point) if box.sure]
        for box in sorted(boxes, key=lambda box: np.prod(box.corners[2:] - box.corners[:2])):
            if (box.corners[:2] <= point).all() and (point <= box.corners[2:]).all():
                parts = _with_load(box, boxes)
                yield self.outliner.around(rgb, box.label, np.array([part.corners for part in parts]))


def _with_load(owner: Box, boxes: Sequence[Box]) -> list[Box]:
    """The box, and those of the things that it carries. In a crowd, a bag is that of the nearest person."""

    def bearer(thing: Box) -> Box | None:
        people = [box for box in boxes if box.label == "person" and box.sure]
        people = [box for box in people if is_carried(thing.label, thing.corners, box.corners[None])]
        return min(people, key=lambda box: abs((box.corners - thing.corners)[::2].sum()), default=None)

    return [owner, *(thing for thing in boxes if thing.score >= _LIKELY and bearer(thing) is owner)]
