"""What code written for diffusers' own pipelines expects: interrupts, callbacks, precision, saving and blocks."""

import runpy
import shutil
import threading

import diffusers
import numpy as np
import pytest
import torch
from diffusers.modular_pipelines import ModularPipeline
from numpy.testing import assert_array_equal

from incondiff_diffusers import InConDiffInpaintBlocks, InConDiffInpaintPipeline, InputError
from incondiff_diffusers.pipeline import acceleration

from helpers import ROOT, others
from helpers.figures import shot
from helpers.pipelines import fill, make_pipe, seeded, visited

PHOTO, VIEW = shot(60, [150]), shot(70)
HOLE = np.pad(np.ones((60, 80), bool), ((50, 50), (60, 80)))
SMALL = PHOTO[:16, :16], np.eye(16)


@pytest.mark.slow
@pytest.mark.parametrize("callback", [None, lambda *_: None])
@pytest.mark.parametrize("stage", ["reading", "alignment"])
def test_an_interrupt_before_the_first_step_stops_the_call(stage, callback, monkeypatch):
    pipe, steps = make_pipe("guided"), []
    pipe.transformer.register_forward_hook(lambda *_: steps.append(1))

    def press():
        button = threading.Thread(target=setattr, args=(pipe, "_interrupt", True))
        button.start()
        button.join()

    def matcher(*_):
        press()
        return np.zeros((2, 0, 2))

    with monkeypatch.context() as patch:
        if stage == "reading":
            sizes = pipe.prepare_sizes
            patch.setattr(pipe, "prepare_sizes", lambda *given: (press(), sizes(*given))[1])
        options = {"callback_on_step_end": callback, "matcher": matcher if stage == "alignment" else None}
        result = fill(pipe, PHOTO, HOLE, VIEW, **options, inpainter=lambda *_: pytest.fail("it was called"))
    assert not steps and pipe.interrupt
    assert_array_equal(result[~HOLE], PHOTO[~HOLE])
    assert len(visited(pipe, *SMALL)) == 2


@pytest.mark.filterwarnings("ignore:Ignoring")
def test_a_ported_callback_reads_and_sets_the_text_guidance():
    pipe, seen = make_pipe("unguided"), []

    def cut_off(own, step, timestep, tensors):
        seen.append((own.guidance_scale, own.clip_skip, own.cross_attention_kwargs, own.do_classifier_free_guidance))
        own._guidance_scale = 0.0
        return tensors

    ported = fill(pipe, *SMALL, guidance_scale=7.5, clip_skip=2, callback_on_step_end=cut_off)
    assert seen == [(7.5, 2, None, False), (0.0, 2, None, False)]
    assert_array_equal(ported, fill(pipe, *SMALL))
    assert pipe.guidance_scale == 1


def test_pickles_are_refused_before_anything_is_written(tiny_pipe, tmp_path):
    with pytest.raises(InputError, match="safe_serialization"):
        tiny_pipe.save_pretrained(tmp_path / "pipe", safe_serialization=False)
    for owner in (tiny_pipe.transformer, modular()):
        with pytest.raises(ValueError, match="safe_serialization"):
            owner.save_pretrained(tmp_path / "other", safe_serialization=False)
    assert not list(tmp_path.iterdir())


def test_lora_state_dict_gives_what_loads_again(tmp_path):
    peft, tuned, pipe = pytest.importorskip("peft"), make_pipe("unguided"), make_pipe("unguided")
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=["to_v"], init_lora_weights=False)
    tuned.transformer.add_adapter(config)
    layers = peft.get_peft_model_state_dict(tuned.transformer)
    pipe.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())
    state, metadata = InConDiffInpaintPipeline.lora_state_dict(tmp_path, return_lora_metadata=True)
    torch.testing.assert_close(state, {f"transformer.{name}": own for name, own in layers.items()})
    assert metadata["transformer.r"] == 2
    pipe.load_lora_weights(pipe.lora_state_dict(tmp_path))
    assert_array_equal(fill(pipe, *SMALL), fill(tuned, *SMALL))


def modular(source=None, **options):
    pipe = InConDiffInpaintBlocks().init_pipeline(source)
    pipe.load_components(**options)
    return pipe


def run_blocks(pipe, **options):
    return pipe(image=PHOTO, mask_image=HOLE, generator=seeded(), **options)


@pytest.mark.parametrize("dtype", [None, torch.float32])
@pytest.mark.parametrize("way", ["DiffusionPipeline", "load_components", "blocks to"])
def test_float32_is_honoured_however_the_model_is_loaded(way, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(acceleration, "has_bfloat16", lambda device: True)
    make_pipe("unguided").save_pretrained(tmp_path)
    named, seen = {"dtype": dtype} if dtype else {}, set()
    if way == "DiffusionPipeline":
        pipe = diffusers.DiffusionPipeline.from_pretrained(tmp_path, trust_remote_code=True, **named)
        model = pipe.transformer
    else:
        pipe = modular(tmp_path, **named) if way == "load_components" else modular(tmp_path).to("cpu", **named)
        model = pipe.incondiff_transformer
    model.decoder_embed.register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    pipe(image=SMALL[0], mask_image=SMALL[1])
    assert seen == {dtype or torch.bfloat16}


@pytest.mark.slow
def test_a_saved_modular_pipeline_loads_again_anywhere(tmp_path):
    plain = make_pipe("guided", num_inference_steps=3, jump_n_sample=2)
    plain.save_pretrained(tmp_path / "plain")
    modular(tmp_path / "plain").save_pretrained(tmp_path / "first")
    modular(tmp_path / "first").save_pretrained(tmp_path / "second")
    moved = (tmp_path / "second").rename(tmp_path / "moved")
    for name in ("plain", "first"):
        shutil.rmtree(tmp_path / name)
    generic = ModularPipeline.from_pretrained(moved, trust_remote_code=True)
    generic.load_components()
    (moved / "incondiff_blocks.py").write_text("raise SystemExit(1)")  # Our own class does not run it.
    for pipe in (generic, modular(moved)):
        assert_array_equal(run_blocks(pipe).get("images")[0], fill(plain, PHOTO, HOLE))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """What examples/modular_blocks.py leaves, run with a tiny SDXL."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("example"))
        others.sdxl().save_pretrained("sdxl")
        patch.setattr("sys.argv", ["modular_blocks.py", str(folder / "sdxl"), "48"])
        return runpy.run_path(str(ROOT / "examples/modular_blocks.py"))


@pytest.mark.slow
def test_the_example_chains_the_blocks_before_those_of_sdxl(example):
    state = example["state"]
    assert state.get("latents") is not None and 0 < np.mean(state.get("mask_image")) / 255 < 0.02
    assert state.get("images")[0].size == (741, 500)


@pytest.mark.slow
def test_the_chained_blocks_run_at_full_strength_unless_told(example):
    assert len(example["state"].get("timesteps")) == 50
    state = run_blocks(example["pipe"], **example["options"], num_inference_steps=4, strength=0.5)
    assert len(state.get("timesteps")) == 2


@pytest.mark.slow
def test_the_chained_blocks_are_skipped_when_the_view_saw_everything(example, bundled):
    state = run_blocks(example["pipe"], **example["options"], context_image=VIEW)
    assert state.get("latents") is None
    assert_array_equal(state.get("images")[0], fill(bundled, PHOTO, HOLE, VIEW))


@pytest.mark.slow
def test_a_saved_chain_loads_again(example, tmp_path):
    example["pipe"].save_pretrained(str(tmp_path))
    again = example["blocks"].init_pipeline(str(tmp_path))
    again.load_components()
    options = example["options"] | {"num_inference_steps": 2}
    assert_array_equal(*(run_blocks(pipe, **options).get("images")[0] for pipe in (again, example["pipe"])))
