"""InConDiff's nodes for ComfyUI. Link or copy this folder into its `custom_nodes`."""

from typing import Any


async def comfy_entrypoint() -> Any:
    from .nodes import InConDiffExtension  # Only this module needs ComfyUI.

    return InConDiffExtension()
