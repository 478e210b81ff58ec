"""Hand what no view saw to another inpainter, and take its result into the photo."""

import inspect
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import torch
from diffusers.pipelines.pipeline_utils import DiffusionPipeline
from PIL import Image

from ..base import InputError
from ..base.devices import has_bfloat16
from ..base.fields import Box, resize, touched
from ..base.files import local
from ..base.warnings import InpainterWarning
from ..geometry import View
from ..geometry.grain import Grain
from ..geometry.layers import harmonize
from ..geometry.windows import plan_windows
from ..images import bounds, read_photo
from .compositing import match_grain
from .loaders import PIPELINE, without_stubs
from .migan import Migan, names_migan

_DEFAULT_SIDE = 512
"""The side of the pictures for an inpainter that does not tell its own size."""


class Inpainter:
    """A diffusers inpainting pipeline, a function from a PIL image and mask to an image, or what `Migan` loads."""

    def __init__(self, other: Any) -> None:
        other = Migan(other) if names_migan(other) else other
        if not callable(other):
            raise InputError(
                f"`inpainter` must be a loaded inpainting pipeline, a function, 'migan' or an .onnx file; "
                f"got {other!r}."
            )
        self.other: Callable[..., Any] = other
        self.is_pipeline = hasattr(other, "components")
        self.parameters = dict(inspect.signature(other.__call__).parameters) if self.is_pipeline else {}
        if self.is_pipeline and not {"image", "mask_image"} <= self.parameters.keys():
            raise InputError(
                f"`inpainter` is a {type(other).__name__}, which takes no mask; use AutoPipelineForInpainting."
            )
        self.side = _own_side(other, self.parameters.get("height"))
        """The side of the square pictures that it was trained on."""

    def check(self, given: Collection[str] = ()) -> None:
        """Refuse a pipeline that needs more than a picture, a mask, a prompt and the `given` arguments."""
        needed = [
            f"`{name}`"
            for name, own in self.parameters.items()
            if own.default is own.empty
            and own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
            and name not in {"image", "mask_image", "prompt", "height", "width", *given}
        ]
        if needed:
            raise InputError(
                f"`inpainter` is a {type(self.other).__name__}, which also needs {' and '.join(needed)}; pass that in "
                "`inpainter_kwargs`, or use AutoPipelineForInpainting, which loads a model together with its prior."
            )

    def arguments_for(self, count: int, text: Mapping[str, Any], more: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the inpainter's arguments for each of `count` images: the `text` arguments that it takes, and `more`.

        A list of prompts, or a batch of embeddings, has one entry for each image or one for all.
        """
        given = {name: value for name, value in text.items() if name in self.parameters}
        self.check([*given, *more])
        lists = {name: value for name, value in given.items() if "prompt" in name and not isinstance(value, str)}
        for name, value in lists.items():
            if len(value) not in (1, count):
                raise InputError(f"`{name}` has {len(value)} entries for {count} images; pass one, or one for each.")
        entries = [{name: value[index % len(value) :][:1] for name, value in lists.items()} for index in range(count)]
        return [{**given, **own, **more} for own in entries]

    def fill(self, arguments: Mapping[str, Any], generator: Any, rgb: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """Repaint the `unseen` part of `rgb`, a photo whose holes are filled already."""
        arguments = {"generator": generator, **arguments} if "generator" in self.parameters else arguments
        if not unseen.any():
            return rgb
        result, grain = rgb.copy(), Grain.of(rgb, ~unseen)
        for window in plan_windows(unseen, self.side**2):
            own = np.zeros_like(unseen)
            own[window.box] = window.own
            box = _squared(window.box, unseen.shape, self.side)
            if (made := self._invent(result[box], own[box], arguments)) is None:
                continue
            # Its autoencoder shifts the colours, which shows wherever it was to change nothing.
            made = harmonize(View(result[box], own[box], own[box].size), made, np.ones_like(own[box]))[0]
            inner = bounds(own[box])
            patch, hole = made[inner].round().astype(np.uint8), own[box][inner]
            np.copyto(
                result[box][inner], match_grain(patch, hole, grain, []) if grain else patch, where=hole[..., None]
            )
        return result

    def _invent(self, rgb: np.ndarray, hole: np.ndarray, arguments: Mapping[str, Any]) -> np.ndarray | None:
        """Run the inpainter on `rgb`, mirrored out to a square of its own size, and return float32 colours."""
        (height, width), side, shape = hole.shape, max(hole.shape), (self.side, self.side)
        padding = (0, side - height), (0, side - width)
        image = Image.fromarray(np.pad(rgb, (*padding, (0, 0)), "symmetric")).resize(shape, Image.Resampling.LANCZOS)
        mask = Image.fromarray(touched(np.pad(hole, padding, "symmetric"), shape)).convert("L")
        if self.is_pipeline:
            # Many default to a lower strength, which would only touch up our own fill.
            usual: dict[str, Any] = {"height": self.side, "width": self.side, "strength": 1.0}
            usual |= {} if "prompt_embeds" in arguments else {"prompt": ""}
            options = {name: value for name, value in usual.items() if name in self.parameters} | dict(arguments)
            output = self.other(image=image, mask_image=mask, **options)
            if any(getattr(output, "nsfw_content_detected", None) or []):
                message = "The inpainter's safety checker withheld its result, so that part keeps the plain fill."
                warnings.warn(message, InpainterWarning, stacklevel=1)
                return None
            made = output.images[0]
        else:
            made = self.other(image, mask, **arguments)
        made = read_photo(made, "The result of `inpainter`").rgb
        if made.shape[0] != made.shape[1]:
            raise InputError(
                f"The result of `inpainter` is {made.shape[1]}x{made.shape[0]}, but it was given "
                f"{self.side}x{self.side}; it must keep the aspect ratio."
            )
        large = (
            resize(made, (side, side))
            if side < len(made)
            else cv2.resize(made, (side, side), interpolation=cv2.INTER_LANCZOS4)
        )
        return large[:height, :width].astype(np.float32)


def _own_side(other: Any, height: inspect.Parameter | None) -> int:
    """Return a pipeline's default `height`, or else the size of its denoiser's sample in pixels."""
    if height and isinstance(height.default, int):
        return height.default
    denoiser = getattr(other, "unet", None) or getattr(other, "transformer", None)
    cells = getattr(other, "default_sample_size", None) or getattr(getattr(denoiser, "config", None), "sample_size", 0)
    return int(np.max(cells or 0)) * getattr(other, "vae_scale_factor", 1) or _DEFAULT_SIDE


def _squared(box: Box, shape: tuple[int, ...], least: int) -> Box:
    """Widen a box, as far as the photo allows, to a square whose side is at least `least`."""
    side, spans = max(least, *(span.stop - span.start for span in box)), []
    for span, limit in zip(box, shape, strict=True):
        start = max(min((span.start + span.stop - side) // 2, limit - side), 0)
        spans.append(slice(start, min(start + side, limit)))
    return spans[0], spans[1]


def dtype_for(device: torch.device) -> torch.dtype:
    """Return the precision for a large model: full on a CPU, and otherwise a half precision that the device has."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def load_inpainter(source: str, flag: str, dtype: torch.dtype = torch.float32, **options: Any) -> Any:
    """Load the inpainting pipeline of a folder or Hub id, together with the prior that its model card names."""
    from diffusers.pipelines.auto_pipeline import AutoPipelineForInpainting

    name = os.fspath(local(source)) if local(source).exists() else source
    try:
        if without_stubs(DiffusionPipeline.load_config(name)).get("_class_name") == PIPELINE:
            raise ValueError("it is an InConDiff checkpoint, which is given with --checkpoint")
        pipe = _load_any_variant(name, dtype=dtype, load_connected_pipeline=True, **options)
        if "mask_image" not in inspect.signature(pipe.__call__).parameters:
            pipe = AutoPipelineForInpainting.from_pipe(pipe)
        Inpainter(pipe).check()
        return pipe
    except (ImportError, OSError, ValueError) as error:
        raise InputError(f"{flag} {source} cannot be loaded as an inpainting pipeline: {error}") from error


def _load_any_variant(name: str, **options: Any) -> Any:
    """Load the plain weights, or else the `fp16` variant, which is all that some models have as safetensors."""
    try:
        return DiffusionPipeline.from_pretrained(name, **options)
    except OSError:
        with suppress(OSError, ValueError):  # Without that variant, the first error names the cause.
            return DiffusionPipeline.from_pretrained(name, variant="fp16", **options)
        raise
