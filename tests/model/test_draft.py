"""The coarse-to-fine layout of a deep hole, which needs no trained weights."""

import numpy as np
import pytest
import torch

from incondiff_diffusers.model import draft
from incondiff_diffusers.model.draft import plan_draft, sample_draft
from incondiff_diffusers.model.maps import pool, spread

from helpers.devices import NO_INT64, Operators, operators_of_mps
from helpers.pipelines import fill, make_pipe

CPU = torch.device("cpu")
PURE_NOISE = torch.tensor(55.0)


def known_except(box, shape=(256, 256)):
    known = torch.ones(1, *shape)
    known[0][box] = 0
    return known


def landscape():
    """The cells of a bright plain sky over rough dark ground, the mask of a wide hole, and their smooth fill."""
    truth = torch.tensor([0.3, 0.5, 0.9, -1.0, -1.0])[:, None, None].repeat(1, 1, 64, 64)
    truth[:, :, 28:] = torch.tensor([-0.4, -0.3, -0.7, 0.5, 0.5])[:, None, None]
    known = known_except(np.s_[32:224, 48:])
    return truth, known, spread(truth, pool(known[None]))


def noise(seed):
    return pool(PURE_NOISE.sqrt() * torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(seed)))


def test_only_the_deep_part_of_a_hole_is_drafted():
    assert plan_draft(known_except(np.s_[20:240, 100:160]), CPU) is None
    assert plan_draft(known_except(np.s_[:, :]), CPU) is None
    share = plan_draft(known_except(np.s_[16:128, 16:128]) * known_except(np.s_[200:230, 100:240]), CPU).share[0, 0]
    assert share[6:30, 6:30].min() > 0.99 and share[48:].max() == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_horizon_stays_an_edge_and_the_sky_stays_plain(seed):
    truth, known, smooth = landscape()
    colours, contrast = sample_draft(plan_draft(known, CPU), smooth, noise(seed), PURE_NOISE)

    def hazy(cells):
        return float(((cells[0, 2, 8:56, 12:] - 0.1).abs() < 0.5).float().mean())

    assert hazy(colours) < 0.1 and hazy(smooth) > 0.25
    assert (colours - truth[:, :3]).abs().mean() < (smooth - truth)[:, :3].abs().mean() / 2
    assert contrast[..., 8:22, :].max() < -0.8 and contrast[..., 36:, :].min() > 0.3


def test_the_search_in_pieces_finds_the_same(monkeypatch):
    _, known, smooth = landscape()
    whole = sample_draft(plan_draft(known, CPU), smooth, noise(0), PURE_NOISE)[0]
    monkeypatch.setattr(draft, "_MOST_QUERIES", 100)
    assert (sample_draft(plan_draft(known, CPU), smooth, noise(0), PURE_NOISE)[0] - whole).abs().mean() < 1e-3


def test_a_clear_sample_decides_the_layout():
    truth, known, smooth = landscape()
    hill = truth[:, :3].clone()
    hill[..., 14:, 32:52] = hill[..., -1:, -1:]
    colours, _ = sample_draft(plan_draft(known, CPU), smooth, hill, torch.tensor(0.05))
    assert colours[0, 2, 19:26, 37:47].max() < -0.3


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(176, 208), (16, 400), (400, 32), (48, 48)])
def test_a_call_with_a_deep_hole_runs_in_any_shape_and_on_the_operators_of_mps(shape):
    photo, hole = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), np.ones(shape, bool)
    hole[:8, :8] = False
    pipe = make_pipe("guided").to(torch.float32)
    with Operators() as traced:
        result = fill(pipe, photo, hole)
    names = {name for name, _ in traced.seen}
    assert "col2im" in names and names - operators_of_mps() <= {"_scaled_dot_product_flash_attention_for_cpu"}
    assert traced.seen & {(name, torch.int64) for name in NO_INT64} == set()
    assert (result[~hole] == photo[~hole]).all()
