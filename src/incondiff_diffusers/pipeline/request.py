"""The name by which the app and the command line import `image_processor.read_view`."""

from .image_processor import read_view

__all__ = ["read_view"]
