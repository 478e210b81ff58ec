"""Removing by name and choosing views. In these photos people are pure green and cars pure blue."""

import json
import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms
from skimage import data

from incondiff_diffusers import (
    InConDiffInpaintPipeline,
    InputError,
    Segmenter,
    bundled_checkpoint,
    choose_views,
    remove_objects,
)
from incondiff_diffusers.cli import main
from incondiff_diffusers.detection import DEFAULT_CLASSES
from incondiff_diffusers.detection.classes import lacking, resolve
from incondiff_diffusers.detection.objects import Found, paint
from incondiff_diffusers.evaluation import methods
from incondiff_diffusers.images import read_photo, save_photo
from incondiff_diffusers.images.signature import signed
from incondiff_diffusers.scene import Unwanted

from helpers.figures import SCENE, ColourKey, pure, shot
from helpers.pipelines import difference, make_pipe, planned, seeded

PIPE = make_pipe("guided", num_inference_steps=1)


def pixels(path):
    return read_photo(path).rgb


def write(**pictures):
    for name, picture in pictures.items():
        Image.fromarray(picture).save(f"{name}.png")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def segmented(replace_segmenter):
    """Replaces the networks with a colour key, and lists the whole pictures that it is shown."""
    model = ColourKey()
    replace_segmenter(lambda self, *_, **__: vars(self).update(_model=model, _default=model))
    return model.shown


@pytest.fixture
def inpaint(segmented, monkeypatch):
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: PIPE)
    write(a=shot(60, [150]), b=shot(70, [165]), c=shot(45, [90]))
    return lambda line: main(["inpaint", *line.split()])


def test_names_as_people_type_them():
    assert resolve(" People, CARS;traffic_light,,buses,Sofa", DEFAULT_CLASSES) == [
        "person",
        "car",
        "traffic light",
        "bus",
        "couch",
    ]
    assert resolve(["indoor", "chair"], DEFAULT_CLASSES) == ["chair", "dining table", "couch"]
    assert set(resolve("outdoor", DEFAULT_CLASSES)) == {
        "person",
        "car",
        "bus",
        "bicycle",
        "traffic light",
        "truck",
        "motorcycle",
    }
    assert lacking("outdoor,indoor,dog", DEFAULT_CLASSES) == ["pole", "armchair"]
    for names, cause in (
        ("persn", "mean person.*airplane, apple"),
        ("person car", "mean person,car"),
        (",", "No class"),
    ):
        with pytest.raises(InputError, match=cause):
            resolve(names, DEFAULT_CLASSES)


def test_a_doubtful_thing_is_masked_only_in_views():
    found = Found("person", np.s_[0:40, 0:40], np.pad(np.ones((5, 5), bool), 5), sure=False)
    assert not paint([found], (50, 50)).any() and paint([found], (50, 50), generous=True)[11:29, 11:29].all()


@pytest.mark.slow
def test_nobody_comes_in_from_the_view(segmented):
    photo, view, clean = shot(60, [150]), shot(70, [160]), shot(60)
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())  # An untrained one invents too badly.
    result = remove_objects(pipe, photo, "person", view, generator=seeded())
    filled, mask = np.asarray(result.images[0]), result.mask
    assert mask[58:102, 90:110].all() and not mask[:55].any() and mask.sum() < 2.5 * pure(photo).sum()
    assert result.context_masks[0][pure(view)].all() and result.context_masks[0].sum() > mask.sum()
    assert_array_equal(filled[~mask], photo[~mask])
    both = np.s_[62:98, 102:108]
    unmasked = np.asarray(pipe(photo, mask, view, ignore_strangers=False, generator=seeded()).images[0])
    assert (filled[..., 1].astype(int) - filled[..., ::2].max(2))[mask].max() < 30
    assert difference(filled[both], clean[both]) < 0.6 * difference(unmasked[both], clean[both])


@pytest.mark.slow
def test_views_are_converted_to_the_photos_profile_once(segmented):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, green = profile.index(b"rXYZ"), profile.index(b"gXYZ")
    profile[red], profile[green] = profile[green], profile[red]
    photo, view = Image.fromarray(shot(60, [150])), shot(70)
    photo.info["icc_profile"] = bytes(profile)
    result = remove_objects(PIPE, photo, "person", view, generator=seeded())
    assert result.mask[pure(shot(60, [150]))].all()
    assert_array_equal(result.images[0], planned(PIPE, photo, result.mask, view, Unwanted(Segmenter(), ["person"])))


def test_only_what_moved(segmented):
    photo, view = shot(60, cars=[100, 200]), shot(70, cars=[100, 240])
    result = remove_objects(PIPE, photo, "car", view, only_moving=True)
    assert result.mask[60:100, 140:160].all() and not result.mask[:, :120].any()
    assert not result.context_masks[0][:, :120].any()
    # A view is searched only where it would be copied, so its car is masked once it stands behind the hole.
    (ignored,) = remove_objects(PIPE, photo, "car", shot(70, cars=[100, 214]), only_moving=True).context_masks
    assert ignored[60:100, 144:164].all() and not ignored[:, :120].any()


def test_finding_nothing_and_a_presets_gaps_are_told(inpaint, segmented, capsys):
    with pytest.warns(UserWarning, match="found no dog or cat"):
        assert_array_equal(remove_objects(PIPE, "a.png", "dog,cat", "b.png").images[0], pixels("a.png"))
    assert inpaint("a.png --context b.png --remove indoor -o out.png") == 0
    gap, nothing = capsys.readouterr().err.splitlines()
    assert "no class for armchair" in gap and "a.png: found no chair, dining table or couch" in nothing
    assert_array_equal(pixels("out.png"), pixels("a.png"))
    assert len(segmented) == 2


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--context b.png --grow 2", "--context . --views 1", "--context . --only-moving"])
def test_a_saved_mask_gives_the_same_result(inpaint, flags, capsys):
    assert inpaint(f"a.png {flags} --remove person -o first.png --save-mask mask.png --coverage seen.png") == 0
    assert "--mask mask.png --ignore person" in capsys.readouterr().out
    assert inpaint(f"a.png {flags} --mask mask.png --ignore person -o second.png") == 0
    assert_array_equal(pixels("second.png"), pixels("first.png"))
    assert not pure(pixels("first.png")).any() and capsys.readouterr().err == ""


@pytest.mark.slow
def test_the_command_equals_the_call_and_decodes_each_file_once(inpaint, monkeypatch):
    expected = remove_objects(PIPE, "a.png", "person", ["b.png", "c.png"], generator=seeded())
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file.name) or real(file))
    assert inpaint("a.png --context b.png --context c.png --remove person -o out.png") == 0
    assert opened == ["a.png", "b.png", "c.png"]
    assert_array_equal(pixels("out.png"), expected.images[0])


@pytest.mark.slow
def test_views_are_chosen_by_what_they_add_to_the_hole():
    photo = shot(75, [100, 250])
    write(left=shot(0), left_again=shot(5, top=50), right=shot(150), blocked=shot(70, [100, 250], top=30))
    write(above=SCENE[:95, 60:320], elsewhere=data.coffee()[:160, :220])
    chosen = [path.stem for path in choose_views(photo, pure(photo), ".", 2)]
    assert sorted(name.removesuffix("_again") for name in chosen) == ["left", "right"]
    assert {path.stem for path in choose_views(photo, pure(photo), ".", 9)} == {"left", "left_again", "right"}


def test_a_view_in_which_the_obstacle_has_barely_moved_comes_last():
    photo = shot(60, [150])
    barely = shot(62).copy()
    barely[60:100, 91:111] = photo[60:100, 90:110]
    write(barely=barely, clear=shot(110))
    assert [path.stem for path in choose_views(photo, pure(photo), ".")] == ["clear", "barely"]


@pytest.mark.slow
def test_views_in_which_others_stand_in_the_way_come_last():
    photo, names = shot(60, cars=[150]), ("a", "b", "c")
    write(**{name: shot(61 + step, [147 + 3 * step], top=41 + step) for step, name in enumerate(names)})
    write(clear=shot(100), clear_too=shot(20))
    assert {path.stem for path in choose_views(photo, pure(photo, "car"), ".", 2)} == {"clear", "clear_too"}


def test_the_one_view_that_someone_has_left_is_not_outvoted_by_those_in_which_they_still_stand():
    dark, hole = SCENE.copy(), pure(shot(60, [150]))
    dark[100:140, 150:170] = 10  # The figure differs plainly from all that it hides.
    write(**{f"still{step}": shot(62 + 3 * step, [150], [220 + step], 41 + step, dark) for step in range(4)})
    write(clear=cv2.resize(shot(100, scene=dark), None, fx=0.8, fy=0.8))
    assert choose_views(shot(60, [150], scene=dark), hole, ".", 1) == [Path("clear.png")]


@pytest.mark.slow
def test_what_else_lies_in_a_folder_is_left_out(inpaint, segmented, capsys):
    photo = Image.open("a.png")
    photo.resize((330, 240)).save("copy.JPG", quality=85)
    photo.crop((20, 10, 200, 150)).save("cropped.png")
    shutil.copy("c.png", "c2.png")
    Image.fromarray(shot(55)).save(".hidden.png")
    save_photo(signed(read_photo(shot(58))), "result.jpg")
    write(a_mask=pure(shot(60, [150])))
    Path("notes.txt").write_text("notes")
    Path("cut.png").write_bytes(b"")
    Path("inner.png").mkdir()
    assert inpaint("a.png --context . --views 9 --remove person -o out.png") == 0
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()[0].removeprefix("a.png: chose ").split(", ")) == ["b.png", "c.png"]
    assert err.count("\n") == 1 and "'cut.png' is damaged" in err and len(segmented) == 1
    assert inpaint("a.png --context inner.png --remove person -o alone.png") == 0
    assert "no other photo that sees the hole" in capsys.readouterr().err


def test_a_tripod_shot_is_no_copy():
    photo = shot(60, [150])
    write(same_place=shot(60, [200]))
    assert choose_views(photo, pure(photo), ".") == [Path("same_place.png")]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_folder(monkeypatch):
    monkeypatch.setattr("cv2.getNumThreads", lambda: 1)  # With more, the peak depends on how the threads coincide.
    photo, peaks = shot(60, [150]), []
    for count in (5, 25):
        write(**{f"view{index}": shot(40 + 2 * index) for index in range(count)})
        tracemalloc.start()
        assert len(choose_views(photo, pure(photo), ".", 1)) == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.slow
def test_several_photos_serve_each_other(inpaint, segmented):
    assert inpaint("a.png b.png c.png --remove person -o new/clean --save-mask masks") == 0
    assert len(segmented) == 3
    for name, left in (("a", 60), ("b", 70), ("c", 45)):
        hole = pure(pixels(f"{name}.png"))
        assert difference(pixels(f"new/clean/{name}.png")[hole], shot(left)[hole]) < 15
    assert inpaint("a.png b.png c.png --mask masks --ignore person -o again") == 0
    assert_array_equal(pixels("again/b.png"), pixels("new/clean/b.png"))
    assert inpaint("a.png --mask masks -o one/") == 0 and Path("one/a.png").is_file()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.png --remove persn -o out.png", "Did you mean person?"),
        ("a.png --remove person --mask b.png -o out.png", "--mask FILE --ignore person"),
        ("a.png --mask b.png --only-moving -o out.png", "need classes"),
        ("a.png --remove car --only-moving -o out.png", "needs a --context"),
        ("a.png --remove car -o out.png --save-mask m.jpg", "end it with .png"),
        ("a.png --remove car -o out.png --save-mask out.png", "the same file"),
        ("a.png --remove car -o out.png --save-mask a.png", "is one of the inputs"),
        ("a.png --remove car -o out.png --context old --context-mask b.png", "folder takes no --context-mask"),
        ("a.png --at 500,20 -o out.png", "outside the upright photo of 220x160"),
        ("a.png --mask b.png --keep 5,5 -o out.png", "take no --mask"),
        ("a.png b.png --at 5,5 -o out", "points of one photo"),
        ("a.png --remove car --prompt street -o out.png", "is for an --inpainter"),
        ("old --remove car -o out", "is a folder"),
        ("a.png b.png --remove car -o out.png", "names a folder"),
        ("a.png b.png --remove car -o old", "already exists"),
        ("a.png b.png --remove car -o . --force", "which the other photos need"),
        ("a.png old/A.jpg --remove car -o out", "would both be written"),
        ("a.png b.png --remove car -o out --save-mask out", "the same file"),
        ("a.png b.png --remove car -o c.png/out", "not a folder that you can write to"),
        ("a.png absent.png --remove car -o out", "'absent.png' does not exist"),
        ("b.png c.png --mask old -o out", "'old/c.png' does not exist"),
    ],
)
def test_refusals_come_before_any_work(inpaint, segmented, capsys, line, cause):
    Path("old").mkdir()
    Image.new("L", (220, 160)).save("old/b.png")
    Image.open("a.png").save("old/A.jpg")
    before = files()
    assert inpaint(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and files() == before and not segmented


@pytest.mark.slow
@pytest.mark.parametrize("unmasked", [False, True])
def test_evaluate_by_class(segmented, monkeypatch, capsys, unmasked):
    write(a=shot(60, [150]), b=shot(70, [160]), empty=shot(50))
    cases = [{"image": name, "contexts": ["b.png"]} for name in ("empty.png", "a.png")]
    Path("cases.json").write_text(json.dumps(cases))
    given, real = [], methods.build_guide
    monkeypatch.setattr(methods, "build_guide", lambda *both: given.append(both) or real(*both))
    flags = "--method guide --no-lpips --remove person --mask-ratio 0.2" + " --unmasked-contexts" * unmasked
    assert main(f"evaluate . -o out {flags}".split()) == 0
    assert "skipped empty.png: found no person" in capsys.readouterr().err
    assert len(segmented) == 3 - unmasked
    (image, (view,)), (_, (for_random_mask,)) = given
    assert_array_equal(~image.known, Segmenter().mask("a.png", "person"))
    assert (view.known[pure(pixels("b.png"))] == unmasked).all() and for_random_mask.known.all()
    report = json.loads(Path("out/scores.json").read_text())
    assert [row["mask_ratio"] for row in report["summary"]] == [None, 0.2] and len(report["skipped"]) == 1


@pytest.mark.slow
def test_keep_spares_one_and_at_takes_one(inpaint):
    write(a=(photo := shot(60, [100, 150, 220], [185])))
    assert inpaint("a.png --context b.png --remove person --keep 50,80 --keep 170,70 --at 135,80 -o out.png") == 0
    changed = (pixels("out.png") != photo).any(2)
    assert changed[60:100, 90:110].all() and changed[60:100, 125:145].all()
    assert not changed[:, :80].any() and not changed[60:100, 160:].any()
    result = remove_objects(PIPE, photo, at=[(50, 80)])
    assert result.mask[60:100, 40:60].all() and not result.mask[:, 70:].any()


def test_a_kept_friend_is_not_nibbled_by_a_neighbour(segmented):
    photo = shot(60, [100, 121])
    assert not remove_objects(PIPE, photo, "person", keep=(50, 80)).mask[60:100, 40:60].any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Say what to remove"),
        ({"at": ["50,80"]}, "takes points"),
        ({"at": [(5, 5)]}, "nothing to take at 5,5"),
        ({"classes": "person", "keep": [(5, 5)]}, "nothing to keep at 5,5"),
        ({"classes": "person", "keep": [(50, 80)], "at": [(51, 81)]}, "both to be taken and to be kept"),
    ],
)
def test_bad_points(segmented, arguments, cause):
    with pytest.raises(InputError, match=cause):
        remove_objects(PIPE, shot(60, [100]), **arguments)


def test_the_command_says_how_much_was_invented(inpaint, capsys):
    assert inpaint("a.png --remove person -o alone.png") == 0
    assert "much was invented" in capsys.readouterr().out


@pytest.mark.slow
def test_a_small_hole_gets_the_only_view_that_saw_behind_it():
    photo, hole = shot(75), np.zeros((160, 220), bool)
    hole[40:120, 15:75] = hole[70:78, 200:208] = True
    write(**{f"left{index}": shot(4 * index, top=30 + 5 * index) for index in range(5)}, right=shot(150))
    assert "right" in [path.stem for path in choose_views(np.where(hole[..., None], np.uint8(0), photo), hole, ".", 2)]


@pytest.mark.slow
def test_masks_in_a_folder_are_paired_by_stem(inpaint, capsys):
    Path("masks").mkdir()
    for name, ending in (("a", "JPG"), ("b", "webp")):
        Image.fromarray(pure(pixels(f"{name}.png"))).convert("L").save(f"masks/{name}.{ending}", quality=95)
    assert inpaint("a.png b.png --mask masks -o out") == 0
    assert not pure(pixels("out/a.png")).any() and not pure(pixels("out/b.png")).any()
    Image.new("L", (220, 160)).save("masks/a.png")
    assert inpaint("a.png --mask masks -o other/") == 1 and "could be the mask of a.png" in capsys.readouterr().err


@pytest.mark.slow
def test_a_thing_that_is_pointed_at_is_not_put_back_by_views_in_which_it_stands_too(segmented, bundled):
    photo, views = shot(60, cars=[150]), [shot(70, cars=[150]), shot(45, cars=[150])]
    result = remove_objects(bundled, photo, None, views, at=[(100, 80)], ignore_strangers=False)
    blue = np.asarray(result.images[0], int)[pure(photo, "car")]
    assert (blue[:, 2] - blue[:, 0]).mean() < 10 and result.coverage[0][pure(photo, "car")].mean() < 0.1
