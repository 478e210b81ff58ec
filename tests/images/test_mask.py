"""Masks as people make them give the region they meant."""

import io

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from incondiff_diffusers.base import InputError
from incondiff_diffusers.images import grow_mask, read_mask, split_mask_batch

SIZE = (96, 64)
HOLE = np.zeros((64, 96), bool)
HOLE[13:35, 21:50] = True
WHITE = HOLE.astype(np.uint8) * 255
PHOTO = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
SECOND = np.roll(HOLE, 40, axis=1)


def painted(inside, outside, where=HOLE):
    return np.where(where[..., None], inside, outside).astype(np.uint8)


def palette(colours, **info):
    image = Image.fromarray(HOLE.astype(np.uint8))
    image.putpalette(colours)
    image.info.update(info)
    return image


def jpeg(pixels, quality):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


MASKS = {
    "bool": HOLE,
    "0/1": HOLE.astype(np.uint8),
    "0/1 int64": HOLE.astype(np.int64),
    "0/1 PIL": Image.fromarray(HOLE.astype(np.uint8)),
    "0/1 divided by 255": HOLE / 255,
    "0/255": WHITE,
    "0/255 float": WHITE.astype(np.float32),
    "16-bit": Image.fromarray(WHITE.astype(np.uint16) * 257),
    "1-bit": Image.fromarray(HOLE),
    "bool tensor": torch.from_numpy(HOLE),
    "probabilities": torch.from_numpy(HOLE)[None] * 0.8 + 0.1,
    "palette": palette([0, 0, 0, 128, 0, 0]),
    "palette with a clear background": palette([255, 255, 255, 0, 0, 255], transparency=0),
    "blue brush": painted((0, 0, 255), 0),
    "off-black and off-white": painted(235, 16),
    "JPEG": jpeg(WHITE, 75),
    "poor JPEG": jpeg(WHITE, 15),
    "opaque RGBA": painted(255, (0, 0, 0, 255)),
    "RGBA with unused alpha": painted((255, 255, 255, 0), 0),
    "white strokes on a layer": painted((255, 255, 255, 255), 0),
    "white strokes on a white layer": painted((255, 255), (255, 0)),
    "black strokes on a layer": painted((0, 0, 0, 255), 0),
    "translucent red strokes": painted((255, 0, 0, 100), 0),
    "erased from black": painted(0, (0, 0, 0, 255)),
    "erased from the photo": np.dstack([PHOTO, 255 - WHITE]),
    "half erased from the photo": np.dstack([PHOTO, 255 - WHITE // 3]),
}


@pytest.mark.parametrize("kind", MASKS)
def test_the_region_meant(kind):
    hole = read_mask(MASKS[kind], SIZE)
    assert hole.dtype == bool
    np.testing.assert_array_equal(hole, HOLE)


@pytest.mark.parametrize("in_alpha", [False, True])
def test_soft_edges_are_cut_halfway(in_alpha):
    soft = cv2.GaussianBlur(WHITE, (0, 0), 2)
    mask = np.dstack([np.full_like(soft, 255), soft]) if in_alpha else soft
    np.testing.assert_array_equal(read_mask(mask, SIZE), soft >= 128)


def test_black_on_white_fills_the_white():
    np.testing.assert_array_equal(read_mask(255 - WHITE, SIZE), ~HOLE)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (PHOTO, "like a photo"),
        (painted(255, PHOTO // 2 + 30), "like a photo"),
        (painted((255, 0, 0), 255), "light background"),
        (WHITE + SECOND.astype(np.uint8) * 80, "bright and faint marks"),
        (HOLE + 2 * SECOND, "too faint"),
        (PHOTO / 255e2, "too faint"),
        (np.dstack([PHOTO, WHITE]), "90% transparent"),
        (painted(0, (255, 255, 255, 255)), "10% transparent"),
        (np.dstack([WHITE, 255 - 255 * SECOND.astype(np.uint8)]), "10% transparent"),
        (HOLE * 8.0 - 4, "mask > 0"),
        (np.where(HOLE, np.nan, 0), "NaN"),
        (WHITE[:, :64], "64x64 but the photo is 96x64"),
    ],
)
def test_ambiguous_masks_name_the_cause(mask, cause):
    with pytest.raises(InputError, match=f"^mask_image .*{cause}"):
        read_mask(mask, SIZE)


@pytest.mark.parametrize("value", [False, 0, 0.0, (0, 0, 0, 255), (255, 255, 255, 0), (0, 0, 0, 0)])
def test_empty(value):
    assert not read_mask(np.tile(value, (64, 96, 1)), SIZE).any()


@pytest.mark.parametrize("value", [True, 1, 1.0, 255, (255, 0, 0), (255, 255, 255, 255)])
def test_full(value):
    assert read_mask(np.tile(value, (64, 96, 1)), SIZE).all()


def test_scaling_by_whole_factors_is_exact():
    large = HOLE.repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_array_equal(read_mask(HOLE, (288, 192)), large)
    np.testing.assert_array_equal(read_mask(large, SIZE), HOLE)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(8, 300), st.integers(8, 300), st.floats(0.07, 4), st.floats(0, 0.999), st.floats(0, 0.999))
def test_one_pixel_survives_any_scale_in_place(width, height, scale, x, y):
    mask = np.zeros((height, width), np.uint8)
    mask[int(y * height), int(x * width)] = 255
    size = round(width * scale), round(height * scale)
    rows, columns = np.nonzero(read_mask(mask, size))
    assert len(rows)
    assert abs(rows - y * size[1]).max() <= scale + 2 and abs(columns - x * size[0]).max() <= scale + 2


def test_growing_adds_a_disc():
    y, x = np.mgrid[-10:11, -10:11]
    for radius in (0, 1, 5, 100):
        np.testing.assert_array_equal(grow_mask((x == 0) & (y == 0), radius), x**2 + y**2 <= radius**2)
    assert not grow_mask(x > 99, 10**6).any()
    with pytest.raises(InputError, match="-1"):
        grow_mask(HOLE, -1)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_mask_batches(count):
    masks = np.stack([np.roll(HOLE, index) for index in range(count)])
    tensor = torch.from_numpy(masks)
    for batch in (list(masks), masks, masks[..., None], masks[:, None], tensor, tensor[:, None]):
        items, batched = split_mask_batch(batch, "mask_image")
        assert batched
        np.testing.assert_array_equal([read_mask(item, SIZE) for item in items], masks)


def test_single_masks_are_not_batches():
    tensor = torch.from_numpy(HOLE)
    for mask in (HOLE, HOLE[..., None], np.dstack([WHITE] * 3), tensor, tensor[None], tensor.expand(3, -1, -1)):
        (item,), batched = split_mask_batch(mask, "mask_image")
        assert not batched
        np.testing.assert_array_equal(read_mask(item, SIZE), HOLE)
