"""The training loop."""

import copy
import logging
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..base import InputError
from ..base.files import check_folder
from ..data.batches import Batch, fresh_batches, replayed_batches
from ..data.examples import Examples
from ..data.masks import read_cutouts
from ..evaluation.lpips import Lpips
from ..evaluation.oddness import Oddness
from ..mining.opening import open_collection
from . import checkpoints
from .checkpoints import Progress, writing
from .detailer import detailer_lesson
from .devices import gather_shards, main_process_first, make_accelerator, prepare
from .judge import judge_lesson
from .muon import Muon
from .objective import contrast_loss, draw, oddness_loss, perceptual_loss, predict_guided, predict_unguided
from .options import SETTINGS
from .publish import model_card, open_repository, origin_of, push
from .rate import Clock, make_rate
from .small import train_small
from .start import start
from .validation import has_plateaued, validate

logger = logging.getLogger(__name__)

_LOG_STEPS = 50
_LESSONS = {"judge": judge_lesson, "detailer": detailer_lesson}


def train(options: Namespace) -> list[float]:
    """Train as `options`, from `parse_options`, say. Returns the mean loss of each logged stretch of steps."""
    return train_small(options, _LESSONS[options.preset]) if options.preset in _LESSONS else Trainer(options).run()


class Trainer:
    def __init__(self, given: Namespace) -> None:
        self.clock = Clock(given.max_minutes)
        resumed = checkpoints.find_checkpoint(given.output_dir, given.resume_from_checkpoint)
        check_folder("--output_dir", given.output_dir)
        options, self.pipe = start(given, resumed)  # The pipeline holds the moving average of the weights.
        self.options, self.accelerator = options, make_accelerator(options)
        accelerator, source = self.accelerator, options.pretrained_model_name_or_path
        self.progress = checkpoints.read_progress(resumed) if resumed else Progress(origin=origin_of(source))
        self.progress.settings = {name: getattr(options, name) for name in SETTINGS}
        self.curve: list[dict[str, float]] = []
        with main_process_first(accelerator):  # The others then find its downloads and caches.
            self.examples, self.held_out = self._open_data()
            self.lpips = Lpips(options.perceptual_model).to(accelerator.device) if options.perceptual_weight else None
            self.oddness = Oddness(options.oddness_model).to(accelerator.device) if options.oddness_weight else None
        if options.push_to_hub and accelerator.is_main_process:
            options.hub_model_id = open_repository(options)

        torch.backends.cudnn.benchmark = True
        self.pipe.to(accelerator.device)
        model = copy.deepcopy(self.pipe.transformer).train()
        if options.gradient_checkpointing:
            model.enable_gradient_checkpointing()
        if options.optimizer == "muon" and accelerator.is_fsdp2:
            raise InputError("--optimizer muon needs whole matrices, which FSDP splits: launch with DDP.")
        fused = accelerator.device.type in ("cpu", "cuda")
        optimizer = (
            Muon(model, fused, model.architecture.is_muon_weight)
            if options.optimizer == "muon"
            else torch.optim.AdamW(_trained(model), fused=fused)
        )
        self.model, self.optimizer = prepare(accelerator, model, optimizer)
        if resumed:
            checkpoints.load_state(accelerator, resumed)
            checkpoints.load_average(self.pipe, resumed)
        for group in optimizer.param_groups:  # After loading, or the checkpoint would overrule the flags.
            group.update(initial_lr=options.learning_rate, weight_decay=options.adam_weight_decay)
            group.update(betas=(options.adam_beta1, options.adam_beta2))
        self.rate = make_rate(optimizer, options, self.progress.step, self.clock)
        self.weights, self.averages = _trained(self.model), _trained(self.pipe.transformer)
        predicts = self.pipe.scheduler.config.prediction_type
        self.predict = predict_guided if model.is_guided else partial(predict_unguided, prediction_type=predicts)
        if options.compile and model.architecture.copies_pixels:  # The number of its patches changes with every hole.
            for part in (*model.encoder, *model.decoder, model.retoucher):
                part.compile(dynamic=False)
        elif options.compile:
            self.predict = torch.compile(self.predict, dynamic=False)
        self.distance = torch.compile(self.lpips, dynamic=False) if options.compile and self.lpips else self.lpips

    def _open_data(self) -> tuple[Examples, list[Batch]]:
        """The training examples, and on the main process the validation batches."""
        options, model = self.options, self.pipe.transformer
        training, validation = open_collection(
            options.train_data_dir,
            dataset_name=options.dataset_name,
            dataset_config_name=options.dataset_config_name,
            streaming=options.streaming,
            cache_dir=options.cache_dir,
        ).split(options.validation_share)
        shape = model.config.reference_size, model.architecture.guide_kind
        cutouts = read_cutouts(options.cutouts_dir) if options.cutouts_dir else []
        size = options.resolution + (options.replay_margin if options.replay_size else 0)
        examples = Examples(training, size, *shape, options.seed, options.augment, options.data_mix, cutouts)
        if not self.accelerator.is_main_process:
            return examples, []
        logger.info("Training on %s", training)
        logger.info("Left out for validation: %s", validation if validation.scenes else "nothing")
        if not validation.scenes:
            return examples, []
        cases, indices = Examples(validation, size, *shape, augmented=False), options.num_validation_images
        return examples, list(fresh_batches(cases, range(indices), 4, options.dataloader_num_workers))

    def run(self) -> list[float]:
        options, accelerator, progress = self.options, self.accelerator, self.progress
        with writing(options.output_dir, accelerator.is_main_process):
            accelerator.init_trackers("incondiff")
        batches, history, recent = self._batches(), [], []
        done = progress.step >= options.max_train_steps
        if options.pretrained_model_name_or_path and not progress.step:
            self._validate()
            progress.before = self.curve.pop() if self.curve else {}
        while not done:
            recent.append(self._update(batches))
            done = progress.step >= options.max_train_steps or self.clock.spent >= 1
            if not done and progress.step % options.validation_steps == 0:
                self._validate()
                done = self._has_stalled()
            saving = done or progress.step % options.checkpointing_steps == 0
            if saving or progress.step % _LOG_STEPS == 0:
                if not torch.nn.utils.get_total_norm(self.averages).isfinite():  # Before a good checkpoint is deleted.
                    raise InputError(f"The weights are not finite at step {progress.step}; lower --learning_rate.")
                history.append(float(accelerator.reduce(torch.stack(recent).mean(), "mean")))
                self._report({"train/loss": history[-1], "train/learning_rate": float(self.rate.get_last_lr()[0])})
                recent.clear()
            if saving:
                with writing(options.output_dir, accelerator.is_main_process):
                    export = partial(checkpoints.export_average, self.pipe)
                    checkpoints.save_checkpoint(
                        accelerator, export, options.output_dir, progress, options.checkpoints_total_limit
                    )
        if accelerator.is_main_process:  # First, so that a machine that is taken away during validation leaves a model.
            card = model_card(self.pipe, options, progress, {})
            with writing(options.output_dir):
                export = partial(checkpoints.export_pipeline, self.pipe, dtype=getattr(torch, options.save_dtype))
                checkpoints.save_result(export, options.output_dir, card)
            logger.info("Saved step %d in %s", progress.step, options.output_dir)
        del batches  # Stops the workers.
        self._validate()
        accelerator.wait_for_everyone()
        accelerator.end_training()
        if accelerator.is_main_process:
            for name in (name for name in progress.before if name.startswith("validation/") and self.curve):
                logger.info(
                    "%s: %.4g before fine-tuning, %.4g after", name, progress.before[name], self.curve[-1][name]
                )
            if self.curve:
                with writing(options.output_dir):
                    checkpoints.save_card(options.output_dir, model_card(self.pipe, options, progress, self.curve[-1]))
            if self.examples.skipped:
                logger.warning("%d photos could not be read and were skipped", self.examples.skipped)
            if options.push_to_hub:
                push(options.output_dir, options.hub_model_id, progress.step)
        return history

    def _indices(self, steps: int) -> range:
        """The examples that this process takes in the next steps. All together take the same ones as one alone."""
        options, first, processes = self.options, self.progress.examples, self.accelerator.num_processes
        count = steps * options.train_batch_size * options.gradient_accumulation_steps * processes
        return range(first + self.accelerator.process_index, first + count, processes)

    def _batches(self) -> Iterator[Batch]:
        options = self.options
        indices = self._indices(options.max_train_steps - self.progress.step)
        source = self.examples, indices, options.train_batch_size, options.dataloader_num_workers
        if options.replay_size:
            return replayed_batches(*source, options.replay_size, options.resolution, self.accelerator.device)
        return fresh_batches(*source)

    def _update(self, batches: Iterator[Batch]) -> torch.Tensor:
        """One step of the optimiser. Returns the loss without waiting for the device."""
        options, accelerator, progress, losses = self.options, self.accelerator, self.progress, []
        steps = self.pipe.config.num_inference_steps if self.pipe.transformer.architecture.copies_pixels else 1
        taken = self._indices(1)
        for indices in np.reshape(taken, (options.gradient_accumulation_steps, -1)):
            batch = next(batches).to(accelerator.device)
            seeds = [(options.seed, index, 1) for index in indices]
            draws = draw(batch, seeds, self.pipe.scheduler, options.reference_dropout, steps)
            batch = batch._replace(has_reference=batch.has_reference * draws.keep_reference)
            truth, conditions = batch.unpack(self.pipe.transformer.config.patch_size)
            with accelerator.accumulate(self.model):
                with accelerator.autocast():
                    prediction = self.predict(self.model, truth, conditions, draws)
                    loss = prediction.error
                    if options.contrast_weight:
                        loss = loss + options.contrast_weight * contrast_loss(prediction, conditions)
                    rng = np.random.default_rng((options.seed, progress.step, 2))
                    if self.distance is not None:
                        distance = perceptual_loss(self.distance, prediction, options.perceptual_size, rng)
                        loss = loss + options.perceptual_weight * distance
                    if self.oddness is not None:
                        loss = loss + options.oddness_weight * oddness_loss(self.oddness, prediction, rng)
                accelerator.backward(loss)
                if accelerator.sync_gradients and options.max_grad_norm:
                    accelerator.clip_grad_norm_(self.weights, options.max_grad_norm)
                self.optimizer.step()
                self.optimizer.zero_grad()
            losses.append(loss.detach())
        self.clock.tick(accelerator)
        self.rate.step()
        with torch.no_grad():
            decay = min(options.ema_decay, (1 + progress.step) / (10 + progress.step))
            get_ema_multi_avg_fn(decay)(self.averages, gather_shards(self.weights), None)
        progress.step, progress.examples = progress.step + 1, taken.stop
        return torch.stack(losses).mean()

    def _has_stalled(self) -> bool:
        if self.options.patience is None:
            return False
        if has_plateaued(self.curve, self.options.patience):  # Only the main process validates.
            logger.warning("Stopping: the last %d validations brought nothing.", self.options.patience)
            self.accelerator.set_trigger()
        return self.accelerator.check_trigger()

    def _validate(self) -> None:
        if not self.held_out:
            return
        with self.accelerator.autocast():
            figures, sheet = validate(self.pipe, self.held_out, self.lpips, self.oddness)
        self.curve.append(figures)
        self._report(figures)
        for tracker in self.accelerator.trackers:
            if tracker.name == "tensorboard":
                tracker.writer.add_image("validation/input_context_result_truth", sheet, self.progress.step)

    def _report(self, figures: dict[str, float]) -> None:
        if self.accelerator.is_main_process:
            text = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
            logger.info("step %d  %.0f s  %s", self.progress.step, self.clock.seconds, text)
            self.accelerator.log(figures, self.progress.step)


def _trained(model: torch.nn.Module) -> list[torch.Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]
