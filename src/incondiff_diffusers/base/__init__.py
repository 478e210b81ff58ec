"""The ground floor: what every other package may use. Importing it does not import torch."""

from .errors import InputError, require

__all__ = ["InputError", "require"]
