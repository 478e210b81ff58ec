"""Refusals shared by every kind of input."""

import os
from importlib.util import find_spec

MAX_MEGAPIXELS = 120
TOO_LARGE = f"over the limit of {MAX_MEGAPIXELS} megapixels; crop it or scale it down"


class InputError(ValueError):
    """A refusal, in one line that names the argument or file, the cause and the fix."""


class MissingExtraError(InputError):
    """An optional library is not installed. Code that skips damaged files lets this error through."""


def missing(module: str, extra: str, what: str) -> str | None:
    """How to get a `module` that `what` needs, or None if it is installed."""
    return None if find_spec(module) else f'{what} needs {module}: run `pip install ".[{extra}]"` in a clone'


def require(module: str, extra: str, what: str) -> None:
    if hint := missing(module, extra, what):
        raise MissingExtraError(hint)


def describe(source: object, name: str) -> str:
    """How a message refers to an input: the argument, and the file if there is one."""
    return f"{name} {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else name


def check_size(width: int, height: int, label: str) -> None:
    if width * height == 0:
        raise InputError(f"{label} is {width}x{height}; pass a picture with at least one pixel")
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise InputError(f"{label} is {width}x{height}, {TOO_LARGE}")
