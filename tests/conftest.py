import numpy as np
import pytest
import torch
from PIL import Image

from incondiff_diffusers import (
    InConDiffInpaintPipeline,
    InConDiffScheduler,
    InConDiffTransformer2DModel,
    Segmenter,
    bundled_checkpoint,
)
from incondiff_diffusers.data.rendering import procedural_textures, render_scene
from incondiff_diffusers.scene import strangers
from incondiff_diffusers.training.options import RECIPES

torch.set_num_threads(1)  # The models are small, and two threads collapse on a busy machine.


@pytest.fixture
def without_the_detector(monkeypatch):
    """For a test of something else, in whose view the detector sees a person where there is none."""
    monkeypatch.setattr(strangers, "Segmenter", lambda device: None)


@pytest.fixture
def replace_segmenter(monkeypatch):
    """Takes a new `Segmenter.__init__`, which then also makes the segmenter that searches for strangers."""

    def replace(initialise):
        monkeypatch.setattr(Segmenter, "__init__", initialise)

    return replace


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter()


@pytest.fixture(scope="session")
def bundled():
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="session")
def textures():
    return procedural_textures(np.random.default_rng(0), 8)


@pytest.fixture(scope="session")
def pair(textures):
    """A small rendered photo, a hole and a context that matches it."""
    photo, context = render_scene(
        np.random.default_rng(1),
        textures,
        [(120, 160)] * 2,
        kind="room",
        motion="sideways",
        baseline=0.1,
        transients=False,
    )
    hole = np.zeros((120, 160), bool)
    hole[45:80, 60:95] = True
    return photo.image, hole, context.image


@pytest.fixture
def tiny_pipe():
    """An untrained guided pipeline."""
    torch.manual_seed(0)
    transformer, recipe = InConDiffTransformer2DModel.from_preset("tiny").eval(), RECIPES["tiny"]
    pipe = InConDiffInpaintPipeline(transformer, InConDiffScheduler(**recipe["scheduler"]), **recipe["sampling"])
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="session")
def scenes_dir(textures, tmp_path_factory):
    """Three rendered scenes of three views each, laid out for `--train_data_dir`."""
    root = tmp_path_factory.mktemp("scenes")
    for scene in range(3):
        (root / f"scene{scene}").mkdir()
        views = render_scene(np.random.default_rng(scene), textures, [(96, 128)] * 3, baseline=0.2)
        for index, view in enumerate(views):
            Image.fromarray(view.image).save(root / f"scene{scene}" / f"{index}.png")
    return root
