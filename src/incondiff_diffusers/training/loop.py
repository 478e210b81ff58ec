"""The training loop."""

import copy
import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from diffusers.optimization import get_scheduler
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..data.batches import REPLAY_MARGIN, Batch, fresh_batches, replayed_batches
from ..data.examples import Examples
from ..data.folders import scan
from ..images import InputError
from ..model.transformer import InConDiffTransformer2DModel
from ..pipeline.inpaint import InConDiffInpaintPipeline
from ..scheduler import InConDiffScheduler
from .checkpoints import find_checkpoint, read_step, save_checkpoint
from .objective import draw, perceptual_loss, predict
from .options import RECIPES
from .perceptual import Lpips
from .validation import validate

logger = logging.getLogger(__name__)

_LOG_STEPS = 50


def train(options: Namespace) -> list[float]:
    """Train as `options`, from `parse_options`, say. Returns the mean loss of each logged stretch of steps."""
    return Trainer(options).run()


class Trainer:
    def __init__(self, options: Namespace) -> None:
        self.options, self.started = options, time.monotonic()
        training, validation = scan(options.train_data_dir).split(options.validation_share)
        resumed = find_checkpoint(options.output_dir, options.resume_from_checkpoint)
        self.step = read_step(resumed) if resumed else 0
        # The pipeline holds the moving average of the weights.
        self.pipe = _starting_pipeline(options, resumed or options.pretrained_model_name_or_path)
        config = self.pipe.transformer.config
        if options.resolution % config.patch_size:
            raise InputError(f"--resolution must be a multiple of {config.patch_size}; got {options.resolution}.")
        if options.perceptual_weight and not config.guide_width:
            raise InputError("--perceptual_weight needs a guided model, such as --preset compact.")

        self.accelerator = accelerator = Accelerator(
            mixed_precision=options.mixed_precision,
            gradient_accumulation_steps=options.gradient_accumulation_steps,
            log_with=None if options.report_to == "none" else options.report_to,
            project_dir=options.output_dir,
        )
        shape = config.reference_size, bool(config.guide_width)
        margin = REPLAY_MARGIN if options.replay_size else 0
        self.examples = Examples(training, options.resolution + margin, *shape, options.seed)
        self.held_out: list[Batch] = []
        if validation.scenes and accelerator.is_main_process:
            cases = Examples(validation, options.resolution, *shape, augmented=False)
            self.held_out = list(
                fresh_batches(cases, range(options.num_validation_images), 4, options.dataloader_num_workers)
            )
        logger.info("Training on %d scenes and %d single photos", len(training.scenes), len(training.singles))
        logger.info("Left out for validation: %s", ", ".join(validation.scenes) or "nothing")

        torch.backends.cudnn.benchmark = True
        self.pipe.to(accelerator.device)
        model = copy.deepcopy(self.pipe.transformer).train()
        if options.gradient_checkpointing:
            model.enable_gradient_checkpointing()
        optimizer = torch.optim.AdamW(
            model.parameters(),
            options.learning_rate,
            (0.9, 0.98),
            weight_decay=options.adam_weight_decay,
            fused=accelerator.device.type == "cuda",
        )
        self.rate = get_scheduler(
            options.lr_scheduler,
            optimizer,
            num_warmup_steps=options.lr_warmup_steps,
            num_training_steps=options.max_train_steps,
        )
        self.model, self.optimizer = accelerator.prepare(model, optimizer)
        accelerator.register_for_checkpointing(self.rate)
        if resumed:
            accelerator.load_state(str(resumed / "state"))
        self.weights, self.averages = list(self.model.parameters()), list(self.pipe.transformer.parameters())

        self.lpips = Lpips(options.perceptual_model).to(accelerator.device) if options.perceptual_weight else None
        self.predict = torch.compile(predict, dynamic=False) if options.compile else predict
        self.distance = torch.compile(self.lpips, dynamic=False) if options.compile and self.lpips else self.lpips

    def run(self) -> list[float]:
        options, accelerator = self.options, self.accelerator
        accelerator.init_trackers("logs")
        batches, history, recent = self._batches(), [], []
        done = self.step >= options.max_train_steps
        while not done:
            recent.append(self._update(batches))
            self.step += 1
            done = self.step >= options.max_train_steps or self._out_of_time()
            if done or self.step % _LOG_STEPS == 0:
                history.append(float(accelerator.reduce(torch.stack(recent).mean(), "mean")))
                if not np.isfinite(history[-1]):
                    raise InputError(f"The loss is not finite at step {self.step}; lower --learning_rate.")
                self._report({"train/loss": history[-1], "train/learning_rate": self.rate.get_last_lr()[0]})
                recent.clear()
            if self.held_out and (done or self.step % options.validation_steps == 0):
                self._report(*validate(self.pipe, self.held_out, self.lpips))
            if done or self.step % options.checkpointing_steps == 0:
                save_checkpoint(accelerator, self.pipe, options.output_dir, self.step, options.checkpoints_total_limit)
        if accelerator.is_main_process:
            torch.nn.Module.to(self.pipe.transformer, getattr(torch, options.save_dtype))
            self.pipe.save_pretrained(options.output_dir)
        accelerator.end_training()
        return history

    def _indices(self, step: int, steps: int) -> range:
        """The examples that this process takes in these steps. Together, the processes take the same ones as one."""
        options, processes = self.options, self.accelerator.num_processes
        per_step = options.train_batch_size * options.gradient_accumulation_steps * processes
        return range(step * per_step + self.accelerator.process_index, (step + steps) * per_step, processes)

    def _batches(self) -> Iterator[Batch]:
        options = self.options
        indices = self._indices(self.step, options.max_train_steps - self.step)
        source = self.examples, indices, options.train_batch_size, options.dataloader_num_workers
        if options.replay_size:
            return replayed_batches(*source, options.replay_size, self.accelerator.device)
        return fresh_batches(*source)

    def _update(self, batches: Iterator[Batch]) -> torch.Tensor:
        """One step of the optimiser. Returns the loss without waiting for the device."""
        options, accelerator, losses = self.options, self.accelerator, []
        target = self.pipe.transformer.config.patch_size, self.pipe.scheduler.config.prediction_type
        for indices in np.reshape(self._indices(self.step, 1), (options.gradient_accumulation_steps, -1)):
            batch = next(batches).to(accelerator.device)
            draws = draw(
                batch, [(options.seed, index, 1) for index in indices], self.pipe.scheduler, options.reference_dropout
            )
            with accelerator.accumulate(self.model):
                prediction = self.predict(self.model, batch, draws, *target)
                loss = prediction.error
                if self.distance is not None:
                    with accelerator.autocast():
                        rng = np.random.default_rng((options.seed, self.step, 2))
                        loss = loss + options.perceptual_weight * perceptual_loss(self.distance, prediction, rng)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(self.weights, options.max_grad_norm)
                self.optimizer.step()
                self.optimizer.zero_grad()
            losses.append(loss.detach())
        self.rate.step()
        decay = min(options.ema_decay, (1 + self.step) / (10 + self.step))
        get_ema_multi_avg_fn(decay)(self.averages, self.weights, None)
        return torch.stack(losses).mean()

    def _out_of_time(self) -> bool:
        if self.options.max_minutes is None:
            return False
        late = time.monotonic() - self.started > 60 * self.options.max_minutes
        if self.accelerator.num_processes == 1:
            return late
        return bool(self.accelerator.reduce(torch.tensor(float(late), device=self.accelerator.device)))

    def _report(self, figures: dict[str, float], sheet: torch.Tensor | None = None) -> None:
        if not self.accelerator.is_main_process:
            return
        text = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
        logger.info("step %d  %.0f s  %s", self.step, time.monotonic() - self.started, text)
        self.accelerator.log(figures, self.step)
        for tracker in self.accelerator.trackers if sheet is not None else []:
            if tracker.name == "tensorboard":
                tracker.writer.add_image("validation/input_context_result_truth", sheet, self.step)


def _starting_pipeline(options: Namespace, source: Path | str | None) -> InConDiffInpaintPipeline:
    if source:
        return InConDiffInpaintPipeline.from_pretrained(source, dtype=torch.float32)
    torch.manual_seed(options.seed)
    recipe = RECIPES[options.preset]
    transformer = InConDiffTransformer2DModel.from_preset(options.preset).eval()
    return InConDiffInpaintPipeline(transformer, InConDiffScheduler(**recipe["scheduler"]), **recipe["sampling"])
