"""`inpainter="migan"`, on a small ONNX graph with the interface of the maker's file."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import InputError
from incondiff_diffusers.cli import main
from incondiff_diffusers.pipeline import migan

from helpers.figures import shot
from helpers.hub import Hub
from helpers.pipelines import fill

onnx = pytest.importorskip("onnx")

PHOTO, VIEW = shot(60, [150]), shot(70)
HOLE = np.pad(np.ones((60, 80), bool), ((50, 50), (60, 80)))
BLOCKED = np.pad(np.ones((80, 60), bool), ((40, 40), (95, 65)))  # The view cannot see the hole's right part.
UNSEEN, SEEN = np.s_[55:105, 112:136], np.s_[55:105, 62:96]
PAINT = 200, 60, 110
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
paint (uint8[1, 3, H, W] image, uint8[1, 1, H, W] mask) => (uint8[1, 3, H, W] result)
<int32 keep = {255}, uint8[1, 3, 1, 1] paint = {200, 60, 110}>
{
    level = Cast<to = 6>(mask)
    stays = Equal(level, keep)
    result = Where(stays, image, paint)
}
"""


def write(path, text=GRAPH):
    """A model that paints one colour wherever its mask is not 255."""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.slow
def test_an_onnx_file_paints_what_no_view_saw(bundled, tmp_path):
    plain, both = (
        fill(bundled, PHOTO, HOLE, VIEW, context_mask=BLOCKED, inpainter=other)
        for other in (None, write(tmp_path / "paint.onnx"))
    )
    assert np.abs(both[UNSEEN].mean((0, 1)) - PAINT).max() < 6
    assert_array_equal(both[SEEN], plain[SEEN])
    assert_array_equal(both[~HOLE], PHOTO[~HOLE])


@pytest.fixture
def command(tiny_pipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_pipe.save_pretrained("tiny")
    for name, pixels in {"photo.png": PHOTO, "mask.png": HOLE}.items():
        Image.fromarray(pixels).save(name)
    line = "inpaint photo.png --mask mask.png --checkpoint tiny -o out.png --inpainter"
    return line.split()


@pytest.mark.slow
def test_the_command_takes_a_file_and_refuses_what_cannot_work(command, tiny_pipe, capsys, monkeypatch):
    write("paint.onnx")
    for more, cause in [(["absent.onnx"], "is not a file"), (["migan", "--prompt", "wall"], "reads no text")]:
        assert main(command + more) == 1 and cause in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr("incondiff_diffusers.base.errors.find_spec", lambda name: name != "onnxruntime")
        assert main([*command, "migan"]) == 1 and '".[onnx]"' in capsys.readouterr().err
    assert main([*command, "paint.onnx"]) == 0
    assert_array_equal(Image.open("out.png"), fill(tiny_pipe, PHOTO, HOLE, inpainter="paint.onnx"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be loaded as an ONNX model"),
        (GRAPH.replace("mask", "hole"), "takes .*'hole'.* takes uint8 `image`"),
        (GRAPH.replace("H, W", "256, 256"), "failed on a picture of 512x512"),
        (GRAPH.replace("Where(stays, image, paint)", "Identity(mask)"), r"returned the shape \(1, 1, 512, 512\)"),
    ],
)
def test_another_kind_of_file_is_refused(tiny_pipe, tmp_path, text, cause):
    path = tmp_path / "other.onnx"
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString() if text else b"not a model")
    with pytest.raises(InputError, match=cause) as error:
        tiny_pipe(PHOTO, HOLE, inpainter=path)
    assert str(path) in str(error.value) and "\n" not in str(error.value)


@pytest.mark.slow
def test_the_name_downloads_the_pinned_file_once_and_says_when_it_cannot(command, tmp_path):
    with Hub(tmp_path) as hub:
        printed = hub.python(f"""
import sys
from incondiff_diffusers.cli import main
sys.stderr = sys.stdout
assert main({[*command, "migan"]}) == 1
""")
        assert "could not be downloaded" in printed and "give its path" in printed
        revision = hub.commit(migan.REPOSITORY, {migan.FILE: write(tmp_path / "paint.onnx").read_bytes()})
        hub.commit(migan.REPOSITORY, {migan.FILE: b"a later upload"})
        printed = hub.python(f"""
import os, sys
from PIL import Image
from incondiff_diffusers import InConDiffInpaintPipeline
from incondiff_diffusers.cli import main
from incondiff_diffusers.pipeline import migan
sys.stderr, migan.REVISION = sys.stdout, {revision!r}
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
assert main({[*command, "migan"]}) == 0 and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
InConDiffInpaintPipeline.from_pretrained("tiny")("photo.png", "mask.png", inpainter="migan").images[0].save("own.png")
""")
    assert printed.count("Downloading MI-GAN") == 1 and hub.downloads == [(migan.REPOSITORY, migan.FILE)]
    for name in ("out.png", "own.png"):
        assert np.abs(np.asarray(Image.open(name))[UNSEEN].mean((0, 1)) - PAINT).max() < 6
