"""Photos and masks as people have them, through the whole call."""

import io

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import InputError
from incondiff_diffusers.images import read_photo

from helpers.pipelines import KINDS, difference, fill, make_pipe, seeded

pytestmark = pytest.mark.filterwarnings("ignore:Context view")
PIPES = {kind: make_pipe(kind) for kind in KINDS}
GUIDED = PIPES["guided"]
either_kind = pytest.mark.parametrize("pipe", PIPES.values(), ids=KINDS)


@pytest.fixture(scope="module")
def expected(pair):
    return fill(GUIDED, *pair)


def reopened(pixels, kind, **options):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind, **options)
    return Image.open(buffer)


def sideways(pixels):
    """As a phone held upright stores it."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return reopened(np.rot90(pixels), "PNG", exif=exif)


def tensor(pixels):
    return torch.from_numpy(np.atleast_3d(pixels) / 255).float().permute(2, 0, 1)


FORMS = {
    "PIL": Image.fromarray,
    "float array": lambda pixels: pixels / 255,
    "tensor": tensor,
    "BCHW tensor": lambda pixels: tensor(pixels)[None],
    "BHWC array": lambda pixels: np.atleast_3d(pixels)[None],
    "16-bit": lambda pixels: pixels.astype(np.uint16) * 257,
    "list": lambda pixels: [pixels],
    "Photo": read_photo,
    "WebP": lambda pixels: reopened(pixels, "WEBP", lossless=True),
    "EXIF orientation": sideways,
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_the_same_picture_from_each_form(pair, expected, form):
    photo, hole, context = pair
    assert_array_equal(fill(GUIDED, *map(FORMS[form], (photo, hole * np.uint8(255), context))), expected)


@pytest.mark.slow
def test_a_stacked_batch(pair, expected):
    photo, hole, context = (torch.stack([tensor(1.0 * pixels)] * 2) for pixels in (pair[0], 255 * pair[1], pair[2]))
    assert_array_equal(GUIDED(photo, hole, context, generator=[seeded(1), seeded()]).images[1], expected)


@pytest.mark.slow
def test_a_mask_drawn_on_the_upright_phone_photo(pair, expected):
    (result,) = GUIDED(sideways(pair[0]), *pair[1:], generator=seeded()).images
    assert_array_equal(result, expected)
    assert 0x0112 not in result.getexif()


@pytest.mark.parametrize(("mode", "result_mode"), [("L", "L"), ("P", "RGB"), ("CMYK", "RGB"), ("RGBA", "RGBA")])
def test_modes_keep_their_colours(pair, expected, mode, result_mode, without_the_detector):
    photo, hole, context = Image.fromarray(pair[0]).convert(mode), pair[1], Image.fromarray(pair[2]).convert(mode)
    (result,) = GUIDED(photo, hole, context, generator=seeded()).images
    assert result.mode == result_mode
    assert_array_equal(np.asarray(result)[~hole], np.asarray(photo.convert(result_mode))[~hole])
    means = [np.asarray(image)[hole].mean(0) for image in (result, Image.fromarray(expected).convert(result_mode))]
    np.testing.assert_allclose(*means, atol=6)


MASKS = {
    "0/1": lambda white: Image.fromarray(white // 255),
    "1-bit": lambda white: Image.fromarray(white > 0),
    "palette": lambda white: Image.fromarray(np.dstack([white, 0 * white, 0 * white])).quantize(2),
    "soft": lambda white: np.maximum(white, cv2.blur(white, (5, 5))),
    "JPEG": lambda white: reopened(white, "JPEG", quality=40),
    "painted in alpha": lambda white: np.dstack([0 * white, white]),
    "twice the size": lambda white: white.repeat(2, 0).repeat(2, 1),
    "a fifth of the size": lambda white: white[::5, ::5],
}


@pytest.mark.slow
@pytest.mark.parametrize("form", MASKS)
def test_the_region_meant(pair, expected, form):
    assert_array_equal(fill(GUIDED, pair[0], MASKS[form](pair[1] * np.uint8(255)), pair[2]), expected)


@either_kind
def test_a_thin_stroke_survives_both_reductions(pipe):
    photo, stroke = np.full((300, 400, 3), (20, 90, 160), np.uint8), np.zeros((1200, 1600), bool)
    photo[:, 201], stroke[:, 805] = (255, 0, 255), True
    changed = (fill(pipe, photo, stroke) != photo).any(2)
    assert changed[:, 201].all() and changed.sum() == 300


def test_unclear_pictures_are_refused(pair):
    photo, hole, _ = pair
    for pictures, cause in [
        ((photo, hole[:, :120]), "120x120 but the photo is 160x120"),
        ((photo, np.full_like(photo, 100) + photo // 4), "like a photo rather than a mask"),
        ((np.where(hole, np.nan, 0.5), hole), "^image contains NaN"),
        ((photo, np.where(hole, np.nan, 0)), "^mask_image contains NaN"),
        ((photo, hole, np.full((8, 8), np.nan)), "^context_image contains NaN"),
        ((np.broadcast_to(photo[0, 0], (11_000, 11_000, 3)), hole), "120 megapixels"),
        ((photo,), "Both `image` and `mask_image`"),
    ]:
        with pytest.raises(InputError, match=cause):
            GUIDED(*pictures)


@pytest.mark.slow
@either_kind
def test_empty_full_and_one_pixel_masks(pipe, pair):
    photo, _, context = pair
    hole = np.zeros((120, 160), bool)
    assert_array_equal(fill(pipe, photo, hole, context), photo)
    full = fill(pipe, photo, ~hole, context)
    assert full.shape == photo.shape
    assert_array_equal(fill(pipe, 255 - photo, ~hole, context), full)
    hole[119, 159] = True
    spotted = np.where(hole[..., None], np.uint8([255, 0, 255]), photo)
    assert_array_equal((fill(pipe, spotted, hole, context) != spotted).any(2), hole)


@pytest.mark.slow
def test_growing_a_tight_mask_leaves_no_halo(pair):
    photo, hole, context = pair
    fringe = cv2.GaussianBlur(hole.astype(np.float32), (7, 7), 2)[..., None]  # 3 pixels wide, 4.3 at the corners
    magenta, green = (np.uint8(photo + fringe * (np.array(colour) - photo)) for colour in ([255, 0, 255], [0, 255, 0]))
    assert difference(fill(GUIDED, magenta, hole, context), fill(GUIDED, green, hole, context)) > 1
    clean = fill(GUIDED, photo, hole, context, mask_grow=5)
    assert_array_equal([fill(GUIDED, stained, hole, context, mask_grow=5) for stained in (magenta, green)], [clean] * 2)


@either_kind
@pytest.mark.parametrize("shape", [(53, 37), (1, 1), (40, 6000), (40_000, 3)])
def test_any_size(pipe, pair, shape):
    photo, hole = np.full((*shape, 3), (200, 120, 40), np.uint8), np.zeros(shape, bool)
    hole[shape[0] // 2 :, shape[1] // 2 :][:20, :20] = True
    result = fill(pipe, photo, hole, pair[2])
    assert result.shape == photo.shape
    assert_array_equal(result[~hole], photo[~hole])
    if pipe is GUIDED and not hole.all():
        assert difference(result[hole], photo[hole]) < 15


@pytest.mark.slow
def test_a_context_of_another_size(pair):
    photo, hole, context = pair
    result = GUIDED(photo, hole, cv2.resize(context[10:, 10:], None, fx=2.3, fy=2.3), generator=seeded())
    assert result.context_used == [[True]] and result.coverage[0][hole].mean() > 0.9
    errors = [
        difference(np.asarray(image)[hole], photo[hole]) for image in (result.images[0], fill(GUIDED, photo, hole))
    ]
    assert errors[0] < errors[1]


@pytest.mark.slow
@either_kind
def test_pixels_under_a_context_mask_never_matter(pipe, pair):
    photo, hole, context = pair
    ignored = np.roll(hole, 20, 1)
    other = np.where(ignored[..., None], 255 - context, context)
    assert_array_equal(*(fill(pipe, photo, hole, view, context_mask=ignored) for view in (context, other)))


@pytest.mark.slow
@either_kind
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), channels=st.integers(1, 4), dtype=st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_pixels_outside_never_change_and_pixels_under_never_matter(pipe, pair, seed, channels, dtype):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, rng.choice([20, 260, 260]), 2)
    photo, context = (cv2.resize(pixels, size) for pixels in pair[::2])
    photo = np.dstack([photo[..., : 1 if channels < 3 else 3], photo[..., :1]])[..., :channels] / 256
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    photo = (white * (photo + rng.random(photo.shape) / 256)).astype(dtype)
    field = cv2.resize(rng.random(rng.integers(1, rng.choice([8, 80]), 2)), size)
    hole = field < np.quantile(field, rng.choice([0.001, 0.1, 0.3, 1]))
    other = np.where(hole[..., None], (white * rng.random(photo.shape)).astype(dtype), photo)
    options = {"output_type": "photo", "padding_mask_crop": rng.choice([None, None, 5]), "jump_n_sample": 2}
    views, before = rng.choice([0, 1, 1]) * [context], photo.copy()

    first, second = (pipe(image, hole, views, generator=seeded(), **options).images[0] for image in (photo, other))
    assert first.pixels.dtype == dtype
    assert_array_equal(first.pixels[~hole], photo[~hole])
    assert_array_equal(first.pixels, second.pixels)
    assert_array_equal(photo, before)
