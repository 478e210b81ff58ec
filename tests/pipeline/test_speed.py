"""The fast paths give what the plain ones give, and skip the work that they claim to skip."""

import threading

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_array_equal
from torch._dynamo.testing import CompileCounterWithBackend

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffTransformer2DModel
from incondiff_diffusers.data.rendering import render_scene
from incondiff_diffusers.geometry import alignment
from incondiff_diffusers.model.attention import _rotate, attend_by_products, rotary_positions
from incondiff_diffusers.pipeline import acceleration, image_processor
from incondiff_diffusers.pipeline.acceleration import FrozenLinear

from helpers.pipelines import KINDS, difference, fill, make_pipe, seeded

CPU = torch.device("cpu")
LONG = {"num_inference_steps": 10, "jump_length": 5, "jump_n_sample": 3}


@pytest.fixture
def native(monkeypatch):
    """A processor with bfloat16. On another it is emulated."""
    monkeypatch.setattr(acceleration, "has_bfloat16", lambda device: True)


def computes_in(pipe, pair):
    seen = set()
    with pipe.transformer.decoder_embed.register_forward_hook(lambda *call: seen.add(call[2].dtype)):
        pipe(*pair[:2])
    return seen.pop()


@pytest.mark.slow
def test_bfloat16_only_where_it_is_native(pair, monkeypatch):
    pipe, pictures = make_pipe("guided"), []
    for is_native, dtype in ((True, torch.bfloat16), (False, torch.float32)):
        monkeypatch.setattr(acceleration, "has_bfloat16", lambda device, is_native=is_native: is_native)
        assert computes_in(pipe, pair) == dtype
        pictures.append(fill(pipe, *pair)[pair[1]])
    assert difference(*pictures) < 0.5


@pytest.mark.slow
def test_a_named_dtype_is_honoured_and_the_weights_are_left_alone(pair, native, tmp_path):
    pipe, load = make_pipe("unguided"), InConDiffInpaintPipeline.from_pretrained
    before = {name: weight.clone() for name, weight in pipe.transformer.state_dict().items()}
    pipe(*pair, **LONG)
    pipe.save_pretrained(tmp_path)
    torch.testing.assert_close(load(tmp_path).transformer.state_dict(), before, atol=0, rtol=0)
    for loaded, dtype in [
        (load(tmp_path).to("cpu"), torch.bfloat16),
        (InConDiffInpaintPipeline.from_pipe(pipe), torch.bfloat16),
        (load(tmp_path, dtype=torch.float32).to("cpu"), torch.float32),
        (load(tmp_path).to("cpu", torch.float32), torch.float32),
        (InConDiffInpaintPipeline.from_pipe(load(tmp_path).to(dtype=torch.float32)), torch.float32),
        (load(tmp_path, dtype=torch.float16), torch.float16),
    ]:
        assert computes_in(loaded, pair) == dtype
    with torch.autocast("cpu", torch.float16):
        assert computes_in(pipe, pair) == torch.float16


def test_attention_by_products_is_attention():
    query, key, value = (torch.randn(2, count, 3, 8, generator=seeded(count)) for count in (1100, 70, 70))
    expected = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in (query, key, -value.flip(1))))
    torch.testing.assert_close(attend_by_products(query, key, -value.flip(1)), expected.transpose(1, 2))
    penalty = torch.randn(1, 3, 1100, 70, generator=seeded())
    expected = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in (query, key, value)), penalty)
    torch.testing.assert_close(attend_by_products(query, key, value, penalty), expected.transpose(1, 2))


def test_rotation_multiplies_by_the_unit_of_each_angle():
    x = torch.randn(1, 6, 2, 8, generator=seeded())
    turn = torch.polar(torch.ones(4), torch.tensor([1, 0.1, 2, 0.2]))  # Row 1 and column 2, at base 100.
    turned = _rotate(x, rotary_positions(2, 3, 8, 100.0, CPU))
    torch.testing.assert_close(torch.complex(*turned[0, 5].chunk(2, -1)), torch.complex(*x[0, 5].chunk(2, -1)) * turn)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("autocast", "levels"), [(False, 0.01), (True, 1)])
def test_the_frozen_copy_of_a_long_call_gives_the_same_picture(kind, autocast, levels, pair, monkeypatch):
    peft, pipe, copies, freeze = pytest.importorskip("peft"), make_pipe(kind), [], acceleration.freeze
    pipe.transformer.add_adapter(peft.LoraConfig(r=2, target_modules=["attn2.to_q", "to_v"], init_lora_weights=False))
    pipe.autocast, options = autocast, LONG | {"cross_attention_kwargs": {"scale": 3.0}}
    monkeypatch.setattr(acceleration, "freeze", lambda *arguments: copies.append(freeze(*arguments)) or copies[-1])
    expected = fill(pipe, *pair, **options, callback_on_step_end=lambda *_: None)
    assert not copies
    assert difference(fill(pipe, *pair, **options)[pair[1]], expected[pair[1]]) < levels
    assert len(copies) == 1 and isinstance(copies[0].encoder[0].ff.net[0], FrozenLinear)


def test_only_a_long_loop_of_an_untouched_model_runs_on_a_copy():
    pipe = make_pipe("unguided")

    def is_copied(model=pipe.transformer, calls=50, has_callback=False):
        pipe.scheduler.set_timesteps(calls)
        start = acceleration.fastest_start(model, pipe.scheduler, 0, CPU, has_callback)
        return start.args[0] is not model

    assert is_copied()
    assert not is_copied(calls=2)
    assert not is_copied(has_callback=True)
    assert not is_copied(torch.compile(pipe.transformer, backend="eager"))
    pipe.enable_group_offload(CPU, offload_type="leaf_level")
    assert not is_copied()


@pytest.mark.slow
@pytest.mark.parametrize(("autocast", "levels"), [(False, 0.01), (True, 1)])
def test_the_blocks_of_the_papers_kind_compile_once_and_keep_the_picture(autocast, levels, pair, native):
    torch.compiler.reset()
    pipe = make_pipe("unguided")
    pipe.autocast = autocast
    hole = pair[1]
    expected = fill(pipe, *pair, **LONG)
    compiler = CompileCounterWithBackend("aot_eager")
    pipe.transformer.compile_repeated_blocks(fullgraph=True, dynamic=False, backend=compiler)

    fill(pipe, *pair, num_inference_steps=1)
    compiled_by_one_step = compiler.frame_count
    assert compiled_by_one_step > 0
    assert difference(fill(pipe, *pair, **LONG)[hole], expected[hole]) < levels
    assert compiler.frame_count == compiled_by_one_step


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or function(*given, **named))
    return calls


def test_the_views_are_encoded_once_for_all_steps_and_fills(pair, monkeypatch):
    pipe = make_pipe("unguided")
    calls = counted(monkeypatch, InConDiffTransformer2DModel, "_encode_conditions")
    pipe(*pair, num_images_per_prompt=3)
    assert len(calls) == 1


@pytest.mark.slow
def test_no_pair_of_views_is_matched_twice(textures, monkeypatch):
    scene = {"kind": "room", "motion": "sideways", "baseline": 0.05, "transients": False}
    photo, *views = (v.image for v in render_scene(np.random.default_rng(1), textures, [(120, 160)] * 4, **scene))
    calls = [counted(monkeypatch, alignment, name) for name in ("match_keypoints", "densify")]
    assert make_pipe("guided")(photo, np.eye(120, 160), views).context_used == [[True] * 3]
    assert len(calls[0]) == 3 + 3
    assert all(len({frozenset(map(id, call[:2])) for call in own}) == len(own) for own in calls)


@pytest.mark.slow
def test_threads_change_no_pixel_and_leave_the_matcher_in_the_callers(textures, monkeypatch):
    scene = {"kind": "room", "motion": "sideways", "baseline": 0.05, "transients": False}
    photo, *views = (v.image for v in render_scene(np.random.default_rng(1), textures, [(120, 160)] * 4, **scene))
    hole, pipe, pictures, callers = np.zeros((120, 160), bool), make_pipe("guided"), [], set()
    hole[40:80, 60:100] = True

    def matcher(image, view):
        callers.add(threading.current_thread())
        return np.zeros((2, 0, 2))

    for threads in (1, 4):
        monkeypatch.setattr(cv2, "getNumThreads", lambda threads=threads: threads)
        pictures.append(fill(pipe, photo, hole, views, matcher=matcher))
    assert_array_equal(*pictures)
    assert callers == {threading.current_thread()}


def test_a_batch_is_decoded_again_only_beyond_its_memory(pair, monkeypatch):
    pipe, photos, calls = (
        make_pipe("unguided"),
        [pair[0], 255 - pair[0]] * 2,
        counted(monkeypatch, image_processor, "read_photo"),
    )
    expected = pipe(photos, pair[1], generator=seeded()).images
    assert len(calls) == 4
    monkeypatch.setattr(image_processor, "_MAX_HELD_BYTES", 2 * (pair[0].nbytes + pair[1].nbytes))
    assert_array_equal(pipe(photos, pair[1], generator=seeded()).images, expected)
    assert len(calls) == 4 + 6
