"""What users stored still opens. `stored/` holds small, briefly trained models and the fills that they gave.

Those named `attention` are of format version 2, written by release 0.5.0. The others are of version 1, by 0.3.0.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from skimage.data import gravel

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffTransformer2DModel, InputError
from incondiff_diffusers.pipeline import conditioning
from incondiff_diffusers.sources.manifest import read_manifest

from helpers import TESTS
from helpers.pipelines import difference, fill
from helpers.training import distance, run, weights

STORED = TESTS / "stored"
GUIDED = "guided-run/checkpoint-12"
ATTENTION = "attention-run/checkpoint-6"


def with_stored_guide(name, monkeypatch):
    """Alignment improves from release to release, so a model is given the layers that it was given then."""
    monkeypatch.setattr(
        conditioning, "pack_layers", lambda guide: torch.from_numpy(np.load(STORED / "guides.npz")[name])
    )


@pytest.mark.parametrize(("name", "folder"), [("guided", GUIDED), ("unguided", "unguided"), ("lora", "unguided")])
def test_a_checkpoint_gives_its_old_fill(name, folder, monkeypatch):
    with_stored_guide(name, monkeypatch)
    pipe = InConDiffInpaintPipeline.from_pretrained(STORED / folder, dtype=torch.float32)
    if name == "lora":
        pipe.load_lora_weights(STORED / "lora.safetensors")
    wall, hole = np.dstack([gravel()[y : y + 64, :96] for y in range(3)]), np.zeros((64, 80), bool)
    hole[20:44, 6:50] = True
    expected = load_file(STORED / "fills.safetensors")[name]
    assert np.abs(fill(pipe, wall[:, :80], hole, wall[:, 16:])[hole].astype(int) - expected).mean() < 0.5


def test_a_config_without_a_guide_kind_is_migrated_and_a_new_model_is_of_the_current_kind(tmp_path):
    model_class = InConDiffTransformer2DModel
    config = model_class.load_config(STORED / GUIDED / "transformer")
    assert "guide_kind" not in config
    model_class.from_pretrained(STORED / GUIDED / "transformer").save_pretrained(tmp_path)
    assert model_class.load_config(tmp_path)["guide_kind"] == "convolution"
    new = model_class(**{name: value for name, value in config.items() if not name.startswith("_")})
    assert new.config.guide_kind == model_class.from_config(new.config).config.guide_kind == "attention"


def test_an_attention_checkpoint_and_its_lora_load_whole_and_fill_as_well_as_they_did(monkeypatch):
    with_stored_guide("attention", monkeypatch)
    pipe = InConDiffInpaintPipeline.from_pretrained(STORED / ATTENTION, dtype=torch.float32)
    torch.testing.assert_close(pipe.transformer.state_dict(), weights(STORED / ATTENTION), rtol=0, atol=0)
    wall, hole = np.dstack([gravel()[y : y + 64, :96] for y in range(3)]), np.zeros((64, 80), bool)
    hole[20:44, 6:50] = True
    # The patches that it draws may differ from release to release, so its fills are compared with the truth.
    truth, fills = wall[:, :80][hole], load_file(STORED / "attention-fills.safetensors")
    stored_errors = {name: difference(own, truth) for name, own in fills.items()}
    assert difference(fill(pipe, wall[:, :80], hole, wall[:, 16:])[hole], truth) < 1.05 * stored_errors["attention"]

    pipe.load_lora_weights(STORED / "attention-lora.safetensors")
    stored = load_file(STORED / "attention-lora.safetensors").values()
    loaded = [own.numpy(force=True) for name, own in pipe.transformer.named_parameters() if "lora_" in name]
    assert sorted(own.tobytes() for own in loaded) == sorted(own.tobytes() for own in stored)
    assert difference(fill(pipe, wall[:, :80], hole, wall[:, 16:])[hole], truth) < 1.05 * stored_errors["lora"]


@pytest.mark.slow
def test_an_attention_run_resumes_with_its_optimiser(scenes_dir, tmp_path):
    shutil.copytree(STORED / "attention-run", tmp_path, dirs_exist_ok=True)
    run(scenes_dir, tmp_path, preset="tiny", resume_from_checkpoint="latest", max_train_steps=8)
    assert 0 < distance(tmp_path, STORED / ATTENTION) < 0.01
    state = torch.load(tmp_path / "checkpoint-8/state/optimizer.bin")["state"].values()
    assert {int(weight["step"]) for weight in state} == {8}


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
