"""Panning, zooming and scrolling in the browser, none of which marks anything."""

import numpy as np
import pytest
from app.driver import LARGE, drag, idle, is_phone, marks, on_desktop, on_phone, on_screen, paint, start, touch, until
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def point_under(page, place):
    """In the pixels of the small photo."""
    box = page.locator("#sheet").bounding_box()
    return (np.array(place) - (box["x"], box["y"])) * 220 / box["width"]


def assert_unmarked(page):
    idle(page)
    expect(page.locator("#marks img, #wet *, #things li, .errors p")).to_have_count(0)


def test_dragging_pans_at_100_per_cent(page, files):
    start(page, files, LARGE, views=())
    x, y = on_screen(page, 110, 80)
    page.click("#zoom")
    assert page.locator("#sheet").bounding_box()["width"] == 1760
    held = point_under(page, (x, y))
    drag(page, (x, y), (x - 80, y + 50))
    assert np.abs(point_under(page, (x - 80, y + 50)) - held).max() < 0.5
    assert_unmarked(page)
    page.get_by_role("button", name="Fit").click()
    assert page.locator("#sheet").bounding_box()["width"] < page.viewport_size["width"]


@on_desktop
def test_the_wheel_and_the_keys_zoom_to_400_per_cent_and_painting_follows(page, files):
    start(page, files, LARGE, views=())
    page.mouse.move(*(place := on_screen(page, 150, 100)))
    page.mouse.wheel(0, -3000)
    expect(page.locator("#level")).to_have_text("400%")
    assert np.abs(point_under(page, place) - (150, 100)).max() < 0.5
    assert_unmarked(page)
    paint(page, (148, 100), (152, 100))
    assert np.abs(np.argwhere(marks(page)).mean(0) - (800, 1200)).max() < 2
    page.locator("#stage").press("-")
    expect(page.locator("#level")).to_have_text("283%")


@on_phone
@pytest.mark.parametrize("tool", ["Select", "Brush"])
def test_a_pinch_zooms_to_400_per_cent(page, files, tool):
    start(page, files, LARGE, views=())
    page.get_by_role("radio", name=tool).check()
    x, y = on_screen(page, 110, 80)
    for _ in range(2):
        touch(page, ((x - 20, y), (x - 140, y)), ((x + 20, y), (x + 140, y)))
    expect(page.locator("#level")).to_have_text("400%")
    assert np.abs(point_under(page, (x, y)) - (110, 80)).max() < 2 and page.evaluate("visualViewport.scale") == 1
    assert_unmarked(page)


def test_scrolling_and_closing_the_list_paint_nothing(page, files):
    start(page, files)
    if is_phone(page):
        (x, y), before = on_screen(page, 100, 40), page.evaluate("scrollY")
        touch(page, ((x, y), (x, y + 90)))
        until(page, f"scrollY < {before}")
    page.get_by_role("radio", name="Brush").check()
    page.click("#name")
    expect(page.locator("#suggestions")).to_be_visible()
    page.mouse.click(*on_screen(page, 200, 150))
    expect(page.locator("#suggestions")).to_be_hidden()
    assert_unmarked(page)
