"""What training minimises."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from ..data.batches import Batch
from ..scheduler import InConDiffScheduler, signal_and_noise

_PERCEPTUAL_SIZE = 256


class Draws(NamedTuple):
    """The random part of a training step."""

    log_snr: torch.Tensor
    noise: torch.Tensor
    keep_reference: torch.Tensor


def draw(batch: Batch, seeds: Sequence[Sequence[int]], scheduler: InConDiffScheduler, dropout: float) -> Draws:
    """Each item draws from its own seed, so the result does not depend on how a batch is split over processes."""
    device, uniform = batch.planes.device, np.array([np.random.default_rng(seed).random(3) for seed in seeds])
    noise = torch.empty(len(seeds), 3, *batch.planes.shape[2:], device=device)
    generator = torch.Generator(device)
    for item, number in zip(noise, uniform[:, 2], strict=True):
        item.normal_(generator=generator.manual_seed(int(number * 2**53)))
    log_snr, keep = scheduler.log_snr(torch.from_numpy(uniform[:, 0])), torch.from_numpy(uniform[:, 1] >= dropout)
    return Draws(log_snr.float().to(device, non_blocking=True), noise, keep.to(device, non_blocking=True))


class Prediction(NamedTuple):
    error: torch.Tensor
    """The loss on pixels."""
    filled: torch.Tensor
    """The truth, with a guided model's prediction in its hole."""
    truth: torch.Tensor
    hole: torch.Tensor


def predict(model: nn.Module, batch: Batch, draws: Draws, patch_size: int, prediction_type: str) -> Prediction:
    truth, conditions = batch._replace(has_reference=batch.has_reference * draws.keep_reference).unpack(patch_size)
    signal, sigma = signal_and_noise(draws.log_snr[:, None, None, None])
    output = model(signal * truth + sigma * draws.noise, draws.log_snr, conditions, return_dict=False)[0]
    hole = conditions.hole
    if conditions.layers is None:
        targets = {"epsilon": draws.noise, "v_prediction": signal * draws.noise - sigma * truth, "sample": truth}
        return Prediction((output - targets[prediction_type]).square().mean(), truth, truth, hole)  # Eq. 7
    # The root of each picture's own error, so that the hopeless ones do not drown those that can be made exact.
    squared = ((output - truth).square() * hole).mean((1, 2, 3)) / (hole.mean((1, 2, 3)) + 0.01)
    return Prediction((squared + 1e-4).sqrt().mean(), torch.lerp(truth, output, hole), truth, hole)


def perceptual_loss(lpips: nn.Module, prediction: Prediction, rng: np.random.Generator) -> torch.Tensor:
    """LPIPS per unit of hole, on a random crop: that is cheaper, and a fixed alignment would teach the model a grid."""
    side = prediction.truth.shape[-1]
    size = min(_PERCEPTUAL_SIZE, side - side // 8)
    y, x = rng.integers(side - size + 1, size=2)
    filled, truth, hole = (part[..., y : y + size, x : x + size].contiguous() for part in prediction[1:])
    return (lpips(filled, truth) / (hole.mean((1, 2, 3)) + 0.1)).mean()
