"""The sampling loop as one step that never changes, so that a GPU can replay it without waiting for the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import torch

from ...scheduler import StepFactors
from ..sampling import Trajectory

_WARM_UP_STEPS = 2


class StaticTrajectory(Trajectory):
    """A `Trajectory` of an `InConDiffScheduler` without `jump_tolerance`, with the same result from the same seed.

    The schedule is a table on the device, in which a jump is a row like any other. The host only draws the noise.
    """

    def step(self) -> None:
        factors, (_, _, noises) = self._plan[self.index], self._buffers
        for noise, needed in zip(noises, (True, factors.noise, factors.jump), strict=True):
            if not needed:
                continue
            if self.generator is None or self.generator.device.type == noise.device.type:
                noise.normal_(generator=self.generator)
            else:
                noise.copy_(torch.randn(noise.shape, generator=self.generator), non_blocking=True)
        self._launch()
        self.index += 1

    def advance(self) -> None:
        """The device's whole part of a step. It takes no value from the host, gives it none, and works in place."""
        table, row, (known_noise, noise, jump_noise) = self._buffers
        factors = StepFactors(*table.index_select(0, row)[0].unbind())
        sample = torch.lerp(factors.signal * self.image + factors.sigma * known_noise, self.sample, self.hole)  # Eq. 8
        output = self._predict(sample, factors.log_snr)
        prediction, spread = self.scheduler.split_output(output, sample.shape[1])
        clean = self.scheduler.estimate_clean(prediction, sample, factors)
        self.sample.copy_(factors.next_sample(clean, sample, spread, noise, jump_noise))
        row.add_(1)

    def _launch(self) -> None:
        self.advance()

    @cached_property
    def _plan(self) -> list[StepFactors]:
        return self.scheduler.step_table(self.options.get("eta"))

    @cached_property
    def _buffers(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The plan, the index of its next row, and the noises for the known pixels, the reverse step and the jump."""
        row = torch.tensor([self.index], device=self.image.device)
        return self.image.new_tensor(self._plan), row, self.image.new_zeros(3, *self.image.shape)


class GraphedTrajectory(StaticTrajectory):
    """Runs its first steps as they are, which also compiles, and all others by replaying one CUDA graph."""

    _graph: torch.cuda.CUDAGraph | None = None
    _launched = 0

    def _launch(self) -> None:
        self._launched += 1
        with torch.cuda.device(self.image.device):
            if self._launched <= _WARM_UP_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self.advance()
                torch.cuda.current_stream().wait_stream(self._stream)
                return
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self.advance()  # Recorded, not run.
            self._graph.replay()

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Where there is no compiler for the GPU, the blocks run as they are."""
        with super()._running(), torch._dynamo.config.patch(suppress_errors=True):
            yield

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.image.device)
