"""Marking in the browser: the marks are the mask, and the later action wins."""

import numpy as np
import pytest
from app.driver import (
    CAR,
    FRIEND,
    PHOTO,
    STRANGER,
    changed,
    choose,
    click,
    cover,
    download,
    drag,
    find,
    idle,
    marks,
    on_desktop,
    on_phone,
    on_screen,
    paint,
    remove,
    start,
    ticks,
    until,
)
from numpy.testing import assert_array_equal
from PIL import Image
from playwright.sync_api import expect

from incondiff_diffusers.app.marks import PROTECTED
from incondiff_diffusers.detection.networks import loading
from incondiff_diffusers.detection.objects import Found

from helpers.figures import keyed_segmenter, shot

pytestmark = pytest.mark.slow


def test_selecting_erasing_a_second_pass_and_stepping_back(page, files, tmp_path):
    start(page, files)
    find(page, "pers")
    ticks(page, True, True)
    expect(page.locator("#names")).to_have_text("person×")  # noqa: RUF001
    click(page, 50, 80)  # The friend stays.
    ticks(page, False, True)
    click(page, 170, 80)  # The car was not asked for by name.
    ticks(page, False, True, True)
    page.click("#undo")
    ticks(page, False, True)
    page.click("#redo")
    paint(page, (150, 65), (190, 65), "Eraser")
    idle(page)
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    where, first = changed(page, PHOTO)
    assert where[60:100, 90:110].all() and where[85:100, 160:180].any()
    assert not where[:, :75].any() and not where[63:67, 150:190].any()
    expect(page.locator("#views li")).to_contain_text("Matched")

    paint(page, (30, 130), (45, 130))
    painted = marks(page)
    remove(page)
    where, _ = changed(page, first)
    assert where[126:134, 30:45].any() and not where[:112].any() and not where[:, 65:].any()
    page.click("#back")
    assert_array_equal(marks(page), painted)
    assert not changed(page, first)[0].any()
    file = download(page, "JPEG")
    assert file.suggested_filename == "photo-filled.jpg" and Image.open(file.path()).format == "JPEG"
    page.locator("#compare input").fill("50")
    page.locator("#seen input").check()
    until(page, "['#before', '#map'].every(id => document.querySelector(id).naturalWidth)")


def test_only_what_moved_and_what_presets_mean(page, files):
    start(page, files)
    page.locator("#moving").check()
    page.locator("#name").press_sequentially("out")
    expect(page.get_by_role("listbox").get_by_role("option").first).to_contain_text("All of: person, car, bus")
    page.keyboard.press("Enter")
    ticks(page, True, True, False)
    find(page, "wombat")
    expect(page.locator("#finder .errors")).to_have_text("The segmentation model has no class 'wombat'.")
    expect(page.locator("#names li")).to_have_count(1)


def test_the_marks_are_the_mask_with_only_what_moved(page, files, app):
    start(page, files)
    page.locator("#moving").check()
    find(page, "person, car")
    ticks(page, True, True, False)
    shown = marks(page)
    remove(page)
    assert_array_equal(app.holes, [shown])
    where, _ = changed(page, PHOTO)
    assert shown[STRANGER].all() and not shown[CAR].any() and where[STRANGER].all() and not where[~shown].any()


def test_the_marks_are_the_mask_when_one_of_a_group_is_kept(page, app, files, tmp_path):
    Image.fromarray(group := shot(60, [100, 121, 142])).save(tmp_path / "group.png")
    start(page, files, tmp_path / "group.png")
    find(page, "person")
    ticks(page, True, True, True)
    click(page, 71, 80)
    ticks(page, True, False, True)
    shown = marks(page)
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    assert_array_equal(app.holes, [shown])
    assert not shown[60:100, 61:81].any() and not changed(page, group)[0][~shown].any()


def test_one_who_is_kept_stays_kept_in_the_next_pass_and_no_box_covers_the_result(page, files):
    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    click(page, 50, 80)
    expect(page.locator("#frames .kept")).to_be_visible()
    remove(page)
    expect(page.locator("#frames .kept")).to_be_hidden()
    find(page, "car")
    ticks(page, False, True)
    assert marks(page)[CAR].all() and not marks(page)[FRIEND].any()
    expect(page.locator("#frames .kept")).to_be_visible()


@on_desktop
def test_a_later_pass_marks_no_piece_of_one_who_was_kept(page, files, app, monkeypatch):
    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    click(page, 50, 80)
    app.go.clear()
    page.click("#remove")
    head, missed = (Found("person", np.s_[60:72, x : x + 20], np.ones((12, 20), bool)) for x in (40, 5))
    whole = app.engine.segmenter.find
    monkeypatch.setattr(app.engine.segmenter, "find", lambda *asked: [*whole(*asked), head, missed])
    find(page, "car")
    app.go.set()
    ticks(page, False, True)
    assert marks(page)[CAR].all() and not marks(page)[:, :120].any()
    find(page, "person")
    ticks(page, False, True, True)
    assert marks(page)[missed.window].all() and not marks(page)[:, 34:120].any()


@on_desktop
def test_one_who_was_found_twice_is_kept_whole(page, files, app, monkeypatch):
    trunk, child = (Found("person", np.s_[64:end, 40:60], np.ones((1, 1), bool)) for end in (94, 74))
    whole = app.engine.segmenter.find
    monkeypatch.setattr(app.engine.segmenter, "find", lambda *asked: [*whole(*asked), trunk, child])
    start(page, files)
    find(page, "person")
    ticks(page, True, True, True)
    click(page, 50, 85)
    ticks(page, False, True, True)
    assert not marks(page)[FRIEND].any() and marks(page)[STRANGER].all()


def test_the_later_action_wins(page, files):
    start(page, files)
    cover(page, FRIEND, "Eraser")
    find(page, "person")
    assert marks(page)[FRIEND].all()
    cover(page, FRIEND, "Eraser")
    find(page, "car")
    assert not marks(page)[FRIEND].any() and marks(page)[CAR].all()
    find(page, "person")
    assert marks(page)[FRIEND].all()
    cover(page, STRANGER, "Brush")
    click(page, 100, 80)
    assert not marks(page)[STRANGER].any()
    cover(page, STRANGER, "Brush")
    assert marks(page)[STRANGER].all()


def test_what_is_protected_stays_until_the_protection_is_erased(page, files, tmp_path):
    start(page, files)
    cover(page, FRIEND, "Protect")
    find(page, "person")
    paint(page, (20, 80), (80, 80))
    safe = marks(page, PROTECTED)
    assert safe[FRIEND].all() and marks(page)[STRANGER].all() and marks(page)[80, 20:30].all()
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    assert not changed(page, PHOTO)[0][safe].any()
    expect(page.locator("#marks img")).to_be_hidden()
    cover(page, FRIEND, "Brush")
    assert_array_equal(marks(page, PROTECTED), safe)
    cover(page, FRIEND, "Eraser")
    find(page, "person")
    assert marks(page)[FRIEND].all()


def test_what_moved_is_worked_out_again_when_the_views_change(page, files):
    start(page, files)
    page.locator("#moving").check()
    find(page, "car")
    ticks(page, False)
    page.get_by_role("button", name="Take away view.png").click()
    expect(page.locator("#notes")).to_contain_text("needs another photo")
    choose(page, "views", files / "other.png")
    ticks(page, True)
    assert marks(page)[CAR].all()
    expect(page.locator("#notes")).to_be_empty()


def test_a_first_download_that_fails_can_be_tried_again(page, files, app, monkeypatch, tmp_path):
    def offline(model, device):
        with loading("a/model"):
            raise OSError(f"no connection, and nothing in {tmp_path}")

    del app.engine.segmenter
    monkeypatch.setattr("incondiff_diffusers.app.engine.Segmenter", offline)
    start(page, files)
    find(page, "person")
    expect(page.locator("#finder .errors")).to_contain_text("check the network and try again")
    expect(page.locator("#finder .errors")).to_be_in_viewport()
    expect(page.locator("#names li")).to_have_count(0)
    page.screenshot(path=tmp_path / "failed.png")
    click(page, 50, 80)
    expect(page.locator("#failure")).to_contain_text("Painting still works")
    cover(page, STRANGER, "Brush")
    remove(page)
    monkeypatch.setattr("incondiff_diffusers.app.engine.Segmenter", lambda model, device: keyed_segmenter())
    find(page, "person")
    ticks(page, True)


def test_a_box_takes_the_thing_in_it(page, files, tmp_path):
    start(page, files)
    page.get_by_role("radio", name="Box").check()
    drag(page, on_screen(page, 115, 105), on_screen(page, 85, 55))
    ticks(page, True)
    assert marks(page)[STRANGER].all() and not marks(page)[FRIEND].any()


@pytest.mark.parametrize("word", ["tourist", "man"])
def test_other_words_for_a_person(page, files, word):
    start(page, files)
    find(page, word)
    ticks(page, True, True)


def test_names_and_notes_stay_true_after_a_removal(page, files):
    start(page, files)
    find(page, "person")
    find(page, "car")
    page.get_by_label("person 2").uncheck()
    ticks(page, True, False, True)
    remove(page)
    page.check("#moving")
    choose(page, "views", files / "still.png")
    expect(page.locator("#views small")).to_have_text(["Matched", "Not tried yet"])
    idle(page)
    expect(page.locator("#things li")).to_have_text(["person 2"])
    expect(page.locator("#notes")).not_to_contain_text("Found no")


@on_phone
@pytest.mark.parametrize("text", ["100%", "200%"])
def test_on_a_phone_the_photo_is_in_view_after_a_find_and_a_removal(page, files, text, tmp_path):
    page.evaluate("size => document.documentElement.style.fontSize = size", text)
    start(page, files, views=("view.png", "still.png", "other.png"))
    find(page, "person")
    ticks(page, True, True)
    expect(page.locator("#sheet")).to_be_in_viewport(ratio=1)
    page.screenshot(path=tmp_path / "found.png")
    page.evaluate("scrollTo(0, 0)")
    remove(page)
    expect(page.locator("#sheet")).to_be_in_viewport(ratio=1)
    assert page.locator("#sheet").bounding_box()["y"] >= page.locator("#status").bounding_box()["height"]
    page.screenshot(path=tmp_path / "removed.png")
