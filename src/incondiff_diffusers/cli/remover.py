"""The work of `incondiff inpaint` on each photo: mark what is to go, then fill it."""

import argparse
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..base import InputError
from ..base.files import is_among
from ..base.warnings import UnextendedWarning, UnmatchedContextWarning
from ..clips.footage import Footage, Still
from ..detection.objects import Found
from ..images import Photo, read_mask
from ..images.border import Border, Extend
from ..pipeline.album import Album, Source, own_footage
from ..pipeline.extent import planned_border
from ..removal.masks import Masks, mask
from ..removal.planning import plan_removal
from ..removal.things import find
from ..scene import Scene
from ..scene.selection import MOST_VIEWS
from .files import Files
from .model import load_handover, load_matcher, load_pipeline, load_query, warn
from .outcome import Outputs, advice_for, outputs_of, tell_outcome
from .shots import Shot, read_shot


def protected(options: argparse.Namespace, photo: Photo) -> np.ndarray | None:
    return read_mask(options.protect, photo.size, "--protect") if options.protect else None


class Marks(NamedTuple):
    """What was found in a photo. The masks are packed into bits, since those of all photos are held."""

    hole: np.ndarray
    kept: np.ndarray | None
    banned: Sequence[Found]


class Setting(NamedTuple):
    """A scene, with the files of its views."""

    scene: Scene
    paths: list[Source]
    passed_over: int
    """How many more photos saw the hole."""


class Remover:
    """The models and the views, which all photos share."""

    def __init__(self, options: argparse.Namespace, named: list[Shot], album: Album, listed: list[Files]) -> None:
        self.options = options
        self.named = named
        self.album = album
        self.matcher: Any = None
        self._mask_files = {files.photo: files.mask for files in listed}
        self._shots: dict[Source, Shot] = {}
        self._own_footage = lru_cache(1)(self._read_footage)

    @property
    def finds(self) -> bool:
        """Whether the masks are to be found, rather than given."""
        return bool(self.options.remove or self.options.at or self.options.box)

    def hold(self, shot: Shot) -> Shot:
        """Keep a shot in memory, in place of the one that was used longest ago."""
        self._shots.pop(shot.path, None)
        self._shots[shot.path] = shot
        if len(self._shots) > MOST_VIEWS + 1:
            del self._shots[next(iter(self._shots))]
        return shot

    def shot(self, path: Source) -> Shot:
        if path in self._shots:
            return self.hold(self._shots[path])
        if isinstance(path, Still):
            return self.hold(Shot(path, path.photo(), None))
        return self.hold(read_shot(path, self._mask_files.get(path), still=self.options.still))

    def _read_footage(self, path: Path) -> Footage | None:
        """The clip that the photo is a frame of; or that of a motion photo, if no other context is given."""
        if self.options.still:
            return self.options.still.footage
        return None if self.options.context else own_footage(path, warn)

    def align_early(self, path: Path) -> Setting | None:
        """Align a photo for `fill` while the models load, if that needs nothing of them."""
        options = self.options
        shot = self.shot(path)
        is_plain = options.extend is None and not (options.checkpoint or options.matcher or options.grow)
        if shot.mask is None or not shot.mask.any() or not is_plain:
            return None
        setting = self._setting(path, shot.mask, {})
        setting.scene.aligned(Masks(shot.mask, None, protected(options, shot.photo)).spare(shot.mask))
        return setting

    def load(self) -> None:
        options = self.options
        self.pipe = load_pipeline(options)
        self.handover = load_handover(options)
        if (options.coverage or options.review) and not self.pipe.transformer.is_guided:
            flag = "--coverage" if options.coverage else "--review"
            raise InputError(f"{flag} needs a guided checkpoint, such as the bundled one.")
        self.matcher = load_matcher(options)
        self.query = load_query(options, options.remove or options.ignore or (), options.only_moving)

    def mark(self, path: Path) -> Marks:
        """Find what is to go from a photo."""
        options = self.options
        shot = self.shot(path)
        spots = options.at + options.box
        setting = self._setting(path, self.query.outlines(shot.frame, spots) | self.query.is_judged, {})
        things = find(setting.scene, self.query, options.keep, spots)
        if not things.taken:
            warn(f"{path}: found no {self.query.sought}, so {self._no_outcome}")
        masks = mask(things.overview, things.taken, things.kept, protected(options, shot.photo))
        banned = self.query.named_under(shot.frame, masks.hole) + things.pointed
        return Marks(np.packbits(masks.hole, 1), None if masks.kept is None else np.packbits(masks.kept, 1), banned)

    def fill(self, path: Path, marks: Mapping[Path, Marks], setting: Setting | None = None) -> Outputs:
        """What to write for each flag. A photo that has `marks` is filled, and serves, as if they were its mask."""
        import torch

        options = self.options
        shot = self.shot(path)
        hole = _hole_of(shot, marks)
        if shot.mask is not None and not hole.any():
            warn(f"{self._mask_files[path]} marks nothing, so {self._no_outcome}; paint the region to fill white")
        kept = _unpacked(marks[path].kept, shot) if path in marks else None
        banned = marks[path].banned if path in marks else self.query.named_under(shot.frame, hole)
        setting = setting or self._setting(path, hole, marks, options.extend)
        self._tell_choice(path, setting, hole)

        masks = Masks(hole, kept, protected(options, shot.photo))
        wishes = {"mask_grow": options.grow, "ignore_strangers": not options.keep_strangers}
        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            warnings.simplefilter("ignore", UnextendedWarning)
            result = self.pipe(
                plan=plan_removal(shot.photo, setting.scene, masks, self.query, banned, **wishes),
                extend=Border() if options.extend == "auto" and not setting.paths else options.extend,
                num_inference_steps=options.steps,
                generator=torch.Generator().manual_seed(options.seed),
                output_type="photo",
                return_layers=bool(options.layers),
                **self.handover,
            )
        may_be_parked = any(result.context_used[0]) and bool(set(self.query.classes) - {"person"})
        advice = list(advice_for(options, setting.passed_over, may_be_parked))
        for view, report in zip(setting.paths, result.context_reports[0], strict=True):
            if report.left_out:
                warn(f"{view} {report.left_out} {path} and was left out")
        tell_outcome(options, path, hole, result, advice)
        return outputs_of(options, shot.photo, hole, result, setting.paths)

    @property
    def _no_outcome(self) -> str:
        return "the photo is unchanged" if self.options.extend is None else "nothing is removed"

    def _tell_choice(self, path: Path, setting: Setting, hole: np.ndarray) -> None:
        named = [shot.path for shot in self.named]
        chosen = [str(view) for view in setting.paths if view not in named]
        if chosen:
            print(f"{path}: chose {', '.join(chosen)}", flush=True)
        elif not self._album_for(path).is_empty and (hole.any() or self.options.extend is not None):
            place = "the hole in" if hole.any() else "beyond"
            warn(f"found no other photo that sees {place} {path}; copies of it and earlier results do not count")

    def _album_for(self, path: Path) -> Album:
        return self.album.with_clip(self._own_footage(path))

    def _setting(
        self, path: Path, hole: np.ndarray, marks: Mapping[Path, Marks], extend: Extend | None = None
    ) -> Setting:
        """The views that were named, then those that see the `hole` best, and those that see beyond the frame."""
        shot = self.shot(path)
        is_alone = len(self._mask_files) == 1
        shots = [view for view in self.named if is_alone or not is_among(path, [view.path])]
        ignored = [view.mask for view in shots]
        album = self._album_for(path)
        choice = album.choose(shot.frame, hole, self.options.views, path)
        chosen = choice.chosen
        if extend is not None:
            border = planned_border(extend, shot.photo)
            chosen += album.choose_beyond(shot.frame, border, self.options.views, path).chosen
        for source in dict.fromkeys(chosen):
            shots.append(self.shot(source))
            ignored.append(_hole_of(shots[-1], marks))
        views = [view.as_view_of(shot.photo).without(mask) for view, mask in zip(shots, ignored, strict=True)]
        return Setting(Scene(shot.frame, views, self.matcher), [view.path for view in shots], choice.passed_over)


def _hole_of(shot: Shot, marks: Mapping[Any, Marks]) -> np.ndarray:
    hole = _unpacked(marks[shot.path].hole, shot) if shot.path in marks else shot.mask
    return np.zeros(shot.frame.shape, bool) if hole is None else hole


def _unpacked(bits: np.ndarray | None, shot: Shot) -> np.ndarray | None:
    return None if bits is None else np.unpackbits(bits, 1, shot.frame.shape[1]).view(bool)
