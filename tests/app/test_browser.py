"""The page in headless Chromium, at desktop and at phone width. People are pure green and cars pure blue."""

import filecmp
import re
import shutil
import threading
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import uvicorn
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms
from PIL.ExifTags import Base
from playwright.sync_api import expect, sync_playwright

from incondiff_diffusers.app.api import make_api
from incondiff_diffusers.app.previews import painted
from incondiff_diffusers.app.remover import Remover
from incondiff_diffusers.app.server import listen, own_page_only
from incondiff_diffusers.app.storage import Store
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo

from helpers.figures import keyed_segmenter, pure, shot

PATIENCE = 120_000  # milliseconds
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCREENS = {
    "desktop": {"viewport": {"width": 1366, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
}
PHOTO, VIEW = shot(60, [100, 150], [220]), shot(72, cars=[220])
SIZE = 1760, 1280  # larger than the preview
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split(), timeout=PATIENCE)


@pytest.fixture
def app(bundled, tmp_path):
    """The server. It lists its `orders` to remove, and holds each at its first stage while `go` is clear."""
    (tmp_path / "store").mkdir()
    remover, app = Remover(bundled, Store(tmp_path / "store")), SimpleNamespace(orders=[], go=threading.Event())
    remover.segmenter, remove = keyed_segmenter(), remover.remove

    def held(order, report):
        app.orders.append(order)
        return remove(order, lambda stage: (report(stage), app.go.wait()))

    remover.remove, app.remover = held, remover
    app.go.set()
    with listen(0) as listener:
        config = uvicorn.Config(own_page_only(make_api(remover)), log_level="critical", timeout_graceful_shutdown=0)
        app.server, app.address = uvicorn.Server(config), f"http://127.0.0.1:{listener.getsockname()[1]}/"
        (thread := threading.Thread(target=app.server.run, args=([listener],), daemon=True)).start()
        yield app
        app.go.set()
        app.server.should_exit = True
        thread.join()


@pytest.fixture(params=SCREENS)
def page(browser, app, request, tmp_path):
    """A tab, in which any request to another host is blocked and fails the test."""
    outside, errors = [], []
    with browser.new_context(**SCREENS[request.param]) as context:
        context.set_default_timeout(PATIENCE)
        context.route(
            re.compile(f"^(?!{re.escape(app.address)})"), lambda r: (outside.append(r.request.url), r.abort())
        )
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(app.address)
        expect(page.locator("#photo")).to_contain_text("Drop or choose")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        page.screenshot(path=tmp_path / "page.png", full_page=True)
    assert (outside, errors) == ([], [])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Small pictures; a large 16-bit one with alpha and a profile, stored on its side; and files that are of no use."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    colour = 256 * cv2.resize(shot(60), SIZE).astype(np.uint16) + rng.integers(0, 256, (*SIZE[::-1], 3), np.uint16)
    alpha, exif = np.full(SIZE[::-1], 65535, np.uint16), Image.Exif()
    alpha[:40] = 30000
    exif.update({Base.Orientation: 6, Base.Artist: "Ada"})
    info = {"exif": exif.tobytes(), "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}
    save_photo(Photo(np.rot90(colour), np.rot90(alpha), info), folder / "Café #1 100%.png")
    for name, pixels in {"photo.png": PHOTO, "view.png": VIEW, "other.png": shot(50)[:150]}.items():
        Image.fromarray(pixels).save(folder / name)
    Image.new("RGB", (160, 120), "grey").save(folder / "<img src=x>&lt;.png")
    (folder / "notes.txt").write_text("no picture")
    return folder


def until(page, condition, arg=None):
    """Playwright's own wait evaluates text in the page, which the page's policy forbids."""
    for _ in range(PATIENCE // 50):
        if page.evaluate(condition, arg):
            return
        page.wait_for_timeout(50)
    pytest.fail(f"never true: {condition}")


def choose(page, field, *paths):
    page.set_input_files(f"#{field} input[type=file]", paths)


def drop(page, field, path):
    make = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([Uint8Array.from(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event(
        f"#{field} .drop", "drop", {"dataTransfer": page.evaluate_handle(make, [path.name, list(path.read_bytes())])}
    )


def start(page, files, photo="photo.png", views=("view.png",)):
    choose(page, "photo", files / photo)
    expect(page.locator("#after")).to_be_visible()
    if views:
        choose(page, "views", *(files / name for name in views))
    expect(page.locator("#views li")).to_have_count(len(views))


def on_screen(page, x, y):
    """From the pixels of the small photo."""
    page.locator("#sheet").scroll_into_view_if_needed()
    box = page.locator("#sheet").bounding_box()
    return box["x"] + x / 220 * box["width"], box["y"] + y / 160 * box["height"]


def paint(page, start, end, tool="Brush"):
    page.get_by_role("radio", name=tool).check()
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    page.mouse.up()


def find(page, name):
    page.locator("#name").press_sequentially(name)
    page.keyboard.press("Enter")


def remove(page, button="#remove"):
    shown = page.locator("#after").get_attribute("src")
    page.click(button)
    expect(page.locator("#after")).not_to_have_attribute("src", shown)


def download(page, label="PNG"):
    page.select_option("#format", label=label)
    with page.expect_download() as event:
        page.click("#download")
    return event.value


def changed(page, before):
    return ((after := read_photo(download(page).path()).rgb) != before).any(2), after


def ticks(page, *expected):
    until(
        page,
        "want => `${[...document.querySelectorAll('#things input')].map(box => box.checked)}` == want",
        arg=",".join(str(own).lower() for own in expected),
    )


def test_selecting_erasing_a_second_pass_and_stepping_back(page, files, tmp_path):
    start(page, files)
    find(page, "pers")
    ticks(page, True, True)
    expect(page.locator("#names")).to_have_text("person×")  # noqa: RUF001
    page.mouse.click(*on_screen(page, 50, 80))  # The friend stays.
    ticks(page, False, True)
    page.mouse.click(*on_screen(page, 170, 80))  # The car was not asked for by name.
    ticks(page, False, True, True)
    page.click("#undo")
    ticks(page, False, True)
    page.click("#redo")
    paint(page, (150, 65), (190, 65), "Eraser")
    page.screenshot(path=tmp_path / "marked.png", full_page=True)
    remove(page)
    where, first = changed(page, PHOTO)
    assert where[60:100, 90:110].all() and where[85:100, 160:180].any()
    assert not where[:, :75].any() and not where[63:67, 150:190].any()
    expect(page.locator("#views li")).to_contain_text("Matched")

    paint(page, (30, 130), (45, 130))
    remove(page)
    where, _ = changed(page, first)
    assert where[126:134, 30:45].any() and not where[:112].any() and not where[:, 65:].any()
    page.click("#back")
    expect(page.locator("#marks polyline")).to_have_count(1)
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
    expect(page.get_by_role("option").first).to_contain_text("All of: person, car, bus")
    page.keyboard.press("Enter")
    ticks(page, True, True, False)
    find(page, "wombat")
    expect(page.locator("#finder .errors")).to_have_text("The segmentation model has no class 'wombat'.")
    expect(page.locator("#names li")).to_have_count(1)


def test_another_seed_and_a_failed_run(page, files, app):
    start(page, files, views=())
    paint(page, (90, 70), (110, 90))
    remove(page)
    expect(page.locator("#notes")).to_contain_text("100% of the fill is invented")
    where, first = changed(page, PHOTO)
    remove(page, "#again")
    other, second = changed(page, first)
    assert other.any() and not other[cv2.dilate(where.view(np.uint8), None) == 0].any()
    app.remover.pipe = None
    page.click("#again")
    expect(page.locator("#failure")).to_contain_text("Something went wrong")
    assert_array_equal(changed(page, first)[1], second)


@pytest.mark.parametrize("page", ["desktop"], indirect=True)
def test_a_large_photo_at_100_per_cent_equals_the_command(page, files, app, tmp_path):
    photo, views = files / "Café #1 100%.png", ["view.png", "<img src=x>&lt;.png"]
    start(page, files, photo.name, views)
    paint(page, (90, 100), (110, 100))
    remove(page)
    expect(page.locator("#notes")).to_contain_text("<img src=x>&lt;.png does not match your photo and was left out")
    expect(page.locator("#views small")).to_have_text(["Matched", "Did not match"])
    page.click("#zoom")
    until(page, "document.querySelector('#after').naturalWidth == 1760")
    assert page.locator("#after").bounding_box()["width"] == 1760
    file = download(page, "The photo's own (.png)")
    assert file.suggested_filename == "Café #1 100%-filled.png"

    (stroke,) = app.orders[0].strokes
    assert np.abs(np.subtract(stroke.points[0], (720, 800))).max() < 4
    Image.fromarray(painted(np.zeros(SIZE[::-1], bool), [stroke])).save(tmp_path / "mask.png")
    arguments = [photo, "--mask", tmp_path / "mask.png", *(f"--context={files / name}" for name in views)]
    assert main(["inpaint", *map(str, arguments), "-o", str(tmp_path / "cli.png")]) == 0
    assert filecmp.cmp(file.path(), tmp_path / "cli.png", shallow=False)


def test_dropping_adds_views_and_replaces_the_photo_and_errors_are_beside_the_file(page, files):
    start(page, files)
    drop(page, "views", files / "other.png")
    expect(page.locator("#views li")).to_have_count(2)
    until(page, "[...document.querySelectorAll('#views img')].every(image => image.naturalWidth)")
    page.get_by_role("button", name="Take away view.png").click()
    expect(page.locator("#views li")).to_have_text([re.compile("other.png")])
    paint(page, (30, 130), (45, 130))
    drop(page, "photo", files / "other.png")
    expect(page.locator("#sheet svg")).to_have_attribute("viewBox", "0 0 220 150")
    expect(page.locator("#marks polyline")).to_have_count(0)
    page.evaluate("scrollTo(0, 0)")
    for field in ("photo", "views"):
        choose(page, field, files / "notes.txt")
        expect(page.locator(f"#{field} .errors")).to_contain_text(
            "notes.txt is damaged or not in a known picture format"
        )
        expect(page.locator(f"#{field} .errors")).to_be_in_viewport()
    expect(page.locator("#photo .drop")).to_contain_text("other.png")
    expect(page.locator("#views li")).to_have_count(1)


def test_scrolling_and_closing_the_list_paint_nothing(page, files):
    start(page, files)
    if page.viewport_size["width"] < 400:
        (x, y), before = on_screen(page, 100, 40), page.evaluate("scrollY")
        touch = page.context.new_cdp_session(page)
        for kind, down in (("Start", 0), ("Move", 30), ("Move", 60), ("Move", 90), ("End", None)):
            points = [] if down is None else [{"x": x, "y": y + down}]
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        until(page, f"scrollY < {before}")
    page.get_by_role("radio", name="Brush").check()
    page.click("#name")
    expect(page.locator("#suggestions")).to_be_visible()
    page.mouse.click(*on_screen(page, 200, 150))
    expect(page.locator("#suggestions")).to_be_hidden()
    expect(page.locator("#marks polyline, #things li")).to_have_count(0)


def test_one_run_at_a_time_with_stages_that_can_be_cancelled(page, files, app):
    start(page, files)
    paint(page, (90, 70), (110, 90))
    app.go.clear()
    page.dblclick("#remove")
    expect(page.locator("#progress")).to_contain_text("Aligning the other photos")
    page.click("#cancel")
    expect(page.locator("#progress")).to_be_empty()
    assert len(app.orders) == 1
    page.click("#remove")
    expect(page.locator("#progress")).to_contain_text("Waiting")
    choose(page, "photo", files / "other.png")
    expect(page.locator("#sheet svg")).to_have_attribute("viewBox", "0 0 220 150")
    app.go.set()
    paint(page, (90, 70), (110, 90))
    remove(page)
    assert read_photo(download(page).path()).size == (220, 150)
    assert len(app.remover.store._origins) == 1, "the two runs that were given up went no further"

    app.go.clear()
    page.click("#again")
    expect(page.locator("#progress")).to_contain_text("Aligning")
    app.server.should_exit = True
    expect(page.locator("#failure")).to_contain_text("The app does not answer")
    expect(page.locator("#cancel")).to_be_hidden()


def test_reloading_with_work_asks_first(page, files):
    start(page, files)
    paint(page, (90, 70), (110, 90))
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    expect(page.locator("#marks polyline")).to_have_count(1)
    assert asked == ["beforeunload"]


def test_the_keyboard_reaches_everything_and_all_of_it_has_a_name(page, files):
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
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_be_visible()
    assert pure(read_photo(download(page).path()).rgb).sum() == 20 * 40
    tab_to("#compare input")
    page.keyboard.press("End")
    expect(page.locator("#before")).to_be_visible()
    controls = re.findall(r"- (?:button|slider|checkbox|radio|combobox)\b(.*)", page.locator("body").aria_snapshot())
    assert len(controls) > 15 and all(re.match(r' "[A-Za-z1][^"]*"', own) for own in controls)
