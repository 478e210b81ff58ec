"""Boxes from DETR, with a closer look at large photos for small things."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from ..base.fields import Box
from .classes import CARRIED, RIDDEN
from .hub import DETECTOR, pretrained
from .networks import exactly, inference, load_weights, loading, normalized, tuned
from .objects import area, shared_area, window_of

_SMALL_PHOTO_PIXELS, _OVERVIEW_PIXELS, _TILE_PIXELS = 640 * 850, 420 * 560, 500 * 660
"""The area in pixels of a look: the only one at a small photo, that at all of a large one, and that at a tile of it."""
_LONGEST_SIDE = 1333
"""DETR was trained on no longer pictures."""
_SMALLEST_THING = 72
"""The height or width, in the detector's pixels, below which it starts to miss things."""
_TILE_SIDE = 1600
"""The most of a photo's pixels across a tile."""
_CERTAIN, _SURE, _FAINT = 0.98, 0.6, 0.25
"""Scores: one that needs no closer look, one that counts, and one that is worth that look."""
_SURE_AT_A_GLANCE = 0.93
"""The score that all but people need in a quick look: in a small picture, a bush passes for a car."""
_MOST_DOUBTED, _CLOSE_SIDE, _CONTEXT = 40, 192, 0.6
"""The most closer looks at one photo, their side in pixels, and their margin as a share of the box."""
_FROM_AFAR = 0.4
"""The weight of the first look in a doubted box's score, beside that of the closer one."""
_SAME_THING = 0.55
"""The intersection over union from which two boxes hold one thing. Less merges people who walk side by side."""
_CONFUSED = [{"car", "truck"}, {"chair", "couch"}, {"backpack", "handbag", "suitcase"}]
"""Classes among which the detector splits its score for one thing."""


class Detection(NamedTuple):
    label: str
    corners: np.ndarray
    """Left, top, right and bottom, in pixels."""
    score: float

    @property
    def sure(self) -> bool:
        return self.score >= _SURE


class Detector:
    def __init__(self, device: torch.device) -> None:
        with loading(DETECTOR):
            config = pretrained(DetrConfig, DETECTOR, backbone_config=ResNetConfig())
            model = load_weights(DetrForObjectDetection, DETECTOR, config=config, key_mapping=_from_timm())
        for unit in [unit for unit in model.modules() if hasattr(unit, "convolution")]:
            conv, norm, unit.normalization = unit.convolution, unit.normalization, torch.nn.Identity()
            statistics = norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, None, *statistics)
        self.model, self.device = model.to(device, memory_format=torch.channels_last), device
        tuned(model.model, device)

    def __call__(
        self, rgb: np.ndarray, classes: Sequence[str], point: tuple[int, int] | None = None
    ) -> list[Detection]:
        """The things of these classes and what people carry, the surest first. A `point` (x, y) narrows the search."""
        boxes = []
        for window, pixels, largest in _looks(rgb.shape):
            if point is None or all(side.start <= at < side.stop for side, at in zip(window[::-1], point, strict=True)):
                found = self._look(rgb, window, classes, _scale(rgb[window].shape, pixels))
                boxes += [box for box in found if _is_whole_in(box, window, rgb.shape, largest)]
        boxes = _distinct(boxes)
        doubted = [index for index, box in enumerate(boxes) if box.label in classes and box.score < _CERTAIN]
        for index in doubted[:_MOST_DOUBTED]:
            if _is_in_a_crowd(boxes[index], boxes[:index]):
                boxes[index] = boxes[index]._replace(score=max(boxes[index].score, _SURE))
            elif point is None or shared_area(np.r_[point, np.add(point, 1)], boxes[index].corners[None]):
                boxes[index] = self._looked_at(rgb, boxes[index])
        return _distinct(boxes)

    def glance(self, rgb: np.ndarray, classes: Sequence[str]) -> list[Detection]:
        """The things that a quick look, at the picture's own size, is sure of.

        Someone in plain sight is found with certainty, so a doubtful one must pass a closer look: it may be a post.
        """
        boxes = _distinct(self._look(rgb, _whole(rgb.shape), classes, 1))
        for index, box in enumerate(boxes):
            if box.label == "person" and _SURE <= box.score < _CERTAIN and _is_in_plain_sight(box, boxes[:index], rgb):
                boxes[index] = box._replace(score=self._looked_at(rgb, box).score)
        return [
            box for box in boxes if box.score >= (_SURE if box.label in ("person", *CARRIED) else _SURE_AT_A_GLANCE)
        ]

    def _looked_at(self, rgb: np.ndarray, box: Detection) -> Detection:
        """A doubtful box, seen from close by: there a distant figure is plainly one, and a lamp plainly is not."""
        reach = max(_CONTEXT * (box.corners[2:] - box.corners[:2]).max(), 16)
        window = window_of(box.corners + reach * np.array([-1, -1, 1, 1]), rgb.shape)
        close = self._look(rgb, window, [box.label], _CLOSE_SIDE / np.sqrt(rgb[window][..., 0].size))
        # A box from afar may hold only part of a figure.
        size = area(box.corners)
        near = [own for own in close if own.label == box.label and area(own.corners) < 4 * size]
        shared = [(own, shared_area(box.corners, own.corners[None])[0]) for own in near]
        whole = [own for own, both in shared if both > 0.75 * size]
        partly = [own for own, both in shared if both > 0.3 * (size + area(own.corners) - both)]
        best = max(whole or partly, key=attrgetter("score"), default=None)
        if best is None:
            return box._replace(score=_FROM_AFAR * box.score)
        score = _FROM_AFAR * box.score + (1 - _FROM_AFAR) * best.score**2
        return Detection(box.label, best.corners if whole and best.sure else box.corners, score)

    def _look(self, rgb: np.ndarray, window: Box, classes: Sequence[str], scale: float) -> Iterator[Detection]:
        crop = rgb[window]
        height, width = crop.shape[:2]
        pixels = normalized(crop, (max(32, round(height * scale)), max(32, round(width * scale))), self.device)
        with inference(self.device):
            things = self.model.model(pixels).last_hidden_state[0].float()
        with exactly(self.device):
            boxes, logits = self.model.bbox_predictor(things).sigmoid(), self.model.class_labels_classifier(things)
        centres, sides = np.split(boxes.cpu().numpy(), 2, axis=1)
        corners = np.c_[centres - sides / 2, centres + sides / 2].clip(0, 1) * [width, height, width, height]
        corners += [window[1].start, window[0].start] * 2
        chances, ids = logits.softmax(-1).cpu().numpy(), self.model.config.label2id

        labels = [name for name in (*classes, *(CARRIED + RIDDEN if "person" in classes else ())) if name in ids]
        scores = chances[:, [ids[name] for name in labels]]
        for column, name in enumerate(labels):  # A van that is half car and half truck is sure as either.
            for kin in (kin for kin in _CONFUSED if name in kin):
                scores[:, column] = np.minimum(3 * scores[:, column], chances[:, [ids[k] for k in sorted(kin)]].sum(1))
        for box, row in zip(corners, scores, strict=True):
            if row.max() >= _FAINT and area(box) >= 4:
                yield Detection(labels[row.argmax()], box, float(row.max()))


def _distinct(boxes: Iterable[Detection]) -> list[Detection]:
    """Non-maximum suppression within each class. The surest come first."""
    boxes = sorted(boxes, key=lambda box: -box.score)
    rectangles = [(*box.corners[:2], *(box.corners[2:] - box.corners[:2])) for box in boxes]
    classes = np.unique([box.label for box in boxes], return_inverse=True)[1].tolist()
    kept = cv2.dnn.NMSBoxesBatched(rectangles, [box.score for box in boxes], classes, _FAINT, _SAME_THING)
    return [boxes[index] for index in sorted(kept)]


def _is_whole_in(box: Detection, tile: Box, shape: tuple[int, ...], largest: float) -> bool:
    """Whether it is small enough for a tile, and not cut off by an edge that only the tile has."""
    edges, margin = (
        np.array([tile[1].start, tile[0].start, tile[1].stop, tile[0].stop]),
        (tile[0].stop - tile[0].start) / 200,
    )
    is_cut = (np.abs(box.corners - edges) < margin) & (edges != [0, 0, shape[1], shape[0]])
    return bool((box.corners[2:] - box.corners[:2]).max() < largest and not is_cut.any())


def _is_in_a_crowd(box: Detection, surer: Sequence[Detection]) -> bool:
    """Whether `surer` people mostly hide this one, who then scores low from any distance and would leave a leg."""
    others = np.array([other.corners for other in surer if other.label == box.label == "person" and other.sure])
    shared = shared_area(box.corners, others.reshape(-1, 4))
    return bool(np.count_nonzero(shared) > 1 and shared.sum() > 0.7 * area(box.corners))


def _is_in_plain_sight(box: Detection, surer: Sequence[Detection], rgb: np.ndarray) -> bool:
    """Whether it is large, and neither the picture's edge nor a `surer` thing hides a part of it."""
    start, stop = box.corners.reshape(2, 2)
    is_inside = (start > 1).all() and (stop + 1 < rgb.shape[1::-1]).all()
    others = np.array([other.corners for other in surer if other.sure]).reshape(-1, 4)
    return bool(is_inside and (stop - start).max() >= _SMALLEST_THING and not shared_area(box.corners, others).any())


def _whole(shape: tuple[int, ...]) -> Box:
    return np.s_[0 : shape[0], 0 : shape[1]]


def _scale(shape: Sequence[float], pixels: int) -> float:
    """Small photos are enlarged, which finds more in them, up to a point."""
    return min(np.sqrt(pixels / (shape[0] * shape[1])), _LONGEST_SIDE / max(shape[:2]), 2)


def _looks(shape: tuple[int, ...]) -> Iterator[tuple[Box, int, float]]:
    """The whole photo, then tiles of a large one; each with the area of the look and the largest object to accept.

    A tile is trusted only with what is too small for the whole: with less around them, statues pass for people.
    """
    is_large = _scale(shape, _SMALL_PHOTO_PIXELS) < 0.75
    yield _whole(shape), _OVERVIEW_PIXELS if is_large else _SMALL_PHOTO_PIXELS, np.inf
    if is_large:
        largest, side = _SMALLEST_THING / _scale(shape, _OVERVIEW_PIXELS), np.sqrt(shape[0] * shape[1])
        side /= np.clip(np.ceil(side / _TILE_SIDE), 2, 4)
        spans = []
        for length in shape[:2]:
            edges = np.linspace(0, length, max(1, round(length / side)) + 1)
            ends = zip(edges[:-1] - largest / 3, edges[1:] + largest / 3, strict=True)
            spans.append([slice(max(0, int(start)), min(length, int(stop))) for start, stop in ends])
        for rows, columns in product(*spans):
            yield (rows, columns), _TILE_PIXELS, largest


def _from_timm() -> dict[str, str]:
    """The weights are named for timm's ResNet, which needs torchvision. transformers has the same network."""
    parts = {"conv": "convolution", "bn": "normalization"}
    names = {rf"model\.{old}1\.": f"model.embedder.embedder.{new}." for old, new in parts.items()}
    block = {rf"downsample\.{index}": f"shortcut.{new}" for index, new in enumerate(parts.values())}
    block |= {f"{old}{index + 1}": f"layer.{index}.{new}" for index in range(3) for old, new in parts.items()}
    for stage, (old, new) in product(range(4), block.items()):
        names[rf"layer{stage + 1}\.(\d+)\.{old}\."] = rf"encoder.stages.{stage}.layers.\1.{new}."
    return names
