"""`incondiff inpaint` and `incondiff demo`."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from incondiff_diffusers.cli import main
from incondiff_diffusers.cli.demo import demo_case
from incondiff_diffusers.images import read_photo, save_photo

from helpers.pipelines import difference, fill, make_pipe, seeded

pytestmark = pytest.mark.slow

PIPE = make_pipe("guided")
JOB = "photo.png --mask mask.png --context view.png"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    PIPE.save_pretrained(folder := tmp_path_factory.mktemp("checkpoint"))
    return str(folder)


@pytest.fixture(scope="module")
def expected(pair):
    return fill(PIPE, *pair)


@pytest.fixture
def inpaint(pair, checkpoint, tmp_path, monkeypatch):
    """Runs the command in a folder that holds the files of `JOB`."""
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip(("photo.png", "mask.png", "view.png"), pair, strict=True):
        Image.fromarray(pixels).save(name)
    return lambda line: main(["inpaint", "--checkpoint", checkpoint, *line.split()])


def pixels(path):
    return read_photo(path).pixels


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_the_command_equals_the_call(inpaint, pair, expected, capsys):
    assert inpaint(f"{JOB} -o out.png") == 0
    assert_array_equal(pixels("out.png"), expected)
    assert capsys.readouterr().err == ""

    flags = (
        "--context view.png --context-mask - --context-mask mask.png --grow 2 --steps 3 --seed 4 --coverage seen.png"
    )
    assert inpaint(f"{JOB} {flags} -o more.png") == 0
    photo, hole, view = pair
    options = {"context_mask": [None, hole], "mask_grow": 2, "num_inference_steps": 3, "generator": seeded(4)}
    result = PIPE(photo, hole, [view, view], **options)
    assert_array_equal(pixels("more.png"), result.images[0])
    assert_array_equal(pixels("seen.png")[..., 0], np.round(255 * result.coverage[0]))


def test_a_phone_photo_comes_out_upright_with_its_metadata_and_no_preview(inpaint, pair):
    photo, hole, _ = pair
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Camera", 0x8769: {0x927C: b"a preview"}})  # orientation, make, maker note
    Image.fromarray(np.rot90(photo)).save("phone.jpg", exif=exif, icc_profile=profile, quality=95, subsampling=0)
    for name in ("out.png", "out.jpg"):
        assert inpaint(f"phone.jpg --mask mask.png --context view.png -o {name}") == 0
        with Image.open(name) as saved:
            assert saved.info["icc_profile"] == profile and difference(np.asarray(saved)[~hole], photo[~hole]) < 3
            assert saved.getexif()[0x010F] == "Camera" and 0x0112 not in saved.getexif()
        assert b"a preview" not in Path(name).read_bytes()
    changed = (pixels("out.png") != pixels("phone.jpg")).any(2)
    assert changed[hole].mean() > 0.9 and not changed[~hole].any()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_and_alpha_are_kept(inpaint, pair, expected, suffix):
    photo, hole, _ = pair
    deep = np.dstack([photo, np.full(hole.shape, 200)]) * 256 + np.random.default_rng(0).integers(0, 256, (120, 160, 4))
    cv2.imwrite("deep.png", deep[..., [2, 1, 0, 3]].astype(np.uint16))
    assert inpaint(f"deep.png --mask mask.png --context view.png -o out.{suffix}") == 0
    assert_array_equal(pixels(f"out.{suffix}")[~hole], deep[~hole])
    result = read_photo(f"out.{suffix}")
    assert difference(result.rgb[hole], expected[hole]) < 1
    assert len(np.unique(result.colour[hole])) > 1000


@pytest.mark.parametrize("suffix", ["webp", "heic"])
def test_other_formats_in_and_out(inpaint, pair, expected, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif")
    for name in ("photo", "mask", "view"):
        save_photo(read_photo(f"{name}.png"), f"{name}.{suffix}")
    assert inpaint(f"{JOB} -o out.png".replace("png", suffix)) == 0
    assert difference(pixels(f"out.{suffix}"), expected) <= (2 if suffix == "heic" else 0)


def test_an_empty_mask_and_an_unrelated_view_are_warned_of(inpaint, pair, capsys):
    Image.new("L", (160, 120)).save("black.png")
    assert inpaint("photo.png --mask black.png -o same.png") == 0
    assert_array_equal(pixels("same.png"), pair[0])
    assert "warning: black.png marks nothing" in capsys.readouterr().err
    assert inpaint(f"{JOB} --context black.png -o out.png") == 0
    assert capsys.readouterr().err == "incondiff: warning: black.png does not match photo.png and was left out\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.png --mask mask.png -o out.png", "'absent.png' does not exist"),
        ("photo.png --mask absent.png -o out.png", "'absent.png' does not exist"),
        (f"{JOB} --context notes.png -o out.png", "'notes.png' is damaged or not in a known picture format"),
        ("cut.png --mask mask.png -o out.png", "'cut.png' is truncated"),
        ("photo.png --mask square.png -o out.png", "50x50 but the photo is 160x120"),
        (f"{JOB} -o notes.png", "already exists"),
        (f"{JOB} -o ./view.png", "is one of the inputs"),
        (f"{JOB} -o out.png --coverage mask.png", "is one of the inputs"),
        (f"{JOB} -o out.png --coverage ./out.png", "the same file"),
        (f"{JOB} -o absent/out.png", "folder that does not exist"),
        (f"{JOB} -o out.txt", "no known extension"),
        (f"{JOB} -o out.png --context-mask - --context-mask -", "one --context-mask for each"),
        (f"{JOB} -o out.png --grow -1", "cannot grow by -1"),
        (f"{JOB} -o out.png --steps 5000", "from 1 to 1000"),
        (f"{JOB} -o out.png --device nonsense", "--device nonsense cannot be used"),
        (f"{JOB} -o out.png --device meta", "--device meta cannot be used"),
        (f"{JOB} -o out.png --checkpoint .", "no model_index.json"),
        (f"{JOB} -o out.png --checkpoint ./no/such/folder", "neither a folder nor a Hub id"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(inpaint, capsys, line, cause):
    Path("notes.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:5000])
    Image.new("L", (50, 50)).save("square.png")
    before = files()
    assert inpaint(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("incondiff: error: ") and cause in message
    assert files() == before


def test_force_replaces_even_the_input(inpaint, expected):
    assert inpaint(f"{JOB} -o photo.png --force") == 0
    assert_array_equal(pixels("photo.png"), expected)


@pytest.mark.parametrize(("failure", "status"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt, 130)])
def test_a_full_disk_or_ctrl_c_at_the_second_file_changes_nothing(inpaint, monkeypatch, failure, status):
    written, before = [], files()

    def fsync(descriptor):
        if written:
            raise failure
        written.append(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    assert inpaint(f"{JOB} -o photo.png --coverage seen.png --force") == status
    assert written and files() == before


def test_a_bad_file_is_refused_without_loading_torch(tmp_path):
    code = """
import sys
from incondiff_diffusers.cli import main
status = main("inpaint absent.png --mask mask.png -o out.png".split())
print("torch" in sys.modules)
sys.exit(status)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "False\n", 1)


def test_the_demo(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "-o", "a/b", "--checkpoint", "."]) == 1 and not files()
    assert main(["demo", "-o", "a/b", "--checkpoint", checkpoint]) == 0
    truth, hole, context = demo_case()
    panels = np.split(pixels("a/b/demo.png"), 4, axis=1)
    assert (panels[0][hole] == (255, 0, 255)).all()
    assert_array_equal(panels[1:], [context, fill(PIPE, truth, hole, context), truth])
    assert f"{cv2.PSNR(panels[2][hole], truth[hole]):.1f} dB" in capsys.readouterr().out
    before = files()
    for output, cause in (("a/b", "already exists"), ("a/b/demo.png", "is a file")):
        assert main(["demo", "-o", output]) == 1 and cause in capsys.readouterr().err
    assert files() == before
