"""The forms of `extend`, and how it goes with the other arguments."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from incondiff_diffusers import InConDiffInpaintBlocks, InputError, remove_objects
from incondiff_diffusers.images.border import Border

from helpers.figures import keyed_segmenter, shot
from helpers.pipelines import KINDS, fill, make_pipe, seeded


@pytest.mark.parametrize(
    ("extend", "border"),
    [
        ((1, 2, 3, 4), (1, 2, 3, 4)),
        (np.array([9, 0, 0, 0]), (9, 0, 0, 0)),
        ("0, 7, 0, 0", (0, 7, 0, 0)),
        ("16:9", (26, 0, 27, 0)),
        (1.0, (0, 20, 0, 20)),
        ("4:3", (0, 0, 0, 0)),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_each_form_gives_its_border_around_the_same_pixels(pair, kind, extend, border):
    result = make_pipe(kind)(pair[0], extend=extend)
    assert result.borders == [border]
    assert_array_equal(Border(*border).inside(np.asarray(result.images[0])), pair[0])


@pytest.mark.parametrize("extend", [100, 100.0, True, (1, 2), (1, 2, 3, -4), (1.5, 0, 0, 0), "wide", "1:0", "", np.nan])
def test_anything_else_is_refused(tiny_pipe, pair, extend):
    with pytest.raises(InputError, match="`extend` takes the pixels"):
        tiny_pipe(pair[0], extend=extend)


def test_auto_needs_a_view_and_the_canvas_has_a_limit(tiny_pipe, pair):
    with pytest.raises(InputError, match="needs a `context_image`"):
        tiny_pipe(pair[0], extend="auto")
    with pytest.raises(InputError, match=r"extended photo is .* over the limit"):
        tiny_pipe(pair[0], extend=(10**6,) * 4)


@pytest.mark.slow
def test_each_picture_of_a_batch_has_its_own_border(tiny_pipe, pair):
    result = tiny_pipe([pair[0], pair[0][:, :100]], extend="1:1", num_images_per_prompt=2)
    assert result.borders == [(0, 20, 0, 20), (10, 0, 10, 0)] * 2
    assert [image.size for image in result.images] == [(160, 160), (120, 120)] * 2
    assert tiny_pipe(*pair).borders is None


@pytest.mark.slow
def test_it_equals_a_canvas_made_by_hand_and_only_the_mask_grows(tiny_pipe, pair):
    (photo, hole, view), border = pair, Border(16, 0, 8, 4)
    by_hand = fill(tiny_pipe, border.padded(photo, False), border.padded(hole, True), view)
    assert_array_equal(fill(tiny_pipe, photo, hole, view, extend=border), by_hand)
    assert_array_equal(border.inside(fill(tiny_pipe, photo, hole, extend=border, mask_grow=5))[:35], photo[:35])


@pytest.mark.slow
def test_the_blocks_extend_as_the_pipeline_does(bundled, pair):
    blocks = InConDiffInpaintBlocks().init_pipeline()
    blocks.load_components()
    state = blocks(image=pair[0], extend=(16, 0, 0, 0), generator=seeded())
    assert_array_equal(state.get("images")[0], fill(bundled, pair[0], extend=(16, 0, 0, 0)))
    assert state.get("mask_image").getbbox() == (0, 0, 16, 120)


@pytest.mark.slow
def test_a_removed_car_stays_out_and_a_kept_person_stays_on_the_wider_canvas(bundled):
    photo, view, border = shot(60, [100], [220]), shot(20, cars=[220]), Border(40, 0, 0, 0)
    options = {"segmenter": keyed_segmenter(), "keep": [(50, 80)], "extend": border, "generator": seeded()}
    result = remove_objects(bundled, photo, "person,car", view, **options)
    picture = np.asarray(result.images[0])
    assert result.borders == [border] and result.mask[60:100, 160:180].all()
    assert_array_equal(border.inside(picture)[~result.mask], photo[~result.mask])
    assert result.context_masks[0][70:90, 205:215].all()
    assert not ((picture[..., 2] > 200) & (picture[..., 0] < 60)).any()
