"""The border by which a photo's frame is widened, and the ways to ask for one."""

import re
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from ..base.errors import InputError
from ..base.fields import Box

_LONGEST = 10
"""The most extreme aspect ratio. A larger number is more likely meant as pixels."""


class Border(NamedTuple):
    """The pixels that are added on each side of an upright photo."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0

    @classmethod
    def for_ratio(cls, size: tuple[int, int], ratio: float) -> Self:
        """The least border that gives a photo of this (width, height) the aspect `ratio`, with it in the middle."""
        across, down = max(round(size[1] * ratio) - size[0], 0), max(round(size[0] / ratio) - size[1], 0)
        return cls(across // 2, down // 2, across - across // 2, down - down // 2)

    def around(self, size: tuple[int, int]) -> tuple[int, int]:
        """The (width, height) of a photo of this `size` with the border."""
        return self.left + size[0] + self.right, self.top + size[1] + self.bottom

    def inside(self, picture: np.ndarray) -> np.ndarray:
        """The part of a widened `picture` that is the photo."""
        return picture[self.top : len(picture) - self.bottom, self.left : picture.shape[1] - self.right]

    def shifted(self, rows: slice, columns: slice) -> Box:
        """Where a window of the photo lies in the widened picture."""
        top, left = self.top, self.left
        return np.s_[rows.start + top : rows.stop + top, columns.start + left : columns.stop + left]

    def padded(self, picture: np.ndarray, value: bool | None = None) -> np.ndarray:
        """A `picture` with the border set to a `value`, or else with its edges repeated."""
        if not any(self):
            return picture
        widths = [(self.top, self.bottom), (self.left, self.right), (0, 0)][: picture.ndim]
        return np.pad(picture, widths, "edge") if value is None else np.pad(picture, widths, constant_values=value)


Extend: TypeAlias = Border | float | Literal["auto"]
"""A border, an aspect ratio, or as much as the views saw."""


def read_extend(value: Any, name: str = "`extend`") -> Extend:
    """Check four sides in pixels, an aspect ratio or "auto". Each may be text, as in "80,0,80,0" or "16:9"."""
    given = value
    if isinstance(value, str):
        if (value := "".join(value.split()).lower()) == "auto":
            return "auto"
        if re.fullmatch(r"\d{1,9}(,\d{1,9}){3}", value):
            value = [int(side) for side in value.split(",")]
        elif re.fullmatch(r"\d+\.\d+|\d+(\.\d+)?:\d+(\.\d+)?", value):
            width, _, height = value.partition(":")
            value = float(width) / (float(height or 1) or np.nan)
    if isinstance(value, Real) and not isinstance(value, Integral) and 1 / _LONGEST <= float(value) <= _LONGEST:
        return float(value)
    sides = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(sides, tuple | list) and [isinstance(x, Integral) and int(x) >= 0 for x in sides] == [True] * 4:
        return Border(*map(int, sides))
    raise InputError(
        f"{name} takes the pixels to add on the left, top, right and bottom, each 0 or more, as in 200,0,200,0; "
        f"an aspect ratio from 1:{_LONGEST} to {_LONGEST}:1, as in 16:9; or auto. Got {given!r}."
    )
