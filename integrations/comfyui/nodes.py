"""The nodes, in ComfyUI's V3 API."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch
from comfy.utils import ProgressBar
from comfy_api.latest import ComfyExtension, io
from server import PromptServer

from .jobs import Batch, Outputs, runs, told
from .models import managed_pipeline

_VIEWS = [f"view_{number}" for number in range(1, 7)]
_SIDES = "left", "top", "right", "bottom"
_FRAMES = ["auto", "pixels", "16:9", "3:2", "4:3", "1:1", "4:5", "9:16", "21:9"]


def _run(node: Any, arguments: Iterable[dict[str, Any]], job: Callable[..., list[Outputs]]) -> io.NodeOutput:
    """Give a `job` a `Batch` and the rest of each set of `arguments`. The progress bar raises if the user cancels."""

    def tell(text: str) -> None:
        if text:
            logging.warning("InConDiff: %s", text)
        PromptServer.instance.send_progress_text(text, node.hidden.unique_id)

    outputs = []
    with told(tell), managed_pipeline() as pipe:
        for own in arguments:
            shared = {name: own.pop(name) for name in ("views", "seed", "keep_strangers")}
            outputs += job(Batch(pipe, own.pop("image"), on_progress=ProgressBar(1).update_absolute, **shared), **own)
    return io.NodeOutput(*map(list, zip(*outputs, strict=True)))


def _schema(name: str, title: str, description: str, *inputs: Any) -> io.Schema:
    """A node with its own `inputs`, and the inputs and outputs that all have."""
    strangers = "Bring in people and vehicles that stand only in a view."
    return io.Schema(
        node_id=f"InConDiff{name}",
        display_name=f"InConDiff {title}",
        category="image/inpaint",
        description=description,
        is_input_list=True,
        hidden=[io.Hidden.unique_id],
        inputs=[
            io.Image.Input("image"),
            *inputs,
            io.Int.Input("seed", default=0, min=0, max=2**64 - 1, control_after_generate=True),
            io.Boolean.Input("keep_strangers", default=False, tooltip=strangers),
            *(
                io.Image.Input(view, optional=True, tooltip="Other photos of the place, or a clip's frames.")
                for view in _VIEWS
            ),
        ],
        outputs=[
            io.Image.Output("result", "image", is_output_list=True),
            io.Mask.Output("filled", "filled", "What was removed or added.", is_output_list=True),
            io.Mask.Output("unseen", "unseen", "What no view saw, for an inpainter that follows.", is_output_list=True),
        ],
    )


class Fill(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        grow = io.Int.Input("grow", default=0, min=0, max=512, tooltip="Widen the mask by this many pixels.")
        description = "Fills a mask with what other photos of the place saw there."
        return _schema("Fill", "Fill from Views", description, io.Mask.Input("mask"), grow)

    @classmethod
    def execute(cls, **inputs: list[Any]) -> io.NodeOutput:
        return _run(cls, runs(inputs), lambda batch, mask, grow: [batch.fill(mask, grow)])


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
    def execute(cls, **inputs: list[Any]) -> io.NodeOutput:
        return _run(cls, runs(inputs), lambda batch, **own: [batch.remove(**own)])


class RemoveEverywhere(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _schema(
            "RemoveEverywhere",
            "Remove from All Photos",
            "Takes what is marked in the first image out of it, the other images and the views, so that all agree.",
            io.String.Input("names", default="", tooltip="Such as car,bench. They are sought in every photo."),
            io.Mask.Input("mask", optional=True, tooltip="What is to go, in the first image."),
        )

    @classmethod
    def execute(cls, **inputs: list[Any]) -> io.NodeOutput:
        first = next(runs(inputs))
        first["views"] = inputs["image"][1:] + first["views"]
        return _run(cls, [first], lambda batch, names, mask=None: batch.remove_everywhere(mask, names))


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
    def execute(cls, **inputs: list[Any]) -> io.NodeOutput:
        def extend(batch: Batch, frame: str, mask: torch.Tensor | None = None, **pixels: int) -> list[Outputs]:
            sides = [pixels[side] for side in _SIDES]
            if any(sides) and frame != "pixels":
                raise ValueError(f"Set frame to pixels to use the four sides, or set them to 0 for {frame}.")
            return [batch.fill(mask, extend=sides if frame == "pixels" else frame)]

        return _run(cls, runs(inputs), extend)


class InConDiffExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [Fill, Remove, RemoveEverywhere, Extend]
