import pytest
import torch

from incondiff_diffusers import InConDiffTransformer2DModel
from incondiff_diffusers.training.muon import Muon, orthogonalize

from helpers.training import distance, run


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_every_direction_gets_about_the_same_step(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.manual_seed(0)), full_matrices=False)
    result = left.T @ orthogonalize(left * torch.logspace(0, -2, 8) @ right) @ right.T
    assert 0.6 < result.diagonal().min() < result.diagonal().max() < 1.25
    assert (result - result.diagonal().diag()).abs().max() < 0.15


@pytest.mark.parametrize(
    ("kind", "inner"), [("attention", "decoder.0.ff.net.2"), ("convolution", "stem.blocks.2.conv1")]
)
def test_inner_layers_move_by_their_share_of_the_rate_and_the_rest_as_with_adamw(kind, inner):
    torch.manual_seed(0)
    model = InConDiffTransformer2DModel.from_preset("tiny", guide_kind=kind)
    weight, bias = (torch.nn.init.zeros_(part) for part in model.get_submodule(inner).parameters())
    optimizer = Muon(model, False, model.architecture.is_muon_weight)
    weight.grad, bias.grad = (slope := torch.randn_like(weight)), torch.ones(32)
    optimizer.step()
    assert weight.square().mean().sqrt().item() == pytest.approx(0.4e-3, rel=0.25)
    assert torch.cosine_similarity(weight.flatten(), -slope.flatten(), 0) > 0.9
    torch.testing.assert_close(bias, torch.full((32,), -1e-3))


@pytest.mark.slow
def test_a_muon_run_resumes_to_the_same_weights(scenes_dir, tmp_path):
    flags = {"preset": "tiny", "optimizer": "muon", "resolution": 48}
    run(scenes_dir, tmp_path / "whole", **flags)
    run(scenes_dir, tmp_path / "parts", **flags, max_minutes=0)
    run(scenes_dir, tmp_path / "parts", resume_from_checkpoint="latest")
    assert (
        distance(tmp_path / "parts", tmp_path / "whole")
        == 0
        < distance(tmp_path / "parts/checkpoint-1", tmp_path / "whole")
    )
