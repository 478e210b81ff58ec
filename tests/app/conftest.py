"""The app in a thread, and a tab of headless Chromium on it, at desktop and at phone width."""

import re
import shutil
import threading

import cv2
import numpy as np
import pytest
import uvicorn
from app.driver import LARGE, PATIENCE, PHOTO, SIZE, VIEW
from PIL import Image, ImageCms
from PIL.ExifTags import GPS, IFD, Base
from playwright.sync_api import expect, sync_playwright

from incondiff_diffusers.app.api import make_api
from incondiff_diffusers.app.engine import Engine
from incondiff_diffusers.app.runner import JobRunner
from incondiff_diffusers.app.server import listen, own_page_only
from incondiff_diffusers.app.storage import Store
from incondiff_diffusers.images import Photo, save_photo

from helpers.figures import keyed_segmenter, shot

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCREENS = {
    "desktop": {"viewport": {"width": 1366, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
}


class App:
    """The server. It lists the `holes` that it fills, and holds each job at its next stage while `go` is clear."""

    def __init__(self, pipe, folder):
        self.engine, self.store, self.holes, self.go = Engine(pipe), Store(folder), [], threading.Event()
        self.runner, self.engine.segmenter = JobRunner(self.engine, self.store), keyed_segmenter()
        run, fill = self.runner.run, self.engine.fill
        self.runner.run = lambda job, order, report: run(job, order, lambda stage: (report(stage), self.go.wait()))
        self.engine.fill = lambda *given, **options: (self.holes.append(given[1]), fill(*given, **options))[1]
        self.go.set()

    def start(self, token, port=0):
        listener, api = listen(port), own_page_only(make_api(self.runner), token)
        self.server = uvicorn.Server(uvicorn.Config(api, log_level="critical", timeout_graceful_shutdown=0))
        self.port = listener.getsockname()[1]
        self.address = f"http://127.0.0.1:{self.port}/{token}/"
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()

    def stop(self):
        self.server.should_exit = True
        self.thread.join()
        self.go.set()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split(), timeout=PATIENCE)


@pytest.fixture
def app(bundled, tmp_path):
    (tmp_path / "store").mkdir()
    app = App(bundled, tmp_path / "store")
    app.start("token")
    yield app
    app.stop()


@pytest.fixture(params=SCREENS)
def page(browser, app, request, tmp_path):
    """A tab, in which any request to another host is blocked and fails the test."""
    outside, errors = [], []
    with browser.new_context(**SCREENS[request.param]) as context:
        context.set_default_timeout(PATIENCE)
        elsewhere = re.compile(rf"^(?!http://127\.0\.0\.1:{app.port}/)")
        context.route(elsewhere, lambda route: (outside.append(route.request.url), route.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(app.address)
        expect(page.locator("#photo")).to_contain_text("Drop or choose")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        page.screenshot(path=tmp_path / "page.png", full_page=True)
    assert (outside, errors) == ([], [])


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Small pictures; a large 16-bit one with alpha and a profile, stored on its side; and files that are of no use."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    colour = 256 * cv2.resize(shot(60), SIZE).astype(np.uint16) + rng.integers(0, 256, (*SIZE[::-1], 3), np.uint16)
    alpha, exif = np.full(SIZE[::-1], 65535, np.uint16), Image.Exif()
    alpha[:40] = 30000
    exif.update({Base.Orientation: 6, Base.Artist: "Ada"})
    info = {"exif": exif.tobytes(), "icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}
    save_photo(Photo(np.rot90(colour), np.rot90(alpha), info), folder / LARGE)
    small = {"photo.png": PHOTO, "view.png": VIEW, "other.png": shot(50)[:150], "visitor.png": shot(66, [185])}
    small |= {"left.png": shot(20), "right.png": shot(80), "still.png": shot(64, cars=[220])}
    for name, pixels in small.items():
        Image.fromarray(pixels).save(folder / name)
    exif = Image.Exif()
    exif.update({Base.Artist: "Ada", IFD.GPSInfo: {GPS.GPSLatitude: (52.0, 31.0, 9.0)}})
    Image.fromarray(PHOTO).save(folder / "placed.jpg", exif=exif)
    Image.new("RGB", (160, 120), "grey").save(folder / "<img src=x>&lt;.png")
    (folder / "notes.txt").write_text("no picture")
    return folder
