"""From a call's sampling arguments to the timesteps that it runs, for our scheduler and for diffusers' own."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

from ..base import InputError
from ..scheduler import InConDiffScheduler

_SPACINGS = "use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas", "use_lu_lambdas", "use_flow_sigmas"
"""These spend most of their steps at noise levels too low to decide anything."""


def check_scheduler(scheduler: Any, kind: str | None) -> None:
    """Refuse one of diffusers' schedulers that would fail, or give a worse fill, with a model of this `kind`."""
    name, config, known = type(scheduler).__name__, scheduler.config, InConDiffScheduler._compatibles
    if isinstance(scheduler, InConDiffScheduler):
        return
    if not any(base.__name__ in known for base in type(scheduler).__mro__):
        raise InputError(f"{name} cannot sample this model. Use InConDiffScheduler, or one of {', '.join(known)}.")
    for option in (option for option in _SPACINGS if config.get(option)):
        raise InputError(f"{name} with `{option}` cannot sample this model well; leave that option out.")
    if kind and config.prediction_type != "sample":
        raise InputError(f"This {name} is set up for another model; use {name}.from_config(pipe.scheduler.config).")


def plan_steps(
    scheduler: Any,
    defaults: Any,
    steps: int | None = None,
    timesteps: Sequence[int] | None = None,
    sigmas: Sequence[float] | None = None,
    strength: float = 1.0,
    jump_length: int | None = None,
    jump_n_sample: int | None = None,
) -> int:
    """Set the scheduler's timesteps, and return the index of the first one to run. `defaults` are the checkpoint's."""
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

    try:
        scheduler.set_timesteps(**grid or {"num_inference_steps": steps})
        steps = len(scheduler.timesteps) if grid else steps
        begin = steps - int(steps * strength)
        if begin == steps:
            raise ValueError(f"A `strength` of {strength} leaves none of {steps} steps; raise either.")
        if ours:  # The grid is cut first, so that no jump rises above the noise that `strength` allows.
            scheduler.set_timesteps(
                timesteps=scheduler.timesteps[begin:].tolist(),
                jump_length=defaults.jump_length if jump_length is None else jump_length,
                jump_n_sample=defaults.jump_n_sample if jump_n_sample is None else jump_n_sample,
            )
            return 0
    except ValueError as error:
        raise InputError(str(error)) from error
    if len(scheduler.timesteps) > steps and scheduler.timesteps[-1] < 0 and not hasattr(scheduler, "sigmas"):
        scheduler.timesteps = scheduler.timesteps[:-1]  # "trailing" spacing overshoots at 61, 103, 121... steps.
    return begin * scheduler.order
