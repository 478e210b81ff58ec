"""Removing things by name: semantic masks (the paper's section 3.3). Importing it does not import torch."""

from .choice import choose_views
from .classes import DEFAULT_CLASSES, PRESETS
from .remove import Removal, remove_objects
from .segmenter import Segmenter

__all__ = ["DEFAULT_CLASSES", "PRESETS", "Removal", "Segmenter", "choose_views", "remove_objects"]
