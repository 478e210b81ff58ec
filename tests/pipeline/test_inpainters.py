"""The inpainters that people have: how they load, and at which size and strength they run."""

from argparse import Namespace
from unittest.mock import Mock

import diffusers
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import InpainterWarning, InputError
from incondiff_diffusers.cli.model import load_handover
from incondiff_diffusers.pipeline.inpainter import Inpainter, dtype_for

from helpers import others
from helpers.figures import shot
from helpers.hub import Hub
from helpers.pipelines import difference, fill

PHOTO, HOLE = shot(60, [150]), np.pad(np.ones((60, 80), bool), ((50, 50), (60, 80)))


def from_the_command_line(source):
    return load_handover(Namespace(inpainter=str(source), prompt=None, device="cpu"))["inpainter"]


@pytest.fixture
def sd15(tmp_path):
    """As Stable Diffusion 1.5 inpainting is published: pickles, and safetensors of the `fp16` variant alone."""
    half = others.stable_diffusion().to(dtype=torch.float16, silence_dtype_warnings=True)
    half.save_pretrained(tmp_path / "sd", variant="fp16")
    for file in list(tmp_path.rglob("*.fp16.safetensors")):
        name = file.name.replace(".fp16.safetensors", ".bin")
        file.with_name("pytorch_model.bin" if name == "model.bin" else name).write_bytes(b"a pickle")
    return tmp_path / "sd"


@pytest.mark.slow
def test_a_model_with_only_the_fp16_variant_loads_from_a_folder(sd15, tiny_pipe):
    other = from_the_command_line(sd15)
    assert {part.dtype for part in (other.unet, other.vae, other.text_encoder)} == {torch.float32}
    filled = fill(tiny_pipe, PHOTO, HOLE, inpainter=other, inpainter_kwargs={"num_inference_steps": 2})
    assert difference(filled, fill(tiny_pipe, PHOTO, HOLE)) > 0
    next((sd15 / "unet").glob("*.safetensors")).unlink()
    with pytest.raises(InputError, match=r"cannot be loaded.*safetensors"):
        from_the_command_line(sd15)


@pytest.mark.slow
def test_a_model_with_only_the_fp16_variant_loads_by_id_and_then_offline(sd15, tmp_path):
    code = """
from incondiff_diffusers.pipeline.inpainter import load_inpainter
print(load_inpainter("me/sd", "--inpainter", use_safetensors=True).dtype)
"""
    with Hub(tmp_path) as hub:
        hub.commit("me/sd", sd15)
        assert hub.python(code) == hub.python(code, HF_HUB_OFFLINE="1") == "torch.float32\n"
    assert not [name for _, name in hub.downloads if name.endswith(".bin")]


@pytest.mark.parametrize(
    ("device", "generation", "dtype"),
    [("cpu", 0, torch.float32), ("mps", 0, torch.float16), ("cuda", 7, torch.float16), ("cuda", 8, torch.bfloat16)],
)
def test_the_dtype_is_one_that_the_device_has(device, generation, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 5))
    monkeypatch.setattr(torch.version, "hip", None)
    assert dtype_for(torch.device(device)) == dtype


@pytest.mark.parametrize(("given", "steps"), [({}, 10), ({"strength": 0.5}, 5)])
def test_an_inpainter_runs_at_full_strength_unless_told(tiny_pipe, given, steps):
    """Like those of SD3 and Qwen, this pipeline's own default is 0.6."""
    parts = others.flux_fill().components
    sizes = {"in_channels": 8, "out_channels": 8}
    parts["transformer"] = diffusers.FluxTransformer2DModel.from_config(parts["transformer"].config, **sizes)
    other = diffusers.FluxInpaintPipeline(**parts)
    other.default_sample_size = 24
    other.set_progress_bar_config(disable=True)
    tiny_pipe(PHOTO, HOLE, inpainter=other, inpainter_kwargs={"num_inference_steps": 10} | given)
    assert other.num_timesteps == steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "strength"),
    [
        ({"num_inference_steps": 2}, 0.9999),
        ({"num_inference_steps": 2, "strength": 1.0}, 1.0),
        ({"num_inference_steps": 1}, 1.0),
    ],
)
def test_sdxl_keeps_its_own_strength(given, strength):
    other = others.sdxl()
    other.get_timesteps = Mock(wraps=other.get_timesteps)
    Inpainter(other).fill(given, None, PHOTO, HOLE)
    assert other.get_timesteps.call_args.args[1] == strength


def black_hole(image, mask):
    return np.where(np.asarray(mask)[..., None], np.uint8(0), np.asarray(image))


FAILURES = {
    "black": lambda image, mask: Image.new("RGB", image.size),
    "black at another size": lambda image, mask: Image.new("RGB", (64, 64)),
    "black in the hole": black_hole,
    "NaN in the hole": lambda image, mask: np.where(np.asarray(mask)[..., None], np.nan, np.asarray(image) / 255),
    "NaN in a tensor": lambda image, mask: torch.full((3, *image.size), torch.nan, dtype=torch.bfloat16),
    "infinity": lambda image, mask: np.full((*image.size, 3), np.inf, np.float16),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("exposure", [1, 0.15])
def test_our_fill_stays_where_an_inpainter_fails(failure, exposure):
    photo = (exposure * PHOTO).astype(np.uint8)
    with pytest.warns(InpainterWarning, match=r"returned (black|NaN).*keeps the plain fill"):
        assert_array_equal(Inpainter(FAILURES[failure]).fill({}, None, photo, HOLE), photo)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_our_fill_stays_where_a_pipeline_overflows(tiny_pipe):
    other = others.stable_diffusion()
    other.vae.decoder.conv_in.bias.data.fill_(torch.inf)
    with pytest.warns(InpainterWarning, match="returned black"):
        filled = fill(tiny_pipe, PHOTO, HOLE, inpainter=other, inpainter_kwargs={"num_inference_steps": 2})
    assert_array_equal(filled, fill(tiny_pipe, PHOTO, HOLE))


def test_black_is_the_right_fill_in_a_night_sky():
    night = np.random.default_rng(0).integers(0, 4, PHOTO.shape, np.uint8)
    night[130:] = PHOTO[130:]  # A lit street.
    night[70:90, 90:110] = 90  # A flaw in our own fill.
    assert Inpainter(black_hole).fill({}, None, night, HOLE)[70:90, 90:110].mean() < 4


@pytest.mark.slow
def test_kandinsky_loads_with_its_prior_and_runs_at_its_own_size(tiny_pipe, tmp_path):
    for name, part in zip(("prior", "decoder"), others.kandinsky(), strict=True):
        part.save_pretrained(tmp_path / name)
    with pytest.raises(InputError, match=r"(?s)cannot be loaded.*KandinskyV22Inpaint.*prior"):
        from_the_command_line(tmp_path / "decoder")

    (tmp_path / "decoder/README.md").write_text(f"---\nprior:\n- {tmp_path / 'prior'}\n---\n")
    other, seen = from_the_command_line(tmp_path / "decoder"), []
    other.movq.encoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].shape[2:]))
    steps = {"num_inference_steps": 2, "prior_num_inference_steps": 2}
    filled = fill(tiny_pipe, PHOTO, HOLE, inpainter=other, prompt="a wall", inpainter_kwargs=steps)
    assert seen == [(512, 512)] and difference(filled, fill(tiny_pipe, PHOTO, HOLE)) > 0
    assert_array_equal(filled[~HOLE], PHOTO[~HOLE])


def test_a_decoder_without_its_prior_is_refused_by_name(tiny_pipe):
    with pytest.raises(InputError, match="KandinskyV22InpaintPipeline, which also needs `image_embeds`"):
        tiny_pipe(PHOTO, HOLE, inpainter=others.kandinsky()[1])
