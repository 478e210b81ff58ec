"""The flags that choose the models and a device, and what else the commands share."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .. import bundled_checkpoint
from ..base import InputError
from ..removal import DEFAULT_CLASSES, Segmenter
from ..removal.classes import resolve
from ..removal.masks import Masker

if TYPE_CHECKING:
    from ..pipeline.inpaint import InConDiffInpaintPipeline


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", help="a folder or Hub id (default: the bundled weights)")
    parser.add_argument("--device", default="cpu", help="such as cuda or mps (default: cpu)")
    parser.add_argument("--seed", type=whole(0, 2**64 - 1), default=0, help="decides what is invented (default: 0)")


def add_segmenter_argument(parser: argparse.ArgumentParser) -> None:
    text = "a transformers segmentation model, as a folder or Hub id (default: DETR with DINOv2)"
    parser.add_argument("--segmenter", metavar="MODEL", help=text)


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            allowed = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {allowed}")
        return int(text)

    return number


def warn(message: str) -> None:
    print(f"incondiff: warning: {message}", file=sys.stderr)


def prepare_to_load(options: argparse.Namespace) -> None:
    """Check the device, and keep diffusers' loading bars off the terminal."""
    import torch
    from diffusers.utils import logging

    try:
        torch.zeros(1, device=options.device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"--device {options.device} cannot be used: {cause}") from error
    logging.disable_progress_bar()


def load_pipeline(options: argparse.Namespace) -> "InConDiffInpaintPipeline":
    from ..pipeline.inpaint import InConDiffInpaintPipeline

    prepare_to_load(options)
    pipe = InConDiffInpaintPipeline.from_pretrained(options.checkpoint or bundled_checkpoint())
    pipe.set_progress_bar_config(disable=not sys.stderr.isatty(), leave=False)
    return pipe.to(options.device)


def check_classes(options: argparse.Namespace, names: Sequence[str] | None) -> None:
    """A mistyped class of the default model is refused before anything is loaded."""
    if names and not options.segmenter:
        resolve(names, DEFAULT_CLASSES)


def load_masker(options: argparse.Namespace, names: Sequence[str], only_moving: bool = False) -> Masker:
    prepare_to_load(options)
    masker = Masker(Segmenter(options.segmenter, options.device), names, only_moving)
    if masker.caveat:
        warn(f"{masker.caveat}; --segmenter takes another model")
    return masker
