"""Seeded renderer of rooms and streets with exact geometry, for training data and tests."""

from .materials import procedural_textures
from .scene import render_scene
from .views import RenderedView, correspondence

__all__ = ["RenderedView", "correspondence", "procedural_textures", "render_scene"]
