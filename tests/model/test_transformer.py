import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler

from incondiff_diffusers import InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.model.conditions import build_conditions
from incondiff_diffusers.pipeline.pipeline_incondiff_inpaint import denoise_window
from incondiff_diffusers.pipeline.sampling import WindowState

LEVELS = torch.tensor([-3.0, 1.0])


def make_model(guided, **overrides):
    torch.manual_seed(0)
    shape = {} if guided else {"guide_width": 0, "patch_size": 8}
    return InConDiffTransformer2DModel.from_preset("tiny", **shape, **overrides).eval()


def make_inputs(model, size=(32, 48), views=((32, 32),)):
    generator = torch.Generator().manual_seed(1)

    def pixels(*shape):
        return torch.randint(256, (2, *shape), generator=generator, dtype=torch.uint8)

    hole = torch.zeros(2, 1, *size)
    hole[..., 5:12, 3:14] = 1
    image, layers = pixels(3, *size), pixels(3, 8, *size) if model.config.guide_width else None
    noisy = torch.randn(2, 3, *size, generator=generator)
    return noisy, build_conditions(image, hole, [pixels(3, *view) for view in views], layers, model.config.patch_size)


KINDS = {"mask-unaware": (False, "attention"), "guided": (True, "attention"), "convolutional": (True, "convolution")}
with_whole_views = pytest.mark.parametrize("model", ["mask-unaware", "convolutional"], indirect=True)


@pytest.fixture(params=KINDS)
def model(request):
    guided, kind = KINDS[request.param]
    return make_model(guided, guide_kind=kind, guide_norm=True)


def test_the_paper_preset_is_the_papers_network():
    with torch.device("meta"):
        model = InConDiffTransformer2DModel.from_preset("paper")
    assert (len(model.encoder), model.encoder[0].attn1.heads) == (12, 12)
    assert (len(model.decoder), model.decoder[0].attn2.heads) == (8, 16)
    assert (model.config.patch_size, model.config.sample_size, model.stem) == (8, 256, None)
    assert round(model.num_parameters() / 1e6) == 122


@pytest.mark.parametrize("size", [(16, 16), (16, 112), (80, 32)])
@pytest.mark.parametrize("views", [[], [(32, 32)], [(16, 48), (40, 21), (32, 32)]])
def test_any_aspect_ratio_and_any_number_of_views(model, size, views):
    noisy, conditions = make_inputs(model, size, views)
    output = model(noisy, LEVELS, conditions).sample
    assert output.shape == noisy.shape and output.isfinite().all()


@with_whole_views
def test_each_view_changes_the_output_and_their_order_does_not(model):
    noisy, conditions = make_inputs(model, views=[(32, 32), (16, 48)])
    a, b = conditions.references
    none, only_a, only_b, both, swapped = (
        model(noisy, LEVELS, conditions._replace(references=views)).sample for views in ([], [a], [b], [a, b], [b, a])
    )
    for one, other in ((none, only_a), (only_a, only_b), (only_a, both)):
        assert (one - other).abs().max() > 3e-6
    torch.testing.assert_close(both, swapped, atol=1e-6, rtol=0)


@with_whole_views
def test_a_withheld_view_equals_no_view(model):
    noisy, conditions = make_inputs(model)
    mixed = model(noisy, LEVELS, conditions._replace(has_reference=torch.tensor([0.0, 1.0]))).sample
    assert torch.equal(mixed[0], model(noisy, LEVELS, conditions._replace(references=[])).sample[0])
    assert torch.equal(mixed[1], model(noisy, LEVELS, conditions).sample[1])


def test_each_layer_changes_the_output_and_their_order_and_padding_do_not():
    model = make_model(guided=True)
    noisy, conditions = make_inputs(model)
    layers, blank = conditions.layers, torch.zeros_like(conditions.layers[:, :1])
    none, first, every, swapped, padded = (
        model(noisy, LEVELS, conditions._replace(layers=own)).sample
        for own in (blank, layers[:, :1], layers, layers.flip(1), torch.cat([layers, blank], 1))
    )
    assert (none - first).abs().max() > 0.1 < (first - every).abs().max()
    torch.testing.assert_close([swapped, padded], [every] * 2, atol=1e-4, rtol=0)
    mixed = model(noisy, LEVELS, conditions._replace(has_reference=torch.tensor([0.0, 1.0]))).sample
    torch.testing.assert_close(mixed, torch.stack([none[0], every[1]]), atol=1e-4, rtol=0)


@torch.no_grad()
def test_whatever_its_weights_a_guided_model_paints_nothing_on_a_plain_picture():
    model = make_model(guided=True)
    for weight in model.parameters():
        weight.normal_(0, 0.3)
    noisy, conditions = make_inputs(model, size=(96, 96))
    plain = conditions._replace(image=torch.full_like(noisy, 0.4), layers=0 * conditions.layers)
    output = model(noisy, torch.tensor(-4.0), plain)
    assert (model.retouch(plain.image, plain.hole, output) - 0.4).abs().max() < 1e-3
    quiet = model(0.4 * torch.tensor(-4.0).sigmoid().sqrt() + 0 * noisy, torch.tensor(-4.0), plain)
    assert (quiet.sample - 0.4).abs().max() < 1e-3


def test_the_papers_model_reads_the_level_but_not_the_mask():
    model = make_model(guided=False)
    noisy, conditions = make_inputs(model)
    output = model(noisy, LEVELS, conditions).sample
    other = conditions._replace(hole=1 - conditions.hole, image=-conditions.image)
    assert torch.equal(output, model(noisy, LEVELS, other).sample)
    assert (output - model(noisy, LEVELS + 1, conditions).sample).abs().max() > 1e-3


def test_a_patch_with_one_masked_pixel_is_masked_whole():
    hole, expected = torch.zeros(2, 1, 1, 16, 24)
    hole[..., 9, 15] = expected[..., 8:16, 8:16] = 1
    assert torch.equal(build_conditions(torch.zeros(1, 3, 16, 24), hole, [], None, 8).hole, expected)


def test_encoding_once_fusing_and_saving_change_nothing(model, tmp_path):
    noisy, conditions = make_inputs(model)
    expected = model(noisy, LEVELS, conditions).sample
    assert torch.equal(model(noisy, LEVELS, model.encode_conditions(conditions)).sample, expected)
    model.save_pretrained(tmp_path)
    loaded = InConDiffTransformer2DModel.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(noisy, LEVELS, conditions).sample, expected)
    model.fuse_qkv_projections()
    assert model.encoder[0].attn1.fused_projections
    torch.testing.assert_close(model(noisy, LEVELS, conditions).sample, expected)


def test_gradient_checkpointing_recomputes_the_same_gradients(model):
    noisy, conditions = make_inputs(model)
    calls = []
    model.decoder[0].register_forward_pre_hook(lambda *_: calls.append(1))

    def gradients():
        model.zero_grad()
        output = model(noisy, LEVELS, conditions)
        model.retouch(output.sample, conditions.hole, output).square().mean().backward()
        return [weight.grad.clone() for weight in model.parameters()]  # DDP needs a gradient for every weight.

    plain = gradients()
    model.enable_gradient_checkpointing()
    torch.testing.assert_close(gradients(), plain)
    assert len(calls) == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_half_precision_stays_close(model, dtype):
    noisy, conditions = make_inputs(model)
    conditions = conditions._replace(has_reference=torch.tensor([0.0, 1.0]))
    expected = model(noisy, LEVELS, conditions).sample
    torch.testing.assert_close(model.to(dtype)(noisy, LEVELS, conditions).sample, expected, atol=0.05, rtol=0)


def fill(model, scheduler, **options):
    scheduler.set_timesteps(4)
    return denoise_window(
        WindowState(model, scheduler, make_inputs(model)[1], torch.Generator().manual_seed(0), **options)
    )


@torch.no_grad()
def test_a_learned_variance_reaches_the_schedulers_that_read_it():
    model = make_model(guided=False, learn_variance=True)
    config = InConDiffScheduler(prediction_type="sample", variance_type="learned_range").config
    ours, fixed = (InConDiffScheduler.from_config(config, variance_type=v) for v in ("learned_range", "fixed_small"))
    assert (
        fill(model, ours, context_guidance_scale=2) - fill(model, fixed, context_guidance_scale=2)
    ).abs().max() > 0.01
    assert (fill(model, DDPMScheduler.from_config(config)) - fill(model, ours)).abs().mean() < 0.02
    assert fill(model, DDIMScheduler.from_config(config)).shape == (2, 3, 32, 48)


@torch.no_grad()
def test_a_lora_scale_of_zero_also_reaches_the_views_and_guidance():
    peft = pytest.importorskip("peft")
    model, scheduler = make_model(guided=False), InConDiffScheduler(prediction_type="sample")
    plain = fill(model, scheduler, context_guidance_scale=2)
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["to_k", "to_v"], init_lora_weights=False))
    assert (fill(model, scheduler, context_guidance_scale=2) - plain).abs().max() > 0.01
    torch.testing.assert_close(fill(model, scheduler, context_guidance_scale=2, attention_kwargs={"scale": 0}), plain)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Unknown preset 'huge'"):
        InConDiffTransformer2DModel.from_preset("huge")
    with pytest.raises(ValueError, match="`learn_variance` needs a mask-unaware model"):
        make_model(guided=True, learn_variance=True)
    model = make_model(guided=False)
    with pytest.raises(ValueError, match="multiples of 8; got 20x16"):
        model(torch.zeros(2, 3, 16, 20), LEVELS, make_inputs(model)[1])


def test_pickled_weights_are_never_read(tmp_path):
    model = InConDiffTransformer2DModel.from_preset("tiny")
    model.save_config(tmp_path)
    torch.save(model.state_dict(), tmp_path / "diffusion_pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        InConDiffTransformer2DModel.from_pretrained(tmp_path, use_safetensors=False)
