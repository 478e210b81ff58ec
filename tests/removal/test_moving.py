"""Removing whatever moved, and protecting an area. In these photos people are pure green and cars pure blue."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

from incondiff_diffusers import InputError, RemovalWarning, remove_objects
from incondiff_diffusers.base.fields import dilate, pixel_grid, sample
from incondiff_diffusers.cli import main
from incondiff_diffusers.detection.objects import Found
from incondiff_diffusers.geometry import alignment, view
from incondiff_diffusers.images import read_photo

from helpers.figures import SCENE, keyed_segmenter, pure, shot
from helpers.pipelines import difference

PHOTO = shot(60, [100], [220])
VIEWS = [shot(66, [160]), shot(52, cars=[130]), shot(63, [250])]
FIGURES = pure(PHOTO) | pure(PHOTO, "car")


@pytest.fixture
def offline(replace_segmenter):
    replace_segmenter(lambda *_, **__: pytest.fail("a model was loaded"))


@pytest.fixture
def inpaint(bundled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: bundled)
    for name, picture in zip("abcd", (PHOTO, *VIEWS), strict=True):
        Image.fromarray(picture).save(f"{name}.png")
    return lambda line: main(["inpaint", *line.split()])


@pytest.mark.slow
def test_whatever_moved_goes_without_any_model(bundled, offline):
    result = remove_objects(bundled, PHOTO, "moving", VIEWS)
    assert result.mask[FIGURES].all() and not result.mask[~dilate(FIGURES, 10)].any()
    assert difference(np.asarray(result.images[0])[FIGURES], shot(60)[FIGURES]) < 6


@pytest.mark.slow
def test_it_combines_with_names_and_points(bundled):
    parked = [shot(left, cars=[170, *more]) for left, more in ((60, [220]), (66, []), (52, [120]))]
    segmenter, standing = keyed_segmenter(), pure(shot(60, cars=[170]), "car")
    passing = pure(parked[0], "car") & ~standing

    def mask(names, **points):
        return remove_objects(bundled, parked[0], names, parked[1:], segmenter=segmenter, **points).mask

    assert mask("moving")[passing].all() and not mask("moving")[standing].any()
    assert mask("car,moving")[standing | passing].all() and mask("moving", at=[(120, 80)])[standing | passing].all()
    assert not mask("car,moving", keep=[(170, 80)])[dilate(passing, 2)].any()


@pytest.mark.slow
def test_a_thing_that_moved_is_kept_by_a_point_without_any_model(bundled, offline):
    mask = remove_objects(bundled, PHOTO, "moving", VIEWS, keep=[(50, 80)]).mask
    assert not mask[:, :100].any() and mask[pure(PHOTO, "car")].all()


@pytest.mark.parametrize("name", ["moving", "obstruction"])
@pytest.mark.parametrize("views", [None, [np.zeros_like(PHOTO)]])
def test_without_a_view_that_matches_it_asks_for_one(bundled, name, views):
    with pytest.raises(InputError, match=f'"{name}", another photo must match'):
        remove_objects(bundled, PHOTO, name, views)


@pytest.mark.slow
def test_one_view_is_enough_and_its_own_passer_by_is_not_taken_for_the_photos(bundled, offline):
    result = remove_objects(bundled, PHOTO, "moving", VIEWS[0])
    assert result.mask[FIGURES].all()
    assert not result.mask[~dilate(FIGURES, 10)].any()


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_no_stranger_comes_in_where_every_view_has_one(bundled, offline, count):
    views = [shot(66, cars=[110]), shot(52, cars=[106])][:count]
    result = remove_objects(bundled, shot(60, [100]), "moving", views)
    red, green, blue = np.asarray(result.images[0])[result.mask].astype(int).T
    assert result.mask[pure(shot(60, [100]))].all()
    assert (np.abs(blue - green) - red).max() < 40, "neither pure green nor pure blue is left"


CHANGES = {
    "brighter": lambda rgb: cv2.convertScaleAbs(rgb, alpha=1.9),
    "grey": lambda rgb: cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB),
    "soft": lambda rgb: cv2.GaussianBlur(rgb, (0, 0), 1.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_still_scene_is_left_alone(bundled, offline, change):
    views = [CHANGES[change](shot(left)) for left in (66, 52, 63)]
    with pytest.warns(RemovalWarning, match="found no thing that moved"):
        result = remove_objects(bundled, shot(60), "moving", views)
    assert_array_equal(result.images[0], shot(60))


@pytest.mark.slow
def test_leaves_and_water_stay_as_the_photo_has_them(bundled):
    def frame(seed, people):
        rng, scene, grid = np.random.default_rng(seed), SCENE.copy(), pixel_grid(SCENE.shape)
        sway = cv2.resize(rng.normal(0, 1.5, (25, 37, 2)).astype(np.float32), SCENE.shape[1::-1])
        scene[:90] = sample(SCENE, grid + sway)[:90]
        scene[175:] = np.array([60, 90, 120]) + cv2.resize(rng.normal(0, 25, (40, 60)), (370, 75))[..., None].clip(
            -55, 55
        )
        return shot(60 + seed, people, scene=scene)

    mask = remove_objects(bundled, frame(0, [100]), "moving", [frame(seed, []) for seed in (1, 2, 3)]).mask
    assert mask[pure(PHOTO)].all() and not mask[:45].any() and not mask[135:].any()


@pytest.mark.slow
def test_a_passing_car_goes_whole_where_it_overlaps_a_parked_one(bundled):
    photo, passing = shot(60, cars=[150]).copy(), np.s_[85:115, 98:150]
    photo[passing] = cv2.resize(np.random.default_rng(0).integers(60, 255, (8, 12), np.uint8), (52, 30))[..., None] * [
        0,
        1,
        0,
    ]
    views = [shot(66, cars=[150]), shot(52, cars=[150])]
    result = remove_objects(bundled, photo, "person,car", views, segmenter=keyed_segmenter(), only_moving=True)
    assert result.mask[passing].all() and not result.mask[60:75].any()
    assert difference(np.asarray(result.images[0])[passing], shot(60, cars=[150])[passing]) < 10


@pytest.mark.slow
def test_what_is_protected_comes_back_unchanged(bundled, inpaint):
    protect = np.zeros(PHOTO.shape[:2], bool)
    protect[:80, :100] = True
    result = remove_objects(bundled, PHOTO, "moving", VIEWS, protect=protect, mask_grow=4)
    assert_array_equal(np.asarray(result.images[0])[protect], PHOTO[protect])
    assert result.mask[FIGURES & ~protect].all()
    Image.fromarray(protect).save("protect.png")
    Image.fromarray(dilate(FIGURES, 2)).save("mask.png")
    for number, what in enumerate(("--remove moving", "--mask mask.png --grow 3")):
        assert inpaint(f"a.png {what} --context b.png --context c.png --protect protect.png -o out{number}.png") == 0
        filled = read_photo(f"out{number}.png").rgb
        assert (filled == PHOTO)[protect].all() and not pure(filled)[~dilate(protect, 3)].any()


@pytest.mark.slow
def test_a_burst_reduces_and_describes_each_frame_once(inpaint, offline, monkeypatch):
    described, real = [], view.View.corners.func
    monkeypatch.setattr(view.View.corners, "func", lambda self: described.append(self) or real(self))
    monkeypatch.setattr(alignment, "densify", None)
    assert inpaint("a.png b.png c.png d.png --remove moving -o clean") == 0
    assert len(described) <= 2 * 4, "once as a view, and once as the photo with its hole"
    assert not any(pure(read_photo(f"clean/{name}.png").rgb).any() for name in "abcd")


@pytest.mark.slow
def test_the_command_says_what_helps_when_much_is_invented(inpaint, capsys):
    Image.fromarray(np.pad(np.ones((40, 12), bool), ((60, 60), (0, 208)))).save("m.png")
    assert inpaint("a.png --mask m.png -o alone.png") == 0
    assert "much was invented" in (out := capsys.readouterr().out) and "--context" in out
    hole = np.zeros(PHOTO.shape[:2], bool)
    hole[40:120, :5] = hole[40:120, -5:] = True
    Image.fromarray(hole).save("m.png")
    assert inpaint("a.png --mask m.png --context . --views 1 -o few.png") == 0
    assert "a higher --views uses them" in (out := capsys.readouterr().out) and "no view saw" not in out


def test_an_unknown_class_suggests_the_other_ways(inpaint, capsys):
    assert inpaint("a.png --remove lamppost -o out.png") == 1
    error = capsys.readouterr().err
    assert all(way in error for way in ("moving", "obstruction", "--at", "--mask"))


def test_a_doubtful_figure_goes_only_if_the_views_show_that_it_moved(tiny_pipe, monkeypatch):
    segmenter = keyed_segmenter()
    monkeypatch.setattr(
        segmenter, "find", lambda *given, find=segmenter.find: [own._replace(sure=False) for own in find(*given)]
    )
    photo, views = shot(60, [100, 200]), [shot(66, [200]), shot(52, [200])]
    hole = remove_objects(tiny_pipe, photo, "person", views, segmenter=segmenter).mask
    assert hole[pure(shot(60, [100]))].all() and not hole[pure(shot(60, [200]))].any()


@pytest.mark.slow
def test_a_large_doubtful_box_takes_a_figure_that_passes_and_spares_one_that_stands(tiny_pipe, monkeypatch):
    def enlarged(rgb):
        return cv2.resize(rgb, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)

    boxes = [Found("person", np.s_[120:200, x : x + 40], np.ones((1, 1), bool), sure=False) for x in (80, 280)]
    segmenter = keyed_segmenter()
    monkeypatch.setattr(segmenter, "find", lambda *given: boxes)
    photo, *views = map(enlarged, (shot(60, [100, 200]), shot(66, [200]), shot(52, [200])))
    hole = remove_objects(tiny_pipe, photo, "person", views, segmenter=segmenter).mask
    walker, statue = (hole[box.window] for box in boxes)
    assert walker.all() and not statue.any()


def small_walker(step):
    """A hand-held frame of a still scene, in which only a figure of 8 by 20 pixels moves."""
    scene = data.coffee().copy()
    scene[300:320, 100 + 40 * step : 108 + 40 * step] = 0, 255, 0
    return scene[4 * step : 360 + 4 * step, 7 * step : 540 + 7 * step]


@pytest.mark.slow
def test_a_burst_with_one_small_walker_is_not_taken_for_copies(inpaint, offline):
    for step in range(4):
        Image.fromarray(small_walker(step)).save(f"{step}.jpg", quality=92)
    assert inpaint("0.jpg 1.jpg 2.jpg 3.jpg --remove moving -o clean") == 0
    for step in range(4):
        filled = read_photo(f"clean/{step}.png").rgb.astype(int)
        assert (filled[..., 1] - filled[..., 0]).max() < 60


@pytest.mark.slow
def test_a_photo_that_fails_is_named_and_the_rest_go_on(inpaint, capsys):
    Image.fromarray(data.coffee()[:160, :220]).save("elsewhere.png")
    assert inpaint("elsewhere.png a.png b.png c.png --remove moving -o clean") == 1
    first, *_, last = capsys.readouterr().err.splitlines()
    assert "elsewhere.png was skipped" in first and "must match" in first
    assert "1 of 4 photos failed: elsewhere.png" in last
    assert sorted(path.name for path in Path("clean").iterdir()) == ["a.png", "b.png", "c.png"]
    assert not pure(read_photo("clean/a.png").rgb).any()
