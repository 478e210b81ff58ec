"""What training minimises."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ..data.batches import Batch
from ..model.conditions import Conditions, split_layers
from ..model.devices import send
from ..model.maps import blur, enlarge, grey, log_contrast, pool, reduce
from ..model.stem import TOKEN
from ..scheduler import InConDiffScheduler, clean_estimate, signal_and_noise

_TEXTURE_LEVEL = 0.0
"""The log-SNR below which a step is judged by its own error, and not only by where it leads."""
_VARIANCE_STEP = 0.25
"""A variance is learned for a step this long in log-SNR. To first order, the best value is the same for any step."""


class Draws(NamedTuple):
    """The random part of a training step."""

    log_snr: torch.Tensor
    """(steps, B): the noise levels."""
    noise: torch.Tensor
    """(steps, B, 3, H, W)"""
    keep_reference: torch.Tensor


def draw(
    batch: Batch, seeds: Sequence[Sequence[int]], scheduler: InConDiffScheduler, dropout: float, steps: int = 1
) -> Draws:
    """Each item draws from its own seed, so the result does not depend on how a batch is split over processes.

    Several `steps` take one level each from the schedule's quantiles around those at which a call would take them.
    """
    device = batch.planes.device
    uniform = torch.from_numpy(np.array([np.random.default_rng(seed).random(2 + steps) for seed in seeds])).T
    noise, generator = (
        torch.empty(len(seeds), steps, 3, *batch.planes.shape[2:], device=device),
        torch.Generator(device),
    )
    for item, number in zip(noise, uniform[-1].tolist(), strict=True):
        item.normal_(generator=generator.manual_seed(int(number * 2**53)))
    t = (
        uniform[:steps]
        if steps == 1
        else 1 - (torch.arange(steps)[:, None] + uniform[:steps] - 0.5).clamp(min=0) / steps
    )
    log_snr, keep = scheduler.log_snr(t).float(), uniform[-2] >= dropout
    return Draws(send(log_snr, device), noise.transpose(0, 1), send(keep, device))


class Prediction(NamedTuple):
    error: torch.Tensor
    """The loss on pixels, before the perceptual terms."""
    filled: torch.Tensor
    """The truth, with a guided model's prediction in its hole."""
    truth: torch.Tensor
    hole: torch.Tensor


def predict_unguided(
    model: nn.Module, truth: torch.Tensor, conditions: Conditions, draws: Draws, prediction_type: str
) -> Prediction:
    """The paper's loss (Eq. 7), at one level of the noised truth."""
    (log_snr,), (noise,) = draws.log_snr[..., None, None, None], draws.noise
    signal, sigma = signal_and_noise(log_snr)
    noisy = signal * truth + sigma * noise
    output = model(noisy, log_snr.flatten(), conditions, return_dict=False)[0]
    targets = {"epsilon": noise, "v_prediction": signal * noise - sigma * truth, "sample": truth}
    output, spread = output[:, :3], output[:, 3:]
    error = (output - targets[prediction_type]).square().mean()
    if spread.shape[1]:
        missed = clean_estimate(prediction_type, output.detach(), noisy, signal, sigma) - truth
        error = error + variance_loss(spread, missed, log_snr)
    return Prediction(error, truth, truth, conditions.hole)


def predict_guided(model: nn.Module, truth: torch.Tensor, conditions: Conditions, draws: Draws) -> Prediction:
    """Sample the hole as a call would, each step from the noised result of the last, and judge the end.

    On the noised truth a model would learn to believe its sample, which in a call holds only its own guesses.
    """
    hole, filled, inner = conditions.hole, conditions.image, cast(Any, getattr(model, "module", model))
    encoded, error = inner.encode_conditions(conditions), truth.new_zeros(())
    for step, (log_snr, noise) in enumerate(zip(draws.log_snr, draws.noise, strict=True)):
        signal, sigma = signal_and_noise(log_snr[:, None, None, None])
        sample = signal * filled + sigma * noise
        encoded = encoded if step else inner.draft(encoded, sample, log_snr)
        output = model(sample, log_snr, encoded)
        filled = torch.lerp(truth, output.sample, hole)
        if len(draws.log_snr) > 1:  # Under much noise a denoiser gives the mean, and leaves texture to later steps.
            error = error + (hole_error(filled, truth, hole) * (_TEXTURE_LEVEL - log_snr).sigmoid()).mean()
    filled = inner.retouch(filled, hole, output)
    error = error + hole_error(filled, truth, hole).mean()
    return Prediction(error, filled, truth, hole)


def hole_error(filled: torch.Tensor, truth: torch.Tensor, hole: torch.Tensor) -> torch.Tensor:
    """Return the root of each picture's error, so that hard pictures do not outweigh those that can be made exact."""
    return ((filled - truth).square().mean((1, 2, 3)) / (hole.mean((1, 2, 3)) + 0.01) + 1e-4).sqrt()


def contrast_loss(prediction: Prediction, conditions: Conditions) -> torch.Tensor:
    """How far the strength of grain and of detail is off where no view saw the hole. Other losses reward blur there."""
    (_, filled, truth, hole), contrasts = prediction, []
    for picture in (grey(filled), grey(truth)):
        smooth = blur(picture)
        bands = torch.cat([picture - smooth, smooth - enlarge(reduce(picture))], 1)
        contrasts.append(log_contrast(blur(pool(bands.square() * hole, 16))))
    layers = split_layers(conditions)
    weight = pool(hole * (1 - (layers.visible * (layers.root_trust > 0)).amax(1)), 16)
    return ((contrasts[0] - contrasts[1]).abs() * weight).mean() / (hole.mean() + 0.01)


def variance_loss(spread: torch.Tensor, missed: torch.Tensor, log_snr: torch.Tensor) -> torch.Tensor:
    """KL(Eq. 3 || Eq. 4) for a model whose clean estimate is off by `missed`; see "learned_range" for `spread`."""
    cleaner = log_snr + _VARIANCE_STEP
    widening = (
        (spread + 1) / 2 * (F.softplus(cleaner) - F.softplus(log_snr))
    )  # The log of Eq. 4's variance over Eq. 3's.
    shift = (cleaner.exp() - log_snr.exp()) * missed.square()  # The squared gap of the means over Eq. 3's variance.
    return (widening - 1 + (1 + shift) * (-widening).exp()).mean() / 2


def perceptual_loss(
    lpips: Callable[..., torch.Tensor], prediction: Prediction, size: int, rng: np.random.Generator
) -> torch.Tensor:
    """LPIPS per unit of hole, on a crop of each picture: that is cheaper, and a fixed alignment would teach a grid."""
    side = prediction.truth.shape[-1]
    size = min(size, side - side // 8)
    filled, truth, hole = _crop_at_hole(prediction, size, rng)
    return (lpips(filled, truth.detach()) / (hole.detach().mean((1, 2, 3)) + 0.1)).mean()


def oddness_loss(
    oddness: Callable[..., torch.Tensor], prediction: Prediction, rng: np.random.Generator
) -> torch.Tensor:
    """Oddness on a crop that is one block smaller, so that the judge's patches do not lie on the model's own."""
    return oddness(*_crop_at_hole(prediction, prediction.truth.shape[-1] - TOKEN, rng)).mean()


def _crop_at_hole(prediction: Prediction, size: int, rng: np.random.Generator) -> tuple[torch.Tensor, ...]:
    """A square of the fill, the truth and the hole, drawn on the device. Its odds grow until half of it is hole."""
    pictures, hole = torch.cat(prediction[1:], 1), prediction.hole
    count, channels, height, width = pictures.shape
    inside = hole[:, 0].unfold(1, size, 1).sum(-1).unfold(2, size, 1).sum(-1)  # (B, corners down, corners across)
    odds = (inside.clamp(max=size**2 / 2) + 1).flatten(1).cumsum(1)
    corner = (odds < send(rng.random((count, 1), np.float32), hole.device) * odds[:, -1:]).sum(1, keepdim=True)
    span = torch.arange(size, device=hole.device)
    rows, columns = corner // inside.shape[2] + span, corner % inside.shape[2] + span
    places = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1).expand(-1, channels, -1)
    return pictures.reshape(count, channels, height * width).gather(2, places).unflatten(2, (size, size)).split(3, 1)
