"""The fill of a deep photo is as good as that of an ordinary one, and has all the bits of its views."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from incondiff_diffusers import Alignment, remove_objects
from incondiff_diffusers.base.fields import blur, erode
from incondiff_diffusers.images import Photo
from incondiff_diffusers.images.curves import srgb_light

from helpers.encodings import ENCODINGS, LINEAR, psnr, with_more_bits
from helpers.figures import SCENE, keyed_segmenter, shot
from helpers.pipelines import seeded

pytestmark = pytest.mark.slow


def filled(pipe, photo, hole, view=None, **options):
    return pipe(photo, hole, view, generator=seeded(), ignore_strangers=False, output_type="photo", **options).images[0]


@pytest.fixture(scope="module")
def usual_psnr(bundled, pair):
    photo, hole, view = pair
    return psnr(filled(bundled, photo, hole, view).to_float()[hole], with_more_bits(photo)[hole])


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_is_within_1_db_of_srgb(bundled, pair, usual_psnr, name):
    encoding = ENCODINGS[name]
    picture = with_more_bits(pair[0])
    hole = pair[1]
    photo = encoding.photo(picture)
    result = filled(bundled, photo, hole, encoding.photo(with_more_bits(pair[2], 1)))
    assert_array_equal(result.colour[~hole], photo.colour[~hole], strict=True)
    assert psnr(encoding.picture(result)[hole], picture[hole]) > usual_psnr - 1
    assert len(np.unique(result.colour[hole])) > 500


def test_a_dark_linear_photo_takes_an_ordinary_view(bundled, pair, usual_psnr):
    encoding = ENCODINGS["dark linear"]
    picture = with_more_bits(pair[0])
    hole = pair[1]
    result = filled(bundled, encoding.photo(picture), hole, pair[2])
    assert psnr(encoding.picture(result)[hole], picture[hole]) > usual_psnr - 1


def test_things_are_found_by_name_in_a_dark_linear_photo(bundled):
    encoding = ENCODINGS["dark linear"]
    photo, view = (encoding.photo(rgb / np.float32(255)) for rgb in (shot(40, [120]), shot(60)))
    options = {"segmenter": keyed_segmenter(), "generator": seeded(), "output_type": "photo"}
    result = remove_objects(bundled, photo, "person", view, **options)
    assert result.mask[60:100, 80:100].all()
    assert psnr(encoding.picture(result.images[0])[result.mask], shot(40)[result.mask] / 255) > 30


def scene_with(patch, zoom):
    """A scene with a `patch` set into it, twice from places 16 pixels apart, and a hole in that patch."""
    scene = cv2.resize(SCENE, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC) / np.float32(255)
    scene[80 : 80 + len(patch), 130 : 130 + patch.shape[1]] = patch[..., None]
    hole = np.zeros(scene.shape[:2], bool)
    hole[104:152, 154:202] = True
    return scene[:, 16:], hole[:, 16:], scene[:, :-16]


@pytest.mark.parametrize(("zoom", "options"), [(1, {}), (2, {"padding_mask_crop": 400, "height": 256, "width": 256})])
def test_detail_that_8_bits_cannot_hold_comes_from_the_view(bundled, zoom, options):
    """The patch is large enough to show that the photo has no grain, which would drown that detail."""
    faint = blur(np.random.default_rng(0).normal(size=(110 * zoom, 240 * zoom)).astype(np.float32), 1.5)
    picture, hole, view = scene_with((128 + 0.45 * faint / np.abs(faint).max()) / 255, zoom)
    result = filled(bundled, np.where(hole[..., None], 0, picture), hole, view, **options).to_float()
    inside = erode(hole, 3)
    assert np.ptp(np.rint(255 * picture[hole])) == 0
    assert np.corrcoef(result[inside][:, 1], picture[inside][:, 1])[0, 1] > 0.8


def test_a_highlight_that_only_the_view_saw_keeps_its_light(bundled):
    lamp = np.full((96, 96), 0.5, np.float32)
    lamp[36:60, 36:60] = 3
    picture, hole, view = (plane.copy() for plane in scene_with(lamp, 1))
    picture[0, 0] = 1.1
    photo, view = (Photo(srgb_light(plane), info=LINEAR) for plane in (picture, view))
    middle = np.s_[122:134, 156:168]
    assert filled(bundled, photo, hole, view).colour[middle].mean() > 0.7 * photo.colour[middle].mean() > 8


def test_a_deep_result_depends_neither_on_the_hole_nor_on_an_alignment(bundled, pair):
    encoding = ENCODINGS["16 bits"]
    hole = pair[1]
    photo = encoding.photo(with_more_bits(pair[0]) / 4)
    views = [encoding.photo(with_more_bits(pair[2], seed) / 4) for seed in (1, 2)]
    alignment = Alignment()
    filled(bundled, photo, hole, views[0], alignment=alignment)
    painted = np.where(hole[..., None], np.uint16(65535), photo.colour)
    assert_array_equal(
        filled(bundled, painted, hole, views[1], alignment=alignment).colour,
        filled(bundled, photo, hole, views[1]).colour,
    )


@pytest.mark.parametrize(
    "options",
    [{"extend": (8, 0, 0, 8)}, {"strength": 0.5}, {"inpainter": lambda image, mask: image}],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("channels", [1, 3])
def test_what_is_invented_has_the_brightness_of_a_dark_photo(bundled, pair, options, channels):
    photo = Photo(ENCODINGS["dark linear"].photo(with_more_bits(pair[0])).colour[..., :channels])
    result = filled(bundled, photo, pair[1], **options)
    assert result.colour.mean() == pytest.approx(photo.colour.mean(), rel=0.1)
    assert result.colour.max() < 1.2 * 65535 / 32
