"""The pipeline."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..base import InputError
from ..base.errors import check_size, describe
from ..geometry import Matcher
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .batch import split_generator, split_latents
from .checkpoint import check_checkpoint, download_checkpoint
from .fast.graphs import GraphedTrajectory
from .job import Job
from .lora import InConDiffLoraLoaderMixin
from .output import OUTPUT_TYPES, Picture, batched, gather, output_size
from .plan import plan_steps
from .request import Requests
from .run import Run, starting_noise
from .sampling import Trajectory
from .tuning import tune

StepCallback = Callable[[Any, int, torch.Tensor, dict[str, Any]], dict[str, Any] | None]

_TEXT = "prompt", "negative_prompt", "prompt_embeds", "negative_prompt_embeds", "guidance_scale", "clip_skip"
_WHOLE_NUMBERS = {"padding_mask_crop": 0} | dict.fromkeys(
    ["height", "width", "num_images_per_prompt", "num_inference_steps", "jump_length", "jump_n_sample"], 1
)
"""The least value of each."""


class UnmatchedContextWarning(UserWarning):
    """A context view was left out, because it does not show the image's scene."""


class IgnoredArgumentWarning(UserWarning):
    """An argument that steers Stable Diffusion by text was passed, and has no effect here."""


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
            context_guidance_scale: Classifier-free guidance on the views; 1 is none.
            height, width: The result's size, by default the input's. With `padding_mask_crop`, the working size.
            padding_mask_crop: Denoise only the hole's bounding box and this many pixels around it. Without it, a
                guided model gives each hole of a large photo a window of its own.
            strength: Run only this last share of the steps, starting from the noised image, hole included.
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
        arguments = dict(locals())
        self.check_inputs(arguments)
        begin = plan_steps(
            self.scheduler, self.config, num_inference_steps, timesteps, sigmas, strength, jump_length, jump_n_sample
        )
        self._interrupt, self._num_timesteps = False, len(self.scheduler.timesteps) - begin
        requests = Requests(image, mask_image if mask is None else mask, context_image, context_mask, mask_grow)
        sizes, pixels = self.prepare_sizes(requests, height, width, padding_mask_crop, output_type)
        count = len(requests) * (num_images_per_prompt or 1)
        generators = split_generator(generator, count)
        noises = None if latents is None else split_latents(latents, count)
        sampler = self.prepare_sampler(begin, eta, context_guidance_scale, cross_attention_kwargs, callback_on_step_end)

        # An image is aligned when its turn comes. Pictures are sampled one at a time, unless a callback sees them all.
        jobs = (Job(requests[i], self.transformer, matcher, padding_mask_crop, pixels) for i in range(len(requests)))
        runs = self.prepare_runs(jobs, len(requests), sampler, generators, noises, strength)
        groups = ([run] for run in runs) if callback_on_step_end is None else [sorted(runs, key=attrgetter("position"))]
        pictures: dict[int, Picture] = {}
        try:
            with self.progress_bar(total=count * self.num_timesteps) as progress:
                for group in groups:
                    self.denoise(group, progress, callback_on_step_end, _shown_to_callback(arguments))
                    for run in group:
                        pictures[run.position] = run.finish(sizes[run.position % len(sizes)], output_type, strength)
        finally:
            self.maybe_free_model_hooks()

        output = gather([pictures[position] for position in range(count)], output_type)
        _warn_of_unmatched([pictures[index].context_used for index in range(len(requests))])
        return output if return_dict else (output.images, None)

    def check_inputs(self, arguments: dict[str, Any]) -> None:
        """Refuse what is wrong among a call's `arguments`, before any picture is read."""
        if new := [name for name in _TEXT if arguments[name] is not None and name not in self._warned_of]:
            self._warned_of.update(new)
            message = f"Ignoring {', '.join(f'`{name}`' for name in new)}: `context_image` guides the fill, not text."
            warnings.warn(message, IgnoredArgumentWarning, stacklevel=4)
        if arguments["masked_image_latents"] is not None:
            raise InputError("`masked_image_latents` belongs to a VAE, and there is none; `image` is enough.")
        if arguments["ip_adapter_image"] is not None or arguments["ip_adapter_image_embeds"] is not None:
            raise InputError("There is no IP-Adapter: pass the reference photo as `context_image`.")
        if arguments["mask"] is not None and arguments["mask_image"] is not None:
            raise InputError("Pass either `mask_image` or `mask`, not both.")
        if (kind := arguments["output_type"]) not in OUTPUT_TYPES:
            raise InputError(f"`output_type` must be one of {', '.join(OUTPUT_TYPES)}; got {kind!r}.")
        if not set(shown := _shown_to_callback(arguments)) <= set(self._callback_tensor_inputs):
            raise InputError(f"A callback can be given {self._callback_tensor_inputs}; it asks for {list(shown)}.")
        for name, least in _WHOLE_NUMBERS.items():
            if (value := arguments[name]) is not None and (not isinstance(value, Integral) or value < least):
                raise InputError(f"`{name}` must be a whole number, {least} or more; got {value!r}.")

    @staticmethod
    def prepare_sizes(
        requests: Requests, height: int | None, width: int | None, padding_mask_crop: int | None, output_type: str
    ) -> tuple[list[tuple[int, int]], int | None]:
        """The size of each image's results, and the working area of a crop if the call sets one."""
        sizes, pixels = requests.sizes, None
        if padding_mask_crop is None:
            sizes = [output_size(size, width, height) for size in sizes]
        elif side := height or width:
            pixels = (height or side) * (width or side)
        for size in sizes:
            check_size(*size, "the result")
        if output_type in ("np", "pt") and len(set(sizes)) > 1:
            raise InputError(f"`output_type={output_type!r}` needs one size; use 'pil', or set `height` and `width`.")
        return sizes, pixels

    def prepare_sampler(
        self,
        begin: int,
        eta: float | None,
        guidance: float,
        attention_kwargs: dict[str, Any] | None,
        callback: StepCallback | None,
    ) -> Callable[..., Trajectory]:
        """What starts a trajectory with the call's settings, on the fastest path that gives the same result."""
        scheduler, device = copy.deepcopy(self.scheduler), self._execution_device
        tuned = tune(self.transformer, scheduler, device, self.num_timesteps, self.autocast, callback is not None)
        return partial(
            GraphedTrajectory if tuned.graphed else Trajectory,
            tuned.transformer,
            scheduler,
            eta=eta,
            context_guidance_scale=guidance,
            attention_kwargs=attention_kwargs,
            begin=begin,
            autocast=tuned.autocast,
        )

    def prepare_runs(
        self,
        jobs: Iterator[Job],
        images: int,
        sampler: Callable[..., Trajectory],
        generators: Sequence[torch.Generator | None],
        noises: Sequence[torch.Tensor] | None,
        strength: float,
    ) -> Iterator[Run]:
        """A run for each picture of the result. The fills of an image share its alignment and its encoding."""
        for index, job in enumerate(jobs):
            parts = job.conditions(self._execution_device)
            encoded: list[Any] = [None] * len(parts)
            for position in range(index, len(generators), images):
                trajectories = [
                    sampler(
                        conditions,
                        generators[position],
                        original=job.original(part, conditions.image) if strength < 1 else None,
                        noise=None if noises is None else starting_noise(noises[position], job, conditions.image),
                        encoded=encoded[part],
                    )
                    for part, conditions in enumerate(parts)
                ]
                encoded = [trajectory.encoded for trajectory in trajectories]
                yield Run(position, job, trajectories)

    def denoise(self, runs: list[Run], progress: Any, callback: StepCallback | None, shown: Sequence[str]) -> None:
        """Step these pictures side by side. Adaptive jumps may let some finish before the others."""
        needed = [run for run in runs if callback is not None or run.job.request.hole.any()]
        step, taken = 0, 0
        while not self.interrupt and (running := [run for run in needed if not run.done]):
            timestep = running[0].timestep
            for run in running:
                run.step()
                progress.update()
            if callback is not None:
                tensors = {name: batched([run.tensor(name) for run in needed]) for name in shown}
                if "latents" in (returned := callback(self, step, timestep, tensors) or {}):
                    for run, own in zip(needed, split_latents(returned["latents"], len(needed)), strict=True):
                        run.set_latents(own)
            step, taken = step + 1, taken + len(running)
        if not self.interrupt:
            progress.update(len(runs) * self.num_timesteps - taken)


def _shown_to_callback(arguments: dict[str, Any]) -> Sequence[str]:
    return getattr(arguments["callback_on_step_end"], "tensor_inputs", arguments["callback_on_step_end_tensor_inputs"])


def _names_dtype(*args: Any, dtype: Any = None, torch_dtype: Any = None, **_: Any) -> bool:
    return dtype is not None or torch_dtype is not None or any(isinstance(value, torch.dtype) for value in args)


def _warn_of_unmatched(context_used: list[list[bool]]) -> None:
    for index, views in enumerate(context_used):
        subject = f"image {index + 1}" if len(context_used) > 1 else "the image"
        for view in (view for view, used in enumerate(views) if not used):
            message = f"Context view {view + 1} does not match {subject} and was left out."
            warnings.warn(message, UnmatchedContextWarning, stacklevel=4)
