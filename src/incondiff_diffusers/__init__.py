"""Reference-guided inpainting as a diffusers pipeline."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .base import InputError
    from .model.transformer import InConDiffTransformer2DModel
    from .pipeline.inpaint import InConDiffInpaintPipeline
    from .pipeline.registry import register
    from .removal import Segmenter, choose_views, remove_objects
    from .scheduler import InConDiffScheduler

# Imported on first use, so that the command line starts without torch.
_MODULES = {
    "InConDiffInpaintPipeline": "pipeline.inpaint",
    "InConDiffScheduler": "scheduler",
    "InConDiffTransformer2DModel": "model.transformer",
    "InputError": "base",
    "Segmenter": "removal",
    "choose_views": "removal",
    "register": "pipeline.registry",
    "remove_objects": "removal",
}
__all__ = [*_MODULES, "bundled_checkpoint"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def bundled_checkpoint() -> str:
    """The folder of the trained `compact` checkpoint that is installed with the package."""
    return str(Path(__file__).parent / "checkpoint")
