"""Between ComfyUI's tensors and the pipeline, without ComfyUI."""

import runpy

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from incondiff_diffusers import InputError

from helpers import ROOT
from helpers.figures import keyed_segmenter, pure, shot
from helpers.pipelines import difference, fill

Batch = runpy.run_path(str(ROOT / "integrations" / "comfyui" / "jobs.py"))["Batch"]
PHOTO = shot(60, [100, 150])
MASK = torch.zeros(1, 160, 220)
MASK[:, 56:104, 86:114] = 1
NO_MASK = torch.zeros(1, 64, 64)  # What Load Image gives for a picture without alpha.


@pytest.fixture(autouse=True)
def as_comfyui_runs_its_nodes():
    with torch.inference_mode():
        yield


def images(*pictures):
    return torch.from_numpy(np.stack(pictures)) / 255


def pixels(image):
    return (255 * image).round().byte().numpy()


@pytest.mark.slow
def test_a_fill_from_views_of_different_sizes_equals_the_call(bundled):
    views = [shot(70), shot(50), shot(66)[10:, 20:]]
    image, filled, unseen = Batch(bundled, images(PHOTO), [images(*views[:2]), None, images(views[2])]).fill(MASK)
    assert image.shape == (1, 160, 220, 3) and {image.dtype, filled.dtype, unseen.dtype} == {torch.float32}
    assert difference(pixels(image[0]), fill(bundled, PHOTO, MASK, views)) < 0.05
    assert torch.equal(image[MASK == 0], images(PHOTO)[MASK == 0])
    assert torch.equal(filled, MASK) and not unseen.any()


def test_a_batch_shares_a_mask_of_any_size_and_counts_its_steps(tiny_pipe):
    steps = []
    batch = Batch(tiny_pipe, images(PHOTO, shot(20)).half(), on_progress=lambda *counts: steps.append(counts))
    image, filled, unseen = batch.fill(0.8 * MASK[0, ::2, ::2], grow=3)
    assert len(image) == 2 and torch.equal(filled[0], filled[1]) and filled[0, 80].sum() == 28 + 6
    assert torch.equal(unseen, filled)
    assert steps == [(done + 1, len(steps)) for done in range(2 * tiny_pipe.num_timesteps)]


def test_the_progress_bar_can_stop_a_run(tiny_pipe):
    def cancel(*_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        Batch(tiny_pipe, images(PHOTO), on_progress=cancel).fill(MASK)


@pytest.mark.parametrize(
    ("mask", "cause"), [(NO_MASK, "mask is empty"), (MASK.repeat(3, 1, 1), "3 masks for 1 images")]
)
def test_a_mask_that_cannot_be_meant_is_refused(tiny_pipe, mask, cause):
    with pytest.raises(InputError, match=cause):
        Batch(tiny_pipe, images(PHOTO)).fill(mask)


def test_removing_by_name_spares_what_is_protected(bundled):
    batch = Batch(bundled, images(PHOTO), [images(shot(70))])
    image, filled, _ = batch.remove("person", MASK, segmenter=keyed_segmenter())
    assert filled[0, 60:100, 40:60].all() and not (filled * MASK).any()
    assert_array_equal(pure(pixels(image[0])), pure(PHOTO) & (MASK[0] > 0).numpy())


def test_extending_marks_the_border_and_the_part_of_it_that_no_view_saw(bundled):
    image, filled, unseen = Batch(bundled, images(PHOTO), [images(shot(20))]).fill(NO_MASK, extend=[30, 0, 30, 0])
    assert torch.equal(image[:, :, 30:250], images(PHOTO))
    assert filled.sum() == 60 * 160 and not filled[..., 30:250].any()
    assert unseen[..., 250:].all() and unseen[..., :250].mean() < 0.01


@pytest.mark.slow
def test_a_batch_gets_one_frame(bundled):
    image, filled, _ = Batch(bundled, images(shot(60), shot(40)), [images(shot(20))]).fill(None, extend="auto")
    assert image.shape[:3] == filled.shape and len(image) == 2 and 255 <= image.shape[2] <= 262
