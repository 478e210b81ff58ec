"""The doubtful places hold what is wrong with a result, and a good one has none."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.ExifTags import Base

from incondiff_diffusers import InputError
from incondiff_diffusers.cli import main
from incondiff_diffusers.geometry import Guide, View, build_guide
from incondiff_diffusers.images import Photo, Place, read_photo, review_sheet, save_photo
from incondiff_diffusers.images.border import Border
from incondiff_diffusers.images.signature import is_signed
from incondiff_diffusers.pipeline.doubt import doubt_in
from incondiff_diffusers.pipeline.places import DoubtMap

from helpers.encodings import ENCODINGS, with_more_bits
from helpers.figures import SCENE, shot
from helpers.pipelines import make_pipe, seeded

pytestmark = pytest.mark.slow
PHOTO = shot(40)
CHANGED = SCENE.copy()
CHANGED[100:124, 140:164] = SCENE[20:44, 20:44]


def mask(left, top, side=24, shape=PHOTO.shape):
    hole = np.zeros(shape[:2], bool)
    hole[top : top + side, left : left + side] = True
    return hole


def covered(places, shape=PHOTO.shape):
    inside = np.zeros(shape[:2], bool)
    for left, top, right, bottom in (place.box for place in places):
        inside[top:bottom, left:right] = True
    return inside


def places_of(pipe, photo, hole, views=None, **options):
    return pipe(photo, hole, views, generator=seeded(), ignore_strangers=False, **options).places[0]


def test_a_fill_that_the_views_saw_has_none(bundled):
    assert places_of(bundled, PHOTO, mask(100, 60), [shot(60), shot(25)]) == []
    assert places_of(bundled, PHOTO, mask(0, 0, 0)) == []


def test_of_two_holes_only_the_one_that_no_view_saw_is_listed(bundled):
    unseen = mask(10, 100)
    seen = mask(150, 40)
    places = places_of(bundled, PHOTO, seen | unseen, shot(90))
    assert places[0].reason == "invented" and covered(places)[unseen].all() and not covered(places)[seen].any()


def test_an_invention_in_a_clear_sky_is_not_worth_a_look(bundled):
    photo = PHOTO.copy()
    photo[:90] = 120, 170, 230
    assert places_of(bundled, photo, mask(100, 20)) == []


def test_a_dispute_that_the_cut_settled_is_not_listed(bundled):
    assert places_of(bundled, PHOTO, mask(92, 52, 40), [shot(60), shot(25, scene=CHANGED)]) == []


def worst_place(guide):
    """Of a fill that is the true photo, and that the views of the `guide` are said to have seen."""
    hole = np.float32(~guide.image.known)
    doubt = DoubtMap(hole.shape, None)
    doubt.add(doubt_in(guide, np.float32(PHOTO), hole, np.ones_like(hole)), np.s_[0:160, 0:220])
    return doubt.places()[0]


def test_views_that_disagree_and_warps_that_differ_are_named_as_the_reason():
    guide = build_guide(View(PHOTO, mask(92, 52, 40)), [View(shot(60)), View(shot(25, scene=CHANGED))])
    place = worst_place(guide)
    assert place.reason == "disagreed" and covered([place])[mask(100, 60)].all()
    view = guide.views[0]
    shifted = replace(view.main, colours=np.roll(view.main.colours, 8, 1))
    assert worst_place(Guide(guide.image, [replace(view, warps=[view.main, shifted])])).reason == "unaligned"


def test_what_a_mask_missed_is_listed_beside_a_doubtful_fill(bundled):
    views = [shot(90), shot(100, top=50)]
    places = places_of(bundled, shot(40, [180]), mask(10, 100), views)
    leftovers = [place for place in places if place.reason == "leftover"]
    assert covered(leftovers)[65:95, 143:157].all()


def test_there_are_at_most_six_and_the_worst_is_first(bundled):
    holes = [mask(8 + 54 * (n % 4), 20 + 80 * (n // 4), 10 + 2 * n) for n in range(8)]
    places = places_of(bundled, PHOTO, np.any(holes, 0))
    assert len(places) == 6 and [place.area for place in places] == sorted(place.area for place in places)[::-1]
    assert all(place.box[2] - place.box[0] <= PHOTO.shape[1] / 4 + 2 for place in places)


def test_places_are_in_the_pixels_of_the_result(bundled):
    hole = mask(100, 60)
    assert covered(places_of(bundled, PHOTO, hole, width=440), (320, 440))[120:168, 200:248].all()
    places = places_of(bundled, PHOTO, hole, extend=(4, 0, 0, 0))
    assert covered(places[:1], (160, 224))[60:84, 104:128].all()


def test_a_hole_across_the_join_of_a_360_degree_photo_is_listed_on_both_sides(bundled):
    photo = Photo(SCENE[:180, :360], info={"xmp": b'<x GPano:ProjectionType="equirectangular"/>'})
    hole = np.roll(mask(0, 80, 30, (180, 360)), -15, 1)
    inside = covered(places_of(bundled, photo, hole), hole.shape)
    assert inside[hole].all() and not inside[:, 60:300].any()


def test_an_unguided_model_gives_no_list():
    assert make_pipe("unguided")(PHOTO, mask(100, 60)).places is None


def shows(sheet, crop):
    """Whether the sheet holds these very pixels."""
    corners = np.argwhere((sheet == crop[0, 0]).all(2))
    return any(np.array_equal(sheet[y : y + len(crop), x : x + crop.shape[1]], crop) for y, x in corners)


@pytest.mark.parametrize("name", ["16 bits", "dark linear"])
def test_a_sheet_shows_each_place_before_and_after_at_full_size(name):
    border = Border(6, 0, 0, 0)
    before = ENCODINGS[name].photo(with_more_bits(PHOTO))
    after = ENCODINGS[name].photo(with_more_bits(border.padded(PHOTO[::-1])))
    places = [Place((46, 40, 76, 70), "invented", 900), Place((200, 130, 226, 160), "unaligned", 50)]
    sheet = review_sheet(before, after, places, border).colour
    for left, top, right, bottom in (place.box for place in places):
        assert shows(sheet, before.developed[top:bottom, left - 6 : right - 6])
        assert shows(sheet, after.developed[top:bottom, left:right])
    with pytest.raises(InputError, match="pass the `border`"):
        review_sheet(before, after, places)


@pytest.fixture
def command(bundled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: bundled)
    exif = Image.Exif()
    exif[Base.Artist] = "Ada Lovelace"
    save_photo(Photo(PHOTO, info={"exif": exif.tobytes()}), "in.png")
    Image.fromarray(shot(60)).save("view.png")
    Image.fromarray(mask(100, 60)).save("mask.png")

    def run(flags):
        assert main(f"inpaint in.png --mask mask.png --keep-strangers -o out.png --force {flags}".split()) == 0
        return capsys.readouterr().out

    return run


def test_the_command_prints_the_places_with_what_would_help_and_writes_their_sheet(command):
    heading, place, advice = command("--review sheet.png").splitlines()
    assert heading.startswith("in.png: check these places") and "--context" in advice and "--inpainter" in advice
    left, top, right, bottom = map(int, place.removeprefix("  1. ").removesuffix(": much was invented").split(","))
    sheet = read_photo("sheet.png")
    assert all(shows(sheet.rgb, rgb[top:bottom, left:right]) for rgb in (PHOTO, read_photo("out.png").rgb))
    assert is_signed(sheet) and b"Ada" not in Path("sheet.png").read_bytes()
    command("--review bare.png --no-metadata")
    assert not is_signed(read_photo("bare.png"))
    assert_array_equal(read_photo("bare.png").rgb, sheet.rgb)


def test_the_command_says_when_there_is_none(command):
    assert command("--context view.png --review sheet.png") == "in.png: no place in the fill is doubtful.\n"
    assert read_photo("sheet.png").size[1] < 64
