"""Remove things from photos, by name or with a mask."""

import argparse
import shlex
import warnings
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..base.files import local
from ..detection.objects import Found, paint
from ..images import Photo, check_format, grow_mask, read_mask, read_photo, save_photos
from ..pipeline.aligning import Alignment
from ..pipeline.request import read_view
from ..removal.choice import Album
from ..removal.masks import check_points
from ..removal.motion import without_standing
from ..removal.signature import signed
from .files import Files, list_files
from .model import (
    add_inpainter_arguments,
    add_model_arguments,
    add_segmenter_argument,
    check_classes,
    check_inpainter,
    load_handover,
    load_masker,
    load_pipeline,
    point,
    warn,
    whole,
)

_KEPT_SKETCHES, _KEPT_VIEWS = 64, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, classes = parser.add_argument, dict[str, Any](action="append", metavar="CLASSES")
    add("photo", type=Path, nargs="+", help="several photos serve each other as context")
    add("--remove", **classes, help="what to take out, such as person,car, or the preset outdoor or indoor")
    points = dict[str, Any](type=point, action="append", default=[], metavar="X,Y")
    add("--at", **points, help="take out the thing at this pixel, whatever it is; may be repeated")
    add("--keep", **points, help="spare the thing at this pixel; may be repeated")
    add("--mask", type=Path, help="white is filled; a file, or a folder with one named after each photo")
    add("--ignore", **classes, help="with --mask, what not to bring in from the context")
    add("--only-moving", action="store_true", help="keep what the context shows in the same place, such as parked cars")
    add("--keep-strangers", action="store_true", help="bring in people and vehicles that stand only in the context")
    add("--context", type=Path, action="append", default=[], help="a photo of the place, or a folder; may be repeated")
    add("--context-mask", action="append", default=[], help="what to ignore in each --context, in order; - for nothing")
    add(
        "--views",
        type=whole(1),
        metavar="N",
        help="views to choose from folders (default: 3, or more for several holes)",
    )
    add("-o", "--output", required=True, help="a PNG, TIFF, WebP, JPEG or HEIC file, or a folder")
    add("--save-mask", metavar="FILE", help="also write the mask, to edit and pass back with --mask")
    add("--coverage", metavar="FILE", help="also write a map: white was seen in a photo, black was invented")
    add("--grow", type=int, default=0, metavar="PIXELS", help="widen masks that are too tight")
    add_segmenter_argument(parser)
    add_inpainter_arguments(parser)
    add("--matcher", help="a transformers keypoint-matching model, as a folder or Hub id")
    add("--steps", type=int, help="sampling steps (default: the checkpoint's)")
    add("--no-metadata", action="store_true", help="drop all but colour: location, dates, camera, copyright")
    add("--force", action="store_true", help="replace existing files")
    add_model_arguments(parser)
    parser.set_defaults(refuse=parser.error)


class _Input(NamedTuple):
    path: Path
    photo: Photo
    mask: np.ndarray | None


def run(options: argparse.Namespace) -> None:
    _check_flags(options)
    masks = [None if name == "-" else Path(name) for name in options.context_mask] or [None] * len(options.context)
    context = [(local(path), mask) for path, mask in zip(options.context, masks, strict=True)]
    if any(path.is_dir() and mask for path, mask in context):
        raise InputError("A --context folder takes no --context-mask; give - for it, or name its photos one by one.")
    named = [(path, mask) for path, mask in context if not path.is_dir()]
    others = [path for pair in named for path in pair if path]
    listed = list_files(options, others)

    # Bad files are refused before torch is loaded. Only the first photo is held, so memory does not grow with the rest.
    first = [_checked(listed[0], options)]
    for files in listed[1:]:
        _checked(files, options)
    for flag, points in {"--at": options.at, "--keep": options.keep}.items():
        check_points(points, flag, first[0].photo.colour.shape)
    views = [_read(path, mask, "context_image", "context_mask") for path, mask in named]
    sources = [path for path, _ in context if path.is_dir()] + [files.photo for files in listed if len(listed) > 1]
    skip = [path for files in listed for path in (files.mask, *files.outputs.values()) if path] + others
    keep = _KEPT_SKETCHES if len(listed) > 1 or not options.mask else 0
    album = Album(sources, skip, keep, warn) if sources else None

    remover = _Remover(options, views, album, listed)
    if options.save_mask and not options.mask:  # So that the masks, passed back, give the same pixels.
        remover.settle_masks(first[0] if files is listed[0] else _read(files.photo, None) for files in listed)
    for files in listed:
        outputs = remover.fill(first.pop() if first else _read(files.photo, files.mask))
        for path in files.outputs.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        save_photos(
            {path: _labelled(outputs[flag], options) for flag, path in files.outputs.items()}, force=options.force
        )
    if options.save_mask and options.remove:
        again = shlex.join(["--mask", options.save_mask, "--ignore", ",".join(options.remove)])
        print(f"To use the mask after editing it, replace --remove with: {again}")


def _check_flags(options: argparse.Namespace) -> None:
    if not (options.mask or options.remove or options.at):
        options.refuse("say what to fill, with --remove, --at or --mask")
    if (options.at or options.keep) and options.mask:
        raise InputError("--at and --keep choose among what is found, so they take no --mask.")
    if (options.at or options.keep) and len(options.photo) > 1:
        raise InputError("--at and --keep are points of one photo; give the others with --context.")
    if options.keep_strangers and options.ignore:
        raise InputError("--keep-strangers brings in what --ignore keeps out; choose one.")
    if options.remove and (options.mask or options.ignore):
        raise InputError(
            "--remove makes the mask and ignores its classes in the context, so it takes no --mask or --ignore. "
            f"For a mask of your own, replace it with --mask FILE --ignore {shlex.quote(','.join(options.remove))}"
        )
    if (options.segmenter or options.only_moving) and not (options.remove or options.ignore):
        raise InputError("--segmenter and --only-moving need classes: add --remove, or --ignore beside --mask.")
    if options.only_moving and not options.context and len(options.photo) == 1:
        raise InputError("--only-moving needs a --context, to see what moved.")
    if options.context_mask and len(options.context_mask) != len(options.context):
        raise InputError("Give one --context-mask for each --context, in the same order; - stands for none.")
    grow_mask(np.zeros((1, 1), bool), options.grow)
    check_inpainter(options)
    check_classes(options, options.remove or options.ignore)


def _read(path: Path, mask: Path | None, name: str = "image", mask_name: str = "mask_image") -> _Input:
    photo = read_photo(path, name)
    return _Input(path, photo, None if mask is None else read_mask(mask, photo.size, mask_name))


def _checked(files: Files, options: argparse.Namespace) -> _Input:
    picture = _read(files.photo, files.mask)
    check_format(_labelled(picture.photo, options), files.outputs["--output"])
    return picture


def _labelled(photo: Photo, options: argparse.Namespace) -> Photo:
    return photo.without_metadata() if options.no_metadata else signed(photo)


class _Remover:
    """The models and the views, which all photos share."""

    def __init__(
        self, options: argparse.Namespace, named: list[_Input], album: Album | None, listed: list[Files]
    ) -> None:
        from ..geometry.learned import TransformersMatcher

        self.options, self.named, self.album = options, named, album
        self._read_view = lru_cache(_KEPT_VIEWS)(partial(_read, name="context_image"))
        self.masks = {files.photo: files.mask for files in listed}
        self._pointed: list[Found] = []
        self._settled: dict[Path, np.ndarray] = {}
        self.pipe = load_pipeline(options)
        self.handover = load_handover(options)
        if options.coverage and self.pipe.transformer.kind is None:
            raise InputError("--coverage needs a guided checkpoint, such as the bundled one.")
        self.matcher = TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None
        names = options.remove or options.ignore
        self.masker = load_masker(options, names or (), options.only_moving) if names or options.at else None

    def settle_masks(self, pictures: Iterable[_Input]) -> None:
        """Find every photo's mask first. Each is then aligned, and serves as a view, as with `--mask`."""
        self._settled = {own.path: np.packbits(self._hole(own, Alignment())[0], 1) for own in pictures}

    def _with_settled_mask(self, picture: _Input) -> _Input:
        if (packed := self._settled.get(picture.path)) is None:
            return picture
        return picture._replace(mask=np.unpackbits(packed, 1, picture.photo.size[0]).view(bool))

    def fill(self, picture: _Input) -> dict[str, Photo]:
        """What to write for each flag."""
        import torch

        from ..pipeline.inpaint import UnmatchedContextWarning

        options, (path, photo, _) = self.options, picture
        alignment = Alignment()
        hole, views = self._hole(self._with_settled_mask(picture), alignment)
        chosen = [str(view.path) for view in views if all(view is not named for named in self.named)]
        if chosen:
            print(f"{path}: chose {', '.join(chosen)}", flush=True)
        elif self.album and hole.any():
            warn(f"found no other photo that sees the hole in {path}; copies of it and earlier results do not count")

        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            result = self.pipe(
                photo,
                hole,
                [view.photo for view in views],
                context_mask=[self._ignored(view, hole) for view in views],
                ignore_strangers=not options.keep_strangers and (self.masker.lookout if self.masker else True),
                mask_grow=options.grow,
                matcher=self.matcher,
                alignment=alignment,
                num_inference_steps=options.steps,
                generator=torch.Generator().manual_seed(options.seed),
                output_type="photo",
                **self.handover,
            )
        for view, report in zip(views, result.context_reports[0], strict=True):
            if report.left_out:
                warn(f"{view.path} {report.left_out} {path} and was left out")
        outputs = {"--output": result.images[0], "--save-mask": read_photo(hole)}
        if options.coverage:
            outputs["--coverage"] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
        if result.coverage and hole.any():
            guessed = 1 - result.coverage[0][hole].mean()
            helps = guessed > 0.5 and options.remove and any(result.context_used[0]) and not options.only_moving
            hint = " --only-moving keeps things that stand still, such as parked cars."
            helps = helps and self.masker and self.masker.classes != ["person"]
            print(f"{path}: {guessed:.0%} of the fill was invented, as no view saw it.{hint * bool(helps)}", flush=True)
        return outputs

    def _hole(self, picture: _Input, alignment: Alignment) -> tuple[np.ndarray, list[_Input]]:
        path, photo, hole = picture
        if hole is not None:
            if not hole.any() and self.masks[path]:
                warn(f"{self.masks[path]} marks nothing, so the photo is unchanged; paint the region to fill white")
            return hole, self._views(picture, hole)
        assert self.masker
        selection = self.masker.select(photo.rgb, self.options.keep, self.options.at)
        self._pointed = selection.pointed
        views = self._views(picture, paint([*selection.named, *selection.pointed], photo.rgb.shape))
        hole = self.masker.hole(
            photo.rgb, [read_view(view.photo, view.mask, photo) for view in views], selection, alignment
        )
        if not hole.any():
            warn(f"{path}: found no {self.masker.sought}, so the photo is unchanged")
        return hole, views

    def _views(self, picture: _Input, hole: np.ndarray) -> list[_Input]:
        """Those that were named, then those that see the hole best. One of the photos comes with its own mask."""
        named = [view for view in self.named if len(self.masks) == 1 or not view.path.samefile(picture.path)]
        chosen = self.album.choose(picture.photo.rgb, hole, self.options.views, picture.path) if self.album else []
        views = named + [self._with_settled_mask(self._read_view(path, self.masks.get(path))) for path in chosen]
        masked = without_standing(picture.photo.rgb, self._pointed, [(view.photo.rgb, view.mask) for view in views])
        return [view._replace(mask=mask) for view, (_, mask) in zip(views, masked, strict=True)]

    def _ignored(self, view: _Input, hole: np.ndarray) -> np.ndarray | None:
        if self.masker is None or self.options.keep_strangers:
            return view.mask
        return self.masker.ignored(self.pipe, (view.photo.rgb, view.mask), hole)
