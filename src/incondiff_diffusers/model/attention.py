"""Attention with 2D rotary positions, and the transformer block."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from diffusers.models.attention import AttentionModuleMixin, FeedForward
from diffusers.models.attention_dispatch import dispatch_attention_fn
from torch import nn

Rotary = tuple[torch.Tensor, torch.Tensor]
KeysValues = tuple[torch.Tensor, torch.Tensor]


def rotary_positions(rows: int, columns: int, head_dim: int, base: float, device: torch.device) -> Rotary:
    """Cosines and sines (tokens, 1, head_dim / 2) in float32: half of the pairs turn with y and half with x."""
    frequencies = base ** -(torch.arange(head_dim // 4, device=device).float() / (head_dim // 4))
    places = torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device))
    angles = (places[:, :, None] * frequencies).flatten(1)[:, None]
    return angles.cos(), angles.sin()


def _rotate(x: torch.Tensor, rotary: Rotary) -> torch.Tensor:
    (cos, sin), (a, b) = rotary, x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


class InConDiffAttnProcessor:
    _attention_backend = None
    _parallel_config = None

    def __call__(
        self, attn: "Attention", x: torch.Tensor, rotary: Rotary, reference: KeysValues | None = None
    ) -> torch.Tensor:
        if reference is None and attn.fused_projections:
            query, key, value = (attn.split_heads(part) for part in attn.to_qkv(x).chunk(3, -1))
            key = _rotate(key, rotary)
        else:
            query = attn.split_heads(attn.to_q(x))
            key, value = attn.keys_values(x, rotary) if reference is None else reference
        attended = dispatch_attention_fn(
            _rotate(query, rotary), key, value, backend=self._attention_backend, parallel_config=self._parallel_config
        )
        return attn.to_out[0](attended.flatten(2))


class Attention(nn.Module, AttentionModuleMixin):
    _default_processor_cls = InConDiffAttnProcessor
    _available_processors: ClassVar[list[type]] = [InConDiffAttnProcessor]
    # The mixin provides these; `to_qkv` only once the projections are fused.
    processor: InConDiffAttnProcessor
    set_processor: Callable[[InConDiffAttnProcessor], None]
    to_qkv: nn.Linear

    def __init__(self, width: int, heads: int, is_cross_attention: bool = False) -> None:
        super().__init__()
        self.heads, self.use_bias, self.is_cross_attention = heads, True, is_cross_attention
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, width) for _ in range(3))
        self.to_out = nn.ModuleList([nn.Linear(width, width)])
        self.set_processor(InConDiffAttnProcessor())

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (self.heads, -1))  # (B, tokens, heads, head_dim)

    def keys_values(self, x: torch.Tensor, rotary: Rotary) -> KeysValues:
        return _rotate(self.split_heads(self.to_k(x)), rotary), self.split_heads(self.to_v(x))

    def forward(self, x: torch.Tensor, rotary: Rotary, reference: KeysValues | None = None) -> torch.Tensor:
        return self.processor(self, x, rotary, reference)


class InConDiffBlock(nn.Module):
    """Self-attention, cross-attention (in the decoder) and an MLP, each modulated by the noise level."""

    def __init__(self, width: int, heads: int, cross_attention: bool) -> None:
        super().__init__()
        self.attn1 = Attention(width, heads)
        self.attn2 = Attention(width, heads, is_cross_attention=True) if cross_attention else None
        self.ff = FeedForward(width, activation_fn="gelu-approximate")
        # A shift, scale and gate for each part, added to those that all blocks get from the noise level.
        self.scale_shift_table = nn.Parameter(torch.zeros(3 if cross_attention else 2, 3, 1, 1, width))

    def read_view(self, tokens: torch.Tensor, rotary: Rotary) -> KeysValues:
        """The keys and values with which a decoder block attends to a view."""
        assert self.attn2 is not None
        return self.attn2.keys_values(tokens, rotary)

    def forward(
        self,
        x: torch.Tensor,
        modulation: torch.Tensor,
        rotary: Rotary,
        reference: KeysValues | None = None,
        has_reference: torch.Tensor | None = None,
    ) -> torch.Tensor:
        parts = self.scale_shift_table + modulation  # (parts, 3, B, 1, width)

        def normed(x: torch.Tensor, part: int) -> torch.Tensor:
            return F.layer_norm(x, x.shape[-1:]) * (1 + parts[part, 1]) + parts[part, 0]

        x = x + parts[0, 2] * self.attn1(normed(x, 0), rotary)
        if self.attn2 is not None and reference is not None:
            gate = parts[2, 2] if has_reference is None else parts[2, 2] * has_reference[:, None, None].to(parts)
            x = x + gate * self.attn2(normed(x, 2), rotary, reference)
        return x + parts[1, 2] * self.ff(normed(x, 1))
