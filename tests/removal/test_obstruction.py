"""Removing a fence without a mask."""

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from incondiff_diffusers import RemovalWarning, remove_objects
from incondiff_diffusers.base.fields import dilate, pixel_grid
from incondiff_diffusers.cli import main
from incondiff_diffusers.detection.classes import split_names
from incondiff_diffusers.images import read_photo

from helpers.pipelines import difference

SCENE = cv2.resize(data.stereo_motorcycle()[0], (460, 310), interpolation=cv2.INTER_AREA)
STEPS = (0, 0), (3, 1), (-4, 2), (6, -2)


def step_aside(across, down, scene=SCENE):
    """The scene, the same behind a mesh that is three times as near, and the mesh's mask."""
    clean = scene[30 + down : 270 + down, 60 + across : 380 + across]
    x, y = np.moveaxis(pixel_grid(clean.shape) + 3 * np.array([across, down]), -1, 0)
    distance = np.minimum(np.abs((x + y) % 64 - 32), np.abs((x - y) % 64 - 32))
    cover = (3 - distance).clip(0, 1)[..., None]
    return clean, (clean + cover * (np.array([70, 80, 75]) - clean)).astype(np.uint8), cover[..., 0] > 0.5


def test_its_other_names():
    assert split_names("Fence,wires,cables,person") == ["obstruction"] * 3 + ["person"]


@pytest.mark.slow
@pytest.mark.parametrize("sky", [0, 150], ids=["textured", "half plain"])
def test_a_fence_goes_without_a_mask_or_a_download(bundled, replace_segmenter, sky):
    replace_segmenter(lambda *_, **__: pytest.fail("a model was loaded"))
    scene = SCENE.copy()
    scene[:sky] = 200, 220, 250
    clean, photo, fence = step_aside(*STEPS[0], scene)
    result = remove_objects(bundled, photo, "obstruction", [step_aside(*step, scene)[1] for step in STEPS[1:]])
    assert result.mask[fence].mean() > 0.98
    assert result.mask[~dilate(fence, 4)].mean() < 0.02
    assert difference(np.asarray(result.images[0])[fence], clean[fence]) < 8


@pytest.mark.slow
def test_a_masked_fence_does_not_come_back_from_the_views(bundled, replace_segmenter):
    replace_segmenter(lambda *_, **__: pytest.fail("a model was loaded"))
    clean, photo, fence = step_aside(*STEPS[0])
    result = bundled(photo, dilate(fence, 1), [step_aside(*step)[1] for step in STEPS[1:]])
    assert difference(np.asarray(result.images[0])[fence], clean[fence]) < 8


@pytest.mark.slow
@pytest.mark.parametrize("name, picture", [("obstruction", 0), ("moving", 1)])
def test_a_clear_scene_has_no_obstruction_and_a_fence_does_not_move(bundled, name, picture):
    photo, *views = (step_aside(*step)[picture] for step in STEPS)
    with pytest.warns(RemovalWarning, match="found no"):
        assert not remove_objects(bundled, photo, name, views).mask.any()


@pytest.mark.slow
def test_the_command_takes_a_fence_by_a_folder_of_views(bundled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: bundled)
    for number, step in enumerate(STEPS):
        Image.fromarray(step_aside(*step)[1]).save(f"{number}.png")
    assert main(["inpaint", "0.png", "--remove", "fence", "--context", ".", "-o", "clear.png"]) == 0
    clean, _, fence = step_aside(*STEPS[0])
    assert difference(read_photo("clear.png").rgb[fence], clean[fence]) < 8
