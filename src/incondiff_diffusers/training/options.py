"""The flags of `train_incondiff.py`."""

import argparse
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2

from ..data.examples import MIX
from ..evaluation.oddness import JUDGE
from ..model.presets import PRESETS
from ..scheduler import PREDICTION_TYPES, SCHEDULES

_GUIDED = {"prediction_type": "sample", "mu": 3.0, "b": 2.5, "min_log_snr": -4.0, "clip_sample": True}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "scheduler": {"prediction_type": "epsilon", "mu": 0.0, "b": 0.5, "clip_sample": True},
        "sampling": {"num_inference_steps": 1000, "jump_length": 10, "jump_n_sample": 10},
        "flags": {"resolution": 256, "learning_rate": 4e-4, "reference_dropout": 0.0, "augment": False},
    },
    "compact": {
        "scheduler": _GUIDED,
        "sampling": {"num_inference_steps": 4, "jump_length": 1, "jump_n_sample": 1},
        "flags": {"resolution": 256, "learning_rate": 6e-4, "perceptual_weight": 5.0, "contrast_weight": 0.7},
    },
    "tiny": {
        "scheduler": _GUIDED,
        "sampling": {"num_inference_steps": 4, "jump_length": 1, "jump_n_sample": 1},
        "flags": {"resolution": 96, "learning_rate": 2e-3},
    },
}
"""For each preset: its scheduler, the pipeline's defaults, and where its settings differ from `SETTINGS`."""

_SMALL = {"resolution": 128, "seed": 0, "train_batch_size": 16, "lr_warmup_steps": 100}
SMALL_SETTINGS: dict[str, dict[str, Any]] = {
    "judge": _SMALL | {"aligned_scenes": 250, "learning_rate": 5e-4, "adam_weight_decay": 0.15},
    "detailer": _SMALL | {"learning_rate": 1.5e-3, "adam_weight_decay": 0.05},
}
"""The settings that the training of each small network has, and remembers in its checkpoints, with their defaults."""
_SMALL_FLAGS = (
    "preset train_data_dir cache_dir dataloader_num_workers max_train_steps max_minutes mixed_precision output_dir "
    "save_dtype checkpointing_steps checkpoints_total_limit resume_from_checkpoint report_to"
)
_OWN_FLAGS = {"judge": ["exclude_scenes"], "detailer": ["perceptual_model", "decay_by_clock"]}

SCHEDULER_FLAGS = ("schedule", "mu", "b", "s", "gamma", "sampling_grid", "prediction_type")


def _number(kind: type, least: float, below: float = math.inf) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= kind(text) < below:
            raise argparse.ArgumentTypeError(f"must be at least {least}" + f" and below {below}" * (below < math.inf))
        return kind(text)

    return number


_COUNT, _POSITIVE, _AMOUNT, _SHARE = _number(int, 0), _number(int, 1), _number(float, 0), _number(float, 0, 1)


def _mix(text: str) -> dict[str, float]:
    parts = [part.partition("=") for part in text.split(",")]
    mix = {kind.strip(): _AMOUNT(share or "1") for kind, _, share in parts}
    if not mix.keys() <= MIX.keys() or not any(mix.values()):
        raise argparse.ArgumentTypeError(f"expected shares of {', '.join(MIX)}, such as real=0.8,rendered=0.2")
    return {kind: share for kind, share in mix.items() if share}


def _build_parser() -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    """Return the parser, and the default of each flag that is added with a `setting`."""
    parser = argparse.ArgumentParser(description="Train a denoiser, a judge or a detailer. See docs/training.md.")
    settings = {}

    def group(title: str) -> Callable[..., None]:
        flags = parser.add_argument_group(title)

        def add(flag: str, text: str = "", **details: Any) -> None:
            default = details.get("default")
            if "setting" in details:
                default = settings[flag[2:]] = details.pop("setting")
            if any(flag[2:] in recipe["flags"] for recipe in RECIPES.values()):
                default = "by preset"
            flags.add_argument(flag, help=text if default is None else f"{text} (default: {default})", **details)

        return add

    add = group("model")
    presets = [*PRESETS, *SMALL_SETTINGS]
    add("--preset", "the model and its defaults (default: that of the model loaded, or compact)", choices=presets)
    add("--pretrained_model_name_or_path", "start from this pipeline's weights and scheduler")
    add("--rank", "train a LoRA of this rank in place of all the weights", type=_POSITIVE, setting=None)
    add("--learn_variance", "also predict each step's variance (mask-unaware models)", action="store_true")
    add("--prediction_type", "what a mask-unaware model predicts; 'sample' is x0", choices=PREDICTION_TYPES)
    add("--schedule", "the density of training noise levels", choices=SCHEDULES)
    add("--mu", "the schedule's median log-SNR", type=float)
    add("--b", "the width of the Laplace schedule", type=float)
    add("--s", "the scale of the cosine schedule; larger is narrower", type=float)
    add("--gamma", "the width of the Cauchy schedule", type=float)
    add("--sampling_grid", "the levels that the saved scheduler samples on", choices=("cosine", "training"))

    add = group("data")
    add("--train_data_dir", "a folder or a manifest; see docs/data.md", type=Path)
    add("--dataset_name", "a data set of the `datasets` library, in place of --train_data_dir")
    add("--dataset_config_name")
    add("--streaming", "stream --dataset_name", action="store_true")
    add("--cache_dir", "for data sets", type=Path)
    add("--resolution", "the side of a training crop", type=_POSITIVE, setting=None)
    add("--augment", "vary light and views, and add passers-by", action=argparse.BooleanOptionalAction, setting=True)
    add("--cutouts_dir", "transparent PNGs of people and cars, for holes and passers-by", type=Path)
    add("--data_mix", f"shares of {', '.join(MIX)} examples, such as real=0.8,rendered=0.2", type=_mix, setting=None)
    add("--dataloader_num_workers", "for each process (default: its spare cores, up to 8)", type=_COUNT)
    add("--replay_size", "reuse this many recent examples, kept on the device", type=_COUNT, default=0)
    add("--replay_margin", "reused examples are this much larger than their crops", type=_COUNT, default=16)
    add("--aligned_scenes", "for the judge: how many photos to align with their views, once", type=_COUNT)
    add("--exclude_scenes", "for the judge: patterns of the names of scenes in which things move", nargs="+")
    add("--seed", type=_COUNT, setting=0)

    add = group("optimisation")
    add("--max_train_steps", "counted from the start of the run", type=_POSITIVE, required=True)
    add("--max_minutes", "save and stop after this long; resume to go on", type=_AMOUNT)
    add("--decay_by_clock", "fit the decay of --lr_scheduler into --max_minutes", action="store_true")
    add("--train_batch_size", "for each process", type=_POSITIVE, setting=8)
    add("--gradient_accumulation_steps", type=_POSITIVE, setting=1)
    add("--gradient_checkpointing", action="store_true")
    add("--optimizer", "muon is for a guided model's inner layers", choices=("adamw", "muon"), setting="adamw")
    add("--learning_rate", type=_AMOUNT, setting=None)
    add(
        "--lr_scheduler",
        choices=("constant", "constant_with_warmup", "cosine", "linear"),
        setting="constant_with_warmup",
    )
    add("--lr_warmup_steps", type=_COUNT, setting=0)
    add("--adam_beta1", type=_SHARE, setting=0.9)
    add("--adam_beta2", type=_SHARE, setting=0.98)
    add("--adam_weight_decay", type=_AMOUNT, setting=0.02)
    add("--max_grad_norm", "0 turns clipping off", type=_AMOUNT, setting=1.0)
    add("--ema_decay", "the saved weights are this moving average; 0 turns it off", type=_SHARE, setting=0.999)
    add("--perceptual_weight", "the weight of LPIPS in a guided model's loss", type=_AMOUNT, setting=0.0)
    add("--contrast_weight", "the weight of the error in fine contrast", type=_AMOUNT, setting=0.0)
    add("--perceptual_size", "the side of the crop that LPIPS sees", type=_number(int, 16), setting=256)
    add("--perceptual_model", "LPIPS weights from a GPU kit, in place of a download", type=Path)
    add("--oddness_weight", "the weight of how unlike real patches a fill is", type=_AMOUNT, setting=0.0)
    add("--oddness_model", "the DINOv2 model that measures oddness: a Hub id or a folder", default=JUDGE)
    add("--reference_dropout", "how often the reference tokens are withheld", type=_SHARE, setting=0.1)
    add("--mixed_precision", "(default: as accelerate is configured)", choices=("no", "fp16", "bf16"))
    add("--compile", "use torch.compile", action="store_true")

    add = group("output")
    add("--output_dir", "loads with from_pretrained afterwards", type=Path, required=True)
    add("--save_dtype", "of the weights in output_dir", choices=("float32", "float16"), default="float32")
    add("--checkpointing_steps", type=_POSITIVE, default=500)
    add("--checkpoints_total_limit", "delete the oldest checkpoints beyond this many", type=_POSITIVE)
    add("--resume_from_checkpoint", "a checkpoint folder, or 'latest'")
    add("--validation_share", "of the scenes, left out of training", type=_SHARE, setting=0.1)
    add("--validation_steps", type=_POSITIVE, default=500)
    add("--patience", "stop when this many validations in a row bring nothing", type=_POSITIVE)
    add("--num_validation_images", type=_COUNT, default=8)
    add("--report_to", "an accelerate tracker, or 'none' (default: tensorboard, if installed)")
    add("--push_to_hub", "upload the result and its model card to --hub_model_id", action="store_true")
    add("--hub_model_id", "such as my-name/my-model")
    add("--hub_public", "make a new repository public, not private", action="store_true")
    return parser, settings


_PARSER, SETTINGS = _build_parser()
"""`SETTINGS` holds the flags that a checkpoint remembers, with their defaults. They parse as None unless given."""


def _check_small_flags(options: argparse.Namespace) -> None:
    """Refuse a flag that would be ignored."""
    given = [name for name, value in vars(options).items() if value != _PARSER.get_default(name)]
    preset = options.preset
    for name in given:
        if preset in SMALL_SETTINGS and name not in (
            *SMALL_SETTINGS[preset],
            *_OWN_FLAGS[preset],
            *_SMALL_FLAGS.split(),
        ):
            _PARSER.error(f"--{name} does not go with --preset {preset}")
        if preset != "judge" and name in ("aligned_scenes", "exclude_scenes"):
            _PARSER.error(f"--{name} needs --preset judge")


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    options = _PARSER.parse_args(arguments)
    if (options.train_data_dir is None) == (options.dataset_name is None):
        _PARSER.error("give either --train_data_dir or --dataset_name")
    _check_small_flags(options)
    if options.push_to_hub != bool(options.hub_model_id):
        _PARSER.error("--push_to_hub and --hub_model_id go together")
    if options.decay_by_clock and options.max_minutes is None:
        _PARSER.error("--decay_by_clock needs --max_minutes")
    if options.dataloader_num_workers is None:
        spare = cv2.getNumberOfCPUs() // int(os.getenv("LOCAL_WORLD_SIZE", "1")) - 1
        # Each worker may have to download the whole of a stream.
        options.dataloader_num_workers = max(0, min(spare, 1 if options.streaming else 8))
    return options
