"""The app's parts without a browser, and `incondiff app` as a process of its own."""

import gc
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import weakref
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock, patch

import httpx
import numpy as np
import psutil
import pytest
from app.pictures import DOOR_MIDDLE, wall_with_a_door
from fastapi.testclient import TestClient
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from incondiff_diffusers import remove_objects
from incondiff_diffusers.app.api import make_api
from incondiff_diffusers.app.engine import Engine
from incondiff_diffusers.app.folder import private_folder
from incondiff_diffusers.app.marks import Patch, painted
from incondiff_diffusers.app.orders import Stroke
from incondiff_diffusers.app.previews import INVENTED, SEEN, coverage_map, preview
from incondiff_diffusers.app.runner import JobRunner
from incondiff_diffusers.app.storage import Store
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo
from incondiff_diffusers.images.iptc import Iptc

from helpers.figures import keyed_segmenter, shot
from helpers.pipelines import make_pipe, seeded

DOT = [{"width": 9, "points": [[20.5, 100.5]]}]


class Session:
    def __init__(self, folder, kind="guided", **settings):
        (folder / "store").mkdir()
        self.folder, self.runner = folder, JobRunner(Engine(make_pipe(kind), **settings), Store(folder / "store"))
        self.client = TestClient(make_api(self.runner))

    def upload(self, picture, name="a.png", page="tab"):
        save_photo(read_photo(picture), path := self.folder / f"saved{name}", force=True)
        return self.client.post("/pictures", params={"name": name, "page": page}, content=path.read_bytes()).json()[
            "id"
        ]

    def job(self, job, **order):
        last = json.loads(self.client.post(f"/jobs/{job}", json=order).text.splitlines()[-1])
        return last.get("result") or last["error"]

    def remove(self, **order):
        return self.job("remove", **order, marks=self.job("mark", **order)["id"])

    def download(self, result, ending=".png", **options):
        content = self.client.get(f"/pictures/{result['id']}/download", params={"ending": ending} | options).content
        (path := self.folder / f"download{ending}").write_bytes(content)
        return read_photo(path)


@pytest.mark.slow
def test_the_real_models_mark_a_thing_without_a_class(tmp_path, segmenter):
    session = Session(tmp_path)
    session.runner.engine.segmenter = segmenter
    photo, door = wall_with_a_door()
    order = {"photo": session.upload(photo)}
    (thing,) = session.job("point", **order, point=DOOR_MIDDLE)["things"]
    assert thing["label"] == "thing"
    marks = session.job("mark", **order, things=[{"id": thing["id"]}])
    assert np.abs(np.subtract(marks["box"], Patch.of(door).box)).max() <= 10


def test_numpy_values_reach_the_page_as_plain_ones(tmp_path):
    session = Session(tmp_path)
    session.runner.run = lambda *_: {"box": [np.int64(3), np.float32(0.5)], "taken": np.True_, "size": np.arange(2)}
    assert session.job("mark", photo=session.upload(shot(60))) == {"box": [3, 0.5], "taken": True, "size": [0, 1]}


@pytest.mark.parametrize(
    "failure",
    [
        {"return_value": {"box": object()}},
        {"return_value": {"invented": float("nan")}},
        {"side_effect": MemoryError},
        {"side_effect": SystemExit},
        {"side_effect": CancelledError},
    ],
)
def test_any_failure_of_a_job_ends_in_an_error_and_the_next_job_runs(tmp_path, failure, caplog):
    session = Session(tmp_path)
    order = {"photo": session.upload(shot(60)), "strokes": DOT}
    with patch.object(session.runner, "run", **failure):
        assert session.job("mark", **order).startswith("Something went wrong.")
    assert "Traceback" in caplog.text
    assert not session.job("mark", **order)["isEmpty"]


@pytest.mark.slow
def test_removing_by_name_equals_the_call(tmp_path):
    session, photo, view = Session(tmp_path), shot(60, [150]), shot(70, [160])
    session.runner.engine.segmenter = keyed_segmenter()
    order = {"photo": session.upload(photo), "views": [session.upload(view)], "names": ["people"]}
    things = [{"id": thing["id"]} for thing in session.job("find", **order)["things"]]
    expected = remove_objects(
        make_pipe("guided"), photo, "person", view, segmenter=keyed_segmenter(), generator=seeded()
    )
    assert_array_equal(session.download(session.remove(**order, things=things)).rgb, expected.images[0])
    assert "Found no dog" in session.job("find", **order | {"names": ["people", "dog"]})["notes"][0]


def test_an_unguided_checkpoint_gives_a_result_without_a_map(tmp_path):
    session = Session(tmp_path, "unguided")
    result = session.remove(photo=session.upload(shot(60)), strokes=DOT)
    assert result["invented"] is None and session.download(result).size == (220, 160)


def test_the_inpainter_gets_what_no_view_saw(tmp_path):
    calls = []
    session = Session(tmp_path, inpainter=lambda image, mask: calls.append(mask) or image)
    assert session.remove(photo=session.upload(shot(60)), strokes=DOT)["invented"] == 100 and len(calls) == 1


def test_errors_name_no_folder_of_the_server(tmp_path, caplog):
    session = Session(tmp_path, segmenter=str(tmp_path))
    photo, gone = session.upload(shot(60)), session.upload(shot(70), "gone.png")
    shutil.rmtree(session.runner.store.path(gone))
    messages = {
        "cut.png is damaged": session.client.post("/pictures?page=a&name=cut.png", content=b"no picture").json()[
            "error"
        ],
        "gone.png was deleted": session.client.get(f"/pictures/{gone}/full.jpg").json()["error"],
        "could not be loaded": session.job("find", photo=photo, names=["person"]),
        "no longer has": session.job("mark", photo="unknown", strokes=DOT),
    }
    session.runner.engine.pipe = Mock(side_effect=lambda *pictures, **options: (tmp_path / "weights").read_bytes())
    messages["Something went wrong"] = session.remove(photo=photo, strokes=DOT)
    assert all(expected in message and tmp_path.name not in message for expected, message in messages.items())
    assert str(tmp_path / "weights") in caplog.text


@pytest.mark.parametrize(("name", "channels"), [("a.heic", 3), ("a.tif", 1), ("a.png", 2), ("a.jpg", 3)])
def test_pixels_outside_the_painting_are_the_uploads_own(tmp_path, name, channels):
    session = Session(tmp_path)
    result = session.remove(photo=session.upload(shot(60)[..., :channels], name), strokes=DOT)
    outside = ~painted(Stroke(**DOT[0]), (160, 220)).whole((160, 220))
    assert_array_equal(session.download(result).pixels[outside], read_photo(tmp_path / f"saved{name}").pixels[outside])


def test_a_file_over_the_limit_is_refused_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("incondiff_diffusers.app.api.MAX_UPLOAD_MB", 1)
    answer = Session(tmp_path).client.post("/pictures?page=a&name=large.png", content=bytes(2**20 + 1))
    assert "large.png is larger than 1 MB" in answer.json()["error"] and not list((tmp_path / "store").iterdir())


def test_a_preview_is_small_and_keeps_only_the_profile():
    shown = preview(Photo(np.full((4000, 3000, 1), 9, np.uint16), info={"icc_profile": b"profile", "exif": b"gps"}))
    assert (shown.size, shown.colour.max(), shown.info) == ((1200, 1600), 9, {"icc_profile": b"profile"})


def test_the_map_tints_the_hole_alone():
    shown = coverage_map(np.array([[0, 1, 1]], bool), np.array([[1, 1, 0]], np.float32))
    assert shown.alpha.tolist() == [[0, 255, 255]] and shown.rgb[0, 1:].tolist() == [list(SEEN), list(INVENTED)]


@pytest.mark.slow
def test_a_page_keeps_its_results_until_it_is_gone(tmp_path):
    session = Session(tmp_path)
    store, photo, other = session.runner.store, session.upload(shot(60)), session.upload(shot(70), page="other")
    first = session.remove(photo=photo, strokes=DOT)
    second = session.remove(photo=first["id"], strokes=[{"width": 20, "points": [[90, 90]]}])
    held, store.held_pixels = [session.download(own) for own in (first, second)], 0
    store.photo(other)
    for result, expected in zip((first, second), held, strict=True):
        assert_array_equal(session.download(result).pixels, expected.pixels)
        assert session.download(result).info == expected.info
    session.runner.forget("tab")
    assert [path.name for path in store.folder.iterdir()] == [other]


@pytest.mark.slow
def test_few_large_photos_stay_in_memory_after_a_job(tmp_path):
    session, decoded = Session(tmp_path), []
    store = session.runner.store
    store.held_pixels, read = 220 * 160, store.photo

    def noted(key):
        rgb = (photo := read(key)).rgb
        decoded.append(weakref.ref(rgb if rgb.base is None else rgb.base))
        return photo

    store.photo = noted
    photo, *views = (session.upload(shot(left)) for left in (60, 66, 72, 78))
    assert all(session.remove(photo=photo, views=views, strokes=DOT)["used"].values())
    gc.collect()
    assert len(decoded) >= 4 and len({id(own()) for own in decoded if own() is not None}) <= 1


def test_a_start_deletes_what_a_crash_left_and_spares_a_running_app(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with private_folder() as running:
        crashed = shutil.copytree(running.parent, tmp_path / "incondiff-app-crashed")
        with private_folder():
            assert running.exists() and not crashed.exists()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stroke", ['"width": NaN, "points": [[1, 1]]', '"width": 9, "points": [[Infinity, 1]]'])
def test_a_stroke_that_is_not_a_number_is_refused(tmp_path, stroke):
    session = Session(tmp_path)
    order = f'{{"photo": "{session.upload(shot(60))}", "strokes": [{{{stroke}}}]}}'
    answer = session.client.post("/jobs/mark", content=order, headers={"Content-Type": "application/json"})
    assert answer.status_code == 400 and re.search("strokes.* a finite number", answer.json()["error"])


def test_a_stroke_beside_the_photo_marks_nothing(tmp_path):
    session = Session(tmp_path)
    strokes = [{"width": 9, "points": [[-50, 80], [-50, 1e9]]}]
    assert "Nothing is marked yet" in session.remove(photo=session.upload(shot(60)), strokes=strokes)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [".png", ".jpg", ".tif", ".webp", ".heic"])
def test_a_download_without_location_has_it_nowhere(tmp_path, ending):
    session, exif = Session(tmp_path), Image.Exif()
    exif.update({Base.Artist: "Ada", IFD.GPSInfo: {GPS.GPSMapDatum: "Lilliput"}})
    xmp = b'<a xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/" photoshop:City="Lilliput"/>'
    info = {"exif": exif.tobytes(), "xmp": xmp, "text": {"exif:GPSMapDatum": "Lilliput", "Copyright": "Ada's"}}
    info["iptc"] = Iptc({90: [b"Lilliput"], 80: [b"Ada"]})
    result = session.remove(photo=session.upload(Photo(shot(60), info=info)), strokes=DOT)
    for location in (True, False):
        kept = str(session.download(result, ending, location=location).info)
        assert (b"Lilliput" in (tmp_path / f"download{ending}").read_bytes()) == location
        assert ("Lilliput" in kept) == location and "Ada's" in kept.replace("\\", "")


def test_a_taken_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["app", "--port", str(port)]) == 1
    assert f"port {port} cannot be used (Address already in use); choose another" in capsys.readouterr().err


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(["app"]) == 1
    assert 'pip install ".[app]"' in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_serves_only_its_own_page_and_ends_cleanly_during_a_fill(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    Image.fromarray(shot(60)).save(tmp_path / "private.png")
    command, environment = (
        [Path(sys.executable).with_name("incondiff"), "app", "--port", "0"],
        {"TMPDIR": str(temporary)},
    )
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stdout.readline()
            address, port, token = re.fullmatch(r"Open (http://127\.0\.0\.1:(\d+)/(\w{32,})/) in .*\n", line).groups()
            port = int(port)

            def status(path, method="GET", prefix=f"/{token}", **headers):
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request(
                        method, prefix + path, None, {key.replace("_", "-"): text for key, text in headers.items()}
                    )
                    return connection.getresponse().status

            assert status("/", Sec_Fetch_Site="cross-site") == 200
            assert status("/choices", Host=f"localhost:{port}", Origin=f"http://localhost:{port}") == 200
            assert (
                status("/choices", Sec_Fetch_Site="cross-site") == status("/choices", Host="elsewhere.invalid") == 403
            )
            assert status("/pictures?name=a", "POST", Origin="http://elsewhere.invalid") == 403
            assert {status(path, prefix=wrong) for path in ("/", "/choices") for wrong in ("", "/%C3%A9")} == {403}
            assert status("/private.png") == 404 and status("/pictures/../preview.jpg") == 400
            listening = [own.laddr for own in psutil.Process(process.pid).net_connections() if own.status == "LISTEN"]
            assert listening == [("127.0.0.1", port)]
            (folder,) = temporary.glob("incondiff-app-*")
            assert folder.stat().st_mode & 0o777 == 0o700
            with httpx.Client(base_url=address, timeout=300, trust_env=False) as client:
                content, stroke = (tmp_path / "private.png").read_bytes(), {"width": 60, "points": [[90, 90]]}
                order = {"photo": client.post("pictures?page=a&name=a.png", content=content).json()["id"]}
                marks = client.post("jobs/mark", json=order | {"strokes": [stroke]}).text.splitlines()[-1]
                order["marks"] = json.loads(marks)["result"]["id"]
                with client.stream("POST", "jobs/remove", json=order) as answer:
                    stages = answer.iter_lines()
                    assert any("Filling" in stage for stage in stages)
                    process.send_signal(signal.SIGTERM)
                    assert process.wait(300) == 130 and not list(temporary.glob("incondiff-app-*"))
        finally:
            process.terminate()
