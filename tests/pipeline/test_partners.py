"""Another inpainter for what no view saw, Modular Diffusers, and what ported code expects of a pipeline."""

import copy
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from diffusers import callbacks
from numpy.testing import assert_array_equal
from PIL import Image
from torch.overrides import TorchFunctionMode

from incondiff_diffusers import (
    IgnoredArgumentWarning,
    InConDiffInpaintBlocks,
    InConDiffInpaintPipeline,
    InConDiffScheduler,
    InpainterWarning,
    InputError,
)
from incondiff_diffusers.cli import main

from helpers import ROOT, others
from helpers.figures import shot
from helpers.pipelines import difference, fill, make_pipe, seeded, visited

PHOTO, VIEW = shot(60, [150]), shot(70)
HOLE = np.pad(np.ones((60, 80), bool), ((50, 50), (60, 80)))
BLOCKED = np.pad(np.ones((80, 60), bool), ((40, 40), (95, 65)))  # The view cannot see the hole's right part.
UNSEEN, SEEN = np.s_[55:105, 112:136], np.s_[55:105, 62:96]
HALF = {"context_image": VIEW, "context_mask": BLOCKED}


@pytest.mark.slow
def test_a_function_gets_what_was_seen_and_paints_only_the_rest(bundled):
    given = []

    def paint(image, mask):
        given.append((np.asarray(image), np.asarray(mask)))
        made = np.where(np.asarray(mask)[..., None], (200, 60, 60), np.asarray(image, int))
        return Image.fromarray((made - 20).clip(0).astype(np.uint8))  # Too dark all over, as autoencoders are off.

    plain, both = (fill(bundled, PHOTO, HOLE, **HALF, inpainter=other) for other in (None, paint))
    ((image, mask),) = given
    assert (
        image.shape == (512, 512, 3)
        and set(np.unique(mask)) == {0, 255}
        and not (image[..., 1] > image[..., ::2].max(2).astype(int) + 50).any()
    )
    assert_array_equal(both[SEEN], plain[SEEN])
    assert_array_equal(both[~HOLE], PHOTO[~HOLE])
    assert np.abs(both[UNSEEN].mean((0, 1)) - (200, 60, 60)).max() < 6

    fill(bundled, np.where(HOLE[..., None], np.uint8(7), PHOTO), HOLE, **HALF, inpainter=paint)
    assert_array_equal(given[1][0], image)


@pytest.mark.slow
def test_with_nothing_unseen_it_is_not_called(bundled):
    filled = fill(bundled, PHOTO, HOLE, VIEW, inpainter=lambda *_: pytest.fail("it was called"))
    assert_array_equal(filled, fill(bundled, PHOTO, HOLE, VIEW))


def test_its_fill_gets_the_photos_grain(tiny_pipe):
    photo = np.random.default_rng(0).normal(120, 6, (160, 220, 3)).astype(np.uint8)
    filled = fill(tiny_pipe, photo, HOLE, inpainter=lambda image, mask: Image.new("RGB", image.size, (120,) * 3))
    assert 0.8 < filled[UNSEEN].std() / 6 < 1.25


@pytest.mark.slow
@pytest.mark.filterwarnings("error::incondiff_diffusers.IgnoredArgumentWarning")
@pytest.mark.parametrize("build", [others.stable_diffusion, others.sdxl, others.flux_fill])
def test_a_diffusers_inpainter_follows_the_text_and_the_seed(tiny_pipe, build):
    other = {"inpainter": build(), "inpainter_kwargs": {"num_inference_steps": 2}}
    cases = ("a wall", 3.0), ("a wall", 3.0), ("sky", 3.0), ("a wall", 9.0)
    first, again, *changed = (
        fill(tiny_pipe, PHOTO, HOLE, prompt=text, guidance_scale=scale, **other) for text, scale in cases
    )
    assert_array_equal(first, again)
    assert_array_equal(first[~HOLE], PHOTO[~HOLE])
    assert all(difference(first, picture) > 0 for picture in (*changed, fill(tiny_pipe, PHOTO, HOLE)))


class Recorder:
    """As much of a pipeline as the hand-over looks at."""

    components, default_sample_size, vae_scale_factor = (), 8, 8

    def __init__(self, withheld=False):
        self.calls, self.withheld = [], withheld

    def __call__(self, image, mask_image, prompt=None, generator=None):
        self.calls.append((image.size, prompt))
        return SimpleNamespace(images=[Image.new("RGB", image.size, "grey")], nsfw_content_detected=[self.withheld])


@pytest.mark.slow
def test_each_image_has_its_prompt_and_each_hole_a_window(tiny_pipe):
    photo, hole, other = np.tile(PHOTO, (4, 4, 1)), np.zeros((640, 880), bool), Recorder()
    hole[40:70, 40:70] = hole[560:600, 800:830] = True
    with pytest.warns(IgnoredArgumentWarning, match="`negative_prompt`: the `inpainter` does not take"):
        tiny_pipe([photo] * 2, hole, prompt=["a", "b"], negative_prompt="c", inpainter=other)
    assert other.calls == [((64, 64), ["a"])] * 2 + [((64, 64), ["b"])] * 2


@pytest.mark.slow
def test_a_withheld_result_is_not_pasted(tiny_pipe):
    with pytest.warns(InpainterWarning):
        assert_array_equal(fill(tiny_pipe, PHOTO, HOLE, inpainter=Recorder(True)), fill(tiny_pipe, PHOTO, HOLE))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inpainter": "some/model"}, "a loaded inpainting pipeline"),
        ({"strength": 0.5}, "what is under the mask"),
        ({"output_type": "latent"}, "finished picture"),
        ({"prompt": ["a", "b"]}, "2 entries for 1 images"),
        ({"inpainter": lambda image, mask: None}, "The result of `inpainter` is of type NoneType"),
        ({"inpainter": lambda image, mask: image.resize((768, 512))}, "is 768x512, but it was given 512x512"),
    ],
)
def test_bad_handovers(tiny_pipe, arguments, cause):
    with pytest.raises(InputError, match=cause):
        tiny_pipe(PHOTO, HOLE, **{"inpainter": Recorder()} | arguments)


@pytest.mark.slow
def test_the_command_and_the_example_take_a_saved_inpainter(tiny_pipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (other := others.stable_diffusion()).save_pretrained("sd")
    tiny_pipe.save_pretrained("tiny")
    for name, pixels in {"photo.png": PHOTO, "mask.png": HOLE}.items():
        Image.fromarray(pixels).save(name)
    line = "inpaint photo.png --mask mask.png --checkpoint tiny --inpainter sd --prompt wall -o out.png"
    assert main(line.split()) == 0
    assert_array_equal(Image.open("out.png"), fill(tiny_pipe, PHOTO, HOLE, inpainter=other, prompt="wall"))
    monkeypatch.setattr("sys.argv", ["hand_over.py", "sd"])
    assert runpy.run_path(str(ROOT / "examples/hand_over.py"))["result"].images[0].size == (741, 500)


@pytest.mark.slow
def test_the_blocks_equal_the_pipeline(tiny_pipe, tmp_path):
    tiny_pipe.register_to_config(num_inference_steps=3)
    tiny_pipe.save_pretrained(tmp_path)
    modular = InConDiffInpaintBlocks().init_pipeline(tmp_path)
    modular.load_components()
    state = modular(image=PHOTO, mask_image=HOLE, **HALF, generator=seeded())
    assert list(modular.blocks.sub_blocks) == ["align", "denoise", "paste"]
    assert_array_equal(state.get("images")[0], fill(tiny_pipe, PHOTO, HOLE, **HALF))
    assert np.asarray(state.get("mask_image"))[UNSEEN].all() and not np.asarray(state.get("mask_image"))[~HOLE].any()


@pytest.mark.parametrize("fused", ["never", "before", "after"])
def test_a_saved_lora_acts_also_with_fused_projections(tmp_path, fused):
    peft, tuned, pipe = pytest.importorskip("peft"), make_pipe("unguided"), make_pipe("unguided")
    config = peft.LoraConfig(r=2, lora_alpha=16, target_modules=["attn1.to_q", "attn1.to_v"], init_lora_weights=False)
    tuned.transformer.add_adapter(config)
    layers = peft.get_peft_model_state_dict(tuned.transformer)
    InConDiffInpaintPipeline.save_lora_weights(tmp_path, layers, transformer_lora_adapter_metadata=config.to_dict())
    plain = fill(pipe, PHOTO, HOLE)
    if fused == "before":
        pipe.transformer.fuse_qkv_projections()
    pipe.load_lora_weights(tmp_path)
    if fused == "after":
        pipe.transformer.fuse_qkv_projections()
    assert_array_equal(fill(pipe, PHOTO, HOLE), expected := fill(tuned, PHOTO, HOLE))
    assert difference(expected, plain) > 0.1


def test_a_mask_blurred_by_the_processor_is_filled(tiny_pipe):
    blurred = tiny_pipe.mask_processor.blur(Image.fromarray(HOLE).convert("L"), blur_factor=33)
    changed = (fill(tiny_pipe, PHOTO, blurred) != PHOTO).any(2)
    assert changed[HOLE].mean() > 0.95 and not changed[:15].any()
    assert tiny_pipe.image_processor.preprocess(Image.fromarray(PHOTO)).shape == (1, 3, 160, 220)


@pytest.mark.parametrize("name", ["SDCFGCutoff", "SDXLCFGCutoff", "SD3CFGCutoff", "IPAdapterScaleCutoff"])
def test_stock_callbacks_run(tiny_pipe, name):
    stock = callbacks.MultiPipelineCallbacks([getattr(callbacks, f"{name}Callback")(cutoff_step_ratio=0.5)])
    assert_array_equal(fill(tiny_pipe, PHOTO, HOLE, callback_on_step_end=stock), fill(tiny_pipe, PHOTO, HOLE))


def test_the_scheduler_has_what_training_scripts_read():
    ours = InConDiffScheduler()
    stock, (clean, noise) = (
        diffusers.DDPMScheduler.from_config(ours.config),
        torch.randn(2, 3, 3, 4, 4, generator=seeded()),
    )
    steps = torch.tensor([100, 500, 900])
    torch.testing.assert_close(ours.betas, stock.betas)
    torch.testing.assert_close(
        ours.get_velocity(clean, noise, steps), stock.get_velocity(clean, noise, steps), atol=1e-4, rtol=0
    )


STOCK = [name for name in dir(diffusers.schedulers) if name.endswith("Scheduler")]


@pytest.mark.slow
@pytest.mark.parametrize("name", InConDiffScheduler._compatibles)
def test_a_supported_scheduler_gives_a_comparable_fill(bundled, name):
    pipe = copy.copy(bundled)
    pipe.scheduler = getattr(diffusers, name).from_config(bundled.scheduler.config)
    stock, ours = (difference(fill(own, PHOTO, HOLE, **HALF)[HOLE], shot(60)[HOLE]) for own in (pipe, bundled))
    assert stock < 1.15 * ours


@pytest.mark.slow
def test_every_other_stock_scheduler_is_refused_by_name(tiny_pipe):
    config, refused = tiny_pipe.scheduler.config, []
    for name in sorted(set(STOCK) - set(InConDiffScheduler._compatibles)):
        try:
            tiny_pipe.scheduler = getattr(diffusers, name).from_config(config)
        except (ImportError, TypeError, ValueError, AttributeError):  # It cannot even be built.
            continue
        with pytest.raises(InputError, match=f"{name} cannot sample"):
            tiny_pipe(PHOTO, HOLE)
        refused.append(name)
    assert {"PNDMScheduler", "EulerAncestralDiscreteScheduler", "KDPM2DiscreteScheduler"} < set(refused)
    for scheduler, cause in (
        (diffusers.DPMSolverMultistepScheduler.from_config(config, use_karras_sigmas=True), "use_karras_sigmas"),
        (diffusers.RePaintScheduler(), "RePaintScheduler cannot sample"),
        (diffusers.DDIMScheduler(), "set up for another model"),
    ):
        tiny_pipe.scheduler = scheduler
        with pytest.raises(InputError, match=cause):
            tiny_pipe(PHOTO, HOLE)


@pytest.mark.parametrize("timestep", [3, torch.tensor([500]), torch.tensor([999.0])])
def test_a_timestep_is_not_taken_for_a_log_snr(tiny_pipe, timestep):
    with pytest.raises(ValueError, match="looks like a timestep"):
        tiny_pipe.transformer(torch.zeros(1, 3, 16, 16), timestep, (None, None, None))


def test_threads_that_share_a_pipeline_each_get_their_own_call(monkeypatch):
    pipe, together = make_pipe("unguided"), threading.Barrier(3, timeout=60)
    sizes = pipe.prepare_sizes
    monkeypatch.setattr(pipe, "prepare_sizes", lambda *given: (together.wait(), sizes(*given))[1])

    def call(steps):
        seen = []

        def note(own, step, timestep, tensors):
            seen.append(own.num_timesteps)
            own._interrupt = steps == 9
            if not step:
                together.wait()

        pipe(PHOTO[:16, :16], np.eye(16), num_inference_steps=steps, callback_on_step_end=note)
        return seen

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(call, (2, 5, 9))) == [[2] * 2, [5] * 5, [9]]


def test_another_thread_can_stop_a_call():
    pipe, steps = make_pipe("unguided"), []

    def stop(*_):
        steps.append(button := threading.Thread(target=setattr, args=(pipe, "_interrupt", True)))
        button.start()
        button.join()

    pipe(PHOTO[:16, :16], np.eye(16), num_inference_steps=5, callback_on_step_end=stop)
    assert len(steps) == 1 and len(visited(pipe, PHOTO[:16, :16], np.eye(16))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["guided", "unguided", "convolutional"])
def test_no_float64_is_moved_to_a_device(kind):
    """MPS refuses it."""
    moved = set()

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function is torch.Tensor.to and not all(isinstance(own, torch.dtype) for own in arguments[1:]):
                moved.add(arguments[0].dtype)
            result = function(*arguments, **options or {})
            if (options or {}).get("device") is not None and torch.is_tensor(result):
                moved.add(result.dtype)
            return result

    pipe = make_pipe(kind)
    with Watch():
        pipe(PHOTO, HOLE, VIEW, strength=0.9, num_inference_steps=4, jump_length=1, jump_n_sample=2)
    assert torch.float32 in moved and torch.float64 not in moved
