"""What is scored: our pipeline, its guide alone, or another diffusers pipeline."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..base import InputError
from ..base.fields import resize
from ..base.warnings import UnmatchedContextWarning
from ..geometry import View, build_guide, quilted
from ..images import Photo, read_context
from ..pipeline.enlarging import enlarge_fill
from ..pipeline.inpainter import load_inpainter
from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline

Views = Sequence[np.ndarray]
_SAMPLING = {"steps": "num_inference_steps", "jumps": "jump_n_sample", "jump_length": "jump_length"}


class Method:
    """Fills the hole of an (H, W, 3) uint8 picture, ignoring what is transparent in a view.

    A sweep varies only the `settings` that a method has.
    """

    name: str
    settings: frozenset[str] = frozenset()

    def check(self, **sampling: int) -> None:
        """Refuse, before any work, sampling settings that cannot run."""

    def fill(self, image: np.ndarray, hole: np.ndarray, views: Views, seed: int, **sampling: int) -> np.ndarray:
        raise NotImplementedError


class Model(Method):
    name, settings = "model", frozenset({"contexts", *_SAMPLING})

    def __init__(self, pipe: InConDiffInpaintPipeline) -> None:
        self.pipe = pipe

    def check(self, **sampling: int) -> None:
        most = self.pipe.scheduler.config.num_train_timesteps
        if sampling.get("steps", 1) > most:
            raise InputError(f"--steps {sampling['steps']} is more than the checkpoint's {most} noise levels.")

    def fill(self, image: np.ndarray, hole: np.ndarray, views: Views, seed: int, **sampling: int) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            result: Any = self.pipe(image, hole, list(views) or None, **_arguments(seed, sampling))
        return np.asarray(result.images[0])


class GuideAlone(Method):
    """Geometry's own blend of the aligned views and the patch synthesis, without the denoiser."""

    name, settings = "guide", frozenset({"contexts"})

    def fill(self, image: np.ndarray, hole: np.ndarray, views: Views, seed: int, **sampling: int) -> np.ndarray:
        target = View(image, hole)
        guide = quilted(build_guide(target, [View(*read_context(view, Photo(image))[:2]) for view in views]))
        fill = guide.blend().astype(np.float32)
        return enlarge_fill(target, hole, fill, guide.layers, guide.shares())


class OtherPipeline(Method):
    """Any diffusers pipeline that takes `image` and `mask_image`. It gets no context."""

    def __init__(self, source: str, device: str = "cpu", prompt: str = "") -> None:
        self.name, self.pipe = source, load_inpainter(source, "--method").to(device)
        self.pipe.set_progress_bar_config(disable=True)
        if getattr(self.pipe, "safety_checker", None):  # It would have a black picture scored in place of the fill.
            self.pipe.safety_checker = None
        accepted = inspect.signature(self.pipe.__call__).parameters
        self.settings = frozenset(setting for setting, name in _SAMPLING.items() if name in accepted)
        # Below a strength of 1, sampling would start from the paint in the hole.
        self.fixed = {name: value for name, value in {"prompt": prompt, "strength": 1.0}.items() if name in accepted}

    def fill(self, image: np.ndarray, hole: np.ndarray, views: Views, seed: int, **sampling: int) -> np.ndarray:
        """Pipelines work at their own square size, so the picture is mirrored out to a square and cut back."""
        (height, width), side = hole.shape, max(hole.shape)
        padding = (0, side - height), (0, side - width)
        image = np.pad(np.where(hole[..., None], np.uint8(127), image), (*padding, (0, 0)), "symmetric")
        mask = np.pad(hole, padding, "symmetric")
        if type(self.pipe).__name__ == "RePaintPipeline":  # It does not resize, and fills what is black.
            shape = (self.pipe.unet.config.sample_size,) * 2
            image, mask = resize(image, shape), resize(mask.astype(np.float32), shape) == 0
        pictures = {"image": Image.fromarray(image), "mask_image": Image.fromarray(mask).convert("L")}
        try:
            result = self.pipe(**pictures, **self.fixed, **_arguments(seed, sampling)).images[0]
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} does not run on an image, a mask and these settings: {error}") from error
        return np.asarray(result.convert("RGB").resize((side, side), Image.Resampling.LANCZOS))[:height, :width]


def _arguments(seed: int, sampling: dict[str, int]) -> dict[str, Any]:
    return {"generator": torch.Generator().manual_seed(seed)} | {_SAMPLING[k]: v for k, v in sampling.items()}
