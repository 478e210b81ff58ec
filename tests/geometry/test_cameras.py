"""Cameras and shared depth, from exact matches between made-up cameras."""

import numpy as np
import pytest

from incondiff_diffusers.base.fields import length, nearest_pixels, pixel_grid
from incondiff_diffusers.geometry import View, bundle
from incondiff_diffusers.geometry.bundle import place_cameras, refine_cameras
from incondiff_diffusers.geometry.cameras import Cameras
from incondiff_diffusers.geometry.epipolar import fit_epipolar
from incondiff_diffusers.geometry.stereo import Correspondences
from incondiff_diffusers.geometry.triangulation import triangulate

SHAPE = 120, 160
HOLE = np.zeros(SHAPE, bool)
HOLE[40:80, 55:105] = True
PHOTOS = [View(np.zeros((*SHAPE, 3), np.uint8), HOLE), *[View(np.zeros((*SHAPE, 3), np.uint8))] * 3]
POSES = [[0, 0, 0, 0, 0, 0], [0, 0.1, 0, 0.5, 0, 0], [0.05, -0.1, 0.1, -0.4, 0.2, 0.1], [0, 0.15, 0, 0.8, -0.3, 0.2]]
LENSES = [[0.1, 0.01, 0, 0], [0.1, 0.01, 0, 0], [-0.1, 0, 0, 0], [0.2, -0.01, 0, 0]]
TRUE = Cameras(np.array([SHAPE[::-1]] * 4), np.c_[POSES, LENSES], (0, 1, 2, 3))


def inverse_depth(points, relief):
    """A wall, rippled by `relief`, with a bump that the hole hides."""
    x, y = points.T
    return 0.2 + relief * np.sin(x / 25) * np.cos(y / 20) + 0.05 * np.exp(-((x - 80) ** 2 + (y - 60) ** 2) / 120)


def matches(a, b, relief, slip=0.0):
    grid = pixel_grid(SHAPE).reshape(-1, 2)
    p, q = (TRUE.transfer(0, camera, grid, inverse_depth(grid, relief))[0] for camera in (a, b))
    keep = ((p >= 0) & (q >= 0) & (p < [159, 119]) & (q < [159, 119])).all(1) & ~(HOLE.ravel() & (a == 0))
    p, q = p[keep], q[keep] + np.float32([0, slip])
    return Correspondences(fit_epipolar(p[::20], q[::20], SHAPE, SHAPE)[0], p, q, np.ones(len(p), np.float32))


def errors_in_hole(pairs, view, relief):
    cameras = refine_cameras(place_cameras([SHAPE] * 4, pairs), pairs)
    found = triangulate(PHOTOS, cameras, pairs)[view]
    inside = HOLE[nearest_pixels(found.points, SHAPE)]
    assert inside.sum() > 0.7 * HOLE.sum()  # Borrowed points keep 3 pixels from the matches at the rim.
    truth = TRUE.transfer(0, view, found.points[inside], inverse_depth(found.points[inside], relief))[0]
    return length(found.view_points[inside] - truth)


def test_measuring_undoes_a_transfer():
    points, near = np.float32([[10, 20], [150, 100]]), np.array([0.1, 0.3])
    measured, _, residual = TRUE.measure(2, 3, points, TRUE.transfer(2, 3, points, near)[0])
    np.testing.assert_allclose(measured, near, atol=1e-4)
    assert residual.max() < 0.01


@pytest.mark.parametrize("relief", [0.03, 0.0], ids=["rippled", "flat outside the hole"])
def test_two_views_lend_the_depth_in_the_hole_to_a_third(relief):
    pairs = {pair: matches(*pair, relief) for pair in [(0, 1), (0, 2), (0, 3), (1, 2)]}
    errors = errors_in_hole(pairs, 3, relief)
    # Borrowed depth passes through three fitted cameras. The worst point is off by 0.58, of a bump worth 6 pixels.
    assert np.quantile(errors, 0.95) < 0.5 and errors.max() < 0.7


def test_a_view_that_matches_only_another_view_is_placed():
    pairs = {pair: matches(*pair, 0.03) for pair in [(0, 1), (0, 2), (1, 2), (1, 3)]}
    assert errors_in_hole(pairs, 3, 0.03).max() < 0.5


def test_matches_that_the_other_pairs_contradict_are_dropped():
    pairs = {pair: matches(*pair, 0.03) for pair in [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]}
    assert errors_in_hole(pairs | {(0, 3): matches(0, 3, 0.03, slip=25)}, 3, 0.03).max() < 1


def test_views_that_do_not_reach_the_image_are_not_placed():
    assert place_cameras([SHAPE] * 4, {pair: matches(*pair, 0.03) for pair in [(1, 2), (2, 3)]}) is None


def test_the_jacobians_of_the_adjustment_equal_finite_differences():
    rng, tiny = np.random.default_rng(0), 1e-7
    cameras, near = TRUE.moved(rng.normal(0, 0.02, TRUE.parameters.shape)), rng.uniform(0.1, 0.3, 8)
    source = np.arange(8) % 4
    tracks = bundle.Tracks(np.arange(8), source, (source + 1) % 4, *rng.uniform(0, 120, (2, 8, 2)))
    residuals = bundle._residuals(cameras, tracks, near)
    jacobian, sliding = bundle._jacobians(cameras, tracks, near, residuals)
    nudges = tiny * np.eye(cameras.parameters.size).reshape(-1, *cameras.parameters.shape)
    measured = np.dstack([bundle._residuals(cameras.moved(nudge), tracks, near) - residuals for nudge in nudges]) / tiny
    np.testing.assert_allclose(jacobian.reshape(measured.shape), measured, atol=1e-3)
    np.testing.assert_allclose(sliding, (bundle._residuals(cameras, tracks, near + tiny) - residuals) / tiny, atol=1e-3)
