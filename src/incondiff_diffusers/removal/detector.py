"""Boxes from DETR, with a closer look at large photos for small things."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.fusion import fuse_conv_bn_weights
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from .classes import CARRIED
from .networks import inference, load_weights, loading, normalized
from .objects import Window, area, is_carried, shared_area

DETECTOR = "facebook/detr-resnet-50"
_PIXELS = 800 * 1066  # The largest size that it was trained at.
_LONGEST = 1333
_SMALL = 64
"""The height or width, in the detector's pixels, below which it starts to miss things."""
_SURE, _FAINT = 0.6, 0.25
_CONFUSED = [{"car", "truck"}, {"chair", "couch"}, {"backpack", "handbag", "suitcase"}]


class Box(NamedTuple):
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
            config = DetrConfig.from_pretrained(DETECTOR, backbone_config=ResNetConfig())
            model = load_weights(DetrForObjectDetection, DETECTOR, config=config, key_mapping=_from_timm())
        for unit in [unit for unit in model.modules() if hasattr(unit, "convolution")]:
            conv, norm, unit.normalization = unit.convolution, unit.normalization, torch.nn.Identity()
            statistics = norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, None, *statistics)
        self.model, self.device = model.to(device, memory_format=torch.channels_last), device

    def __call__(self, rgb: np.ndarray, classes: Sequence[str]) -> list[Box]:
        """The things of these classes and what the people among them carry, the surest first."""
        wanted = [*classes, *(CARRIED if "person" in classes else ())]
        boxes = [box for window, largest in _looks(rgb.shape) for box in self._look(rgb, window, wanted, largest)]
        kept: list[Box] = []
        for box in sorted(boxes, key=lambda box: -box.score):
            others = np.array([other.corners for other in kept if other.label == box.label]).reshape(-1, 4)
            shared = shared_area(box.corners, others)
            if not (shared > 0.55 * (area(box.corners) + area(others) - shared)).any():
                kept.append(box)
        people = np.array([box.corners for box in kept if box.label == "person" and box.sure]).reshape(-1, 4)
        return [box for box in kept if box.label in classes or is_carried(box.corners, people)]

    def _look(self, rgb: np.ndarray, window: Window, classes: Sequence[str], largest: float) -> Iterator[Box]:
        crop = rgb[window]
        height, width = crop.shape[:2]
        scale = _scale(crop.shape)
        with inference(self.device):
            output = self.model(
                normalized(crop, (max(32, round(height * scale)), max(32, round(width * scale))), self.device)
            )
        centres, sides = np.split(output.pred_boxes[0].float().cpu().numpy(), 2, axis=1)
        corners = np.c_[centres - sides / 2, centres + sides / 2].clip(0, 1) * [width, height, width, height]
        corners += [window[1].start, window[0].start] * 2
        chances, ids = output.logits[0].float().softmax(-1).cpu().numpy(), self.model.config.label2id

        labels = [name for name in classes if name in ids]
        scores = chances[:, [ids[name] for name in labels]]
        for column, name in enumerate(labels):  # A van that is half car and half truck is sure as either.
            for kin in (kin for kin in _CONFUSED if name in kin):
                scores[:, column] = np.minimum(3 * scores[:, column], chances[:, [ids[k] for k in sorted(kin)]].sum(1))
        for box, row in zip(corners, scores, strict=True):
            if row.max() >= _FAINT and area(box) >= 4 and (box[2:] - box[:2]).max() < largest:
                yield Box(labels[row.argmax()], box, float(row.max()))


def _scale(shape: Sequence[float]) -> float:
    """Small photos are enlarged, which finds more in them, up to a point."""
    return min(np.sqrt(_PIXELS / (shape[0] * shape[1])), _LONGEST / max(shape[:2]), 2)


def _looks(shape: tuple[int, ...]) -> Iterator[tuple[Window, float]]:
    """The whole photo, then tiles of it if it had to be reduced much; each with the largest object to accept.

    A tile is trusted only with what is too small for the whole: with less around them, statues pass for people.
    """
    yield np.s_[0 : shape[0], 0 : shape[1]], np.inf
    if (scale := _scale(shape)) < 0.6:
        largest = _SMALL / scale
        side = max(np.sqrt(shape[0] * shape[1]) / 2, 800)
        spans = []
        for length in shape[:2]:
            edges = np.linspace(0, length, max(1, round(length / side)) + 1)
            ends = zip(edges[:-1] - largest / 2, edges[1:] + largest / 2, strict=True)
            spans.append([slice(max(0, int(start)), min(length, int(stop))) for start, stop in ends])
        for rows, columns in product(*spans):
            yield (rows, columns), largest


def _from_timm() -> dict[str, str]:
    """The weights are named for timm's ResNet, which needs torchvision. transformers has the same network."""
    parts = {"conv": "convolution", "bn": "normalization"}
    names = {rf"model\.{old}1\.": f"model.embedder.embedder.{new}." for old, new in parts.items()}
    block = {rf"downsample\.{index}": f"shortcut.{new}" for index, new in enumerate(parts.values())}
    block |= {f"{old}{index + 1}": f"layer.{index}.{new}" for index in range(3) for old, new in parts.items()}
    for stage, (old, new) in product(range(4), block.items()):
        names[rf"layer{stage + 1}\.(\d+)\.{old}\."] = rf"encoder.stages.{stage}.layers.\1.{new}."
    return names
