"""Faster ways to run the transformer: bfloat16, and for long loops a copy with packed weights.

The copy uses private parts of torch. A call with the bundled checkpoint's few steps does not make one.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn

from ..base.devices import has_bfloat16
from ..model.transformer import InConDiffTransformer2DModel
from .sampling import WindowState

FROZEN_CALLS = 16
"""From this many network calls for one picture, the copy saves more time than it costs."""


def fastest_start(
    transformer: InConDiffTransformer2DModel, scheduler: Any, begin: int, device: torch.device, has_callback: bool
) -> partial[WindowState]:
    """Return a function that starts a window at the timestep `begin`, on the fastest path with the same result."""
    calls = len(scheduler.timesteps) - begin
    autocast = transformer.autocast and transformer.dtype == torch.float32 and has_bfloat16(device)
    autocast = autocast and not torch.is_autocast_enabled(device.type)  # The caller's own comes first.
    if calls >= FROZEN_CALLS and not has_callback and _is_plain(transformer):  # A callback may change the model.
        transformer = freeze(transformer, torch.bfloat16 if autocast else transformer.dtype)
    return partial(WindowState, transformer, scheduler, begin=begin, autocast=autocast)


def _is_plain(model: nn.Module) -> bool:
    """Return whether no part of the model is compiled, offloaded or hooked, which a copy would bypass."""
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
        self_attention = block.attn1
        activation, _, last = block.ff.net
        projections = [self_attention.to_q, self_attention.to_k, self_attention.to_v]
        if _are_linear(*projections):
            self_attention.to_qkv = FrozenLinear(projections, dtype)
            self_attention.fused_projections = True
        if _are_linear(activation.proj):
            block.ff.net[0] = FrozenLinear([activation.proj], dtype, gelu=True)
        if _are_linear(last):
            block.ff.net[2] = FrozenLinear([last], dtype)
        if block.attn2 is not None and _are_linear(block.attn2.to_q):
            block.attn2.to_q = FrozenLinear([block.attn2.to_q], dtype)
        for attention in (self_attention, block.attn2):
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
