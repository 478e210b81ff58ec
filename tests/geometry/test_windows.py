"""A large photo's holes get windows of their own, in which the alignment is refined."""

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from skimage.data import gravel

from incondiff_diffusers.base.fields import dilate, length, pixel_grid, rescale, sample
from incondiff_diffusers.geometry import View, build_guide
from incondiff_diffusers.geometry.refinement import zoom
from incondiff_diffusers.geometry.view import WORKING_PIXELS, working_shape
from incondiff_diffusers.geometry.windows import plan_windows

from helpers.pipelines import difference, fill, make_pipe, seeded

PIXELS = 256 * 256


@pytest.mark.parametrize("seed", range(20))
def test_windows_share_out_the_hole_with_surroundings_and_bounded_work(seed):
    rng = np.random.default_rng(seed)
    hole = np.zeros(rng.integers(200, 1500, 2), bool)
    count = rng.choice([1, 2, 5, 40, 500])
    for y, x in rng.integers(hole.shape, size=(count, 2)):
        hole[y : y + rng.integers(1, 3 + 400 // count), x : x + rng.integers(1, 3 + 400 // count)] = True
    windows, owners = plan_windows(hole, PIXELS), np.zeros(hole.shape, int)
    for window in windows:
        own = np.zeros_like(hole)
        own[window.box] = window.own
        owners += own
        assert dilate(own, 64)[window.box].sum() == dilate(own, 64).sum()
    assert_array_equal(owners, hole)
    assert len(windows) <= 12 and sum(min(window.pixels, window.own.size) for window in windows) <= 5 * PIXELS


def test_a_small_hole_keeps_its_resolution_beside_a_large_one_and_near_ones_share_a_window():
    hole = np.zeros((2000, 3000), bool)
    hole[500:1500, 500:1000] = hole[900:930, 1150:1170] = hole[900:930, 1200:1220] = True
    large, small = plan_windows(hole, WORKING_PIXELS)
    assert large.own.sum() == 500_000 and large.pixels == WORKING_PIXELS
    assert small.own.sum() == 1200 and working_shape(small.own.shape, small.pixels) == small.own.shape


@pytest.mark.slow
@pytest.mark.parametrize("side", [40, 500])
def test_a_window_corrects_what_working_size_could_not_see(side):
    """The view ripples by a pixel or two, which is a fifth of a pixel at working size."""
    layers = (cv2.resize(gravel()[:size, :size], (1600, 1600), interpolation=cv2.INTER_CUBIC) for size in (100, 512))
    photo = cv2.cvtColor(cv2.addWeighted(next(layers), 0.5, next(layers), 0.5, 0), cv2.COLOR_GRAY2RGB)
    grid = pixel_grid(photo.shape)
    view = sample(photo, grid + 20 + 2 * np.sin(grid[..., ::-1] / 90), cv2.INTER_CUBIC)
    truth = grid - 20
    for _ in range(3):
        truth = grid - 20 - 2 * np.sin(truth[..., ::-1] / 90)
    hole = np.zeros(photo.shape[:2], bool)
    hole[600 : 600 + side, 500 : 500 + side] = True
    whole = build_guide(View(photo, hole, 200 * 200), [View(view, None, 200 * 200)])
    (window,) = plan_windows(hole, PIXELS)
    rim, errors = hole & dilate(~hole, 3), []
    for guide, box in ((whole, np.s_[:, :]), (zoom(whole, photo, hole, window), window.box)):
        points = rescale(pixel_grid(hole[box].shape), hole[box].shape, guide.image.shape)
        found = rescale(sample(guide.layers[1].positions, points), whole.image.shape, hole.shape)
        errors.append(length(found - truth[box])[rim[box]].mean())
    assert errors[1] < min(0.5, 0.7 * errors[0]), errors


@pytest.fixture
def large(pair):
    photo, hole = cv2.resize(pair[0], (640, 480)), np.zeros((480, 640), bool)
    hole[40:70, 50:70] = hole[380:440, 500:560] = True
    return photo, hole


@pytest.mark.slow
def test_latents_are_the_whole_photo_at_working_size_whatever_its_windows(large):
    pipe, (photo, hole), shapes = make_pipe("guided"), large, []
    pipe.transformer.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    latents = pipe(photo, hole, output_type="latent", generator=seeded()).images
    assert len(shapes) == 2 * 2 and latents.shape == (1, 3, 112, 160)
    shown = (latents[0, :, :111, :148].permute(1, 2, 0).numpy() + 1) * 127.5
    assert difference(shown, cv2.resize(fill(pipe, photo, hole), (148, 111), interpolation=cv2.INTER_AREA)) < 2

    noise = torch.randn(latents.shape, generator=seeded())
    first, again, other = (fill(pipe, photo, hole, latents=own, eta=0.0) for own in (noise, noise, -noise))
    assert difference(first, again) == 0 < difference(first, other)
    assert_array_equal(fill(pipe, photo, hole, callback_on_step_end=lambda *call: call[3]), fill(pipe, photo, hole))
    whitened = fill(pipe, photo, hole, callback_on_step_end=lambda *call: {"latents": torch.ones_like(latents)})
    assert np.median(whitened[hole]) > 240


def test_a_crop_gains_resolution(large):
    pipe, (photo, hole) = make_pipe("guided"), large
    hole[:100] = False
    assert pipe(photo, hole, padding_mask_crop=18, output_type="latent").images.shape == (1, 3, 96, 96)
    assert pipe(photo, hole, padding_mask_crop=18, height=48, output_type="latent").images.shape == (1, 3, 48, 48)


@pytest.mark.slow
def test_pixels_under_one_hole_never_reach_another_window(large, pair):
    pipe, (photo, hole), view = make_pipe("guided"), large, cv2.resize(pair[2], (640, 480))
    hole[100:300, 150:400] = True
    assert_array_equal(fill(pipe, photo, hole, view), fill(pipe, np.where(hole[..., None], ~photo, photo), hole, view))
