"""How a call runs its transformer: in which precision, and with how much preparation."""

import copy
from typing import Any, NamedTuple

import torch
from torch import nn

from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler

FROZEN_CALLS, GRAPHED_CALLS, COMPILED_CALLS = 16, 32, 2000
"""The network calls for one picture from which each kind of preparation is made."""


class Tuned(NamedTuple):
    transformer: InConDiffTransformer2DModel
    autocast: bool
    graphed: bool


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def tune(
    transformer: InConDiffTransformer2DModel,
    scheduler: Any,
    device: torch.device,
    calls: int,
    autocast: bool,
    has_callback: bool,
) -> Tuned:
    """For `calls` network calls a picture. A callback may change the model between steps, so it rules out a copy."""
    autocast = autocast and transformer.dtype == torch.float32 and has_bfloat16(device)
    autocast = autocast and not torch.is_autocast_enabled(device.type)  # The caller's own comes first.
    if calls < FROZEN_CALLS or has_callback or not _is_plain(transformer):
        return Tuned(transformer, autocast, False)
    is_fixed = isinstance(scheduler, InConDiffScheduler) and scheduler.config.jump_tolerance is None
    graphed = device.type == "cuda" and is_fixed and calls >= GRAPHED_CALLS and transformer.kind != "attention"
    frozen = freeze(transformer, torch.bfloat16 if autocast else transformer.dtype)
    if graphed and calls >= COMPILED_CALLS:
        frozen.compile_repeated_blocks(dynamic=False)
    return Tuned(frozen, autocast, graphed)


def _is_plain(model: nn.Module) -> bool:
    """Whether no one has compiled, offloaded or hooked any part of it: a copy or a graph would bypass that."""
    marks = "_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl", "_hf_hook", "_diffusers_hook"
    return isinstance(model, InConDiffTransformer2DModel) and not any(
        vars(module).get(mark) for module in model.modules() for mark in (*marks, "forward")
    )


@torch.no_grad()
def freeze(model: InConDiffTransformer2DModel, dtype: torch.dtype) -> InConDiffTransformer2DModel:
    """A copy for one call, whose blocks have their weights in `dtype`, fused and laid out for the device.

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
    """Neither adapted nor quantised."""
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
        is_native = dtype == torch.bfloat16 and self.weight.is_cpu and has_bfloat16(self.weight.device)
        if is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            # oneDNN would otherwise rearrange the weights at every call.
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.bias.dtype)
        if self.weight.is_mkldnn:
            after: tuple = ("gelu", [], "tanh") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *after)
        x = nn.functional.linear(x, self.weight, self.bias)
        return nn.functional.gelu(x, approximate="tanh") if self.gelu else x
