"""Training the detailer."""

import pytest
import torch

from incondiff_diffusers import InConDiffDetailModel, InputError
from incondiff_diffusers.data.softening import DetailBatches
from incondiff_diffusers.evaluation.lpips import Lpips
from incondiff_diffusers.training.detailer import detail_loss

from helpers.training import run

pytestmark = pytest.mark.slow

FLAGS = {"preset": "detailer", "num_validation_images": None, "resolution": 32, "lr_warmup_steps": 0}


def test_a_short_run_learns_and_loads(scenes_dir, textures, tmp_path):
    run(scenes_dir, tmp_path, **FLAGS, max_train_steps=30)
    trained = InConDiffDetailModel.from_pretrained(tmp_path, subfolder="detailer")
    batch, lpips, losses = DetailBatches(textures, 32, 16, seed=1)[0], Lpips(), []
    for model in (trained, InConDiffDetailModel()):
        torch.manual_seed(0)
        with torch.no_grad():
            losses.append(detail_loss(lpips, model, batch))
    assert losses[0] < losses[1]


def test_a_resumed_run_ends_with_the_same_weights(scenes_dir, tmp_path):
    run(scenes_dir, tmp_path / "whole", **FLAGS, max_train_steps=4, checkpointing_steps=2)
    run(
        scenes_dir,
        tmp_path / "rest",
        **FLAGS,
        max_train_steps=4,
        resume_from_checkpoint=tmp_path / "whole/checkpoint-2",
    )
    models = (InConDiffDetailModel.from_pretrained(tmp_path / name, subfolder="detailer") for name in ("whole", "rest"))
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_its_run_is_not_resumed_as_a_judges(scenes_dir, tmp_path):
    run(scenes_dir, tmp_path, **FLAGS, max_train_steps=1)
    with pytest.raises(InputError, match="another kind of model"):
        run(scenes_dir, tmp_path, **FLAGS | {"preset": "judge"}, resume_from_checkpoint="latest")
