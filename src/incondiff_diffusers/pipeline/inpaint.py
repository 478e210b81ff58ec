"""The pipeline."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers.pipelines.pipeline_utils import DiffusionPipeline
from diffusers.utils import BaseOutput

from ..geometry import Matcher
from ..images import InputError, Photo
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .job import Job
from .request import read_requests
from .sampling import Trajectory


class UnmatchedContextWarning(UserWarning):
    """A context view was left out, because it does not show the image's scene."""


@dataclass
class InConDiffPipelineOutput(BaseOutput):
    images: Any
    """The filled pictures, at the size of the input."""
    nsfw_content_detected: None = None
    coverage: list[np.ndarray] | None = None
    """For each picture (H, W) float32: 1 where a photo saw the pixel, 0 where it was invented. Guided models only."""
    context_used: list[list[bool]] | None = None
    """For each picture and each of its views, whether the view matched."""


class InConDiffInpaintPipeline(DiffusionPipeline):
    """Fills a hole in a photo with what other photos of the same place saw there.

    `num_inference_steps`, `jump_length` and `jump_n_sample` are the defaults for a call, saved with the checkpoint.
    """

    model_cpu_offload_seq = "transformer"

    def __init__(
        self,
        transformer: InConDiffTransformer2DModel,
        scheduler: InConDiffScheduler,
        num_inference_steps: int = 50,
        jump_length: int = 1,
        jump_n_sample: int = 1,
    ) -> None:
        super().__init__()
        self.register_modules(transformer=transformer, scheduler=scheduler)
        self.register_to_config(
            num_inference_steps=num_inference_steps, jump_length=jump_length, jump_n_sample=jump_n_sample
        )

    @torch.no_grad()
    def __call__(
        self,
        image: Any = None,
        mask_image: Any = None,
        context_image: Any = None,
        *,
        mask: Any = None,
        context_mask: Any = None,
        mask_grow: int = 0,
        matcher: Matcher | None = None,
        num_inference_steps: int | None = None,
        jump_length: int | None = None,
        jump_n_sample: int | None = None,
        context_guidance_scale: float = 1.0,
        generator: torch.Generator | list[torch.Generator] | None = None,
        output_type: str = "pil",
        return_dict: bool = True,
    ) -> InConDiffPipelineOutput | tuple[Any, None]:
        """Fill the white part of `mask_image` in `image`. The pixels under the mask are never read.

        Args:
            image: A PIL image, path, array or tensor, or a batch of them.
            mask_image: One mask, or one for each image. `mask` is another name for it.
            context_image: For one image, a view or a list of views; for a batch, one such entry for each.
            context_mask: What to ignore in each view, shaped like `context_image`.
            mask_grow: Widen all masks by this many pixels.
            matcher: Finds keypoint matches ahead of the built-in matching, such as a `TransformersMatcher`.
            num_inference_steps, jump_length, jump_n_sample: As in RePaint. The defaults are the checkpoint's.
            context_guidance_scale: Classifier-free guidance on the reference tokens; 1 is none.
            generator: One, or one for each picture.
            output_type: "pil", "np", "pt", or "photo" for `save_photo`, which keeps 16 bits and metadata.
        """
        if mask is not None and mask_image is not None:
            raise InputError("Pass either `mask_image` or `mask`, not both.")
        if output_type not in ("pil", "np", "pt", "photo"):
            raise InputError(f"`output_type` must be 'pil', 'np', 'pt' or 'photo'; got {output_type!r}.")
        requests = read_requests(image, mask_image if mask is None else mask, context_image, context_mask, mask_grow)
        generators = generator if isinstance(generator, list) else [generator] * len(requests)
        if len(generators) != len(requests):
            raise InputError(f"`generator` has {len(generators)} entries for {len(requests)} pictures.")
        device = self._execution_device
        self.scheduler.set_timesteps(
            self.config.num_inference_steps if num_inference_steps is None else num_inference_steps,
            jump_length=self.config.jump_length if jump_length is None else jump_length,
            jump_n_sample=self.config.jump_n_sample if jump_n_sample is None else jump_n_sample,
        )

        jobs = [Job(request, self.transformer.config, matcher, None) for request in requests]
        _warn_of_unmatched(jobs)
        trajectories = [
            Trajectory(
                self.transformer,
                copy.deepcopy(self.scheduler),
                job.conditions(device),
                own,
                context_guidance_scale=context_guidance_scale,
            )
            for job, own in zip(jobs, generators, strict=True)
        ]
        with self.progress_bar(total=len(self.scheduler.timesteps)) as progress:
            while running := [trajectory for trajectory in trajectories if not trajectory.done]:
                for trajectory in running:
                    trajectory.step()
                progress.update()
        self.maybe_free_model_hooks()

        finished = [job.finish(run.result(), run.layer_weights) for job, run in zip(jobs, trajectories, strict=True)]
        images = _convert([photo for photo, _ in finished], output_type)
        if not return_dict:
            return images, None
        coverage = [seen for _, seen in finished if seen is not None]
        return InConDiffPipelineOutput(images, None, coverage or None, [job.matched for job in jobs])


def _warn_of_unmatched(jobs: Sequence[Job]) -> None:
    for index, job in enumerate(jobs):
        for view in np.flatnonzero(np.logical_not(job.matched)):
            subject = f"image {index + 1}" if len(jobs) > 1 else "the image"
            message = f"Context view {view + 1} does not match {subject} and was left out."
            warnings.warn(message, UnmatchedContextWarning, stacklevel=4)


def _convert(photos: list[Photo], output_type: str) -> Any:
    if output_type in ("photo", "pil"):
        return photos if output_type == "photo" else [photo.to_pil() for photo in photos]
    if len({photo.size for photo in photos}) > 1:
        raise InputError(f"`output_type={output_type!r}` needs images of one size; use 'pil'.")
    stacked = np.stack([photo.to_float() for photo in photos])
    return stacked if output_type == "np" else torch.from_numpy(stacked).permute(0, 3, 1, 2)
