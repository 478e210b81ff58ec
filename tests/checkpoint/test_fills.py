"""The bundled checkpoint, on the real stereo pair that scikit-image ships and on rendered scenes."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from skimage.data import gravel

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.cli.demo import demo_case
from incondiff_diffusers.data.rendering import render_scene

pytestmark = pytest.mark.slow

MAGENTA = np.uint8([255, 0, 255])


@pytest.fixture(scope="module")
def pipe():
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    pipe.set_progress_bar_config(disable=True)
    return pipe


def fill(pipe, truth, hole, context, **options):
    damaged = np.where(hole[..., None], MAGENTA, truth)
    result = pipe(damaged, hole, context, generator=torch.Generator().manual_seed(0), **options)
    return np.asarray(result.images[0]), result.coverage[0]


def psnr(picture, truth, region):
    return cv2.PSNR(picture[region], truth[region])


def roughness(picture, region):
    return np.abs(cv2.Laplacian(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.CV_32F))[region].mean()


def box(shape, top, bottom, left, right):
    region = np.zeros(shape[:2], bool)
    region[top:bottom, left:right] = True
    return region


def test_the_checkpoint_is_small_and_has_a_model_card():
    folder = Path(bundled_checkpoint())
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 30e6
    assert "license: cc-by-sa-4.0" in (folder / "README.md").read_text()


def test_a_context_clearly_beats_none_on_a_real_pair(pipe):
    truth, hole, context = demo_case()
    (guided, seen), (alone, unseen) = (fill(pipe, truth, hole, view) for view in (context, None))
    assert psnr(guided, truth, hole) > max(18.5, psnr(alone, truth, hole) + 4)
    assert roughness(guided, hole) > 0.65 * roughness(truth, hole)  # Not bought with blur.
    assert seen[hole].mean() > 0.7
    assert unseen[hole].max() == 0
    assert (unseen[~hole] == 1).all()


def test_the_default_call_samples_the_transformer(pipe, pair):
    levels = []
    with pipe.transformer.register_forward_pre_hook(lambda _, inputs: levels.append(float(inputs[1]))):
        fill(pipe, *pair)
    assert levels == pytest.approx(pipe.scheduler.levels[pipe.scheduler.timesteps].tolist())
    assert len(levels) == pipe.config.num_inference_steps


def test_what_no_view_saw_gets_texture_and_no_coverage(pipe):
    wall = cv2.cvtColor(gravel()[:240, :400], cv2.COLOR_GRAY2RGB)  # Equally rough everywhere.
    truth, context, hole = wall[:, :320], wall[:, 100:], box((240, 320), 80, 160, 40, 160)
    filled, coverage = fill(pipe, truth, hole, context)
    unseen, seen = box(hole.shape, 85, 155, 45, 92), box(hole.shape, 85, 155, 110, 155)
    assert coverage[unseen].max() < 0.05
    assert coverage[seen].min() > 0.8
    assert psnr(filled, truth, seen) > 28
    assert roughness(filled, unseen) > 0.4 * roughness(truth, unseen)


@pytest.fixture(scope="module")
def square(textures):
    """A photo and three views of it, in the first of which a green passer-by stands where the hole is."""
    rng = np.random.default_rng(1)
    views = render_scene(
        rng, textures, [(240, 320)] * 4, kind="street", motion="sideways", baseline=0.05, transients=False
    )
    truth, *contexts = (view.image.copy() for view in views)
    passer_by = box(truth.shape, 100, 150, 145, 175)
    contexts[0][passer_by] = 0, 255, 0
    return truth, box(truth.shape, 60, 190, 100, 220), contexts, passer_by


def green(picture):
    return int((picture[..., 1].astype(int) - picture[..., ::2].max(2) > 110).sum())


def test_a_passer_by_in_one_of_three_views_is_outvoted(pipe, square):
    truth, hole, contexts, _ = square
    assert green(fill(pipe, truth, hole, contexts[0])[0]) > 500  # One view alone cannot know.
    assert green(fill(pipe, truth, hole, contexts)[0]) <= green(truth)


def test_a_context_mask_keeps_a_passer_by_out(pipe, square):
    truth, hole, contexts, passer_by = square
    filled, coverage = fill(pipe, truth, hole, contexts[0], context_mask=passer_by)
    assert green(filled) <= green(truth)
    assert (coverage < 0.1).sum() > 0.8 * passer_by.sum()
    other = np.where(passer_by[..., None], MAGENTA, contexts[0])
    assert np.array_equal(fill(pipe, truth, hole, other, context_mask=passer_by)[0], filled)


def test_a_fine_pattern_seen_only_in_a_large_context_survives(pipe, textures):
    photo, view = render_scene(
        np.random.default_rng(0),
        textures,
        [(600, 800)] * 2,
        kind="room",
        motion="rotation",
        transients=False,
        relight=False,
    )
    scale = np.array([[4, 0, 1.5], [0, 4, 1.5], [0, 0, 1]])
    turn = view.intrinsics @ view.pose[:3, :3] @ photo.pose[:3, :3].T @ np.linalg.inv(photo.intrinsics)
    truth = cv2.resize(photo.image, (3200, 2400), interpolation=cv2.INTER_CUBIC) // 2 + 64
    hole, striped = box(truth.shape, 900, 1500, 1300, 1900), np.s_[1000:1400, 1400:1800]
    wave = np.sin(np.arange(400) * 2 * np.pi / 6)  # At working size, a period of about one pixel.
    truth[striped] = truth[striped] + 40 * wave[:, None]
    context = cv2.warpPerspective(truth, scale @ turn @ np.linalg.inv(scale), (3200, 2400), flags=cv2.INTER_LANCZOS4)

    filled = fill(pipe, truth, hole, context)[0]
    tiles = filled[striped][:, :384, 1].astype(float).reshape(400, 16, 24)
    amplitude = 2 * np.abs((tiles * np.exp(2j * np.pi * np.arange(24) / 6)).mean(2))
    assert np.median(amplitude) > 30
    assert np.array_equal(filled[~hole], truth[~hole])
    rim = hole & ~box(truth.shape, 906, 1494, 1306, 1894)
    assert psnr(filled, truth, rim) > 35  # No seam.
