"""The default segmenter: DETR's boxes, cut down to outlines with DINOv2's features."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import ndimage, special
from transformers import Dinov2Model

from ..base.fields import resize
from .classes import DEFAULT_CLASSES
from .detector import Box, Detector
from .networks import inference, load_weights, loading, normalized
from .objects import Found, Window, area, cut_out, shared_area, surroundings

FEATURES = "facebook/dinov2-small"
_PATCH = 14
_PATCHES = 320, 900
"""The fewest and the most for a window. A distant figure is enlarged until its limbs have patches of their own."""
_SLACK = 0.08
"""How far an object may reach out of its box, as a share of the box's size."""


class Outliner:
    classes: Sequence[str] = DEFAULT_CLASSES

    def __init__(self, device: torch.device) -> None:
        self.detector, self.device = Detector(device), device
        with loading(FEATURES):
            self.model = load_weights(Dinov2Model, FEATURES).to(device)

    def __call__(self, rgb: np.ndarray, classes: Sequence[str]) -> Iterator[Found]:
        boxes = self.detector(rgb, classes)
        sure = [box for box in boxes if box.sure]
        for window, members in _groups(sure, rgb.shape):
            crop = cut_out(rgb, window)
            own, everyone = (_within(window, group) for group in (members, sure))
            score = resize(_separate(self._features(crop), own, everyone), crop.shape)
            for box, corners in zip(members, own, strict=True):
                yield Found(box.label, window, _outline(score, corners))
        for box in (box for box in boxes if not box.sure):
            window = surroundings(box.corners, rgb.shape)
            yield Found(box.label, window, _cover(_within(window, [box])[0], (64, 64)) > 0, sure=False)

    def _features(self, crop: np.ndarray) -> np.ndarray:
        """(rows, columns, C), each of length 1."""
        pixels = crop[..., 0].size
        scale = np.sqrt(np.clip(pixels / 36, *_PATCHES) / pixels)
        rows, columns = (max(2, round(side * scale)) for side in crop.shape[:2])
        with inference(self.device):
            tokens = self.model(normalized(crop, (rows * _PATCH, columns * _PATCH), self.device)).last_hidden_state
        return torch.nn.functional.normalize(tokens[0, 1:].float(), dim=1).cpu().numpy().reshape(rows, columns, -1)


def _groups(boxes: list[Box], shape: tuple[int, ...]) -> Iterator[tuple[Window, list[Box]]]:
    """Each window, with the boxes to outline in it: the largest left, its neighbours in size, and what they hold."""
    boxes = sorted(boxes, key=lambda box: -area(box.corners))
    while boxes:
        first, corners = boxes[0], np.array([box.corners for box in boxes])
        rows, columns = surroundings(first.corners, shape)
        inside = shared_area(np.array([columns.start, rows.start, columns.stop, rows.stop]), corners)
        joins = (inside > 0.7 * area(corners)) & (area(corners) > 0.25 * area(first.corners))
        for owner in [box for box, joined in zip(boxes, joins, strict=True) if joined]:
            held = (shared_area(owner.corners, corners) > 0.5 * area(corners)) & [b.label != owner.label for b in boxes]
            joins |= held & (area(corners) > 0.02 * area(first.corners))
        both = np.r_[corners[joins, :2].min(0), corners[joins, 2:].max(0)]
        yield surroundings(both, shape), [box for box, joined in zip(boxes, joins, strict=True) if joined]
        boxes = [box for box, joined in zip(boxes, joins, strict=True) if not joined]


def _within(window: Window, boxes: list[Box]) -> np.ndarray:
    """(N, 4): the boxes' corners, from 0 to 1 across the window."""
    rows, columns = window
    start, stop = np.array([[columns.start, rows.start] * 2, [columns.stop, rows.stop] * 2])
    return (np.array([box.corners for box in boxes]) - start) / (stop - start)


def _cover(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The share of each cell of a grid that a box covers."""
    y, x = (np.diff(np.arange(shape[a] + 1).clip(box[1 - a] * shape[a], box[3 - a] * shape[a])) for a in (0, 1))
    return np.outer(y, x)


def _middle(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """1 in the middle of a box, falling to 0 at its edges."""
    y, x = (((np.arange(shape[a]) + 0.5) / shape[a] - box[1 - a]) / (box[3 - a] - box[1 - a]) for a in (0, 1))
    return np.outer(np.sqrt((4 * y * (1 - y)).clip(0)), (4 * x * (1 - x)).clip(0))


def _separate(features: np.ndarray, boxes: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    """How far each patch belongs to the things in `boxes`, from about 0 to 1.

    The patches outside every box are background, and those inside that look like none of them are the object. A
    linear classifier is fitted to these guesses, and again to its own answers.
    """
    shape, patches = features.shape[:2], features.reshape(-1, features.shape[2])
    inside, middle, taken = (
        np.max([field(box, shape) for box in group], 0).ravel()
        for field, group in ((_cover, boxes), (_middle, boxes), (_cover, everyone))
    )
    outside = taken < 0.05
    if outside.mean() < 0.08:  # The boxes fill the window, so their corners have to stand for the background.
        outside |= middle <= np.quantile(middle, 0.08)
    likeness = np.sort(patches @ patches[outside].T, 1)[:, -3:].mean(1)
    usual, core = np.median(likeness[outside]), np.average(likeness, weights=middle**2 + 1e-9)
    novelty = ((usual - likeness) / max(usual - core, 1e-3)).clip(0, 1)
    front, back = inside * novelty**2 * (0.2 + middle), outside + inside * (0.5 - novelty).clip(0)

    inputs = np.pad(patches, ((0, 0), (0, 1)), constant_values=3)
    for _ in range(2):
        front, back = ((weight / (weight.sum() + 1e-9)).astype(np.float32) for weight in (front, back))
        gram = (inputs.T * (front + back)) @ inputs + 0.01 * np.eye(inputs.shape[1], dtype=np.float32)
        score = inputs @ np.linalg.solve(gram, inputs.T @ front)
        chance = special.expit(12 * (score - 0.5))
        front, back = inside * chance * (0.5 + middle), outside + 0.3 * inside * (1 - chance)
    return score.reshape(shape)


def _outline(score: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The object in one box, without gaps or stray specks. If none stands out, the box itself."""
    sides = (box[2:] - box[:2]) * score.shape[::-1]
    slack = _SLACK * np.sqrt(sides.prod()) / np.array(score.shape[::-1])
    inside = _cover(box, score.shape) > 0
    level = np.where(inside, 0.3, 0.45)  # A shoe left behind shows more than some ground taken along.
    parts = ndimage.label((score > level) & (_cover(box + np.r_[-slack, slack], score.shape) > 0))[0]
    sizes = np.bincount(parts[inside & (parts > 0)], minlength=parts.max() + 1)
    if sizes.sum() < 0.1 * inside.sum():
        return inside
    outline = (sizes > 0.03 * sizes.max())[parts]
    gaps = ndimage.label(ndimage.binary_fill_holes(outline) & ~outline)[0]
    return outline | (np.bincount(gaps.ravel()) < 0.05 * outline.sum())[gaps]
