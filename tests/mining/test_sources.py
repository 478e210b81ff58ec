import csv
import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pycolmap
import pytest
from PIL import Image

from incondiff_diffusers.base import InputError
from incondiff_diffusers.cli import main
from incondiff_diffusers.data.examples import Examples
from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.mining import Settings, mine, run
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.mining.selection import CANDIDATES, Candidate, select, sharing, union_overlap
from incondiff_diffusers.sources.layouts import find_sources

from helpers.geometry import correspondence


def mined(root, skipped=None, **settings):
    found = [
        mine(s, root / ".frames", [] if skipped is None else skipped, Settings(**settings)) for s in find_sources(root)
    ]
    return [pair for pairs in found for pair in pairs]


def names(pairs):
    return [tuple(path.replace("\\", "/").rsplit("/")[-1] for path in pair[1:3]) for pair in pairs]


def blank(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), "teal").save(path)


@pytest.fixture(scope="module")
def views(textures):
    options = {"kind": "room", "motion": "orbit", "baseline": 0.4, "transients": False, "relight": False}
    return render_scene(np.random.default_rng(1), textures, [(240, 320)] * 2, **options)


def truth(a, b):
    """The exact overlap and median angle of two rendered views."""
    seen = correspondence(a, b)[1]
    y, x = np.nonzero(seen)
    rays = np.linalg.inv(a.intrinsics) @ np.stack([x, y, np.ones_like(x)]) * a.depth[seen]
    other = rays - (a.pose @ np.linalg.inv(b.pose))[:3, 3:]
    cosines = (rays * other).sum(0) / np.linalg.norm(rays, axis=0) / np.linalg.norm(other, axis=0)
    return union_overlap(seen.mean(), correspondence(b, a)[1].mean()), np.degrees(np.arccos(np.median(cosines)))


def write_colmap(project, model="sparse/0"):
    """Cameras at x = 0, 10 and 20. Points 1 to 6 are at (0, 0, 10); a sees 1-4, b sees 2-5 and c sees 5-6."""
    seen = {"a": [1, 2, 3, 4], "b": [2, 3, 4, 5], "c": [5, 6]}
    blank(*(project / "images" / f"{name}.jpg" for name in seen))
    (folder := project / model).mkdir(parents=True)
    images, tracks = "", dict.fromkeys(range(1, 7), "")
    for number, (name, points) in enumerate(seen.items(), 1):
        images += (
            f"{number} 1 0 0 0 {10 - 10 * number} 0 0 1 {name}.jpg\n" + " ".join(f"1 1 {p}" for p in points) + "\n"
        )
        for place, point in enumerate(points):
            tracks[point] += f" {number} {place}"
    (folder / "cameras.txt").write_text("1 SIMPLE_PINHOLE 40 30 40 20 15\n")
    (folder / "images.txt").write_text(images)
    (folder / "points3D.txt").write_text("".join(f"{p} 0 0 10 0 0 0 1{track}\n" for p, track in tracks.items()))
    return folder


def write_video(path, views, turn=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=320, height=240, bit_rate=10**7)
        if turn:
            stream.set_display_rotation(turn)
        for view in views:
            for _ in range(5):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(view.image)))
        container.mux(stream.encode())


def test_score_peaks_at_sixty_degrees():
    scores = [Candidate("", "a", "b", 0.5, angle).score for angle in (0, 30, 60, 90)]
    assert scores == pytest.approx([0, 0.2321, 0.5, 0], abs=1e-4)


def test_selection_takes_the_best_and_drops_repeats():
    measures = {"ab": (0.95, 0.1), "ac": (0.5, 30), "bc": (0.5, 40), "ad": (0.5, 20), "cd": (0.1, 60), "de": (0.5, 85)}
    candidates = [Candidate("s", *pair, *figures) for pair, figures in measures.items()]
    assert names(select(candidates, Settings())) == [("a", "c"), ("a", "d")]
    assert names(select(candidates, Settings(pairs_per_image=1))) == [("a", "c")]


def test_comparisons_stay_linear_when_all_see_the_same():
    assert 500 * CANDIDATES * 0.9 < sum(map(len, sharing([np.arange(5)] * 500))) <= 500 * CANDIDATES


@pytest.mark.parametrize("model", ["sparse", "sparse/0", "sparse/manhattan/0"])
@pytest.mark.parametrize("binary", [False, True])
def test_colmap(tmp_path, model, binary):
    folder = write_colmap(tmp_path / "0001", model)
    if binary:
        pycolmap.Reconstruction(folder).write_binary(folder)
        for text in list(folder.glob("*.txt")):
            text.unlink()
    for root in (tmp_path, tmp_path / "0001", tmp_path / "0001" / "sparse", folder):
        pairs = mined(root)
        assert names(pairs) == [("a.jpg", "b.jpg"), ("b.jpg", "c.jpg")]
        assert [pair[3:5] for pair in pairs] == [pytest.approx((3 / 5, 45)), pytest.approx((1 / 5, 18.435), abs=1e-3)]
        assert pairs[0].scene == "0001"


def test_missing_photos_and_damaged_models_are_counted(tmp_path):
    write_colmap(tmp_path / "data" / "good")
    (tmp_path / "data/good/images/c.jpg").unlink()
    (write_colmap(tmp_path / "data" / "bad") / "cameras.txt").unlink()
    for _ in range(2):  # Mined, then remembered.
        collection = open_collection(tmp_path / "data", cache_dir=tmp_path / "cache")
        assert str(collection) == "1 scene of 2 photos, 1 pair, 2 skipped files"


def test_mining_is_remembered_until_the_data_changes(tmp_path, monkeypatch):
    write_colmap(tmp_path / "data")
    before = sorted((tmp_path / "data").rglob("*"))
    assert len(open_collection(tmp_path / "data", cache_dir=tmp_path).scenes["data"]) == 3
    assert sorted((tmp_path / "data").rglob("*")) == before
    with monkeypatch.context() as patch:
        patch.setattr(run, "mine", None)
        assert len(open_collection(tmp_path / "data", cache_dir=tmp_path).scenes["data"]) == 3
    (tmp_path / "data/images/c.jpg").unlink()
    assert len(open_collection(tmp_path / "data", cache_dir=tmp_path).scenes["data"]) == 2


@pytest.mark.parametrize("kind", ["npy", "float", "half"])
def test_rgbd_agrees_with_the_renderer(tmp_path, views, kind):
    for index, view in enumerate([*views, views[0]]):
        Image.fromarray(view.image).save(tmp_path / f"00000000_{index}.jpeg")
        pose = np.linalg.inv(view.pose)
        camera = {"camera_intrinsics": view.intrinsics, "R_cam2world": pose[:3, :3], "t_cam2world": pose[:3, 3]}
        (tmp_path / f"00000000_{index}_camera_params.json").write_text(json.dumps(camera, default=np.ndarray.tolist))
        if kind == "npy":
            np.save(tmp_path / f"00000000_{index}_depth.npy", view.depth)
        else:
            codec = av.CodecContext.create("exr", "w")
            codec.width, codec.height, codec.pix_fmt, codec.options = 320, 240, "grayf32le", {"format": kind}
            (packet,) = codec.encode(av.VideoFrame.from_ndarray(view.depth, "grayf32le")) + codec.encode()
            (tmp_path / f"00000000_{index}_depth.exr").write_bytes(bytes(packet))
    next(tmp_path.glob("*_2_depth.*")).write_bytes(b"damaged")
    (pair,) = mined(tmp_path, skipped := [])
    overlap, angle = truth(*views)
    assert (pair.overlap, pair.angle) == (pytest.approx(overlap, abs=0.06), pytest.approx(angle, abs=0.5))
    assert len(skipped) == 1 and "_2_depth" in skipped[0]


def test_photos_agree_with_the_renderer(tmp_path, views, textures):
    for name, rgb in {"1": views[0].image, "2": views[0].image, "3": views[1].image, "4": textures[0][::-1]}.items():
        Image.fromarray(rgb).save(tmp_path / f"{name}.png")
    (tmp_path / "5.png").write_bytes(b"damaged")
    (pair,) = mined(tmp_path, skipped := [])
    overlap, angle = truth(*views)
    assert names([pair]) == [("1.png", "3.png")]
    assert (pair.overlap, pair.angle) == (pytest.approx(overlap, abs=0.2), pytest.approx(angle, rel=0.3))
    assert len(skipped) == 1


@pytest.mark.parametrize(("turn", "shape"), [(0, (240, 320, 3)), (90, (320, 240, 3))])
def test_video_keeps_frames_that_moved_and_stands_them_upright(tmp_path, views, turn, shape):
    write_video(tmp_path / "walk.mp4", views, turn)
    (tmp_path / "broken.mp4").write_bytes(b"damaged")
    collection = open_collection(tmp_path, cache_dir=tmp_path)
    assert str(collection) == "1 scene of 2 photos, 1 pair, 1 skipped file"
    first = collection.scenes["walk.mp4"][0]
    assert first.shape == shape
    assert np.abs(first - np.rot90(views[0].image, turn // 90).astype(float)).mean() < 8
    assert str(open_collection(tmp_path, cache_dir=tmp_path)) == str(collection)  # Its own frames are not data.


def test_a_video_among_photos_shares_their_scene(tmp_path, views):
    (place := tmp_path / "data" / "place").mkdir(parents=True)
    write_video(place / "live.mov", views)
    for index, view in enumerate(views):
        Image.fromarray(view.image).save(place / f"{index}.png")
    assert str(open_collection(tmp_path / "data", cache_dir=tmp_path)) == "1 scene of 4 photos, 2 pairs"


@pytest.mark.parametrize("position", ["x,y", "longitude,latitude"])
def test_poses(tmp_path, position):
    """b and c stand 5 m either side of a, c on another day; d faces away; e is far off."""
    shots = {"a": (0, 0, 1), "b": (5, 0, 1), "c": (-5, 0, 2), "d": (0, 180, 1), "e": (3000, 0, 1)}
    blank(*(tmp_path / f"{name}.jpg" for name in shots))
    rows = [f"image,{position},heading,timestamp"]
    for name, (x, heading, day) in shots.items():
        place = f"{x},0" if position == "x,y" else f"{127 + x / 111_195 / 0.5:.9f},60"
        rows.append(f"{name}.jpg,{place},{heading},2024-02-0{day} 13:00:00")
    (tmp_path / "poses.csv").write_text("\n".join(rows))
    ab, ac, bc = pairs = mined(tmp_path)
    assert names(pairs) == [("a.jpg", "b.jpg"), ("a.jpg", "c.jpg"), ("b.jpg", "c.jpg")]
    assert ab.angle == pytest.approx(np.degrees(np.arctan(5 / 15)), abs=2) and bc.overlap < ab.overlap
    assert ab.score == pytest.approx(0.8 * ac.score, rel=0.01)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.jpg,0,0,0,01/02/2024", "line 2: 'timestamp'"),
        ("a.jpg,0,0,north,", "'heading' is 'north'"),
        ("a.jpg,,0,0,", "'x'"),
        ('a.jpg,"1,200",0,0,', "'x' is '1,200'"),
    ],
)
def test_bad_poses_name_the_cell(tmp_path, row, cause):
    (tmp_path / "poses.csv").write_text(f"image,x,y,heading,timestamp\n{row}")
    with pytest.raises(InputError, match=cause):
        mined(tmp_path)


def test_command_writes_a_manifest_that_trains_and_can_move(tmp_path, capsys):
    write_colmap(tmp_path / "data" / "=SUM(1)")
    write_colmap(tmp_path / "data" / "0001")
    manifest = tmp_path / "data" / "mine.csv"
    command = ["pairs", str(tmp_path / "data"), "-o", str(manifest)]
    assert main(command) == 0
    assert "4 pairs in 2 scenes, 0 files skipped" in capsys.readouterr().out
    rows = list(csv.reader(manifest.read_text("utf-8-sig").splitlines()))
    assert rows[1] == ["./0001", "./0001/images/a.jpg", "./0001/images/b.jpg", "0.6", "45.0", "0.4971"]
    assert rows[3][0] == "./=SUM(1)"
    assert Image.open(tmp_path / "data" / "mine.preview.jpg").getpixel((120, 100)) == pytest.approx(
        (0, 128, 128), abs=4
    )

    written = manifest.read_bytes()
    assert main([*command, "--min-overlap", "0.5"]) == 1 and "--force" in capsys.readouterr().err
    assert main([*command, "--min-overlap", "0.9", "--force"]) == 1 and "no pairs" in capsys.readouterr().err
    assert main([*command, "--min-overlap", "20", "--force"]) == 1 and "0 to 1" in capsys.readouterr().err
    assert manifest.read_bytes() == written

    shutil.move(tmp_path / "data", tmp_path / "moved")
    listed, direct = (open_collection(tmp_path / path, cache_dir=tmp_path) for path in ("moved/mine.csv", "moved"))
    assert str(listed) == str(direct) == "2 scenes of 6 photos, 4 pairs"
    assert list(listed.split(0.5)[1].scenes) == list(direct.split(0.5)[1].scenes)
    assert Examples(listed, 16, 16, guide_kind=None)[0].has_reference


def test_a_missing_extra_gives_the_install_line(tmp_path, monkeypatch):
    write_colmap(tmp_path)
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(InputError, match=r'pip install ".\[data\]"'):
        mined(tmp_path)


@pytest.mark.slow
def test_mining_does_not_import_torch():
    code = "import sys, incondiff_diffusers.cli.pairs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
