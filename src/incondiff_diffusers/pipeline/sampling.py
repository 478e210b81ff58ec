"""One picture's way from noise to a fill."""

import copy
import inspect
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from diffusers.utils.torch_utils import randn_tensor

from ..model.conditions import Conditions
from ..model.transformer import EncodedConditions, InConDiffTransformer2DModel, InConDiffTransformerOutput
from ..scheduler import InConDiffScheduler

_ADAPTERS = threading.RLock()
"""A call's LoRA scale is written into the shared layers while they run."""


class Trajectory:
    """Steps its own copy of a scheduler, ours or one of diffusers', whose timesteps are already set.

    Args:
        begin: The index of the first timestep to run.
        original: Start from this picture with that timestep's noise, in place of pure noise.
        noise: The starting noise, drawn if not given.
        autocast: Run the transformer's products and convolutions in bfloat16.
        encoded: That of another trajectory with the same transformer, conditions and guidance.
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
        self.guidance, self.attention_kwargs = context_guidance_scale, attention_kwargs
        self.autocast = autocast
        self.encoded = encoded or self._encode(conditions)
        accepted = inspect.signature(scheduler.step).parameters
        options = {"eta": eta, "generator": generator}
        self.options = {name: value for name, value in options.items() if name in accepted and value is not None}
        self.reads_variance = isinstance(scheduler, InConDiffScheduler | DDPMScheduler) and (
            scheduler.config.variance_type == "learned_range"
        )
        self.index = begin
        self.drafted: list[EncodedConditions] = []
        """The `encoded` conditions with this fill's own layout, which its first step draws."""
        self.output: InConDiffTransformerOutput | None = None
        if hasattr(scheduler := self.scheduler, "set_begin_index"):
            scheduler.set_begin_index(begin)
        noise = self._noise() if noise is None else noise.to(self.image)
        if original is None:
            self.sample = noise * scheduler.init_noise_sigma
        else:
            self.sample = scheduler.add_noise(original, noise, scheduler.timesteps[begin : begin + 1])

    @property
    def done(self) -> bool:
        return self.index >= len(self.scheduler.timesteps)

    def step(self) -> None:
        timestep = self.scheduler.timesteps[self.index]
        known = self.scheduler.add_noise(self.image, self._noise(), timestep[None])
        sample = torch.lerp(known, self.sample, self.hole)  # Eq. 8
        scaled, log_snr = self.scheduler.scale_model_input(sample, timestep), self._log_snr(timestep)
        prediction = self._predict(scaled, log_snr.to(sample.device))
        self.sample = self.scheduler.step(prediction, timestep, sample, **self.options).prev_sample
        self.index += 1

    def result(self) -> torch.Tensor:
        """The image (B, 3, H, W) in [-1, 1], with the sample in its hole."""
        picture = torch.lerp(self.image, self.sample.clamp(-1, 1), self.hole)
        if self.output is None or not self.done:
            return picture
        with self._running():
            return self.transformer.retouch(picture, self.hole, self.output).clamp(-1, 1)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            if getattr(self.transformer, "peft_config", None):
                stack.enter_context(_ADAPTERS)
            if self.autocast:
                stack.enter_context(torch.autocast(self.image.device.type, torch.bfloat16, cache_enabled=False))
            yield

    def _encode(self, conditions: Conditions) -> list[EncodedConditions]:
        """With the views, and for guidance also without them."""
        cases = [conditions]
        if self.guidance != 1 and (conditions.references or conditions.layers is not None):
            cases.append(conditions._replace(references=[], has_reference=self.image.new_zeros(len(self.image))))
        with self._running():
            return [self.transformer.encode_conditions(case, attention_kwargs=self.attention_kwargs) for case in cases]

    def _predict(self, sample: torch.Tensor, log_snr: torch.Tensor) -> torch.Tensor:
        """What the scheduler is to read."""
        self.drafted = self.drafted or [self.transformer.draft(case, sample, log_snr) for case in self.encoded]
        with self._running():
            output, *alone = (
                self.transformer(sample, log_snr, case, attention_kwargs=self.attention_kwargs) for case in self.drafted
            )
        self.output, prediction = output, output.sample[:, :3]
        if alone:
            prediction = torch.lerp(alone[0].sample[:, :3], prediction, self.guidance)
            if output.layer_weights is not None:
                output.layer_weights = torch.lerp(
                    alone[0].layer_weights, output.layer_weights, min(max(self.guidance, 0), 1)
                )
        return torch.cat([prediction, output.sample[:, 3:]], 1) if self.reads_variance else prediction

    def _noise(self) -> torch.Tensor:
        return randn_tensor(self.image.shape, self.generator, self.image.device, torch.float32)

    def _log_snr(self, timestep: torch.Tensor) -> torch.Tensor:
        if isinstance(self.scheduler, InConDiffScheduler):
            return self.scheduler.levels[int(timestep)].float()  # MPS has no float64.
        if hasattr(self.scheduler, "sigmas"):
            return -2 * self.scheduler.sigmas[self.index].log()
        return self.scheduler.alphas_cumprod[int(timestep)].logit()
