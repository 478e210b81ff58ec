"""A masked thing that stands in the views too is not painted back, and a mask across surfaces is still restored."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import UnchangedFillWarning, choose_views
from incondiff_diffusers.base.fields import dilate, erode, lookup
from incondiff_diffusers.base.rectangles import rectangles

from helpers.figures import pure, shot
from helpers.geometry import correspondence
from helpers.pipelines import difference, fill, seeded
from helpers.rooms import room_with

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_the_detector")]


def seen_behind(room, number):
    """The pixels of the first photo whose background another photo sees."""
    positions, seen = correspondence(room.views[0], room.views[number])
    return seen & lookup(~room.masks[number], positions)


@pytest.mark.parametrize(("thing", "seed", "count"), [("crate", 1, 3), ("bin", 2, 2), ("chair", 3, 3)])
def test_a_masked_thing_is_kept_out_of_every_view(bundled, textures, thing, seed, count):
    room = room_with(thing, textures, seed, count)
    photo, *views = room.photos
    hole = room.masks[0]
    result = bundled(photo, hole, views, generator=seeded())
    for report, mask in zip(result.context_reports[0], room.masks[1:], strict=True):
        assert report.mask()[erode(mask, 2)].mean() > 0.98, "with the sides that the photo does not see"
        assert report.mask().sum() < 2.5 * mask.sum()
    truth = room.empty[0][hole]
    error = difference(np.asarray(result.images[0])[hole], truth)
    assert error < 1.05 * difference(fill(bundled, photo, hole)[hole], truth), "the views do no harm"
    hidden = hole & ~np.any([seen_behind(room, number) for number in range(1, count)], 0)
    assert result.coverage[0][erode(hidden, 2)].mean() < 0.2, "coverage counts only what was seen behind it"


def test_without_the_search_the_views_paint_it_back(bundled, textures):
    room = room_with("crate", textures, 1, baseline=0.1)
    photo, *views = room.photos
    core = erode(room.masks[0], 6)
    result = bundled(photo, room.masks[0], views, ignore_strangers=False, generator=seeded())
    assert not any(report.mask().any() for report in result.context_reports[0])
    searched = fill(bundled, photo, room.masks[0], views)
    assert difference(np.asarray(result.images[0])[core], photo[core]) < 0.5 * difference(searched[core], photo[core])


def test_a_view_that_the_thing_has_left_is_used_whole(bundled, textures):
    room = room_with("crate", textures, 1)
    hole = room.masks[0]
    result = bundled(room.photos[0], hole, [room.photos[1], room.empty[2]], generator=seeded())
    assert not result.context_reports[0][1].mask()[room.masks[2]].any()
    assert result.coverage[0][hole].mean() > 0.7


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_intact_rectangles_are_restored_as_if_they_were_painted_over(bundled, textures, seed):
    photo, view = room_with("crate", textures, seed, 2, baseline=0.15).photos
    hole = rectangles(np.random.default_rng(seed), photo.shape[:2])
    painted = np.where(hole[..., None], np.uint8([255, 0, 255]), photo)
    assert_array_equal(fill(bundled, photo, hole, view), fill(bundled, painted, hole, view))


def test_a_poster_that_the_views_paint_back_is_told_of(bundled):
    poster = dilate(pure(shot(60, cars=[150]), "car"), 3)
    with pytest.warns(UnchangedFillWarning, match="views show the same there.*a view without it"):
        bundled(shot(60, cars=[150]), poster, shot(70, cars=[150]))
    with warnings.catch_warnings(action="error", category=UnchangedFillWarning):
        bundled(shot(60, cars=[150]), poster, shot(70))


def test_the_view_from_farther_aside_is_chosen(textures, tmp_path):
    room = room_with("crate", textures, 1, 5, baseline=None)
    shares = {number: seen_behind(room, number)[room.masks[0]].mean() for number in range(1, 5)}
    near, *_, far = sorted(shares, key=shares.get)
    assert shares[far] > 2 * shares[near]
    for name, number in {"a_near": near, "b_far": far}.items():
        Image.fromarray(room.photos[number]).save(tmp_path / f"{name}.png")
    assert choose_views(room.photos[0], room.masks[0], tmp_path, 1) == [tmp_path / "b_far.png"]
