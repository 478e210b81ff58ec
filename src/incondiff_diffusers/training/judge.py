"""Train the judge, on still scenes with drawn things in them."""

import logging
from argparse import Namespace
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from ..base import InputError
from ..base.files import check_folder, local
from ..data.judging.examples import JudgeBatch, JudgeBatches
from ..data.judging.stacks import load_stacks
from ..mining.opening import open_collection
from ..model.judge import InConDiffJudgeModel
from . import checkpoints
from .checkpoints import Progress, writing
from .devices import make_accelerator
from .muon import Muon
from .options import JUDGE_SETTINGS
from .rate import Clock

logger = logging.getLogger(__name__)

_LOG_STEPS = 200
_MISS_WEIGHT = 1.5
"""What a missed pixel of a thing costs, where a false alarm costs 1."""
_ATTACHED_WEIGHT = 2
"""Shadows and canes are small beside what passes, so their verdict counts more."""
_DECAY_SHARE = 0.4
"""The learning rate falls to 0 over this share of the steps, in which faint things join the examples too."""
_CARD = """\
# InConDiff judge

Says what in each of several aligned photos is not the background. It was trained for {steps:,} steps with these
settings, and loads with `InConDiffJudgeModel.from_pretrained(folder, subfolder="judge")`.

| Setting | Value |
|---|---|
{rows}
"""


def train_judge(given: Namespace) -> list[float]:
    """Train as the flags say. Returns the mean loss of each logged stretch of steps."""
    clock = Clock(given.max_minutes)
    resumed = checkpoints.find_checkpoint(given.output_dir, given.resume_from_checkpoint)
    check_folder("--output_dir", given.output_dir)
    progress = checkpoints.read_progress(resumed) if resumed else Progress()
    if resumed and not (resumed / "judge").is_dir():
        raise InputError(f"--preset judge: {resumed} is a denoiser's run. Choose another --output_dir.")
    options = _settle(given, progress)
    accelerator = make_accelerator(options)
    if accelerator.num_processes > 1:
        raise InputError("--preset judge trains in one process; start it with python.")
    batches = _open_data(options)

    torch.manual_seed(options.seed)
    model = InConDiffJudgeModel().to(memory_format=torch.channels_last)
    prepared, optimizer = accelerator.prepare(model, Muon(model, False, _is_inner))
    if resumed:
        checkpoints.load_state(accelerator, resumed)
    for group in optimizer.param_groups:  # After loading, or the checkpoint would overrule the flags.
        group.update(weight_decay=options.adam_weight_decay, betas=(0.9, 0.98))
    with writing(options.output_dir):
        accelerator.init_trackers("incondiff")

    history, recent = [], []
    steps = range(progress.step, options.max_train_steps)
    for batch in DataLoader(batches, None, sampler=steps, num_workers=options.dataloader_num_workers):
        loss = judge_loss(prepared, JudgeBatch(*(part.to(accelerator.device) for part in batch)))
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = _learning_rate(options, progress.step)
        optimizer.step()
        optimizer.zero_grad()
        clock.tick(accelerator)
        progress.step += 1
        progress.examples += len(batch.frames)
        recent.append(loss.item())
        is_done = progress.step == options.max_train_steps or clock.spent >= 1
        is_saving = is_done or progress.step % options.checkpointing_steps == 0
        if is_saving or progress.step % _LOG_STEPS == 0:
            history.append(float(np.mean(recent)))
            recent.clear()
            if not torch.nn.utils.get_total_norm(model.parameters()).isfinite():
                raise InputError(f"The weights are not finite at step {progress.step}; lower --learning_rate.")
            logger.info("step %d  %.0f s  train/loss %.4g", progress.step, clock.seconds, history[-1])
            accelerator.log({"train/loss": history[-1]}, progress.step)
        if is_saving:
            with writing(options.output_dir):
                export = partial(_export, model, dtype=torch.float32)
                checkpoints.save_checkpoint(
                    accelerator, export, options.output_dir, progress, options.checkpoints_total_limit
                )
        if is_done:
            break

    rows = "\n".join(f"| `{name}` | {value} |" for name, value in progress.settings.items())
    with writing(options.output_dir):
        export = partial(_export, model, dtype=getattr(torch, options.save_dtype))
        checkpoints.save_result(export, options.output_dir, _CARD.format(steps=progress.step, rows=rows))
    accelerator.end_training()
    logger.info("Saved step %d in %s", progress.step, options.output_dir)
    return history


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


def _learning_rate(options: Namespace, step: int) -> float:
    warm_up = (step + 1) / (options.lr_warmup_steps + 1)
    decay = (1 - step / options.max_train_steps) / _DECAY_SHARE
    return options.learning_rate * min(warm_up, 1, decay)


def _settle(given: Namespace, progress: Progress) -> Namespace:
    """A flag wins over the resumed run's setting, and that over the default. `progress` then remembers them."""
    settings = {name: progress.settings.get(name, default) for name, default in JUDGE_SETTINGS.items()}
    for name in (name for name in settings if getattr(given, name) is not None):
        if progress.step and settings[name] != getattr(given, name):
            logger.warning("--%s changes from %s to %s", name, settings[name], getattr(given, name))
        settings[name] = getattr(given, name)
    progress.settings = settings
    return Namespace(**vars(given) | settings | {"gradient_accumulation_steps": 1})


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
    subtle_from = round((1 - _DECAY_SHARE) * options.max_train_steps)
    return JudgeBatches(stacks, surfaces, options.resolution, options.train_batch_size, options.seed, subtle_from)


def _is_inner(name: str, weight: torch.Tensor) -> bool:
    return weight.ndim > 1 and not name.startswith("head.")


def _export(model: InConDiffJudgeModel, folder: Path, dtype: torch.dtype) -> None:
    stored = InConDiffJudgeModel.from_config(model.config)
    stored.load_state_dict(model.state_dict())
    torch.nn.Module.to(stored, dtype).save_pretrained(folder / "judge")
