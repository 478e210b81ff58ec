"""Widening the frame with the bundled weights, against the truth that the photo was cut from."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.images.border import Border
from incondiff_diffusers.pipeline.extent import UnextendedWarning
from incondiff_diffusers.pipeline.inpaint import UnmatchedContextWarning

from helpers.pipelines import difference, fill, seeded

BORDER = Border(48, 24, 40, 16)
COFFEE = data.coffee()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["room", "street"])
def test_a_view_gives_the_true_border_and_without_one_it_still_follows_the_scene(bundled, textures, kind, seed):
    options = {"kind": kind, "motion": "sideways", "baseline": 0.1, "transients": False}
    truth, view = (
        own.image for own in render_scene(np.random.default_rng(seed), textures, [(240, 320)] * 2, **options)
    )
    photo = BORDER.inside(truth)
    new = BORDER.padded(np.zeros(photo.shape[:2], bool), True)
    guided, alone = (bundled(photo, None, own, extend=BORDER, generator=seeded()) for own in (view, None))
    with_view, without = (np.asarray(own.images[0]) for own in (guided, alone))
    flat = np.broadcast_to(photo.mean((0, 1)).astype(np.uint8), truth.shape)
    scores = [cv2.PSNR(own[new], truth[new]) for own in (with_view, without, flat)]
    print(scores, guided.coverage[0][new].mean())
    assert scores[0] > scores[1] + 2 and scores[1] > scores[2]
    assert guided.coverage[0][new].mean() > 0.5 and not alone.coverage[0][new].any()
    assert_array_equal(BORDER.inside(with_view), photo)
    assert_array_equal(BORDER.inside(without), photo)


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
    print([own.max() for own in steps], steps[0].mean(1).max(), steps[1].mean(0).max())
    assert result.context_used == [[True] * has_view]
    assert steps[0].mean(1).max() < 4  # The sky's own gradient changes by 2.4 levels in 8 rows.
    assert steps[1].mean(0).max() < 2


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


def test_a_mask_is_filled_too_and_a_copy_of_the_photo_does_not_bring_it_back(bundled):
    photo, hole = BORDER.inside(COFFEE[:300, :400]).copy(), np.zeros((260, 312), bool)
    hole[100:140, :50] = True
    photo[hole] = 255, 0, 255
    with pytest.warns(UnmatchedContextWarning, match="view 1 is a copy"):
        result = fill(bundled, photo, hole, [photo.copy(), COFFEE[:320, :440]], extend=BORDER)
    assert difference(BORDER.inside(result)[hole], BORDER.inside(COFFEE[:300, :400])[hole]) < 6
    assert_array_equal(BORDER.inside(result)[~hole], photo[~hole])
