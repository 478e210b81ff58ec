"""The flags of `train_incondiff.py`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..model.transformer import PRESETS

_GUIDED = {"prediction_type": "sample", "mu": -9.0, "b": 3.0, "clip_sample": True, "eta": 0.0}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {
        "scheduler": {"prediction_type": "epsilon", "mu": 0.0, "b": 0.5, "clip_sample": True},
        "sampling": {"num_inference_steps": 1000, "jump_length": 10, "jump_n_sample": 10},
        "flags": {"resolution": 256, "learning_rate": 4e-4, "perceptual_weight": 0.0},
    },
    "compact": {
        "scheduler": _GUIDED,
        "sampling": {"num_inference_steps": 2, "jump_length": 1, "jump_n_sample": 1},
        "flags": {"resolution": 384, "learning_rate": 6e-4, "perceptual_weight": 1.0},
    },
    "tiny": {
        "scheduler": _GUIDED,
        "sampling": {"num_inference_steps": 2, "jump_length": 1, "jump_n_sample": 1},
        "flags": {"resolution": 96, "learning_rate": 2e-3, "perceptual_weight": 0.0},
    },
}
"""For each preset: its scheduler, the pipeline's defaults, and the defaults of the flags that depend on it."""


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train an InConDiff denoiser on folders of scenes.")
    add = parser.add_argument
    add("--preset", choices=PRESETS, default="compact", help="the model, and the defaults marked 'by preset'")
    add("--pretrained_model_name_or_path", help="start from this pipeline's weights and scheduler")
    add("--train_data_dir", type=Path, required=True, help="a folder for each scene; single photos under textures/")
    add("--output_dir", type=Path, required=True, help="loads with from_pretrained afterwards")
    add("--max_train_steps", type=_positive, required=True)
    add("--max_minutes", type=float, help="save and stop after this long; resume to go on")
    add("--resolution", type=_positive, help="the side of a training crop (by preset)")
    add("--train_batch_size", type=_positive, default=8, help="for each process")
    add("--gradient_accumulation_steps", type=_positive, default=1)
    add("--gradient_checkpointing", action="store_true")
    add("--learning_rate", type=float, help="(by preset)")
    add("--lr_scheduler", choices=("constant_with_warmup", "cosine", "linear"), default="constant_with_warmup")
    add("--lr_warmup_steps", type=int, default=0)
    add("--adam_weight_decay", type=float, default=0.02)
    add("--max_grad_norm", type=float, default=1.0)
    add("--ema_decay", type=float, default=0.999, help="the saved weights are this moving average; 0 turns it off")
    add("--perceptual_weight", type=float, help="the weight of LPIPS in a guided model's loss (by preset)")
    add("--perceptual_model", type=Path, help="LPIPS weights from a GPU kit, in place of a download")
    add("--reference_dropout", type=float, default=0.1, help="how often the reference tokens are withheld")
    add("--mixed_precision", choices=("no", "fp16", "bf16"))
    add("--compile", action="store_true", help="use torch.compile")
    add("--dataloader_num_workers", type=int, default=0)
    add("--replay_size", type=int, default=0, help="reuse this many recent examples, kept on the device")
    add("--checkpointing_steps", type=_positive, default=500)
    add("--checkpoints_total_limit", type=_positive, help="delete the oldest checkpoints beyond this many")
    add("--resume_from_checkpoint", help="a checkpoint folder, or 'latest'")
    add("--validation_share", type=float, default=0.1, help="of the scenes, left out of training")
    add("--validation_steps", type=_positive, default=500)
    add("--num_validation_images", type=int, default=8)
    add("--report_to", default="tensorboard", help="an accelerate tracker, or 'none'")
    add("--save_dtype", choices=("float32", "float16"), default="float32", help="of the weights in output_dir")
    add("--seed", type=int, default=0)
    parser.set_defaults(**RECIPES[parser.parse_args(arguments).preset]["flags"])
    return parser.parse_args(arguments)
