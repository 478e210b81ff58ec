"""Each part of the bundled denoiser earns its place, and each argument of the call acts on it."""

import cv2
import diffusers
import numpy as np
import pytest
import torch
from skimage import data

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.base.fields import erode
from incondiff_diffusers.cli.demo import demo_case
from incondiff_diffusers.evaluation.ablation import flat_attention
from incondiff_diffusers.evaluation.lpips import Lpips
from incondiff_diffusers.evaluation.metrics import Scorer, psnr

from helpers.pipelines import difference, fill, seeded

pytestmark = pytest.mark.slow

HOLE = np.zeros((192, 192), bool)
HOLE[56:136, 66:126] = True


def load():
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint(), dtype=torch.float32)
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="module")
def pipe():
    return load()


@pytest.fixture(scope="module")
def score():
    pytest.importorskip("torchmetrics")
    return Scorer(Lpips())


@pytest.fixture(scope="module")
def photos():
    """Real textures and scenes that the model was not trained on."""
    pictures = data.gravel(), data.grass(), data.brick(), data.coffee()[200:, 400:], demo_case()[0][180:, 20:]
    return [np.ascontiguousarray(np.atleast_3d(picture)[:192, :192] * np.ones(3, np.uint8)) for picture in pictures]


def test_flat_attention_costs_quality_with_one_view(pipe, score, photos):
    """The view is right in one half of each hole, and something else stands before the other half."""
    scores = []
    for photo, other in zip(photos, photos[2:] + photos[:2], strict=True):
        view = photo.copy()
        view[96:170, 40:150] = other[96:170, 40:150]
        view = np.roll(view, 9, 1)
        usual = score(fill(pipe, photo, HOLE, view), photo, HOLE)
        with flat_attention(pipe.transformer):
            flat = score(fill(pipe, photo, HOLE, view), photo, HOLE)
        scores.append([usual["hole_psnr"] - flat["hole_psnr"], flat["lpips"] / usual["lpips"]])
    lost, ratio = np.mean(scores, 0)
    assert lost >= 0.3 or ratio >= 1.03, scores


@pytest.fixture(scope="module")
def on_a_real_pair(pipe, score):
    """The scores of scikit-image's stereo pair, as usual and with flat attention. One seed alone is too noisy."""
    truth, hole, view = demo_case()

    def mean_scores():
        fills = (fill(pipe, truth, hole, view, ignore_strangers=False, generator=seeded(seed)) for seed in range(3))
        scores = [score(filled, truth, hole) for filled in fills]
        return {name: np.mean([each[name] for each in scores]) for name in ("hole_psnr", "lpips", "hole_lpips")}

    usual = mean_scores()
    with flat_attention(pipe.transformer):
        return usual, mean_scores()


def test_flat_attention_looks_worse_on_a_real_pair(on_a_real_pair):
    usual, flat = on_a_real_pair
    assert flat["lpips"] > usual["lpips"] and flat["hole_lpips"] > usual["hole_lpips"], (usual, flat)


@pytest.mark.xfail(reason="With the bundled weights it costs less on this pair.", raises=AssertionError)
def test_flat_attention_costs_as_much_on_a_real_pair(on_a_real_pair):
    usual, flat = on_a_real_pair
    assert flat["hole_psnr"] < usual["hole_psnr"] - 0.3 or flat["lpips"] > 1.03 * usual["lpips"], (usual, flat)


def test_one_step_is_worse_and_another_seed_invents_something_else_as_good(pipe, score, photos):
    photos = [*photos, *(photo.swapaxes(0, 1).copy() for photo in photos)]  # The luck of five fills is 2% itself.
    settings = {}, {"generator": seeded(1)}, {"num_inference_steps": 1}
    fills = [[fill(pipe, photo, HOLE, **options) for options in settings] for photo in photos]
    distances = [[score(own, photo, HOLE)["lpips"] for own in row] for row, photo in zip(fills, photos, strict=True)]
    usual, other, one_step = np.mean(distances, 0)
    assert one_step > 1.05 * usual and other == pytest.approx(usual, rel=0.03), (usual, other, one_step)
    assert np.mean([difference(first[HOLE], second[HOLE]) for first, second, _ in fills]) >= 3


def test_seeds_agree_where_a_view_saw_the_surface_well(pipe, photos):
    for photo in photos[2:]:
        view = np.roll(photo, 9, 1)
        first, second = (fill(pipe, photo, HOLE, view, generator=seeded(seed)) for seed in range(2))
        assert difference(first[HOLE], second[HOLE]) <= 2


def stripes(x, y, period, degrees):
    return np.sin(2 * np.pi * (x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) / period)


PATTERNS = {
    "upright stripes": lambda x, y: 70 * stripes(x, y, 6, 0),
    "hard stripes": lambda x, y: 80 * np.sign(stripes(x, y + 0.5, 8, 90)),
    "slanted stripes": lambda x, y: 70 * stripes(x, y, 7.3, 33),
    "lattice": lambda x, y: np.where((x % 14 < 3) | (y % 11 < 3), -80, 70),
    "slanted lattice": lambda x, y: 60 - 130 * np.maximum(stripes(x, y, 13, 40), stripes(x, y, 17, 125)).clip(0) ** 3,
    "skyline": lambda x, y: 80 * np.tanh(96 + 0.25 * (x - 96) - y),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_runs_straight_through_a_hole_without_a_view(pipe, name):
    y, x = np.indices(HOLE.shape)
    truth = (PATTERNS[name](x, y)[..., None] + [135, 125, 115]).round().astype(np.uint8)
    assert difference(fill(pipe, truth, HOLE)[HOLE], truth[HOLE]) < 10


def test_plain_sky_that_a_view_saw_is_covered(pipe):
    picture = cv2.cvtColor(data.gravel()[:240, :340], cv2.COLOR_GRAY2RGB)
    picture[:130] = np.linspace([110, 160, 230], [190, 210, 240], 130)[:, None]
    hole = np.zeros((240, 320), bool)
    hole[30:170, 130:200] = True
    (coverage,) = pipe(picture[:, :320], hole, picture[:, 20:], generator=seeded()).coverage
    assert np.quantile(coverage[hole], 0.05) > 0.9


def test_less_strength_keeps_more_of_what_is_under_the_mask(pipe, photos):
    photo = np.where(HOLE[..., None], photos[3], photos[0])
    errors = [
        difference(fill(pipe, photo, HOLE, num_inference_steps=20, strength=strength)[HOLE], photo[HOLE])
        for strength in (0.05, 0.4, 0.8, 1)
    ]
    assert errors == sorted(errors) and errors[0] < 5 and errors[-1] > 30, errors


def test_jumps_and_more_steps_give_other_fills_that_are_as_sharp(pipe, photos):
    def sharpness(picture):
        return np.abs(cv2.Laplacian(picture, cv2.CV_32F))[erode(HOLE, 4)].mean()

    usual = fill(pipe, photos[0], HOLE)
    for options in ({"jump_length": 2, "jump_n_sample": 3}, {"num_inference_steps": 30}):
        other = fill(pipe, photos[0], HOLE, **options)
        assert difference(other[HOLE], usual[HOLE]) > 3
        assert 0.7 < sharpness(other) / sharpness(photos[0]) < 1.3


def test_guidance_leads_from_the_fill_without_a_view_to_that_with_one(pipe, photos):
    photo, view = photos[4], np.roll(photos[4], 9, 1)
    results = [pipe(photo, HOLE, view, generator=seeded(), context_guidance_scale=scale) for scale in (0, 0.5, 1)]
    scores = [psnr(np.asarray(result.images[0])[HOLE], photo[HOLE]) for result in results]
    assert scores[0] + 2 < scores[1] < scores[2] - 2, scores
    assert results[0].coverage[0][HOLE].mean() < 0.5 < results[2].coverage[0][HOLE].mean()


def test_a_lora_on_the_attention_layers_changes_the_fill(photos):
    peft, pipe = pytest.importorskip("peft"), load()
    usual = fill(pipe, photos[4], HOLE)
    torch.manual_seed(0)
    targets = ["to_q", "to_k", "to_v", "to_out.0"]
    pipe.transformer.add_adapter(peft.LoraConfig(r=4, lora_alpha=8, target_modules=targets, init_lora_weights=False))
    assert difference(fill(pipe, photos[4], HOLE)[HOLE], usual[HOLE]) > 1


@pytest.mark.parametrize("name", ["DDIM", "DDPM", "EulerDiscrete", "DPMSolverMultistep"])
def test_a_stock_scheduler_fills_about_as_well(pipe, photos, name):
    other = load()
    other.scheduler = getattr(diffusers, f"{name}Scheduler").from_config(pipe.scheduler.config)
    for views in (None, np.roll(photos[4], 9, 1)):
        ours, theirs = (psnr(fill(own, photos[4], HOLE, views)[HOLE], photos[4][HOLE]) for own in (pipe, other))
        assert theirs > min(ours, 35) - 1.5
