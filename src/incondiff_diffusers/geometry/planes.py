"""The simplest warps: one homography for a view from the same spot, and one plane for a hole in a flat surface."""

import cv2
import numpy as np

from ..base.fields import (
    contrast,
    correlation,
    dilate,
    erode,
    length,
    local_mean,
    lookup,
    nearest_pixels,
    pixel_grid,
    project,
    reduced,
    resize,
    sample,
)
from .epipolar import Epipolar
from .keypoints import match_corners
from .stereo import MIN_CORRELATION, WINDOW, Correspondences, optical_flow
from .view import MIN_EIGENVALUE, WORKING_PIXELS, View

_RING = 40  # A hole's surroundings reach this many pixels. More takes in other surfaces.
_MIN_CORNERS, _CORNER_INLIERS = 20, 0.4  # Fewer matches, or a smaller share of inliers, spare the dense test.
_SHAKE = 2.0
"""Working pixels by which a hand-held lens, shutter and sway leave a homography. More takes shallow depth for none."""
_DENSE_INLIERS = 0.93  # The share of dense matches on one homography. Less allows more walkers, and more depth.
_RIGID = 0.2
"""The corners around a hole that may move in one piece, for each one on the plane. More takes a post for a walker."""
_BANDS, _EACH_BAND = 6, 0.3
"""Each horizontal band of the picture below the sky must have this share of its corners matched. A step aside leaves a
distant wall in place and shears only the ground, which then does not match at all."""
_MOST_RELIEF = 0.0065
"""Surroundings are flat if nine tenths of their matches lie within this share of the picture's side of a plane."""
_RELIEF_POWER = 6  # The plane's weight falls with this power of the relief. Less flattens steps and mouldings.
_EXACT_WEIGHT = 4  # Of a match on an exact homography, where stereo gives 1 at most. More overrules stereo.
_UNEXPLAINED = 0.5  # The correlation below which a plane does not explain a place. More keeps more false depth.
_PLANE_MATCHES, _MIN_COVER = 900, 0.4  # The matches that prove a plane, and their share of the texture around the hole.
_MOST_HOLES = 8  # Only the largest are tested for a plane. More are slower.


def match_from_the_same_spot(image: View, view: View) -> Correspondences | None:
    """Dense matches without depth, if one homography lays the view over the image wherever nothing moved."""
    p, q = match_corners(image.corners, view.corners)
    if len(p) < _MIN_CORNERS:
        return None
    plane, inliers = cv2.findHomography(p, q, cv2.USAC_MAGSAC, 3, maxIters=200)
    if plane is None or inliers.mean() < _CORNER_INLIERS:
        return None
    ring, grid = dilate(~image.known, _RING), pixel_grid(image.shape)
    if _has_depth(p, project(q, np.linalg.inv(plane)) - p, ring):
        return None
    start = project(grid, plane)
    both = image.known & lookup(view.known, start)
    own, there = (contrast(picture, both) for picture in (image.grey, sample(view.grey, start)))
    positions = project(grid + optical_flow(own, there), plane)
    inner = erode(both, 4)
    sure = (correlation(image.grey, sample(view.grey, positions), both, WINDOW) > MIN_CORRELATION) & inner
    if (some := sure[::6, ::6]).sum() < _PLANE_MATCHES / 6**2:
        return None
    plane = cv2.findHomography(grid[::6, ::6][some], positions[::6, ::6][some], cv2.LMEDS)[0]
    if plane is None:
        return None
    size = np.sqrt(image.known.size / WORKING_PIXELS)
    inlying = sure & (length(project(positions, np.linalg.inv(plane)) - grid) < _SHAKE * max(size, 0.3))
    # Clouds and shadows drift, and match well where they went, but they have no corners.
    parts = image.textured, image.textured & ring
    if any(inlying[part].sum() < _DENSE_INLIERS * sure[part].sum() for part in parts):
        return None
    matched = _matched_in_bands(image.textured & inner, inlying)
    if matched.min() < _EACH_BAND:  # Wind in the grass and noise on a plain floor match only at a smaller size.
        there = sample(view.grey, project(grid, plane))
        a, b, both = (resize(x, reduced(image.shape, 4)) for x in (image.grey, there, inner.view(np.uint8)))
        corners = (cv2.cornerMinEigenVal(contrast(a, both > 0), 5) > MIN_EIGENVALUE) & (both > 0)
        coarse = _matched_in_bands(corners, correlation(a, b, both > 0, 7) > MIN_CORRELATION)
        if np.maximum(matched, coarse).min() < _EACH_BAND:
            return None
    points, view_points = (field[::2, ::2][inlying[::2, ::2]] for field in (grid, positions))
    weight = np.full(len(points), _EXACT_WEIGHT, np.float32)
    return Correspondences(Epipolar.flat(plane), points, view_points, weight, is_same_spot=True)


def _matched_in_bands(corners: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """The share of the `corners` that are `matched`, in each band below the sky. An empty band counts as matched."""
    found, offered = (resize(x.astype(np.float32), (_BANDS, 1))[_BANDS // 3 :, 0] for x in (matched & corners, corners))
    return (found + 1e-3) / (offered + 1e-3)


def _has_depth(points: np.ndarray, offsets: np.ndarray, ring: np.ndarray) -> bool:
    """Whether much of the `ring` moved off the plane in one piece, as a near post does and a walker does not."""
    inside = ring[nearest_pixels(points, ring.shape)]
    off = length(offsets) > 2 * _SHAKE
    points, moves = points[inside & off], offsets[inside & off]
    alike = (length(points[:, None] - points) < 2 * _RING) & (length(moves[:, None] - moves) < _SHAKE)
    return bool((alike.sum(1) > 4).sum() > _RIGID * (inside & ~off).sum())


def with_planes(image: View, view: View, matches: Correspondences) -> Correspondences:
    """The matches, drawn towards the plane of each hole's surroundings as far as those are flat.

    Matches far off that plane are dropped unless they prove their depth, and the hole gains matches on it.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilate(~image.known, _RING).view(np.uint8))
    grid = pixel_grid(image.shape)
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:_MOST_HOLES]:
        ring = labels == label
        some = matches.sample(ring, 2000)
        if len(some.points) <= _PLANE_MATCHES:
            continue
        plane = cv2.findHomography(some.points, some.view_points, cv2.LMEDS)[0]
        at, matched = nearest_pixels(matches.points, image.shape), np.zeros(image.shape, bool)
        matched[at] = True
        texture = ring & image.known & image.textured
        if plane is None or matched[texture].sum() < _MIN_COVER * texture.sum():
            continue
        back = np.linalg.inv(plane)
        relief = np.quantile(length(project(some.view_points, back) - some.points), 0.9)
        if relief > _MOST_RELIEF * np.sqrt(ring.size):
            continue
        positions = project(grid, plane)
        seen = lookup(view.known, positions)
        off = np.zeros(image.shape, bool)
        off[at] = length(project(matches.view_points, back) - matches.points) > 2 * relief + 1
        # A wrong window of a façade matches as well as the right one, so only the plane's failure proves depth.
        score = correlation(image.grey, sample(view.grey, positions), image.known & seen, WINDOW)
        proven = local_mean((seen & (score < _UNEXPLAINED)).astype(np.float32), off, 8) > 0.5
        doubted = (off & ~proven & dilate(ring, _RING))[at]
        free = ring & ~image.known & seen & ~dilate(off & proven, _RING // 2)
        free[at] = False
        weight = _EXACT_WEIGHT / (1 + relief**_RELIEF_POWER)
        # Far from its matches a homography drifts off the epipolar lines, so only its depth is taken.
        points, geometry = grid[::2, ::2][free[::2, ::2]], matches.geometry
        on_plane = geometry.shift(points, geometry.parallax(points, geometry.rectify(project(points, plane)))[0])
        matches = matches.only(~doubted).plus(points, project(on_plane, geometry.plane), weight)
    return matches
