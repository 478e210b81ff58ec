"""What happens in the browser while a job runs, and when it does not finish."""

import re

import pytest
from app.driver import (
    CAR,
    FRIEND,
    STRANGER,
    click,
    cover,
    download,
    find,
    idle,
    marks,
    on_desktop,
    paint,
    remove,
    start,
    ticks,
)
from app.pictures import DOOR_MIDDLE, wall_with_a_door
from numpy.testing import assert_array_equal
from PIL import Image
from playwright.sync_api import expect

from incondiff_diffusers.app import api
from incondiff_diffusers.images import read_photo

from helpers.figures import pure


@pytest.mark.slow
def test_what_is_done_during_a_job_is_queued(page, files, app, tmp_path):
    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    app.go.clear()
    find(page, "dog")
    expect(page.locator("#progress")).to_contain_text("Looking for things")
    expect(page.locator("#progress")).to_be_in_viewport(ratio=1)
    find(page, "cat")
    page.get_by_label("person 1").uncheck()
    click(page, 170, 80)
    paint(page, (30, 130), (45, 130))
    expect(page.locator("#next")).to_have_text("Next: Find cat, Keep person, Outline what you clicked, Paint")
    expect(page.locator("#next")).to_be_in_viewport()
    page.screenshot(path=tmp_path / "queued.png")
    app.go.set()
    ticks(page, False, True, True)
    expect(page.locator("#names li")).to_have_count(3)
    assert marks(page)[130, 30:45].all() and marks(page)[CAR].all() and not marks(page)[FRIEND].any()


@pytest.mark.slow
def test_keeping_someone_who_is_being_removed_is_refused_in_words(page, files, app):
    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    app.go.clear()
    page.dblclick("#remove")
    page.get_by_label("person 1").uncheck()
    app.go.set()
    expect(page.locator("#failure")).to_have_text("That person was already gone. Undo brings it back.")
    assert len(app.holes) == 1


@pytest.mark.slow
def test_a_cancelled_second_pass_says_so_and_goes_no_further(page, files, app):
    start(page, files)
    cover(page, FRIEND, "Brush")
    remove(page)
    expect(page.locator("#progress")).to_contain_text("Done")
    cover(page, STRANGER, "Brush")
    shown = marks(page)
    app.go.clear()
    page.click("#remove")
    expect(page.locator("#progress")).to_contain_text("Aligning the other photos")
    page.click("#cancel")
    expect(page.locator("#progress")).to_contain_text("Cancelled")
    assert_array_equal(marks(page), shown)
    page.click("#remove")
    expect(page.locator("#progress")).to_contain_text("Waiting")
    app.go.set()
    expect(page.locator("#progress")).to_contain_text("Done")
    assert sum(entry.parent is not None for entry in app.store.entries.values()) == 2


@pytest.mark.slow
def test_a_removal_is_given_up_with_the_find_that_it_waited_for(page, files, app):
    start(page, files)
    cover(page, CAR, "Brush")
    idle(page)
    app.go.clear()
    find(page, "wombat")
    page.click("#remove")
    app.go.set()
    expect(page.locator("#failure")).to_have_text("Not done, as the step before did not finish: Remove.")
    assert not app.holes


@pytest.mark.slow
def test_ctrl_z_during_a_job_takes_back_only_the_latest_action(page, files, app):
    start(page, files)
    cover(page, CAR, "Brush")
    shown = marks(page)
    app.go.clear()
    find(page, "person")
    find(page, "car")
    page.keyboard.press("Control+z")
    expect(page.locator("#names li")).to_have_count(1)
    expect(page.locator("#progress")).to_contain_text("Looking for things")
    page.keyboard.press("Control+z")
    expect(page.locator("#progress")).to_contain_text("Cancelled")
    assert_array_equal(marks(page), shown)
    page.keyboard.press("Control+z")
    assert not marks(page).any()
    page.keyboard.press("Control+Shift+z")
    assert_array_equal(marks(page), shown)


@pytest.mark.slow
def test_a_stopped_and_a_restarted_app_are_told_apart(page, files, app, tmp_path):
    start(page, files)
    cover(page, FRIEND, "Brush")
    idle(page)
    app.go.clear()
    page.click("#remove")
    expect(page.locator("#progress")).to_contain_text("Aligning")
    app.stop()
    expect(page.locator("#failure")).to_contain_text(re.compile("has stopped.* open the new address"))
    expect(page.locator("#cancel")).to_be_hidden()
    app.start("another", app.port)
    page.click("#remove")
    expect(page.locator("#failure")).to_contain_text(re.compile("was restarted.* Open the new address"))
    page.screenshot(path=tmp_path / "restarted.png")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(app.address)
    start(page, files)


@pytest.mark.slow
@on_desktop
def test_select_marks_a_thing_without_a_class_with_the_real_models(page, app, segmenter, tmp_path):
    app.engine.segmenter = segmenter
    photo, door = wall_with_a_door()
    Image.fromarray(photo).save(tmp_path / "wall.png")
    start(page, tmp_path, "wall.png", views=())
    click(page, *DOOR_MIDDLE)
    ticks(page, True)
    marked = marks(page)
    assert marked[door].all()
    assert marked.sum() < 1.5 * door.sum()


@pytest.mark.slow
@on_desktop
@pytest.mark.parametrize("crashes", [True, False])
def test_an_answer_that_breaks_off_is_no_stopped_app(page, files, monkeypatch, crashes):
    async def unfinished(job, turn):
        yield '{"stage": "Preparing"}\n'
        if crashes:
            raise RuntimeError

    start(page, files)
    cover(page, FRIEND, "Brush")
    shown = marks(page)
    with monkeypatch.context() as patches:
        patches.setattr(api, "lines", unfinished)
        page.click("#remove")
        expect(page.locator("#failure")).to_contain_text("Something went wrong.")
    assert_array_equal(marks(page), shown)
    remove(page)
    expect(page.locator("#progress")).to_contain_text("Done")


@pytest.mark.slow
def test_the_keyboard_reaches_everything_and_all_of_it_has_a_name(page, files, app):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("query => document.activeElement.matches(query)", selector):
                return
        pytest.fail(f"{selector} cannot be reached")

    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    tab_to("#things input")
    page.keyboard.press("Space")
    ticks(page, False, True)
    tab_to("#remove")
    app.go.clear()
    page.keyboard.press("Enter")
    tab_to("#cancel")
    page.keyboard.press("Enter")
    expect(page.locator("#remove")).to_be_focused()
    app.go.set()
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_be_visible()
    assert pure(read_photo(download(page).path()).rgb).sum() == 20 * 40
    tab_to("#compare input")
    page.keyboard.press("End")
    expect(page.locator("#before")).to_be_visible()
    controls = re.findall(r"- (?:button|slider|checkbox|radio|combobox)\b(.*)", page.locator("body").aria_snapshot())
    assert len(controls) > 15 and all(re.match(r' "[A-Za-z1][^"]*"', own) for own in controls)
    tab_to("#back")
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_be_hidden()
    expect(page.locator("#remove")).to_be_focused()
