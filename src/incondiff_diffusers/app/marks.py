"""From the user's strokes and choices to the one mask that the page shows and a removal fills."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..base.fields import Box
from ..images import bounds
from .orders import Choice, Stroke

GOES, PROTECTED = 1, 2
_PALETTE = [0, 0, 0, 255, 45, 111, 0, 220, 200]  # Pink and turquoise stay apart for colour-blind eyes.


class Patch(NamedTuple):
    """The part of a photo-sized array outside which it is zero."""

    values: np.ndarray
    left: int
    top: int

    @classmethod
    def of(cls, values: np.ndarray, left: int = 0, top: int = 0) -> Self:
        """Crop an array whose corner lies at this place in the photo."""
        rows, columns = bounds(values)
        return cls(values[rows, columns].copy(), left + columns.start, top + rows.start)

    @property
    def box(self) -> list[int]:
        """Left, top, width and height."""
        return [self.left, self.top, *self.values.shape[::-1]]

    @property
    def window(self) -> Box:
        return np.s_[self.top : self.top + self.values.shape[0], self.left : self.left + self.values.shape[1]]

    def whole(self, shape: tuple[int, ...]) -> np.ndarray:
        values = np.zeros(shape[:2], self.values.dtype)
        values[self.window] = self.values
        return values

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.values))

    def shared(self, other: "Patch") -> int:
        """The number of pixels that are in both masks."""
        left, top = max(self.left, other.left), max(self.top, other.top)
        a, b = (own.values[top - own.top :, left - own.left :] for own in (self, other))
        height, width = np.minimum(a.shape, b.shape)
        return int(np.count_nonzero(a[:height, :width] & b[:height, :width]))

    def save(self, path: Path) -> None:
        """Write a PNG that a browser draws in the colours of the marks, and that `load` reads back exactly."""
        image, text = Image.fromarray(self.values.view(np.uint8)), PngInfo()
        image.putpalette(_PALETTE)
        text.add_text("corner", f"{self.left} {self.top}")
        image.save(path, transparency=0, pnginfo=text, compress_level=1)

    @classmethod
    def load(cls, path: Path) -> Self:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning), Image.open(path) as png:
            return cls(np.asarray(png), *map(int, png.info["corner"].split()))


def painted(stroke: Stroke, shape: tuple[int, ...]) -> Patch:
    """The pixels under a stroke."""
    points, width = np.floor(stroke.points).clip(-(2**20), 2**20).astype(np.int32), max(1, round(stroke.width))
    low, high = (np.clip(corner, 0, shape[1::-1]) for corner in (points.min(0) - width, points.max(0) + width + 1))
    canvas = np.zeros((high - low)[::-1], np.uint8)
    if canvas.size:
        cv2.polylines(canvas, [(np.vstack([points[:1], points]) - low).astype(np.int32)], False, (1,), width)
    return Patch(canvas.view(bool), *low.tolist())


def protected(strokes: Iterable[Stroke], shape: tuple[int, ...]) -> np.ndarray:
    """(H, W) bool: what the protecting brush covered, and the eraser has not rubbed out since."""
    mask = np.zeros(shape[:2], bool)
    for stroke in strokes:
        if stroke.tool != "brush":
            under = painted(stroke, shape)
            mask[under.window][under.values] = stroke.tool == "protect"
    return mask


def replayed(
    strokes: Sequence[Stroke],
    choices: Sequence[Choice],
    mask_of: Callable[[tuple[str, ...]], np.ndarray],
    outline_of: Callable[[str], Patch],
) -> np.ndarray:
    """(H, W) bool: the mask of the things that are taken, after the brush and the eraser.

    The later action wins. The eraser spares the things that were taken after it, and the brush those that were kept.

    Args:
        mask_of: From the ids of things to take to their mask.
        outline_of: From the id of a thing to its outline.
    """
    found = mask_of(tuple(own.id for own in choices if own.taken))
    hole = found.copy()
    for stroke in (stroke for stroke in strokes if stroke.tool != "protect"):
        under, is_brush = painted(stroke, hole.shape), stroke.tool == "brush"
        covered = under.values
        later = tuple(own.id for own in choices if own.at > stroke.at and own.taken != is_brush)
        if is_brush:
            for outline in (outline for outline in map(outline_of, later) if outline.shared(under)):
                covered = covered & ~outline.whole(hole.shape)[under.window]
        elif later and (covered & found[under.window]).any():
            covered = covered & ~mask_of(later)[under.window]
        hole[under.window][covered] = is_brush
    return hole
