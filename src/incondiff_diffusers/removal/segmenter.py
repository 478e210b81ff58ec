"""Masks of named classes."""

import os
from collections.abc import Sequence

import numpy as np

from ..base import require
from ..images import ImageLike, read_photo
from .classes import lacking, resolve
from .objects import Found, paint
from .shadows import with_shadow


class Segmenter:
    """Finds things by name.

    Args:
        model: A segmentation checkpoint of transformers, as a folder or Hub id. By default, the boxes of
            `facebook/detr-resnet-50` are cut down to outlines with `facebook/dinov2-small`.
    """

    def __init__(self, model: str | os.PathLike | None = None, device: str = "cpu") -> None:
        require("transformers", "remove", "Finding things by name")
        import torch

        from .named import NamedModel
        from .outliner import Outliner

        where = torch.device(device)
        self._model = Outliner(where) if model is None else NamedModel(os.fspath(model), where)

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
        rgb = read_photo(rgb).rgb
        return [with_shadow(rgb, found) for found in self._model(rgb, self.resolve(classes))]

    def mask(self, rgb: ImageLike, classes: str | Sequence[str], generous: bool = False) -> np.ndarray:
        """(H, W) bool, grown to leave no halo. A `generous` one, for a view, is wider and takes doubtful things too."""
        rgb = read_photo(rgb).rgb
        return paint(self.find(rgb, classes), rgb.shape, generous)
