"""The inpainting pipeline and its denoising loop."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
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
from ..scene import Alignment, Plan
from ..scene.parts import ContextReport
from ..scene.strangers import Lookout
from ..scheduler import InConDiffScheduler
from . import loaders, sampling
from .acceleration import fastest_start
from .call_state import CallState, CallStateMixin, with_call_state
from .compositing import composite
from .conditioning import PreparedPhoto
from .extent import warn_of_unextended
from .image_processor import PlanBatch, read_plans
from .inpainter import Inpainter
from .layering import layered
from .loaders import InConDiffLoraLoaderMixin
from .pipeline_output import OUTPUT_TYPES, Finished, batched, build_output, output_size, postprocess
from .sampling import CALLBACK_TENSORS, TEXT_TENSORS, PhotoState, WindowState, check_whole_numbers, retrieve_timesteps
from .unchanged import warn_of_unchanged

StepCallback = Callable[[Any, int, torch.Tensor, dict[str, Any]], dict[str, Any] | None]


class InConDiffInpaintPipeline(DiffusionPipeline, InConDiffLoraLoaderMixin, CallStateMixin):
    """Fills a hole in a photo with what other photos of the same place saw there.

    `num_inference_steps`, `jump_length` and `jump_n_sample` are the defaults for a call, saved with the checkpoint.
    """

    model_cpu_offload_seq: Any = "transformer"
    _callback_tensor_inputs: ClassVar[list[str]] = CALLBACK_TENSORS + TEXT_TENSORS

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
        # Code that is ported from Stable Diffusion uses these two. A call reads its pictures without them.
        self.image_processor = VaeImageProcessor(vae_scale_factor=1)
        self.mask_processor = VaeImageProcessor(
            vae_scale_factor=1, do_normalize=False, do_binarize=True, do_convert_grayscale=True
        )
        self._running_calls = {}
        self._latest_call = CallState()
        self._warned_of: set[str] = set()

    @classmethod
    def download(cls, pretrained_model_name: str, **kwargs: Any) -> str:
        """Fetch a checkpoint by Hub id. diffusers' own download refuses components that are not its own."""
        return loaders.download_checkpoint(pretrained_model_name, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike, **kwargs: Any) -> Self:
        """Load a folder or a Hub id with diffusers' usual options. Only safetensors are read, and checked first."""
        name = pretrained_model_name_or_path
        folder = local(name)
        if isinstance(name, str) and not folder.exists():
            folder = Path(cls.download(name, **kwargs))
        loaders.check_checkpoint(folder, describe(name, "checkpoint"), **kwargs)
        pipe = super().from_pretrained(str(folder), **kwargs | {"use_safetensors": True, "disable_mmap": True})
        pipe.register_to_config(_name_or_path=os.fspath(name))
        pipe.autocast &= not names_dtype(**kwargs)
        return pipe

    @classmethod
    def load_config(cls, *args: Any, **kwargs: Any) -> Any:
        """As in diffusers, with the installed classes in place of a checkpoint's stubs."""
        loaded = super().load_config(*args, **kwargs)
        return (
            (loaders.without_stubs(loaded[0]), *loaded[1:])
            if isinstance(loaded, tuple)
            else loaders.without_stubs(loaded)
        )

    def save_pretrained(
        self, save_directory: str | os.PathLike, safe_serialization: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """As in diffusers, but only safetensors are written, since nothing else is read."""
        loaders.refuse_pickles(safe_serialization)
        super().save_pretrained(os.fspath(save_directory), True, *args, **kwargs)

    def save_config(self, save_directory: str | os.PathLike, push_to_hub: bool = False, **kwargs: Any) -> None:
        """As in diffusers, with the stubs that `DiffusionPipeline.from_pretrained` needs."""
        super().save_config(save_directory, push_to_hub, **kwargs)
        loaders.write_stubs(Path(save_directory, self.config_name))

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

    @with_call_state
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
        ignore_strangers: bool = True,
        mask_grow: int = 0,
        matcher: Matcher | None = None,
        alignment: Alignment | None = None,
        plan: Plan | None = None,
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
        return_layers: bool = False,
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
        """Fill the white part of `mask_image` in `image`.

        At full `strength`, the pixels under the mask are never copied and never steer the alignment. They are read only
        to find the same thing in the views.

        Args:
            image: A PIL image, path, array or tensor, or a batch of them.
            mask_image: One mask, or one for each image. `mask` is another name for it.
            context_image: For one image, a view or a list of views; for a batch, one such entry for each. Views
                are chosen from a folder or a clip. By default they come from a motion photo's own clip; [] is none.
            extend: Widen the frame by (left, top, right, bottom) pixels, to an aspect ratio such as "16:9" or 1.5, or
                with "auto" as far as the views saw. The mask, which is of the photo as given, may then be left out.
            context_mask: What to ignore in each view, shaped like `context_image`.
            ignore_strangers: Keep out the people and vehicles that stand only in a view, and the masked thing where
                it stands in a view too. False brings them in.
            mask_grow: Widen all masks by this many pixels.
            matcher: Finds keypoint matches ahead of the built-in matching, such as a `TransformersMatcher`.
            alignment: Keeps what is worked out about these pictures for the next call with it.
            plan: What `remove_objects` made of its pictures, in place of them and the arguments above but `extend`.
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
            return_layers: Also return the photo, the fill and the aligned views as `layers`, for `save_layers`.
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
        # 1. Check the arguments, before any picture is read.
        text = {
            "prompt": prompt,
            "negative_prompt": negative_prompt,
            "prompt_embeds": prompt_embeds,
            "negative_prompt_embeds": negative_prompt_embeds,
            "guidance_scale": guidance_scale,
            "clip_skip": clip_skip,
        }
        text = {name: value for name, value in text.items() if value is not None}
        inpainter = None if inpainter is None else Inpainter(inpainter)
        tensor_inputs = getattr(callback_on_step_end, "tensor_inputs", callback_on_step_end_tensor_inputs)
        self._warn_of_ignored_text(text, inpainter)
        if masked_image_latents is not None:
            raise InputError("`masked_image_latents` belongs to a VAE, and there is none; `image` is enough.")
        if ip_adapter_image is not None or ip_adapter_image_embeds is not None:
            raise InputError("There is no IP-Adapter: pass the reference photo as `context_image`.")
        self.check_inputs(
            mask_image,
            mask,
            height,
            width,
            padding_mask_crop,
            strength,
            num_images_per_prompt,
            output_type,
            tensor_inputs,
            inpainter,
            inpainter_kwargs,
        )

        # 2. Set the timesteps.
        scheduler, begin = retrieve_timesteps(
            self.scheduler, self.config, num_inference_steps, timesteps, sigmas, strength, jump_length, jump_n_sample
        )
        self._call.num_timesteps = len(scheduler.timesteps) - begin

        # 3. Read the photos, masks and views. Images A, B give the pictures A, B, A, B.
        if plan is None:
            inputs = read_plans(
                image,
                mask_image if mask is None else mask,
                context_image,
                context_mask,
                mask_grow=mask_grow,
                extend=extend,
                ignore_strangers=ignore_strangers,
                matcher=matcher,
                alignment=alignment,
            )
        elif any(picture is not None for picture in (image, mask_image, mask, context_image, context_mask)):
            raise InputError("A `plan` holds the pictures and their masks, so pass none beside it.")
        else:
            inputs = PlanBatch([lambda: plan], extend)
        sizes, crop_pixels = self.prepare_sizes(inputs, height, width, padding_mask_crop, output_type)
        if return_layers and (sizes != inputs.sizes or output_type == "latent" or not return_dict):
            raise InputError(
                "`return_layers` needs the whole result at the photo's own size; leave out `height`, `width`, "
                '`output_type="latent"` and `return_dict=False`.'
            )
        repeats = num_images_per_prompt or 1
        count = len(inputs) * repeats
        generators = sampling.split_generator(generator, count)
        noises = None if latents is None else sampling.split_latents(latents, count)
        inpainter_arguments = inpainter.arguments_for(len(inputs), text, inpainter_kwargs or {}) if inpainter else []

        # 4. Align the views and prepare the latents. Both happen when a photo's turn comes, which bounds the memory.
        device = self._execution_device
        lookout = Lookout(str(device))
        photos = (PreparedPhoto(item, self.transformer, lookout, padding_mask_crop, crop_pixels) for item in inputs)
        start_window = partial(
            fastest_start(self.transformer, scheduler, begin, device, has_callback=callback_on_step_end is not None),
            eta=eta,
            context_guidance_scale=context_guidance_scale,
            attention_kwargs=cross_attention_kwargs,
        )
        states = self.prepare_latents(photos, len(inputs), start_window, generators, noises, strength)
        if callback_on_step_end is None:
            groups: Iterable[list[PhotoState]] = ([state] for state in states)
        else:  # A callback sees the whole batch at each step.
            groups = [sorted(states, key=attrgetter("position"))]

        results: list[Any] = [None] * count
        reports: list[Any] = [None] * count
        try:
            with self.progress_bar(total=count * self.num_timesteps) as progress_bar:
                for group in groups:
                    # 5. Denoise.
                    self.denoise(group, progress_bar.update, callback_on_step_end, tensor_inputs)

                    # 6. Paste each fill into its photo.
                    for state in group:
                        position = state.position
                        index = state.position % len(inputs)
                        reports[position] = state.photo.reports
                        if output_type == "latent":
                            results[position] = Finished(state.join([window.result() for window in state.windows]))
                            continue
                        repaint = None
                        if inpainter and not self.interrupt:
                            repaint = partial(inpainter.fill, inpainter_arguments[index], generators[position])
                        finished = composite(state, strength, repaint)
                        if strength == 1 and position == index:
                            warn_of_unchanged(state.photo, finished.image, index if len(inputs) > 1 else None)
                        if return_layers:
                            finished = finished._replace(layers=layered(state.photo, finished.image))
                        results[position] = postprocess(finished, sizes[index], output_type)
        finally:
            self.maybe_free_model_hooks()

        warn_of_unextended(extend, inputs.borders)
        warn_of_unmatched(reports[: len(inputs)])
        output = build_output(results, reports, inputs.borders * repeats, output_type)
        return output if return_dict else (output.images, None)

    def denoise(
        self,
        states: list[PhotoState],
        advance_bar: Callable[[int], Any] = lambda steps: None,
        callback: StepCallback | None = None,
        tensor_inputs: Sequence[str] = (),
    ) -> None:
        """Run the denoising loop on these pictures side by side. Adaptive jumps may let some windows finish early."""
        steps_left = len(states) * self.num_timesteps
        if callback is None:
            states = [state for state in states if state.photo.opened.hole.any()]
        step = 0
        while not self.interrupt:
            unfinished = [state for state in states if not all(window.done for window in state.windows)]
            if not unfinished:
                advance_bar(steps_left)
                return
            windows = [window for state in unfinished for window in state.windows if not window.done]
            timestep = windows[0].timestep
            for window in windows:
                denoising_step(window)
            advance_bar(len(unfinished))

            if callback is not None:
                tensors = {name: batched([state.callback_tensor(name) for state in states]) for name in tensor_inputs}
                returned = callback(self, step, timestep, tensors) or {}
                if "latents" in returned:
                    for state, latents in zip(
                        states, sampling.split_latents(returned["latents"], len(states)), strict=True
                    ):
                        state.set_latents(latents)
            step = step + 1
            steps_left = steps_left - len(unfinished)

    def check_inputs(
        self,
        mask_image: Any,
        mask: Any,
        height: int | None,
        width: int | None,
        padding_mask_crop: int | None,
        strength: float,
        num_images_per_prompt: int,
        output_type: str,
        tensor_inputs: Sequence[str],
        inpainter: Any = None,
        inpainter_kwargs: dict[str, Any] | None = None,
    ) -> None:
        """Raise an `InputError` if these arguments of a call are out of range or contradict each other."""
        if mask is not None and mask_image is not None:
            raise InputError("Pass either `mask_image` or `mask`, not both.")
        if output_type not in OUTPUT_TYPES:
            raise InputError(f"`output_type` must be one of {', '.join(OUTPUT_TYPES)}; got {output_type!r}.")
        if not set(tensor_inputs) <= set(self._callback_tensor_inputs):
            raise InputError(f"A callback can be given {CALLBACK_TENSORS}; it asks for {list(tensor_inputs)}.")
        sampling.check_scheduler(self.scheduler, self.transformer.is_guided)
        check_whole_numbers(0, padding_mask_crop=padding_mask_crop)
        check_whole_numbers(1, height=height, width=width, num_images_per_prompt=num_images_per_prompt)
        if inpainter is None and inpainter_kwargs:
            raise InputError("`inpainter_kwargs` needs an `inpainter`.")
        if inpainter is not None and output_type == "latent":
            raise InputError('An `inpainter` needs the finished picture, which `output_type="latent"` does not make.')
        if inpainter is not None and strength < 1:
            raise InputError("A `strength` below 1 would show the `inpainter` what is under the mask; leave it out.")

    @staticmethod
    def prepare_sizes(
        inputs: PlanBatch, height: int | None, width: int | None, padding_mask_crop: int | None, output_type: str
    ) -> tuple[list[tuple[int, int]], int | None]:
        """Return the size of each image's results, and the working area of a crop if the call sets one."""
        sizes = inputs.sizes
        crop_pixels = None
        if padding_mask_crop is None:
            sizes = [output_size(size, width, height) for size in sizes]
        elif side := height or width:
            crop_pixels = (height or side) * (width or side)
        for size in sizes:
            check_size(*size, "the result")
        if output_type in ("np", "pt") and len(set(sizes)) > 1:
            raise InputError(f"`output_type={output_type!r}` needs one size; use 'pil', or set `height` and `width`.")
        return sizes, crop_pixels

    def prepare_latents(
        self,
        photos: Iterable[PreparedPhoto],
        num_photos: int,
        start_window: Callable[..., WindowState],
        generators: Sequence[torch.Generator | None],
        noises: Sequence[torch.Tensor] | None = None,
        strength: float = 1.0,
    ) -> Iterator[PhotoState]:
        """Yield the starting state of each picture. The fills of one photo share its encoded conditions."""
        for index, photo in enumerate(photos):
            conditions = photo.conditions(self._execution_device)
            encoded: list[Any] = [None] * len(conditions)
            for position in range(index, len(generators), num_photos):
                windows = [
                    start_window(
                        given,
                        generators[position],
                        original=photo.original(number, given.image) if strength < 1 else None,
                        noise=None if noises is None else sampling.starting_noise(noises[position], photo, given.image),
                        encoded=encoded[number],
                    )
                    for number, given in enumerate(conditions)
                ]
                encoded = [window.encoded for window in windows]
                yield PhotoState(position, photo, windows)

    def _warn_of_ignored_text(self, names: Iterable[str], inpainter: Inpainter | None) -> None:
        """Warn of the text arguments that nothing reads, once for each pipeline."""
        taken = inpainter.parameters if inpainter else {}
        if ignored := [name for name in names if name not in taken and name not in self._warned_of]:
            self._warned_of.update(ignored)
            cause = "the `inpainter` does not take that" if inpainter else "`context_image` guides the fill, not text"
            message = f"Ignoring {', '.join(f'`{name}`' for name in ignored)}: {cause}."
            warnings.warn(message, IgnoredArgumentWarning, stacklevel=5)


def denoising_step(window: WindowState) -> None:
    """Take one step: impose the known pixels, predict with the transformer, and let the scheduler step or jump."""
    scheduler = window.scheduler
    timestep = window.timestep
    known = scheduler.add_noise(window.image, window.draw_noise(), timestep[None])
    latents = torch.lerp(known, window.latents, window.hole)  # Eq. 8
    model_input = scheduler.scale_model_input(latents, timestep)
    prediction = window.predict(model_input, window.log_snr().to(latents.device))
    window.latents = scheduler.step(prediction, timestep, latents, **window.step_kwargs).prev_sample
    window.index += 1


def denoise_window(window: WindowState) -> torch.Tensor:
    """Take all steps of a window outside a call, as validation does, and return its picture."""
    while not window.done:
        denoising_step(window)
    return window.result()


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
