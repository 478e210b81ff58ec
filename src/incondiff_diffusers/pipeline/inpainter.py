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
from ..base.fields import Box, dilate, erode, resize, touched
from ..base.files import local
from ..base.warnings import InpainterWarning
from ..geometry import View
from ..geometry.grain import Grain
from ..geometry.layers import harmonize
from ..geometry.windows import plan_windows
from ..images import bounds, read_photo
from ..images.tone import to_8_bits
from .compositing import match_grain
from .loaders import PIPELINE, without_stubs
from .migan import Migan, names_migan

_DEFAULT_SIDE = 512
"""The side of the pictures for an inpainter that does not tell its own size."""
_NEARLY_FULL = 0.99
"""A default strength from here on is the makers' way to repaint in full. SDXL's is 0.9999, as it paints worse at 1."""
_DARK = 8
"""Beside grey levels up to this, black is a right fill."""
_RIM = 4
"""The pixels on each side of a hole's edge in which an inpainter blends its fill with the picture."""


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
        """Repaint the `unseen` part of `rgb`, the levels of a photo whose holes are filled already."""
        arguments = {"generator": generator, **arguments} if "generator" in self.parameters else arguments
        if not unseen.any():
            return rgb
        result, grain = rgb.copy(), Grain.of(rgb, ~unseen)
        for window in plan_windows(unseen, self.side**2):
            own = np.zeros_like(unseen)
            own[window.box] = window.own
            box = _squared(window.box, unseen.shape, self.side)
            given = to_8_bits(result[box])
            if (made := self._invent(given, own[box], arguments)) is None:
                continue
            # Its autoencoder shifts the colours, which shows wherever it was to change nothing.
            made = harmonize(View(given, own[box], own[box].size), made, np.ones_like(own[box]))[0]
            inner = bounds(own[box])
            patch = to_8_bits(made[inner]) if rgb.dtype == np.uint8 else made[inner]
            hole = own[box][inner]
            np.copyto(
                result[box][inner], match_grain(patch, hole, grain, []) if grain else patch, where=hole[..., None]
            )
        return result

    def _invent(self, rgb: np.ndarray, hole: np.ndarray, arguments: Mapping[str, Any]) -> np.ndarray | None:
        """Run the inpainter on `rgb`, mirrored out to a square of its own size.

        Returns float32 colours, or None after a warning if its result is of no use.
        """
        height, width = hole.shape
        side = max(hole.shape)
        shape = self.side, self.side
        padding = (0, side - height), (0, side - width)
        image = Image.fromarray(np.pad(rgb, (*padding, (0, 0)), "symmetric")).resize(shape, Image.Resampling.LANCZOS)
        masked = touched(np.pad(hole, padding, "symmetric"), shape)
        mask = Image.fromarray(masked).convert("L")
        if self.is_pipeline:
            output = self.other(image=image, mask_image=mask, **self._options(arguments))
            if any(getattr(output, "nsfw_content_detected", None) or []):
                _warn_of_plain_fill("The inpainter's safety checker withheld its result")
                return None
            made = output.images[0]
        else:
            made = self.other(image, mask, **arguments)
        if not _is_finite(made):
            _warn_of_plain_fill("The inpainter returned NaN or infinity, as some do in float16")
            return None
        made = read_photo(made, "The result of `inpainter`").rgb
        if made.shape[0] != made.shape[1]:
            raise InputError(
                f"The result of `inpainter` is {made.shape[1]}x{made.shape[0]}, but it was given "
                f"{self.side}x{self.side}; it must keep the aspect ratio."
            )
        if _is_blacked_out(resize(made, shape), np.asarray(image), masked):
            _warn_of_plain_fill("The inpainter returned black, as some do in float16")
            return None
        large = (
            resize(made, (side, side))
            if side < len(made)
            else cv2.resize(made, (side, side), interpolation=cv2.INTER_LANCZOS4)
        )
        return large[:height, :width].astype(np.float32)

    def _options(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a pipeline's `arguments`, with our defaults for those that it takes."""
        usual: dict[str, Any] = {"height": self.side, "width": self.side, "strength": self._full_strength(arguments)}
        if "prompt_embeds" not in arguments:
            usual["prompt"] = ""
        return {name: value for name, value in usual.items() if name in self.parameters} | dict(arguments)

    def _full_strength(self, arguments: Mapping[str, Any]) -> float:
        """Return the strength that repaints a hole. Many pipelines default to one that only touches up our fill."""
        default = getattr(self.parameters.get("strength"), "default", None)
        is_one_step = arguments.get("num_inference_steps") == 1  # Any strength below 1 would skip that step.
        return default if isinstance(default, float) and default >= _NEARLY_FULL and not is_one_step else 1.0


def _warn_of_plain_fill(cause: str) -> None:
    warnings.warn(f"{cause}, so that part keeps the plain fill.", InpainterWarning, stacklevel=1)


def _is_finite(picture: Any) -> bool:
    if isinstance(picture, torch.Tensor):
        return bool(picture.isfinite().all())
    values = np.asarray(picture)
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def _is_blacked_out(made: np.ndarray, given: np.ndarray, hole: np.ndarray) -> bool:
    """Return whether an inpainter `made` pure black of a `hole` where the `given` picture is not dark.

    NaN becomes that in a picture of 8 bits: all over, or in the hole alone if the inpainter pastes its own result.
    """
    if not made.any() and given.max() > _DARK:
        return True
    core = erode(hole, _RIM)
    if made[core if core.any() else hole].any():
        return False
    rim = given[dilate(hole, _RIM) & ~hole]
    return bool(rim.size and rim.mean() > _DARK)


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
