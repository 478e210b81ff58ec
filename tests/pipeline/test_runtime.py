"""Saving and loading, and diffusers' ways to make a pipeline smaller, faster or different."""

import json

import accelerate
import pytest
import torch
from diffusers import DDIMScheduler
from numpy.testing import assert_array_equal
from safetensors.torch import load_file, save_file

from incondiff_diffusers import InConDiffInpaintPipeline, InputError, bundled_checkpoint
from incondiff_diffusers.pipeline import acceleration

from helpers.pipelines import KINDS, difference, fill, make_pipe

WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"
CPU = torch.device("cpu")


@pytest.fixture(params=KINDS)
def pipe(request):
    return make_pipe(request.param)


@pytest.fixture
def folder(tmp_path):
    make_pipe("guided").save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def no_unpickling(monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("weights were unpickled"))


def load(folder, **options):
    pipe = InConDiffInpaintPipeline.from_pretrained(folder, **options)
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "options"), [("guided", {}), ("unguided", {"max_shard_size": "100KB"})])
def test_save_then_load_gives_the_same_picture(kind, options, pair, tmp_path):
    pipe = make_pipe(kind, num_inference_steps=4, jump_length=2, jump_n_sample=2)
    pipe.save_pretrained(tmp_path, **options)
    assert_array_equal(fill(load(tmp_path), *pair), fill(pipe, *pair))


def test_a_swapped_scheduler_is_saved(pair, tmp_path):
    pipe = make_pipe("unguided")
    pipe.scheduler = DDIMScheduler.from_config(pipe.scheduler.config)
    pipe.save_pretrained(tmp_path)
    assert_array_equal(fill(load(tmp_path), *pair), fill(pipe, *pair))


def test_from_pipe_keeps_the_defaults(pair):
    pipe = make_pipe("unguided", num_inference_steps=3)
    assert_array_equal(fill(InConDiffInpaintPipeline.from_pipe(pipe), *pair), fill(pipe, *pair))


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


def edit_json(name, **changes):
    return lambda folder: (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


def edit_weights(change):
    def edit(folder):
        weights = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
        change(weights)
        save_file(weights, folder / WEIGHTS)

    return edit


def pickle_weights(folder):
    torch.save(load_file(folder / WEIGHTS), (folder / WEIGHTS).with_suffix(".bin"))
    (folder / WEIGHTS).unlink()


def pickle_a_shard(folder):
    pickle_weights(folder)
    index = {"metadata": {}, "weight_map": {"patch_embed.bias": "diffusion_pytorch_model.bin"}}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate(WEIGHTS), "safetensors is truncated or damaged"),
        (truncate("model_index.json"), "model_index.json is damaged"),
        (truncate("scheduler/scheduler_config.json"), "scheduler_config.json is damaged"),
        (lambda folder: (folder / "transformer/config.json").unlink(), "has no transformer/config.json"),
        (edit_json("model_index.json", _class_name="StableDiffusionPipeline"), "holds a StableDiffusionPipeline"),
        (edit_json("transformer/config.json", decoder_width=64), "do not fit"),
        (edit_weights(lambda weights: weights.pop("patch_embed.bias")), "such as patch_embed.bias"),
        (edit_weights(lambda weights: weights["patch_embed.bias"].fill_(torch.nan)), "NaN.* in patch_embed.bias"),
        (pickle_weights, "pickled weights .* are never read"),
        (pickle_a_shard, "pickled weights .* are never read"),
    ],
)
def test_a_damaged_checkpoint_is_refused(folder, no_unpickling, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause) as error:
        load(folder, use_safetensors=False)
    assert str(folder) in str(error.value) and "\n" not in str(error.value)


def test_a_wrong_path_is_refused(folder):
    for path in (folder / "absent", str(folder / "absent"), folder / WEIGHTS, folder / "transformer"):
        with pytest.raises(InputError, match=r"^checkpoint"):
            load(path)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_nearly_the_same_picture(pipe, pair, dtype):
    expected, hole = fill(pipe, *pair), pair[1]
    assert difference(fill(pipe.to(dtype=dtype), *pair)[hole], expected[hole]) < 2


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_of_the_bundled_weights(pair, dtype):
    full, half = (fill(load(bundled_checkpoint(), dtype=own), *pair)[pair[1]] for own in (torch.float32, dtype))
    assert difference(half, full) < 2


def test_nan_is_an_error_and_not_a_black_hole(pipe, pair):
    pipe.transformer.patch_embed.bias.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="NaN"):
        pipe(*pair[:2])


def sequential_offload(pipe):
    """What `enable_sequential_cpu_offload` does. That names the device "cpu:0", which accelerate cannot offload to."""
    accelerate.cpu_offload(pipe.transformer, CPU)
    assert pipe.transformer.patch_embed.weight.is_meta


SPEED_UPS = {
    "attention backend": lambda pipe: pipe.transformer.set_attention_backend("_native_math"),
    "attention slicing": lambda pipe: pipe.enable_attention_slicing(),
    "fused projections": lambda pipe: pipe.transformer.fuse_qkv_projections(),
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(device="cpu"),
    "sequential offload": sequential_offload,
    "leaf offload": lambda pipe: pipe.enable_group_offload(CPU, offload_type="leaf_level"),
    "block offload": lambda pipe: pipe.enable_group_offload(CPU, offload_type="block_level", num_blocks_per_group=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPEED_UPS)
def test_backends_and_offloading_keep_the_picture(pipe, pair, name):
    expected = fill(pipe, *pair)
    SPEED_UPS[name](pipe)
    try:
        assert difference(fill(pipe, *pair), expected) < 0.01
    finally:
        pipe.transformer.set_attention_backend("native")  # diffusers also keeps the choice for the whole process.


@pytest.mark.slow
def test_compile_keeps_the_picture(pipe, pair):
    expected, graphs = fill(pipe, *pair), []
    pipe.transformer = torch.compile(
        pipe.transformer, fullgraph=True, backend=lambda graph, inputs: graphs.append(graph) or graph.forward
    )
    assert difference(fill(pipe, *pair), expected) < 0.01
    assert len(graphs) == 1, "the steps share one graph"


@pytest.fixture
def lora(pair, tmp_path, monkeypatch):
    """A folder with an adapter whose alpha is not its rank, and the picture that it gives."""
    monkeypatch.setattr(
        acceleration, "has_bfloat16", lambda device: False
    )  # In it, fused weights would round differently.
    peft, pipe = pytest.importorskip("peft"), make_pipe("unguided")
    targets = ["to_q", "to_k", "to_v", "decoder_embed"]
    pipe.transformer.add_adapter(peft.LoraConfig(r=2, lora_alpha=8, target_modules=targets, init_lora_weights=False))
    pipe.transformer.save_lora_adapter(tmp_path)
    return tmp_path, fill(pipe, *pair)


@pytest.mark.slow
def test_lora_loads_fuses_and_unloads(lora, pair):
    (folder, adapted), pipe = lora, make_pipe("unguided")
    base = fill(pipe, *pair)
    assert difference(base, adapted) > 0.5
    for source in (folder, str(folder / "pytorch_lora_weights.safetensors")):
        pipe.load_lora_weights(source, adapter_name="mine")
        assert pipe.get_active_adapters() == ["mine"]
        assert_array_equal(fill(pipe, *pair), adapted)
        pipe.unload_lora_weights()
        assert_array_equal(fill(pipe, *pair), base)
    pipe.load_lora_weights(folder)
    pipe.fuse_lora()
    pipe.unload_lora_weights()
    assert difference(fill(pipe, *pair), adapted) < 0.01


def test_lora_scale_covers_the_views_and_the_guidance(lora, pair):
    pipe = make_pipe("unguided")
    pipe.load_lora_weights(lora[0], adapter_name="mine")
    scaled = fill(pipe, *pair, context_guidance_scale=3, cross_attention_kwargs={"scale": 0.25})
    assert_array_equal(fill(pipe, *pair), lora[1])
    pipe.set_adapters("mine", 0.25)
    assert_array_equal(fill(pipe, *pair, context_guidance_scale=3), scaled)


def test_a_wrong_lora_is_refused(lora, no_unpickling):
    folder, pipe = lora[0], make_pipe("unguided")
    torch.save({}, folder / "adapter.bin")
    truncate("pytorch_lora_weights.safetensors")(folder)
    for source, cause in [
        (folder, "truncated"),
        (folder / "adapter.bin", "never read"),
        (folder / "absent", "no safetensors file"),
        ({"unet.mid_block.to_q.lora_A.weight": torch.ones(2, 2)}, "not made for"),
    ]:
        with pytest.raises(InputError, match=cause):
            pipe.load_lora_weights(source)
