"""What a call returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from diffusers.utils import BaseOutput

from ..base.fields import resize
from ..images import Photo
from ..images.border import Border
from ..images.extras import without_extras
from ..images.signature import signed
from ..scene.parts import ContextReport

OUTPUT_TYPES = ("pil", "np", "pt", "latent", "photo")


@dataclass
class InConDiffPipelineOutput(BaseOutput):
    images: Any
    """The filled pictures, at the size of the input."""
    nsfw_content_detected: None = None
    coverage: list[np.ndarray] | None = None
    """For each picture (H, W) float32: 1 where a photo saw the pixel, 0 where it was invented. Guided models only."""
    context_used: list[list[bool]] | None = None
    """For each picture and each of its views, whether the view was used."""
    context_reports: list[list[ContextReport]] | None = None
    """Likewise: why it was left out, or the strangers that were kept out of it."""
    borders: list[Border] | None = None
    """For each picture, the pixels that `extend` added on the left, top, right and bottom, before any resizing."""


class Picture(NamedTuple):
    """One finished picture, in the form that `output_type` asks for."""

    image: Any
    coverage: np.ndarray | None
    reports: list[ContextReport]


def output_size(size: tuple[int, int], width: int | None, height: int | None) -> tuple[int, int]:
    """(width, height). A side that is not given keeps the aspect ratio of `size`."""
    scale = width / size[0] if width else height / size[1] if height else 1
    return width or max(1, round(size[0] * scale)), height or max(1, round(size[1] * scale))


def present(photo: Photo, coverage: np.ndarray | None, size: tuple[int, int], output_type: str) -> tuple[Any, Any]:
    """The photo as `output_type`, and its coverage, at `size`. Resizing after the fill keeps the hole's pixels out."""
    if output_type in ("pil", "photo"):
        photo = signed(replace(photo, info=without_extras(photo.info)))
    if size != photo.size:
        photo, coverage = photo.resized(size), coverage if coverage is None else resize(coverage, size[::-1])
    return photo if output_type == "photo" else photo.to_pil() if output_type == "pil" else photo.to_float(), coverage


def batched(tensors: list[torch.Tensor]) -> torch.Tensor | list[torch.Tensor]:
    """Tensors (1, C, H, W) as one batch, or as they are if their sizes differ."""
    return torch.cat(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors


def gather(pictures: list[Picture], output_type: str, borders: Sequence[Border] = ()) -> InConDiffPipelineOutput:
    images: Any = [picture.image for picture in pictures]
    if output_type == "latent":
        images = batched(images)
    elif output_type in ("np", "pt"):
        images = np.stack(images) if output_type == "np" else torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    coverage = [picture.coverage for picture in pictures if picture.coverage is not None]
    reports = [picture.reports for picture in pictures]
    used = [[report.used for report in own] for own in reports]
    return InConDiffPipelineOutput(images, None, coverage or None, used, reports, list(borders) or None)
