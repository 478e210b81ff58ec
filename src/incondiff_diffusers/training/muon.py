"""Muon (Jordan et al., 2024) for the layers that do a guided model's work, and AdamW for everything else.

Adam moves all of a layer's weights the same way when its inputs share a sign. Muon's steps are orthogonal matrices, so
no direction gets more than its share. The layers must be normalised, or their activations grow without bound.
"""

from collections.abc import Callable
from typing import Any

import torch

_MOMENTUM = 0.95
_STEP_SIZE = 0.4
"""Each weight moves by about this share of the learning rate, so that one rate serves Muon and AdamW."""


class Muon(torch.optim.AdamW):
    def __init__(self, model: torch.nn.Module, fused: bool, is_inner: Callable[[str, torch.Tensor], bool]) -> None:
        """`is_inner` says of a weight's name and value whether Muon is to train it."""
        groups: tuple[list[torch.Tensor], ...] = [], []
        for name, weight in model.named_parameters():
            groups[is_inner(name, weight)].append(weight)
        super().__init__([{"params": group} for group in groups], fused=fused)
        # A gradient scaler then unscales, and skips a step that overflowed. It would leave both to the fused kernel.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[1]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1)
            size = _STEP_SIZE * max(direction.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(orthogonalize(direction).view(weight.shape), alpha=-group["lr"] * size)
            weight.grad = None  # AdamW then passes over it.
        super().step(closure)


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """The same singular vectors with singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T.contiguous()
    x = matrix / (matrix.norm() + 1e-12)
    x = x.bfloat16() if x.is_cuda else x  # Many processors only emulate bfloat16, which is far slower than float32.
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x.to(matrix.dtype)
