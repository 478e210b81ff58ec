"""What the judge learns from: still scenes with drawn things in them."""

import logging
from argparse import Namespace
from dataclasses import replace
from fnmatch import fnmatch

import torch
import torch.nn.functional as F

from ..base import InputError
from ..base.files import local
from ..data.judging.examples import JudgeBatch, JudgeBatches
from ..data.judging.stacks import load_stacks
from ..mining.opening import open_collection
from ..model.judge import InConDiffJudgeModel
from .checkpoints import writing
from .small import DECAY_SHARE, Lesson

logger = logging.getLogger(__name__)

_MISS_WEIGHT = 1.5
"""What a missed pixel of a thing costs, where a false alarm costs 1."""
_ATTACHED_WEIGHT = 2
"""Shadows and canes are small beside what passes, so their verdict counts more."""


def judge_lesson(options: Namespace, device: torch.device) -> Lesson:
    purpose = "Says what in each of several aligned photos is not the background."
    return Lesson(InConDiffJudgeModel, purpose, _open_data(options), judge_loss)


def judge_loss(model: torch.nn.Module, batch: JudgeBatch) -> torch.Tensor:
    """The cross-entropy of the verdicts. What passes counts only where a frame can be compared with another."""
    logits = model(batch.frames, batch.known, batch.clipped, batch.same_spot, batch.outlined).float()
    compared = batch.known & (batch.known.sum(1, keepdim=True) > 1)
    counts = torch.stack([compared, batch.known, _ATTACHED_WEIGHT * (batch.known & ~batch.outlined)], 2)
    truth = batch.truth.float()
    # By area alone, a few large things would outweigh all the small ones.
    balance = (1 + 20 * truth[:, :, :2].mean((1, 2, 3, 4), keepdim=True)).rsqrt()
    weight = balance * counts * (1 + (_MISS_WEIGHT - 1) * truth)
    return F.binary_cross_entropy_with_logits(logits, truth, weight)


def _open_data(options: Namespace) -> JudgeBatches:
    photos = open_collection(options.train_data_dir, cache_dir=options.cache_dir)
    scenes = dict(photos.scenes)
    for pattern in options.exclude_scenes or ():
        if not any(fnmatch(name, pattern) for name in photos.scenes):
            raise InputError(f"--exclude_scenes {pattern}: no scene has such a name.")
        scenes = {name: scene for name, scene in scenes.items() if not fnmatch(name, pattern)}
    photos = replace(photos, scenes=scenes)
    logger.info("Training on %s", photos)
    with writing(options.output_dir):
        stacks = load_stacks(
            photos, options.aligned_scenes, options.seed, local(options.cache_dir or options.output_dir)
        )
    surfaces = list(photos.singles) or [scene[0] for scene in scenes.values()]
    if not surfaces:
        raise InputError("--exclude_scenes leaves no photo to train on.")
    # Faint things join the examples while the learning rate falls.
    subtle_from = round((1 - DECAY_SHARE) * options.max_train_steps)
    return JudgeBatches(stacks, surfaces, options.resolution, options.train_batch_size, options.seed, subtle_from)
