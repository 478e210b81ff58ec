"""What training minimises."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..data.batches import Batch
from ..scheduler import InConDiffScheduler, clean_estimate, signal_and_noise

_PERCEPTUAL_SIZE = 256
_VARIANCE_STEP = 0.25
"""A variance is learned for a step this long in log-SNR. To first order, the best value is the same for any step."""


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
    log_snr = draws.log_snr[:, None, None, None]
    signal, sigma = signal_and_noise(log_snr)
    noisy = signal * truth + sigma * draws.noise
    output = model(noisy, draws.log_snr, conditions, return_dict=False)[0]
    hole = conditions.hole
    if conditions.layers is None:
        targets = {"epsilon": draws.noise, "v_prediction": signal * draws.noise - sigma * truth, "sample": truth}
        output, spread = output[:, :3], output[:, 3:]
        error = (output - targets[prediction_type]).square().mean()  # Eq. 7
        if spread.shape[1]:
            missed = clean_estimate(prediction_type, output.detach(), noisy, signal, sigma) - truth
            error = error + variance_loss(spread, missed, log_snr)
        return Prediction(error, truth, truth, hole)
    # The root of each picture's own error, so that the hopeless ones do not drown those that can be made exact.
    squared = ((output - truth).square() * hole).mean((1, 2, 3)) / (hole.mean((1, 2, 3)) + 0.01)
    return Prediction((squared + 1e-4).sqrt().mean(), torch.lerp(truth, output, hole), truth, hole)


def variance_loss(spread: torch.Tensor, missed: torch.Tensor, log_snr: torch.Tensor) -> torch.Tensor:
    """KL(Eq. 3 || Eq. 4) for a model whose clean estimate is off by `missed`; see "learned_range" for `spread`."""
    cleaner = log_snr + _VARIANCE_STEP
    widening = (
        (spread + 1) / 2 * (F.softplus(cleaner) - F.softplus(log_snr))
    )  # The log of Eq. 4's variance over Eq. 3's.
    shift = (cleaner.exp() - log_snr.exp()) * missed.square()  # The squared gap of the means over Eq. 3's variance.
    return (widening - 1 + (1 + shift) * (-widening).exp()).mean() / 2


def perceptual_loss(
    lpips: Callable[..., torch.Tensor], prediction: Prediction, rng: np.random.Generator
) -> torch.Tensor:
    """LPIPS per unit of hole, on a random crop: that is cheaper, and a fixed alignment would teach the model a grid."""
    side = prediction.truth.shape[-1]
    size = min(_PERCEPTUAL_SIZE, side - side // 8)
    y, x = rng.integers(side - size + 1, size=2)
    filled, truth, hole = (part[..., y : y + size, x : x + size].contiguous() for part in prediction[1:])
    return (lpips(filled, truth) / (hole.mean((1, 2, 3)) + 0.1)).mean()
