"""Finding things in one picture, with pretrained networks. Importing it does not import torch."""

from .classes import DEFAULT_CLASSES, PRESETS
from .segmenter import Segmenter

__all__ = ["DEFAULT_CLASSES", "PRESETS", "Segmenter"]
