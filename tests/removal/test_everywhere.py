"""Taking a thing out of all photos of a room, and marking it with a box."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

from incondiff_diffusers import InputError, RemovalWarning, remove_everywhere, remove_objects
from incondiff_diffusers.base.fields import erode, sample
from incondiff_diffusers.cli import main
from incondiff_diffusers.detection.objects import corners_of
from incondiff_diffusers.images import bounds, read_photo
from incondiff_diffusers.removal import tracing

from helpers.figures import keyed_segmenter, pure, shot
from helpers.geometry import correspondence
from helpers.pipelines import difference, fill, seeded
from helpers.rooms import room_with

pytestmark = pytest.mark.usefixtures("without_the_detector")


@pytest.fixture(scope="module")
def room(textures):
    return room_with("crate", textures, 1, 4, baseline=0.15)


@pytest.fixture
def inpaint(bundled, room, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("everywhere", "remover"):
        monkeypatch.setattr(f"incondiff_diffusers.cli.{module}.load_pipeline", lambda _: bundled)
    for name, picture in zip("abcm", (*room.photos[:3], room.masks[0]), strict=True):
        Image.fromarray(picture).save(f"{name}.png")
    return lambda line: main(["inpaint", *line.split()])


@pytest.mark.slow
def test_it_goes_from_all_photos_and_the_results_agree(bundled, room):
    result = remove_everywhere(bundled, room.photos, room.masks[0], generator=seeded())
    cleared = [np.asarray(image) for image in result.images]
    assert_array_equal(result.masks[0], room.masks[0])
    for picture, photo, mask, truth in zip(cleared, room.photos, result.masks, room.masks, strict=True):
        assert mask[erode(truth, 2)].all() and mask.sum() < 2.5 * truth.sum()
        assert_array_equal(picture[~mask], photo[~mask])

    invented = erode(result.coverage[0] < 0.5, 2)
    for number in range(1, 4):
        positions, seen = correspondence(room.views[0], room.views[number])
        alone = fill(bundled, room.photos[number], result.masks[number])
        carried, separate = (sample(picture, positions)[invented & seen] for picture in (cleared[number], alone))
        first = cleared[0][invented & seen]
        assert difference(carried, first) < 0.7 * difference(separate, first)


@pytest.mark.slow
def test_a_thing_is_followed_through_photos_that_the_first_does_not_match(tiny_pipe, monkeypatch):
    photos = [shot(left, cars=[170]) for left in (10, 60, 35, 140, 100)]
    followed = tracing._followed

    def only_near(photo, things, sought, other, *rest):
        lefts = [np.flatnonzero(pure(picture.rgb, "car").any(0))[0] for picture in (photo, other)]
        return followed(photo, things, sought, other, *rest) if abs(lefts[0] - lefts[1]) <= 70 else []

    monkeypatch.setattr(tracing, "_followed", only_near)
    result = remove_everywhere(tiny_pipe, photos, pure(photos[0], "car"), num_inference_steps=1)
    assert all(mask[pure(photo, "car")].all() for mask, photo in zip(result.masks, photos, strict=True))


@pytest.mark.slow
def test_work_grows_with_the_photos_and_memory_does_not(tiny_pipe, tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.png" for number in range(14)]
    for number, path in enumerate(paths):
        Image.fromarray(shot(30 + 5 * number, cars=[150])).save(path)
    pairs, results, alive = [], [], []
    followed = tracing._followed
    monkeypatch.setattr(tracing, "_followed", lambda *given: pairs.append(1) or followed(*given))

    def count(number, photo, mask):
        gc.collect()
        alive.append(sum(result() is not None for result in results))
        results.append(weakref.ref(photo))

    options = {"on_result": count, "output_type": "photo", "num_inference_steps": 1}
    assert remove_everywhere(tiny_pipe, paths, pure(shot(30, cars=[150]), "car"), **options).images == []
    assert len(pairs) == 13 and len(results) == 14 and max(alive) <= 2


@pytest.mark.slow
def test_a_class_goes_from_each_photo_and_another_place_is_told_of(tiny_pipe):
    photos = [shot(60, cars=[150]), shot(70, cars=[150, 230]), data.coffee()[:160, :220]]
    with pytest.warns(RemovalWarning, match="nothing to remove in image 3"):
        result = remove_everywhere(tiny_pipe, photos, classes="car", segmenter=keyed_segmenter())
    assert result.masks[1][pure(photos[1], "car")].all()
    assert_array_equal(result.images[2], photos[2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Say what to remove"),
        ({"classes": "moving"}, "only things that stand"),
        ({"boxes": [(50, 60, 40, 30)]}, "not its width and height"),
        ({"boxes": [(50, 60)]}, "takes the left, top, right and bottom"),
        ({"at": (5, 5), "extend": "auto"}, "takes no `extend`"),
    ],
)
def test_bad_arguments(tiny_pipe, arguments, cause):
    with pytest.raises(InputError, match=cause):
        remove_everywhere(tiny_pipe, [shot(60), shot(70)], **arguments)


@pytest.mark.slow
def test_the_command_equals_the_call(bundled, room, inpaint):
    assert inpaint("a.png b.png c.png --mask m.png --everywhere -o out --save-mask masks") == 0
    result = remove_everywhere(bundled, room.photos[:3], room.masks[0], generator=seeded())
    for name, image, mask in zip("abc", result.images, result.masks, strict=True):
        assert_array_equal(read_photo(f"out/{name}.png").rgb, image)
        assert_array_equal(read_photo(f"masks/{name}.png").rgb[..., 0] > 0, mask)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.png --mask m.png --everywhere -o out.png", "needs several photos"),
        ("a.png b.png --mask m.png --everywhere --context c.png -o out", "takes no --context"),
        ("a.png b.png --box 1,1,50,50 -o out", "add --everywhere"),
        ("a.png --box 400,10,500,50 -o out.png", "holds nothing of the upright photo of 320x240"),
    ],
)
def test_the_command_refuses(inpaint, capsys, line, cause):
    assert inpaint(line) == 1
    assert cause in capsys.readouterr().err and not list(Path().glob("out*"))


@pytest.mark.slow
def test_a_box_takes_a_whole_chair(bundled, textures, segmenter):
    room = room_with("chair", textures, 3)
    box = corners_of(bounds(room.masks[0], 4))
    result = remove_objects(bundled, room.photos[0], None, room.photos[1:], boxes=[box], segmenter=segmenter)
    assert result.mask[erode(room.masks[0], 2)].mean() > 0.98 and result.mask.sum() < 2 * room.masks[0].sum()
    for kept_out, mask in zip(result.context_masks, room.masks[1:], strict=True):
        assert kept_out[erode(mask, 2)].mean() > 0.95


@pytest.mark.slow
def test_the_command_takes_a_box_everywhere(room, inpaint):
    box = ",".join(map(str, corners_of(bounds(room.masks[0], 4))))
    assert inpaint(f"a.png b.png --box {box} --everywhere -o out --save-mask masks") == 0
    for name, truth in zip("ab", room.masks, strict=False):
        assert read_photo(f"masks/{name}.png").rgb[erode(truth, 2)].mean() > 250
