"""The training loop of the two small networks beside the denoiser: the judge and the detailer."""

import logging
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from ..base import InputError
from ..base.files import check_folder
from ..data.batches import start_worker
from . import checkpoints
from .checkpoints import Progress, writing
from .devices import make_accelerator
from .muon import Muon
from .options import SMALL_SETTINGS
from .rate import Clock

logger = logging.getLogger(__name__)

_LOG_STEPS = 200
DECAY_SHARE = 0.4
"""The learning rate falls to 0 over this share of the steps."""
_CARD = """\
# InConDiff {name}

{purpose} It was trained for {steps:,} steps with these settings, and loads with
`{kind}.from_pretrained(folder, subfolder="{name}")`.

| Setting | Value |
|---|---|
{rows}
"""


class Lesson(NamedTuple):
    """What sets one network's training apart."""

    kind: Any
    """The model's class."""
    purpose: str
    """One sentence for its card."""
    batches: Dataset
    loss: Callable[[torch.nn.Module, Any], torch.Tensor]


def train_small(given: Namespace, make_lesson: Callable[[Namespace, torch.device], Lesson]) -> list[float]:
    """Train as the flags say. Returns the mean loss of each logged stretch of steps."""
    name = given.preset
    clock = Clock(given.max_minutes)
    resumed = checkpoints.find_checkpoint(given.output_dir, given.resume_from_checkpoint)
    check_folder("--output_dir", given.output_dir)
    progress = checkpoints.read_progress(resumed) if resumed else Progress()
    if resumed and not (resumed / name).is_dir():
        raise InputError(f"--preset {name}: {resumed} holds another kind of model. Choose another --output_dir.")
    options = _settle(given, progress)
    accelerator = make_accelerator(options)
    if accelerator.num_processes > 1:
        raise InputError(f"--preset {name} trains in one process; start it with python.")
    lesson = make_lesson(options, accelerator.device)

    torch.manual_seed(options.seed)
    model = lesson.kind().to(memory_format=torch.channels_last)
    prepared, optimizer = accelerator.prepare(model, Muon(model, False, _is_inner))
    if resumed:
        checkpoints.load_state(accelerator, resumed)
    for group in optimizer.param_groups:  # After loading, or the checkpoint would overrule the flags.
        group.update(weight_decay=options.adam_weight_decay, betas=(0.9, 0.98))
    with writing(options.output_dir):
        accelerator.init_trackers("incondiff")

    history, recent = [], []
    steps = range(progress.step, options.max_train_steps)
    workers = options.dataloader_num_workers
    for batch in DataLoader(lesson.batches, None, sampler=steps, num_workers=workers, worker_init_fn=start_worker):
        with accelerator.autocast():
            loss = lesson.loss(prepared, batch._make(part.to(accelerator.device) for part in batch))
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = _learning_rate(options, progress.step, clock)
        optimizer.step()
        optimizer.zero_grad()
        clock.tick(accelerator)
        progress.step += 1
        progress.examples += len(batch[0])
        recent.append(loss.detach())
        is_done = progress.step == options.max_train_steps or clock.spent >= 1
        is_saving = is_done or progress.step % options.checkpointing_steps == 0
        if is_saving or progress.step % _LOG_STEPS == 0:
            history.append(float(torch.stack(recent).mean()))
            recent.clear()
            if not torch.nn.utils.get_total_norm(model.parameters()).isfinite():
                raise InputError(f"The weights are not finite at step {progress.step}; lower --learning_rate.")
            logger.info("step %d  %.0f s  train/loss %.4g", progress.step, clock.seconds, history[-1])
            accelerator.log({"train/loss": history[-1]}, progress.step)
        if is_saving:
            with writing(options.output_dir):
                export = partial(_export, model, name, dtype=torch.float32)
                checkpoints.save_checkpoint(
                    accelerator, export, options.output_dir, progress, options.checkpoints_total_limit
                )
        if is_done:
            break

    rows = "\n".join(f"| `{setting}` | {value} |" for setting, value in progress.settings.items())
    with writing(options.output_dir):
        export = partial(_export, model, name, dtype=getattr(torch, options.save_dtype))
        card = _CARD.format(
            name=name, purpose=lesson.purpose, kind=lesson.kind.__name__, steps=progress.step, rows=rows
        )
        checkpoints.save_result(export, options.output_dir, card)
    accelerator.end_training()
    logger.info("Saved step %d in %s", progress.step, options.output_dir)
    return history


def _learning_rate(options: Namespace, step: int, clock: Clock) -> float:
    warm_up = (step + 1) / (options.lr_warmup_steps + 1)
    done = max(step / options.max_train_steps, clock.spent if options.decay_by_clock else 0)
    decay = (1 - done) / DECAY_SHARE
    return options.learning_rate * min(warm_up, 1, decay)


def _settle(given: Namespace, progress: Progress) -> Namespace:
    """A flag wins over the resumed run's setting, and that over the default. `progress` then remembers them."""
    settings = {name: progress.settings.get(name, default) for name, default in SMALL_SETTINGS[given.preset].items()}
    for name in (name for name in settings if getattr(given, name) is not None):
        if progress.step and settings[name] != getattr(given, name):
            logger.warning("--%s changes from %s to %s", name, settings[name], getattr(given, name))
        settings[name] = getattr(given, name)
    progress.settings = settings
    return Namespace(**vars(given) | settings | {"gradient_accumulation_steps": 1})


def _is_inner(name: str, weight: torch.Tensor) -> bool:
    return weight.ndim > 1 and not name.startswith("head.")


def _export(model: Any, name: str, folder: Path, dtype: torch.dtype) -> None:
    stored = type(model).from_config(model.config)
    stored.load_state_dict(model.state_dict())
    torch.nn.Module.to(stored, dtype).save_pretrained(folder / name)
