"""The scripts in examples/ run with no network and fill their hole, and the docs' snippets run as typed."""

import re
import runpy
import shutil
import socket
from pathlib import Path

import cv2
import diffusers
import numpy as np
import pytest
from diffusers.pipelines.auto_pipeline import AUTO_INPAINT_PIPELINES_MAPPING
from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES
from PIL import Image
from skimage.data import stereo_motorcycle

import incondiff_diffusers
from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.geometry.learned import TransformersMatcher

from helpers import ROOT
from helpers.videos import write_clip

SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
PAGES = [ROOT / "README.md", Path(bundled_checkpoint(), "README.md"), *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = {
    f"{page.parent.name}/{page.stem}-{number}".removeprefix(f"{ROOT.name}/"): code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
}


@pytest.fixture(autouse=True)
def undo_register():
    tables = AUTO_INPAINT_PIPELINES_MAPPING, LOADABLE_CLASSES
    known = [set(table) for table in tables]
    yield
    for loader in (diffusers.DiffusionPipeline, diffusers.AutoPipelineForInpainting):
        if "_dict_from_json_file" in vars(loader):
            del loader._dict_from_json_file
    vars(diffusers).pop("InConDiffInpaintPipeline", None)
    for table, keys in zip(tables, known, strict=True):
        for key in table.keys() - keys:
            del table[key]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Ignoring `prompt`")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the example used the network"))
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script))
    truth, result = stereo_motorcycle()[0], np.asarray(Image.open(f"{script.stem}.png"))
    hole = np.zeros(truth.shape[:2], bool)
    hole[220:340, 340:450] = True
    np.testing.assert_array_equal(result[~hole], truth[~hole])
    without_context = cv2.inpaint(truth, hole.astype(np.uint8), 3, cv2.INPAINT_TELEA)
    assert cv2.PSNR(result[hole], truth[hole]) > cv2.PSNR(without_context[hole], truth[hole])
    if script.stem == "several_views":
        seen = np.asarray(Image.open("several_views_coverage.png"))[:, 340:450] / 255
        assert seen[275:285].mean() < 0.2 < 0.6 < min(seen[220:260].mean(), seen[300:340].mean())


@pytest.fixture(scope="module")
def desk(pair, tmp_path_factory):
    """The files that the snippets name. A folder stands in for the Hub id."""
    peft, folder = pytest.importorskip("peft"), tmp_path_factory.mktemp("desk")
    photo, hole, view = pair
    (folder / "path/to/folder").mkdir(parents=True)
    pictures = {"photo.jpg": photo, "phone.jpg": photo, "mask.png": hole}
    for name, pixels in (
        pictures | dict.fromkeys(["another_view.jpg", "other.jpg", "path/to/folder/a.jpg"], view)
    ).items():
        Image.fromarray(pixels).save(folder / name)
    write_clip(folder / "walk.mp4", [photo] * 2)
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    for name in ("your-name/incondiff-compact", "runs/mine"):
        pipe.save_pretrained(folder / name)
    pipe.transformer.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q"]))
    for name in ("path/to/adapter", "runs/mine"):
        pipe.transformer.save_lora_adapter(folder / name)
    return folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:found no")
@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet(name, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr(TransformersMatcher, "from_pretrained", lambda name: lambda *_: np.zeros((2, 0, 2)))
    if not re.search("remove|Segmenter", code := SNIPPETS[name]):
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the snippet used the network"))
    exec(code, {})
    for output in re.findall(r'"((?:filled|clean|upright)\.png|empty\.mp4)"', code):
        assert Path(output).stat().st_size > 1000


def test_the_api_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in incondiff_diffusers.__all__ if f"`{name}" not in text] == []
