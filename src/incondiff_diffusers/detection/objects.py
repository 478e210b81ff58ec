"""An object found in a photo, and the mask that takes it out."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from ..base.fields import Box, reduced, resize
from .classes import CARRIED, RIDDEN

_OUTLINE_PIXELS = 512 * 512
_HALO = 0.0012
"""Blur, sharpening and JPEG ringing reach this share of the photo's side beyond an edge."""
_ROUGHNESS = 0.007
"""An outline may be off by this share of the thing's size."""
_TINY = 48
"""The side in pixels below which a box does for an outline."""


class Found(NamedTuple):
    """A thing in a photo. Its outline is small whatever the photo's size, so that many can be kept."""

    label: str
    window: Box
    outline: np.ndarray
    """Bool, stretched over the window."""
    sure: bool = True
    """A doubtful thing is left in the photo, but still masked in a view."""
    core: np.ndarray | None = None
    """The thing itself, if the outline holds more, such as what it carries."""
    has_margin: bool = False
    """Whether the outline already reaches past its soft edge."""

    def region(self, shape: tuple[int, ...], generous: bool = False) -> np.ndarray:
        """Its mask within its window of a photo of this `shape`, grown past its soft edge."""
        height, width = (side.stop - side.start for side in self.window)
        if self.has_margin and not generous:
            return resize(self.outline.astype(np.float32), (height, width)) > 0.5
        distance = cv2.distanceTransform((~self.outline).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        distance *= np.sqrt(height * width / self.outline.size)
        size = np.sqrt(self.outline.mean() * height * width)
        margin = max(2, _HALO * np.sqrt(shape[0] * shape[1])) + _ROUGHNESS * size
        return resize(distance, (height, width)) <= margin * (2.5 if generous else 1)

    @property
    def corners(self) -> np.ndarray:
        """Its box in the photo: left, top, right and bottom."""
        rows, columns = self.window
        x, y, width, height = cv2.boundingRect(self.outline.view(np.uint8))
        step = np.array([columns.stop - columns.start, rows.stop - rows.start]) / self.outline.shape[::-1]
        return np.array([x, y, x + width, y + height]) * np.tile(step, 2) + [columns.start, rows.start] * 2

    def share_in(self, mask: np.ndarray) -> float:
        """The share of it that lies in a `mask` of its photo."""
        return float(mask[self.window][self.region(mask.shape)].mean())

    def covers(self, point: tuple[int, int], shape: tuple[int, ...]) -> bool:
        y, x = (at - side.start for at, side in zip(point[::-1], self.window, strict=True))
        region = self.region(shape)
        return 0 <= y < region.shape[0] and 0 <= x < region.shape[1] and bool(region[y, x])


class Glimpse(NamedTuple):
    """Something that one quick look found. Its outline costs as much again, so it is drawn only if it is needed."""

    label: str
    corners: np.ndarray
    outline: Callable[[], Found]

    @classmethod
    def of(cls, found: Found) -> "Glimpse":
        return cls(found.label, found.corners, lambda: found)


def paint(objects: Iterable[Found], shape: tuple[int, ...], generous: bool = False) -> np.ndarray:
    """The mask (H, W) of some things.

    A `generous` mask is for a view, where a miss is copied into the result and excess costs little.
    """
    mask = np.zeros(shape[:2], bool)
    for found in objects:
        if found.sure or generous:
            mask[found.window] |= found.region(shape, generous)
    return mask


def pieces_of(mask: np.ndarray, label: str, shape: tuple[int, ...], has_margin: bool = False) -> list[Found]:
    """One thing for each piece of a `mask`, which is stretched over a photo of this `shape`."""
    pieces = ndimage.label(mask, np.ones((3, 3)))[0]
    stretch = np.array(shape[1::-1] * 2) / (mask.shape[::-1] * 2)
    things = []
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        cells = surroundings(corners_of(box), mask.shape)
        left, top, right, bottom = (stretch * corners_of(cells)).round().astype(int).tolist()
        things.append(Found(label, np.s_[top:bottom, left:right], pieces[cells] == number, has_margin=has_margin))
    return things


def corners_of(box: Box) -> np.ndarray:
    """Left, top, right and bottom."""
    return np.array([box[1].start, box[0].start, box[1].stop, box[0].stop])


def surroundings(box: np.ndarray, shape: tuple[int, ...]) -> Box:
    """A box (left, top, right, bottom) with room for its background and the growth of its mask."""
    sides = box[2:] - box[:2]
    margin = max(0.12 * sides.max() + 0.06 * sides.min(), 6, 3 * _HALO * np.sqrt(shape[0] * shape[1]))
    return window_of(box + margin * np.array([-1, -1, 1, 1]), shape)


def window_of(box: np.ndarray, shape: tuple[int, ...]) -> Box:
    left, top = np.maximum(box[:2], 0).astype(int).tolist()
    right, bottom = np.minimum(box[2:] + 1, shape[1::-1]).astype(int).tolist()
    return np.s_[top:bottom, left:right]


def cut_out(rgb: np.ndarray, window: Box) -> np.ndarray:
    """The window's pixels at the size at which outlines are kept."""
    crop = rgb[window]
    return resize(crop, reduced(crop.shape, max(1, np.sqrt(crop[..., 0].size / _OUTLINE_PIXELS))))


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def is_tiny(box: np.ndarray) -> bool:
    return bool((box[2:] - box[:2]).max() < _TINY)


def shared_area(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return area(np.c_[np.maximum(box[:2], boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:])])


def is_carried(label: str, box: np.ndarray, people: np.ndarray) -> bool:
    """Whether it is a bag or the like, at the side of one of the `people` (N, 4) and no larger than they are.

    A bicycle goes with someone whose middle is over it, and whose feet are no lower than its wheels.
    """
    if label in RIDDEN:
        middles = (people[:, 0] + people[:, 2]) / 2
        slack = 0.1 * (box[3] - box[1])
        is_over = (box[0] - slack < middles) & (middles < box[2] + slack) & (people[:, 1] < box[1])
        return bool((is_over & (people[:, 3] > (box[1] + box[3]) / 2) & (people[:, 3] < box[3] + slack)).any())
    reach = 0.1 * (people[:, 3:] - people[:, 1:2]) * [-1, -1, 1, 1]
    beside = (shared_area(box, people + reach) > 0.25 * area(box)) & (area(box) < 1.5 * area(people))
    return label in CARRIED and bool(beside.any())
