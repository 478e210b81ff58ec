"""A photo at working size, and the pixels of it that may be read."""

from functools import cached_property

import cv2
import numpy as np

from .fields import grey, length, reduced, rescale, resize, sample, spread

WORKING_PIXELS = 512 * 512
"""Geometry and the denoiser see a photo with at most this many pixels."""


class View:
    """`rgb`, `known` and `shape` are at working size; `original` is at the size given."""

    def __init__(self, rgb: np.ndarray, unknown: np.ndarray | None = None, pixels: int = WORKING_PIXELS) -> None:
        """The `unknown` pixels are overwritten here, so that nothing downstream can depend on them."""
        factor = max(1.0, np.sqrt(rgb.shape[0] * rgb.shape[1] / pixels))
        self.shape = reduced(rgb.shape, factor)
        if unknown is None or not unknown.any():
            self.known = np.ones(self.shape, bool)
            self.original = np.ascontiguousarray(rgb)
            self.rgb = resize(self.original, self.shape)
            return
        covered = np.ascontiguousarray(unknown).view(np.uint8)
        self.known = resize(covered.astype(np.float32), self.shape) == 0
        self.original = rgb.copy()
        cv2.bitwise_xor(self.original, self.original, self.original, covered)
        small = resize(self.original, self.shape).astype(np.float32)
        self.rgb = spread(small, self.known).round().astype(np.uint8)
        cv2.copyTo(resize(self.rgb, rgb.shape), covered, self.original)

    @cached_property
    def grey(self) -> np.ndarray:
        return grey(self.rgb)

    def render(self, positions: np.ndarray) -> np.ndarray:
        """The original's colours at `positions` (H, W, 2), given at working size, as sharp as their spacing allows."""
        positions = rescale(positions, self.shape, self.original.shape)
        sparse, limit = positions[::8, ::8], np.array(self.original.shape[1::-1])
        steps = [length(positions[1::8, ::8] - sparse[: len(positions[1::8])]).ravel()]
        steps.append(length(positions[::8, 1::8] - sparse[:, : len(positions[0, 1::8])]).ravel())
        spacing = min(float(np.median(step)) if step.size else 1.0 for step in steps)

        x0, y0 = np.clip([positions[..., axis].min() - 4 * spacing - 4 for axis in (0, 1)], 0, limit - 1).astype(int)
        x1, y1 = np.clip([positions[..., axis].max() + 4 * spacing + 4 for axis in (0, 1)], 1, limit).astype(int)
        source = self.original[y0:y1, x0:x1]
        positions = cv2.subtract(positions, (float(x0), float(y0), 0.0, 0.0))  # type: ignore[call-overload]
        if spacing > 1.5:  # Reading sparsely would alias.
            shape = reduced(source.shape, spacing / 1.25)
            source, positions = resize(source, shape), rescale(positions, source.shape, shape)
        return sample(source, positions, cv2.INTER_CUBIC)
