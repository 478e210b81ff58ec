"""Loading another model's inpainting pipeline, as a flag names it."""

import inspect
import os
from contextlib import suppress
from typing import Any

import torch
from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..base import InputError
from ..base.devices import has_bfloat16
from ..base.files import local
from .handover import Inpainter
from .pipeline_incondiff_inpaint import InConDiffInpaintPipeline


def dtype_for(device: torch.device) -> torch.dtype:
    """The precision for a large model: full on a CPU, and otherwise a half precision that the device has."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def load_inpainter(source: str, flag: str, dtype: torch.dtype = torch.float32, **options: Any) -> Any:
    """The inpainting pipeline of a folder or Hub id, together with the prior that its model card names."""
    from diffusers.pipelines.auto_pipeline import AutoPipelineForInpainting

    name = os.fspath(local(source)) if local(source).exists() else source
    try:
        config: Any = InConDiffInpaintPipeline.load_config(name)
        if config.get("_class_name") == InConDiffInpaintPipeline.__name__:
            raise ValueError("it is an InConDiff checkpoint, which is given with --checkpoint")
        pipe = _load_any_variant(name, dtype=dtype, load_connected_pipeline=True, **options)
        if "mask_image" not in inspect.signature(pipe.__call__).parameters:
            pipe = AutoPipelineForInpainting.from_pipe(pipe)
        Inpainter(pipe).check()
        return pipe
    except (ImportError, OSError, ValueError) as error:
        raise InputError(f"{flag} {source} cannot be loaded as an inpainting pipeline: {error}") from error


def _load_any_variant(name: str, **options: Any) -> Any:
    """The plain weights, or else the `fp16` variant: Stable Diffusion 1.5 inpainting has no other safetensors."""
    try:
        return DiffusionPipeline.from_pretrained(name, **options)
    except OSError:
        with suppress(OSError, ValueError):  # Without that variant, the first error names the cause.
            return DiffusionPipeline.from_pretrained(name, variant="fp16", **options)
        raise
