"""Remove things from a video, by class or by masks."""

import argparse
import signal
import warnings

from ..base import InputError
from .model import add_model_arguments, add_segmenter_argument, check_classes, load_masker, load_pipeline, warn, whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, what = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("clip")
    what.add_argument("--remove", action="append", metavar="CLASSES", help="such as person,car, outdoor or indoor")
    what.add_argument("--masks", help="white is filled: a folder with one for each frame, a video, or one for all")
    add("-o", "--output", required=True, help="an MP4, MOV, MKV or WebM file")
    add_segmenter_argument(parser)
    add("--grow", type=whole(0), default=0, metavar="PIXELS", help="widen masks that are too tight")
    add("--force", action="store_true", help="replace an existing output")
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from ..video import Clip, VideoWarning, check_video_output, inpaint_video

    if options.segmenter and not options.remove:
        raise InputError("--segmenter is for --remove; with --masks nothing is segmented.")
    check_classes(options, options.remove)
    check_video_output(options.output, [options.clip, options.masks], options.force)
    clip = Clip(options.clip, progress=True)

    import torch

    pipe = load_pipeline(options)
    segmenter = load_masker(options, options.remove).segmenter if options.remove else None
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up after `kill` as after Ctrl-C.
    try:
        with warnings.catch_warnings(action="always", category=VideoWarning):
            warnings.showwarning = lambda message, *_: warn(str(message))
            inpaint_video(
                pipe,
                clip,
                options.output,
                masks=options.masks,
                remove=options.remove,
                segmenter=segmenter,
                mask_grow=options.grow,
                generator=torch.Generator().manual_seed(options.seed),
                force=options.force,
            )
    finally:
        signal.signal(signal.SIGTERM, handler)
