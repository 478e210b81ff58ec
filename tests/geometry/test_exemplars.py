"""The softness of a view, and the photo's patches that stand in for what it lacks."""

import numpy as np
import pytest
from skimage import data

from incondiff_diffusers.base.fields import blur
from incondiff_diffusers.geometry.exemplars import Exemplars, band_strengths, softness

GRAVEL = np.repeat(data.gravel()[:160, :160, None], 3, 2).astype(np.float32)


def test_softness_grows_with_blur_and_is_0_for_a_sharper_view():
    views = 2 * GRAVEL - blur(GRAVEL, 1), GRAVEL, blur(GRAVEL, 0.7), blur(GRAVEL, 1.5)
    sharper, same, soft, softer = (softness(*(band_strengths(x).mean((0, 1)) for x in (GRAVEL, own))) for own in views)
    assert sharper == same == 0 and 0.2 < soft < softer


@pytest.mark.parametrize("box", [np.s_[60:101, 55:108], np.s_[0:37, 123:160]])
def test_a_repeating_texture_lends_the_true_detail(box):
    truth, known = np.tile(GRAVEL[:20, :20], (8, 8, 1)), np.ones((160, 160), bool)
    known[box] = False
    mosaics, kinship = Exemplars(np.where(known[..., None], truth, blur(truth, 0.8)), known).mosaics(box)
    assert kinship.min() > 0.99
    for mosaic in mosaics:
        assert np.corrcoef((mosaic - blur(mosaic, 1)).ravel(), (truth - blur(truth, 1))[box].ravel())[0, 1] > 0.8


def test_without_a_known_patch_nothing_is_lent():
    assert not Exemplars(GRAVEL, np.indices((160, 160))[0] < 10).mosaics(np.s_[40:80, 40:80])[0].any()
