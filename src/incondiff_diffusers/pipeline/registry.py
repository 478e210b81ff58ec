"""Opting in to diffusers' generic loaders."""

import diffusers
from diffusers.pipelines.auto_pipeline import AUTO_INPAINT_PIPELINES_MAPPING
from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES

from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .inpaint import InConDiffInpaintPipeline


def register() -> None:
    """Let `DiffusionPipeline` and `AutoPipelineForInpainting` load our checkpoints in this process.

    diffusers has no API for this, so it adds entries to three of its internal tables.
    """
    setattr(diffusers, InConDiffInpaintPipeline.__name__, InConDiffInpaintPipeline)
    AUTO_INPAINT_PIPELINES_MAPPING["incondiff"] = InConDiffInpaintPipeline
    for component, base in ((InConDiffTransformer2DModel, "ModelMixin"), (InConDiffScheduler, "SchedulerMixin")):
        LOADABLE_CLASSES[component.__module__] = {base: ["save_pretrained", "from_pretrained"]}
