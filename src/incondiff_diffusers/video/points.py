"""A mask is tracked as its pixels, each a point that the flow carries, so that it leaves no trail."""

import cv2
import numpy as np

from ..base.fields import blur, closed, pixel_grid, sample, spread
from ..geometry.stereo import optical_flow
from ..images import bounds

_REACH = 40
"""How far a thing is looked for in the next frame, in pixels. More follows faster things, and takes longer."""
AGE, THING, GREY = 2, 3, 4
"""A point's columns after x and y: the frames since the segmenter found it, the thing it was part of, and its grey."""


def points_of(mask: np.ndarray, grey: np.ndarray, age: int = 0) -> np.ndarray:
    """(N, 5): a point for each pixel of a mask."""
    y, x = np.nonzero(mask)
    return np.column_stack([x, y, np.full_like(x, age), labels_of(mask)[y, x], blur(grey, 1)[y, x]]).astype(np.float32)


def advanced(points: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Move the points from one grey frame to its neighbour, and drop those that leave the picture."""
    if not len(points):
        return points
    mask = drawn(points, before.shape)
    motion = np.zeros((*before.shape, 2), np.float32)
    near = bounds(mask, _REACH + _REACH // 2)
    motion[near] = _motion_of_things(before[near], after[near], mask[near])
    points = points[shares_of(points, labels_of(mask)[pixels_of(points)]) > 0.05]  # Crumbs were left on the background.
    points[:, :2] += motion[pixels_of(points)]
    points[:, AGE] += 1
    y, x = pixels_of(points)
    height, width = before.shape
    return points[(x >= 0) & (y >= 0) & (x < width) & (y < height)]


def drawn(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[pixels_of(points)] = True
    return closed(mask, 4)


def pixels_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return points[:, 1].round().astype(int), points[:, 0].round().astype(int)


def labels_of(mask: np.ndarray) -> np.ndarray:
    return cv2.connectedComponents(mask.view(np.uint8))[1]


def core_of(mask: np.ndarray) -> np.ndarray:
    """A mask without its rim, which is background if the mask was grown. Limbs keep their middle."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return mask & (depth >= 0.5 * cv2.dilate(depth, np.ones((41, 41), np.uint8)))


def shares_of(points: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """For each point, the share of its thing's points that lie in the same piece."""

    def counts(keys: np.ndarray) -> np.ndarray:
        _, inverse, count = np.unique(keys, return_inverse=True, return_counts=True)
        return count[inverse]

    thing = (points[:, AGE].astype(np.int64) << 40) + (points[:, THING].astype(np.int64) << 20)
    return counts(thing + pieces) / counts(thing)


def _motion_of_things(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Optical which loses what is small, plain or fast; so a thing moves as one piece where that fits better.

    The mask's rim would stay behind with the background, so it is given the motion of the core.
    """
    motion = optical_flow(a, b)
    a = a.astype(np.float32)
    misfit = (sample(b, pixel_grid(a.shape) + motion) - a) ** 2
    padded = np.pad(b, _REACH, "edge").astype(np.float32)
    _, things, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for index, (x, y, width, height, _) in enumerate(boxes[1:], 1):
        box = np.s_[y : y + height, x : x + width]
        thing = things[box] == index
        core = core_of(thing)
        near = padded[y : y + height + 2 * _REACH, x : x + width + 2 * _REACH]
        least, _, place, _ = cv2.minMaxLoc(cv2.matchTemplate(near, a[box], cv2.TM_SQDIFF, mask=core.astype(np.float32)))
        if core.sum() >= 25 and least + 4 * core.sum() < misfit[box][core].sum():
            motion[box][thing] = np.subtract(place, _REACH)
        else:
            motion[box][thing] = spread(motion[box], core)[thing]
    return motion
