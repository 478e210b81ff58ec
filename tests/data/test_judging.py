"""The judge's examples."""

import numpy as np
import torch

from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.data.judging.canvas import Canvas
from incondiff_diffusers.data.judging.examples import JudgeBatches
from incondiff_diffusers.data.judging.fences import add_fence
from incondiff_diffusers.data.judging.things import Light, Thing

SUN = Light(tip=np.array([0.8, 0.2]), depth=0.5, contact=0.3, gloss=0, tint=np.ones(3))


def grey_canvas(textures, seed):
    canvas = Canvas(np.random.default_rng(seed), textures, 3, 64)
    canvas.frames[:] = 128
    return canvas


def test_a_batch_depends_on_its_seed_and_index_alone(textures):
    batches = JudgeBatches([], textures, 48, 6, seed=0)
    first = batches[1]
    assert batches[0].frames.shape == (3, 2, 3, 48, 48)
    assert all(map(torch.equal, first, batches[1]))
    assert not torch.equal(first.frames, JudgeBatches([], textures, 48, 6, seed=1)[1].frames)


def test_a_passer_by_is_marked_with_its_shadow_in_its_own_frame_alone(textures):
    for seed in range(8):
        canvas = grey_canvas(textures, seed)
        thing = Thing(canvas, 30, is_outlined=False)
        thing.feet = np.array([25.0, 45.0])
        thing.put(1, np.zeros(2), 0, SUN, passes=True)
        changed = np.abs(canvas.frames[1] - 128).max(-1) > 20
        assert changed.any()
        assert dilate(canvas.truth[1, 0], 1)[changed].all()
        assert not canvas.truth[[0, 2]].any()
        assert not canvas.truth[:, 1].any()


def test_a_shadow_is_attached_and_a_body_only_if_it_is_outlined(textures):
    for is_outlined in True, False:
        canvas = grey_canvas(textures, 1)
        thing = Thing(canvas, 30, is_outlined)
        thing.feet = np.array([25.0, 45.0])
        thing.put(0, np.zeros(2), 0, SUN, passes=True)
        passing, _, attached = canvas.truth[0]
        assert attached[47:].any()
        assert passing[:38].any()
        assert attached[:38].any() == canvas.outlined[0].any() == is_outlined


def test_a_fence_is_an_obstruction_only_if_it_stands_in_front(textures):
    for is_in_front in True, False:
        canvas = grey_canvas(textures, 2)
        add_fence(canvas, is_in_front)
        assert (canvas.frames != 128).any()
        assert canvas.truth[:, 1].any() == is_in_front
        assert not canvas.truth[:, 0].any()
