"""A photo and its views: aligned, compared, and cut. Importing it does not import torch."""

from .alignment import Alignment
from .frame import Frame
from .plan import Plan, Unwanted
from .scene import Overview, Scene

__all__ = ["Alignment", "Frame", "Overview", "Plan", "Scene", "Unwanted"]
