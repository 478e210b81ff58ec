"""The flags that choose the models and a device, and what else the commands share."""

import argparse
import gc
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .. import bundled_checkpoint
from ..base import InputError
from ..detection import DEFAULT_CLASSES, Segmenter
from ..detection.classes import JUDGED, resolve, split_names
from ..removal.query import Query

if TYPE_CHECKING:
    from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", help="a folder or Hub id (default: the bundled weights)")
    parser.add_argument("--device", default="cpu", help="such as cuda or mps (default: cpu)")
    parser.add_argument("--seed", type=whole(0, 2**64 - 1), default=0, help="decides what is invented (default: 0)")


def add_segmenter_argument(parser: argparse.ArgumentParser) -> None:
    text = "a transformers segmentation model, as a folder or Hub id (default: DETR with SAM 2.1)"
    parser.add_argument("--segmenter", metavar="MODEL", help=text)


def add_inpainter_arguments(parser: argparse.ArgumentParser) -> None:
    text = "for what no view saw: migan, an .onnx file with its interface, or a diffusers inpainting model"
    parser.add_argument("--inpainter", metavar="MODEL", help=text)
    parser.add_argument("--prompt", metavar="TEXT", help="what the --inpainter is to paint")


def check_inpainter(options: argparse.Namespace) -> None:
    if not options.inpainter:
        if options.prompt is not None:
            raise InputError("--prompt is for an --inpainter; without one, the other photos guide the fill.")
        return
    from ..pipeline.migan import check_migan, names_migan

    if names_migan(options.inpainter):
        if options.prompt is not None:
            raise InputError(f"--inpainter {options.inpainter} reads no text; leave --prompt out.")
        check_migan(options.inpainter, "--inpainter")


def load_handover(options: argparse.Namespace) -> dict[str, Any]:
    """The pipeline's arguments for --inpainter and --prompt."""
    if not options.inpainter:
        return {}
    import torch

    from ..pipeline.inpainter import dtype_for, load_inpainter
    from ..pipeline.migan import Migan, names_migan

    if names_migan(options.inpainter):
        return {"inpainter": Migan(options.inpainter, "--inpainter")}
    dtype = dtype_for(torch.device(options.device))
    other = load_inpainter(options.inpainter, "--inpainter", dtype=dtype, use_safetensors=True).to(options.device)
    other.set_progress_bar_config(disable=not sys.stderr.isatty(), leave=False)
    return {"inpainter": other, "prompt": options.prompt}


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            allowed = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {allowed}")
        return int(text)

    return number


def point(text: str, counts: Sequence[int] = (2,)) -> tuple[int, ...]:
    """Such as 120,340, also with brackets or spaces."""
    parts = re.split(r"\s*[,;x ]\s*", text.strip("()[] "))
    if len(parts) not in counts or not all(re.fullmatch(r"\d+(\.\d+)?", part) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a point; give pixels from the top left, as in 120,340")
    return tuple(int(float(part)) for part in parts)


def box(text: str) -> tuple[int, ...]:
    try:
        return point(text, (4,))
    except argparse.ArgumentTypeError:
        message = f"{text!r} is not a box; give its left, top, right and bottom in pixels, as in 120,340,400,720"
        raise argparse.ArgumentTypeError(message) from None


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


@contextmanager
def _importing() -> Iterator[None]:
    """diffusers makes millions of objects that stay. Searching them for garbage, now and at exit, takes seconds."""
    is_first = "diffusers" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


def load_pipeline(options: argparse.Namespace) -> "InConDiffInpaintPipeline":
    with _importing():
        from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline

    prepare_to_load(options)
    pipe = InConDiffInpaintPipeline.from_pretrained(options.checkpoint or bundled_checkpoint())
    pipe.set_progress_bar_config(disable=not sys.stderr.isatty(), leave=False)
    return pipe.to(options.device)


def load_matcher(options: argparse.Namespace) -> Any:
    from ..geometry.learned import TransformersMatcher

    return TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None


def check_classes(options: argparse.Namespace, names: Sequence[str] | None) -> None:
    """A mistyped class of the default model is refused before anything is loaded."""
    if names and not options.segmenter:
        resolve([name for name in split_names(names) if name not in JUDGED] or DEFAULT_CLASSES, DEFAULT_CLASSES)


def load_query(options: argparse.Namespace, names: Sequence[str], only_moving: bool = False) -> Query:
    prepare_to_load(options)
    query = Query(names, lambda: Segmenter(options.segmenter, options.device), only_moving)
    if query.caveat:
        warn(f"{query.caveat}; --segmenter takes another model")
    return query
