"""Register the pipeline with diffusers' generic loaders."""

import diffusers
from diffusers.configuration_utils import ConfigMixin
from diffusers.pipelines.auto_pipeline import AUTO_INPAINT_PIPELINES_MAPPING, AutoPipelineForInpainting
from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES
from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .loaders import without_stubs
from .pipeline_incondiff_inpaint import InConDiffInpaintPipeline


def register() -> None:
    """Let `DiffusionPipeline` and `AutoPipelineForInpainting` load our checkpoints in this process.

    diffusers has no API for this, so it adds entries to three of its internal tables, and has the two read an index
    of ours as our own class does.
    """
    setattr(diffusers, InConDiffInpaintPipeline.__name__, InConDiffInpaintPipeline)
    AUTO_INPAINT_PIPELINES_MAPPING["incondiff"] = InConDiffInpaintPipeline
    for component, base in ((InConDiffTransformer2DModel, "ModelMixin"), (InConDiffScheduler, "SchedulerMixin")):
        LOADABLE_CLASSES[component.__module__] = {base: ["save_pretrained", "from_pretrained"]}
    for loader in (DiffusionPipeline, AutoPipelineForInpainting):
        loader._dict_from_json_file = staticmethod(lambda path: without_stubs(ConfigMixin._dict_from_json_file(path)))
