"""Doing in the page what a user does. People are pure green and cars pure blue."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from incondiff_diffusers.app.marks import GOES
from incondiff_diffusers.images import read_photo

from helpers.figures import shot

PATIENCE = 120_000  # milliseconds
PHOTO, VIEW = shot(60, [100, 150], [220]), shot(72, cars=[220])
FRIEND, STRANGER, CAR = (np.s_[60:100, left : left + 20] for left in (40, 90, 160))
"""Where they are in PHOTO."""
SIZE = 1760, 1280  # larger than the preview
LARGE = "Café #1 100%.png"
on_desktop, on_phone = (pytest.mark.parametrize("page", [screen], indirect=True) for screen in ("desktop", "phone"))
expect.set_options(timeout=PATIENCE)


def until(page, condition, arg=None):
    """Playwright's own wait evaluates text in the page, which the page's policy forbids."""
    for _ in range(PATIENCE // 50):
        if page.evaluate(condition, arg):
            return
        page.wait_for_timeout(50)
    pytest.fail(f"never true: {condition}")


def idle(page):
    expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")


def choose(page, field, *paths):
    page.set_input_files(f"#{field} input[type=file]", paths)


def drop(page, field, *paths):
    make = """files => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of files)
            transfer.items.add(new File([Uint8Array.from(atob(bytes), (own) => own.charCodeAt())], name));
        return transfer;
    }"""
    files = [[path.name, base64.b64encode(path.read_bytes()).decode()] for path in paths]
    page.dispatch_event(f"#{field}", "drop", {"dataTransfer": page.evaluate_handle(make, files)})


def start(page, files, photo="photo.png", views=("view.png",)):
    choose(page, "photo", *(files / name for name in (photo, *views)))
    expect(page.locator("#after")).to_be_visible()
    expect(page.locator("#views li")).to_have_count(len(views))


def is_phone(page):
    return page.viewport_size["width"] < 400


def on_screen(page, x, y):
    """From the pixels of the small photo."""
    page.locator("#stage").evaluate("stage => stage.scrollIntoView({block: 'nearest'})")
    box = page.locator("#sheet").bounding_box()
    return box["x"] + x / 220 * box["width"], box["y"] + y / 160 * box["height"]


def click(page, x, y):
    page.get_by_role("radio", name="Select").check()
    (page.touchscreen.tap if is_phone(page) else page.mouse.click)(*on_screen(page, x, y))


def touch(page, *fingers):
    """Move each finger from one place on the screen to another."""
    session = page.context.new_cdp_session(page)
    for kind, share in (("Start", 0), ("Move", 0.25), ("Move", 0.5), ("Move", 0.75), ("Move", 1)):
        places = (np.add(a, share * np.subtract(b, a)).tolist() for a, b in fingers)
        points = [{"id": index, "x": x, "y": y} for index, (x, y) in enumerate(places)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def drag(page, a, b):
    if is_phone(page):
        return touch(page, (a, b))
    page.mouse.move(*a)
    page.mouse.down()
    page.mouse.move(*b, steps=4)
    page.mouse.up()


def paint(page, a, b, tool="Brush", size=32):
    page.get_by_role("radio", name=tool).check()
    page.locator("#size input").fill(str(size))
    drag(page, on_screen(page, *a), on_screen(page, *b))


def cover(page, place, tool):
    """One stroke, 30 pixels of the photo wide, over a figure."""
    x, scale = place[1].start + 10, page.locator("#sheet").bounding_box()["width"] / 220
    paint(page, (x, 56), (x, 104), tool, round(30 * scale))


def marks(page, kind=GOES):
    """(H, W) bool: the marks, where the page draws them."""
    idle(page)
    width, height = map(int, page.locator("#sheet svg").get_attribute("viewBox").split()[2:])
    labels, image, sheet = np.zeros((height, width)), page.locator("#marks img"), page.locator("#sheet").bounding_box()
    if image.is_visible():
        box, scale = image.bounding_box(), width / sheet["width"]
        left, top = (round((box[side] - sheet[side]) * scale) for side in "xy")
        right, bottom = left + round(box["width"] * scale), top + round(box["height"] * scale)
        file = page.request.get(image.evaluate("image => image.src")).body()
        labels[top:bottom, left:right] = Image.open(io.BytesIO(file))
    return labels == kind


def find(page, name):
    page.locator("#name").press_sequentially(name)
    page.keyboard.press("Enter")


def remove(page, button="#remove"):
    shown = page.locator("#after").get_attribute("src")
    page.click(button)
    expect(page.locator("#after")).not_to_have_attribute("src", shown)
    idle(page)


def download(page, label="PNG"):
    page.select_option("#format", label=label)
    with page.expect_download() as event:
        page.click("#download")
    return event.value


def changed(page, before):
    return ((after := read_photo(download(page).path()).rgb) != before).any(2), after


def ticks(page, *expected):
    idle(page)
    until(
        page,
        "want => `${[...document.querySelectorAll('#things input')].map(box => box.checked)}` == want",
        arg=",".join(str(own).lower() for own in expected),
    )
