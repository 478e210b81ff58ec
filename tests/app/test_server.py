"""The app's parts without a browser, and `incondiff app` as a process of its own."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import remove_objects
from incondiff_diffusers.app.api import make_api
from incondiff_diffusers.app.previews import INVENTED, SEEN, Stroke, coverage_map, painted, preview
from incondiff_diffusers.app.remover import Remover
from incondiff_diffusers.app.storage import Store
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_photo, save_photo

from helpers.figures import keyed_segmenter, shot
from helpers.pipelines import make_pipe, seeded

DOT = [{"width": 9, "points": [[20.5, 100.5]]}]


class Session:
    def __init__(self, folder, kind="guided", **settings):
        (folder / "store").mkdir()
        self.folder, self.remover = folder, Remover(make_pipe(kind), Store(folder / "store"), **settings)
        self.client = TestClient(make_api(self.remover))

    def upload(self, picture, name="a.png"):
        save_photo(read_photo(picture), path := self.folder / f"saved{name}", force=True)
        return self.client.post("/pictures", params={"name": name}, content=path.read_bytes()).json()["id"]

    def job(self, job, **order):
        last = json.loads(self.client.post(f"/jobs/{job}", json=order).text.splitlines()[-1])
        return last.get("result") or last["error"]

    def download(self, result, ending=".png"):
        content = self.client.get(f"/pictures/{result['id']}/download", params={"ending": ending}).content
        (path := self.folder / f"download{ending}").write_bytes(content)
        return read_photo(path)


def test_removing_by_name_equals_the_call(tmp_path):
    session, photo, view = Session(tmp_path), shot(60, [150]), shot(70, [160])
    session.remover.segmenter = keyed_segmenter()
    order = {"photo": session.upload(photo), "views": [session.upload(view)], "names": ["people"]}
    taken = [thing["id"] for thing in session.job("find", **order)["things"]]
    expected = remove_objects(
        make_pipe("guided"), photo, "person", view, segmenter=keyed_segmenter(), generator=seeded()
    )
    assert_array_equal(session.download(session.job("remove", **order, taken=taken)).rgb, expected.images[0])
    assert "Found no dog" in session.job("find", **order | {"names": ["dog"]})["notes"][0]


def test_an_unguided_checkpoint_gives_a_result_without_a_map(tmp_path):
    session = Session(tmp_path, "unguided")
    result = session.job("remove", photo=session.upload(shot(60)), strokes=DOT)
    assert result["invented"] is None and session.download(result).size == (220, 160)


def test_the_inpainter_gets_what_no_view_saw(tmp_path):
    calls = []
    session = Session(tmp_path, inpainter=lambda image, mask: calls.append(mask) or image)
    assert session.job("remove", photo=session.upload(shot(60)), strokes=DOT)["invented"] == 100 and len(calls) == 1


def test_errors_name_no_folder_of_the_server(tmp_path, caplog):
    session = Session(tmp_path, segmenter=str(tmp_path))
    photo, gone = session.upload(shot(60)), session.upload(shot(70), "gone.png")
    session.remover.store.forget(gone)
    messages = {
        "cut.png is damaged": session.client.post("/pictures?name=cut.png", content=b"no picture").json()["error"],
        "gone.png was deleted": session.job("remove", photo=photo, views=[gone], strokes=DOT),
        "could not be loaded": session.job("find", photo=photo, names=["person"]),
        "app was restarted": session.job("remove", photo="unknown", strokes=DOT),
    }
    session.remover.pipe = lambda *pictures, **options: (tmp_path / "weights").read_bytes()
    messages["Something went wrong"] = session.job("remove", photo=photo, strokes=DOT)
    assert all(expected in message and tmp_path.name not in message for expected, message in messages.items())
    assert str(tmp_path / "weights") in caplog.text


@pytest.mark.parametrize(("name", "channels"), [("a.heic", 3), ("a.tif", 1), ("a.png", 2), ("a.jpg", 3)])
def test_pixels_outside_the_painting_are_the_uploads_own(tmp_path, name, channels):
    session = Session(tmp_path)
    result = session.job("remove", photo=session.upload(shot(60)[..., :channels], name), strokes=DOT)
    outside = ~painted(np.zeros((160, 220), bool), [Stroke(**DOT[0])])
    assert_array_equal(session.download(result).pixels[outside], read_photo(tmp_path / f"saved{name}").pixels[outside])


def test_a_file_over_the_limit_is_refused_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("incondiff_diffusers.app.api.MAX_UPLOAD_MB", 1)
    answer = Session(tmp_path).client.post("/pictures?name=large.png", content=bytes(2**20 + 1))
    assert "large.png is larger than 1 MB" in answer.json()["error"] and not list((tmp_path / "store").iterdir())


def test_a_preview_is_small_and_keeps_only_the_profile():
    shown = preview(Photo(np.full((4000, 3000, 1), 9, np.uint16), info={"icc_profile": b"profile", "exif": b"gps"}))
    assert (shown.size, shown.colour.max(), shown.info) == ((1200, 1600), 9, {"icc_profile": b"profile"})


def test_the_map_tints_the_hole_alone():
    shown = coverage_map(np.array([[0, 1, 1]], bool), np.array([[1, 1, 0]], np.float32))
    assert shown.alpha.tolist() == [[0, 255, 255]] and shown.rgb[0, 1:].tolist() == [list(SEEN), list(INVENTED)]


def test_the_pictures_used_longest_ago_make_room(tmp_path):
    store = Store(tmp_path)
    keys = [store.keep(Photo(np.zeros((100, 1000, 1), np.uint8)), "a") for _ in range(5)]
    for age, key in enumerate(keys):
        os.utime(store.path(key), (age, age))
    store.photo(keys[0])
    store.limit = 350_000
    store.prune()
    assert {path.name for path in tmp_path.iterdir()} == {keys[0], *keys[3:]}


def test_a_taken_port_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["app", "--port", str(port)]) == 1
    assert f"port {port} cannot be used (Address already in use); choose another" in capsys.readouterr().err


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(["app"]) == 1
    assert 'pip install ".[app]"' in capsys.readouterr().err


def test_the_command_serves_its_own_page_on_loopback_and_cleans_up(tmp_path):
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
            port = int(re.fullmatch(r"Open http://127\.0\.0\.1:(\d+) in .*\n", process.stdout.readline())[1])

            def status(path, method="GET", **headers):
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    connection.request(
                        method, path, None, {key.replace("_", "-"): text for key, text in headers.items()}
                    )
                    return connection.getresponse().status

            assert status("/", Sec_Fetch_Site="cross-site") == 200
            assert status("/choices", Host=f"localhost:{port}", Origin=f"http://localhost:{port}") == 200
            assert (
                status("/choices", Sec_Fetch_Site="cross-site") == status("/choices", Host="elsewhere.invalid") == 403
            )
            assert status("/pictures?name=a", "POST", Origin="http://elsewhere.invalid") == 403
            assert status("/private.png") == 404 and status("/pictures/../preview.jpg") == 400
            listening = [own.laddr for own in psutil.Process(process.pid).net_connections() if own.status == "LISTEN"]
            assert listening == [("127.0.0.1", port)]
            (folder,) = temporary.glob("incondiff-app-*")
            assert folder.stat().st_mode & 0o777 == 0o700
            with socket.create_connection(("127.0.0.1", port)):
                process.send_signal(signal.SIGTERM)
                assert process.wait(300) == 130 and not folder.exists()
        finally:
            process.terminate()
