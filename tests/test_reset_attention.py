"""scripts/reset_attention.py"""

import runpy
from pathlib import Path

import pytest
import torch
from pipeline_support import difference, fill, make_pipe

reset_attention = runpy.run_path(str(Path(__file__).parents[1] / "scripts/reset_attention.py"))["reset_attention"]


def test_silent_blocks_are_replaced_and_the_picture_stays(pair):
    pipe = make_pipe("guided", seed=1)
    old = pipe.transformer.requires_grad_(False)
    old.head.up[0].weight.zero_()
    before = fill(pipe, *pair)
    pipe.transformer = reset_attention(old)
    assert not torch.equal(pipe.transformer.decoder[0].attn1.to_q.weight, old.decoder[0].attn1.to_q.weight)
    assert difference(fill(pipe, *pair)[pair[1]], before[pair[1]]) < 0.05


def test_blocks_that_work_are_kept():
    with pytest.raises(SystemExit, match="would lose"):
        reset_attention(make_pipe("guided").transformer)
