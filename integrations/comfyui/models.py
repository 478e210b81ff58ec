"""Our networks under ComfyUI's model management, which takes them off its device when it needs the room."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from comfy import model_management
from comfy.model_patcher import ModelPatcher

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.detection.default import loaded_networks

_ROOM = 2 * 2**30
"""Bytes that ComfyUI frees on its device first. More unloads its other models sooner, and less may run out."""


class InConDiffNetwork(torch.nn.ModuleList):
    """ComfyUI logs a model by its class, and sets its `device`, which ours do not allow."""


@contextmanager
def managed_pipeline() -> Iterator[InConDiffInpaintPipeline]:
    """The pipeline, with all networks on ComfyUI's device. Any that the run loads are then handed to ComfyUI too."""
    _load(_ROOM)
    try:
        yield _pipeline()
    finally:
        _load(0)


def _load(room: int) -> None:
    patchers = [_patcher(network) for network in (_pipeline().transformer, *loaded_networks())]
    model_management.load_models_gpu(patchers, memory_required=room, force_full_load=True)


@cache
def _pipeline() -> InConDiffInpaintPipeline:
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    pipe.set_progress_bar_config(disable=True)
    return pipe


@cache
def _patcher(network: torch.nn.Module) -> ModelPatcher:
    devices = model_management.get_torch_device(), model_management.unet_offload_device()
    return ModelPatcher(InConDiffNetwork([network]), *devices)
