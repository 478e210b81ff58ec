"""One picture while it is sampled: a trajectory for each of its parts, seen from outside as one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ..geometry.view import working_shape
from ..geometry.windows import Window
from .arguments import ABSENT_TENSORS
from .batch import fit_latents
from .job import Handover, Job
from .pipeline_output import Picture, present
from .sampling import Trajectory


class Run:
    """Latents are the job's frame at working size, whatever the number and the resolution of its parts."""

    def __init__(self, position: int, job: Job, trajectories: Sequence[Trajectory]) -> None:
        self.position, self.job, self.trajectories = position, job, trajectories
        """`position` is its place in the result."""

    @property
    def done(self) -> bool:
        return all(trajectory.done for trajectory in self.trajectories)

    @property
    def timestep(self) -> torch.Tensor:
        trajectory = next(trajectory for trajectory in self.trajectories if not trajectory.done)
        return trajectory.scheduler.timesteps[trajectory.index]

    def step(self) -> None:
        """Adaptive jumps may let some parts finish before the others."""
        for trajectory in self.trajectories:
            if not trajectory.done:
                trajectory.step()

    def tensor(self, name: str) -> torch.Tensor:
        """One of the callback's tensors."""
        if name == "latents":
            return self._gather(lambda trajectory: trajectory.sample)
        if name in ABSENT_TENSORS:
            return self.trajectories[0].image.new_zeros(1, 0)
        source = self.trajectories[0] if self.job.is_one_frame else self.job.framed
        return (source.hole if name == "mask" else source.image).to(self.trajectories[0].image)

    def finish(
        self, size: tuple[int, int], output_type: str, strength: float = 1.0, handover: Handover | None = None
    ) -> Picture:
        if output_type == "latent":
            return Picture(self._gather(Trajectory.result), None, self.job.reports)
        return Picture(
            *present(*self.job.finish(self.trajectories, strength, handover), size, output_type), self.job.reports
        )

    def set_latents(self, latents: torch.Tensor) -> None:
        """A part takes the change, and keeps the detail that the latents are too small to show."""
        before = self.tensor("latents")
        latents = fit_latents(latents, before)
        if self.job.is_one_frame:
            self.trajectories[0].sample = latents
            return
        for trajectory, (here, there) in zip(self.trajectories, self._overlaps(), strict=True):
            own = trajectory.sample[there]
            own += F.interpolate((latents - before)[here], own.shape[2:], mode="bilinear")

    def _gather(self, read: Callable[[Trajectory], torch.Tensor]) -> torch.Tensor:
        if self.job.is_one_frame:
            return read(self.trajectories[0])
        canvas = self.tensor("masked_image_latents").clone()
        for trajectory, (here, there) in zip(self.trajectories, self._overlaps(), strict=True):
            canvas[here] = F.interpolate(read(trajectory)[there], canvas[here].shape[2:], mode="area")
        return canvas

    def _overlaps(self) -> list[tuple[Any, Any]]:
        """Where each part meets the frame: in the latents, and in its own sample."""
        frame = self.job.frame
        return [(_within(frame, window), _within(window, frame)) for window, *_ in self.job.parts]


def _within(window: Window, other: Window) -> tuple[Any, ...]:
    """The rows and columns of a `window` at working size that the `other` covers."""
    spans = []
    for own, theirs, size in zip(window.box, other.box, working_shape(window.own.shape, window.pixels), strict=True):
        full, start, stop = own.stop - own.start, theirs.start - own.start, theirs.stop - own.start
        spans.append(slice(max(start, 0) * size // full, -(-min(stop, full) * size // full)))
    return ..., *spans


def starting_noise(latents: torch.Tensor, job: Job, like: torch.Tensor) -> torch.Tensor:
    """A part's share of a user's `latents`. They are repeated and not enlarged, so that they stay white noise."""
    if job.is_one_frame:
        return fit_latents(latents, like)
    latents = fit_latents(latents, job.framed.image.to(like))
    repeats = [-(-wanted // given) for wanted, given in zip(like.shape, latents.shape, strict=True)]
    return latents.repeat(repeats)[..., : like.shape[2], : like.shape[3]]
