"""Makes this repository a ComfyUI extension when it is cloned into `custom_nodes`. See docs/comfyui.md."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any


async def comfy_entrypoint() -> Any:
    sys.path.insert(0, str(Path(__file__).resolve().with_name("src")))  # The nodes run on this clone's own code.
    return await import_module(".integrations.comfyui", __name__).comfy_entrypoint()
