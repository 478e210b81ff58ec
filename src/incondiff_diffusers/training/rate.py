"""The learning rate, planned by steps or by the clock."""

import time
from argparse import Namespace

import torch
from accelerate import Accelerator
from diffusers.optimization import get_scheduler
from torch.optim.lr_scheduler import LambdaLR


class Clock:
    """The time of one launch, of which `--max_minutes` may be used.

    Attributes:
        spent: The share of the time for steps that had passed at the last `tick`. It counts from the end of the first
            step, since loading and compiling can take minutes. At 1 the time is up.
    """

    def __init__(self, minutes: float | None) -> None:
        self.minutes, self.started, self.spent = minutes, time.monotonic(), 0.0
        self._first_step: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def tick(self, accelerator: Accelerator) -> None:
        """Every process calls this after each step. All take the latest reading, so that their rates are the same."""
        if self.minutes is None:
            return
        now, limit = self.seconds, 60 * self.minutes
        first = self._first_step = now if self._first_step is None else self._first_step
        self.spent = 1.0 if now >= limit else (now - first) / (limit - first)
        if accelerator.num_processes > 1:
            self.spent = float(accelerator.gather(torch.full((1,), self.spent, device=accelerator.device)).max())


def make_rate(optimizer: torch.optim.Optimizer, options: Namespace, first_step: int, clock: Clock) -> LambdaLR:
    """The schedule for a launch that begins at `first_step`. By the clock, each launch warms up and decays anew."""
    name, warm_up, steps = options.lr_scheduler, options.lr_warmup_steps, options.max_train_steps
    if not options.decay_by_clock:
        return get_scheduler(name, optimizer, None, warm_up, steps, last_epoch=first_step - 1)
    decay = get_scheduler(name, optimizer, num_warmup_steps=0, num_training_steps=1).lr_lambdas[0]

    def factor(taken: int) -> float:
        done = max(clock.spent, taken / max(steps - first_step, 1))
        return min((taken + 1) / (warm_up + 1), 1) * decay(done)

    return LambdaLR(optimizer, factor)
