"""What the bundled model makes of a hole that is far wider than its patches."""

import numpy as np
import pytest
from skimage import data

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.model import patches

from helpers.pipelines import difference, fill, seeded

pytestmark = pytest.mark.slow

HOLE = np.zeros((256, 384), bool)
HOLE[32:224, 96:] = True


@pytest.fixture(scope="module")
def pipe():
    pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture(scope="module")
def landscape():
    picture = (data.grass()[:256, :384, None] * [0.6, 0.8, 0.3]).astype(np.uint8)
    picture[:112] = np.linspace([110, 160, 230], [190, 210, 240], 112)[:, None]
    return picture


@pytest.mark.parametrize("seed", range(2))
def test_the_horizon_runs_on_under_a_clean_sky(pipe, landscape, seed):
    blue = fill(pipe, landscape, HOLE, generator=seeded(seed))[:, 96:, 2].astype(float)
    assert ((blue > 110) & (blue < 190)).sum(0).mean() < 8  # The rows of haze between sky and grass.
    assert np.abs((blue > 150).sum(0) - 112).mean() < 12
    assert np.abs(np.diff(blue[32:88], axis=1)).mean() < 0.5


@pytest.mark.parametrize("texture", [data.grass, data.gravel])
def test_a_texture_does_not_repeat_from_block_to_block(pipe, texture):
    inside = fill(pipe, np.dstack([texture()[:256, :384]] * 3), HOLE)[64:192, 160:, 1].astype(float)
    detail = inside[1:, 1:] - inside[:-1, :-1]
    for step in ((0, 8), (8, 0), (8, 8), (0, 16), (16, 0)):
        assert np.corrcoef(detail.ravel(), np.roll(detail, step, (0, 1)).ravel())[0, 1] < 0.1, step


def test_each_fill_of_a_call_draws_its_own_layout_from_its_own_seed(pipe, landscape):
    fills = pipe(landscape, HOLE, num_images_per_prompt=2, generator=[seeded(0), seeded(1)]).images
    assert difference(np.asarray(fills[1]), fill(pipe, landscape, HOLE, generator=seeded(1))) == 0
    assert difference(np.asarray(fills[0])[HOLE], np.asarray(fills[1])[HOLE]) > 3


def test_a_low_strength_keeps_the_layout_under_the_mask(pipe, landscape):
    hill = landscape.copy()
    hill[56:112, 200:320] = landscape[156:212, 200:320]
    assert fill(pipe, hill, HOLE, strength=0.5)[68:104, 212:308, 2].mean() < 80
    assert fill(pipe, hill, HOLE)[60:96, 212:308, 2].mean() > 200


def test_along_a_drafted_skyline_fewer_neighbours_repeat_one_patch(pipe, landscape, monkeypatch):
    ragged, hole = landscape.copy(), HOLE.copy()
    for column, height in enumerate(np.random.default_rng(0).integers(0, 14, 128)):
        ragged[112 - height : 112, 3 * column : 3 * column + 3] = landscape[130, 3 * column]
    hole[80:144, 40:] = True

    def repeats():
        outputs = []
        with pipe.transformer.register_forward_hook(lambda *call: outputs.append(call[2])):
            for seed in range(4):
                fill(pipe, ragged, hole, generator=seeded(seed))
        steps = np.diff([output.offsets[0, :, 11:17, 16:].numpy() for output in outputs[3::4]])
        return ((np.abs(steps[:, 0]) <= 4) & (np.abs(steps[:, 1] + 8) <= 4)).sum()

    usual = repeats()
    monkeypatch.setattr(patches, "_DRAFTED_DUPLICATE_COST", 0)
    assert usual < 0.8 * repeats()
