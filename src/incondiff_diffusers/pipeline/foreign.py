"""Loading another model's inpainting pipeline, as a flag names it."""

import inspect
import os
from typing import Any

from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..base import InputError
from ..base.files import local
from .inpaint import InConDiffInpaintPipeline


def load_inpainter(source: str, flag: str, **options: Any) -> Any:
    from diffusers.pipelines.auto_pipeline import AutoPipelineForInpainting

    name = os.fspath(local(source)) if local(source).exists() else source
    try:
        config: Any = InConDiffInpaintPipeline.load_config(name)
        if config.get("_class_name") == InConDiffInpaintPipeline.__name__:
            raise ValueError("it is an InConDiff checkpoint, which is given with --checkpoint")
        pipe = DiffusionPipeline.from_pretrained(name, **options)
        inpaints = "mask_image" in inspect.signature(pipe.__call__).parameters
        return pipe if inpaints else AutoPipelineForInpainting.from_pipe(pipe)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(f"{flag} {source} cannot be loaded as an inpainting pipeline: {error}") from error
