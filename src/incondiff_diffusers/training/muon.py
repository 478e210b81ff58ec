"""Muon (Jordan et al., 2024) for the convolutions, and AdamW for everything else.

Adam moves all of a filter's weights the same way when its inputs share a sign. Muon's steps are orthogonal matrices, so
no direction gets more than its share. It needs `guide_norm`: without it, the activations grow without bound.
"""

from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM = 0.95
_NARROWEST = 32
"""Filters with fewer outputs write the result, whose channels have scales of their own, and are left to AdamW."""


class Muon(torch.optim.AdamW):
    def __init__(self, weights: Sequence[torch.Tensor], fused: bool) -> None:
        filters = [weight for weight in weights if _is_filter(weight)]
        others = [weight for weight in weights if not _is_filter(weight)]
        super().__init__([{"params": others}, {"params": filters}], fused=fused)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[1]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1)
            size = 0.4 * max(direction.shape) ** 0.5  # Each weight then moves by 0.4 of the learning rate.
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(orthogonalize(direction).view(weight.shape), alpha=-group["lr"] * size)
            weight.grad = None  # AdamW then passes over it.
        super().step(closure)


def _is_filter(weight: torch.Tensor) -> bool:
    return weight.ndim == 4 and len(weight) >= _NARROWEST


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
