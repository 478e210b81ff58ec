"""Fill the masked part of a photo."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np

from ..images import InputError, check_output, read_photo, save_photos
from ..pipeline.request import Requests
from .model import add_model_arguments, load_pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photo", type=Path)
    add("--mask", type=Path, required=True, help="white is filled")
    add("--context", type=Path, action="append", default=[], help="another photo of the place; may be repeated")
    add("--context-mask", action="append", default=[], help="what to ignore in each --context, in order; - for nothing")
    add("-o", "--output", type=Path, required=True, help="a PNG, TIFF, WebP, JPEG or HEIC file")
    add("--coverage", type=Path, help="also write a map: white was seen in a photo, black was invented")
    add("--grow", type=int, default=0, metavar="PIXELS", help="widen masks that are too tight")
    add("--matcher", help="a transformers keypoint-matching model, as a folder or Hub id")
    add("--steps", type=int, help="sampling steps (default: the checkpoint's)")
    add("--force", action="store_true", help="replace existing files")
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    ignored = [None if name == "-" else Path(name) for name in options.context_mask]
    inputs = [options.photo, options.mask, *options.context, *filter(None, ignored)]
    for path in filter(None, (options.output, options.coverage)):
        check_output(path, inputs=inputs, force=options.force)
    if options.coverage and options.coverage.expanduser().resolve() == options.output.expanduser().resolve():
        raise InputError("--coverage and --output name the same file.")
    if ignored and len(ignored) != len(options.context):
        raise InputError("Give one --context-mask for each --context, in the same order; - stands for none.")
    pictures = options.photo, options.mask, options.context, ignored
    if not Requests(*pictures, options.grow)[0].hole.any():  # This also refuses a bad file before torch is loaded.
        _warn(f"{options.mask} marks nothing, so the photo is unchanged; paint the region to fill white")

    import torch

    from ..geometry.learned import TransformersMatcher
    from ..pipeline.inpaint import UnmatchedContextWarning

    pipe = load_pipeline(options)
    if options.coverage and not pipe.transformer.config.guide_width:
        raise InputError("--coverage needs a guided checkpoint, such as the bundled one.")
    with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
        result = pipe(
            *pictures[:3],
            context_mask=ignored,
            mask_grow=options.grow,
            matcher=TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None,
            num_inference_steps=options.steps,
            generator=torch.Generator().manual_seed(options.seed),
            output_type="photo",
        )
    for path, used in zip(options.context, result.context_used[0], strict=True):
        if not used:
            _warn(f"{path} does not match {options.photo} and was left out")
    outputs = {options.output: result.images[0]}
    if options.coverage:
        outputs[options.coverage] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
    save_photos(outputs, force=options.force)


def _warn(message: str) -> None:
    print(f"incondiff: warning: {message}", file=sys.stderr)
