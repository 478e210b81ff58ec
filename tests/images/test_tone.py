"""A deep picture is developed to an ordinary one, whatever its encoding, and that can be undone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from incondiff_diffusers.images import Photo, read_context, read_photo
from incondiff_diffusers.images.curves import CURVES, HLG, PQ, srgb_light
from incondiff_diffusers.images.profiles import curve_of
from incondiff_diffusers.images.spaces import build_profile
from incondiff_diffusers.images.tone import Tone

from helpers.encodings import ENCODINGS, LINEAR, with_more_bits
from helpers.figures import SCENE

RGB = SCENE[::2, ::2]
PICTURE = with_more_bits(RGB)
HOLE = np.pad(np.ones((40, 40), bool), ((40, 45), (70, 75)))
RAMP = np.linspace(0, 1, 1024)


def test_the_curves_of_hdr_have_the_reference_white_of_bt_2408():
    assert CURVES[PQ].signal(np.array(1.0)) == pytest.approx(0.58, abs=0.002)
    assert CURVES[HLG].signal(np.array(1.0)) == pytest.approx(0.75, abs=0.002)


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_is_seen_as_the_ordinary_picture(name):
    seen = read_context(ENCODINGS[name].photo(PICTURE), Photo(RGB)).rgb
    assert np.abs(seen.astype(int) - RGB).mean() < 0.7


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize(("gain", "top"), [(1, 1), (32, 1), (0.5, 2.5)])
def test_a_tone_is_undone_to_the_last_of_16_bits(curve, gain, top):
    tone = Tone(curve, gain, top)
    stored = np.arange(2**16, dtype=np.uint16)
    assert (np.diff(tone.levels(stored)[::64]) > 0).all()
    assert_allclose(65535 * tone.stored(tone.levels(stored)), stored, atol=2 if curve == PQ else 0.5)


def test_bright_highlights_are_neither_clipped_nor_darken_the_rest():
    light = srgb_light(PICTURE)
    light[:10] *= 12
    seen = Photo(light, info=LINEAR).developed
    assert np.median(seen[10:]) > 0.6 * np.median(RGB[10:])
    assert (seen[:10] == 255).mean() < 0.05


@pytest.mark.parametrize("pixels", [RGB // 8, RGB // 8 * np.uint16(257), RGB // 8 / 255])
def test_8_bits_are_taken_as_they_are_in_any_dtype(pixels):
    photo = Photo(pixels, info=LINEAR)
    assert photo.tone is None
    assert_array_equal(photo.developed, RGB // 8)


def test_what_is_in_the_hole_does_not_set_the_tone():
    photo = ENCODINGS["dark linear"].photo(PICTURE)
    painted = Photo(np.where(HOLE[..., None], np.uint16(65535), photo.colour), info=photo.info)
    assert painted.tone != photo.tone == painted.toned_outside(HOLE).tone


def test_a_view_shares_the_tone_unless_it_was_exposed_quite_otherwise():
    photo = ENCODINGS["dark linear"].photo(PICTURE)
    darker = Photo(photo.colour // 3, info=photo.info)
    brighter = Photo(photo.colour * 16, info=photo.info)
    assert read_context(darker, photo).deep.develop.tone == photo.tone != darker.tone
    assert_array_equal(read_context(brighter, photo).rgb, photo.developed)


def test_a_view_in_other_primaries_keeps_its_depth():
    photo = ENCODINGS["dark linear"].photo(PICTURE)
    deep = read_context(ENCODINGS["PQ"].photo(PICTURE), photo).deep
    levels = deep.develop(deep.colour)
    assert np.abs(levels - 255 * PICTURE).mean() < 0.4
    assert len(np.unique(levels)) > 20_000


def test_the_curve_of_a_profile_is_recognised():
    assert curve_of(build_profile(RAMP**1.8)) == curve_of(build_profile(RAMP**2.4, None)) == curve_of(b"damaged") == 13
    for code, curve in CURVES.items():
        assert curve_of(build_profile(curve.light(RAMP) / curve.light(RAMP)[-1])) == code


def test_a_fill_passes_white_only_if_the_photo_does():
    fill = np.full(PICTURE.shape, 400, np.float32)
    assert read_photo(PICTURE).filled(fill, HOLE).colour.max() == 1
    assert read_photo(1.5 * PICTURE).filled(fill, HOLE).colour[HOLE].min() > 1.5
