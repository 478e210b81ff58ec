"""A photo and its views: aligned once, compared, and cut. Importing it does not import torch."""

from .scene import Alignment, Frame, Scene
from .strangers import Unwanted

__all__ = ["Alignment", "Frame", "Scene", "Unwanted"]
