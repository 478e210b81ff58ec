"""Copies of a photo and results made from it are no views of its place, and shots from its tripod are."""

import io

import numpy as np
import pytest
from PIL import Image
from skimage import data

from incondiff_diffusers import choose_views
from incondiff_diffusers.images import save_photo
from incondiff_diffusers.scene.copies import is_copy

from helpers.figures import pure, shot

SCENE = data.coffee()[40:340, 100:500]
HOLE = np.pad(np.ones((40, 40), bool), ((200, 60), (40, 320)))


def tripod_shots(noise, depth=10, exposure=0):
    """The photo, which has a round blemish in its hole, and a clean view."""
    rng, (y, x) = np.random.default_rng(0), np.indices(HOLE.shape)
    blemish = depth * (np.hypot(y - 220, x - 60) < 14)[..., None]
    pictures = SCENE - blemish, SCENE + float(exposure)
    return [(own + rng.normal(0, noise, own.shape)).clip(0, 255).round().astype(np.uint8) for own in pictures]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "depth", "exposure"), [(0, 10, 0), (3, 10, 0), (2, -10, 0), (2, 10, -5)])
def test_a_clean_tripod_view_takes_out_a_faint_blemish(bundled, noise, depth, exposure):
    photo, view = tripod_shots(noise, depth, exposure)
    result = bundled(photo, HOLE, view)
    error = (np.asarray(result.images[0]) - SCENE.astype(int))[212:228, 52:68]
    assert result.context_used == [[True]] and abs(error.mean()) < 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["view.png", "view.jpg"])
def test_a_clean_tripod_view_is_chosen_from_a_folder(tmp_path, name):
    for picture, file in zip(tripod_shots(1.5), (f"photo{name[-4:]}", name), strict=True):
        Image.fromarray(picture).save(tmp_path / file)
    assert choose_views(tmp_path / f"photo{name[-4:]}", HOLE, tmp_path) == [tmp_path / name]


@pytest.mark.parametrize("size", [(400, 300), (200, 150), (148, 111), (600, 450)])
@pytest.mark.parametrize("quality", [50, 90])
def test_a_copy_that_shows_the_faint_blemish_is_still_a_copy(size, quality):
    photo, _ = tripod_shots(2)
    Image.fromarray(photo).resize(size).save(file := io.BytesIO(), "JPEG", quality=quality)
    assert is_copy(photo, HOLE, np.array(Image.open(file)))


@pytest.mark.slow
def test_results_saved_from_python_are_passed_over(bundled, tmp_path):
    photo, view = shot(60, [150]), shot(70)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    Image.fromarray(view).save(tmp_path / "view.png")
    result = bundled(photo, pure(photo), mask_grow=6).images[0]
    for name, options in {"a.png": {}, "b.jpg": {}, "c.jpg": {"quality": 95}, "d.tif": {}}.items():
        result.save(tmp_path / name, **options)
    Image.fromarray(np.array(result)).save(tmp_path / "from_array.png")
    bundled(photo, pure(photo), width=176).images[0].save(tmp_path / "smaller.png")
    other = shot(50, [180])
    save_photo(bundled(other, pure(other), output_type="photo").images[0], tmp_path / "of_another_photo.jpg")
    assert choose_views(tmp_path / "photo.png", pure(photo), tmp_path, 9) == [tmp_path / "view.png"]
    assert choose_views(photo, pure(photo), [tmp_path / "a.png"]) == [tmp_path / "a.png"], "a file that is named"


@pytest.mark.parametrize("gamma", [1, 0.7])
def test_a_cropped_and_graded_copy_is_no_view(tmp_path, gamma):
    copy = (255 * (SCENE[10:280, 20:380] / 255) ** gamma * [1, 0.95, 0.85]).astype(np.uint8)
    Image.fromarray(copy).resize((300, 225)).save(tmp_path / "copy.jpg", quality=85)
    assert choose_views(SCENE, HOLE, tmp_path) == choose_views(SCENE, np.ones_like(HOLE), tmp_path) == []
