"""The work of `incondiff inpaint` on each photo."""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..base.warnings import UnextendedWarning, UnmatchedContextWarning
from ..images import Photo, grow_mask, read_mask, read_photo
from ..images.border import Border, Extend
from ..pipeline.extent import border_for
from ..pipeline.image_processor import read_view
from ..removal.choice import Album
from ..removal.masks import Masks, mask
from ..removal.remove import fill
from ..removal.things import Things, find
from ..scene import Alignment, Scene
from ..scene.scene import Context
from ..scene.selection import MOST_VIEWS
from .files import Files
from .model import load_handover, load_pipeline, load_query, warn

_MUCH = 0.3
"""The share of a fill from which the command says how less of it could be invented."""
_SOUGHT = 4
"""For --extend auto, views are chosen for a border of the photo's sides over this. A wider one leaves less to match."""


class Input(NamedTuple):
    path: Path
    photo: Photo
    mask: np.ndarray | None


def read_input(path: Path, mask: Path | None, name: str = "image", mask_name: str = "mask_image") -> Input:
    photo = read_photo(path, name)
    return Input(path, photo, None if mask is None else read_mask(mask, photo.size, mask_name))


def protected(options: argparse.Namespace, photo: Photo) -> np.ndarray | None:
    return read_mask(options.protect, photo.size, "--protect") if options.protect else None


def planned_border(extend: Extend, photo: Photo) -> Border:
    """The border for which views are chosen. That of "auto" is only known once they are."""
    if extend == "auto":
        return Border(*(side // _SOUGHT for side in 2 * photo.size))
    return border_for(extend, photo, np.zeros(photo.size[::-1], bool), [])


class _Plan(NamedTuple):
    views: list[Input]
    masks: Masks
    things: Things = Things([], [], [])


class Remover:
    """The models and the views, which all photos share."""

    def __init__(
        self, options: argparse.Namespace, named: list[Input], album: Album | None, listed: list[Files]
    ) -> None:
        self.options, self.named, self.album, self.alignment = options, named, album, Alignment()
        self._read_view = lru_cache(MOST_VIEWS)(partial(read_input, name="context_image"))
        self.masks = {files.photo: files.mask for files in listed}
        self._settled: dict[Path, np.ndarray] = {}
        self._plans: dict[Path, _Plan] = {}
        self.matcher: Any = None

    def align_early(self, picture: Input) -> None:
        """Only a given mask, the bundled weights and the built-in matching need nothing that is being loaded."""
        options = self.options
        is_plain = options.extend is None and not (options.checkpoint or options.matcher)
        if picture.mask is not None and picture.mask.any() and is_plain:
            views, masks, _ = self._plans[picture.path] = self._plan(picture)
            self._scene(picture, views, options.grow).guide(masks.spare(grow_mask(masks.hole, options.grow)))

    def load(self) -> None:
        from ..geometry.learned import TransformersMatcher

        options = self.options
        self.pipe = load_pipeline(options)
        self.handover = load_handover(options)
        if options.coverage and not self.pipe.transformer.is_guided:
            raise InputError("--coverage needs a guided checkpoint, such as the bundled one.")
        self.matcher = TransformersMatcher.from_pretrained(options.matcher) if options.matcher else None
        self.query = load_query(options, options.remove or options.ignore or (), options.only_moving)

    def look_ahead(self, pictures: Iterable[Input]) -> None:
        """Search every photo first, so that none is searched again where it serves as a view.

        Masks that are saved are finished too, and all that follows goes as with `--mask`, to give the same pixels.
        """
        settled = {}
        for picture in pictures:
            self.query.named(self.alignment.frame(picture.photo.rgb))
            if self.options.save_mask:
                plan = self._plan(picture)
                settled[picture.path] = np.packbits(plan.masks.hole, 1)
                if self.options.keep or self.options.at:  # No mask says this much.
                    self._plans[picture.path] = plan
        if self.options.save_mask:
            self.alignment, self._settled = Alignment(), settled

    def fill(self, picture: Input) -> dict[str, Photo]:
        """What to write for each flag."""
        import torch

        options, (path, photo, _) = self.options, picture
        views, masks, things = self._plans.get(path) or self._plan(self._with_settled_mask(picture))
        views = views + self._views_beyond(picture, views)
        chosen = [str(view.path) for view in views if all(view is not named for named in self.named)]
        if chosen:
            print(f"{path}: chose {', '.join(chosen)}", flush=True)
        elif self.album and (masks.hole.any() or options.extend is not None):
            place = "the hole in" if masks.hole.any() else "beyond"
            warn(f"found no other photo that sees {place} {path}; copies of it and earlier results do not count")

        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            warnings.simplefilter("ignore", UnextendedWarning)
            result, _ = fill(
                self.pipe,
                photo,
                self._context(picture, views),
                masks,
                self.query,
                things.banned,
                ignore_strangers=not options.keep_strangers,
                extend=Border() if options.extend == "auto" and not views else options.extend,
                mask_grow=options.grow,
                matcher=self.matcher,
                alignment=self.alignment,
                num_inference_steps=options.steps,
                generator=torch.Generator().manual_seed(options.seed),
                output_type="photo",
                **self.handover,
            )
        for view, report in zip(views, result.context_reports[0], strict=True):
            if report.left_out:
                warn(f"{view.path} {report.left_out} {path} and was left out")
        outputs = {"--output": result.images[0], "--save-mask": read_photo(masks.hole)}
        if options.coverage:
            outputs["--coverage"] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
        border = result.borders[0] if result.borders else Border()
        if any(border):
            size = "x".join(map(str, result.images[0].size))
            print(f"{path}: extended by {','.join(map(str, border))} to {size}", flush=True)
        elif options.extend not in (None, Border()):
            cause = "no view saw a whole strip beyond it" if options.extend == "auto" else "it has that shape already"
            warn(f"{path} was not extended: {cause}")
        if result.coverage and (filled := border.padded(masks.hole, True)).any():
            invented = 1 - result.coverage[0][filled].mean()
            advice = self._advice(any(result.context_used[0])) if invented > _MUCH else []
            print(" ".join([f"{path}: {invented:.0%} of the fill was invented.", *advice]), flush=True)
        return outputs

    def _advice(self, has_views: bool) -> Iterator[str]:
        yield "That is much, so check it at 100%."
        if self.album and self.album.passed_over:
            yield f"{self.album.passed_over} more photos show the place; a higher --views uses them."
        else:
            yield "A photo that shows the place clear would help; add it with --context."
        if has_views and self.options.remove and set(self.query.classes) - {"person"} and not self.options.only_moving:
            yield "--only-moving keeps things that stand still, such as parked cars."
        if not self.options.inpainter:
            yield "--inpainter has another model paint the rest."

    def _with_settled_mask(self, picture: Input) -> Input:
        if (packed := self._settled.get(picture.path)) is None:
            return picture
        return picture._replace(mask=np.unpackbits(packed, 1, picture.photo.size[0]).view(bool))

    def _plan(self, picture: Input) -> _Plan:
        options, (path, photo, hole) = self.options, picture
        outcome = "the photo is unchanged" if options.extend is None else "nothing is removed"
        if hole is None and not (options.remove or options.at):
            hole = np.zeros(photo.size[::-1], bool)
        if hole is not None:
            if not hole.any() and self.masks[path]:
                warn(f"{self.masks[path]} marks nothing, so {outcome}; paint the region to fill white")
            return _Plan(self._views(picture, hole), Masks(hole, None, protected(options, photo)))
        views = self._views(
            picture, self.query.outlines(self.alignment.frame(photo.rgb), options.at) | self.query.moving
        )
        things = find(scene := self._scene(picture, views), self.query, options.keep, options.at)
        if not things.taken:
            warn(f"{path}: found no {self.query.sought}, so {outcome}")
        return _Plan(views, mask(scene, things.taken, things.kept, protected(options, photo)), things)

    def _views(self, picture: Input, hole: np.ndarray) -> list[Input]:
        """Those that were named, then those that see the hole best. One of the photos comes with its own mask."""
        named = [view for view in self.named if len(self.masks) == 1 or not view.path.samefile(picture.path)]
        chosen = self.album.choose(picture.photo.rgb, hole, self.options.views, picture.path) if self.album else []
        return named + [self._read_view(path, self.masks.get(path)) for path in chosen]

    def _views_beyond(self, picture: Input, views: list[Input]) -> list[Input]:
        """Those, besides the `views`, that see the new border best."""
        if self.album is None or self.options.extend is None:
            return []
        border, photo = planned_border(self.options.extend, picture.photo), picture.photo
        if not any(border):
            return []
        hole = border.padded(np.zeros(photo.size[::-1], bool), True)
        chosen = self.album.choose(border.padded(photo.rgb), hole, self.options.views, picture.path)
        new = (path for path in chosen if not any(path.samefile(view.path) for view in views))
        return [self._read_view(path, self.masks.get(path)) for path in new]

    def _context(self, picture: Input, views: list[Input], grow: int = 0) -> Context:
        settled = (view if any(view is own for own in self.named) else self._with_settled_mask(view) for view in views)
        return [read_view(view.photo, view.mask, picture.photo, grow) for view in settled]

    def _scene(self, picture: Input, views: list[Input], grow: int = 0) -> Scene:
        return self.alignment.scene(picture.photo.rgb, self._context(picture, views, grow), matcher=self.matcher)
