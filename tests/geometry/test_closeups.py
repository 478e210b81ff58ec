"""A view that shows a small part of a wide panorama."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

from incondiff_diffusers import UnmatchedContextWarning
from incondiff_diffusers.evaluation.metrics import psnr
from incondiff_diffusers.geometry import View, build_guide

from helpers.pipelines import seeded

pytestmark = pytest.mark.slow
WIDTH = 34_000
LEFT, RIGHT = (cv2.resize(side, (1200, 800), interpolation=cv2.INTER_CUBIC) for side in data.stereo_motorcycle()[:2])


def panorama(height, left):
    """Blotches with the motorcycle from the column `left` on, and a hole in the motorcycle."""
    blotches = np.random.default_rng(0).integers(0, 256, (height // 50, WIDTH // 50, 3), np.uint8)
    photo = cv2.resize(blotches, (WIDTH, height))
    top = (height - 800) // 2
    photo[top : top + 800, left : left + 1200] = LEFT
    hole = np.zeros((height, WIDTH), bool)
    hole[top + 325 : top + 475, left + 525 : left + 675] = True
    return photo, hole


def from_the_side(view):
    """Its horizon then crosses the panorama."""
    corners = np.float32([[0, 0], [1200, 0], [0, 800], [1200, 800]])
    moved = corners + np.float32([[0, -20], [0, 20], [0, 20], [0, -20]])
    return cv2.warpPerspective(view, cv2.getPerspectiveTransform(corners, moved), (1200, 800), flags=cv2.INTER_CUBIC)


def call(pipe, photo, hole, view):
    return pipe(photo, hole, view, ignore_strangers=False, generator=seeded(), output_type="photo")


@pytest.mark.parametrize(
    ("height", "left", "view", "least_psnr"),
    [(2500, 20_000, from_the_side(LEFT), 35), (2500, 32_800, RIGHT, 20), (900, 5000, RIGHT, 20)],
    ids=["same spot", "parallax at the far end", "a coarse match"],
)
def test_a_narrow_view_fills_a_hole_in_a_panorama(bundled, height, left, view, least_psnr):
    photo, hole = panorama(height, left)
    truth = photo[hole]
    photo[hole] = 255, 0, 255
    result = call(bundled, photo, hole, view)
    assert result.context_used == [[True]]
    assert result.coverage[0][hole].mean() > 0.9
    assert psnr(result.images[0].rgb[hole], truth) > least_psnr


def test_the_pixels_under_the_hole_have_no_effect():
    photo, hole = panorama(1500, 9000)
    before = build_guide(View(photo, hole), [View(RIGHT)]).blend()
    photo[hole] = 0
    assert_array_equal(build_guide(View(photo, hole), [View(RIGHT)]).blend(), before)


def test_the_view_is_found_without_a_hole():
    photo, hole = panorama(2500, 20_000)
    guide = build_guide(View(photo), [View(RIGHT)])
    assert guide.seen(~View(photo, hole).known) > 0.9


def test_a_view_of_another_place_is_still_left_out(bundled):
    with pytest.warns(UnmatchedContextWarning, match="does not match"):
        call(bundled, *panorama(900, 5000), data.coffee())


@pytest.mark.parametrize("view", [cv2.resize(RIGHT, (600, 400)), cv2.resize(data.coffee(), (2400, 1600))])
def test_an_ordinary_photo_is_aligned_as_a_whole_alone(view, monkeypatch):
    """With a small copy of a whole view, and with a view of its own size that does not match."""
    monkeypatch.setattr(View, "part", lambda *_: pytest.fail("a part was read"))
    hole = np.zeros((1600, 2400), bool)
    hole[:100, :100] = True
    guide = build_guide(View(cv2.resize(LEFT, (2400, 1600)), hole), [View(view)])
    assert bool(guide.layers) == (len(view) == 400)
