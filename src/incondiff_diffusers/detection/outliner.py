"""Outlines from boxes and points, by SAM 2.1. Each thing is cut out first, so the network can run at a small size."""

import copy
from typing import Any

import cv2
import numpy as np
import torch
from scipy import ndimage
from transformers import Sam2Model

from ..base.fields import Box, resize
from .hub import OUTLINER
from .networks import exactly, inference, load_weights, loading, normalized, tuned
from .objects import Found, area, cut_out, surroundings

_SMALL_SIDE, _LARGE_SIDE = 224, 448
"""Input sides that its attention windows divide evenly. The second takes 3.5 times as long, and is for large things."""
_LARGE_FROM = 400
"""The side of a cut-out, in pixels, from which it takes the larger input."""
_EDGE_LOGIT = -1.0
"""The logit at which an outline is drawn. A strap left behind shows more than some ground taken along."""
_ROOM = 0.045
"""The network cuts off an elbow outside its box, so it is also given one that is larger by this share."""
_SLACK = 0.1
"""How far a thing may reach out of its box, as a share of the box's size."""
_SPECK = 0.02
"""A separate part with less than this share of a boxed thing is none of it."""
_LEAST_SCORE = 0.7
"""The overlap that the network must predict for its own outline of something unnamed or doubted."""


class Outliner:
    def __init__(self, device: torch.device) -> None:
        with loading(OUTLINER):
            model = load_weights(Sam2Model, OUTLINER).to(device)
        tuned(model.vision_encoder, device)
        self.models, self.device = {side: _at_size(model, side) for side in (_SMALL_SIDE, _LARGE_SIDE)}, device
        self.networks = torch.nn.ModuleList(self.models.values())

    def around(self, rgb: np.ndarray, label: str, boxes: np.ndarray, quick: bool = False, sure: bool = True) -> Found:
        """One thing made of the things in `boxes` (N, 4), such as a person and a bag.

        One that is not `sure` becomes so if the network believes in its own outline.
        """
        window = surroundings(np.r_[boxes[:, :2].min(0), boxes[:, 2:].max(0)], rgb.shape)
        roomy = boxes[0] + _ROOM * np.sqrt(area(boxes[0])) * np.array([-1, -1, 1, 1])
        crop, corners = cut_out(rgb, window), _within(window, np.r_[[roomy], boxes].reshape(-1, 2)).reshape(-1, 4)
        side = _LARGE_SIDE if max(crop.shape) >= _LARGE_FROM and not quick else _SMALL_SIDE
        logits, scores = (part[:, 0] for part in self._run(crop, side, "input_boxes", corners))
        wide, *outlines = (
            _tidied(resize(own, crop.shape) > _EDGE_LOGIT, box) for own, box in zip(logits, corners, strict=True)
        )
        if (wide & ~outlines[0]).sum() < 0.15 * outlines[0].sum():  # More is the background, in place of the thing.
            outlines[0] |= wide
        core = outlines[0] if len(outlines) > 1 else None
        return Found(label, window, np.any(outlines, 0), sure or bool(scores[1] >= _LEAST_SCORE), core)

    def whole(self, rgb: np.ndarray, box: np.ndarray) -> Found:
        """All of the thing in a `box`. Of a ship, the network offers hull, sails and both; they are joined."""
        window = surroundings(box, rgb.shape)
        crop = cut_out(rgb, window)
        corners = _within(window, box.reshape(2, 2)).ravel()
        (logits,), _ = self._run(crop, _LARGE_SIDE, "input_boxes", corners[None], several=True)
        parts = ndimage.label(resize(logits.max(0), crop.shape) > _EDGE_LOGIT)[0]
        is_large = np.bincount(parts.ravel()) > _SPECK * np.count_nonzero(parts)
        return Found("thing", window, _tidied(is_large[parts] & (parts > 0), corners))

    def at(self, rgb: np.ndarray, point: tuple[int, int]) -> Found | None:
        """The whole thing at a point (x, y): the largest clear outline in the first surroundings that hold one."""
        reach, size, best = max(max(rgb.shape) / 12, _SMALL_SIDE / 2), np.array(rgb.shape[1::-1]), None
        while True:
            (left, top), (right, bottom) = (np.clip(np.add(point, way), 0, size).astype(int) for way in (-reach, reach))
            window = np.s_[top:bottom, left:right]
            crop, spot = cut_out(rgb, window), _within(window, np.array([point]) + 0.5)
            (logits,), (scores,) = self._run(crop, _LARGE_SIDE, "input_points", spot[None], several=True)
            x, y = (spot[0] * crop.shape[1::-1]).astype(int)
            is_cut = False
            for own, score in zip(logits, scores, strict=True):
                parts = ndimage.label(resize(own, crop.shape) > _EDGE_LOGIT)[0]
                outline = ndimage.binary_fill_holes(parts == parts[y, x]) & (parts[y, x] > 0)
                edges = outline[:, 0], outline[0], outline[:, -1], outline[-1]
                inner = np.r_[left, top, size - (right, bottom)] > 0
                if score < min(_LEAST_SCORE, scores.max()) or not outline.any():
                    continue
                if any(edge.any() and is_inner for edge, is_inner in zip(edges, inner, strict=True)):
                    is_cut = True
                elif best is None or outline.mean() * _area(window) > best.outline.mean() * _area(best.window):
                    best = Found("thing", window, outline)
            if not is_cut:
                return best
            reach *= 2.5

    def _run(
        self, crop: np.ndarray, side: int, kind: str, prompts: np.ndarray, several: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each prompt, given from 0 to 1 across the crop: the logits of its outlines, and their scores."""
        given: dict[str, Any] = {kind: torch.tensor(prompts * side, dtype=torch.float32, device=self.device)[None]}
        with inference(self.device):
            features = self.models[side].get_image_embeddings(normalized(crop, (side, side), self.device))
        with exactly(self.device):
            given["image_embeddings"] = [feature.float() for feature in features]
            output = self.models[side](**given, multimask_output=several)
        return output.pred_masks[0].cpu().numpy(), output.iou_scores[0].cpu().numpy()


def _at_size(model: Any, side: int) -> Any:
    """The same weights, for square pictures of this side."""
    sized = copy.deepcopy(model, {id(part): part for part in (model.vision_encoder, model.mask_decoder)})
    sized.backbone_feature_sizes = [(side // stride,) * 2 for stride in (4, 8, 16)]
    sized.prompt_encoder.input_image_size, sized.prompt_encoder.image_embedding_size = side, (side // 16,) * 2
    return sized


def _area(window: Box) -> int:
    return (window[0].stop - window[0].start) * (window[1].stop - window[1].start)


def _within(window: Box, points: np.ndarray) -> np.ndarray:
    """Points (N, 2), from 0 to 1 across the window."""
    start, stop = np.array([[window[1].start, window[0].start], [window[1].stop, window[0].stop]])
    return (points - start) / (stop - start)


def _tidied(outline: np.ndarray, box: np.ndarray) -> np.ndarray:
    """An outline without small gaps or anything far out of its box; or the box itself, if little stands out."""
    corners = box.reshape(2, 2) * outline.shape[::-1]
    slack = _SLACK * np.sqrt(np.ptp(corners, axis=0).prod())

    def drawn(margin: float) -> np.ndarray:
        first, last = (corners + np.array([[-margin], [margin]])).astype(int).tolist()
        return cv2.rectangle(np.zeros(outline.shape, np.uint8), first, last, (1,), -1) > 0

    outline, inside = outline & drawn(slack), drawn(0)
    if outline.sum() < 0.1 * inside.sum():
        return drawn(slack)
    gaps = ndimage.label(ndimage.binary_fill_holes(outline) & ~outline)[0]
    return outline | (np.bincount(gaps.ravel()) < 0.05 * outline.sum())[gaps]
