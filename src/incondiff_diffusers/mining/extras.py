"""Libraries that only some layouts need."""

import importlib
from pathlib import Path
from types import ModuleType

from ..images import InputError


class MissingExtraError(InputError):
    """Unlike a damaged file, this is never skipped."""


def require(module: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f'{path} needs {module}: run `pip install ".[data]"` in a clone') from error
