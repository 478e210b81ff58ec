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
from ..images.review import REASONS
from ..removal.moving import UnmatchedError
from .downloads import layers_file
from .engine import Engine, Fill, Thing
from .intake import frame_of, of_same_place, views_from
from .marks import GOES, PROTECTED, Patch, protected, replayed
from .matching import is_part, paired
from .orders import MAX_VIEWS, Order
from .previews import close_up, coverage_map
from .storage import Shots, Store

Job = Literal["frame", "views", "match", "find", "point", "mark", "remove", "offer", "layers"]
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

    def forget(self, page: str) -> None:
        """Delete all that belongs to a page that was closed."""
        for key in [key for key, entry in list(self.store.entries.items()) if entry.page == page]:
            self.store.forget(key)
        for key in [key for key, (picture, _) in list(self._things.items()) if picture not in self.store.entries]:
            self._things.pop(key, None)
        if not self.store.entries:
            self.engine.release()

    def _frame(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Reading the frame")
        return frame_of(self.store, order.clip, order.frame)

    def _views(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Choosing frames of the clip")
        room = MAX_VIEWS - len(order.views)
        return {"views": views_from(self.store, order.clip, shots, room) if room else []}

    def _match(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Comparing the other photos")
        return {"views": of_same_place(shots)}

    def _find(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Looking for what moved" if order.only_moving else "Looking for things")
        try:
            things, notes = self.engine.find(shots, order.names, order.only_moving)
        except UnmatchedError:
            return {"isUnmatched": True}
        return {"things": self._describe(order, shots, things), "notes": notes}

    def _point(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        report("Outlining")
        thing = self.engine.within(shots, order.box) if order.box else self.engine.at(shots, order.point)
        if thing is None:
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
        if order.everywhere:
            return self._remove_everywhere(order, shots, report)
        fill, hole, border = self._fill(order, shots, report)
        answer = self._keep(order.photo, _used_views(order), fill, hole, border)
        if order.source:
            self.store.write(answer["id"], "closeup.png", close_up(fill.photo, border.padded(hole, True)))
        return answer

    def _remove_everywhere(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        """Names are sought in every photo, unless something was spared: another photo cannot be asked which that is."""
        hole = self._hole(order, shots)
        if not order.views:
            raise InputError("Add the other photos of the place first.")
        is_choosy = any(not own.taken for own in order.things) or any(own.tool != "brush" for own in order.strokes)
        names = () if is_choosy or order.only_moving else order.names
        keys = order.photo, *order.views
        answers: dict[str, dict[str, Any]] = {}
        notes = ["Something was spared, so only the marked things were sought in the other photos."]
        notes *= names != order.names

        def on_step(done: int, steps: int) -> None:
            report(f"Filling photo {len(answers) + 1} of {len(keys)}")

        report("Following the marks into the other photos")
        wishes: dict[str, Any] = {"keep_strangers": order.keep_strangers, "seed": order.seed, "on_step": on_step}
        for cleared, fill in self.engine.fill_everywhere(shots, hole, names, **wishes):
            key = keys[cleared.number]
            answers[key] = self._keep(key, [keys[view] for view in cleared.views], fill, cleared.mask, Border())
            if not cleared.mask.any():
                notes.append(f"Found nothing to remove in {self.store.entry(key).name}, so it is unchanged.")
        own = answers.pop(order.photo)
        return own | {"notes": own["notes"] + notes, "others": {key: other["id"] for key, other in answers.items()}}

    def _layers(self, order: Order, shots: Shots, report: OnStage) -> dict[str, Any]:
        """The last pass is run again for its aligned views, which are too large to keep for every result."""
        layers = self._fill(order, shots, report, return_layers=True)[0].layers
        assert layers
        report("Writing the layers")
        layers = layers.with_view_names([self.store.entry(key).name for key in _used_views(order)])
        return {"file": layers_file(self.store, order.result, layers, order.ending, order.location).name}

    def _fill(
        self, order: Order, shots: Shots, report: OnStage, return_layers: bool = False
    ) -> tuple[Fill, np.ndarray, Border]:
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
            return_layers=return_layers,
            on_step=lambda done, steps: report(f"Filling, step {done + 1} of {steps}" if done < steps else "Finishing"),
        )
        return fill, hole, border

    def _keep(self, parent: str, views: Sequence[str], fill: Fill, hole: np.ndarray, border: Border) -> dict[str, Any]:
        """Store a result, and describe it for the page."""
        hole = border.padded(hole, True)
        key = self.store.keep(fill.photo, parent, hole, border)
        invented = None
        if fill.coverage is not None and hole.any():
            self.store.write(key, "map.png", coverage_map(hole, fill.coverage))
            invented = round(100 * (1 - float(fill.coverage[hole].mean())))
        reasons = dict(zip(views, fill.left_out, strict=True))
        entry = self.store.entry
        notes = [f"{entry(view).name} {why} your photo and was left out." for view, why in reasons.items() if why]
        return {
            "id": key,
            "invented": invented,
            "notes": notes + fill.notes,
            "used": {view: not why for view, why in reasons.items()},
            "border": border,
            "places": [{"box": place.box, "reason": REASONS[place.reason]} for place in fill.places],
        }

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
        spared = [own.id for own in order.things if own.spared and not own.taken and not (order.point or order.box)]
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


def _used_views(order: Order) -> tuple[str, ...]:
    return (order.source,) if order.source else order.views
