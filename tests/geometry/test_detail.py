"""Between a photo's own size and working size."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from incondiff_diffusers.base.fields import dilate, pixel_grid, resize, resize_window, touched
from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.geometry import View, build_guide, quilted
from incondiff_diffusers.geometry.grain import Grain
from incondiff_diffusers.pipeline.enlarging import enlarge_fill

from helpers.figures import shot


def test_noise_is_grain_and_the_texture_of_a_busy_photo_is_not():
    noisy = np.random.default_rng(0).normal(128, 8, (160, 220, 3)).round().astype(np.uint8)
    assert Grain.of(noisy).energies.max() == pytest.approx(8**2, rel=0.25)
    assert Grain.of(shot(60)) is None


@pytest.mark.parametrize("shape", [(97, 131), (96, 50), (13, 131), (32, 33), (1, 1)])
def test_touched_pixels_are_those_that_resizing_reads(shape):
    mask = np.random.default_rng(0).random((97, 131)) < 0.01
    assert_array_equal(touched(mask, shape), resize(mask.astype(np.float32), shape) > 0)


def test_a_window_of_an_enlargement():
    values, window = np.random.default_rng(0).random((20, 30), np.float32), np.s_[0:41, 100:173]
    np.testing.assert_allclose(resize_window(values, (111, 173), window), resize(values, (111, 173))[window], atol=0.03)


@pytest.mark.parametrize("pixels", [40**2, 150**2, 400**2])
@pytest.mark.parametrize("zoom", [1, 3, 20])
def test_a_view_never_shows_its_unknown_pixels(pixels, zoom):
    rng = np.random.default_rng(0)
    photo, unknown = rng.integers(256, size=(301, 403, 3), dtype=np.uint8), dilate(rng.random((301, 403)) < 1e-3, 4)
    before = photo.copy()
    a, b = (View(rgb, unknown, pixels) for rgb in (photo, np.where(unknown[..., None], 255 - photo, photo)))
    positions = pixel_grid(a.shape) / zoom + 10
    assert_array_equal(a.rgb, b.rgb)
    assert_array_equal(a.render(positions), b.render(positions))
    assert_array_equal(photo, before)


def test_a_tinted_fill_leaves_no_step_at_the_rim_of_a_scene_with_parallax(textures):
    scene = {"kind": "room", "motion": "sideways", "baseline": 0.1, "transients": False}
    photo, view = (v.image for v in render_scene(np.random.default_rng(1), textures, [(600, 800)] * 2, **scene))
    hole = cv2.ellipse(np.zeros((600, 800), np.uint8), (400, 300), (150, 190), 0, 0, 360, 1, -1) > 0
    image = View(photo, hole, 160 * 120)
    guide = quilted(build_guide(image, [View(view, None, 160 * 120)]))
    assert len(guide.views) == 1
    tint = np.float32([-12, 0, 12])
    plain, tinted = (
        enlarge_fill(image, hole, guide.blend() + own * ~image.known[..., None], guide.layers, guide.shares())
        for own in (0 * tint, tint)
    )
    rim, middle = hole & dilate(~hole, 2), ~dilate(~hole, 110)
    assert np.abs((tinted[rim].astype(int) - photo[rim]).mean(0)).max() < 2
    np.testing.assert_allclose((tinted[middle].astype(int) - plain[middle]).mean(0), tint, atol=1)
