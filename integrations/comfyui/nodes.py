"""The nodes, in ComfyUI's V3 API."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from comfy import model_management
from comfy.utils import ProgressBar
from comfy_api.latest import ComfyExtension, io

from incondiff_diffusers import InConDiffInpaintPipeline, Segmenter, bundled_checkpoint

from .jobs import Batch

_VIEWS = [f"view_{number}" for number in range(1, 7)]
_SIDES = "left", "top", "right", "bottom"
_FRAMES = ["auto", "pixels", "16:9", "3:2", "4:3", "1:1", "4:5", "9:16", "21:9"]
_ROOM = 2 * 2**30
"""Bytes that ComfyUI frees on its device first. More unloads its other models sooner, and less may run out."""


@cache
def _pipeline() -> InConDiffInpaintPipeline:
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    pipe.set_progress_bar_config(disable=True)
    return pipe


@cache
def _segmenter() -> Segmenter:
    return Segmenter(device=str(model_management.get_torch_device()))


@contextmanager
def _batch(image: torch.Tensor, seed: int, keep_strangers: bool, **views: torch.Tensor) -> Iterator[Batch]:
    """A run on ComfyUI's device. Its progress bar raises if the user has cancelled."""
    device, bar = model_management.get_torch_device(), ProgressBar(1)
    model_management.free_memory(_ROOM, device)
    try:
        yield Batch(_pipeline().to(device), image, map(views.get, _VIEWS), seed, keep_strangers, bar.update_absolute)
    finally:
        _pipeline().to(model_management.unet_offload_device())


def _schema(name: str, title: str, description: str, *inputs: Any) -> io.Schema:
    """A node with its own `inputs`, and the inputs and outputs that all have."""
    strangers = "Bring in people and vehicles that stand only in a view."
    return io.Schema(
        node_id=f"InConDiff{name}",
        display_name=f"InConDiff {title}",
        category="image/inpaint",
        description=description,
        inputs=[
            io.Image.Input("image"),
            *inputs,
            io.Int.Input("seed", default=0, min=0, max=2**64 - 1, control_after_generate=True),
            io.Boolean.Input("keep_strangers", default=False, tooltip=strangers),
            *(
                io.Image.Input(view, optional=True, tooltip="Other photos of the place, of any size.")
                for view in _VIEWS
            ),
        ],
        outputs=[
            io.Image.Output("result", "image"),
            io.Mask.Output("filled", "filled", "What was removed or added."),
            io.Mask.Output("unseen", "unseen", "What no view saw, for an inpainter that follows."),
        ],
    )


class Fill(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        grow = io.Int.Input("grow", default=0, min=0, max=512, tooltip="Widen the mask by this many pixels.")
        description = "Fills a mask with what other photos of the place saw there."
        return _schema("Fill", "Fill from Views", description, io.Mask.Input("mask"), grow)

    @classmethod
    def execute(cls, mask: torch.Tensor, grow: int, **shared: Any) -> io.NodeOutput:
        with _batch(**shared) as batch:
            return io.NodeOutput(*batch.fill(mask, grow))


class Remove(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _schema(
            "Remove",
            "Remove by Name",
            "Takes out the named things with their shadows, and fills their place from other photos.",
            io.String.Input("names", default="person", tooltip="Such as person,car; or moving for whatever moved."),
            io.Boolean.Input("only_moving", default=False, tooltip="Keep what stood still, such as parked cars."),
            io.Mask.Input("protect", optional=True, tooltip="What must come back unchanged."),
        )

    @classmethod
    def execute(cls, names: str, only_moving: bool, protect: Any = None, **shared: Any) -> io.NodeOutput:
        segmenter = None if names.strip().lower() in ("moving", "obstruction") else _segmenter()
        with _batch(**shared) as batch:
            return io.NodeOutput(*batch.remove(names, protect, only_moving=only_moving, segmenter=segmenter))


class Extend(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _schema(
            "Extend",
            "Extend",
            "Widens the frame with what other photos of the place saw beyond it.",
            io.Combo.Input("frame", _FRAMES, tooltip="As far as the views saw, by the pixels below, or to a shape."),
            *(io.Int.Input(side, default=0, min=0, max=16384, tooltip="If frame is pixels.") for side in _SIDES),
            io.Mask.Input("mask", optional=True, tooltip="Is filled in the same pass."),
        )

    @classmethod
    def execute(cls, frame: str, mask: Any = None, **shared: Any) -> io.NodeOutput:
        sides = [shared.pop(side) for side in _SIDES]
        if any(sides) and frame != "pixels":
            raise ValueError(f"Set frame to pixels to use left, top, right and bottom, or set them to 0 for {frame}.")
        with _batch(**shared) as batch:
            return io.NodeOutput(*batch.fill(mask, extend=sides if frame == "pixels" else frame))


class InConDiffExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [Fill, Remove, Extend]
