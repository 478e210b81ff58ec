"""The buttons for what the judge finds: whatever moved, and a fence."""

import cv2
import numpy as np
import pytest
from app.driver import CAR, FRIEND, PHOTO, STRANGER, changed, find, marks, remove, start, ticks
from PIL import Image
from playwright.sync_api import expect

from helpers.figures import SCENE, pure
from helpers.pipelines import difference

pytestmark = pytest.mark.slow


def test_one_click_marks_what_moved_without_a_detector(page, files, app, tmp_path):
    app.engine.segmenter = None
    start(page, files, views=("view.png", "still.png"))
    page.get_by_role("button", name="Everything that moved").click()
    ticks(page, True, True)
    marked = marks(page)
    assert marked[FRIEND].all() and marked[STRANGER].all() and not marked[CAR].any()
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    where, after = changed(page, PHOTO)
    assert not where[~marked].any() and not pure(after).any()


@pytest.mark.parametrize("views", [(), ("<img src=x>&lt;.png",)], ids=["none", "unmatched"])
@pytest.mark.parametrize("button", ["#everything", "#fence"])
def test_without_a_matching_view_it_says_what_is_missing(page, files, views, button):
    start(page, files, views=views)
    page.click(button)
    error = page.locator("#finder .errors")
    expect(error).to_contain_text("another photo must match this one, and none did")
    expect(error).to_be_in_viewport()
    expect(page.locator("#names li")).to_have_count(0)


def test_only_what_moved_unticks_parked_cars_beside_everything_that_moved(page, files):
    start(page, files, views=("view.png", "still.png"))
    page.click("#everything")
    find(page, "car")
    ticks(page, True, True, True)
    page.check("#moving")
    ticks(page, True, True, False)
    assert marks(page)[FRIEND].all() and not marks(page)[CAR].any()


@pytest.mark.parametrize("is_removed", [True, False])
@pytest.mark.parametrize("others", [(), ("<img src=x>&lt;.png",)], ids=["none", "unmatched"])
def test_the_views_can_be_taken_away_and_the_mark_that_needed_them_goes(page, files, is_removed, others):
    start(page, files, views=("view.png", "still.png", *others))
    page.click("#everything")
    ticks(page, True, True)
    if is_removed:
        remove(page)
    for name in ("view.png", "still.png"):
        page.get_by_role("button", name=f"Take away {name}").click()
    assert not marks(page).any()
    expect(page.locator("#views li")).to_have_count(len(others))
    expect(page.locator("#things li, .errors p")).to_have_count(0)
    if not (is_removed and others):
        expect(page.locator("#names li")).to_have_count(0)


def test_one_click_takes_a_fence(page, tmp_path):
    scene = cv2.resize(SCENE, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    rows, columns = np.indices((320, 440))
    fences = [((columns + rows + 9 * step) % 44 < 4) | ((columns - rows + 9 * step) % 44 < 4) for step in range(4)]
    clear = [scene[80:400, 120 + 4 * step : 560 + 4 * step] for step in range(4)]
    for step, fence in enumerate(fences):
        Image.fromarray(np.where(fence[..., None], np.uint8((20, 90, 40)), clear[step])).save(tmp_path / f"{step}.png")
    start(page, tmp_path, "0.png", ("1.png", "2.png", "3.png"))
    page.get_by_role("button", name="A fence or cables").click()
    assert marks(page)[fences[0]].mean() > 0.9
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    assert difference(changed(page, clear[0])[1][fences[0]], clear[0][fences[0]]) < 15
