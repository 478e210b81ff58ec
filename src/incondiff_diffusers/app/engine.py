"""Finding, masking and filling."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..base import InputError
from ..base.warnings import InpainterWarning, StrangerCheckWarning, UnchangedFillWarning, UnmatchedContextWarning
from ..detection import Segmenter
from ..detection.classes import JUDGED, split_names
from ..detection.objects import Found, paint
from ..images import LayeredPhoto, Photo, Place
from ..images.border import Border, read_extend
from ..images.signature import signed
from ..pipeline.extent import border_for
from ..pipeline.image_processor import read_view
from ..removal.everywhere import Cleared, clear_all
from ..removal.masks import Masks, mask
from ..removal.planning import plan_removal
from ..removal.query import Query, check_boxes, check_points
from ..removal.things import find
from ..scene import Alignment, Frame, Overview, Scene
from .marks import Patch
from .storage import Shots

_NO_MODEL = (
    "The model that finds things could not be loaded. Its first use downloads it, so check the network and try again; "
    "the terminal shows the cause. Painting still works."
)


@dataclass(frozen=True, eq=False)
class Thing:
    """Something in the photo that can be taken or kept."""

    found: Found
    names: tuple[str, ...] = ()
    """The names, of those that were sought, that it answers to."""
    goes: bool = True
    """False if only what moved was sought, and it stood still."""

    @property
    def label(self) -> str:
        return self.found.label

    def moved(self, border: Border) -> "Thing":
        """The same thing, once its photo has this `border`."""
        return replace(self, found=self.found._replace(window=border.shifted(*self.found.window)))

    def outline(self, shape: tuple[int, ...]) -> Patch:
        """The thing alone, without its shadow, in a photo of this `shape`."""
        return Patch.of(self.found.region(shape), self.found.window[1].start, self.found.window[0].start)


class Fill(NamedTuple):
    photo: Photo
    coverage: np.ndarray | None
    left_out: list[str | None]
    """For each view that was not used, why, in words that go between its name and the photo's."""
    notes: list[str]
    places: list[Place]
    layers: LayeredPhoto | None

    @classmethod
    def of(cls, result: Any, notes: list[str]) -> "Fill":
        """From the pipeline's output."""
        coverage, places, layers = (own[0] if own else None for own in (result.coverage, result.places, result.layers))
        left_out = [report.left_out for report in result.context_reports[0]]
        return cls(signed(result.images[0]), coverage, left_out, notes, places or [], layers)


class Engine:
    """The pipeline, and a segmenter that is loaded when something is first looked for.

    Args:
        handover: More arguments for the pipeline, such as an `inpainter`.
    """

    def __init__(
        self, pipe: Any, seed: int = 0, segmenter: str | None = None, device: str = "cpu", **handover: Any
    ) -> None:
        self.pipe = pipe
        self.seed = seed
        self.model = segmenter
        self.device = device
        self.handover = handover
        self.release()

    def release(self) -> None:
        """Let go of the photos that are held to spare the next job their alignment."""
        self._alignment = Alignment()

    @cached_property
    def segmenter(self) -> Segmenter:
        with _loading():
            return Segmenter(self.model, self.device)

    def find(self, shots: Shots, names: tuple[str, ...], only_moving: bool) -> tuple[list[Thing], list[str]]:
        """The things with these names, and notes for the user."""
        query = self._query(names, only_moving)
        scene = self._scene(shots)
        with _loading():
            query.named(scene.photo)
        found = find(scene, query)
        labels = {name: [*self._query((name,)).classes, *split_names(name)] for name in names}
        things = [
            Thing(each, tuple(name for name in names if each.label in labels[name]), goes)
            for goes, group in ((True, found.taken), (False, found.standing))
            for each in group
        ]
        notes = [f"{query.caveat.capitalize()}."] if query.caveat else []
        if only_moving and not shots.view_keys:
            notes.append('"Only what moved" needs another photo, to see what moved.')
        elif missed := [name for name in names if not any(thing.goes and name in thing.names for thing in things)]:
            notes.append(f"Found no {self._query(missed, only_moving).sought}. Click or paint what was missed.")
        return things, notes

    def at(self, shots: Shots, point: tuple[float, float] | None) -> Thing | None:
        """The thing at (x, y), whatever it is."""
        (checked,) = check_points([point], "The point", shots.shape)
        segmenter = self.segmenter
        rgb = shots.photo.developed
        with _loading():
            found = segmenter.at(rgb, checked)
        return None if found is None else Thing(found)

    def within(self, shots: Shots, box: tuple[float, float, float, float]) -> Thing:
        """The whole thing in a box: left, top, right and bottom."""
        (checked,) = check_boxes([box], "The box", shots.shape)
        segmenter = self.segmenter
        with _loading():
            return Thing(segmenter.within(shots.photo.developed, checked))

    def mask(self, shots: Shots, taken: Sequence[Thing], kept: Sequence[Thing], protect: np.ndarray) -> np.ndarray:
        """(H, W) bool: all that goes with the `taken` things, and nothing of what is `kept` or under `protect`."""
        # The outlines are those of all things, so that ticking one needs no new alignment.
        outlines = paint((thing.found for thing in (*taken, *kept) if thing.label not in JUDGED), shots.shape)
        overview = Overview(self._scene(shots), outlines)
        return mask(overview, [thing.found for thing in taken], _chosen(kept), protect).hole

    def border(self, shots: Shots, hole: np.ndarray, extend: str) -> Border:
        """The border that the user's words for it stand for. One that adds nothing is refused."""
        asked = read_extend(extend, "Extend")
        if asked == "auto" and not shots.view_keys:
            raise InputError("Add another photo of the place first, to see how far; or choose a shape.")
        if any(border := border_for(asked, shots.photo, hole, _context(shots) if asked == "auto" else [])):
            return border
        if asked == "auto":
            raise InputError("No other photo saw a whole strip beyond yours. Add one that does, or choose a shape.")
        raise InputError("That adds nothing to the photo. Choose another shape, or give some pixels.")

    def fill(
        self,
        shots: Shots,
        hole: np.ndarray,
        border: Border,
        *,
        banned: Sequence[Thing] = (),
        kept: Sequence[Thing] = (),
        names: tuple[str, ...] = (),
        only_moving: bool = False,
        keep_strangers: bool = False,
        seed: int = 0,
        return_layers: bool = False,
        on_step: Callable[[int, int], None],
    ) -> Fill:
        """Fill exactly the `hole`, and a new `border` around the photo.

        Args:
            banned: Things that must not come back from a view in which they stand too.
            kept: Things that serve as no patch.
            names: Classes that must not come in from a view, unless `only_moving` lets those stay that stood still.
            keep_strangers: Bring in whoever stands in the views.
            on_step: Is told how many steps are done, and of how many.
        """
        hidden = paint(_chosen(kept), hole.shape) & ~hole if kept else None
        plan = plan_removal(
            shots.photo,
            self._scene(shots),
            Masks(hole, hidden),
            self._query(() if keep_strangers else names, only_moving),
            [thing.found for thing in banned],
            ignore_strangers=not keep_strangers,
        )
        with warnings.catch_warnings(record=True, action="ignore", category=UnmatchedContextWarning) as caught:
            arguments = self._arguments(seed, on_step)
            result = self.pipe(plan=plan, extend=border, return_layers=return_layers, output_type="photo", **arguments)
        return Fill.of(result, _notes(caught))

    def fill_everywhere(
        self,
        shots: Shots,
        hole: np.ndarray,
        names: tuple[str, ...],
        *,
        keep_strangers: bool = False,
        seed: int = 0,
        on_step: Callable[[int, int], None],
    ) -> Iterator[tuple[Cleared, Fill]]:
        """The photo and each view, without what the photo has in its `hole` and what these `names` find in any."""
        arguments = self._arguments(seed, on_step) | {"ignore_strangers": not keep_strangers}
        with warnings.catch_warnings(record=True) as caught:
            for cleared in clear_all(self.pipe, [shots.photo, *shots.views], hole, self._query(names), [], **arguments):
                yield cleared, Fill.of(cleared.result, _notes(caught))
                caught.clear()

    def _arguments(self, seed: int, on_step: Callable[[int, int], None]) -> dict[str, Any]:
        return self.handover | {
            "generator": torch.Generator().manual_seed((self.seed + seed) % 2**64),
            "callback_on_step_end": lambda pipe, step, *_: on_step(step + 1, pipe.num_timesteps),
            "callback_on_step_end_tensor_inputs": (),
        }

    def _query(self, names: Sequence[str], only_moving: bool = False) -> Query:
        return Query(names, lambda: self.segmenter, only_moving)

    def _scene(self, shots: Shots) -> Scene:
        return self._alignment.scene(Frame.of(shots.photo), _context(shots))


def _notes(caught: Sequence[warnings.WarningMessage]) -> list[str]:
    """Those of the warnings that concern the user. The terminal gets all."""
    notes = []
    for warning in caught:
        logging.getLogger(__name__).warning("%s", warning.message)
        if issubclass(warning.category, StrangerCheckWarning):
            notes.append("The other photos could not be searched for strangers, so check the fill for them.")
        elif issubclass(warning.category, InpainterWarning | UnchangedFillWarning):
            notes.append(str(warning.message))
    return notes


def _chosen(kept: Sequence[Thing]) -> list[Found]:
    """Those that the user keeps. One that merely stood still may lie under something that goes."""
    return [thing.found for thing in kept if thing.goes]


def _context(shots: Shots) -> list[Frame]:
    return [read_view(view, None, shots.photo) for view in shots.views]


@contextmanager
def _loading() -> Iterator[None]:
    """A network's refusal to load may name the server's folders, so only the terminal gets it."""
    try:
        yield
    except InputError as error:
        logging.getLogger(__name__).error("%s", error)
        raise InputError(_NO_MODEL) from error
