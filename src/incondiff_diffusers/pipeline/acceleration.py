"""Faster ways to run the transformer: bfloat16, and for long loops packed weights, compiled blocks and CUDA graphs.

The last three use private parts of torch. A call with the bundled checkpoint's few steps takes none of them.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from ..base.devices import has_bfloat16
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler, StepFactors
from .sampling import WindowState

FROZEN_CALLS, GRAPHED_CALLS, COMPILED_CALLS = 16, 32, 2000
"""From this many network calls for one picture, each kind of preparation saves more time than it costs."""
_WARM_UP_STEPS = 2


def fastest_start(
    transformer: InConDiffTransformer2DModel, scheduler: Any, begin: int, device: torch.device, has_callback: bool
) -> partial[WindowState]:
    """Return a function that starts a window at the timestep `begin`, on the fastest path with the same result."""
    state_class, calls = WindowState, len(scheduler.timesteps) - begin
    autocast = transformer.autocast and transformer.dtype == torch.float32 and has_bfloat16(device)
    autocast = autocast and not torch.is_autocast_enabled(device.type)  # The caller's own comes first.
    if calls >= FROZEN_CALLS and not has_callback and _is_plain(transformer):  # A callback may change the model.
        transformer = freeze(transformer, torch.bfloat16 if autocast else transformer.dtype)
        is_fixed = isinstance(scheduler, InConDiffScheduler) and scheduler.config.jump_tolerance is None
        if device.type == "cuda" and is_fixed and calls >= GRAPHED_CALLS and not transformer.architecture.copies_pixels:
            state_class = GraphedWindowState
            if calls >= COMPILED_CALLS:
                transformer.compile_repeated_blocks(dynamic=False)
    return partial(state_class, transformer, scheduler, begin=begin, autocast=autocast)


def _is_plain(model: nn.Module) -> bool:
    """Return whether no part of the model is compiled, offloaded or hooked, which a copy or a graph would bypass."""
    marks = "_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl", "_hf_hook", "_diffusers_hook"
    return isinstance(model, InConDiffTransformer2DModel) and not any(
        vars(module).get(mark) for module in model.modules() for mark in (*marks, "forward")
    )


@torch.no_grad()
def freeze(model: InConDiffTransformer2DModel, dtype: torch.dtype) -> InConDiffTransformer2DModel:
    """Copy the model for one call, with the weights of its blocks in `dtype`, fused and laid out for the device.

    It shares all other weights. A layer that an adapter wraps stays as it is.
    """
    frozen: Any = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for block in (*frozen.encoder, *frozen.decoder):
        own, (activation, _, last) = block.attn1, block.ff.net
        if _are_linear(own.to_q, own.to_k, own.to_v):
            own.to_qkv, own.fused_projections = FrozenLinear([own.to_q, own.to_k, own.to_v], dtype), True
        if _are_linear(activation.proj):
            block.ff.net[0] = FrozenLinear([activation.proj], dtype, gelu=True)
        if _are_linear(last):
            block.ff.net[2] = FrozenLinear([last], dtype)
        if block.attn2 is not None and _are_linear(block.attn2.to_q):
            block.attn2.to_q = FrozenLinear([block.attn2.to_q], dtype)
        for attention in (own, block.attn2):
            if attention is not None and _are_linear(attention.to_out[0]):
                attention.to_out[0] = FrozenLinear([attention.to_out[0]], dtype)
    return frozen


def _are_linear(*layers: nn.Module) -> bool:
    """Return whether these are plain linear layers, which are neither adapted nor quantised."""
    return all(type(layer) is nn.Linear and type(layer.weight) is nn.Parameter for layer in layers)


class FrozenLinear(nn.Module):
    """Linear layers side by side, and optionally the GELU after them."""

    def __init__(self, layers: list[Any], dtype: torch.dtype, gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = (
            torch.cat(parts) if len(parts) > 1 else parts[0]
            for parts in ([getattr(layer, name).detach().to(dtype) for layer in layers] for name in ("weight", "bias"))
        )
        self.gelu = gelu
        is_native = dtype == torch.bfloat16 and self.weight.is_cpu and torch.backends.mkldnn.is_available()
        if is_native and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            # oneDNN would otherwise rearrange the weights at every call.
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.bias.dtype)
        if self.weight.is_mkldnn:
            after: tuple = ("gelu", [], "tanh") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *after)
        x = nn.functional.linear(x, self.weight, self.bias)
        return nn.functional.gelu(x, approximate="tanh") if self.gelu else x


class StaticWindowState(WindowState):
    """Takes `denoising_step` in a form that never changes, so that a GPU can replay it without waiting for the host.

    It needs an `InConDiffScheduler` without `jump_tolerance`, and gives the same result from the same seed.
    The schedule is a table on the device, in which a jump is a row like any other. The host only draws the noise.
    """

    def static_step(self) -> None:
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
        """Do the device's part of a step, in place and without exchanging any value with the host."""
        table, row, (known_noise, noise, jump_noise) = self._buffers
        factors = StepFactors(*table.index_select(0, row)[0].unbind())
        sample = torch.lerp(factors.signal * self.image + factors.sigma * known_noise, self.latents, self.hole)  # Eq. 8
        output = self.predict(sample, factors.log_snr)
        prediction, spread = self.scheduler.split_output(output, sample.shape[1])
        clean = self.scheduler.estimate_clean(prediction, sample, factors)
        self.latents.copy_(factors.next_sample(clean, sample, spread, noise, jump_noise))
        row.add_(1)

    def _launch(self) -> None:
        self.advance()

    @cached_property
    def _plan(self) -> list[StepFactors]:
        return self.scheduler.step_table(self.step_kwargs.get("eta"))

    @cached_property
    def _buffers(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The plan, the index of its next row, and the noises for the known pixels, the reverse step and the jump."""
        row = torch.tensor([self.index], device=self.image.device)
        return self.image.new_tensor(self._plan), row, self.image.new_zeros(3, *self.image.shape)


class GraphedWindowState(StaticWindowState):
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
    def _model_context(self) -> Iterator[None]:
        """Where there is no compiler for the GPU, the blocks run as they are."""
        with super()._model_context(), torch._dynamo.config.patch(suppress_errors=True):
            yield

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.image.device)
