"""Other hardware, as far as it can be checked without it: MPS's operators, offloading and attention backends."""

import numpy as np
import pytest
import torch
from diffusers.models.attention_dispatch import attention_backend
from numpy.testing import assert_array_equal

from incondiff_diffusers.detection import default, networks
from incondiff_diffusers.model.attention import distance_penalty, penalty_slopes

from helpers.devices import DEVICE, HOST, NO_INT64, Operators, PoolingOfMps, TwoMemories, operators_of_mps
from helpers.pipelines import difference, fill, make_pipe

each_kind = pytest.mark.parametrize("kind", ["guided", "unguided", "convolutional"])


@pytest.fixture(scope="module")
def on_mps():
    # Each device has its own kernel behind `scaled_dot_product_attention`.
    return operators_of_mps() | {"_scaled_dot_product_flash_attention_for_cpu"}


@pytest.fixture
def unpacked(monkeypatch):
    """The detector as it is loaded on any device but an x86 processor."""
    monkeypatch.setattr(default, "_SHARED", {})
    monkeypatch.setattr(networks, "pack", lambda model, dtype: None)


@pytest.mark.slow
@each_kind
def test_every_operator_of_a_call_has_a_kernel_on_mps(kind, pair, on_mps, unpacked):
    pipe = make_pipe(kind).to(torch.float32)
    with Operators() as traced:
        pipe(*pair, strength=0.9, num_inference_steps=4, jump_n_sample=2, context_guidance_scale=2)
    names = {name for name, _ in traced.seen}
    assert "addmm" in names and "logspace" not in on_mps
    assert names - on_mps == set()
    assert traced.seen & {(name, torch.int64) for name in NO_INT64} == set()


@pytest.mark.slow
@pytest.mark.parametrize("output_type", ["pil", "latent"])
def test_a_callback_over_several_windows_runs_on_mps(output_type, pair, on_mps):
    pipe = make_pipe("guided").to(torch.float32)
    photo = np.tile(pair[0], (3, 4, 1))
    hole = np.zeros(photo.shape[:2], bool)
    hole[30:60, 30:70] = hole[300:330, 560:590] = True

    def dim(pipe, step, timestep, tensors):
        return {"latents": 0.9 * tensors["latents"]}

    with Operators() as traced, PoolingOfMps() as pooling:
        pipe(photo, hole, callback_on_step_end=dim, output_type=output_type)
    assert pooling.uneven > 0
    assert {name for name, _ in traced.seen} - on_mps == set()


@pytest.mark.parametrize("heads", [1, 2, 4, 12, 16])
def test_the_heads_ranges_are_those_that_checkpoints_were_trained_with(heads):
    assert_array_equal(
        distance_penalty(1, 2, penalty_slopes(heads), DEVICE)[:, 0, 0], -torch.logspace(0.3, -0.5, heads)
    )


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize(("level", "blocks"), [("block_level", 1), ("block_level", 2), ("leaf_level", None)])
def test_group_offloading_brings_every_weight_to_the_device_and_back(kind, level, blocks, pair):
    pipe = make_pipe(kind).to(torch.float32)
    deeper = type(pipe.transformer).from_config(pipe.transformer.config, decoder_depth=3)
    pipe.transformer = deeper.eval().to(torch.float32)
    expected = fill(pipe, *pair)
    with TwoMemories() as machine:
        pipe.enable_group_offload(DEVICE, HOST, offload_type=level, num_blocks_per_group=blocks)
        assert all(map(machine.is_on_host, pipe.transformer.parameters()))
        assert difference(fill(pipe, *pair), expected) < 0.01
        assert all(map(machine.is_on_host, pipe.transformer.parameters()))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flash", "flash_varlen", "_flash_3_hub", "_native_flash", "sage", "SAGE_VARLEN"])
def test_a_backend_without_a_bias_is_refused_when_it_is_set(name, pair):
    pipe = make_pipe("guided")
    expected = fill(pipe, *pair)
    with pytest.raises(ValueError, match=f"'{name.lower()}' takes no bias"):
        pipe.transformer.set_attention_backend(name)
    assert_array_equal(fill(pipe, *pair), expected)


@pytest.mark.slow
def test_flash_attention_that_was_chosen_for_the_whole_process_does_no_harm(pair):
    pipe = make_pipe("guided").to(torch.float32)
    expected = fill(pipe, *pair)
    with attention_backend("_native_flash"):
        assert_array_equal(fill(pipe, *pair), expected)


def test_a_model_without_a_bias_runs_on_flash_attention(pair):
    pipe = make_pipe("unguided").to(torch.float32)
    expected = fill(pipe, *pair)
    pipe.transformer.set_attention_backend("_native_flash")
    assert difference(fill(pipe, *pair), expected) < 0.01
