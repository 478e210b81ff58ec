"""`incondiff app` as a process of its own, driven by headless Chromium."""

import filecmp
import http.client
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import Base
from playwright.sync_api import expect, sync_playwright

from incondiff_diffusers.app.previews import painted
from incondiff_diffusers.app.storage import MAX_UPLOAD_MB
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo

PATIENCE = 300_000  # milliseconds
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SIZE = 1680, 1260  # larger than the preview
expect.set_options(timeout=PATIENCE)


class App(NamedTuple):
    process: subprocess.Popen
    port: int
    work: Path
    temporary: Path

    @property
    def folder(self):
        (folder,) = self.temporary.glob("incondiff-app-*")
        return folder

    def status(self, path, method="GET", body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            return connection.getresponse().status


@contextmanager
def started(root):
    """The app, in an environment that asks Gradio for everything unsafe."""
    work, temporary = root / "work", root / "temporary"
    temporary.mkdir()
    (work / ".gradio/cached_examples").mkdir(parents=True)
    for name in ("private.txt", ".gradio/cached_examples/private.txt"):
        (work / name).write_text("private")
    unsafe = {"SERVER_NAME": "0.0.0.0", "ALLOWED_PATHS": str(work), "TEMP_DIR": str(work), "NUM_WORKERS": "2"}
    unsafe |= dict.fromkeys(("SHARE", "ANALYTICS_ENABLED", "SSR_MODE", "MCP_SERVER", "VIBE_MODE"), "True")
    environment = os.environ | {f"GRADIO_{name}": value for name, value in unsafe.items()}
    environment |= {"TMPDIR": str(temporary), "OMP_NUM_THREADS": "1"}
    command = [Path(sys.executable).with_name("incondiff"), "app", "--port", "0"]
    with subprocess.Popen(command, cwd=work, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = re.fullmatch(r"Open http://127\.0\.0\.1:(\d+) in .*\n", process.stdout.readline())[1]
            yield App(process, int(port), work, temporary)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with started(tmp_path_factory.mktemp("app")) as app:
        yield app


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split(), timeout=PATIENCE)


@pytest.fixture
def page(browser, app):
    """A tab, in which any request to another host is blocked and fails the test."""
    address, outside, errors = f"http://127.0.0.1:{app.port}/", [], []
    with browser.new_context(viewport={"width": 1366, "height": 900}) as context:
        context.set_default_timeout(PATIENCE)
        context.route(re.compile(f"^(?!{re.escape(address)})"), lambda r: (outside.append(r.request.url), r.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        expect(page.locator("#painter")).to_contain_text("Add a photo")
        yield page
    assert (outside, errors) == ([], [])


@pytest.fixture(scope="module")
def files(pair, tmp_path_factory):
    """A 16-bit photo with alpha and a profile, stored on its side; a view; and files that are of no use."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    colour = 256 * cv2.resize(pair[0], SIZE).astype(np.uint16) + rng.integers(0, 256, (*SIZE[::-1], 3), np.uint16)
    alpha = np.full(SIZE[::-1], 65535, np.uint16)
    alpha[:40] = 30000
    exif = Image.Exif()
    exif.update({Base.Orientation: 6, Base.Artist: "Ada"})
    info = {"exif": exif.tobytes(), "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}
    save_photo(Photo(np.rot90(colour), np.rot90(alpha), info), folder / "Café #1 100%.png")
    Image.fromarray(cv2.resize(pair[2], (640, 480))).save(folder / "view.png")
    Image.fromarray(pair[0]).save(folder / "small.png")
    Image.new("RGB", (160, 120), "grey").save(folder / "<img src=x>__wall__&lt;.png")
    (folder / "broken&lt;.jpg").write_text("no picture")
    return folder


@contextmanager
def answered(page):
    """Wait for the event that the block sends, until its stream of answers has closed.

    Gradio's server closes a tab's stream with its last answer. An event sent before the client has read that close
    opens no new stream, and is answered only with the next event: a test that acts at once then stalls.
    """
    closed = "performance.getEntriesByType('resource').filter(entry => entry.name.includes('/queue/data')).length"
    page.evaluate("performance.clearResourceTimings()")
    yield
    page.wait_for_function(closed)


def upload(page, field, *paths):
    with answered(page):
        page.set_input_files(f"#{field} input[type=file]", paths)
    expect(page.locator(f"#{field} tr")).to_have_count(len(paths))


def clear(page, field):
    with answered(page):
        page.locator(f"#{field}").get_by_label("Clear").click()


def paint(page, start, end):
    """Drag between two points, given as shares of the photo's width and height."""
    photo = page.locator("#painter image")
    photo.scroll_into_view_if_needed()
    box = photo.bounding_box()
    page.mouse.move(box["x"] + start[0] * box["width"], box["y"] + start[1] * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"], steps=3)
    page.mouse.up()
    return box


def strokes(page):
    return page.locator("#painter polyline:not(.wet)")


def download(page):
    with page.expect_download() as event:
        page.click("#download")
    return event.value


def expect_loaded(page, selector):
    page.wait_for_function("query => document.querySelector(query)?.naturalWidth > 0", arg=selector)


def test_from_upload_to_download(page, files, tmp_path):
    photo, views = files / "Café #1 100%.png", [files / "view.png", files / "<img src=x>__wall__&lt;.png"]
    upload(page, "photo", photo)
    upload(page, "views", *views)
    paint(page, (0.1, 0.1), (0.2, 0.1))
    page.get_by_role("button", name="Undo").click()
    page.locator("#painter input").fill("60")
    box = paint(page, (0.4, 0.6), (0.6, 0.6))
    expect(strokes(page)).to_have_count(1)
    shown = page.request.get(page.url + page.locator("#painter image").get_attribute("href")).body()
    assert cv2.imdecode(np.frombuffer(shown, np.uint8), cv2.IMREAD_COLOR).shape == (1200, 1600, 3)

    page.click("#remove")
    expect_loaded(page, "#slider img")
    expect(page.locator("#notes")).to_contain_text("__wall__&lt;.png does not match your photo and was left out")
    expect(page.locator("#notes p")).to_have_count(1)
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.screenshot(path=tmp_path / "laptop.png", full_page=True)
    page.get_by_role("tab", name="Seen or invented").click()
    expect_loaded(page, "#map img")
    seen, invented = map(int, re.findall(r"(\d+)%", page.locator("#legend").inner_text()))
    assert seen > 60 and seen + invented == 100
    file = download(page)
    assert re.fullmatch(r"Café .*-filled\.png", file.suggested_filename)

    # What changed is the stroke, where the mouse drew it on the upright photo.
    before, after = read_photo(photo), read_photo(file.path())
    assert (after.size, after.colour.dtype) == (SIZE, np.uint16)
    assert after.info["icc_profile"] == before.info["icc_profile"] and b"Ada" in after.info["exif"]
    changed = (after.pixels != before.pixels).any(axis=2)
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    distance = np.hypot(x - x.clip(0.4 * SIZE[0], 0.6 * SIZE[0]), y - 0.6 * SIZE[1])
    radius = 30 * SIZE[0] / box["width"]
    assert changed[distance < radius - 5].mean() > 0.99 and not changed[distance > radius + 5].any()
    assert np.abs(after.rgb[changed].astype(int) - before.rgb[changed]).mean() < 20  # The view saw the same room.

    # The command line gives the same file.
    points = [point.split(",") for point in strokes(page).get_attribute("points").split()]
    stroke = {"points": np.array(points, float), "width": float(strokes(page).get_attribute("stroke-width"))}
    Image.fromarray(painted([stroke], SIZE)).save(tmp_path / "mask.png")
    arguments = [photo, "--mask", tmp_path / "mask.png", "--context", views[0], "--context", views[1]]
    assert main(["inpaint", *map(str, arguments), "-o", str(tmp_path / "cli.png")]) == 0
    assert filecmp.cmp(file.path(), tmp_path / "cli.png", shallow=False)

    # A new photo starts afresh.
    clear(page, "photo")
    upload(page, "photo", files / "small.png")
    expect(page.locator("#painter image")).to_have_attribute("width", "160")
    expect(strokes(page)).to_have_count(0)
    expect(page.locator("#download")).to_be_hidden()
    page.click("#remove")
    expect(page.get_by_role("alert")).to_contain_text("Nothing is marked yet")


def test_painting_at_phone_width_without_views(page, files, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    upload(page, "photo", files / "small.png")
    paint(page, (0.25, 0.75), (0.25, 0.75))
    page.click("#remove")
    expect(page.locator("#notes")).to_contain_text("the fill is invented")
    changed = (read_photo(download(page).path()).pixels != read_photo(files / "small.png").pixels).any(axis=2)
    assert changed.any() and (np.hypot(*(np.argwhere(changed) - (90, 40)).T) < 11).all()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.screenshot(path=tmp_path / "phone.png", full_page=True)


def test_bad_input_gives_messages(page, files, tmp_path):
    with answered(page):
        page.click("#remove")
    expect(page.locator("#notes")).to_have_text("Drop in your photo first.")
    upload(page, "photo", files / "broken&lt;.jpg")
    expect(page.locator("#notes")).to_contain_text("The photo 'broken&lt;.jpg' is damaged")

    upload(page, "views", *[shutil.copy(files / "small.png", tmp_path / f"{index}.png") for index in range(9)])
    clear(page, "photo")
    upload(page, "photo", files / "small.png")
    expect(page.locator("#painter image")).to_be_visible()
    page.click("#remove")
    expect(page.locator("#notes")).to_contain_text("There are 9 other photos; keep the 8")
    # Gradio's own check of the size would write the file's name into the page as HTML.
    assert page.evaluate("gradio_config.max_file_size") is None


def test_it_listens_on_loopback_alone(app):
    assert app.status("/") == 200
    process = psutil.Process(app.process.pid)
    sockets = process.net_connections()
    assert [tuple(socket.laddr) for socket in sockets if socket.status == "LISTEN"] == [("127.0.0.1", app.port)]
    assert {socket.laddr.port for socket in sockets} == {app.port} and not process.children()


def test_it_serves_its_private_folder_alone(app):
    (app.folder / "own.txt").write_text("own")
    assert app.status(f"/gradio_api/file={app.folder}/own.txt") == 200
    for name in ("private.txt", app.work / "private.txt", ".gradio/cached_examples/private.txt"):
        assert app.status(f"/gradio_api/file={name}") == 403
    assert app.folder.stat().st_mode & 0o777 == 0o700
    assert len(list(app.work.rglob("*"))) == 4


def test_it_answers_its_own_page_alone(app):
    assert app.status("/config", Host=f"localhost:{app.port}", Origin=f"http://localhost:{app.port}") == 200
    assert app.status("/", Sec_Fetch_Site="cross-site") == 200
    assert app.status("/config", Sec_Fetch_Site="cross-site") == 403
    assert app.status("/config", Host="elsewhere.invalid") == 403
    assert app.status("/gradio_api/upload", "POST", Origin="http://elsewhere.invalid") == 403


def test_a_file_over_the_limit_is_refused_and_not_kept(app):
    head = b'--part\r\nContent-Disposition: form-data; name="files"; filename="large.png"\r\n\r\n'
    body = [head, *[bytes(2**20)] * MAX_UPLOAD_MB, b"1\r\n--part--\r\n"]
    assert app.status("/gradio_api/upload", "POST", body, Content_Type="multipart/form-data; boundary=part") == 413
    assert sum(path.stat().st_size for path in app.folder.rglob("*")) < MAX_UPLOAD_MB * 2**19


def test_stopping_deletes_the_folder_even_with_a_connection_open(tmp_path):
    with started(tmp_path) as app, closing(http.client.HTTPConnection("127.0.0.1", app.port)) as connection:
        connection.request("GET", "/gradio_api/heartbeat/tab")
        assert connection.getresponse().status == 200
        folder = app.folder
        app.process.send_signal(signal.SIGTERM)
        assert app.process.wait(PATIENCE / 1000) == 130
        assert not folder.exists()
