"""A copy of the model that is laid out for its device."""

import copy
from typing import Any

import torch
from torch import nn

from ...model.transformer import InConDiffTransformer2DModel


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
