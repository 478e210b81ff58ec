"""The button "Everything that moved"."""

import pytest
from app.driver import CAR, FRIEND, PHOTO, STRANGER, changed, marks, remove, start, ticks
from playwright.sync_api import expect

from helpers.figures import pure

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


@pytest.mark.parametrize("views", [(), ("view.png",)], ids=["none", "one"])
def test_with_too_few_views_it_says_what_is_missing(page, files, views):
    start(page, files, views=views)
    page.click("#everything")
    error = page.locator("#finder .errors")
    expect(error).to_contain_text(f"at least 2 other photos must match this one; {len(views)} did")
    expect(error).to_be_in_viewport()
    expect(page.locator("#names li")).to_have_count(0)
