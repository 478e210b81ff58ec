"""Between ComfyUI's tensors and the pipeline, without ComfyUI."""

import runpy
import tomllib
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from incondiff_diffusers import InputError, Segmenter
from incondiff_diffusers.detection.default import loaded_networks
from incondiff_diffusers.scene.strangers import Lookout

from helpers import ROOT
from helpers.figures import keyed_segmenter, pure, shot
from helpers.pipelines import difference, fill

Batch, runs, told = map(runpy.run_path(str(ROOT / "integrations/comfyui/jobs.py")).get, ("Batch", "runs", "told"))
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


def test_a_list_of_views_serves_every_run_and_other_lists_give_a_run_each():
    inputs = {"image": ["a", "b", "c"], "seed": [1, 2], "view_2": ["z"], "view_1": ["x", "y"]}
    assert list(runs(inputs)) == [
        {"image": image, "seed": seed, "views": ["x", "y", "z"]} for image, seed in (("a", 1), ("b", 2), ("c", 2))
    ]


def test_every_run_tells_its_own_warnings(tiny_pipe):
    texts = []
    warnings.simplefilter("default")
    for views in ([torch.zeros(1, 160, 220, 3)], [torch.zeros(1, 160, 220, 3)], []):
        with told(texts.append):
            Batch(tiny_pipe, images(PHOTO), views).fill(MASK)
    assert "view 1" in texts[0] and texts[1] == texts[0] and "view 1" not in texts[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "pace", "tried"),
    [
        (40, 2, 40),
        (90, 1, 24),
        pytest.param(
            40, 1, 40, marks=pytest.mark.xfail(reason="frames with the walker half gone outvote the clear ones")
        ),
    ],
)
def test_the_frames_of_a_clip_are_views_even_with_the_photo_among_them(bundled, count, pace, tried):
    frames = images(*(shot(60 + number // (12 - 3 * pace), [150 + pace * number]) for number in range(count)))
    batch = Batch(bundled, frames[:1], [frames])
    with told(str):
        image = batch.fill(MASK).image
    assert len(batch._views) == tried
    assert difference(pixels(image[0])[MASK[0] > 0], shot(60)[MASK[0] > 0]) < 5


@pytest.mark.slow
def test_a_thing_goes_from_all_photos_each_at_its_own_size(bundled):
    photos = [shot(60, cars=[150]), shot(70, cars=[150]), shot(50, cars=[150])[:150]]
    batch = Batch(bundled, images(*photos[:2]), [images(photos[2])])
    for photo, (image, filled, _) in zip(photos, batch.remove_everywhere(MASK, " "), strict=True):
        assert filled[0].numpy()[pure(photo, "car")].all() and not pure(pixels(image[0]), "car").any()
    with pytest.raises(InputError, match="Say what to remove"):
        batch.remove_everywhere(NO_MASK, "")


@pytest.mark.slow
def test_names_and_strangers_share_one_detector():
    with torch.inference_mode(False):
        detectors = {own._model.detector.model for own in (Segmenter(), Segmenter(), Lookout().segmenter())}
    assert len(detectors) == 1 and detectors <= set(loaded_networks())


def test_the_manager_installs_what_the_package_needs():
    listed = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert listed == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
