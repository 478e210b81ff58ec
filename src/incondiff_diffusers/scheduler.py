"""Noise schedules, and a sampler with resampling jumps. Checkpoints name this module, so it must not move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.schedulers.scheduling_utils import SchedulerMixin
from diffusers.utils import BaseOutput
from diffusers.utils.torch_utils import randn_tensor

Generators = torch.Generator | list[torch.Generator] | None

SCHEDULES = ("laplace", "cosine", "cauchy")
PREDICTION_TYPES = ("epsilon", "v_prediction", "sample")


def schedule_log_snr(schedule: str, t: torch.Tensor, mu: float, width: float) -> torch.Tensor:
    """The log-SNR at `t` in (0, 1), 0 being clean, with median `mu`. `width` is b, 1/s or gamma."""
    if schedule == "laplace":
        return mu - width * torch.sign(0.5 - t) * torch.log1p(-2 * (t - 0.5).abs())
    if schedule == "cosine":
        return mu - 2 * width * torch.log(torch.tan(math.pi / 2 * t))
    return mu + width * torch.tan(math.pi / 2 * (1 - 2 * t))


def signal_and_noise(log_snr: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The factors of the clean image and of the noise in a noisy image (Eq. 2)."""
    return log_snr.sigmoid().sqrt(), (-log_snr).sigmoid().sqrt()


def clean_estimate(
    prediction_type: str,
    output: torch.Tensor,
    sample: torch.Tensor,
    signal: torch.Tensor | float,
    sigma: torch.Tensor | float,
) -> torch.Tensor:
    """Eq. 2, solved for the clean image."""
    if prediction_type == "epsilon":
        return (sample - sigma * output) / signal
    return signal * sample - sigma * output if prediction_type == "v_prediction" else output


def roughness(picture: torch.Tensor) -> torch.Tensor:
    """The mean difference (B,) between neighbouring pixels of (B, C, H, W). Seams and leftover noise raise it."""
    across, down = (picture.float().diff(dim=axis).abs().flatten(1) for axis in (-1, -2))
    return torch.cat([across, down], 1).mean(1)


def resampling_order(steps: int, jump_length: int, jump_n_sample: int) -> list[int]:
    """List the step of each network call. Every run of `jump_length` steps but the last is repeated."""
    runs = [list(range(start, min(start + jump_length, steps))) for start in range(0, steps, jump_length)]
    return [step for run in runs[:-1] for step in run * jump_n_sample] + runs[-1]


class StepFactors(NamedTuple):
    """All that one network call takes from the schedule."""

    log_snr: float
    signal: float
    """`signal` and `sigma` are the factors of Eq. 2 at this level."""
    sigma: float
    clean: float
    """`clean` and `sample` are the weights in the mean of the next sample."""
    sample: float
    noise: float
    """The deviation of the reverse step (Eq. 3), as far as the jump keeps it."""
    widest: float
    """The ratio of beta to the variance of Eq. 3."""
    jump: float
    """The deviation of the noise that the jump adds; 0 if none follows."""

    def next_sample(
        self,
        clean: torch.Tensor,
        sample: torch.Tensor,
        spread: torch.Tensor | None,
        noise: torch.Tensor | None,
        jump_noise: torch.Tensor | None,
    ) -> torch.Tensor:
        """A reverse step and the jump after it. A noise whose factor is 0 may be None."""
        result = self.clean * clean + self.sample * sample
        if noise is not None:  # Eq. 4: a learned variance runs from that of Eq. 3, at -1, to beta, at 1.
            widening = 1 if spread is None else self.widest ** ((spread.clamp(-1, 1) + 1) / 4)
            result = result + self.noise * widening * noise
        return result if jump_noise is None else result + self.jump * jump_noise


@dataclass
class InConDiffSchedulerOutput(BaseOutput):
    prev_sample: torch.Tensor
    """The sample at the next entry of `timesteps`, or the clean result after the last."""
    pred_original_sample: torch.Tensor


class InConDiffScheduler(SchedulerMixin, ConfigMixin):
    """Draws noise levels for training, and samples with RePaint's resampling jumps.

    The two use different levels. `log_snr` is the training density. Sampling walks a table of `num_train_timesteps`
    levels centred on `mu`, by default cosine-spaced: an even Laplace grid neither starts from noise nor ends clean.

    Args:
        schedule: The training density: "laplace", "cosine" or "cauchy".
        mu: Its median log-SNR, which shifts it.
        b, s, gamma: The scale of the Laplace, the cosine and the Cauchy schedule. A larger `s` is narrower.
        sampling_grid: "cosine", or "training" to sample on the training density's own levels.
        min_log_snr, max_log_snr: The limits of both.
        prediction_type: What the model returns: "epsilon", "v_prediction" or "sample".
        clip_sample: Whether to clip each estimate of the clean image to [-1, 1].
        eta: 1 for ancestral sampling (Eq. 3), 0 for deterministic steps.
        variance_type: "fixed_small" (Eq. 3), or "learned_range" for a model with `learn_variance` (Eq. 4).
        jump_tolerance: If set, a stretch is repeated only while each pass lowers the `roughness` of the estimate
            by more than this share. `timesteps` then shrinks during a run, so read it anew after each step.
        trained_betas, timestep_spacing: Written for diffusers' own schedulers to read; values given are ignored.
    """

    _compatibles: ClassVar[list[str]] = [
        "DDIMScheduler",
        "DDPMScheduler",
        "DPMSolverMultistepScheduler",
        "EulerDiscreteScheduler",
    ]
    order = 1
    init_noise_sigma = 1.0

    @register_to_config
    def __init__(
        self,
        schedule: str = "laplace",
        mu: float = 0.0,
        b: float = 0.5,
        s: float = 1.0,
        gamma: float = 0.5,
        num_train_timesteps: int = 1000,
        sampling_grid: str = "cosine",
        min_log_snr: float = -14.0,
        max_log_snr: float = 12.0,
        prediction_type: str = "epsilon",
        clip_sample: bool = False,
        eta: float = 1.0,
        variance_type: str = "fixed_small",
        jump_tolerance: float | None = None,
        trained_betas: list[float] | None = None,
        timestep_spacing: str = "trailing",
    ) -> None:
        for name, value, allowed in (
            ("schedule", schedule, SCHEDULES),
            ("sampling_grid", sampling_grid, ("cosine", "training")),
            ("prediction_type", prediction_type, PREDICTION_TYPES),
            ("variance_type", variance_type, ("fixed_small", "learned_range")),
        ):
            if value not in allowed:
                raise ValueError(f"`{name}` must be one of {', '.join(allowed)}; got {value!r}.")
        if not (b > 0 and s > 0 and gamma > 0):
            raise ValueError(f"`b`, `s` and `gamma` must be positive; got {b}, {s}, {gamma}.")
        if not min_log_snr < mu < max_log_snr:
            raise ValueError(f"`mu` must lie between {min_log_snr} and {max_log_snr}, the log-SNR's limits; got {mu}.")
        if jump_tolerance is not None and not 0 <= jump_tolerance < 1:
            raise ValueError(f"`jump_tolerance` must be None, or from 0 to below 1; got {jump_tolerance}.")

        if sampling_grid == "cosine":
            first, last = (2 / math.pi * math.atan(math.exp((mu - end) / 2)) for end in (max_log_snr, min_log_snr))
            self.levels = schedule_log_snr("cosine", torch.linspace(first, last, num_train_timesteps).double(), mu, 1.0)
        else:
            self.levels = self.log_snr((torch.arange(num_train_timesteps).double() + 0.5) / num_train_timesteps)
        cumulative = self.levels.sigmoid()
        self.alphas_cumprod = cumulative.float()
        betas = 1 - cumulative / torch.cat([cumulative.new_ones(1), cumulative[:-1]])
        self.betas, self.alphas = betas.float(), (1 - betas).float()
        self.register_to_config(trained_betas=betas.tolist(), timestep_spacing="trailing")
        if "_use_default_values" in self.config:  # `from_config` drops whatever is listed there.
            self.register_to_config(_use_default_values=[])
        self.set_timesteps(num_train_timesteps)

    def log_snr(self, t: torch.Tensor) -> torch.Tensor:
        """The training log-SNR at `t` in (0, 1), 0 being clean. Draw `t` uniformly."""
        config = self.config
        width = {"laplace": config.b, "cosine": 1 / config.s, "cauchy": config.gamma}[config.schedule]
        if config.schedule != "laplace":  # In float32, pi / 2 rounds up and its tangent changes sign.
            t = t.clamp(1e-7, 1 - 1e-7)
        return schedule_log_snr(config.schedule, t, config.mu, width).clamp(config.min_log_snr, config.max_log_snr)

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: Sequence[int] | None = None,
        jump_length: int = 1,
        jump_n_sample: int = 1,
    ) -> None:
        """Plan a run. `self.timesteps` then has one entry for each network call, and rises at each jump."""
        total = self.config.num_train_timesteps
        if jump_length < 1 or jump_n_sample < 1:
            raise ValueError(
                f"`jump_length` and `jump_n_sample` must be at least 1; got {jump_length}, {jump_n_sample}."
            )
        if timesteps is None:
            if num_inference_steps is None or not 1 <= num_inference_steps <= total:
                raise ValueError(f"`num_inference_steps` must be from 1 to {total}; got {num_inference_steps}.")
            timesteps = [total - 1 - step * total // num_inference_steps for step in range(num_inference_steps)]
        self._grid = [int(t) for t in timesteps]
        if not self._grid or self._grid != sorted(set(self._grid) & set(range(total)), reverse=True):
            raise ValueError(f"`timesteps` must fall strictly, from at most {total - 1} to at least 0.")
        self.num_inference_steps = len(self._grid)
        self._order = resampling_order(len(self._grid), jump_length, jump_n_sample)
        self.timesteps = torch.tensor([self._grid[step] for step in self._order], device=device)
        self._call = 0
        self._roughness: dict[int, torch.Tensor] = {}

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Start from this entry of `timesteps`."""
        self._call = begin_index

    def scale_model_input(self, sample: torch.Tensor, timestep: int | torch.Tensor | None = None) -> torch.Tensor:
        return sample

    def add_noise(self, original_samples: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        """Noise clean samples to the levels of `timesteps` (Eq. 2)."""
        signal, sigma = self._signal_and_noise(timesteps, noise)
        return signal * original_samples + sigma * noise

    def get_velocity(self, sample: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        """The target of "v_prediction" for a clean `sample`."""
        signal, sigma = self._signal_and_noise(timesteps, noise)
        return signal * noise - sigma * sample

    def _signal_and_noise(self, timesteps: torch.Tensor, like: torch.Tensor) -> list[torch.Tensor]:
        levels = self.levels[timesteps.cpu()].reshape(-1, *[1] * (like.ndim - 1))
        return [factor.to(like.dtype).to(like.device) for factor in signal_and_noise(levels)]  # MPS has no float64.

    def step(
        self,
        model_output: torch.Tensor,
        timestep: int | torch.Tensor,
        sample: torch.Tensor,
        eta: float | None = None,
        generator: Generators = None,
        return_dict: bool = True,
    ) -> InConDiffSchedulerOutput | tuple[torch.Tensor, torch.Tensor]:
        """Take one reverse step, and then the jump back up if one is due. Call it for each of `timesteps` in turn."""
        eta = self._checked_eta(eta)
        prediction, spread = self.split_output(model_output, sample.shape[1])
        step = self._advance(int(timestep))
        clean = self.estimate_clean(prediction, sample, self._factors(step, None, eta))
        following = None
        if self._call < len(self._order):
            self._adapt_jumps(step, clean)
            following = self._order[self._call]
        factors = self._factors(step, following, eta)
        noise, jump_noise = (
            randn_tensor(sample.shape, generator, sample.device, sample.dtype) if factor else None
            for factor in (factors.noise, factors.jump)
        )
        previous = factors.next_sample(clean, sample, spread, noise, jump_noise)
        return InConDiffSchedulerOutput(previous, clean) if return_dict else (previous, clean)

    def split_output(self, model_output: torch.Tensor, channels: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Split the model's output into the prediction and the channels of a learned variance."""
        learned = self.config.variance_type == "learned_range"
        if model_output.shape[1] != channels * (1 + learned):
            raise ValueError(
                f"`variance_type={self.config.variance_type!r}` needs {channels * (1 + learned)} channels from the "
                f"model; got {model_output.shape[1]}. It must agree with the model's `learn_variance`."
            )
        return model_output[:, :channels], model_output[:, channels:] if learned else None

    def estimate_clean(self, prediction: torch.Tensor, sample: torch.Tensor, factors: StepFactors) -> torch.Tensor:
        clean = clean_estimate(self.config.prediction_type, prediction, sample, factors.signal, factors.sigma)
        return clean.clamp(-1, 1) if self.config.clip_sample else clean

    def _checked_eta(self, eta: float | None) -> float:
        eta = self.config.eta if eta is None else eta
        if not 0 <= eta <= 1:
            raise ValueError(f"`eta` must be from 0 to 1; got {eta}.")
        return eta

    def _factors(self, step: int, following: int | None, eta: float) -> StepFactors:
        """Return the factors for `step` of the grid, when the next call is at `following`, or None after the last."""
        now = self._alpha_bar(step)
        level = float(self.levels[self._grid[step]]), math.sqrt(now), math.sqrt(1 - now)
        if following is None:
            return StepFactors(*level, clean=1.0, sample=0.0, noise=0.0, widest=1.0, jump=0.0)
        below = self._alpha_bar(step + 1)
        variance = eta**2 * (1 - below) / (1 - now) * (1 - now / below)  # Eq. 3
        kept = math.sqrt(max(1 - below - variance, 0) / (1 - now))
        left = min(self._alpha_bar(following) / below, 1)  # Eq. 1, over the whole jump in one draw.
        return StepFactors(
            *level,
            clean=math.sqrt(left) * (math.sqrt(below) - kept * math.sqrt(now)),
            sample=math.sqrt(left) * kept,
            noise=math.sqrt(left * max(variance, 0)),
            widest=(1 - now) / (1 - below),
            jump=math.sqrt(1 - left),
        )

    def _advance(self, timestep: int) -> int:
        """Count a network call, and return its step. Without jumps, the timestep alone says which it is."""
        if len(self._order) == len(self._grid) and timestep in self._grid:
            self._call = self._grid.index(timestep)
        if self._call >= len(self._order) or self._grid[self._order[self._call]] != timestep:
            raise ValueError(
                f"Timestep {timestep} is not the next of `timesteps`. Call `set_timesteps` before each run, and with "
                "`jump_tolerance`, read `timesteps` anew after each step."
            )
        self._call += 1
        return self._order[self._call - 1]

    def _adapt_jumps(self, step: int, clean: torch.Tensor) -> None:
        """At the end of a pass that left no picture smoother than the pass before, drop the remaining passes."""
        if self.config.jump_tolerance is None or self._order[self._call] > step:
            return
        before, self._roughness[step] = self._roughness.get(step), roughness(clean)
        if before is not None and (self._roughness[step] >= (1 - self.config.jump_tolerance) * before).all():
            dropped = slice(self._call, self._order.index(step + 1))
            del self._order[dropped]
            self.timesteps = torch.cat([self.timesteps[: dropped.start], self.timesteps[dropped.stop :]])

    def _alpha_bar(self, step: int) -> float:
        return float(self.levels[self._grid[step]].sigmoid())

    def __len__(self) -> int:
        return self.config.num_train_timesteps
