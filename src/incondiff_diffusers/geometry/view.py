"""A photo at working size, and the pixels of it that may be read."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from ..base.fields import Box, contrast, grey, length, reduced, rescale, resize, resize_window, sample, spread, touched
from ..images.deep import Deep
from .grain import Grain
from .segments import find_segments

_Result = TypeVar("_Result")

WORKING_PIXELS = 512 * 512
"""Geometry and the denoiser see a photo with at most this many pixels."""
MIN_SIDE = 32  # Pixels. A narrower picture is not matched.
MIN_EIGENVALUE = 0.002  # Of the gradients at a textured place. Less counts noise as texture.
_ORB_PIXELS, _ORB_POINTS = 360 * 360, 700  # More of either is slower, for every view.
_FULL_DETAIL = 1.25  # Pixels between samples that lose no detail. More is faster and softer.
_ALIASING = 1.5  # Pixels between samples from which the source is reduced first.


def working_shape(shape: tuple[int, ...], pixels: int) -> tuple[int, int]:
    return reduced(shape, max(1.0, np.sqrt(shape[0] * shape[1] / pixels)))


class View:
    """A photo, with `rgb`, `known` and `shape` at working size. `render` also reads it at its full size."""

    def __init__(self, rgb: np.ndarray, unknown: np.ndarray | None = None, pixels: int = WORKING_PIXELS) -> None:
        """Nothing that a view hands out depends on its `unknown` pixels."""
        self.pixels = pixels
        self._remembered: WeakKeyDictionary[View, dict[Callable, Any]] = WeakKeyDictionary()
        self.shape = working_shape(rgb.shape, pixels)
        # A large photo is read whole only once, into twice the working size. That serves all but the finest detail.
        self.full_shape = rgb.shape[:2]
        self.original = np.ascontiguousarray(rgb)
        twice = min(2 * self.shape[0], rgb.shape[0]), min(2 * self.shape[1], rgb.shape[1])
        self._medium = resize(self.original, twice if rgb.shape[0] * rgb.shape[1] > 3**2 * pixels else rgb.shape)
        self.rgb = resize(self._medium, self.shape)
        self._unknown = unknown if unknown is not None and unknown.any() else None
        self.known = np.ones(self.shape, bool)
        if self._unknown is not None:
            covered = touched(self._unknown, self._medium.shape)
            self.known = ~touched(covered, self.shape)
            self.rgb = spread(self.rgb.astype(np.float32), self.known).round().astype(np.uint8)
            cv2.copyTo(resize(self.rgb, covered.shape), covered.view(np.uint8), self._medium)

    def remembered(self, work: Callable[..., _Result], *other: "View") -> _Result:
        """The result of `work` on this view, and on one `other` if given. It is worked out once for all holes."""
        results = self._remembered.setdefault(other[0] if other else self, {})
        if work not in results:
            results[work] = work(self, *other)
        return results[work]

    @cached_property
    def grey(self) -> np.ndarray:
        return grey(self.rgb)

    @cached_property
    def contrast(self) -> np.ndarray:
        return contrast(self.grey, self.known)

    @cached_property
    def textured(self) -> np.ndarray:
        """Where a match is fixed in both directions. A match on a plain edge can slide along it."""
        return cv2.cornerMinEigenVal(self.contrast, 7) > MIN_EIGENVALUE

    @cached_property
    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """ORB points (N, 2) and their descriptors: a tenth of the cost of SIFT, and enough between similar shots."""
        small = working_shape(self.shape, _ORB_PIXELS)
        orb = cv2.ORB.create(_ORB_POINTS, nlevels=3, edgeThreshold=16, fastThreshold=7)
        keys, descriptors = orb.detectAndCompute(resize(self.contrast, small), resize(self.known.view(np.uint8), small))
        return rescale(np.array([key.pt for key in keys], np.float32).reshape(-1, 2), small, self.shape), descriptors

    @cached_property
    def segments(self) -> np.ndarray:
        return find_segments(self.grey, self.known)

    @cached_property
    def grain(self) -> Grain | None:
        return Grain.of(self.original, None if self._unknown is None else ~self._unknown)

    def grain_at(self, deep: Deep | None) -> Grain | None:
        """The `grain`, or that of the `deep` original, in which no rounding adds to it."""
        known = None if self._unknown is None or not deep else ~self._unknown
        return Grain.of(deep.colour, known, deep.develop) if deep else self.grain

    def part(self, box: Box) -> "View":
        """A `box` of the original, at the same working area."""
        return View(self.original[box], None if self._unknown is None else self._unknown[box], self.pixels)

    def render(
        self, positions: np.ndarray, interpolation: int = cv2.INTER_LANCZOS4, deep: Deep | None = None
    ) -> np.ndarray:
        """The original's colours at `positions` (H, W, 2), given at working size, as sharp as their spacing allows.

        They are uint8, or float32 levels if the original is given at its full depth, as `deep`.
        """
        sparse = positions[::8, ::8]
        steps = [length(positions[1::8, ::8] - sparse[: len(positions[1::8])]).ravel()]
        steps.append(length(positions[::8, 1::8] - sparse[:, : len(positions[0, 1::8])]).ravel())
        spacing = min(float(np.median(step)) if step.size else 0.0 for step in steps)
        is_small = self._medium.shape == self.original.shape
        is_coarse = not deep and (is_small or spacing * len(self._medium) / self.shape[0] >= _FULL_DETAIL)
        photo = self._medium if is_coarse else self.original
        positions = rescale(positions, self.shape, photo.shape)
        spacing = spacing * len(photo) / self.shape[0]

        limit = np.array(photo.shape[1::-1])
        x0, y0 = np.clip([positions[..., axis].min() - 4 * spacing - 4 for axis in (0, 1)], 0, limit - 1).astype(int)
        x1, y1 = np.clip([positions[..., axis].max() + 4 * spacing + 4 for axis in (0, 1)], 1, limit).astype(int)
        window = np.s_[y0:y1, x0:x1]
        source = deep.develop(deep.colour[window]) if deep else photo[window]
        if not is_coarse and self._unknown is not None and self._unknown[window].any():
            source = source.copy()
            covered = np.ascontiguousarray(self._unknown[window]).view(np.uint8)
            cv2.copyTo(resize_window(self.rgb, photo.shape, window).astype(source.dtype, copy=False), covered, source)
        positions = cv2.subtract(positions, (float(x0), float(y0), 0.0, 0.0))  # type: ignore[call-overload]
        if spacing > _ALIASING:
            shape = reduced(source.shape, spacing / _FULL_DETAIL)
            source, positions = resize(source, shape), rescale(positions, source.shape, shape)
        return sample(source, positions, interpolation)
