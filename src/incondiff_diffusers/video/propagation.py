"""Propagate pixels into a hole from other frames. Only positions are chained, so each pixel is resampled once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from ..base.fields import Box, blur, length, pixel_grid, rescale, resize, sample, spread, weighted
from ..clips.clip import Planes, YuvFrame
from ..geometry.stereo import optical_flow
from ..images import bounds
from .motion import BLACK, BackgroundStep, positions_in, shifted

_FRINGE, _FEATHER = 1.5, 3.0
"""Pixels this near to a mask carry the obstacle's colour; over the next few, a frame's own pixels fade in."""
REACH = 7
"""How many pixels beyond its mask a fill can change, with resizing and shared chroma."""
_HARMLESS = 1.5
"""Two fills that have drifted by fewer pixels than this are mixed without aligning them. More doubles edges."""
_ROW = 4096
"""OpenCV reads at most 32,767 points in a row."""


@dataclass(eq=False)
class HeldFrame:
    """A frame while it is in the window. All but `frame` is at working size."""

    number: int
    frame: YuvFrame
    grey: np.ndarray
    hole: np.ndarray
    clear: np.ndarray | None = None
    """How far each pixel can be used, from 0 in the hole to 1. None for a frame that has no hole, or a filled key."""
    error: np.ndarray | None = None
    """For a filled key frame, the expected error of its fill at each pixel."""
    steps: dict[int, BackgroundStep | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.hole.any():
            distance = cv2.distanceTransform((~self.hole).view(np.uint8), cv2.DIST_L2, 3)
            self.clear = np.clip((distance - _FRINGE) / _FEATHER, 0, 1)

    @property
    def box(self) -> Box:
        return bounds(self.hole, 16)


@dataclass
class Contribution:
    """What one frame gives to a fill. Its maps cover the hole's box."""

    planes: Planes
    grey: np.ndarray
    shift: np.ndarray
    """(h, w, 2): where each pixel is read, relative to where it is."""
    share: np.ndarray
    gain: float = 1.0


@dataclass
class HoleFill:
    """One candidate for a hole. Where anything was `found`, the shares of its sources add up to 1."""

    sources: list[Contribution]
    found: np.ndarray
    drift: np.ndarray
    """The expected error, roughly in pixels, that was gathered on the way from the sources."""
    error: np.ndarray
    """The drift plus the expected error of the sources themselves, some of which were filled too."""

    def grey(self, box: Box) -> np.ndarray:
        grid = positions_in(box)
        total = np.zeros(self.found.shape, np.float32)
        for source in self.sources:
            level = sample(source.grey, grid + source.shift).astype(np.float32)
            total += source.share * (BLACK + source.gain * (level - BLACK))
        return total.clip(0, 255)

    def warped(self, by: np.ndarray, weight: np.ndarray) -> list[Contribution]:
        points = pixel_grid(weight.shape) + by
        return [
            replace(source, shift=by + sample(source.shift, points), share=weight * sample(source.share, points))
            for source in self.sources
        ]


def trace(picture: HeldFrame, path: Iterable[tuple[BackgroundStep, HeldFrame]]) -> HoleFill:
    """Follow the background behind a hole from frame to frame, until each pixel has come out or left the picture."""
    assert picture.clear is not None
    grid = positions_in(picture.box)
    inside = np.ones(picture.hole.shape, np.float32)
    points = grid
    gain = 1.0
    sources = []
    wanted = (picture.clear[picture.box] < 1).astype(np.float32)
    left = cv2.dilate(wanted, np.ones((17, 17), np.uint8))  # With a margin, which `merge` may shift into the hole.
    found, way, drift, error = (np.zeros_like(left) for _ in range(4))
    for step, other in path:
        motion = step.at(points)
        points = points + motion[..., :2]
        way = way + motion[..., 2]
        gain = gain * step.gain
        left = left * cv2.remap(inside, points, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        share = left * (1 if other.clear is None else sample(other.clear, points))
        if share.any():
            sources.append(Contribution(other.frame.planes, other.grey, points - grid, share, gain))
            left = left - share
            found = found + share
            drift = drift + share * way
            error += share * (way if other.error is None else way + sample(other.error, points))
        if (left * wanted).max() < 0.01:
            break
    scale = 1 / np.maximum(found, 1e-6)
    for source in sources:
        source.share = source.share * scale
    return HoleFill(sources, found, drift * scale, error * scale)


def merge(a: HoleFill, b: HoleFill, weight_a: np.ndarray, weight_b: np.ndarray, box: Box) -> HoleFill:
    """A weighted mean of two fills. Each is first moved toward the other, so that edges do not double."""
    if not a.sources or not b.sources:
        return a if a.sources else b
    weight_a, weight_b = (_faded(fill.found) * weight for fill, weight in ((a, weight_a), (b, weight_b)))
    part = blur(weight_b / (weight_a + weight_b + 1e-20), 2)
    part = part * b.found / (part * b.found + (1 - part) * a.found + 1e-12)
    part = np.where(a.found > 1e-3, part, 1).astype(np.float32)
    both = np.minimum(a.found, b.found) > 0.99
    if (both & (np.abs(part - 0.5) < 0.45) & (a.drift + b.drift > _HARMLESS)).sum() > 64:
        grey_a = a.grey(box)
        grey_b = b.grey(box)
        apart = optical_flow(np.where(a.found > 0.5, grey_a, grey_b), np.where(b.found > 0.5, grey_b, grey_a))
        apart = blur(weighted(apart, _faded(both.astype(np.float32)) / (1 + (length(apart) / 12) ** 4)), 3)
        sources = a.warped(weighted(apart, -part), 1 - part) + b.warped(weighted(apart, 1 - part), part)
    else:
        sources = [
            replace(source, share=source.share * weight)
            for fill, weight in ((a, 1 - part), (b, part))
            for source in fill.sources
        ]
    drift, error = ((1 - part) * x + part * y for x, y in ((a.drift, b.drift), (a.error, b.error)))
    return HoleFill(sources, np.maximum(a.found, b.found), drift, error)


def _faded(found: np.ndarray) -> np.ndarray:
    """A weight that falls to nearly 0 toward the edge of what was found, so that a fill does not end in a line."""
    return found * np.clip(2 * blur(found, 3) - 1, 1e-3, 1) ** 2


def render(picture: HeldFrame, fill: HoleFill, bits: int) -> Planes:
    """The frame with `fill` in its hole, read from the sources at their full size and depth."""
    luma = _render(picture, fill, [0], BLACK << (bits - 8), 2**bits - 1)
    return luma + _render(picture, fill, [1, 2], 1 << (bits - 1), 2**bits - 1)


def _render(picture: HeldFrame, fill: HoleFill, indices: list[int], zero: int, top: int) -> Planes:
    """Render the planes with these `indices`, all of one size. `zero` is the level that exposure does not change."""
    assert picture.clear is not None
    planes = [picture.frame.planes[index].copy() for index in indices]
    small = picture.hole.shape
    box = picture.box
    shape = planes[0].shape
    cover = resize(1 - picture.clear, shape)
    rows, columns = np.nonzero(cover > 1e-3)
    if not rows.size:
        return planes
    here = np.stack([columns, rows], -1).astype(np.float32)
    in_box = shifted(rescale(here, shape, small)[None], -box[1].start, -box[0].start)[0]
    x, y = np.clip(in_box.round().astype(np.int32), 0, np.array(fill.found.shape[::-1]) - 1).T
    cell = y * fill.found.shape[1] + x
    stretch = np.array([shape[1] / small[1], shape[0] / small[0]], np.float32)

    totals = np.zeros((len(planes), len(here)), np.float32)
    weight = np.zeros(len(here), np.float32)
    for source in fill.sources:
        if (used := np.flatnonzero((source.share > 0.01).ravel()[cell])).size:
            share = _read_points(source.share, in_box[used])
            there = here[used] + _read_points(source.shift, in_box[used]) * stretch
            weight[used] += share
            for total, index in zip(totals, indices, strict=True):
                values = _read_points(source.planes[index], there, cv2.INTER_CUBIC).astype(np.float32)
                total[used] += share * (zero + source.gain * (values - zero))

    cover = cover[rows, columns]
    missing = weight < 0.01
    for plane, total in zip(planes, totals, strict=True):
        values = cover * total / np.maximum(weight, 0.01) + (1 - cover) * plane[rows, columns]
        plane[rows, columns] = np.clip(values + 0.5, 0, top)
        if missing.any():  # Slivers at the frame's edge, which are out of the picture both before and after.
            gap = np.zeros(shape, bool)
            gap[rows[missing], columns[missing]] = True
            near = bounds(gap, 8)
            plane[near] = spread(plane[near].astype(np.float32), ~gap[near]) + 0.5
    return planes


def _read_points(values: np.ndarray, points: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """`values` at any number of `points` (N, 2)."""
    rows = np.concatenate([points, np.zeros((-len(points) % _ROW, 2), np.float32)]).reshape(-1, _ROW, 2)
    return sample(values, rows, interpolation).reshape(-1, *values.shape[2:])[: len(points)]
