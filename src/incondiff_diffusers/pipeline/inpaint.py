"""The pipeline."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..geometry import Matcher
from ..images import InputError
from ..images.errors import check_size, describe
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .batch import fit_latents, split_generator, split_latents
from .checkpoint import check_checkpoint, download_checkpoint
from .job import Job
from .lora import InConDiffLoraLoaderMixin
from .output import OUTPUT_TYPES, Picture, batched, gather, output_size, present
from .plan import plan_steps
from .request import Requests
from .sampling import Trajectory
from .static import GraphedTrajectory
from .tuning import tune

StepCallback = Callable[[Any, int, torch.Tensor, dict[str, Any]], dict[str, Any] | None]


class UnmatchedContextWarning(UserWarning):
    """A context view was left out, because it does not show the image's scene."""


class IgnoredArgumentWarning(UserWarning):
    """An argument that steers Stable Diffusion by text was passed, and has no effect here."""


class _Run(NamedTuple):
    """One picture while it is sampled. `position` is its place in the result."""

    position: int
    job: Job
    trajectory: Trajectory


class InConDiffInpaintPipeline(DiffusionPipeline, InConDiffLoraLoaderMixin):
    """Fills a hole in a photo with what other photos of the same place saw there.

    `num_inference_steps`, `jump_length` and `jump_n_sample` are the defaults for a call, saved with the checkpoint.

    Attributes:
        autocast: Whether float32 weights compute in bfloat16 on a device that has it. Naming a `dtype` clears it.
    """

    model_cpu_offload_seq: Any = "transformer"
    _callback_tensor_inputs: ClassVar[list[str]] = ["latents", "mask", "masked_image_latents"]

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
        self._interrupt, self._num_timesteps = False, 0
        self._warned_of: set[str] = set()
        self.autocast = True

    @classmethod
    def download(cls, pretrained_model_name: str, **kwargs: Any) -> str:
        """Fetch a checkpoint by Hub id. diffusers' own download refuses components that are not its own."""
        return download_checkpoint(pretrained_model_name, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, **kwargs: Any) -> Self:
        """Load a folder or a Hub id with diffusers' usual options. Only safetensors are read, and checked first."""
        name = pretrained_model_name_or_path
        folder = Path(name).expanduser()
        if isinstance(name, str) and not folder.exists():
            folder = Path(cls.download(name, **kwargs))
        check_checkpoint(folder, describe(name, "checkpoint"), **kwargs)
        pipe = super().from_pretrained(str(folder), **kwargs | {"use_safetensors": True})
        pipe.register_to_config(_name_or_path=os.fspath(name))
        pipe.autocast = not _names_dtype(**kwargs)
        return pipe

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **kwargs: Any) -> Self:
        """As in diffusers, whose own cast to float32 does not count as naming a `dtype`."""
        pipe = super().from_pipe(pipeline, **kwargs)
        pipe.autocast = getattr(pipeline, "autocast", True) and not _names_dtype(**kwargs)
        return pipe

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As in diffusers. A `dtype` is then the one that the model computes in, float32 too."""
        super().to(*args, **kwargs)
        self.autocast = self.autocast and not _names_dtype(*args, **kwargs)
        return self

    @property
    def interrupt(self) -> bool:
        """Whether the call is to skip its remaining steps. A callback sets `pipe._interrupt`, as in diffusers."""
        return self._interrupt

    @property
    def num_timesteps(self) -> int:
        """The steps planned for each picture of the current or last call, repeats after jumps included."""
        return self._num_timesteps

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
        height: int | None = None,
        width: int | None = None,
        padding_mask_crop: int | None = None,
        strength: float = 1.0,
        timesteps: Sequence[int] | None = None,
        sigmas: Sequence[float] | None = None,
        eta: float | None = None,
        num_images_per_prompt: int = 1,
        generator: torch.Generator | list[torch.Generator] | None = None,
        latents: torch.Tensor | list[torch.Tensor] | None = None,
        output_type: str = "pil",
        return_dict: bool = True,
        cross_attention_kwargs: dict[str, Any] | None = None,
        callback_on_step_end: StepCallback | None = None,
        callback_on_step_end_tensor_inputs: Sequence[str] = ("latents",),
        prompt: Any = None,
        negative_prompt: Any = None,
        prompt_embeds: Any = None,
        negative_prompt_embeds: Any = None,
        guidance_scale: float | None = None,
        clip_skip: int | None = None,
        masked_image_latents: None = None,
        ip_adapter_image: None = None,
        ip_adapter_image_embeds: None = None,
    ) -> Any:
        """Fill the white part of `mask_image` in `image`. At full `strength` the pixels under the mask are never read.

        Args:
            image: A PIL image, path, array or tensor, or a batch of them.
            mask_image: One mask, or one for each image. `mask` is another name for it.
            context_image: For one image, a view or a list of views; for a batch, one such entry for each.
            context_mask: What to ignore in each view, shaped like `context_image`.
            mask_grow: Widen all masks by this many pixels.
            matcher: Finds keypoint matches ahead of the built-in matching, such as a `TransformersMatcher`.
            num_inference_steps, jump_length, jump_n_sample: As in RePaint. The defaults are the checkpoint's.
            context_guidance_scale: Classifier-free guidance on the reference tokens; 1 is none.
            height, width: The result's size, by default the input's. With `padding_mask_crop`, the working size.
            padding_mask_crop: Denoise only the hole's bounding box and this many pixels around it. Without it, a
                guided model is shown tiles around the holes.
            strength: Run only this last share of the steps, starting from the noised image, hole included.
                A guided model all but ignores its sample, so its fill is also cross-faded with what it replaces.
            timesteps, sigmas: Noise levels in place of `num_inference_steps`, for a scheduler that takes them.
            eta: 0 for deterministic steps, 1 for ancestral ones. The default is the scheduler's.
            num_images_per_prompt: Fills for each image, which share its alignment. Images A, B give A, B, A, B.
            generator: One, or one for each picture of the result.
            latents: The starting noise (N, 3, H, W), shaped like the result of `output_type="latent"`.
            output_type: "pil", "np", "pt", "latent" for the sample at working size, or "photo" for `save_photo`,
                which keeps 16 bits and metadata.
            cross_attention_kwargs: `{"scale": s}` weights the loaded LoRA.
            callback_on_step_end: Called as `(pipe, step, timestep, tensors)` after each network step. It may return
                new "latents", or set `pipe._interrupt`.
            callback_on_step_end_tensor_inputs: Which of "latents", "mask" and "masked_image_latents" it is given.
            prompt, negative_prompt, prompt_embeds, negative_prompt_embeds, guidance_scale, clip_skip: Ignored, with
                one warning: the model reads no text.
            masked_image_latents, ip_adapter_image, ip_adapter_image_embeds: Must be None: there is no VAE or adapter.

        Returns:
            An `InConDiffPipelineOutput`, or `(images, None)` without `return_dict`.
        """
        # 1. Check everything before any slow work.
        self._warn_of_ignored(
            prompt=prompt,
            negative_prompt=negative_prompt,
            prompt_embeds=prompt_embeds,
            negative_prompt_embeds=negative_prompt_embeds,
            guidance_scale=guidance_scale,
            clip_skip=clip_skip,
        )
        if masked_image_latents is not None:
            raise InputError("`masked_image_latents` belongs to a VAE, and there is none; `image` is enough.")
        if ip_adapter_image is not None or ip_adapter_image_embeds is not None:
            raise InputError("There is no IP-Adapter: pass the reference photo as `context_image`.")
        if mask is not None and mask_image is not None:
            raise InputError("Pass either `mask_image` or `mask`, not both.")
        if output_type not in OUTPUT_TYPES:
            raise InputError(f"`output_type` must be one of {', '.join(OUTPUT_TYPES)}; got {output_type!r}.")
        shown = getattr(callback_on_step_end, "tensor_inputs", callback_on_step_end_tensor_inputs)
        if not set(shown) <= set(self._callback_tensor_inputs):
            raise InputError(f"A callback can be given {self._callback_tensor_inputs}; it asks for {list(shown)}.")
        _check_whole(0, padding_mask_crop=padding_mask_crop)
        _check_whole(1, height=height, width=width, num_images_per_prompt=num_images_per_prompt)
        _check_whole(1, num_inference_steps=num_inference_steps, jump_length=jump_length, jump_n_sample=jump_n_sample)
        begin = plan_steps(
            self.scheduler, self.config, num_inference_steps, timesteps, sigmas, strength, jump_length, jump_n_sample
        )
        scheduler = copy.deepcopy(self.scheduler)
        self._interrupt, self._num_timesteps = False, len(scheduler.timesteps) - begin

        requests = Requests(image, mask_image if mask is None else mask, context_image, context_mask, mask_grow)
        sizes, pixels = requests.sizes, None
        if padding_mask_crop is None:
            sizes = [output_size(size, width, height) for size in sizes]
        elif side := height or width:
            pixels = (height or side) * (width or side)
        for size in sizes:
            check_size(*size, "the result")
        if output_type in ("np", "pt") and len(set(sizes)) > 1:
            raise InputError(f"`output_type={output_type!r}` needs one size; use 'pil', or set `height` and `width`.")
        count = len(requests) * (num_images_per_prompt or 1)
        generators = split_generator(generator, count)
        noises = None if latents is None else split_latents(latents, count)

        device, calls = self._execution_device, self.num_timesteps
        tuned = tune(self.transformer, scheduler, device, calls, self.autocast, callback_on_step_end is not None)

        # 2. Align and encode an image when its turn comes, once for all of its fills.
        def start(index: int) -> Iterator[_Run]:
            job = Job(requests[index], self.transformer.config, matcher, padding_mask_crop, pixels)
            conditions, encoded = job.conditions(device), None
            for position in range(index, count, len(requests)):
                trajectory = (GraphedTrajectory if tuned.graphed else Trajectory)(
                    tuned.transformer,
                    copy.deepcopy(scheduler),
                    conditions,
                    generators[position],
                    eta=eta,
                    context_guidance_scale=context_guidance_scale,
                    attention_kwargs=cross_attention_kwargs,
                    begin=begin,
                    original=job.original(conditions.image) if strength < 1 else None,
                    noise=None if noises is None else fit_latents(noises[position], conditions.image),
                    autocast=tuned.autocast,
                    tiles=job.tiles,
                    encoded=encoded,
                )
                encoded = trajectory.encoded
                yield _Run(position, job, trajectory)

        def finish(position: int, job: Job, trajectory: Trajectory) -> Picture:
            if output_type == "latent":
                return Picture(trajectory.result(), None, job.matched)
            photo, coverage = job.finish(trajectory.result(), trajectory.layer_weights, strength)
            return Picture(*present(photo, coverage, sizes[position % len(sizes)], output_type), job.matched)

        # 3. Sample one picture at a time, unless a callback has to see them all at each step.
        pictures: dict[int, Picture] = {}
        runs = (run for index in range(len(requests)) for run in start(index))
        groups = ([run] for run in runs) if callback_on_step_end is None else [sorted(runs, key=lambda r: r.position)]
        try:
            with self.progress_bar(total=count * calls) as progress:
                for group in groups:
                    self._sample(group, progress, callback_on_step_end, shown)
                    pictures |= {run.position: finish(*run) for run in group}
        finally:
            self.maybe_free_model_hooks()

        output = gather([pictures[position] for position in range(count)], output_type)
        _warn_of_unmatched([pictures[index].context_used for index in range(len(requests))])
        return output if return_dict else (output.images, None)

    def _sample(self, runs: list[_Run], progress: Any, callback: StepCallback | None, shown: Sequence[str]) -> None:
        """Step these pictures side by side. Adaptive jumps may let some finish before the others."""
        needed = [run.trajectory for run in runs if callback is not None or run.job.hole.any()]
        step, taken = 0, 0
        while not self.interrupt and (running := [trajectory for trajectory in needed if not trajectory.done]):
            timestep = running[0].scheduler.timesteps[running[0].index]
            for trajectory in running:
                trajectory.step()
                progress.update()
            if callback is not None:
                returned = callback(self, step, timestep, {name: _tensors(name, needed) for name in shown}) or {}
                if "latents" in returned:
                    for trajectory, own in zip(needed, split_latents(returned["latents"], len(needed)), strict=True):
                        trajectory.sample = fit_latents(own, trajectory.sample)
            step, taken = step + 1, taken + len(running)
        if not self.interrupt:
            progress.update(len(runs) * self.num_timesteps - taken)

    def _warn_of_ignored(self, **arguments: Any) -> None:
        if new := [name for name, value in arguments.items() if value is not None and name not in self._warned_of]:
            self._warned_of.update(new)
            message = f"Ignoring {', '.join(f'`{name}`' for name in new)}: `context_image` guides the fill, not text."
            warnings.warn(message, IgnoredArgumentWarning, stacklevel=4)


def _tensors(name: str, trajectories: list[Trajectory]) -> torch.Tensor | list[torch.Tensor]:
    attribute = {"latents": "sample", "mask": "hole", "masked_image_latents": "image"}[name]
    return batched([getattr(trajectory, attribute) for trajectory in trajectories])


def _names_dtype(*args: Any, dtype: Any = None, torch_dtype: Any = None, **_: Any) -> bool:
    return dtype is not None or torch_dtype is not None or any(isinstance(value, torch.dtype) for value in args)


def _check_whole(least: int, **arguments: int | None) -> None:
    for name, value in arguments.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"`{name}` must be a whole number, {least} or more; got {value!r}.")


def _warn_of_unmatched(context_used: list[list[bool]]) -> None:
    for index, views in enumerate(context_used):
        subject = f"image {index + 1}" if len(context_used) > 1 else "the image"
        for view in (view for view, used in enumerate(views) if not used):
            message = f"Context view {view + 1} does not match {subject} and was left out."
            warnings.warn(message, UnmatchedContextWarning, stacklevel=4)
