"""Remove things from photos, by name or with a mask."""

import argparse
import shlex
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..images import Photo, grow_mask, read_mask, read_photo, save_photos
from ..removal.choice import Album
from ..removal.signature import signed
from .files import Files, list_files
from .model import add_model_arguments, add_segmenter_argument, check_classes, load_masker, load_pipeline, warn, whole

_KEPT_SKETCHES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, classes = parser.add_argument, dict[str, Any](action="append", metavar="CLASSES")
    add("photo", type=Path, nargs="+", help="several photos serve each other as context")
    add("--remove", **classes, help="what to take out, such as person,car, or the preset outdoor or indoor")
    add("--mask", type=Path, help="white is filled; a file, or a folder with a PNG named after each photo")
    add("--ignore", **classes, help="with --mask, what not to bring in from the context")
    add("--only-moving", action="store_true", help="keep what the context shows in the same place, such as parked cars")
    add("--context", type=Path, action="append", default=[], help="a photo of the place, or a folder; may be repeated")
    add("--context-mask", action="append", default=[], help="what to ignore in each --context, in order; - for nothing")
    add("--views", type=whole(1), default=3, metavar="N", help="views to choose from folders and other photos (3)")
    add("-o", "--output", required=True, help="a PNG, TIFF, WebP, JPEG or HEIC file, or a folder")
    add("--save-mask", metavar="FILE", help="also write the mask, to edit and pass back with --mask")
    add("--coverage", metavar="FILE", help="also write a map: white was seen in a photo, black was invented")
    add("--grow", type=int, default=0, metavar="PIXELS", help="widen masks that are too tight")
    add_segmenter_argument(parser)
    add("--matcher", help="a transformers keypoint-matching model, as a folder or Hub id")
    add("--steps", type=int, help="sampling steps (default: the checkpoint's)")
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
    context = [(path.expanduser(), mask) for path, mask in zip(options.context, masks, strict=True)]
    if any(path.is_dir() and mask for path, mask in context):
        raise InputError("A --context folder takes no --context-mask; give - for it, or name its photos one by one.")
    named = [(path, mask) for path, mask in context if not path.is_dir()]
    others = [path for pair in named for path in pair if path]
    listed = list_files(options, others)

    # Bad files are refused before torch is loaded. Only the first photo is held, so memory does not grow with the rest.
    first = [_read(listed[0].photo, listed[0].mask)]
    for files in listed[1:]:
        _read(files.photo, files.mask)
    views = [_read(path, mask, "context_image", "context_mask") for path, mask in named]
    sources = [path for path, _ in context if path.is_dir()] + [files.photo for files in listed if len(listed) > 1]
    skip = [path for files in listed for path in (files.mask, *files.outputs.values()) if path] + others
    keep = _KEPT_SKETCHES if len(listed) > 1 or options.only_moving else 0
    album = Album(sources, skip, keep, warn) if sources else None

    remover = _Remover(options, views, album, listed)
    for files in listed:
        outputs = remover.fill(first.pop() if first else _read(files.photo, files.mask))
        for path in files.outputs.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        save_photos({path: signed(outputs[flag]) for flag, path in files.outputs.items()}, force=options.force)
    if options.save_mask and options.remove:
        again = shlex.join(["--mask", options.save_mask, "--ignore", ",".join(options.remove)])
        print(f"To use the mask after editing it, replace --remove with: {again}")


def _check_flags(options: argparse.Namespace) -> None:
    if not options.mask and not options.remove:
        options.refuse("say what to fill, with --remove or --mask")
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
    check_classes(options, options.remove or options.ignore)


def _read(path: Path, mask: Path | None, name: str = "image", mask_name: str = "mask_image") -> _Input:
    photo = read_photo(path, name)
    return _Input(path, photo, None if mask is None else read_mask(mask, photo.size, mask_name))


class _Remover:
    """The models and the views, which all photos share."""

    def __init__(
        self, options: argparse.Namespace, named: list[_Input], album: Album | None, listed: list[Files]
    ) -> None:
        from ..geometry.learned import TransformersMatcher

        self.options, self.named, self.album = options, named, album
        self.masks = {files.photo: files.mask for files in listed}
        self.pipe = load_pipeline(options)
        if options.coverage and self.pipe.transformer.kind is None:
            raise InputError("--coverage needs a guided checkpoint, such as the bundled one.")
        self.matcher = TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None
        names = options.remove or options.ignore
        self.masker = load_masker(options, names, options.only_moving) if names else None

    def fill(self, picture: _Input) -> dict[str, Photo]:
        """What to write for each flag."""
        import torch

        from ..pipeline.inpaint import UnmatchedContextWarning

        options, (path, photo, _) = self.options, picture
        hole = self._hole(picture)
        views = self._views(picture, hole)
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
                context_mask=[self._ignored(view, photo, hole) for view in views],
                mask_grow=options.grow,
                matcher=self.matcher,
                num_inference_steps=options.steps,
                generator=torch.Generator().manual_seed(options.seed),
                output_type="photo",
            )
        for view, used in zip(views, result.context_used[0], strict=True):
            if not used:
                warn(f"{view.path} does not match {path} and was left out")
        outputs = {"--output": result.images[0], "--save-mask": read_photo(hole)}
        if options.coverage:
            outputs["--coverage"] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
        guessed = 1 - result.coverage[0][hole].mean() if options.remove and result.coverage and hole.any() else 0
        if guessed > 0.5 and any(result.context_used[0]):
            helps = self.masker and not options.only_moving and self.masker.classes != ["person"]
            hint = " --only-moving keeps things that stand still, such as parked cars." if helps else ""
            print(f"{path}: no view saw behind {guessed:.0%} of what was removed, so that was invented.{hint}")
        return outputs

    def _hole(self, picture: _Input) -> np.ndarray:
        path, photo, hole = picture
        if hole is not None:
            if not hole.any():
                warn(f"{self.masks[path]} marks nothing, so the photo is unchanged; paint the region to fill white")
            return hole
        assert self.masker
        hole = self.masker.everything(photo.rgb)
        if self.masker.only_moving:
            hole = self.masker.hole(photo.rgb, [view.photo.rgb for view in self._views(picture, hole)])
        if not hole.any():
            warn(f"{path}: found no {self.masker.sought}, so the photo is unchanged")
        return hole

    def _views(self, picture: _Input, hole: np.ndarray) -> list[_Input]:
        """Those that were named, then those that see the hole best. One of the photos comes with its own mask."""
        named = [view for view in self.named if len(self.masks) == 1 or not view.path.samefile(picture.path)]
        chosen = self.album.choose(picture.photo.rgb, hole, self.options.views, picture.path) if self.album else []
        return named + [_read(path, self.masks.get(path), "context_image") for path in chosen]

    def _ignored(self, view: _Input, photo: Photo, hole: np.ndarray) -> np.ndarray | None:
        if self.masker is None:
            return view.mask
        found = self.masker.ignored(view.photo.rgb, photo.rgb, hole)
        return found if view.mask is None else found | view.mask
