"""Small untrained pipelines, and short ways to call them."""

from dataclasses import replace

import numpy as np
import torch

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.pipeline.image_processor import read_plans
from incondiff_diffusers.training.options import RECIPES

KINDS = ["guided", "unguided"]


def make_pipe(kind, seed=0, **defaults):
    """The `tiny` preset, or the other kinds of model at that size. All work at an area of 128 x 128."""
    torch.manual_seed(seed)
    if kind == "guided":
        transformer = InConDiffTransformer2DModel.from_preset("tiny")
        scheduler = InConDiffScheduler(**RECIPES["tiny"]["scheduler"])
    elif kind == "convolutional":
        transformer = InConDiffTransformer2DModel.from_preset("tiny", guide_kind="convolution", guide_norm=True)
        scheduler = InConDiffScheduler(prediction_type="sample", mu=-9.0, b=3.0, clip_sample=True, eta=0.0)
    else:
        transformer = InConDiffTransformer2DModel.from_preset("tiny", guide_width=0, reference_size=64)
        scheduler = InConDiffScheduler(prediction_type="v_prediction", clip_sample=True)
    pipe = InConDiffInpaintPipeline(transformer.eval(), scheduler, **{"num_inference_steps": 2} | defaults)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def fill(pipe, *pictures, **options):
    """The first picture of a seeded call, as an array."""
    return np.asarray(pipe(*pictures, **{"generator": seeded()} | options).images[0])


def planned(pipe, photo, hole, views, unwanted, **options):
    """As `fill`, from a plan that keeps out what is `unwanted`."""
    (plan,) = read_plans(photo, hole, views, None)
    return fill(pipe, plan=replace(plan, unwanted=unwanted), **options)


def difference(a, b):
    """The mean absolute difference."""
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def visited(pipe, *pictures, **options):
    """The timestep of each network step of a call."""
    seen = []
    pipe(*pictures, callback_on_step_end=lambda pipe, step, timestep, tensors: seen.append(int(timestep)), **options)
    return seen
