"""InConDiff's nodes for ComfyUI."""

from typing import Any


async def comfy_entrypoint() -> Any:
    from .nodes import InConDiffExtension  # It needs ComfyUI.

    return InConDiffExtension()
