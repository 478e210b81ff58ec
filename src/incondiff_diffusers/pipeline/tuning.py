"""How a call runs its transformer: in which precision, and with how much preparation."""

from typing import Any, NamedTuple

import torch
from torch import nn

from ..base.devices import has_bfloat16
from ..model.transformer import InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler
from .fast.frozen import freeze

FROZEN_CALLS, GRAPHED_CALLS, COMPILED_CALLS = 16, 32, 2000
"""The network calls for one picture from which each kind of preparation is made."""


class Tuned(NamedTuple):
    transformer: InConDiffTransformer2DModel
    autocast: bool
    graphed: bool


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
