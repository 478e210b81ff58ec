"""The work behind the page: finding things and removing them, as `incondiff inpaint` does, one job at a time."""

import logging
import secrets
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field

from ..base import InputError
from ..detection import DEFAULT_CLASSES, PRESETS, Segmenter
from ..detection.objects import Found
from ..images import bounds
from ..pipeline.aligning import Alignment, Context
from ..pipeline.inpaint import UnmatchedContextWarning
from ..pipeline.request import read_view
from ..pipeline.strangers import StrangerCheckWarning
from ..removal.extents import Extent, compose, extents
from ..removal.masks import Masker, check_points
from ..removal.motion import without_standing
from ..removal.signature import signed
from .previews import Stroke, coverage_map, painted, stencil
from .storage import Store

MAX_VIEWS = 8
Report = Callable[[str], None]
"""Is told of each stage, and raises if the job was cancelled."""


class Order(BaseModel):
    """What the page holds. Pictures and things are given by their ids."""

    photo: str
    views: list[str] = Field([], max_length=MAX_VIEWS)
    names: list[str] = []
    only_moving: bool = False
    keep_strangers: bool = False
    point: tuple[float, float] | None = None
    taken: list[str] = []
    spared: list[str] = []
    strokes: list[Stroke] = []
    seed: int = Field(0, ge=0)
    """Added to the app's own."""


@dataclass
class _Thing:
    found: Found
    extent: Extent
    views: list[str]
    """Those that showed its extent."""
    is_pointed: bool


class Remover:
    """The pipeline, and a segmenter that is loaded when something is first looked for.

    Args:
        handover: More arguments for the pipeline, such as an `inpainter`.
    """

    def __init__(
        self, pipe: Any, store: Store, seed: int = 0, segmenter: str | None = None, device: str = "cpu", **handover: Any
    ) -> None:
        self.pipe, self.store, self.seed, self.model, self.device = pipe, store, seed, segmenter, device
        self.handover, self.alignment, self._things = handover, Alignment(), dict[str, _Thing]()
        self._masker = lru_cache(4)(lambda names, only_moving: Masker(self.segmenter, names, only_moving))

    @property
    def choices(self) -> dict[str, Any]:
        """Another model's classes are unknown until it is loaded, and can be typed in."""
        classes = dict.fromkeys(["person", "car", *(() if self.model else DEFAULT_CLASSES)])
        presets = {name: [own for own in members if self.model or own in classes] for name, members in PRESETS.items()}
        return {"classes": list(classes), "presets": presets, "open": bool(self.model), "views": MAX_VIEWS}

    @cached_property
    def segmenter(self) -> Segmenter:
        try:
            return Segmenter(self.model, self.device)
        except InputError as error:  # It may name the server's folders.
            logging.getLogger(__name__).error("%s", error)
            message = "The model that finds things could not be loaded; the terminal shows why. Painting still works."
            raise InputError(message) from error

    def find(self, order: Order, report: Report) -> dict[str, Any]:
        """The things with the order's names, of which those that are to go are `taken`."""
        if order.only_moving and not order.views:
            raise InputError('"Only what moved" needs another photo, to see what moved.')
        report("Looking for things")
        rgb, masker = self.store.photo(order.photo).rgb, self._masker(tuple(order.names), order.only_moving)
        things = masker.select(rgb).named
        if order.only_moving:
            report("Seeing what moved")
        moving = masker.moving(rgb, self._views(order), things)
        described = self._describe(order, things, report)
        for own, found in zip(described, things, strict=True):
            own["taken"] = any(found is other for other in moving)
        notes = [f"{masker.caveat.capitalize()}."] if masker.caveat else []
        if not moving:
            notes.append(f"Found no {masker.sought}. Click or paint what was missed.")
        return {"things": described, "notes": notes}

    def point(self, order: Order, report: Report) -> dict[str, Any]:
        report("Outlining")
        rgb = self.store.photo(order.photo).rgb
        if (found := self.segmenter.at(rgb, *check_points([order.point], "The point", rgb.shape))) is None:
            raise InputError("Nothing stands out there. Click its middle, or use the brush.")
        return {"things": [own | {"taken": True} for own in self._describe(order, [found], report)], "notes": []}

    def remove(self, order: Order, report: Report) -> dict[str, Any]:
        photo, (taken, spared) = self.store.photo(order.photo), map(self._look_up, (order.taken, order.spared))
        if stale := [thing for thing in taken if thing.views != order.views]:
            renewed = zip(stale, self._extents(order, [thing.found for thing in stale], report), strict=True)
            for thing, extent in renewed:
                thing.extent, thing.views = extent, order.views
        marked = compose(photo.colour.shape, (thing.extent for thing in taken), (thing.found for thing in spared))
        if not (hole := painted(marked, order.strokes)).any():
            raise InputError("Nothing is marked yet: click or paint what should go, or find it by name.")

        report("Aligning the other photos" if order.views else "Preparing")
        masker = (
            self._masker(tuple(order.names), order.only_moving) if order.names and not order.keep_strangers else None
        )
        pointed = [thing.found for thing in taken if thing.is_pointed or order.only_moving]
        views = without_standing(photo.rgb, pointed, self._views(order))
        with warnings.catch_warnings(record=True, action="ignore", category=UnmatchedContextWarning) as caught:
            result = self.pipe(
                photo,
                hole,
                [self.store.photo(view) for view in order.views],
                context_mask=[masker.ignored(self.pipe, view, hole) if masker else view[1] for view in views],
                ignore_strangers=masker.lookout if masker else not order.keep_strangers,
                alignment=self.alignment,
                generator=torch.Generator().manual_seed((self.seed + order.seed) % 2**64),
                callback_on_step_end=lambda pipe, step, *_: report(_after(step, pipe.num_timesteps)),
                callback_on_step_end_tensor_inputs=(),
                output_type="photo",
                **self.handover,
            )
        key, reports = (
            self.store.keep(signed(result.images[0]), self.store.names[order.photo]),
            result.context_reports[0],
        )
        pairs = list(zip(order.views, reports, strict=True))
        notes = [
            f"{self.store.names[view]} {own.left_out} your photo and was left out."
            for view, own in pairs
            if own.left_out
        ]
        for warning in caught:
            logging.getLogger(__name__).warning("%s", warning.message)
            if issubclass(warning.category, StrangerCheckWarning):
                notes.append("The other photos could not be searched for strangers, so check the fill for them.")
        invented = None
        if result.coverage:
            self.store.write(key, "map.png", coverage_map(hole, result.coverage[0]))
            invented = round(100 * (1 - float(result.coverage[0][hole].mean())))
        return {
            "id": key,
            "invented": invented,
            "notes": notes,
            "used": {view: not own.left_out for view, own in pairs},
        }

    def _views(self, order: Order) -> Context:
        return [read_view(self.store.photo(view), None, self.store.photo(order.photo)) for view in order.views]

    def _extents(self, order: Order, things: Sequence[Found], report: Report) -> list[Extent]:
        if order.views and things:
            report("Finding shadows")
        others = [thing.found for thing in self._look_up([*order.taken, *order.spared])]
        return extents(self.store.photo(order.photo).rgb, self._views(order), things, others, self.alignment)

    def _describe(self, order: Order, things: Sequence[Found], report: Report) -> list[dict[str, Any]]:
        described = []
        for found, extent in zip(things, self._extents(order, things, report), strict=True):
            key, (rows, columns) = secrets.token_hex(8), bounds(extent.mask)
            corner = extent.window[0].start + rows.start, extent.window[1].start + columns.start
            mask = extent.mask[rows, columns].copy()
            window = np.s_[corner[0] : corner[0] + mask.shape[0], corner[1] : corner[1] + mask.shape[1]]
            self._things[key] = _Thing(found, Extent(window, mask), order.views, order.point is not None)
            self.store.write(order.photo, f"{key}.png", stencil(mask))
            described.append({"id": key, "label": found.label, "box": [*corner[::-1], *mask.shape[::-1]]})
        return described

    def _look_up(self, keys: Sequence[str]) -> list[_Thing]:
        if not self._things.keys() >= set(keys):
            raise InputError("What was found is gone, as the app was restarted; drop in your photo again.")
        return [self._things[key] for key in keys]


def _after(step: int, steps: int) -> str:
    return f"Filling, step {step + 2} of {steps}" if step + 1 < steps else "Finishing"
