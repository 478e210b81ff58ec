"""A result depends on its arguments alone, whatever a scene or an `Alignment` was asked before."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from incondiff_diffusers import Alignment, InputError, remove_objects
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.geometry import build_guide
from incondiff_diffusers.pipeline.image_processor import read_plans
from incondiff_diffusers.scene import scene

from helpers.figures import keyed_segmenter, pure, shot
from helpers.pipelines import difference, fill, seeded

HOLE = np.pad(np.ones((56, 40), bool), ((52, 52), (80, 100)))


@pytest.fixture
def aligned_views(monkeypatch):
    """Lists each view each time that it is aligned."""
    views = []
    monkeypatch.setattr(scene, "build_guide", lambda *given: views.extend(given[1]) or build_guide(*given))
    return views


@pytest.mark.slow
def test_two_holes_in_either_order_get_the_same_pixels(bundled, pair):
    photo, hole, view = pair
    holes = [hole, np.roll(hole, -45, 1)]
    alone = [fill(bundled, photo, each, view) for each in holes]
    for order in ([0, 1], [1, 0]):
        alignment = Alignment()
        for number in order:
            assert_array_equal(fill(bundled, photo, holes[number], view, alignment=alignment), alone[number])


@pytest.mark.slow
def test_the_pixels_under_a_second_mask_do_not_change_its_fill(tiny_pipe, pair):
    photo, hole, view = pair
    second = np.roll(hole, -45, 1)
    fills = []
    for picture in (photo, np.where(second[..., None], np.uint8(255), photo)):
        alignment = Alignment()
        fill(tiny_pipe, picture, hole, view, alignment=alignment, ignore_strangers=False)
        fills.append(fill(tiny_pipe, picture, second, view, alignment=alignment, ignore_strangers=False))
    assert_array_equal(*fills)


def test_an_alignment_aligns_once_for_a_hole_and_prepares_each_view_once(tiny_pipe, aligned_views):
    options = {"alignment": Alignment(), "ignore_strangers": False}
    for seed in range(2):
        first = fill(tiny_pipe, shot(60, [150]), HOLE, shot(70), generator=seeded(seed), **options)
    assert len(aligned_views) == 1
    fill(tiny_pipe, first, np.roll(HOLE, -60, 1), shot(70), **options)
    assert aligned_views[1] is aligned_views[0]


@pytest.mark.slow
def test_an_alignment_is_not_misled_by_other_pictures_in_the_same_arrays(tiny_pipe):
    alignment = Alignment()
    photo = shot(60).copy()
    view = shot(70).copy()
    for photo_left, view_left in ((60, 70), (50, 70), (50, 75), (60, 70)):
        photo[:] = shot(photo_left)
        view[:] = shot(view_left)
        kept = fill(tiny_pipe, photo, HOLE, view, alignment=alignment, ignore_strangers=False)
        assert_array_equal(kept, fill(tiny_pipe, photo, HOLE, view, ignore_strangers=False))


@pytest.mark.slow
def test_a_removal_is_the_same_after_that_of_another_photo_and_from_its_own_mask(bundled):
    photos = [shot(60, [150]), shot(70, [165]), shot(45, [90])]
    segmenter = keyed_segmenter()

    def removal(first, **options):
        views = photos[:first] + photos[first + 1 :]
        return remove_objects(
            bundled, photos[first], "person", views, segmenter=segmenter, generator=seeded(), **options
        )

    alignment = Alignment()
    removal(1, alignment=alignment)
    alone = removal(0)
    assert_array_equal(removal(0, alignment=alignment).images[0], alone.images[0])
    assert_array_equal(removal(0, mask_image=alone.mask).images[0], alone.images[0])


@pytest.mark.slow
def test_a_view_that_is_given_twice_does_not_vouch_for_its_own_stranger(bundled, replace_segmenter):
    replace_segmenter(lambda self, **_: vars(self).update(vars(keyed_segmenter())))
    view = shot(66, [150])
    result = bundled(shot(60, cars=[150]), HOLE, [view, view.copy()])
    assert result.context_used == [[True, False]] and result.context_reports[0][0].mask()[pure(view)].all()


def test_a_plan_takes_no_pictures_beside_it(tiny_pipe):
    (plan,) = read_plans(shot(60), HOLE, None, None)
    with pytest.raises(InputError, match="holds the pictures"):
        tiny_pipe(shot(60), plan=plan)


@pytest.mark.slow
@pytest.mark.parametrize("views", [None, shot(70)], ids=["alone", "with a view"])
@pytest.mark.parametrize("inpainter", [None, lambda image, mask: image.rotate(180)], ids=["", "inpainter"])
def test_the_colour_under_a_transparent_margin_has_no_effect(bundled, views, inpainter):
    truth = shot(60)
    margin = np.zeros_like(HOLE)
    margin[:, 120:] = True
    options = {"ignore_strangers": False, "inpainter": inpainter}
    fills = []
    for colour in ((0, 0, 0), (255, 0, 255)):
        photo = np.dstack([np.where(margin[..., None], np.uint8(colour), truth), np.uint8(255) * ~margin])
        filled = fill(bundled, photo, HOLE, views, **options)
        assert_array_equal(filled[~HOLE], photo[~HOLE])
        fills.append(filled[..., :3])
    assert_array_equal(fills[0][HOLE], fills[1][HOLE])
    if views is not None:
        beside = HOLE & dilate(margin, 10)
        assert difference(fills[0][beside], truth[beside]) < 5
