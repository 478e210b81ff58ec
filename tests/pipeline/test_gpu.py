"""On a GPU, the pipeline and training give what they give on the CPU."""

import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint

from helpers.training import distance, run, save_small_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICE = "cuda"


def load(source=None, **options):
    pipe = InConDiffInpaintPipeline.from_pretrained(source or bundled_checkpoint(), **options)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def fill(pipe, pair, device="cpu", **options):
    """A generator on the CPU draws the same noise for every device."""
    return np.asarray(pipe(*pair, generator=torch.Generator(device).manual_seed(0), **options).images[0]).astype(int)


def assert_close(result, expected, pair, levels):
    """Within `levels` of 255 on average in the hole, and the photo itself outside it."""
    photo, hole, _ = pair
    assert np.array_equal(result[~hole], photo[~hole])
    assert np.abs(result - expected)[hole].mean() < levels


@pytest.fixture(scope="module")
def on_cpu(pair):
    return fill(load(dtype=torch.float32), pair)


@pytest.mark.parametrize(("dtype", "levels"), [(torch.float32, 0.5), (torch.bfloat16, 2), (torch.float16, 1)])
def test_the_bundled_pipeline_matches_the_cpu(pair, on_cpu, dtype, levels):
    pipe = load(dtype=dtype).to(DEVICE)
    assert (pipe.transformer.device.type, pipe.transformer.dtype) == (DEVICE, dtype)
    assert_close(fill(pipe, pair), on_cpu, pair, levels)


def test_model_offloading_matches_the_cpu(pair, on_cpu):
    pipe = load()
    pipe.enable_model_cpu_offload(device=DEVICE)
    assert_close(fill(pipe, pair), on_cpu, pair, 1)


def test_a_generator_on_the_gpu_repeats_its_picture(pair):
    pipe = load().to(DEVICE)
    assert_close(fill(pipe, pair, DEVICE), fill(pipe, pair, DEVICE), pair, 0.05)


def test_jumps_guidance_and_a_stock_scheduler_match_the_cpu(pair, tmp_path):
    pipe = load(save_small_model(tmp_path, "v_prediction", learn_variance=True), dtype=torch.float32)
    jumping = {"num_inference_steps": 4, "jump_length": 2, "jump_n_sample": 2, "context_guidance_scale": 2}
    expected = fill(pipe, pair, **jumping)
    assert_close(fill(pipe.to(DEVICE), pair, **jumping), expected, pair, 1)
    pipe.scheduler = DPMSolverMultistepScheduler.from_config(pipe.scheduler.config)
    assert_close(fill(pipe, pair), fill(pipe.to("cpu"), pair), pair, 1)


def test_training_learns_and_resumes(scenes_dir, tmp_path):
    base, flags = save_small_model(tmp_path / "base"), {"max_train_steps": 40, "learning_rate": 3e-3}
    losses = run(scenes_dir, tmp_path / "whole", base, **flags, checkpointing_steps=10, num_validation_images=2)
    assert losses[-1] < 0.7 * losses[0]
    run(scenes_dir, tmp_path / "parts", **flags, resume_from_checkpoint=tmp_path / "whole" / "checkpoint-30")
    assert distance(tmp_path / "parts", tmp_path / "whole") < 0.01 * distance(base, tmp_path / "whole")


def test_compiled_blocks_match_the_plain_ones(pair, tmp_path):
    pipe = load(save_small_model(tmp_path, "v_prediction")).to(DEVICE)
    jumping = {"num_inference_steps": 20, "jump_length": 5, "jump_n_sample": 3}
    expected = fill(pipe, pair, DEVICE, **jumping)
    pipe.transformer.compile_repeated_blocks(dynamic=False)
    assert_close(fill(pipe, pair, DEVICE, **jumping), expected, pair, 2)
