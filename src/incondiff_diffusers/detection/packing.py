"""Products whose weights are laid out once for oneDNN, for networks that are only ever run.

In float32, torch's own products use half of an AMD processor's width. This takes the private operators that
`torch.compile` uses for the same purpose.
"""

import platform

import torch
from torch import nn


def pack(model: nn.Module, dtype: torch.dtype) -> None:
    """On an x86 processor, replace the linear layers and 1 x 1 convolutions of a `model` by faster ones in `dtype`."""
    is_supported = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
    if not is_supported or not next(model.parameters()).is_cpu:
        return
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, _Linear(layer, dtype))
            elif type(layer) is nn.Conv2d and (layer.kernel_size, layer.padding, layer.groups) == ((1, 1), (0, 0), 1):
                setattr(parent, name, _Pointwise(layer, dtype))


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear | nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().flatten(1).to(dtype), 256)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(self.weight.dtype), self.weight, self.bias, "none", [], "")


class _Pointwise(_Linear):
    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__(layer, dtype)
        self.stride = layer.stride

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pixels = x[..., :: self.stride[0], :: self.stride[1]].permute(0, 2, 3, 1)
        return super().forward(pixels.contiguous()).permute(0, 3, 1, 2)
