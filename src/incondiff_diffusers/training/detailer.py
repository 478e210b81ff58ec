"""What the detailer learns from: photos with a softened part, and how far its result is from them."""

import logging
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import torch

from ..data.softening import DetailBatch, DetailBatches
from ..evaluation.lpips import Lpips
from ..mining.opening import open_collection
from ..model.detailer import InConDiffDetailModel
from ..model.maps import blur, grey, log_contrast, pool
from .objective import hole_error
from .small import Lesson

logger = logging.getLogger(__name__)

_ERROR_WEIGHT = 3.0
"""The weight of the error in colours, against LPIPS. More keeps to what the view shows, and stays softer."""
_CONTRAST_WEIGHT = 0.3
"""The weight of the error in the strength of the finest band."""


def detailer_lesson(options: Namespace, device: torch.device) -> Lesson:
    collection = open_collection(options.train_data_dir, cache_dir=options.cache_dir)
    logger.info("Training on %s", collection)
    photos = [
        *collection.singles,
        *(scene[index] for scene in collection.scenes.values() for index in range(len(scene))),
    ]
    batches = DetailBatches(photos, options.resolution, options.train_batch_size, options.seed)
    loss = partial(detail_loss, Lpips(options.perceptual_model).to(device))
    return Lesson(InConDiffDetailModel, "Gives a fill from a soft view the fine detail of the photo.", batches, loss)


def detail_loss(lpips: Callable[..., torch.Tensor], model: torch.nn.Module, batch: DetailBatch) -> torch.Tensor:
    filled = batch.picture + batch.hole * model(batch.picture, batch.mosaics, batch.softness)
    ours, real = (log_contrast(pool(grey(own - blur(own)).square(), 16)) for own in (filled, batch.truth))
    shift = int(batch.shift)
    crop = ..., slice(shift, shift - 8), slice(7 - shift, -1 - shift)
    distance = lpips(filled[crop], batch.truth[crop]).mean()
    error = hole_error(filled, batch.truth, batch.hole).mean()
    return distance + _ERROR_WEIGHT * error + _CONTRAST_WEIGHT * (ours - real).abs().mean()
