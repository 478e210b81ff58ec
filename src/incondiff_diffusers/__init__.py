"""Reference-guided inpainting as a diffusers pipeline."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import InputError
    from .base.errors import VideoWarning
    from .detection import Segmenter
    from .images.extras import DroppedDataWarning
    from .model.transformer import InConDiffTransformer2DModel
    from .pipeline.blocks import InConDiffInpaintBlocks
    from .pipeline.extent import UnextendedWarning
    from .pipeline.handover import InpainterWarning
    from .pipeline.inpaint import IgnoredArgumentWarning, InConDiffInpaintPipeline, UnmatchedContextWarning
    from .pipeline.registry import register
    from .removal import choose_views, remove_objects
    from .removal.choice import SkippedFileWarning
    from .removal.remove import RemovalWarning
    from .scene import Alignment
    from .scene.strangers import StrangerCheckWarning
    from .scheduler import InConDiffScheduler

# Imported on first use, so that the command line starts without torch.
_MODULES = {
    "Alignment": "scene",
    "DroppedDataWarning": "images.extras",
    "IgnoredArgumentWarning": "pipeline.inpaint",
    "InConDiffInpaintBlocks": "pipeline.blocks",
    "InConDiffInpaintPipeline": "pipeline.inpaint",
    "InConDiffScheduler": "scheduler",
    "InConDiffTransformer2DModel": "model.transformer",
    "InpainterWarning": "pipeline.handover",
    "InputError": "base",
    "RemovalWarning": "removal.remove",
    "Segmenter": "detection",
    "SkippedFileWarning": "removal.choice",
    "StrangerCheckWarning": "scene.strangers",
    "UnextendedWarning": "pipeline.extent",
    "UnmatchedContextWarning": "pipeline.inpaint",
    "VideoWarning": "base.errors",
    "choose_views": "removal",
    "register": "pipeline.registry",
    "remove_objects": "removal",
}
__all__ = [*_MODULES, "bundled_checkpoint"]


def __getattr__(name: str) -> Any:
    if name in ("ModelMixin", "SchedulerMixin"):  # diffusers looks for these in the library that an index names.
        return getattr(import_module("diffusers"), name)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def bundled_checkpoint() -> str:
    """The folder of the trained `compact` checkpoint that is installed with the package."""
    return str(Path(__file__).parent / "checkpoint")
