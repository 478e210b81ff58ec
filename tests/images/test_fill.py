"""Pixels outside the hole never change, and pixels under it never matter."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from incondiff_diffusers.images import read_photo

SEEDED = settings(derandomize=True, deadline=None, max_examples=150, database=None)
SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
SHARES = st.sampled_from([0, 0.02, 0.5, 0.98, 1])


def noise(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype=dtype, endpoint=True)


@pytest.mark.slow
@SEEDED
@given(SIZES, st.integers(1, 4), st.sampled_from([np.uint8, np.uint16, np.float32, np.float64]), SHARES)
@example((37, 53), 3, np.uint8, 0.5)
@example((3, 5000), 4, np.uint16, 0.5)
def test_arrays(shape, channels, dtype, share):
    rng = np.random.default_rng(shape)
    pixels, other = noise(rng, (2, *shape, channels), dtype)
    hole, fill, before = rng.random(shape) < share, noise(rng, (*shape, 3), np.uint8), pixels.copy()
    result = read_photo(pixels).filled(fill, hole)
    twin = read_photo(np.where(hole[..., None], other, pixels)).filled(fill, hole)

    assert result.pixels.dtype == dtype and result.size == shape[::-1]
    np.testing.assert_array_equal(pixels, before)
    np.testing.assert_array_equal(result.pixels[~hole], pixels[~hole])
    np.testing.assert_array_equal(result.pixels, twin.pixels)
    if channels >= 3:
        np.testing.assert_array_equal(result.rgb[hole], fill[hole])
    else:
        np.testing.assert_allclose(result.rgb[hole][:, 0], fill[hole] @ [0.299, 0.587, 0.114], atol=1)


@SEEDED
@given(SIZES, st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"]), SHARES)
def test_pil_modes(shape, mode, share):
    rng = np.random.default_rng(shape)
    image = Image.fromarray(noise(rng, (*shape, 4), np.uint8)).convert(mode)
    hole, fill = rng.random(shape) < share, noise(rng, (*shape, 3), np.uint8)
    twin = image.copy()
    twin.paste(image.rotate(180), mask=Image.fromarray(hole))
    result = read_photo(image).filled(fill, hole).to_pil()

    assert result.mode == mode or mode in ("1", "P", "CMYK")
    np.testing.assert_array_equal(np.array(result.convert("RGBA"))[~hole], np.array(image.convert("RGBA"))[~hole])
    np.testing.assert_array_equal(result, read_photo(twin).filled(fill, hole).to_pil())


@pytest.mark.parametrize("around", [0, 100, 255])
def test_no_alpha_outline_remains(around):
    rgba, hole = np.full((20, 20, 4), around, np.uint8), np.zeros((20, 20), bool)
    rgba[8:12, 8:12, 3], hole[6:14, 6:14] = 255 - around, True
    assert (read_photo(rgba).filled(rgba[..., :3], hole).alpha == around).all()


def test_to_float_keeps_full_precision():
    deep = noise(np.random.default_rng(0), (5, 7), np.uint16)
    result = read_photo(deep).to_float()
    assert result.dtype == np.float32
    np.testing.assert_array_equal(np.rint(result * 65535), np.dstack([deep] * 3))
    np.testing.assert_array_equal(read_photo(result).to_float(), result)
    np.testing.assert_array_equal(read_photo(deep).to_pil(), deep)
