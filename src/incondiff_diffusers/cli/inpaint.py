"""Remove things from photos, by name or with a mask, or widen their frame."""

import argparse
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..base import InputError
from ..base.files import local
from ..clips.footage import Footage, Still
from ..images import LayeredPhoto, Photo, check_format, grow_mask, save_photos
from ..images.border import read_extend
from ..images.canvas import check_border
from ..images.layer_files import check_layers_format
from ..images.signature import signed
from ..pipeline.album import Album, is_collection, own_footage
from ..pipeline.extent import planned_border
from ..removal.query import check_boxes, check_points
from ..scene.selection import MOST_VIEWS
from .everywhere import check_everywhere, cleared
from .files import Files, list_files
from .model import (
    add_inpainter_arguments,
    add_model_arguments,
    add_segmenter_argument,
    box,
    check_classes,
    check_inpainter,
    point,
    warn,
    whole,
)
from .outcome import Outputs
from .remover import Remover, protected
from .shots import Shot, read_shot

_KEPT_SKETCHES = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    classes = dict[str, Any](action="append", metavar="CLASSES")
    add("photo", type=Path, nargs="+", help="several photos serve each other as context")
    add(
        "--time",
        type=float,
        metavar="SECONDS",
        help="the photo is this frame of a clip; the rest is its context",
    )
    add("--remove", **classes, help="what to take out, such as person,car; moving; obstruction; or a preset")
    points = dict[str, Any](type=point, action="append", default=[], metavar="X,Y")
    add("--at", **points, help="take out the thing at this pixel, whatever it is; may be repeated")
    add("--box", type=box, action="append", default=[], metavar="L,T,R,B", help="take out the whole thing in this box")
    add("--everywhere", action="store_true", help="take what is marked in the first photo out of all the photos")
    add("--keep", **points, help="spare the thing at this pixel; may be repeated")
    add("--mask", type=Path, help="white is filled; a file, or a folder with one named after each photo")
    add("--extend", metavar="SIDES", help="widen the frame: LEFT,TOP,RIGHT,BOTTOM pixels, a ratio as in 16:9, or auto")
    add("--protect", type=Path, metavar="MASK", help="white comes back unchanged")
    add("--ignore", **classes, help="with --mask, what not to bring in from the context")
    add("--only-moving", action="store_true", help="keep what the context shows in the same place, such as parked cars")
    add("--keep-strangers", action="store_true", help="bring in people and vehicles that stand only in the context")
    add("--context", type=Path, action="append", default=[], help="a photo, a folder or a clip; may be repeated")
    add("--context-mask", action="append", default=[], help="what to ignore in each --context, in order; - for nothing")
    add(
        "--views",
        type=whole(1),
        metavar="N",
        help="views to choose from folders and clips (default: 3, or up to 6 for several holes)",
    )
    add("-o", "--output", required=True, help="a PNG, TIFF, WebP, JPEG or HEIC file, or a folder")
    add("--save-mask", metavar="FILE", help="also write the mask, to edit and pass back with --mask")
    add("--coverage", metavar="FILE", help="also write a map: white was seen in a photo, black was invented")
    add(
        "--layers",
        metavar="FILE",
        help="also write a PSD, PSB or TIFF file with the photo, the fill and the aligned views",
    )
    add("--review", metavar="FILE", help="also write a sheet of the doubtful places, before and after, at 100%%")
    add("--grow", type=int, default=0, metavar="PIXELS", help="widen masks that are too tight")
    add_segmenter_argument(parser)
    add_inpainter_arguments(parser)
    add("--matcher", help="a transformers keypoint-matching model, as a folder or Hub id")
    add("--steps", type=int, help="sampling steps (default: the checkpoint's)")
    add("--no-metadata", action="store_true", help="drop all but colour: location, dates, camera, copyright")
    add("--force", action="store_true", help="replace existing files")
    add_model_arguments(parser)
    parser.set_defaults(refuse=parser.error)


def run(options: argparse.Namespace) -> None:
    _check_flags(options)
    masks = [None if name == "-" else Path(name) for name in options.context_mask] or [None] * len(options.context)
    context = [(local(path), mask) for path, mask in zip(options.context, masks, strict=True)]
    if any(is_collection(path) and mask for path, mask in context):
        raise InputError("A --context clip or folder takes no --context-mask; give - for it, or name single photos.")
    named = [(path, mask) for path, mask in context if not is_collection(path)]
    others = [path for pair in named for path in pair if path] + [options.protect] * bool(options.protect)
    listed = list_files(options, others)
    options.still = _still(options)
    if options.everywhere:
        listed[1:] = [files._replace(mask=None) for files in listed[1:]]

    # Bad files are refused before torch is loaded. Only the first photo is held, so memory does not grow with the rest.
    first = _checked(listed[0], options)
    for files in listed[1:]:
        _checked(files, options)
    for flag, points in {"--at": options.at, "--keep": options.keep}.items():
        check_points(points, flag, first.frame.shape)
    options.box = check_boxes(options.box, "--box", first.frame.shape)
    if options.everywhere:
        for files, pictures in cleared(options, listed, first.mask):
            _save(pictures, files.outputs, options)
        return
    views = [read_shot(path, mask, "context_image", "context_mask") for path, mask in named]
    sources = [path for path, _ in context if is_collection(path)]
    sources += [files.photo for files in listed if len(listed) > 1]
    skip = [path for files in listed for path in (files.mask, *files.outputs.values()) if path] + others
    keep = _KEPT_SKETCHES if len(listed) > 1 or not options.mask else 0
    album = Album(sources, skip, keep, warn)

    remover = Remover(options, views, album, listed)
    remover.hold(first)
    del first
    _remove(remover, listed, options)
    if options.save_mask and options.remove:
        again = shlex.join(["--mask", options.save_mask, "--ignore", ",".join(options.remove)])
        print(f"To use the mask after editing it, replace --remove with: {again}")


def _still(options: argparse.Namespace) -> Still | None:
    """The frame that --time names."""
    if options.time is None:
        return None
    if len(options.photo) > 1:
        raise InputError("--time names a frame of one clip; give the other pictures with --context.")
    footage = Footage(options.photo[0])
    footage.around = options.time
    return footage.still_at(options.time, "--time")


def _remove(remover: Remover, listed: list[Files], options: argparse.Namespace) -> None:
    """Mark all photos, so that each can serve the others without what goes from it. Then fill and save them."""
    import torch  # noqa: F401 (SciPy looks into torch, so it must be whole before another thread runs)

    with ThreadPoolExecutor(1) as pool:  # Importing diffusers takes seconds, in which OpenCV can align.
        aligning = pool.submit(remover.align_early, listed[0].photo)
        remover.load()
        early = {listed[0].photo: aligning.result()}
    del aligning
    failed: list[Path] = []

    @contextmanager
    def going_on(path: Path) -> Iterator[None]:
        """Of several photos, one that fails is named, and the rest go on."""
        try:
            yield
        except InputError as error:
            if len(listed) == 1:
                raise
            warn(f"{path} was skipped: {error}")
            failed.append(path)

    marks = {}
    for path, _, _ in listed if remover.finds else []:
        with going_on(path):
            marks[path] = remover.mark(path)
    for path, _, outputs in [files for files in listed if files.photo not in failed]:
        with going_on(path):
            _save(remover.fill(path, marks, early.pop(path, None)), outputs, options)
    if failed:
        raise InputError(f"{len(failed)} of {len(listed)} photos failed: {', '.join(map(str, failed))}")


def _save(pictures: Outputs, paths: dict[str, Path], options: argparse.Namespace) -> None:
    """Write the picture of each output flag to its path."""
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    labelled: dict[Path, Photo | LayeredPhoto] = {}
    for flag, path in paths.items():
        picture = pictures[flag]
        if isinstance(picture, LayeredPhoto):
            labelled[path] = replace(picture, result=_labelled(picture.result, options))
        else:
            labelled[path] = _labelled(picture, options)
    save_photos(labelled, force=options.force)


def _check_flags(options: argparse.Namespace) -> None:
    has_spots = bool(options.at or options.box)
    if not (options.mask or options.remove or has_spots or options.extend is not None):
        options.refuse("say what to fill, with --remove, --at, --box or --mask, or widen the frame with --extend")
    if options.everywhere:
        check_everywhere(options)
    if options.extend is not None:
        options.extend = read_extend(options.extend, "--extend")
    is_alone = not options.context and len(options.photo) == 1 and options.time is None
    needs_views = options.extend == "auto" or options.only_moving
    is_alone = is_alone and not (needs_views and own_footage(options.photo[0], warn))
    if options.extend == "auto" and is_alone:
        raise InputError("--extend auto needs a --context, to see how far; or give the sides, as in 200,0,200,0.")
    if not (options.mask or options.remove or has_spots) and (options.keep or options.save_mask):
        raise InputError("--keep and --save-mask are about what is removed, so they need --remove, --at or --box.")
    if (has_spots or options.keep) and options.mask:
        raise InputError("--at, --box and --keep choose among what is found, so they take no --mask.")
    if (has_spots or options.keep) and len(options.photo) > 1 and not options.everywhere:
        raise InputError(
            "--at, --box and --keep are points of one photo; give the others with --context, or add --everywhere."
        )
    if options.keep_strangers and options.ignore:
        raise InputError("--keep-strangers brings in what --ignore keeps out; choose one.")
    if options.remove and (options.mask or options.ignore):
        raise InputError(
            "--remove makes the mask and ignores its classes in the context, so it takes no --mask or --ignore. "
            f"For a mask of your own, replace it with --mask FILE --ignore {shlex.quote(','.join(options.remove))}"
        )
    if (options.segmenter or options.only_moving) and not (options.remove or options.ignore):
        raise InputError("--segmenter and --only-moving need classes: add --remove, or --ignore beside --mask.")
    if options.only_moving and is_alone:
        raise InputError("--only-moving needs a --context, to see what moved.")
    if options.context_mask and len(options.context_mask) != len(options.context):
        raise InputError("Give one --context-mask for each --context, in the same order; - stands for none.")
    grow_mask(np.zeros((1, 1), bool), options.grow)
    check_inpainter(options)
    check_classes(options, options.remove or options.ignore)


def _checked(files: Files, options: argparse.Namespace) -> Shot:
    picture = read_shot(files.photo, files.mask, still=options.still)
    protected(options, picture.photo)
    photo = _labelled(picture.photo, options)
    size = photo.size
    if options.extend not in (None, "auto"):
        check_border(picture.photo, border := planned_border(options.extend, photo))
        size = border.around(photo.size)
    check_format(photo, files.outputs["--output"], size)
    if options.layers:
        check_layers_format(photo, files.outputs["--layers"], 2 + _most_views(options), size)
    return picture


def _most_views(options: argparse.Namespace) -> int:
    may_choose = not options.context or options.still or any(map(is_collection, options.context))
    return MOST_VIEWS if may_choose else min(len(options.context) + len(options.photo) - 1, MOST_VIEWS)


def _labelled(photo: Photo, options: argparse.Namespace) -> Photo:
    return photo.without_metadata() if options.no_metadata else signed(photo)
