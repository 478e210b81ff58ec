"""Errors, files and small array operations, which every package may use. Importing it does not import torch."""

from .errors import InputError, require

__all__ = ["InputError", "require"]
