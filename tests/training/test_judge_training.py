"""Training the judge."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from incondiff_diffusers import InConDiffJudgeModel, InputError
from incondiff_diffusers.data.judging import stacks
from incondiff_diffusers.data.judging.examples import JudgeBatches
from incondiff_diffusers.training.judge import judge_loss
from incondiff_diffusers.training.loop import train
from incondiff_diffusers.training.options import parse_options

from helpers.training import arguments


def options(data, output_dir, **changes):
    flags = {"preset": "judge", "num_validation_images": None, "resolution": 32, "aligned_scenes": 1}
    return parse_options(arguments(data, output_dir, **flags | {"train_batch_size": 4} | changes))


def weights(folder):
    return load_file(folder / "judge" / "diffusion_pytorch_model.safetensors")


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_weights_and_aligns_nothing_again(scenes_dir, tmp_path, monkeypatch):
    flags = {"max_train_steps": 4, "checkpointing_steps": 2, "resume_from_checkpoint": "latest"}
    train(options(scenes_dir, tmp_path / "whole", seed=3, **flags))
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed", ignore=shutil.ignore_patterns("checkpoint-4"))
    shutil.rmtree(tmp_path / "resumed" / "judge")
    monkeypatch.setattr(stacks, "build_guide", None)
    train(options(scenes_dir, tmp_path / "resumed", **flags))
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_short_run_learns_and_loads(scenes_dir, textures, tmp_path):
    flags = {"max_train_steps": 40, "lr_warmup_steps": 0, "aligned_scenes": 0, "save_dtype": "float16"}
    train(options(scenes_dir, tmp_path, **flags))
    assert {weight.dtype for weight in weights(tmp_path).values()} == {torch.float16}
    trained = InConDiffJudgeModel.from_pretrained(tmp_path, subfolder="judge", dtype=torch.float32)
    torch.manual_seed(0)
    batch = JudgeBatches([], textures, 32, 96, seed=1)[2]
    with torch.no_grad():
        assert judge_loss(trained, batch) < judge_loss(InConDiffJudgeModel(), batch)


@pytest.mark.parametrize("flags", [{"rank": 4}, {"optimizer": "adamw"}, {"preset": "tiny"}])
def test_a_flag_that_would_be_ignored_is_refused(flags, tmp_path, capsys):
    with pytest.raises(SystemExit):
        options(tmp_path, tmp_path, **flags)
    assert "--preset judge" in capsys.readouterr().err


def test_a_scene_that_is_not_there_cannot_be_excluded(scenes_dir, tmp_path):
    with pytest.raises(InputError, match="--exclude_scenes street"):
        train(options(scenes_dir, tmp_path, exclude_scenes="street"))
