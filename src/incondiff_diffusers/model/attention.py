"""Attention with 2D rotary positions, and the transformer block."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from diffusers.models.attention import AttentionModuleMixin, FeedForward
from diffusers.models.attention_dispatch import AttentionBackendName, dispatch_attention_fn
from torch import nn

from .devices import onloaded


class Rotary(NamedTuple):
    """The positions of the tokens, as attention reads them."""

    cos: torch.Tensor
    """(tokens, 1, head_dim) in float32: half of the pairs turn with y and half with x."""
    sin: torch.Tensor
    """(tokens, 1, head_dim): the sines, negated in the first half for `_rotate`."""
    penalty: torch.Tensor | None = None
    """(heads, 2 * rows - 1, 2 * columns - 1): for each offset between tokens, added to the logits of self-attention."""


class KeysValues(NamedTuple):
    """(B, tokens, heads, head_dim); or for `LayerAttention`, (B, K, tokens, heads, head_dim)."""

    key: torch.Tensor
    value: torch.Tensor
    usable: torch.Tensor | None = None
    """(B, K, tokens, 1): where each layer has any trust."""


_FEWEST_SCORES, _MOST_QUERIES = 200 * 200, 1024
"""`attend_by_products` pays from this many scores a head, and keeps this many queries' scores in the cache."""
_STEEPEST, _FLATTEST = 0.3, -0.5
"""The penalty for each token of distance in the first and the last head, as powers of 10. Flatter sees further."""
_BIASED_BACKENDS = "native", "_native_cudnn", "_native_efficient", "_native_math", "flex", "xformers"
"""The backends that add a bias to the logits. The others refuse it, or read it as a mask of padding."""


def rotary_positions(rows: int, columns: int, head_dim: int, base: float, device: torch.device) -> Rotary:
    frequencies = base ** -(torch.arange(head_dim // 4, device=device).float() / (head_dim // 4))
    places = torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device))
    angles = (places[:, :, None] * frequencies).flatten(1)[:, None]
    cos, sin = angles.cos(), angles.sin()
    return Rotary(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))


def penalty_slopes(heads: int) -> list[float]:
    """Return each head's penalty for a token of distance. They are plain numbers, since MPS has no `logspace`."""
    return torch.logspace(_STEEPEST, _FLATTEST, heads, dtype=torch.float32, device="cpu").tolist()


def distance_penalty(rows: int, columns: int, slopes: Sequence[float], device: torch.device) -> torch.Tensor:
    """Keeps each head within a range of its own, so that what is learned on crops holds for whole pictures."""
    y, x = (torch.arange(1 - side, side, device=device).float() for side in (rows, columns))
    distance = torch.hypot(y[:, None], x)
    return torch.stack([-slope * distance for slope in slopes])


def check_takes_penalty(backend: str) -> None:
    """Refuse an attention backend that cannot add the `distance_penalty`."""
    if backend not in _BIASED_BACKENDS:
        raise ValueError(
            f"The attention backend {backend!r} takes no bias, and this model adds one for distance; "
            f"use one of {', '.join(_BIASED_BACKENDS)}."
        )


def _for_pairs(by_offset: torch.Tensor) -> torch.Tensor:
    """Expand a `Rotary.penalty` to (1, heads, tokens, tokens)."""
    rows, columns = ((side + 1) // 2 for side in by_offset.shape[1:])
    band = by_offset.unfold(2, columns, 1).flip(2).transpose(1, 2).contiguous()
    pairs = torch.stack([band.narrow(2, rows - 1 - row, rows) for row in range(rows)], 1)
    return pairs.view(1, len(pairs), rows * columns, -1)


def _rotate(x: torch.Tensor, rotary: Rotary) -> torch.Tensor:
    """Turn each pair of channels that lie half a head apart."""
    cos, sin = (part.to(x.dtype) for part in rotary[:2])
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)


def attend_by_products(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, penalty: torch.Tensor | None = None
) -> torch.Tensor:
    """Attention over (B, tokens, heads, head_dim), a head at a time so that its scores stay in the cache."""
    result, query = torch.empty_like(query), query * query.shape[-1] ** -0.5
    for item, head, start in product(range(len(key)), range(key.shape[2]), range(0, query.shape[1], _MOST_QUERIES)):
        rows = slice(start, start + _MOST_QUERIES)
        scores = query[item, rows, head] @ key[item, :, head].T
        if penalty is not None:
            scores += penalty[0, head, rows]
        result[item, rows, head] = scores.softmax(-1) @ value[item, :, head]
    return result


def _products_are_faster(query: torch.Tensor, key: torch.Tensor) -> bool:
    """Without AMX, PyTorch's fused CPU attention makes no use of bfloat16 instructions, and its matrix products do."""
    return (
        not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        and (query.device.type, query.dtype) == ("cpu", torch.bfloat16)
        and query.shape[1] * key.shape[1] >= _FEWEST_SCORES
        and torch.cpu._is_avx512_bf16_supported()
        and not torch.cpu._is_amx_tile_supported()
    )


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
            key, value, _ = attn.keys_values(x, rotary) if reference is None else reference
        query, backend, parallel = _rotate(query, rotary), self._attention_backend, self._parallel_config
        penalty = None if rotary.penalty is None else _for_pairs(rotary.penalty.to(query.dtype))
        if backend is None and parallel is None and _products_are_faster(query, key):
            attended = attend_by_products(query, key, value, penalty)
        else:
            if penalty is not None:  # The process's own choice of backend may be meant for another model.
                backend = backend or AttentionBackendName.NATIVE
                check_takes_penalty(backend.value)
            attended = dispatch_attention_fn(query, key, value, penalty, backend=backend, parallel_config=parallel)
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

    @property
    def _supports_qkv_fusion(self) -> bool:
        """The fused projection would go round a LoRA."""
        return not any(hasattr(layer, "base_layer") for layer in (self.to_q, self.to_k, self.to_v))

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (self.heads, -1))  # (B, tokens, heads, head_dim)

    def keys_values(self, x: torch.Tensor, rotary: Rotary) -> KeysValues:
        return KeysValues(_rotate(self.split_heads(self.to_k(x)), rotary), self.split_heads(self.to_v(x)))

    def forward(self, x: torch.Tensor, rotary: Rotary, reference: KeysValues | None = None) -> torch.Tensor:
        return self.processor(self, x, rotary, reference)


class LayerAttention(Attention):
    """Each token attends to the reference tokens that geometry has put in its own place, or to none of them."""

    def keys_values(self, x: torch.Tensor, rotary: Rotary) -> KeysValues:
        return KeysValues(self.split_heads(self.to_k(x)), self.split_heads(self.to_v(x)))

    def forward(self, x: torch.Tensor, rotary: Rotary, reference: KeysValues | None = None) -> torch.Tensor:
        assert reference is not None and reference.usable is not None
        query = self.split_heads(self.to_q(x))
        logits = (query[:, None] * reference.key).sum(-1) * query.shape[-1] ** -0.5  # (B, K, tokens, heads)
        logits = F.pad(logits.masked_fill(~reference.usable, -torch.inf), (0, 0, 0, 0, 1, 0))
        return self.to_out[0]((logits.softmax(1)[:, 1:, ..., None] * reference.value).sum(1).flatten(2).to(query))


class InConDiffBlock(nn.Module):
    """Self-attention, cross-attention (in the decoder) and an MLP, each modulated by the noise level."""

    def __init__(self, width: int, heads: int, cross_attention: type[Attention] | None) -> None:
        super().__init__()
        self.attn1 = Attention(width, heads)
        self.attn2 = cross_attention(width, heads, is_cross_attention=True) if cross_attention else None
        self.ff = FeedForward(width, activation_fn="gelu-approximate")
        # A shift, scale and gate for each part, added to those that all blocks get from the noise level.
        self.scale_shift_table = nn.Parameter(torch.zeros(3 if cross_attention else 2, 3, 1, 1, width))

    @onloaded
    def read_view(self, tokens: torch.Tensor, rotary: Rotary) -> KeysValues:
        """Return the keys and values with which a decoder block attends to a view."""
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
            return torch.addcmul(parts[part, 0], F.layer_norm(x, x.shape[-1:]), 1 + parts[part, 1])

        x = torch.addcmul(x, parts[0, 2], self.attn1(normed(x, 0), rotary))
        if self.attn2 is not None and reference is not None:
            gate = parts[2, 2] if has_reference is None else parts[2, 2] * has_reference[:, None, None].to(parts)
            x = torch.addcmul(x, gate, self.attn2(normed(x, 2), rotary, reference))
        return torch.addcmul(x, parts[1, 2], self.ff(normed(x, 1)))
