"""One removal, as `incondiff inpaint` does it, with notes in place of warnings."""

import logging
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..base import InputError
from ..base.errors import missing
from ..images import Photo
from ..pipeline.inpaint import UnmatchedContextWarning
from ..removal import DEFAULT_CLASSES, PRESETS, Segmenter
from ..removal.masks import Masker
from ..removal.signature import signed


@dataclass(frozen=True)
class Fill:
    photo: Photo | None
    """None if there was nothing to fill."""
    hole: np.ndarray
    coverage: np.ndarray | None
    notes: list[str]


class Remover:
    """The pipeline, and a segmenter that is loaded when a name is first asked for."""

    def __init__(self, pipe: Any, seed: int = 0, segmenter: str | None = None, device: str = "cpu") -> None:
        self.pipe, self.seed, self.model, self.device = pipe, seed, segmenter, device
        self.has_coverage = pipe.transformer.kind is not None
        self.unavailable = missing("transformers", "remove", "Removing by name")
        # Another model's classes are unknown until it is loaded, and can be typed in.
        self.choices = list(dict.fromkeys(["person", "car", *PRESETS, *(() if segmenter else DEFAULT_CLASSES)]))

    @cached_property
    def segmenter(self) -> Segmenter:
        try:
            return Segmenter(self.model, self.device)
        except InputError as error:  # It may name the server's folders.
            logging.getLogger(__name__).error("%s", error)
            message = "The model that finds things by name could not be loaded; the terminal shows why."
            raise InputError(self.unavailable or f"{message} Painting still works.") from error

    def fill(self, photo: Photo, painted: np.ndarray, views: list[tuple[str, Photo]], names: list[str]) -> Fill:
        """Fill what is `painted` and what has these class `names`, from views that come with their file names."""
        hole, ignored, notes = painted, None, []
        if names:
            masker = Masker(self.segmenter, names)
            found = masker.everything(photo.rgb)
            hole = painted | found
            ignored = [masker.ignored(view.rgb, photo.rgb, hole) for _, view in views]
            if masker.caveat:
                notes.append(f"{masker.caveat.capitalize()}.")
            if not found.any():
                notes.append(f"Found no {masker.sought} in your photo. Paint over what was missed.")
        if not hole.any():
            return Fill(None, hole, None, notes)

        with warnings.catch_warnings(action="ignore", category=UnmatchedContextWarning):
            result = self.pipe(
                photo,
                hole,
                [view for _, view in views],
                context_mask=ignored,
                generator=torch.Generator().manual_seed(self.seed),
                output_type="photo",
            )
        for (name, _), used in zip(views, result.context_used[0], strict=True):
            if not used:
                notes.append(f"{name} does not match your photo and was left out.")
        if not any(result.context_used[0]):
            notes.append("With no other photo of the place, the fill is invented.")
        return Fill(signed(result.images[0]), hole, result.coverage[0] if self.has_coverage else None, notes)
