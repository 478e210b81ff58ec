"""`incondiff inpaint --extend`."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers.cli import main
from incondiff_diffusers.images import read_photo

from helpers.figures import keyed_segmenter, shot
from helpers.pipelines import difference

PHOTO = shot(60, [150])


@pytest.fixture
def inpaint(bundled, tmp_path, monkeypatch):
    """Of the views, one sees further left, one further right, and one only what the photo does."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: bundled)
    monkeypatch.setattr("incondiff_diffusers.cli.model.Segmenter", lambda *_, **__: keyed_segmenter())
    Path("views").mkdir()
    hole = np.zeros(PHOTO.shape[:2], bool)
    hole[56:104, 86:114] = True
    views = {"views/left": shot(20), "views/right": shot(100), "views/inside": shot(60)[10:-10, 20:-20]}
    for name, pixels in (views | {"photo": PHOTO, "mask": hole}).items():
        Image.fromarray(pixels).save(f"{name}.png")
    return lambda line: main(["inpaint", *line.split()])


@pytest.mark.slow
def test_views_are_chosen_for_the_border(inpaint, capsys):
    assert inpaint("photo.png --extend 30,0,0,0 --context views --coverage seen.png -o out.png") == 0
    out, printed = read_photo("out.png").rgb, capsys.readouterr().out
    assert f"chose {Path('views/left.png')}\n" in printed and "extended by 30,0,0,0 to 250x160" in printed
    assert_array_equal(out[:, 30:], PHOTO)
    assert difference(out[:, :30], shot(30)[:, :30]) < 4 and read_photo("seen.png").size == (250, 160)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["--mask mask.png", "--remove person --save-mask saved.png"])
def test_it_goes_with_a_removal(inpaint, job):
    assert inpaint(f"photo.png {job} --extend 30,0,30,0 --context views -o out.png") == 0
    assert difference(read_photo("out.png").rgb[60:100, 120:140], shot(60)[60:100, 90:110]) < 6
    assert read_photo("out.png").size == (280, 160) and read_photo(job.split()[-1]).size == (220, 160)


@pytest.mark.slow
def test_auto_takes_what_a_folder_saw(inpaint):
    assert inpaint("photo.png --extend auto --context views -o out.png") == 0
    width, height = read_photo("out.png").size
    assert 290 <= width <= 305 and height == 160


@pytest.mark.slow
def test_several_photos_widen_each_other(inpaint):
    assert inpaint("views/left.png views/right.png --extend auto -o wide") == 0
    assert [290 <= read_photo(f"wide/{name}.png").size[0] <= 305 for name in ("left", "right")] == [True, True]


def test_it_warns_if_nothing_is_added(inpaint, capsys):
    Path("none").mkdir()
    assert (
        inpaint("photo.png --extend auto --context none -o a.png") == inpaint("photo.png --extend 11:8 -o b.png") == 0
    )
    warned = capsys.readouterr().err
    assert "no view saw a whole strip" in warned and "has that shape already" in warned
    assert_array_equal(read_photo("a.png").rgb, PHOTO)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--extend 100", "--extend takes the pixels"),
        ("--extend auto", "needs a --context"),
        ("--extend 17000,0,0,0", "holds at most 16383"),
        ("--extend 1:1 --keep 5,5", "need --remove"),
    ],
)
def test_bad_requests_are_refused(inpaint, capsys, flags, cause):
    assert inpaint(f"photo.png {flags} -o out.webp") == 1
    assert cause in capsys.readouterr().err and not Path("out.webp").exists()
