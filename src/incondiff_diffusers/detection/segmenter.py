"""Masks of named classes."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..images import ImageLike, read_photo
from .classes import lacking, resolve
from .objects import Found, Glimpse, paint


class Segmenter:
    """Finds things by name.

    Args:
        model: A segmentation checkpoint of transformers, as a folder or Hub id. By default, the boxes of
            `facebook/detr-resnet-50` are cut down to outlines by `facebook/sam2.1-hiera-tiny`. Those two are
            loaded once in a process.
    """

    def __init__(self, model: str | os.PathLike | None = None, device: str = "cpu") -> None:
        import torch

        from .named import NamedModel

        self._device = torch.device(device)
        self._model: Any = self._default if model is None else NamedModel(os.fspath(model), self._device)

    @cached_property
    def _default(self) -> Any:
        from .default import shared_model

        return shared_model(self._device)

    @property
    def classes(self) -> list[str]:
        return list(self._model.classes)

    def resolve(self, names: str | Sequence[str]) -> list[str]:
        """The model's own names for classes and presets, which may be separated by commas."""
        return resolve(names, self.classes)

    def lacks(self, names: str | Sequence[str]) -> list[str]:
        """The paper's classes that the presets among `names` ask for and this model does not have."""
        return lacking(names, self.classes)

    def find(self, rgb: ImageLike, classes: str | Sequence[str]) -> list[Found]:
        """Each object of these classes."""
        return list(self._model(read_photo(rgb).developed, self.resolve(classes)))

    def glance(self, rgb: np.ndarray, classes: Sequence[str]) -> list[Glimpse]:
        """The clear things in a small picture, of those `classes` that the model has."""
        known = [name for name in classes if name in self._model.classes]
        return list(self._model.glance(rgb, known)) if known else []

    def around(self, rgb: np.ndarray, corners: np.ndarray) -> Found:
        """The thing in a box: left, top, right and bottom."""
        return self._default.outliner.around(rgb, "thing", corners[None], quick=True)

    def within(self, rgb: np.ndarray, corners: Sequence[int]) -> Found:
        """The whole thing in a box that a user drew, with every part of it. This always takes the default networks."""
        return self._default.within(rgb, np.array(corners, float))

    def at(self, rgb: np.ndarray, point: tuple[int, int]) -> Found | None:
        """The thing at (x, y), whatever it is. This always takes the default networks."""
        return self._default.at(rgb, point)

    def mask(self, rgb: ImageLike, classes: str | Sequence[str], generous: bool = False) -> np.ndarray:
        """(H, W) bool, grown to leave no halo. A `generous` one, for a view, is wider and takes doubtful things too."""
        rgb = read_photo(rgb).developed
        return paint(self.find(rgb, classes), rgb.shape, generous)
