"""The output of the pipeline, and the forms that its pictures take."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from diffusers.utils import BaseOutput

from ..base.fields import resize
from ..images import LayeredPhoto, Photo, Place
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
    """For each picture and each of its views, why the view was left out, or the strangers that were kept out of it."""
    borders: list[Border] | None = None
    """For each picture, the pixels that `extend` added on the left, top, right and bottom, before any resizing."""
    places: list[list[Place]] | None = None
    """For each picture, up to six places in which a flaw is likely, the worst first. Guided models only."""
    layers: list[LayeredPhoto] | None = None
    """For each picture, with `return_layers`: the photo, the fill and the views, for `save_layers`."""


class Finished(NamedTuple):
    """One picture of the output, with all that is told about it."""

    image: Any
    coverage: np.ndarray | None = None
    places: list[Place] | None = None
    layers: LayeredPhoto | None = None


def output_size(size: tuple[int, int], width: int | None, height: int | None) -> tuple[int, int]:
    """Return (width, height). A side that is not given keeps the aspect ratio of `size`."""
    scale = width / size[0] if width else height / size[1] if height else 1
    return width or max(1, round(size[0] * scale)), height or max(1, round(size[1] * scale))


def postprocess(finished: Finished, size: tuple[int, int], output_type: str) -> Finished:
    """Resize a filled photo, its coverage and its places to `size`, and convert the photo to `output_type`."""
    photo, coverage, places, layers = finished
    if output_type in ("pil", "photo") or layers:
        photo = signed(replace(photo, info=without_extras(photo.info)))
    if size != photo.size:
        places = places and [place.resized(photo.size, size) for place in places]
        photo = photo.resized(size)
        coverage = None if coverage is None else resize(coverage, size[::-1])
    image = photo if output_type == "photo" else photo.to_pil() if output_type == "pil" else photo.to_float()
    return Finished(image, coverage, places, layers and replace(layers, result=photo))


def from_photo(photo: Photo, output_type: str) -> Any:
    """One finished picture in an `output_type`: (H, W, 3) for "np", and (3, H, W) for "pt"."""
    if output_type in ("photo", "pil"):
        return photo if output_type == "photo" else photo.to_pil()
    return photo.to_float() if output_type == "np" else torch.from_numpy(photo.to_float()).permute(2, 0, 1)


def batched(tensors: list[torch.Tensor]) -> torch.Tensor | list[torch.Tensor]:
    """Join tensors (1, C, H, W) into one batch, or leave them in a list if their sizes differ."""
    return torch.cat(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors


def build_output(
    results: list[Finished], reports: list[list[ContextReport]], borders: list[Border], output_type: str
) -> InConDiffPipelineOutput:
    """Collect the `results` of `postprocess` and the other lists, each of which has an entry for each picture."""
    images: Any = [result.image for result in results]
    if output_type == "latent":
        images = batched(images)
    elif output_type in ("np", "pt"):
        images = np.stack(images) if output_type == "np" else torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    coverage = [result.coverage for result in results if result.coverage is not None]
    places = [result.places for result in results if result.places is not None]
    layers = [result.layers for result in results if result.layers]
    used = [[report.used for report in own] for own in reports]
    return InConDiffPipelineOutput(
        images, None, coverage or None, used, reports, borders or None, places or None, layers or None
    )
