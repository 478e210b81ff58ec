"""Fill holes in scenes that training never sees, with the whole model and with each part of it switched off."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from ..data.batches import Batch
from ..evaluation.ablation import flat_attention
from ..model.conditions import Conditions, split_layers, to_signal
from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline, denoise_window
from ..pipeline.sampling import WindowState

_MIN_PSNR_GAIN, _MIN_LPIPS_GAIN = 0.01, 0.001
"""A validation counts as progress if it gains this many dB, or this share of LPIPS."""
_MOST_STEPS = 20
_MOST_PICTURES = 8
_WELL_SEEN = 0.7
"""The fourth root of a layer's trust from which its view saw a pixel well."""


@torch.no_grad()
def validate(
    pipe: InConDiffInpaintPipeline, batches: Sequence[Batch], lpips: nn.Module | None, oddness: nn.Module | None
) -> tuple[dict[str, float], torch.Tensor]:
    """The mean figures, and a sheet (3, H, W) in [0, 1] with a row input | context | result | truth for each case."""
    scores: dict[str, list[torch.Tensor]] = defaultdict(list)
    rows, steps = [], min(pipe.config.num_inference_steps, _MOST_STEPS)
    for batch in batches:
        truth, conditions = batch.to(pipe.device).unpack(pipe.transformer.config.patch_size)
        hole, filled = conditions.hole, _fill(pipe, conditions, steps)
        fills = {"validation/": filled, "ablation/one_step_": _fill(pipe, conditions, 1)}
        with flat_attention(pipe.transformer):
            fills["ablation/flat_attention_"] = _fill(pipe, conditions, steps)
        for name, fill in fills.items():
            squared = (fill - truth).square().mean((1, 2, 3)) / hole.mean((1, 2, 3))
            scores[name + "hole_psnr"].append(10 * torch.log10(4 / (squared + 1e-8)))
            if lpips is not None:
                scores[name + "lpips"].append(lpips(fill, truth))
            if oddness is not None:
                scores[name + "oddness"].append(oddness(fill, truth, hole))

        levels = 127.5 * (filled - _fill(pipe, conditions, steps, seed=1)).abs().mean(1, keepdim=True)
        trust, context = torch.zeros_like(hole), to_signal(batch.reference).to(truth)
        if conditions.layers is not None:
            layers = split_layers(conditions)
            trust = (layers.root_trust * layers.visible).amax(1)
            context = layers.colours.take_along_dim(layers.root_trust.argmax(1, keepdim=True), 1)[:, 0]
        scores["ablation/seeds_differ_invented"].append(levels[(hole > 0) & (trust == 0)])
        scores["ablation/seeds_differ_seen"].append(levels[(hole > 0) & (trust > _WELL_SEEN)])
        context = F.interpolate(context, truth.shape[2:], mode="bilinear")
        rows += list(torch.cat([truth * (1 - hole), context, filled, truth], 3).cpu())
    sheet = torch.cat(rows[:_MOST_PICTURES], 1) / 2 + 0.5
    return {name: float(every.mean()) for name, values in scores.items() if len(every := torch.cat(values))}, sheet


def _fill(pipe: InConDiffInpaintPipeline, conditions: Conditions, steps: int, seed: int = 0) -> torch.Tensor:
    pipe.scheduler.set_timesteps(steps)
    generator = torch.Generator().manual_seed(seed)
    return denoise_window(WindowState(pipe.transformer, pipe.scheduler, conditions, generator))


def has_plateaued(curve: Sequence[dict[str, float]], patience: int) -> bool:
    """Return whether the last `patience` validations made no progress over all earlier ones."""
    if len(curve) <= patience:
        return False
    gains = torch.tensor([[own["validation/hole_psnr"], own.get("validation/lpips", 1.0)] for own in curve])
    gains = torch.stack([gains[:, 0] / _MIN_PSNR_GAIN, -gains[:, 1].log() / _MIN_LPIPS_GAIN], 1)
    return bool((gains[-patience:].amax(0) < gains[:-patience].amax(0) + 1).all())
