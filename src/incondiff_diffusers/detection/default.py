"""The default segmenter: DETR's boxes, cut down to outlines by SAM 2.1."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import torch

from ..base import InputError
from .classes import DEFAULT_CLASSES
from .detector import Detection, Detector
from .duplicates import is_same_thing
from .objects import Found, Glimpse, area, is_carried, is_tiny, paint, surroundings, window_of
from .outliner import Outliner

_LIKELY = 0.5
"""The score that is enough for something that a person carries."""
_RETRY_SECONDS = 60
"""How long boxes stand in for outlines after a failed download. Each new try can hold a call up for seconds."""


class DefaultModel:
    classes: Sequence[str] = DEFAULT_CLASSES

    def __init__(self, device: torch.device) -> None:
        self.detector = Detector(device)
        self.device = device
        self._next_try = -np.inf

    @cached_property
    def outliner(self) -> Outliner:
        """Loaded when the first thing is found."""
        return Outliner(self.device)

    def _can_outline(self) -> bool:
        """Whether SAM loads. A call with a mask must work offline, also where only the detector was downloaded."""
        if time.monotonic() >= self._next_try:
            with suppress(InputError):
                return self.outliner is not None
            self._next_try = time.monotonic() + _RETRY_SECONDS
        return False

    def __call__(self, rgb: np.ndarray, classes: Sequence[str]) -> Iterator[Found]:
        """Find and outline each thing of these classes, together with what it carries."""
        for index, (box, *carried) in enumerate(_with_carried(boxes := self.detector(rgb, classes))):
            if box.label in classes and box.sure:
                # The outline in a second, looser box around a thing is that of the ground.
                surer = (other.corners for other in boxes[:index] if other.label == box.label)
                is_new = not any(is_same_thing(box.corners, corners) for corners in surer)
                yield self.outliner.around(rgb, box.label, _corners(box, *carried), sure=is_new)
            elif box.label in classes:
                yield _boxed(box, rgb)

    def glance(self, rgb: np.ndarray, classes: Sequence[str]) -> Iterator[Glimpse]:
        def outline(box: Detection, corners: np.ndarray) -> Found:
            if not self._can_outline():
                return _boxed(box, rgb)
            if not is_tiny(box.corners):
                return self.outliner.around(rgb, box.label, corners, quick=True)
            head = (box.corners[2:] - box.corners[:2]).max() / 5  # So small a box may lack it.
            window = surroundings(box.corners - [0, head, 0, 0], rgb.shape)
            core = paint([_boxed(box, rgb)], rgb.shape)[window]
            return Found(box.label, window, np.ones_like(core), core=core)

        for box, *carried in _with_carried(self.detector.glance(rgb, classes)):
            if box.label in classes:
                corners = _corners(box, *carried)
                around = np.r_[corners[:, :2].min(0), corners[:, 2:].max(0)]
                yield Glimpse(box.label, around, partial(outline, box, corners))

    def at(self, rgb: np.ndarray, point: tuple[int, int]) -> Found | None:
        """The thing at (x, y): one of a known class if there is one, since SAM alone may take a coat for its wearer."""
        for found in sorted(self._named_at(rgb, point), key=lambda found: found.label != "person"):
            if found.covers(point, rgb.shape):
                return found
        return self.outliner.at(rgb, point)

    def within(self, rgb: np.ndarray, corners: np.ndarray) -> Found:
        return self.outliner.whole(rgb, corners)

    def _named_at(self, rgb: np.ndarray, point: tuple[int, int]) -> Iterator[Found]:
        boxes = [box for box in self.detector(rgb, self.classes, point) if box.sure]
        for box, *carried in sorted(_with_carried(boxes), key=lambda parts: area(parts[0].corners)):
            if (box.corners[:2] <= point).all() and (point <= box.corners[2:]).all():
                yield self.outliner.around(rgb, box.label, _corners(box, *carried))


_SHARED: dict[torch.device, DefaultModel] = {}


def shared_model(device: torch.device) -> DefaultModel:
    """The one default model of a `device`, which every `Segmenter` and every search for strangers uses."""
    if device not in _SHARED:
        _SHARED[device] = DefaultModel(device)
    return _SHARED[device]


def loaded_networks() -> Iterator[torch.nn.Module]:
    """The networks that the default models have loaded so far, for a host that manages a device's memory."""
    for model in _SHARED.values():
        yield model.detector.model
        if "outliner" in vars(model):
            yield model.outliner.networks


def _corners(*boxes: Detection) -> np.ndarray:
    return np.array([box.corners for box in boxes])


def _boxed(box: Detection, rgb: np.ndarray) -> Found:
    return Found(box.label, window_of(box.corners, rgb.shape), np.ones((1, 1), bool), box.sure)


def _with_carried(boxes: Sequence[Detection]) -> list[list[Detection]]:
    """Each box, followed by those of the things that it carries. In a crowd, a bag is that of the nearest person."""
    parts = [[box] for box in boxes]
    people = [group for group in parts if group[0].label == "person" and group[0].sure]
    for thing in (box for box in boxes if box.score >= _LIKELY and box.label != "person"):
        bearers = [group for group in people if is_carried(thing.label, thing.corners, group[0].corners[None])]
        if bearers:
            min(bearers, key=lambda group: abs((group[0].corners - thing.corners)[::2].sum())).append(thing)
    return parts
