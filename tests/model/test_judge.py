"""The judge's network, untrained."""

import pytest
import torch

from incondiff_diffusers import InConDiffJudgeModel


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return InConDiffJudgeModel(widths=(8, 8, 16)).eval().requires_grad_(False)


def inputs(count, height=21, width=30):
    torch.manual_seed(1)
    shape = 1, count, height, width
    frames = 255 * torch.rand(1, count, 3, height, width)
    known, clipped, outlined = (torch.rand(shape) > level for level in (0.2, 0.9, 0.7))
    return frames, known, clipped, torch.rand(1, count) > 0.5, outlined


@pytest.mark.parametrize("count, height, width", [(1, 8, 8), (2, 1, 3), (7, 21, 30)])
def test_it_takes_any_number_of_frames_of_any_size(model, count, height, width):
    logits = model(*inputs(count, height, width))
    assert logits.shape == (1, count, 3, height, width)
    assert logits.isfinite().all()


def test_the_order_of_the_frames_does_not_matter(model):
    order = [2, 0, 3, 1]
    shuffled = model(*(part[:, order] for part in inputs(4)))
    torch.testing.assert_close(shuffled, model(*inputs(4))[:, order])


def test_what_is_unknown_is_not_read_beyond_its_rim(model):
    frames, known, *others = inputs(3)
    known[:, 1, 5:15, 5:15] = False
    changed = frames.clone()
    changed[:, 1, :, 6:14, 6:14] = 0
    torch.testing.assert_close(model(changed, known, *others), model(frames, known, *others))


@pytest.mark.parametrize("pixels", [1, 400])
def test_the_bands_in_which_it_reads_leave_no_trace(model, monkeypatch, pixels):
    whole = model(*inputs(3))
    monkeypatch.setattr("incondiff_diffusers.model.judge._BAND_PIXELS", pixels)
    torch.testing.assert_close(model(*inputs(3)), whole)
