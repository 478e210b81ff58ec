"""The pipeline."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers.image_processor import VaeImageProcessor
from diffusers.pipelines.pipeline_utils import DiffusionPipeline

from ..base import InputError
from ..base.errors import check_size, describe
from ..base.files import local
from ..base.warnings import IgnoredArgumentWarning, StrangerCheckWarning, UnmatchedContextWarning
from ..geometry import Matcher
from ..model.transformer import InConDiffTransformer2DModel, names_dtype
from ..scene import Alignment, Unwanted
from ..scene.parts import ContextReport
from ..scheduler import InConDiffScheduler
from .arguments import ABSENT_TENSORS, TENSORS, check_arguments, for_inpainter, ignored_text, shown_to_callback
from .batch import split_generator, split_latents
from .calls import Calls, CallState, tracked
from .checkpoint import check_checkpoint, download_checkpoint, refuse_pickles
from .extent import warn_of_unextended
from .fast.graphs import GraphedTrajectory
from .handover import Inpainter
from .job import Job
from .lora import InConDiffLoraLoaderMixin
from .pipeline_output import Picture, batched, gather, output_size
from .plan import check_scheduler, plan_steps
from .request import Requests
from .run import Run, starting_noise
from .sampling import Trajectory
from .stubs import installed, write_stubs
from .tuning import tune

StepCallback = Callable[[Any, int, torch.Tensor, dict[str, Any]], dict[str, Any] | None]

_PLANNING = threading.Lock()
"""A plan is made on the scheduler of the pipeline, where callbacks look for it, and then copied."""


class InConDiffInpaintPipeline(DiffusionPipeline, InConDiffLoraLoaderMixin, CallState):
    """Fills a hole in a photo with what other photos of the same place saw there.

    `num_inference_steps`, `jump_length` and `jump_n_sample` are the defaults for a call, saved with the checkpoint.
    """

    model_cpu_offload_seq: Any = "transformer"
    _callback_tensor_inputs: ClassVar[list[str]] = TENSORS + ABSENT_TENSORS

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
        self._calls = Calls()
        self._warned_of: set[str] = set()

    @classmethod
    def download(cls, pretrained_model_name: str, **kwargs: Any) -> str:
        """Fetch a checkpoint by Hub id. diffusers' own download refuses components that are not its own."""
        return download_checkpoint(pretrained_model_name, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, **kwargs: Any) -> Self:
        """Load a folder or a Hub id with diffusers' usual options. Only safetensors are read, and checked first."""
        name = pretrained_model_name_or_path
        folder = local(name)
        if isinstance(name, str) and not folder.exists():
            folder = Path(cls.download(name, **kwargs))
        check_checkpoint(folder, describe(name, "checkpoint"), **kwargs)
        pipe = super().from_pretrained(str(folder), **kwargs | {"use_safetensors": True, "disable_mmap": True})
        pipe.register_to_config(_name_or_path=os.fspath(name))
        pipe.autocast &= not names_dtype(**kwargs)
        return pipe

    @classmethod
    def load_config(cls, *args: Any, **kwargs: Any) -> Any:
        """As in diffusers, with the installed classes in place of a checkpoint's stubs."""
        loaded = super().load_config(*args, **kwargs)
        return (installed(loaded[0]), *loaded[1:]) if isinstance(loaded, tuple) else installed(loaded)

    def save_pretrained(
        self, save_directory: str | os.PathLike, safe_serialization: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """As in diffusers, but only safetensors are written, since nothing else is read."""
        refuse_pickles(safe_serialization)
        super().save_pretrained(os.fspath(save_directory), True, *args, **kwargs)

    def save_config(self, save_directory: str | os.PathLike, push_to_hub: bool = False, **kwargs: Any) -> None:
        """As in diffusers, with the stubs that `DiffusionPipeline.from_pretrained` needs."""
        super().save_config(save_directory, push_to_hub, **kwargs)
        write_stubs(Path(save_directory, self.config_name))

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **kwargs: Any) -> Self:
        """As in diffusers, whose own cast to float32 does not count as naming a `dtype`."""
        autocast = getattr(kwargs.get("transformer", pipeline), "autocast", True)
        pipe = super().from_pipe(pipeline, **kwargs)
        pipe.autocast = autocast and not names_dtype(**kwargs)
        return pipe

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As in diffusers. A `dtype` is then the one that the model computes in, float32 too."""
        super().to(*args, **kwargs)
        self.autocast &= not names_dtype(*args, **kwargs)  # A compiled transformer does not see its `to`.
        return self

    @property
    def autocast(self) -> bool:
        """Whether float32 weights compute in bfloat16 on a device that has it. Naming a `dtype` clears it."""
        return self.transformer.autocast

    @autocast.setter
    def autocast(self, value: bool) -> None:
        self.transformer.autocast = value

    @cached_property
    def image_processor(self) -> VaeImageProcessor:
        """For ported code. A call reads its pictures without it."""
        return VaeImageProcessor(vae_scale_factor=1)

    @cached_property
    def mask_processor(self) -> VaeImageProcessor:
        return VaeImageProcessor(vae_scale_factor=1, do_normalize=False, do_binarize=True, do_convert_grayscale=True)

    @tracked
    @torch.no_grad()
    def __call__(
        self,
        image: Any = None,
        mask_image: Any = None,
        context_image: Any = None,
        *,
        mask: Any = None,
        extend: Sequence[int] | float | str | None = None,
        context_mask: Any = None,
        ignore_strangers: bool | Unwanted = True,
        mask_grow: int = 0,
        matcher: Matcher | None = None,
        alignment: Alignment | None = None,
        inpainter: Any = None,
        inpainter_kwargs: dict[str, Any] | None = None,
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
        """Fill the white part of `mask_image` in `image`. At full `strength`, nothing under the mask reaches the fill.

        Args:
            image: A PIL image, path, array or tensor, or a batch of them.
            mask_image: One mask, or one for each image. `mask` is another name for it.
            context_image: For one image, a view or a list of views; for a batch, one such entry for each.
            extend: Widen the frame by (left, top, right, bottom) pixels, to an aspect ratio such as "16:9" or 1.5, or
                with "auto" as far as the views saw. The mask, which is of the photo as given, may then be left out.
            context_mask: What to ignore in each view, shaped like `context_image`.
            ignore_strangers: Keep out the people and vehicles that stand only in a view. False brings them in.
            mask_grow: Widen all masks by this many pixels.
            matcher: Finds keypoint matches ahead of the built-in matching, such as a `TransformersMatcher`.
            alignment: Keeps the alignment for the next call with it on this photo and these views.
            inpainter: For what no view saw: a diffusers inpainting pipeline, `f(image, mask)` on PIL images, "migan",
                or the path of an ONNX file with MI-GAN's interface.
            inpainter_kwargs: More arguments for it, such as its own `num_inference_steps`.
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
            prompt, negative_prompt, prompt_embeds, negative_prompt_embeds, guidance_scale, clip_skip: Go to the
                `inpainter`, and are otherwise ignored with one warning: this model reads no text.
            masked_image_latents, ip_adapter_image, ip_adapter_image_embeds: Must be None: there is no VAE or adapter.

        Returns:
            An `InConDiffPipelineOutput`, or `(images, None)` without `return_dict`.
        """
        arguments = dict(locals())
        other = None if inpainter is None else Inpainter(inpainter)
        self.check_inputs(arguments, other)
        scheduler, begin = self.prepare_scheduler(
            num_inference_steps, timesteps, sigmas, strength, jump_length, jump_n_sample
        )
        mask_image = mask_image if mask is None else mask
        requests = Requests(image, mask_image, context_image, context_mask, mask_grow, extend)
        sizes, pixels = self.prepare_sizes(requests, height, width, padding_mask_crop, output_type)
        count, steps = len(requests) * (num_images_per_prompt or 1), len(scheduler.timesteps) - begin
        self._calls.own.timesteps = steps
        generators = split_generator(generator, count)
        noises = None if latents is None else split_latents(latents, count)
        sampler = self.prepare_sampler(
            scheduler, begin, eta, context_guidance_scale, cross_attention_kwargs, callback_on_step_end
        )
        texts = for_inpainter(arguments, other, len(requests)) if other else []

        def finish(run: Run) -> Picture:
            index = run.position % len(requests)
            seeded = {"generator": generators[run.position]} if other and "generator" in other.accepted else {}
            handover = partial(other.fill, arguments=seeded | texts[index]) if other else None
            return run.finish(sizes[index], output_type, strength, None if self.interrupt else handover)

        # An image is aligned when its turn comes. Pictures are sampled one at a time, unless a callback sees them all.
        jobs = self.prepare_jobs(requests, ignore_strangers, matcher, padding_mask_crop, pixels, alignment)
        runs = self.prepare_runs(jobs, len(requests), sampler, generators, noises, strength)
        groups = ([run] for run in runs) if callback_on_step_end is None else [sorted(runs, key=attrgetter("position"))]
        pictures: dict[int, Picture] = {}
        try:
            with self.progress_bar(total=count * steps) as progress:
                for group in groups:
                    self.denoise(group, progress.update, callback_on_step_end, shown_to_callback(arguments))
                    pictures |= {run.position: finish(run) for run in group}
        finally:
            self.maybe_free_model_hooks()

        borders = requests.borders * (count // len(requests))
        output = gather([pictures[position] for position in range(count)], output_type, borders)
        warn_of_unextended(extend, requests.borders)
        warn_of_unmatched([pictures[index].reports for index in range(len(requests))])
        return output if return_dict else (output.images, None)

    def check_inputs(self, arguments: dict[str, Any], inpainter: Inpainter | None = None) -> None:
        """Refuse what is wrong among a call's `arguments`, before any picture is read."""
        if new := [name for name in ignored_text(arguments, inpainter) if name not in self._warned_of]:
            self._warned_of.update(new)
            cause = "the `inpainter` does not take that" if inpainter else "`context_image` guides the fill, not text"
            warnings.warn(
                f"Ignoring {', '.join(f'`{name}`' for name in new)}: {cause}.", IgnoredArgumentWarning, stacklevel=5
            )
        check_arguments(arguments)

    def prepare_scheduler(self, *sampling: Any) -> tuple[Any, int]:
        """A call's own scheduler, set by these arguments of `plan_steps`, and the index of its first timestep."""
        with _PLANNING:
            check_scheduler(self.scheduler, self.transformer.kind)
            begin = plan_steps(self.scheduler, self.config, *sampling)
            return copy.deepcopy(self.scheduler), begin

    def prepare_jobs(
        self,
        requests: Requests,
        ignore_strangers: bool | Unwanted,
        matcher: Matcher | None = None,
        padding_mask_crop: int | None = None,
        pixels: int | None = None,
        alignment: Alignment | None = None,
    ) -> Iterator[Job]:
        unwanted = ignore_strangers if isinstance(ignore_strangers, Unwanted) else Unwanted(searches=ignore_strangers)
        unwanted = replace(unwanted, device=str(self._execution_device))
        settings = self.transformer, unwanted, matcher, padding_mask_crop, pixels, alignment
        return (Job(requests[index], *settings) for index in range(len(requests)))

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
        scheduler: Any,
        begin: int,
        eta: float | None = None,
        guidance: float = 1.0,
        attention_kwargs: dict[str, Any] | None = None,
        callback: StepCallback | None = None,
    ) -> Callable[..., Trajectory]:
        """What starts a trajectory with the call's settings, on the fastest path that gives the same result."""
        device, calls = self._execution_device, len(scheduler.timesteps) - begin
        tuned = tune(self.transformer, scheduler, device, calls, self.autocast, callback is not None)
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
        noises: Sequence[torch.Tensor] | None = None,
        strength: float = 1.0,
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

    def denoise(
        self,
        runs: list[Run],
        advance: Callable[[int], Any] = int,
        callback: StepCallback | None = None,
        shown: Sequence[str] = (),
    ) -> None:
        """Step these pictures side by side. Adaptive jumps may let some finish before the others. `advance` counts."""
        needed = [run for run in runs if callback is not None or run.job.request.hole.any()]
        step, taken = 0, 0
        while not self.interrupt and (running := [run for run in needed if not run.done]):
            timestep = running[0].timestep
            for run in running:
                run.step()
                advance(1)
            if callback is not None:
                tensors = {name: batched([run.tensor(name) for run in needed]) for name in shown}
                if "latents" in (returned := callback(self, step, timestep, tensors) or {}):
                    for run, own in zip(needed, split_latents(returned["latents"], len(needed)), strict=True):
                        run.set_latents(own)
            step, taken = step + 1, taken + len(running)
        if not self.interrupt:
            advance(len(runs) * self.num_timesteps - taken)


def warn_of_unmatched(reports: list[list[ContextReport]]) -> None:
    for index, views in enumerate(reports):
        subject = f"image {index + 1}" if len(reports) > 1 else "the image"
        for number, report in enumerate(views, 1):
            if report.left_out:
                message = f"Context view {number} {report.left_out} {subject} and was left out."
                warnings.warn(message, UnmatchedContextWarning, stacklevel=5)
    if causes := [report.unsearched for views in reports for report in views if report.unsearched]:
        message = f"The views were not searched for strangers, so check the fill for people from them. {causes[0]}"
        warnings.warn(message, StrangerCheckWarning, stacklevel=5)
