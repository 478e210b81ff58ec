"""Notice what a frame shows that the two segmented frames around it lack, such as a passer-by or a swung arm."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import cv2
import numpy as np

from ..base.fields import dilate, erode, lookup, pixel_grid, project, reduced, rescale, resize, sample, touched
from ..geometry.stereo import optical_flow
from .motion import CameraStep, is_mostly_flat

_PIXELS = 320 * 180
"""The area at which frames are compared. More notices smaller things, and takes longer."""
_CHANGE = 14
"""The levels by which a pixel must differ from all around its place in another frame. Fewer take noise for a change."""
_PARALLAX_MARGIN = 5
"""With parallax, this many pixels around a mask are not judged. Fewer take a displaced edge for a change."""
_NEAR = 7
"""A change within this many pixels of a mask belongs to that mask. More may take a neighbour for a limb."""
_LEAST_AREA = 24
"""The fewest pixels of a change that is worth a call of the segmenter."""


def find_changes(
    pictures: Sequence[np.ndarray], masks: Sequence[np.ndarray], steps: Sequence[CameraStep]
) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Find the patches outside each picture's mask that differ from both the first and the last picture.

    Args:
        pictures: Consecutive frames in YUV, at working size.
        steps: The camera's motion from each picture to the next.

    Yields:
        The index of a picture, the mask of a patch, and whether it is a part of what is masked, such as a limb.
        That is so if it touches the mask and the camera shows no parallax, which would also cause such patches.
    """
    full = masks[0].shape
    shape = reduced(full, max(1, np.sqrt(masks[0].size / _PIXELS)))
    small = [resize(picture, shape) for picture in pictures]
    is_flat = is_mostly_flat(steps)
    clear = [~dilate(touched(mask, shape), 1 if is_flat else _PARALLAX_MARGIN) for mask in masks]
    from_first = list(accumulate(steps, lambda total, step: step.homography @ total, initial=np.eye(3)))
    grid = pixel_grid(shape)
    for index in range(1, len(small) - 1):
        in_first = project(rescale(grid, shape, full), np.linalg.inv(from_first[index]))
        planar = {end: rescale(project(in_first, from_first[end]), full, shape) for end in (0, -1)}
        new = clear[index].copy()
        near = dilate(~clear[index], _NEAR) & is_flat
        judged = np.zeros(shape, bool)
        # The homography misses parallax, and optical flow is bent by the change itself, so either may explain a pixel.
        for end, with_flow in ((0, False), (-1, False), (0, True), (-1, True)):
            places = planar[end]
            if with_flow:
                places = sample(places, grid + optical_flow(small[index][..., 0], sample(small[end], places)[..., 0]))
            seen = lookup(clear[end], places)
            new &= ~seen | _differs(small[index], sample(small[end], places))
            judged |= seen
            if end == -1 and all((patch & near).any() for patch in _patches(new)):
                break
        for patch in _patches(new & judged):
            yield index, resize(patch.astype(np.float32), full) > 0, (patch & near).any()


def _patches(mask: np.ndarray) -> list[np.ndarray]:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(dilate(erode(mask, 1), 1).view(np.uint8))
    return [parts == label for label in 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > _LEAST_AREA)]


def _differs(picture: np.ndarray, other: np.ndarray) -> np.ndarray:
    near = np.ones((3, 3), np.uint8)
    outside = cv2.max(cv2.subtract(picture, cv2.dilate(other, near)), cv2.subtract(cv2.erode(other, near), picture))
    return cv2.inRange(outside, np.zeros(3), np.full(3, _CHANGE, float)) == 0
