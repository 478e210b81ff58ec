"""Removing things by name: semantic masks (the paper's section 3.3). Importing it does not import torch."""

from .everywhere import RemovalEverywhere, remove_everywhere
from .remove import Removal, remove_objects

__all__ = ["Removal", "RemovalEverywhere", "remove_everywhere", "remove_objects"]
