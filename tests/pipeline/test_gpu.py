"""On a GPU, the pipeline and training give what they give on the CPU."""

import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.pipeline import acceleration
from incondiff_diffusers.pipeline.acceleration import GraphedWindowState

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


LONG = {"num_inference_steps": 20, "jump_length": 5, "jump_n_sample": 3}


@pytest.mark.parametrize("compiled", [False, True])
def test_a_graphed_loop_matches_the_ordinary_one(pair, tmp_path, monkeypatch, compiled):
    pipe = load(save_small_model(tmp_path, "v_prediction")).to(DEVICE)
    expected = fill(pipe, pair, DEVICE, **LONG, callback_on_step_end=lambda *_: None)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    if compiled:
        monkeypatch.setattr(acceleration, "COMPILED_CALLS", 0)
    assert_close(fill(pipe, pair, DEVICE, **LONG), expected, pair, 2)
    assert len(replays) == pipe.num_timesteps - 2


def test_a_graphed_loop_never_waits_for_the_gpu(pair, tmp_path, monkeypatch):
    step = GraphedWindowState.static_step

    def strict_step(window):
        torch.cuda.set_sync_debug_mode("default" if window._graph is None else "error")
        try:
            step(window)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(GraphedWindowState, "static_step", strict_step)
    pipe = load(save_small_model(tmp_path, "v_prediction"), dtype=torch.float32).to(DEVICE)
    assert_close(fill(pipe, pair, **LONG), fill(pipe.to("cpu"), pair, **LONG), pair, 1)
