"""The work of `incondiff inpaint` on each photo."""

import argparse
import warnings
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base import InputError
from ..detection.objects import Found, paint
from ..geometry.view import WORKING_PIXELS
from ..images import Photo, grow_mask, read_mask, read_photo
from ..pipeline.aligning import Alignment
from ..pipeline.request import read_view
from ..removal.choice import Album
from ..removal.motion import without_standing
from .files import Files
from .model import (
    load_handover,
    load_masker,
    load_pipeline,
    warn,
)

_KEPT_VIEWS = 4


class Input(NamedTuple):
    path: Path
    photo: Photo
    mask: np.ndarray | None


def read_input(path: Path, mask: Path | None, name: str = "image", mask_name: str = "mask_image") -> Input:
    photo = read_photo(path, name)
    return Input(path, photo, None if mask is None else read_mask(mask, photo.size, mask_name))


class Remover:
    """The models and the views, which all photos share."""

    def __init__(
        self, options: argparse.Namespace, named: list[Input], album: Album | None, listed: list[Files]
    ) -> None:
        self.options, self.named, self.album = options, named, album
        self._read_view = lru_cache(_KEPT_VIEWS)(partial(read_input, name="context_image"))
        self.masks = {files.photo: files.mask for files in listed}
        self._pointed: list[Found] = []
        self._settled: dict[Path, np.ndarray] = {}
        self._early: tuple[np.ndarray, list[Input], Alignment] | None = None

    def align_early(self, picture: Input) -> None:
        """Only a given mask, the bundled weights and the built-in matching need nothing that is being loaded."""
        options, alignment = self.options, Alignment()
        if picture.mask is not None and picture.mask.any() and not (options.checkpoint or options.matcher):
            hole, views = self._hole(picture, alignment)
            context = [read_view(view.photo, view.mask, picture.photo, options.grow) for view in views]
            alignment.of(picture.photo.rgb, grow_mask(hole, options.grow), context, WORKING_PIXELS)
            self._early = hole, views, alignment

    def load(self) -> None:
        from ..geometry.learned import TransformersMatcher

        options = self.options
        self.pipe = load_pipeline(options)
        self.handover = load_handover(options)
        if options.coverage and self.pipe.transformer.kind is None:
            raise InputError("--coverage needs a guided checkpoint, such as the bundled one.")
        self.matcher = TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None
        names = options.remove or options.ignore
        self.masker = load_masker(options, names or (), options.only_moving) if names or options.at else None

    def settle_masks(self, pictures: Iterable[Input]) -> None:
        """Find every photo's mask first. Each is then aligned, and serves as a view, as with `--mask`."""
        self._settled = {own.path: np.packbits(self._hole(own, Alignment())[0], 1) for own in pictures}

    def _with_settled_mask(self, picture: Input) -> Input:
        if (packed := self._settled.get(picture.path)) is None:
            return picture
        return picture._replace(mask=np.unpackbits(packed, 1, picture.photo.size[0]).view(bool))

    def fill(self, picture: Input) -> dict[str, Photo]:
        """What to write for each flag."""
        import torch

        from ..pipeline.inpaint import UnmatchedContextWarning

        options, (path, photo, _) = self.options, picture
        if self._early:
            (hole, views, alignment), self._early = self._early, None
        else:
            hole, views = self._hole(self._with_settled_mask(picture), alignment := Alignment())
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

    def _hole(self, picture: Input, alignment: Alignment) -> tuple[np.ndarray, list[Input]]:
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

    def _views(self, picture: Input, hole: np.ndarray) -> list[Input]:
        """Those that were named, then those that see the hole best. One of the photos comes with its own mask."""
        named = [view for view in self.named if len(self.masks) == 1 or not view.path.samefile(picture.path)]
        chosen = self.album.choose(picture.photo.rgb, hole, self.options.views, picture.path) if self.album else []
        views = named + [self._with_settled_mask(self._read_view(path, self.masks.get(path))) for path in chosen]
        masked = without_standing(picture.photo.rgb, self._pointed, [(view.photo.rgb, view.mask) for view in views])
        return [view._replace(mask=mask) for view, (_, mask) in zip(views, masked, strict=True)]

    def _ignored(self, view: Input, hole: np.ndarray) -> np.ndarray | None:
        if self.masker is None or self.options.keep_strangers:
            return view.mask
        return self.masker.ignored(self.pipe, (view.photo.rgb, view.mask), hole)
