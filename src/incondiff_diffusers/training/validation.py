"""Fill holes in scenes that training never sees."""

from collections.abc import Sequence

import torch
from torch import nn

from ..data.batches import Batch
from ..model.conditions import to_signal
from ..pipeline.inpaint import InConDiffInpaintPipeline
from ..pipeline.sampling import Trajectory

_MOST_STEPS = 20
_MOST_PICTURES = 8


@torch.no_grad()
def validate(
    pipe: InConDiffInpaintPipeline, batches: Sequence[Batch], lpips: nn.Module | None
) -> tuple[dict[str, float], torch.Tensor]:
    """The mean figures, and a sheet (3, H, W) in [0, 1] with a row input | context | result | truth for each case."""
    scores: dict[str, list[torch.Tensor]] = {}
    rows = []
    for batch in batches:
        truth, conditions = batch.to(pipe.device).unpack(pipe.transformer.config.patch_size)
        pipe.scheduler.set_timesteps(min(pipe.config.num_inference_steps, _MOST_STEPS))
        trajectory = Trajectory(pipe.transformer, pipe.scheduler, conditions, torch.Generator().manual_seed(0))
        while not trajectory.done:
            trajectory.step()
        filled, hole = trajectory.result(), conditions.hole
        squared = (filled - truth).square().mean((1, 2, 3)) / hole.mean((1, 2, 3))
        scores.setdefault("validation/hole_psnr", []).append(10 * torch.log10(4 / (squared + 1e-8)))
        if lpips is not None:
            scores.setdefault("validation/lpips", []).append(lpips(filled, truth))
        context = nn.functional.interpolate(to_signal(batch.reference).to(truth), truth.shape[2:], mode="bilinear")
        rows += list(torch.cat([truth * (1 - hole), context, filled, truth], 3).cpu())
    sheet = torch.cat(rows[:_MOST_PICTURES], 1) / 2 + 0.5
    return {name: float(torch.cat(values).mean()) for name, values in scores.items()}, sheet
