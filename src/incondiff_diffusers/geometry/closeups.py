"""Align a view that shows only a small part of a large image, such as one shot of a wide panorama.

At the working size of the whole image, that part has too few pixels to match. So the view is sought in parts of the
original, aligned to the part that it shows, and its layers are carried back into the whole.
"""

from dataclasses import replace

import cv2
import numpy as np

from ..base.fields import Box, homogeneous, lookup, pixel_grid, rescale, sample
from .alignment import Matcher, align
from .epipolar import Epipolar, area_ratio
from .keypoints import detect, match_keypoints
from .layers import AlignedView, Layer, warp_layer
from .sparse import MIN_INLIERS, verified
from .stereo import Correspondences
from .view import MIN_SIDE, View, working_shape
from .warps import sample_positions, warp_view

_LEAST_ZOOM = 2  # A part that is not this many times finer than the whole is not searched: SIFT bridges that much.
_MOST_ZOOM = 4  # A view that is this many times finer than the whole is sought even if it matches. Less is slower.
_MOST_PLACES = 64  # The holes, or tiles of an image without any, that are searched. Each costs one detection.
_MARGIN = 0.1  # The share of a view's extent that is added on each side, for what parallax moves there.


def needs_close_up(matches: Correspondences | None) -> bool:
    """Whether a view has no `matches` with the whole image, or shows so little of it that they miss its detail."""
    return matches is None or area_ratio(matches.geometry.plane, matches.points) > _MOST_ZOOM**2


def close_up(image: View, view: View, matcher: Matcher | None = None) -> AlignedView | None:
    """The `view`, aligned to the part of the `image` that it shows; or None if it matches no part."""
    box = _locate(image, view)
    if box is None:
        return None
    part = image.part(box)
    (matches,) = align(part, [view], matcher)
    return _in_whole(image, box, warp_view(part, view, matches)) if matches else None


def _locate(image: View, view: View) -> Box | None:
    """The box of the image's original that the view shows, by the place in which most of its keypoints match.

    If too few match anywhere, the surroundings of the largest hole are left to the slower matchers.
    """
    if min(view.shape) < MIN_SIDE:
        return None
    places = [box for box in _places(image, max(view.full_shape)) if _is_finer(image, box)]
    if not places:
        return None
    keypoints = detect(view.grey, view.known)
    best = None if image.known.all() else places[0]
    most_inliers = MIN_INLIERS - 1
    for box in places:
        part = image.part(box)
        found = verified(part.shape, view.shape, match_keypoints(detect(part.grey, part.known), keypoints))
        if found and len(found.points) > most_inliers:
            most_inliers = len(found.points)
            best = _extent(view, found, part, box, image.full_shape)
    return best


def _places(image: View, view_side: int) -> list[Box]:
    """Where a view with this longer side is sought: around the largest holes, or all over an image without any."""
    if image.known.all():
        height, width = image.full_shape
        side = max(2 * view_side, int(np.sqrt(height * width / _MOST_PLACES)))
        corners = [np.array([left, top]) for top in range(0, height, side) for left in range(0, width, side)]
        return [_box(corner, corner + side, image.full_shape) for corner in corners]
    stats = cv2.connectedComponentsWithStats((~image.known).view(np.uint8))[2][1:]
    largest = stats[np.argsort(-stats[:, cv2.CC_STAT_AREA])[:_MOST_PLACES]]
    zoom = np.divide(image.full_shape, image.shape)[::-1]
    starts = largest[:, :2] * zoom - view_side / 2
    ends = (largest[:, :2] + largest[:, 2:4]) * zoom + view_side / 2
    return [_box(start, end, image.full_shape) for start, end in zip(starts, ends, strict=True)]


def _is_finer(image: View, box: Box) -> bool:
    """Whether a box of the original, at its own working size, can be matched and shows much more than the whole."""
    size = _size(box)
    shape = working_shape(size, image.pixels)
    return min(shape) >= MIN_SIDE and shape[0] / size[0] >= _LEAST_ZOOM * image.shape[0] / image.full_shape[0]


def _extent(view: View, matches: Correspondences, part: View, box: Box, shape: tuple[int, ...]) -> Box:
    """Where the view's frame lies in an original of this `shape`, by its `matches` with the `part` in that `box`."""
    frame = np.array([[x, y] for x in (-_MARGIN, 1 + _MARGIN) for y in (-_MARGIN, 1 + _MARGIN)]) * view.shape[::-1]
    # A homography could send a corner beyond the horizon, which an affine map cannot.
    affine = np.linalg.lstsq(homogeneous(matches.view_points), matches.points, rcond=None)[0]
    corners = rescale(homogeneous(frame) @ affine, part.shape, part.full_shape) + _corner(box)
    return _box(corners.min(0), corners.max(0), shape)


def _in_whole(image: View, box: Box, view: AlignedView) -> AlignedView:
    """A `view` that is aligned to a `box` of the original, laid over the whole image and not trusted outside it."""
    shape = view.main.prior.shape
    corners = np.array([[0, 0], [image.shape[1], 0], [0, image.shape[0]]], np.float32)
    in_part = rescale(rescale(corners, image.shape, image.full_shape) - _corner(box), _size(box), shape)
    to_part = np.vstack([cv2.getAffineTransform(corners, in_part), [0, 0, 1]])
    points = cv2.transform(pixel_grid(image.shape), to_part[:2])
    inside = lookup(np.ones(shape, bool), points)

    def carried(layer: Layer) -> Layer:
        maps = [sample(field, points) * inside for field in (layer.prior, layer.support, layer.visible)]
        positions = sample_positions(layer.positions, points)
        return warp_layer(image, layer.source, positions, (layer.gain, layer.offset), maps)

    epipole = to_part[0, 0] * np.linalg.solve(to_part, view.geometry.epipole)
    geometry = Epipolar(view.geometry.plane @ to_part, epipole)
    return replace(view, warps=[carried(warp) for warp in view.warps], geometry=geometry)


def _box(start: np.ndarray, end: np.ndarray, shape: tuple[int, ...]) -> Box:
    """The box between two corners (x, y), as far as it lies in a picture of this `shape`."""
    left, top = np.clip(start, 0, shape[::-1]).astype(int).tolist()
    right, bottom = np.clip(end, 0, shape[::-1]).astype(int).tolist()
    return np.s_[top:bottom, left:right]


def _corner(box: Box) -> np.ndarray:
    return np.array([box[1].start, box[0].start], np.float32)


def _size(box: Box) -> tuple[int, int]:
    return box[0].stop - box[0].start, box[1].stop - box[1].start
