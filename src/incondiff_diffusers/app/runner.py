"""The page's jobs: from an order to the engine, and from its answer to files and JSON."""

import secrets
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from ..base import InputError
from ..detection import DEFAULT_CLASSES, PRESETS
from ..detection.classes import JUDGED
from ..images.border import Border
from .engine import Engine, Thing
from .marks import GOES, PROTECTED, Patch, protected, replayed
from .matching import is_part, paired
from .orders import MAX_VIEWS, Order
from .previews import close_up, coverage_map
from .storage import Shots, Store

Job = Literal["find", "point", "mark", "remove", "offer"]
OnStage = Callable[[str], None]
"""A function that is told of each stage of a job, and raises if the job was cancelled."""

_HELD_MASKS = 8
"""Masks of things that are remembered, at a bit a pixel, so that a stroke need not wait for one to be made again."""


class JobRunner:
    def __init__(self, engine: Engine, store: Store) -> None:
        self.engine, self.store = engine, store
        self._things: dict[str, tuple[str, Thing]] = {}
        """By id: the picture in which each thing was found, and the thing."""
        self._masks: dict[tuple, np.ndarray] = {}

    @property
    def choices(self) -> dict[str, Any]:
        """The names that the page offers. Another model's classes are unknown until it is loaded, and are typed in."""
        is_open = bool(self.engine.model)
        classes = dict.fromkeys(["person", "car", *JUDGED, *(() if is_open else DEFAULT_CLASSES)])
        presets = {name: [own for own in members if is_open or own in classes] for name, members in PRESETS.items()}
        return {"classes": list(classes), "presets": presets, "open": is_open, "views": MAX_VIEWS}

    def run(self, job: Job, order: Order, report: OnStage) -> dict[str, Any]:
        shots = Shots(self.store, order.photo, order.views)
        is_large = shots.is_large
        try:
            return getattr(self, f"_{job}")(order, shots, report)
        finally:
            if is_large:
                self.engine.release()

    def close(self, page: str) -> None:
        """Delete all that belongs to a page that was closed."""
        for key in [key for key, entry in list(self.store.entries.items()) if entry.page == page]:
            self.store.forget(key)
        for key in [key for key, (picture, _) in list(self._things.items()) if picture not in self.store.entries]:
            self._things.pop(key, None)
        if not self.store.entries:
            self.engine.release()

    def _find(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Looking for what moved" if order.only_moving else "Looking for things")
        things, notes = self.engine.find(shots, order.names, order.only_moving)
        return {"things": self._describe(order, shots, things), "notes": notes}

    def _point(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Outlining")
        if (thing := self.engine.at(shots, order.point)) is None:
            raise InputError("Nothing stands out there. Click its middle, or use the brush.")
        return {"things": self._describe(order, shots, [thing])}

    def _mark(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        """Make the mask, as a picture for the page to show. A removal reads that same file."""
        report("Marking")
        protect, kept = protected(order.strokes, shots.shape), tuple(own.id for own in order.things if not own.taken)
        scene = order.photo, order.views, kept, hash(np.packbits(protect).tobytes())

        def mask_of(taken: tuple[str, ...]) -> np.ndarray:
            if not taken:
                return np.zeros(shots.shape, bool)
            if (bits := self._masks.pop((scene, taken), None)) is None:
                report("Finding shadows" if order.views else "Marking")
                going, staying = self._look_up(order, taken), self._look_up(order, kept)
                bits = np.packbits(self.engine.mask(shots, going, staying, protect))
            self._masks = dict([*self._masks.items(), ((scene, taken), bits)][-_HELD_MASKS:])
            return np.unpackbits(bits, count=protect.size).reshape(shots.shape).view(bool)

        outline_of = cache(lambda key: self._look_up(order, [key])[0].outline(shots.shape))
        labels = replayed(order.strokes, order.things, mask_of, outline_of) * np.uint8(GOES)
        labels[protect] = PROTECTED
        marks = Patch.of(labels)
        if not marks.values.size:
            return {"id": None, "isEmpty": True}
        return self._publish(order, marks) | {"isEmpty": GOES not in marks.values}

    def _remove(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        hole = self._hole(order, shots)
        report("Aligning the other photos" if order.views else "Preparing")
        border = Border() if order.extend is None else self.engine.border(shots, hole, order.extend)
        taken = [own.id for own in order.things if own.taken and (own.clicked or not order.keep_strangers)]
        if order.source:
            shots, taken = Shots(self.store, order.photo, (order.source,)), []
        fill = self.engine.fill(
            shots,
            hole,
            border,
            banned=self._look_up(order, taken),
            kept=self._look_up(order, [own.id for own in order.things if not own.taken]),
            names=order.names,
            only_moving=order.only_moving,
            keep_strangers=order.keep_strangers or bool(order.source),
            seed=order.seed,
            on_step=lambda done, steps: report(f"Filling, step {done + 1} of {steps}" if done < steps else "Finishing"),
        )
        hole = border.padded(hole, True)
        key, invented = self.store.keep(fill.photo, order.photo, hole, border), None
        if fill.coverage is not None:
            self.store.write(key, "map.png", coverage_map(hole, fill.coverage))
            invented = round(100 * (1 - float(fill.coverage[hole].mean())))
        if order.source:
            self.store.write(key, "closeup.png", close_up(fill.photo, hole))
        reasons = dict(zip(shots.view_keys, fill.left_out, strict=True))
        entry = self.store.entry
        notes = [f"{entry(view).name} {why} your photo and was left out." for view, why in reasons.items() if why]
        used = {view: not why for view, why in reasons.items()}
        return {"id": key, "invented": invented, "notes": notes + fill.notes, "used": used, "border": border}

    def _offer(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        """Fill the marks from each view alone. Each preview is cut from the result that choosing it gives."""

        def offer(number: int, view: str) -> dict[str, Any]:
            own, prefix = order.model_copy(update={"source": view}), f"Photo {number} of {len(order.views)}"
            return self._remove(own, shots, lambda stage: report(f"{prefix}: {stage.lower()}"))

        if not order.views:
            raise InputError("Add another photo of the place first, to take it from.")
        return {"offers": [offer(number, view) for number, view in enumerate(order.views, 1)]}

    def _hole(self, order: Order, shots: Shots) -> np.ndarray:
        hole = np.zeros(shots.shape, bool)
        if order.marks:
            hole = Patch.load(self.store.overlay(order.photo, order.marks)).whole(shots.shape) == GOES
        if hole.any() or order.extend is not None:
            return hole
        raise InputError("Nothing is marked yet: click or paint what should go, or find it by name.")

    def _describe(self, order: Order, shots: Shots, things: Sequence[Thing]) -> list[dict[str, Any]]:
        """List new things for the page. One that it already has, perhaps from an earlier pass, `replaces` that.

        Someone who was kept while their neighbours were removed is often found again in pieces. Those are left out.
        """
        outlines, described = [thing.outline(shots.shape) for thing in things], []
        known = {own.id: self._look_up(order, [own.id])[0].outline(shots.shape) for own in order.things}
        spared = [own.id for own in order.things if own.spared and not own.taken and order.point is None]
        matches = paired(outlines, known)
        for index, (thing, outline) in enumerate(zip(things, outlines, strict=True)):
            wholes = (known[key] for key in spared if self._things[key][1].label == thing.label)
            if index in matches or not is_part(outline, wholes):
                own = self._publish(order, outline)
                self._things[own["id"]] = order.photo, thing
                own.update(label=thing.label, names=thing.names, taken=thing.goes, replaces=matches.get(index))
                described.append(own)
        return described

    def _publish(self, order: Order, patch: Patch) -> dict[str, Any]:
        key = secrets.token_hex(8)
        patch.save(self.store.path(order.photo) / f"{key}.png")
        return {"id": key, "picture": order.photo, "box": patch.box}

    def _look_up(self, order: Order, keys: Sequence[str]) -> list[Thing]:
        """The things with these ids, at their places in the order's photo, which may have been extended since."""
        if not self._things.keys() >= set(keys):
            raise InputError("The app no longer has what was found. Reload the page, and drop in your photo again.")
        found = (self._things[key] for key in keys)
        return [thing.moved(self.store.added(picture, order.photo)) for picture, thing in found]
