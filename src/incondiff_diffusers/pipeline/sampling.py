"""One picture's way from noise to a fill."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from diffusers.schedulers.scheduling_ddpm import DDPMScheduler
from diffusers.utils.torch_utils import randn_tensor

from ..model.conditions import Conditions
from ..model.transformer import EncodedConditions, InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .tiles import Tiles


class Trajectory:
    """Steps a scheduler of its own, ours or one of diffusers', whose timesteps are already set.

    Args:
        begin: The index of the first timestep to run.
        original: Start from this picture with that timestep's noise, in place of pure noise.
        noise: The starting noise, drawn if not given.
        autocast: Run the transformer's products and convolutions in bfloat16.
        tiles: The only parts of the picture that a guided transformer is shown.
        encoded: That of another trajectory with the same transformer, conditions and tiles.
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
        tiles: Tiles | None = None,
        encoded: EncodedConditions | None = None,
    ) -> None:
        self.transformer, self.scheduler, self.generator = transformer, scheduler, generator
        self.image, self.hole = conditions.image, conditions.hole
        self.guidance, self.attention_kwargs = context_guidance_scale, attention_kwargs
        self.autocast, self.tiles = autocast, tiles
        self.encoded = encoded or self._encode(conditions)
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
        scaled, log_snr = self.scheduler.scale_model_input(sample, timestep), self._log_snr(timestep)
        prediction, self.layer_weights = self._predict(scaled, log_snr.to(sample.device))
        self.sample = self.scheduler.step(prediction, timestep, sample, **self.options).prev_sample
        self.index += 1

    def result(self) -> torch.Tensor:
        """The image (B, 3, H, W) in [-1, 1], with the sample in its hole."""
        return torch.lerp(self.image, self.sample.clamp(-1, 1), self.hole)

    def _running(self) -> AbstractContextManager:
        if not self.autocast:
            return nullcontext()
        return torch.autocast(self.image.device.type, torch.bfloat16, cache_enabled=False)

    def _encode(self, conditions: Conditions) -> EncodedConditions:
        shown = conditions if self.tiles is None else self.tiles.cut_conditions(conditions)
        with self._running():
            encoded = self.transformer.encode_conditions(shown, attention_kwargs=self.attention_kwargs)
        if self.tiles is None or encoded.reference is None:
            return encoded
        batch = len(shown.image), -1, -1, -1  # All tiles attend to the same views.
        return encoded._replace(
            reference=[(key.expand(batch), value.expand(batch)) for key, value in encoded.reference]
        )

    def _predict(self, sample: torch.Tensor, log_snr: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """What the scheduler is to read, and the weights of the guide's layers, both for the whole picture."""
        inputs = sample if self.tiles is None else self.tiles.cut(sample), log_snr
        with self._running():
            output = self.transformer(*inputs, self.encoded, attention_kwargs=self.attention_kwargs)
            prediction = output.sample[:, :3]
            if self.guidance != 1 and self.encoded.reference is not None:
                unseen = self.encoded._replace(reference=None)
                alone = self.transformer(*inputs, unseen, attention_kwargs=self.attention_kwargs).sample
                prediction = torch.lerp(alone[:, :3], prediction, self.guidance)
        if self.reads_variance:
            prediction = torch.cat([prediction, output.sample[:, 3:]], 1)
        if self.tiles is None:
            return prediction, output.layer_weights
        no_weights = output.layer_weights.new_zeros(1, *output.layer_weights.shape[1:3], *sample.shape[2:])
        return self.tiles.paste(prediction, self.image.clone()), self.tiles.paste(output.layer_weights, no_weights)

    def _noise(self) -> torch.Tensor:
        return randn_tensor(self.image.shape, self.generator, self.image.device, torch.float32)

    def _log_snr(self, timestep: torch.Tensor) -> torch.Tensor:
        if isinstance(self.scheduler, InConDiffScheduler):
            return self.scheduler.levels[int(timestep)]
        if hasattr(self.scheduler, "sigmas"):
            return -2 * self.scheduler.sigmas[self.index].log()
        return self.scheduler.alphas_cumprod[int(timestep)].logit()
