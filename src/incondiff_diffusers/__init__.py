"""Reference-guided inpainting as a diffusers pipeline."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .base import InputError
from .base.warnings import (
    DroppedDataWarning,
    IgnoredArgumentWarning,
    InpainterWarning,
    RemovalWarning,
    SkippedFileWarning,
    StrangerCheckWarning,
    UnchangedFillWarning,
    UnextendedWarning,
    UnmatchedContextWarning,
    VideoWarning,
)

if TYPE_CHECKING:
    from .clips.footage import read_frame
    from .detection import Segmenter
    from .model.detailer import InConDiffDetailModel
    from .model.judge import InConDiffJudgeModel
    from .model.transformer import InConDiffTransformer2DModel
    from .pipeline.album import choose_views
    from .pipeline.auto_pipeline import register
    from .pipeline.modular_blocks import InConDiffInpaintBlocks
    from .pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline
    from .removal import remove_everywhere, remove_objects
    from .scene import Alignment
    from .scheduler import InConDiffScheduler

# Imported on first use, so that the command line starts without torch.
_MODULES = {
    "Alignment": "scene",
    "InConDiffInpaintBlocks": "pipeline.modular_blocks",
    "InConDiffInpaintPipeline": "pipeline.pipeline_incondiff_inpaint",
    "InConDiffDetailModel": "model.detailer",
    "InConDiffJudgeModel": "model.judge",
    "InConDiffScheduler": "scheduler",
    "InConDiffTransformer2DModel": "model.transformer",
    "Segmenter": "detection",
    "choose_views": "pipeline.album",
    "read_frame": "clips.footage",
    "register": "pipeline.auto_pipeline",
    "remove_everywhere": "removal",
    "remove_objects": "removal",
}
_WARNINGS = [name for name in dir() if name.endswith("Warning")]
__all__ = [*_MODULES, "InputError", "bundled_checkpoint", *_WARNINGS]


def __getattr__(name: str) -> Any:
    if name in ("ModelMixin", "SchedulerMixin"):  # diffusers looks for these in the library that an index names.
        return getattr(import_module("diffusers"), name)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def bundled_checkpoint() -> str:
    """The folder of the trained `compact` checkpoint that is installed with the package."""
    return str(Path(__file__).parent / "checkpoint")
