"""The scripts in examples/ run with no network and fill their hole."""

import runpy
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

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.fixture(autouse=True)
def undo_register():
    tables = AUTO_INPAINT_PIPELINES_MAPPING, LOADABLE_CLASSES
    known = [set(table) for table in tables]
    yield
    vars(diffusers).pop("InConDiffInpaintPipeline", None)
    for table, keys in zip(tables, known, strict=True):
        for key in table.keys() - keys:
            del table[key]


@pytest.mark.filterwarnings("ignore:Ignoring `prompt`")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the example used the network"))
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
