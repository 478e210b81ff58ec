"""One picture's way from noise to a fill."""

import inspect
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from diffusers.utils.torch_utils import randn_tensor

from ..model.conditions import Conditions
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler


class Trajectory:
    """Steps a scheduler of its own, ours or one of diffusers', whose timesteps are already set.

    Args:
        begin: The index of the first timestep to run.
        original: Start from this picture with that timestep's noise, in place of pure noise.
        noise: The starting noise, drawn if not given.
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
    ) -> None:
        self.transformer, self.scheduler, self.generator = transformer, scheduler, generator
        self.image, self.hole = conditions.image, conditions.hole
        self.encoded = transformer.encode_conditions(conditions, attention_kwargs=attention_kwargs)
        self.guidance, self.attention_kwargs = context_guidance_scale, attention_kwargs
        accepted = inspect.signature(scheduler.step).parameters
        options = {"eta": eta, "generator": generator}
        self.options = {name: value for name, value in options.items() if name in accepted and value is not None}
        self.reads_variance = isinstance(scheduler, InConDiffScheduler | DDPMScheduler) and (
            scheduler.config.variance_type == "learned_range"
        )
        self.index = begin
        self.layer_weights: torch.Tensor | None = None
        if hasattr(scheduler, "set_begin_index"):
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
        inputs = self.scheduler.scale_model_input(sample, timestep), self._log_snr(timestep).to(sample.device)
        output = self.transformer(*inputs, self.encoded, attention_kwargs=self.attention_kwargs)
        (prediction, spread), self.layer_weights = output.sample.tensor_split([3], 1), output.layer_weights
        if self.guidance != 1 and self.encoded.reference is not None:
            unseen = self.encoded._replace(reference=None)
            alone = self.transformer(*inputs, unseen, attention_kwargs=self.attention_kwargs).sample
            prediction = torch.lerp(alone[:, :3], prediction, self.guidance)
        if self.reads_variance:
            prediction = torch.cat([prediction, spread], 1)
        self.sample = self.scheduler.step(prediction, timestep, sample, **self.options).prev_sample
        self.index += 1

    def result(self) -> torch.Tensor:
        """The image (B, 3, H, W) in [-1, 1], with the sample in its hole."""
        return torch.lerp(self.image, self.sample.clamp(-1, 1), self.hole)

    def _noise(self) -> torch.Tensor:
        return randn_tensor(self.image.shape, self.generator, self.image.device, torch.float32)

    def _log_snr(self, timestep: torch.Tensor) -> torch.Tensor:
        if isinstance(self.scheduler, InConDiffScheduler):
            return self.scheduler.levels[int(timestep)]
        if hasattr(self.scheduler, "sigmas"):
            return -2 * self.scheduler.sigmas[self.index].log()
        return self.scheduler.alphas_cumprod[int(timestep)].logit()
