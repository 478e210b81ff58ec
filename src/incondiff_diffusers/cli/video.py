"""Remove things from a video, by class, by points or by masks."""

import argparse
import warnings
from fractions import Fraction
from functools import partial
from typing import Any

from ..base import InputError
from ..base.files import local
from ..base.warnings import VideoWarning
from ..images import read_photo
from ..images.review import NO_PLACE
from .model import add_model_arguments, add_segmenter_argument, check_classes, load_pipeline, load_query, point, whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, what = parser.add_argument, parser.add_mutually_exclusive_group()
    add("clip", help="a video, or a folder of frames")
    what.add_argument("--remove", action="append", metavar="CLASSES", help="such as person,car, outdoor or moving")
    what.add_argument("--masks", help="white is filled: a folder with one for each frame, a video, or one for all")
    points = dict[str, Any](type=partial(point, counts=(2, 3)), action="append", default=[], metavar="X,Y[,FRAME]")
    add("--at", **points, help="take out the thing at this pixel of the first frame, or of FRAME; may be repeated")
    add("--keep", **points, help="spare the thing there; may be repeated")
    add("--protect", metavar="MASKS", help="white comes back unchanged; in any form that --masks takes")
    add("--start", type=float, metavar="SECONDS", help="write from this time on; the whole clip serves as views")
    add("--end", type=float, metavar="SECONDS", help="write up to this time")
    add("--context", action="append", metavar="PHOTO", help="a clean photo of the place; may be repeated")
    add("-o", "--output", required=True, help="an MP4, MOV, MKV or WebM file, or FOLDER/ for PNG frames")
    add("--save-mask", metavar="FOLDER", help="also write the masks, to edit and pass back with --masks")
    add("--fps", type=Fraction, help="the frame rate of a folder of frames (default: 25)")
    add_segmenter_argument(parser)
    add("--grow", type=whole(0), default=0, metavar="PIXELS", help="widen masks that are too tight")
    add("--no-metadata", action="store_true", help="drop tags, chapters and subtitles, the location included")
    add("--force", action="store_true", help="replace an existing output")
    add_model_arguments(parser)
    parser.set_defaults(refuse=parser.error)


def run(options: argparse.Namespace) -> None:
    from ..video import FrameFolder, inpaint_video
    from ..video.finding import check_spots
    from ..video.run import open_clip

    if not (options.masks or options.remove or options.at):
        options.refuse("say what to fill, with --remove, --at or --masks")
    if options.masks and (options.segmenter or options.at or options.keep):
        raise InputError("--segmenter, --at and --keep are for --remove; with --masks nothing is segmented.")
    if options.fps is not None and not local(options.clip).is_dir():
        raise InputError("--fps is for a folder of frames; a video keeps its own timing.")
    check_classes(options, options.remove)
    source = options.clip if options.fps is None else FrameFolder(options.clip, options.fps, progress=True)
    inputs = [options.masks, options.protect, *(options.context or ())]
    times = options.start, options.end
    clip = open_clip(source, options.output, inputs, options.save_mask, options.force, progress=True, times=times)
    context = [read_photo(photo, "--context") for photo in options.context or ()]
    keep, at = check_spots(options.keep, "--keep", clip), check_spots(options.at, "--at", clip)

    pipe, query = load_pipeline(options), load_query(options, options.remove or ())
    import torch

    with warnings.catch_warnings(action="always", category=VideoWarning):
        result = inpaint_video(
            pipe,
            clip,
            options.output,
            masks=options.masks,
            remove=options.remove,
            segmenter=query.segmenter if query.classes or keep or at else None,
            protect=options.protect,
            start=options.start,
            end=options.end,
            context_image=context or None,
            keep=keep,
            at=at,
            save_mask=options.save_mask,
            mask_grow=options.grow,
            metadata=not options.no_metadata,
            generator=torch.Generator().manual_seed(options.seed),
            force=options.force,
        )
    if result.places:
        print(f"{options.clip}: check these places at 100% (left,top,right,bottom):")
        print(*(f"  {number}. {place}" for number, place in enumerate(result.places, 1)), sep="\n")
    elif result.frames_filled:
        print(f"{options.clip}: {NO_PLACE}.")
