"""`incondiff inpaint --everywhere`: what is marked in the first photo goes from all of them."""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np

from ..base import InputError
from ..removal.everywhere import clear_all
from .files import Files
from .model import load_handover, load_matcher, load_pipeline, load_query, warn
from .outcome import Outputs, outputs_of, tell_outcome

_OTHER_FLAGS = "context", "extend", "keep", "protect", "only_moving", "ignore", "views"


def check_everywhere(options: argparse.Namespace) -> None:
    if len(options.photo) < 2:
        raise InputError("--everywhere needs several photos; the first is the one in which the thing is marked.")
    for flag in (flag for flag in _OTHER_FLAGS if getattr(options, flag)):
        raise InputError(f"--everywhere fills each photo from the others, and takes no --{flag.replace('_', '-')}.")


def cleared(
    options: argparse.Namespace, listed: Sequence[Files], hole: np.ndarray | None
) -> Iterator[tuple[Files, Outputs]]:
    """Yield the files of each photo, and what to write for each flag. `hole` is the first photo's mask."""
    import torch

    pipe = load_pipeline(options)
    results = clear_all(
        pipe,
        [files.photo for files in listed],
        hole,
        load_query(options, options.remove or ()),
        options.at + options.box,
        matcher=load_matcher(options),
        mask_grow=options.grow,
        ignore_strangers=not options.keep_strangers,
        num_inference_steps=options.steps,
        generator=torch.Generator().manual_seed(options.seed),
        return_layers=bool(options.layers),
        **load_handover(options),
    )
    for number, result, mask, photo, views in results:
        path = listed[number].photo
        if not mask.any():
            warn(f"{path}: found nothing to remove, so the photo is unchanged")
        tell_outcome(options, path, mask, result, [])
        yield listed[number], outputs_of(options, photo, mask, result, [listed[view].photo for view in views])
