"""Reloading, starting afresh, and starting from a clip, in the browser."""

import io
import re
import threading

import numpy as np
import pytest
from app.driver import (
    CAR,
    FRIEND,
    PHOTO,
    STRANGER,
    changed,
    choose,
    cover,
    download,
    drop,
    find,
    idle,
    marks,
    on_desktop,
    paint,
    remove,
    start,
    ticks,
    until,
)
from numpy.testing import assert_array_equal
from PIL import Image
from playwright.sync_api import expect
from skimage import data

from incondiff_diffusers.app.marks import PROTECTED

from helpers.figures import shot
from helpers.pipelines import difference
from helpers.videos import write_clip

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::incondiff_diffusers.DroppedDataWarning")]
FRAMES = [shot(60 + number // 3, [100 + 6 * number]) for number in range(20)]


def reload(page):
    """Return whether the browser asked first."""
    asked = []
    page.on("dialog", accept := lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.reload()
    page.remove_listener("dialog", accept)
    expect(page.locator("#photo .drop span")).not_to_be_empty()
    return asked == ["beforeunload"]


def test_a_reload_brings_back_the_photo_the_views_the_marks_and_the_history(page, files):
    start(page, files)
    find(page, "person")
    page.get_by_label("person 2").uncheck()
    ticks(page, True, False)
    first = marks(page)
    remove(page)
    result = changed(page, PHOTO)[1]
    assert not reload(page)
    cover(page, CAR, "Protect")
    protected = marks(page, PROTECTED)
    assert reload(page)
    expect(page.locator("#views li")).to_have_text([re.compile("view.png.*Matched")])
    assert protected.any() and (marks(page, PROTECTED) == protected).all()
    assert_array_equal(changed(page, PHOTO)[1], result)
    page.click("#undo")
    page.click("#undo")
    assert_array_equal(marks(page), first)
    cover(page, FRIEND, "Eraser")
    page.get_by_label("person 2").check()
    assert marks(page)[STRANGER].all() and not marks(page)[FRIEND].any()


@on_desktop
def test_a_page_that_does_not_come_back_loses_its_pictures_and_says_so(page, files, app, monkeypatch):
    start(page, files)
    monkeypatch.setattr("incondiff_diffusers.app.pages.GRACE_SECONDS", 0)
    emptied, forget = threading.Event(), app.store.forget
    app.store.forget = lambda key: (forget(key), app.store.entries or emptied.set())
    page.context.unroute_all()  # Playwright drops the requests that it holds when their page goes.
    page.goto("about:blank")
    assert emptied.wait(120) and not list(app.store.folder.iterdir())
    page.go_back()
    expect(page.locator("#failure")).to_contain_text("deleted its pictures")
    start(page, files)


@pytest.mark.parametrize("count", [1, 2])
def test_the_photos_of_another_place_start_afresh_after_asking(page, files, tmp_path, count):
    others = [tmp_path / "cat.png", tmp_path / "cat too.png"][:count]
    for left, path in enumerate(others):
        Image.fromarray(data.chelsea()[:160, 9 * left :][:, :220]).save(path)
    start(page, files, views=("view.png", "still.png"))
    paint(page, (30, 130), (45, 130))
    shown = marks(page)
    page.once("dialog", lambda dialog: dialog.dismiss())
    drop(page, "photo", *others)
    expect(page.locator("#progress")).to_have_text("Your photo was kept.")
    assert_array_equal(marks(page), shown)
    expect(page.locator("#views li")).to_have_count(2)
    page.once("dialog", lambda dialog: dialog.accept())
    drop(page, "photo", *others)
    expect(page.locator("#photo .drop")).to_contain_text("cat.png")
    expect(page.locator("#views li")).to_have_text([re.compile("cat too")] * (count - 1))
    assert not marks(page).any()


def test_a_frame_of_a_clip_is_picked_and_filled_from_the_others(page, tmp_path):
    choose(page, "photo", write_clip(tmp_path / "walk.mp4", FRAMES))
    expect(page.locator("#photo .drop")).to_contain_text("walk.mp4 at 0.00 s")
    page.locator("#time input").fill("10")
    expect(page.locator("#photo .drop")).to_contain_text("walk.mp4 at 0.40 s")
    expect(page.locator("#time output")).to_have_text("0.40 s")
    until(page, "[...document.querySelectorAll('#views img')].filter(image => image.naturalWidth).length >= 2")
    cover(page, walker := np.s_[60:100, 97:117], "Brush")
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    assert download(page).suggested_filename == "walk-0.40s-filled.png"
    assert difference(changed(page, PHOTO)[1][walker], shot(63)[walker]) < 8


@pytest.mark.parametrize("is_inside", [True, False], ids=["motion photo", "clip beside it"])
def test_a_photo_takes_its_views_from_a_clip(page, tmp_path, is_inside):
    clip = write_clip(tmp_path / "walk.mp4", FRAMES)
    Image.fromarray(FRAMES[0]).save(file := io.BytesIO(), "JPEG", quality=95, xmp=b'<a GCamera:MotionPhoto="1"/>')
    (tmp_path / "a.jpg").write_bytes(file.getvalue() + clip.read_bytes() * is_inside)
    choose(page, "photo", tmp_path / "a.jpg", *[clip] * (not is_inside))
    expect(page.locator("#views li").first).to_contain_text("a.jpg at" if is_inside else "walk.mp4 at")
    expect(page.locator("#time")).to_be_visible(visible=is_inside)
    cover(page, FRIEND, "Brush")
    remove(page)
    assert difference(changed(page, PHOTO)[1][FRIEND], shot(60)[FRIEND]) < 8


@on_desktop
def test_a_damaged_clip_is_named_and_its_photo_still_opens(page, tmp_path):
    movie = write_clip(tmp_path / "whole.mp4", FRAMES).read_bytes()[:300]
    Image.fromarray(PHOTO).save(file := io.BytesIO(), "JPEG", xmp=b'<a GCamera:MotionPhoto="1"/>')
    (tmp_path / "a.jpg").write_bytes(file.getvalue() + movie)
    (tmp_path / "cut.mp4").write_bytes(movie)
    choose(page, "photo", tmp_path / "a.jpg", tmp_path / "cut.mp4")
    expect(page.locator("#after")).to_be_visible()
    idle(page)
    expect(page.locator("#photo .errors")).to_have_text("The clip in a.jpg cannot be read, so it is left out.")
    expect(page.locator("#views .errors")).to_have_text(re.compile("^cut.mp4 [^/]*$"))
