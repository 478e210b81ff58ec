"""The app's parts, without a browser."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers.app.page import Page
from incondiff_diffusers.app.previews import INVENTED, SEEN, coverage_map, painted, preview
from incondiff_diffusers.app.remover import Remover
from incondiff_diffusers.app.storage import prune
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo
from incondiff_diffusers.removal import Segmenter, remove_objects
from incondiff_diffusers.removal.objects import Found

from helpers.pipelines import make_pipe, seeded

PIPE = make_pipe("guided")
RED = 255, 0, 0
DOT = [{"width": 9, "points": [[20.5, 100.5]]}]


class RedPeople(Segmenter):
    """Takes pure red for a person."""

    def __init__(self):
        self._model = self

    classes = ("car", "person")

    def __call__(self, rgb, classes):
        red = (rgb == RED).all(axis=2)
        return [Found("person", np.s_[0 : len(rgb), 0 : rgb.shape[1]], red)] * bool("person" in classes and red.any())


@pytest.fixture
def uploads(pair, tmp_path):
    """A photo and a view, with a person in front of the same spot."""
    photo, view = pair[0].copy(), pair[2].copy()
    photo[50:75, 65:90] = view[55:70, 70:85] = RED
    for name, pixels in (("photo.png", photo), ("view.png", view)):
        Image.fromarray(pixels).save(tmp_path / name)
    return str(tmp_path / "photo.png"), [str(tmp_path / "view.png")]


@pytest.fixture
def page(tmp_path):
    return Page(Remover(PIPE), tmp_path)


def press(page, path, views, strokes=(), names=(), painted_on=None):
    """The notes, and the download if there is one."""
    *_, updates = page.remove(path, views, {"photo": painted_on or path, "strokes": strokes}, list(names))
    return updates[page.notes], updates[page.download] and read_photo(updates[page.download]["value"])


def test_names_are_removed_from_the_photo_and_ignored_in_the_views(page, uploads):
    page.remover.segmenter = RedPeople()
    notes, result = press(page, *uploads, names=["people"])
    expected = remove_objects(PIPE, uploads[0], "person", uploads[1], segmenter=RedPeople(), generator=seeded())
    assert expected.context_masks[0][55:70, 70:85].all() and notes == ""
    assert_array_equal(result.rgb, expected.images[0])


def test_painting_and_names_add_up(page, uploads):
    page.remover.segmenter = RedPeople()
    changed = (press(page, *uploads, DOT, ["person"])[1].rgb != read_photo(uploads[0]).rgb).any(axis=2)
    assert changed[50:75, 65:90].all() and changed[96:105, 16:25].any() and not changed[:40].any()


def test_finding_nothing_says_so(page, uploads):
    page.remover.segmenter = RedPeople()
    notes, result = press(page, *uploads, names=["car"])
    assert "Found no car" in notes and result is None
    notes, result = press(page, *uploads, DOT, ["car"])
    assert "Found no car" in notes and result.size == (160, 120)
    assert "no class &#x27;&lt;b&gt;&#x27;. It knows car, person" in press(page, *uploads, names=["<b>"])[0]


def test_painting_works_without_the_remove_extra(uploads, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    page = Page(Remover(PIPE), tmp_path)
    assert not page.classes.interactive and 'pip install ".[remove]"' in page.classes.info
    assert press(page, *uploads, DOT)[1].size == (160, 120)


def test_an_unguided_checkpoint_gives_a_result_without_a_map(uploads, tmp_path):
    assert press(Page(Remover(make_pipe("unguided")), tmp_path), *uploads, DOT)[1].size == (160, 120)


def test_a_painting_never_applies_to_another_photo(page, uploads):
    notes, result = press(page, *uploads, DOT, painted_on="earlier.png")
    assert "Nothing is marked" in notes and result is None


def test_errors_name_no_folder_of_the_server(uploads, tmp_path, caplog):
    page, (photo, views) = Page(Remover(PIPE, segmenter=str(tmp_path)), tmp_path), uploads
    Path(views[0]).write_bytes(Path(views[0]).read_bytes()[:500])
    messages = {
        "view.png&#x27; is truncated": press(page, photo, views, DOT),
        "gone.png&#x27; was deleted": press(page, photo, [str(tmp_path / "gone.png")], DOT),
        "could not be loaded": press(page, photo, [], names=["person"]),
    }
    page.remover.pipe = lambda *pictures, **options: (tmp_path / "weights").read_bytes()
    messages["Something went wrong"] = press(page, photo, [], DOT)
    for expected, (notes, result) in messages.items():
        assert expected in notes and tmp_path.name not in notes and result is None
    assert str(tmp_path / "weights") in caplog.text


@pytest.mark.parametrize("name, channels", [("a.heic", 3), ("a.tif", 1), ("a.png", 2), (".jpg", 3)])
def test_pixels_outside_the_painting_are_the_uploads_own(page, pair, tmp_path, name, channels):
    save_photo(read_photo(pair[0][..., :channels]), saved := tmp_path / f"saved{name}")
    path = str(saved.rename(tmp_path / name))
    assert page.open(path, None)[page.painter]["size"] == (160, 120)
    outside = ~painted(DOT, (160, 120))
    assert_array_equal(press(page, path, [], DOT)[1].pixels[outside], read_photo(path).pixels[outside])


def test_a_preview_is_small_and_keeps_only_the_profile():
    shown = preview(Photo(np.full((4000, 3000, 1), 9, np.uint16), info={"icc_profile": b"profile", "exif": b"gps"}))
    assert (shown.size, shown.colour.max(), shown.info) == ((1200, 1600), 9, {"icc_profile": b"profile"})


def test_the_map_tints_the_hole_alone():
    hole, coverage = np.array([[0, 0, 1, 1, 1, 1]] * 2, bool), np.array([[1, 1, 1, 1, 0, 0]] * 2, np.float32)
    shown = coverage_map(Photo(np.full((1, 3, 3), 100, np.uint8)), hole, coverage)
    assert_array_equal(shown.rgb[0], [[100] * 3, *np.round(0.8 * np.array([SEEN, INVENTED]) + 20)])


def test_the_oldest_files_that_are_not_in_use_make_room(tmp_path):
    paths = [tmp_path / str(age) / "file" for age in range(5)]
    for age, path in enumerate(paths):
        path.parent.mkdir()
        path.write_bytes(bytes(10_000))
        os.utime(path, (age, age))
    prune(tmp_path, [str(paths[0])], limit=30_000)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "3", "4"]


def test_a_taken_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["app", "--port", str(port)]) == 1
    assert f"port {port} cannot be used (Address already in use); choose another" in capsys.readouterr().err


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert main(["app"]) == 1
    assert 'pip install ".[app]"' in capsys.readouterr().err
