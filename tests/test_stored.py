"""What release 0.3.0 stored still opens. `stored/` holds small, briefly trained models and the fills that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from skimage.data import gravel

from incondiff_diffusers import InConDiffInpaintPipeline, InputError
from incondiff_diffusers.sources.manifest import read_manifest

from helpers import TESTS
from helpers.pipelines import fill
from helpers.training import distance, run

STORED = TESTS / "stored"
GUIDED = "guided-run/checkpoint-12"


@pytest.mark.parametrize(("name", "folder"), [("guided", GUIDED), ("unguided", "unguided"), ("lora", "unguided")])
def test_a_checkpoint_gives_its_old_fill(name, folder):
    pipe = InConDiffInpaintPipeline.from_pretrained(STORED / folder, dtype=torch.float32)
    if name == "lora":
        pipe.load_lora_weights(STORED / "lora.safetensors")
    wall, hole = np.dstack([gravel()[y : y + 64, :96] for y in range(3)]), np.zeros((64, 80), bool)
    hole[20:44, 6:50] = True
    expected = load_file(STORED / "fills.safetensors")[name]
    assert np.abs(fill(pipe, wall[:, :80], hole, wall[:, 16:])[hole].astype(int) - expected).mean() < 0.5


def test_a_run_resumes_with_its_optimiser_and_the_flags_that_began_it(scenes_dir, tmp_path):
    shutil.copytree(STORED / "guided-run", tmp_path, dirs_exist_ok=True)
    run(scenes_dir, tmp_path, preset="compact", resume_from_checkpoint="latest", max_train_steps=14)
    assert 0 < distance(tmp_path, STORED / GUIDED) < 0.01
    state = torch.load(tmp_path / "checkpoint-14/state/optimizer.bin")["state"].values()
    assert {int(weight["step"]) for weight in state if "exp_avg" in weight} == {14}


def test_a_run_that_names_no_optimizer_has_the_state_of_adamw(scenes_dir, tmp_path):
    shutil.copytree(STORED / "guided-run", tmp_path, dirs_exist_ok=True)
    progress = json.loads((file := tmp_path / "checkpoint-12/progress.json").read_text())
    del progress["settings"]["optimizer"]
    file.write_text(json.dumps(progress))
    with pytest.raises(InputError, match="has the state of adamw"):
        run(scenes_dir, tmp_path, resume_from_checkpoint="latest", optimizer="muon")


def test_a_manifest_names_its_pairs(tmp_path):
    (tmp_path / "café").mkdir()
    photos = [tmp_path.resolve() / "café" / name for name in ("1.jpg", "2.jpg")]
    for photo in photos:
        photo.touch()
    assert read_manifest(Path(shutil.copy(STORED / "pairs.csv", tmp_path)), []) == [("café, left", *map(str, photos))]
