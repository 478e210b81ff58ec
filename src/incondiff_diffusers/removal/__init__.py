"""Removing things by name: semantic masks (the paper's section 3.3). Importing it does not import torch."""

from .choice import choose_views
from .remove import Removal, remove_objects

__all__ = ["Removal", "choose_views", "remove_objects"]
