"""What earlier releases stored still opens. `stored/` holds a small random model and a call from release 0.1.0."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from training_kit import distance, run, save_small_model

from incondiff_diffusers import InConDiffTransformer2DModel, InputError
from incondiff_diffusers.model.conditions import build_conditions

STORED = Path(__file__).parent / "stored"


def test_a_model_without_the_newer_config_keys_gives_its_old_output():
    model = InConDiffTransformer2DModel.from_pretrained(STORED / "transformer-0.1.0").float()
    call = load_file(STORED / "call-0.1.0.safetensors")
    conditions = build_conditions(call["image"], call["hole"], [call["view"]], call["layers"], 16)
    output = model(call["sample"], torch.tensor([-6.0]), conditions).sample
    torch.testing.assert_close(output, call["expected"], atol=1e-4, rtol=0)


def test_a_run_that_names_no_optimizer_resumes_with_adamw(scenes_dir, tmp_path):
    base = save_small_model(tmp_path / "base")
    run(scenes_dir, tmp_path / "whole", base)
    run(scenes_dir, tmp_path / "parts", base, max_minutes=0)
    file = tmp_path / "parts/checkpoint-1/progress.json"
    progress = json.loads(file.read_text())
    del progress["settings"]["optimizer"]
    file.write_text(json.dumps(progress))
    with pytest.raises(InputError, match="has the state of adamw"):
        run(scenes_dir, tmp_path / "parts", resume_from_checkpoint="latest", optimizer="muon")
    run(scenes_dir, tmp_path / "parts", resume_from_checkpoint="latest")
    assert distance(tmp_path / "parts", tmp_path / "whole") == 0
