"""What a run starts from: a preset, a pretrained pipeline or a checkpoint, with the flags settled against it."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from ..base import InputError, require
from ..model.presets import PRESETS
from ..model.transformer import InConDiffTransformer2DModel
from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline
from ..scheduler import InConDiffScheduler
from .checkpoints import read_progress
from .options import RECIPES, SCHEDULER_FLAGS, SETTINGS

logger = logging.getLogger(__name__)

_LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2"]
_WIDTH_FLAGS = {"b": "laplace", "s": "cosine", "gamma": "cauchy"}


def start(given: Namespace, resumed: Path | None) -> tuple[Namespace, InConDiffInpaintPipeline]:
    """The options with every setting filled in, and the pipeline to train."""
    source = resumed or given.pretrained_model_name_or_path
    if given.rank and not source:
        raise InputError("--rank adapts a trained model: name one with --pretrained_model_name_or_path.")
    pipe = _load(source) if source else _build(given)
    options = _settle(given, pipe.transformer, read_progress(resumed).settings if resumed else {})
    _check_model(options, pipe, source)
    _set_schedule(options, pipe, resumed)
    if options.rank:
        _add_lora(pipe.transformer, options.rank, options.seed)
    return options, pipe


def _load(source: Path | str) -> InConDiffInpaintPipeline:
    try:
        pipe = InConDiffInpaintPipeline.from_pretrained(source, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {source}: {str(error).splitlines()[0]}") from error
    if not isinstance(pipe.scheduler, InConDiffScheduler):  # It was saved with one of diffusers' samplers.
        pipe.scheduler = InConDiffScheduler.from_config(pipe.scheduler.config)
    return pipe


def _build(options: Namespace) -> InConDiffInpaintPipeline:
    preset = options.preset or "compact"
    recipe, sizes = RECIPES[preset], {}
    scheduler = dict(recipe["scheduler"])
    if not PRESETS[preset]["guide_width"]:  # `_check_model` refuses these flags for the others.
        side = options.resolution or recipe["flags"]["resolution"]
        sizes = {"learn_variance": options.learn_variance, "sample_size": side, "reference_size": side}
        scheduler["prediction_type"] = options.prediction_type or scheduler["prediction_type"]
        scheduler["variance_type"] = "learned_range" if options.learn_variance else "fixed_small"
    torch.manual_seed(options.seed or 0)
    transformer = InConDiffTransformer2DModel.from_preset(preset, **sizes).eval()
    return InConDiffInpaintPipeline(transformer, InConDiffScheduler(**scheduler), **recipe["sampling"])


def _settle(given: Namespace, model: InConDiffTransformer2DModel, remembered: dict[str, Any]) -> Namespace:
    """A flag wins over the resumed run's setting, and that over the default for this model."""
    preset = model.architecture.preset_of(model.config) or ("compact" if model.is_guided else "paper")
    defaults = SETTINGS | RECIPES[preset]["flags"]
    if not model.is_guided:
        defaults["resolution"] = model.config.sample_size
    chosen = {name: getattr(given, name) for name in SETTINGS if getattr(given, name) is not None}
    for name in (name for name, value in chosen.items() if remembered.get(name, value) != value):
        if name == "rank":
            was = f"--rank {remembered[name]}" if remembered[name] else "no LoRA"
            raise InputError(f"--rank {chosen[name]}: the run to resume has {was}.")
        if name == "optimizer":
            raise InputError(f"--optimizer {chosen[name]}: the run to resume has the state of {remembered[name]}.")
        logger.warning("--%s changes from %s to %s", name, remembered[name], chosen[name])
    return Namespace(**vars(given) | defaults | remembered | chosen)


def _check_model(options: Namespace, pipe: InConDiffInpaintPipeline, source: Path | str | None) -> None:
    config, predicts = pipe.transformer.config, pipe.scheduler.config.prediction_type
    architecture = pipe.transformer.architecture
    preset = architecture.preset_of(config)
    name = source or f"the {preset} preset"
    if options.preset not in (None, preset):
        raise InputError(f"--preset {options.preset}: {name} is another architecture. Leave --preset out.")
    if options.prediction_type not in (None, predicts):
        raise InputError(f"--prediction_type {options.prediction_type}: {name} predicts {predicts}.")
    if options.learn_variance and not config.learn_variance:
        raise InputError(f"--learn_variance: {name} has no variance output. Start a new run of --preset paper.")
    if options.resolution % config.patch_size:
        raise InputError(f"--resolution must be a multiple of {config.patch_size}; got {options.resolution}.")
    for flag in ("perceptual_weight", "contrast_weight", "oddness_weight"):
        if getattr(options, flag) and not pipe.transformer.is_guided:
            raise InputError(f"--{flag} needs a guided model, such as --preset compact.")
    if options.optimizer == "muon" and (options.rank or not architecture.supports_muon(config)):
        raise InputError("--optimizer muon is for a guided model with normalised layers, and not for a LoRA.")
    if options.decay_by_clock and options.lr_scheduler.startswith("constant"):
        raise InputError("--decay_by_clock needs --lr_scheduler cosine or linear.")
    if options.lr_scheduler == "constant" and options.lr_warmup_steps:
        raise InputError("--lr_warmup_steps needs --lr_scheduler constant_with_warmup, cosine or linear.")


def _set_schedule(options: Namespace, pipe: InConDiffInpaintPipeline, resumed: Path | None) -> None:
    config = pipe.scheduler.config
    changes = {name: value for name in SCHEDULER_FLAGS if (value := getattr(options, name)) not in (None, config[name])}
    for name, schedule in _WIDTH_FLAGS.items():
        if getattr(options, name) is not None and schedule != changes.get("schedule", config.schedule):
            raise InputError(f"--{name} belongs to --schedule {schedule}.")
    for name, value in changes.items() if resumed else ():
        logger.warning("--%s changes from %s to %s", name, config[name], value)
    try:
        pipe.scheduler = InConDiffScheduler.from_config(config, **changes)
    except ValueError as error:
        raise InputError(str(error)) from error


def _add_lora(transformer: InConDiffTransformer2DModel, rank: int, seed: int) -> None:
    require("peft", "train", "--rank")
    from peft import LoraConfig

    torch.manual_seed(seed)
    transformer.requires_grad_(False)
    transformer.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=_LORA_TARGETS))
