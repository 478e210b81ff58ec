"""Training for large holes: their masks, and the loss that a haze cannot satisfy."""

import numpy as np
import pytest
import torch
from skimage.data import gravel
from transformers import Dinov2Config, Dinov2Model

from incondiff_diffusers import InputError
from incondiff_diffusers.data.masks import borders, large_hole
from incondiff_diffusers.evaluation.oddness import Oddness

from helpers.training import distance, run


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """A small untrained DINOv2 that ignores positions."""
    torch.manual_seed(0)
    network = Dinov2Model(Dinov2Config(hidden_size=64, num_hidden_layers=1, num_attention_heads=2, image_size=56))
    torch.nn.init.zeros_(network.embeddings.position_embeddings)
    network.save_pretrained(folder := tmp_path_factory.mktemp("judge"))
    return str(folder)


def test_large_holes_hide_up_to_two_thirds_and_some_are_borders():
    holes = np.array([large_hole(np.random.default_rng(seed), (96, 128)) for seed in range(200)])
    shares = holes.mean((1, 2))
    assert shares.min() > 0.1 and np.median(shares) > 0.45 and 0.64 < shares.max() <= 2 / 3
    assert 0.15 < (holes[:, 0].all(1) | holes[:, -1].all(1)).mean() < 0.6


def test_borders_leave_one_rectangle():
    for seed in range(50):
        kept = ~borders(np.random.default_rng(seed), (96, 128))
        assert 0.3 < kept.mean() < 0.92 and (kept == np.outer(kept.any(1), kept.any(0))).all()


def test_other_real_patches_are_less_odd_than_a_haze_that_is_nearer_to_the_truth(judge):
    truth = torch.tensor(gravel()[:128, :128] / 127.5 - 1).float().expand(1, 3, -1, -1)
    hole = torch.zeros(1, 1, 128, 128)
    hole[..., 32:96, :64] = 1
    copied, haze = (torch.lerp(truth, fill, hole) for fill in (truth.roll(64, 3), truth.mean().expand_as(truth)))
    assert (haze - truth).square().mean() < (copied - truth).square().mean()
    exact, other, hazy = (float(Oddness(judge)(fill, truth, hole)) for fill in (truth, copied, haze))
    assert exact < 1e-5 and other < hazy / 10


@pytest.mark.slow
def test_oddness_changes_what_is_learned_and_is_validated(scenes_dir, tmp_path, judge):
    flags = {"preset": "tiny", "resolution": 64, "max_train_steps": 2, "data_mix": "alone", "validation_share": 0.4}
    run(scenes_dir, tmp_path / "without", **flags)
    run(scenes_dir, tmp_path / "with", oddness_weight=50, oddness_model=judge, num_validation_images=1, **flags)
    assert distance(tmp_path / "with", tmp_path / "without") > 1e-4
    assert "`validation/oddness`" in (tmp_path / "with/README.md").read_text()


def test_a_judge_that_cannot_be_loaded_is_named(scenes_dir, tmp_path):
    with pytest.raises(InputError, match="--oddness_model"):
        run(scenes_dir, tmp_path / "run", preset="tiny", oddness_weight=1, oddness_model=tmp_path)
