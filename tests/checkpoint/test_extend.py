"""Widening the frame with the bundled weights, against the truth that the photo was cut from."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

from incondiff_diffusers import UnextendedWarning, UnmatchedContextWarning
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.images.border import Border

from helpers.figures import shot
from helpers.pipelines import difference, fill, seeded

BORDER = Border(48, 24, 40, 16)
COFFEE = data.coffee()


@pytest.fixture(scope="module", params=["room 0", "room 1", "street 0", "street 1"])
def rendered(request, bundled, textures):
    """A scene's truth, its new pixels, and the results with a view from a step aside and without one."""
    kind, seed = request.param.split()
    options = {"kind": kind, "motion": "sideways", "baseline": 0.1, "transients": False}
    truth, view = render_scene(np.random.default_rng(int(seed)), textures, [(240, 320)] * 2, **options)
    photo = BORDER.inside(truth.image)
    results = (bundled(photo, None, own, extend=BORDER, generator=seeded()) for own in (view.image, None))
    return truth.image, BORDER.padded(np.zeros(photo.shape[:2], bool), True), *results


def psnr(picture, truth, region):
    return cv2.PSNR(np.asarray(picture)[region], truth[region])


@pytest.mark.slow
def test_a_view_brings_the_border_closer_to_the_truth_and_the_photo_is_unchanged(rendered):
    truth, new, guided, alone = rendered
    assert psnr(guided.images[0], truth, new) > psnr(alone.images[0], truth, new) + 2
    assert guided.coverage[0][new].mean() > 0.5 and not alone.coverage[0][new].any()
    for result in (guided, alone):
        assert_array_equal(np.asarray(result.images[0])[~new], truth[~new])


@pytest.mark.parametrize("reach", [12, 48])
@pytest.mark.slow
def test_without_a_view_the_border_beats_the_mean_colour(rendered, reach, request):
    if reach == 48 and request.node.callspec.params["rendered"] == "room 1":
        reason = "Far from the photo, the invention misses what this room holds."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    truth, new, _, alone = rendered
    flat, region = np.broadcast_to(truth[~new].mean(0).astype(np.uint8), truth.shape), new & dilate(~new, reach)
    assert psnr(alone.images[0], truth, region) > psnr(flat, truth, region)


@pytest.mark.slow
@pytest.mark.parametrize("has_view", [False, True])
def test_a_plain_sky_gets_no_bands(bundled, has_view):
    """The view is darker, and ends halfway through the new sky."""
    truth = np.concatenate(
        [np.linspace([110, 160, 230], [170, 200, 240], 200)[:, None].repeat(480, 1), COFFEE[:160, :480]]
    )
    truth, border = truth.round().astype(np.uint8), Border(80, 80, 80, 0)
    view = (0.85 * truth[40:, 40:440]).astype(np.uint8) if has_view else None
    result = bundled(border.inside(truth), None, view, extend=border, generator=seeded())
    sky = cv2.blur(np.asarray(result.images[0])[:160].astype(np.float32), (9, 9))
    steps = np.abs(sky[8:] - sky[:-8]), np.abs(sky[:, 8:] - sky[:, :-8])
    assert result.context_used == [[True] * has_view]
    assert steps[0].mean(1).max() < 4  # The sky's own gradient changes by 2.4 levels in 8 rows.
    assert steps[1].mean(0).max() < 2


@pytest.mark.slow
def test_auto_goes_as_far_as_the_views_saw(bundled):
    photo, views = COFFEE[100:300, 160:440], [COFFEE[100:300, 60:380], COFFEE[60:300, 220:500]]
    result = bundled(photo, None, views, extend="auto", generator=seeded())
    left, top, right, bottom = border = result.borders[0]
    assert 90 <= left <= 105 and 52 <= right <= 63 and top == bottom == 0  # Only one saw above, and not all of that.
    assert difference(result.images[0], COFFEE[100:300, 160 - left : 440 + right]) < 2
    assert result.coverage[0].mean() > 0.95
    assert_array_equal(border.inside(np.asarray(result.images[0])), photo)


@pytest.mark.parametrize("view", [COFFEE[120:280, 180:420], data.chelsea()], ids=["inside", "elsewhere"])
def test_auto_says_so_if_no_view_saw_beyond_the_photo(bundled, view):
    with pytest.warns(UnextendedWarning, match="not extended"):
        assert_array_equal(fill(bundled, COFFEE[100:300, 160:440], None, view, extend="auto"), COFFEE[100:300, 160:440])


@pytest.mark.slow
def test_a_mask_is_filled_too_and_a_copy_of_the_photo_does_not_bring_it_back(bundled):
    photo, hole = BORDER.inside(COFFEE[:300, :400]).copy(), np.zeros((260, 312), bool)
    hole[100:140, :50] = True
    photo[hole] = 255, 0, 255
    with pytest.warns(UnmatchedContextWarning, match="view 1 is a copy"):
        result = fill(bundled, photo, hole, [photo.copy(), COFFEE[:320, :440]], extend=BORDER)
    assert difference(BORDER.inside(result)[hole], BORDER.inside(COFFEE[:300, :400])[hole]) < 6
    assert_array_equal(BORDER.inside(result)[~hole], photo[~hole])


@pytest.mark.slow
def test_the_texture_of_a_busy_photo_is_not_stamped_over_the_border_as_grain(bundled):
    assert difference(fill(bundled, shot(60), None, shot(20), extend=(30, 0, 0, 0))[:, :30], shot(30)[:, :30]) < 2
