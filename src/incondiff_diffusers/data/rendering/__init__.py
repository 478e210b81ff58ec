"""Seeded renderer of rooms and streets with exact geometry, for training data and tests."""

from .materials import procedural_textures
from .raster import RenderedView
from .scene import render_scene

__all__ = ["RenderedView", "procedural_textures", "render_scene"]
