"""What the denoising loop works with: its timesteps, its generators, and the state of each window and photo."""

import copy
import inspect
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from diffusers.utils.torch_utils import randn_tensor

from ..base import InputError
from ..geometry.view import working_shape
from ..geometry.windows import Window
from ..model.conditions import Conditions
from ..model.transformer import EncodedConditions, InConDiffTransformer2DModel, InConDiffTransformerOutput
from ..scheduler import InConDiffScheduler
from .conditioning import PreparedPhoto

CALLBACK_TENSORS = ["latents", "mask", "masked_image_latents"]
TEXT_TENSORS = ["prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "add_text_embeds", "add_time_ids"]
"""diffusers' stock callbacks ask for these, and are given empty tensors."""
_BAD_SPACINGS = "use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas", "use_lu_lambdas", "use_flow_sigmas"
"""These options of diffusers' schedulers spend most steps at noise levels too low to decide anything."""
_SCHEDULER_LOCK = threading.Lock()
"""A call sets its timesteps on the pipeline's scheduler, where callbacks look for them, and then copies it."""
_LORA_LOCK = threading.RLock()
"""A call's LoRA scale is written into the shared layers while they run."""


def check_scheduler(scheduler: Any, is_guided: bool) -> None:
    """Refuse one of diffusers' schedulers that would fail, or give a worse fill, with this model."""
    name, config, known = type(scheduler).__name__, scheduler.config, InConDiffScheduler._compatibles
    if isinstance(scheduler, InConDiffScheduler):
        return
    if not any(base.__name__ in known for base in type(scheduler).__mro__):
        raise InputError(f"{name} cannot sample this model. Use InConDiffScheduler, or one of {', '.join(known)}.")
    for option in (option for option in _BAD_SPACINGS if config.get(option)):
        raise InputError(f"{name} with `{option}` cannot sample this model well; leave that option out.")
    if is_guided and config.prediction_type != "sample":
        raise InputError(f"This {name} is set up for another model; use {name}.from_config(pipe.scheduler.config).")


def check_whole_numbers(least: int, **arguments: int | None) -> None:
    for name, value in arguments.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"`{name}` must be a whole number, {least} or more; got {value!r}.")


def retrieve_timesteps(
    scheduler: Any,
    defaults: Any,
    steps: int | None = None,
    timesteps: Sequence[int] | None = None,
    sigmas: Sequence[float] | None = None,
    strength: float = 1.0,
    jump_length: int | None = None,
    jump_n_sample: int | None = None,
) -> tuple[Any, int]:
    """Set the scheduler's timesteps, and return a copy of it with the index of the first timestep to run.

    `defaults` is the pipeline's config, which holds the checkpoint's number of steps and its jumps.
    """
    check_whole_numbers(1, num_inference_steps=steps, jump_length=jump_length, jump_n_sample=jump_n_sample)
    if not 0 < strength <= 1:
        raise InputError(f"`strength` must be above 0 and at most 1; got {strength}.")
    ours, name = isinstance(scheduler, InConDiffScheduler), type(scheduler).__name__
    if not ours and jump_n_sample != 1 and (jump_n_sample is not None or jump_length not in (None, 1)):
        raise InputError(f"{name} cannot jump. Use InConDiffScheduler, or drop `jump_length` and `jump_n_sample`.")
    given = {"timesteps": timesteps, "sigmas": sigmas}
    grid: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if len(grid) > 1:
        raise InputError("Pass either `timesteps` or `sigmas`, not both.")
    for key in grid.keys() - inspect.signature(scheduler.set_timesteps).parameters.keys():
        raise InputError(f"{name} does not take `{key}`. EulerDiscreteScheduler does; or pass `num_inference_steps`.")
    if steps is None:
        steps = defaults.num_inference_steps
        if steps * strength < 1:  # Ported code counts on Stable Diffusion's 50 steps; a checkpoint may have 2.
            steps = math.floor(1 / strength) + 1

    with _SCHEDULER_LOCK:
        try:
            scheduler.set_timesteps(**grid or {"num_inference_steps": steps})
            steps = len(scheduler.timesteps) if grid else steps
            begin = steps - int(steps * strength)
            if begin == steps:
                raise ValueError(f"A `strength` of {strength} leaves none of {steps} steps; raise either.")
            if ours:  # The grid is cut first, so that no jump rises above the noise that `strength` allows.
                scheduler.set_timesteps(
                    timesteps=scheduler.timesteps[begin:].tolist(),
                    jump_length=jump_length or defaults.jump_length,
                    jump_n_sample=jump_n_sample or defaults.jump_n_sample,
                )
                return copy.deepcopy(scheduler), 0
        except ValueError as error:
            raise InputError(str(error)) from error
        if len(scheduler.timesteps) > steps and scheduler.timesteps[-1] < 0 and not hasattr(scheduler, "sigmas"):
            scheduler.timesteps = scheduler.timesteps[:-1]  # "trailing" spacing overshoots at 61, 103, 121... steps.
        return copy.deepcopy(scheduler), begin * scheduler.order


def split_generator(generator: Any, count: int) -> list[torch.Generator | None]:
    """Return a generator for each picture. A shared one seeds them all, so the order of their steps cannot matter."""
    generators = list(generator) if isinstance(generator, list | tuple) else [generator] * count
    if len(generators) != count:
        raise InputError(f"`generator` has {len(generators)} entries for {count} pictures; pass one, or one for each.")
    if not all(own is None or isinstance(own, torch.Generator) for own in generators):
        raise InputError("`generator` must be a torch.Generator or a list of them: torch.Generator().manual_seed(0).")
    if len({id(own) for own in generators}) == count:
        return generators
    devices = ["cpu" if own is None else own.device for own in generators]
    return [
        torch.Generator(device).manual_seed(int(torch.randint(2**62, (), generator=own, device=device)))
        for own, device in zip(generators, devices, strict=True)
    ]


class WindowState:
    """One window while it is denoised: its `latents`, its encoded conditions, and its own copy of the scheduler.

    Args:
        scheduler: An `InConDiffScheduler` or one of diffusers', whose timesteps are already set.
        begin: The index of the first timestep to run.
        original: Start from this picture with that timestep's noise, in place of pure noise.
        noise: The starting noise, drawn if not given.
        autocast: Run the transformer's products and convolutions in bfloat16.
        encoded: The `encoded` conditions of another fill of the same window, which are then not encoded again.
    """

    def __init__(
        self,
        transformer: InConDiffTransformer2DModel,
        scheduler: Any,
        conditions: Conditions,
        generator: torch.Generator | None = None,
        *,
        eta: float | None = None,
        context_guidance_scale: float = 1.0,
        attention_kwargs: dict[str, Any] | None = None,
        begin: int = 0,
        original: torch.Tensor | None = None,
        noise: torch.Tensor | None = None,
        autocast: bool = False,
        encoded: list[EncodedConditions] | None = None,
    ) -> None:
        self.transformer, self.scheduler, self.generator = transformer, copy.deepcopy(scheduler), generator
        self.image, self.hole = conditions.image, conditions.hole
        self.guidance_scale, self.attention_kwargs = context_guidance_scale, attention_kwargs
        self.autocast = autocast
        self.encoded = encoded or self._encode(conditions)
        accepted = inspect.signature(scheduler.step).parameters
        options = {"eta": eta, "generator": generator}
        self.step_kwargs = {name: value for name, value in options.items() if name in accepted and value is not None}
        self.reads_variance = isinstance(scheduler, InConDiffScheduler | DDPMScheduler) and (
            scheduler.config.variance_type == "learned_range"
        )
        self.index = begin
        self.drafted: list[EncodedConditions] = []
        """The `encoded` conditions with the layout of this fill, which its first step draws."""
        self.output: InConDiffTransformerOutput | None = None
        if hasattr(scheduler := self.scheduler, "set_begin_index"):
            scheduler.set_begin_index(begin)
        noise = self.draw_noise() if noise is None else noise.to(self.image)
        if original is None:
            self.latents = noise * scheduler.init_noise_sigma
        else:
            self.latents = scheduler.add_noise(original, noise, scheduler.timesteps[begin : begin + 1])

    @property
    def done(self) -> bool:
        return self.index >= len(self.scheduler.timesteps)

    @property
    def timestep(self) -> torch.Tensor:
        return self.scheduler.timesteps[self.index]

    def result(self) -> torch.Tensor:
        """Return the image (B, 3, H, W) in [-1, 1] with the latents in its hole, retouched if all steps were taken."""
        picture = torch.lerp(self.image, self.latents.clamp(-1, 1), self.hole)
        if self.output is None or not self.done:
            return picture
        with self._model_context():
            return self.transformer.retouch(picture, self.hole, self.output).clamp(-1, 1)

    @contextmanager
    def _model_context(self) -> Iterator[None]:
        with ExitStack() as stack:
            if getattr(self.transformer, "peft_config", None):
                stack.enter_context(_LORA_LOCK)
            if self.autocast:
                stack.enter_context(torch.autocast(self.image.device.type, torch.bfloat16, cache_enabled=False))
            yield

    def _encode(self, conditions: Conditions) -> list[EncodedConditions]:
        """Encode the conditions with the views, and for classifier-free guidance also without them."""
        cases = [conditions]
        if self.guidance_scale != 1 and (conditions.references or conditions.layers is not None):
            cases.append(conditions._replace(references=[], has_reference=self.image.new_zeros(len(self.image))))
        with self._model_context():
            return [self.transformer.encode_conditions(case, attention_kwargs=self.attention_kwargs) for case in cases]

    def predict(self, sample: torch.Tensor, log_snr: torch.Tensor) -> torch.Tensor:
        """Run the transformer, with classifier-free guidance on the views, and return what the scheduler reads."""
        self.drafted = self.drafted or [self.transformer.draft(case, sample, log_snr) for case in self.encoded]
        with self._model_context():
            output, *unconditional = (
                self.transformer(sample, log_snr, case, attention_kwargs=self.attention_kwargs) for case in self.drafted
            )
        self.output, prediction = output, output.sample[:, :3]
        if unconditional:
            prediction = torch.lerp(unconditional[0].sample[:, :3], prediction, self.guidance_scale)
            if output.layer_weights is not None:
                share = min(max(self.guidance_scale, 0), 1)
                output.layer_weights = torch.lerp(unconditional[0].layer_weights, output.layer_weights, share)
        return torch.cat([prediction, output.sample[:, 3:]], 1) if self.reads_variance else prediction

    def draw_noise(self) -> torch.Tensor:
        return randn_tensor(self.image.shape, self.generator, self.image.device, torch.float32)

    def log_snr(self) -> torch.Tensor:
        """Return the noise level of the current step, which the transformer takes in place of a timestep."""
        if isinstance(self.scheduler, InConDiffScheduler):
            return self.scheduler.levels[int(self.timestep)].float()  # MPS has no float64.
        if hasattr(self.scheduler, "sigmas"):
            return -2 * self.scheduler.sigmas[self.index].log()
        return self.scheduler.alphas_cumprod[int(self.timestep)].logit()


class PhotoState(NamedTuple):
    """One picture of the result while it is denoised. Callers see its windows as one tensor of latents."""

    position: int
    """The picture's place in the result."""
    photo: PreparedPhoto
    windows: Sequence[WindowState]

    def callback_tensor(self, name: str) -> torch.Tensor:
        first = self.windows[0]
        if name == "latents":
            return self.join([window.latents for window in self.windows])
        if name in TEXT_TENSORS:
            return first.image.new_zeros(1, 0)
        source = first if self.photo.is_one_window else self.photo.frame_conditions
        return (source.hole if name == "mask" else source.image).to(first.image)

    def join(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Lay one tensor of each window into its place in the photo's frame."""
        if self.photo.is_one_window:
            return tensors[0]
        frame = self.callback_tensor("masked_image_latents").clone()
        for tensor, (in_frame, in_window) in zip(tensors, self._overlaps(), strict=True):
            part = tensor[in_window].cpu()  # MPS resizes by area only between sizes that divide.
            frame[in_frame] = F.interpolate(part, frame[in_frame].shape[2:], mode="area").to(frame.device)
        return frame

    def set_latents(self, latents: torch.Tensor) -> None:
        """Apply a callback's change. Each window keeps the detail that the photo's latents are too small to show."""
        before = self.callback_tensor("latents")
        latents = _checked_latents(latents, before)
        if self.photo.is_one_window:
            self.windows[0].latents = latents
            return
        for window, (in_frame, in_window) in zip(self.windows, self._overlaps(), strict=True):
            own = window.latents[in_window]
            own += F.interpolate((latents - before)[in_frame], own.shape[2:], mode="bilinear")

    def _overlaps(self) -> list[tuple[Any, Any]]:
        """Return where each window meets the frame, as an index into the frame's latents and one into its own."""
        frame = self.photo.frame
        return [(_covered(frame, part.window), _covered(part.window, frame)) for part in self.photo.parts]


def starting_noise(latents: torch.Tensor, photo: PreparedPhoto, like: torch.Tensor) -> torch.Tensor:
    """Return a window's share of the caller's `latents`. They are tiled, not enlarged, so they stay white noise."""
    if photo.is_one_window:
        return _checked_latents(latents, like)
    latents = _checked_latents(latents, photo.frame_conditions.image.to(like))
    repeats = [-(-wanted // given) for wanted, given in zip(like.shape, latents.shape, strict=True)]
    return latents.repeat(repeats)[..., : like.shape[2], : like.shape[3]]


def split_latents(latents: torch.Tensor | Sequence[torch.Tensor], count: int) -> list[torch.Tensor]:
    """Return one tensor (1, C, H, W) for each of `count` pictures."""
    if len(latents) != count:
        raise InputError(f"`latents` has {len(latents)} entries for {count} pictures; pass one for each.")
    return [own if own.ndim == 4 else own[None] for own in latents]


def _checked_latents(latents: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if latents.shape != like.shape:
        raise InputError(
            f"`latents` must have the shape {tuple(like.shape[1:])} for this picture, which is in pixels at working "
            f"size as there is no VAE; got {tuple(latents.shape[1:])}."
        )
    if not latents.isfinite().all():
        raise InputError("`latents` contains NaN or infinity.")
    return latents.to(like)


def _covered(window: Window, other: Window) -> tuple[Any, ...]:
    """Return the rows and columns of a `window` at working size that the `other` covers."""
    spans = []
    for own, theirs, size in zip(window.box, other.box, working_shape(window.own.shape, window.pixels), strict=True):
        full, start, stop = own.stop - own.start, theirs.start - own.start, theirs.stop - own.start
        spans.append(slice(max(start, 0) * size // full, -(-min(stop, full) * size // full)))
    return ..., *spans
