"""Extending the frame in the browser."""

import numpy as np
import pytest
from app.driver import FRIEND, PHOTO, STRANGER, click, download, find, idle, marks, paint, remove, start, ticks, until
from numpy.testing import assert_array_equal
from playwright.sync_api import expect

from incondiff_diffusers.app.marks import PROTECTED
from incondiff_diffusers.images import read_photo
from incondiff_diffusers.images.border import Border

from helpers.figures import pure, shot
from helpers.pipelines import difference

pytestmark = pytest.mark.slow


def by_pixels(page, border):
    page.select_option("#shape", label="By pixels")
    for name, side in border._asdict().items():
        page.get_by_role("spinbutton", name=name).fill(str(side))


def result(page):
    return read_photo(download(page).path()).rgb


def test_it_goes_as_far_as_was_seen_and_back(page, files, app):
    start(page, files, views=("left.png",))
    app.store.held_pixels = 0  # The download is then put together from the disk.
    remove(page, "#extend")
    wide = result(page)
    added = wide.shape[1] - 220
    assert 35 <= added <= 42
    assert_array_equal(wide[:, added:], PHOTO)
    assert difference(wide[:, :added], shot(60 - added)[:, :added]) < 4
    sheet = page.locator("#sheet").bounding_box()
    assert abs(sheet["width"] / sheet["height"] - wide.shape[1] / 160) < 0.01

    page.locator("#compare input").fill("50")
    until(page, "document.querySelector('#before').naturalWidth == 220")
    padding = page.locator("#before").evaluate("image => parseFloat(getComputedStyle(image).paddingLeft)")
    assert abs(padding / sheet["width"] * wide.shape[1] - added) < 0.5
    page.get_by_role("button", name="Take away left.png").click()
    remove(page, "#again")
    assert result(page).shape == wide.shape
    page.click("#back")
    assert marks(page).shape == (160, 220)


def test_marks_are_filled_too_and_what_was_kept_or_protected_moves_with_the_frame(page, files):
    start(page, files)
    find(page, "person")
    ticks(page, True, True)
    click(page, 50, 80)
    ticks(page, False, True)
    paint(page, (20, 140), (40, 140), "Protect")
    marked, protected, border = marks(page), marks(page, PROTECTED), Border(50, 30, 10, 0)
    by_pixels(page, border)
    expect(page.locator("#extend")).to_have_text("Remove and extend")
    remove(page, "#extend")
    inside = border.inside(result(page))
    assert_array_equal(inside[~marked], PHOTO[~marked])
    assert not pure(inside)[STRANGER].any()

    find(page, "car")
    ticks(page, False, True)
    assert_array_equal(marks(page, PROTECTED), border.padded(protected, False))
    page.locator("#things input").first.check()
    ticks(page, True, True)
    assert border.inside(marks(page))[FRIEND].all() and not marks(page)[:, :70].any()


def test_a_shape_and_what_cannot_be_done(page, files, app):
    start(page, files, views=())
    page.click("#extend")
    expect(page.locator("#failure")).to_contain_text("Add another photo of the place first")
    by_pixels(page, Border())
    page.click("#extend")
    expect(page.locator("#failure")).to_contain_text("adds nothing")

    page.select_option("#shape", "1:1")
    app.go.clear()
    page.click("#extend")
    paint(page, (20, 140), (40, 140))
    expect(page.locator("#failure")).to_contain_text("The frame is changing")
    app.go.set()
    idle(page)
    assert_array_equal(result(page)[30:190], PHOTO)
    assert_array_equal(marks(page), np.zeros((220, 220), bool))
    expect(page.locator("#notes")).to_contain_text("100% of the fill is invented")
