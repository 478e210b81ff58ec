"""The arguments of the call: ours, and Stable Diffusion's with their meaning."""

import gc
import inspect
import io
import warnings
import weakref

import diffusers
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from incondiff_diffusers import IgnoredArgumentWarning, InConDiffInpaintPipeline, InputError, UnmatchedContextWarning
from incondiff_diffusers.scene import scene

from helpers.pipelines import KINDS, difference, fill, make_pipe, seeded, visited

STOCK = ["DDIMScheduler", "DDPMScheduler", "EulerDiscreteScheduler", "DPMSolverMultistepScheduler"]


@pytest.fixture(params=KINDS)
def pipe(request):
    return make_pipe(request.param)


@pytest.fixture
def plain():
    return make_pipe("unguided")


@pytest.fixture
def small(pair):
    """A photo and a hole below working size, in whole patches."""
    return pair[0][32:96, 48:112], pair[1][32:96, 48:112]


def swap(pipe, name):
    pipe.scheduler = getattr(diffusers, name).from_config(pipe.scheduler.config)
    return pipe


@pytest.mark.slow
def test_the_result(pipe, pair):
    photo, hole, context = pair
    result = pipe(photo, hole, context, generator=seeded())
    (image,) = result.images
    assert (image.mode, image.size, result.context_used) == ("RGB", (160, 120), [[True]])
    assert result.nsfw_content_detected is None
    assert_array_equal(np.asarray(image)[~hole], photo[~hole])
    images, flagged = pipe(photo, mask=hole, context_image=context, generator=seeded(), return_dict=False)
    assert images == [image] and flagged is None


def test_the_context_and_its_guidance_change_the_fill(plain, pair):
    alone, usual = fill(plain, *pair[:2]), fill(plain, *pair)
    assert difference(alone, usual) > 0
    assert_array_equal(fill(plain, *pair, context_guidance_scale=0), alone)
    assert difference(fill(plain, *pair, context_guidance_scale=5), alone) > 2 * difference(usual, alone)


@pytest.mark.slow
def test_coverage_tells_seen_from_invented(pair):
    pipe, (photo, hole, context) = make_pipe("guided"), pair
    (seen,), (alone,) = pipe(*pair).coverage, pipe(photo, hole).coverage
    assert seen.shape == hole.shape and seen[hole].mean() > 0.9 and (seen[~hole] == 1).all()
    assert_array_equal(alone, ~hole)
    hidden = np.zeros_like(hole)
    hidden[35:90, 40:115] = True
    assert pipe(photo, hole, context, context_mask=hidden).coverage[0][hole].mean() < 0.1
    assert make_pipe("unguided")(*pair).coverage is None


@pytest.mark.slow
def test_an_unrelated_view_is_left_out_with_a_warning(pair):
    pipe, noise = make_pipe("guided"), np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    with pytest.warns(UnmatchedContextWarning, match="view 1 does not match") as caught:
        result = pipe(*pair[:2], [noise, pair[2]], generator=seeded())
    assert result.context_used == [[False, True]] and caught[0].filename == __file__
    assert_array_equal(result.images[0], fill(pipe, *pair))


def test_every_argument_of_stable_diffusion_is_named():
    theirs = inspect.signature(diffusers.StableDiffusionInpaintPipeline.__call__).parameters.keys()
    assert theirs - inspect.signature(InConDiffInpaintPipeline.__call__).parameters.keys() == {"kwargs"}


def test_text_is_ignored_and_warned_of_once(pipe, small):
    text = {"prompt": "a cat", "negative_prompt": ["blur"], "guidance_scale": 7.5, "clip_skip": 1}
    text |= {"prompt_embeds": torch.ones(1, 77, 8), "negative_prompt_embeds": torch.ones(1, 77, 8)}
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [fill(pipe, image=small[0], mask_image=small[1], **text) for _ in range(2)]
    assert [warning.category for warning in caught] == [IgnoredArgumentWarning]
    assert all(f"`{name}`" in str(caught[0].message) for name in text)
    assert_array_equal(results, [fill(pipe, *small)] * 2)


def test_a_misspelt_keyword_is_an_error(plain, small):
    with pytest.raises(TypeError, match="num_inference_step"):
        plain(*small, num_inference_step=3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": np.ones((64, 64))}, "not both"),
        ({"output_type": "numpy"}, "output_type"),
        ({"strength": 0}, "strength"),
        ({"strength": 1.5}, "strength"),
        ({"strength": 0.2, "num_inference_steps": 4}, "none of 4 steps"),
        ({"num_inference_steps": 0}, "num_inference_steps"),
        ({"num_inference_steps": 2.5}, "num_inference_steps"),
        ({"num_inference_steps": 5000}, "num_inference_steps"),
        ({"jump_length": 0}, "jump_length"),
        ({"timesteps": [10, 500]}, "must fall"),
        ({"timesteps": [500], "sigmas": [1.0]}, "not both"),
        ({"height": 0}, "height"),
        ({"width": 50_000}, "120 megapixels"),
        ({"padding_mask_crop": -1}, "padding_mask_crop"),
        ({"num_images_per_prompt": 0}, "num_images_per_prompt"),
        ({"generator": [seeded(), seeded()]}, "2 entries for 1 pictures"),
        ({"generator": 42}, "torch.Generator"),
        ({"latents": torch.zeros(1, 4, 8, 8)}, r"\(3, 64, 64\).*no VAE"),
        ({"latents": torch.zeros(2, 3, 64, 64)}, "2 entries for 1 pictures"),
        ({"latents": torch.full((1, 3, 64, 64), torch.nan)}, "NaN"),
        ({"masked_image_latents": torch.zeros(1, 4, 8, 8)}, "VAE"),
        ({"ip_adapter_image": "photo.png"}, "context_image"),
        ({"callback_on_step_end_tensor_inputs": ["noise_pred"]}, "can be given"),
        ({"context_mask": np.ones((64, 64))}, "1 masks for 0 views"),
    ],
)
def test_refusals_name_the_cause(plain, small, options, cause):
    with pytest.raises(InputError, match=cause):
        plain(*small, **options)


def test_output_types_hold_the_same_picture(pipe, small):
    pil, array, tensor, latent, photo = (
        pipe(*small, generator=seeded(), output_type=kind).images for kind in ("pil", "np", "pt", "latent", "photo")
    )
    assert (
        array.dtype == np.float32 and array.shape == (1, 64, 64, 3) and tensor.shape == latent.shape == (1, 3, 64, 64)
    )
    assert_array_equal((array[0] * 255).round(), pil[0])
    assert_array_equal(tensor.permute(0, 2, 3, 1), array)
    assert_array_equal(photo[0].rgb, pil[0])
    torch.testing.assert_close((latent[0] / 2 + 0.5)[:, small[1]], tensor[0][:, small[1]], atol=1 / 255, rtol=0)


@pytest.mark.slow
def test_height_and_width_set_the_size_of_the_result(pipe, pair):
    photo, hole, _ = pair
    full, half = fill(pipe, photo, hole), pipe(photo, hole, generator=seeded(), height=60)
    np.testing.assert_allclose(half.images[0], full.reshape(60, 2, 80, 2, 3).mean((1, 3)), atol=0.51)
    assert half.coverage is None or half.coverage[0].shape == (60, 80)
    assert fill(pipe, photo, hole, width=320).shape == (240, 320, 3)
    options = {"height": 50, "width": 70}
    assert_array_equal(fill(pipe, photo, hole, **options), fill(pipe, photo * ~hole[..., None], hole, **options))
    assert pipe([photo, photo[::2, ::2]], hole, output_type="np", **options).images.shape == (2, 50, 70, 3)


@pytest.mark.slow
def test_padding_mask_crop_denoises_a_crop_and_pastes_it_back(pipe, pair):
    photo, hole, _ = pair
    assert pipe(*pair, padding_mask_crop=4, output_type="latent").images.shape == (1, 3, 48, 48)
    result = fill(pipe, *pair, padding_mask_crop=4, height=64, width=64)
    assert_array_equal(result[~hole], photo[~hole])
    assert_array_equal(fill(pipe, photo, np.zeros_like(hole), padding_mask_crop=4), photo)


@pytest.mark.slow
def test_a_tight_crop_keeps_the_alignment(pair):
    pipe, (photo, hole, _) = make_pipe("guided"), pair
    cropped, whole, alone = fill(pipe, *pair, padding_mask_crop=0), fill(pipe, *pair), fill(pipe, photo, hole)
    assert difference(cropped[hole], whole[hole]) < 0.25 * difference(alone[hole], whole[hole])


def test_an_unguided_crop_equals_the_call_on_that_crop(plain, pair):
    window = np.s_[35:90, 50:105]
    cropped = fill(plain, *pair[:2], padding_mask_crop=10)
    assert_array_equal(cropped[window], fill(plain, pair[0][window], pair[1][window]))


def test_strength_runs_the_last_steps(plain, small):
    assert visited(plain, *small, num_inference_steps=10, strength=0.35) == [299, 199, 99]
    jumps = {"jump_length": 2, "jump_n_sample": 2}
    assert visited(plain, *small, num_inference_steps=10, strength=0.35, **jumps) == [299, 199, 299, 199, 99]
    assert visited(plain, *small, strength=0.3) == [249], "the checkpoint's 2 steps would leave none"


@pytest.mark.parametrize("name", [None, *STOCK])
def test_low_strength_keeps_what_is_under_the_mask(plain, small, name):
    pipe, (photo, hole) = swap(plain, name) if name else plain, small
    errors = [
        difference(fill(pipe, photo, hole, num_inference_steps=20, strength=strength)[hole], photo[hole])
        for strength in (0.05, 0.3, 1)
    ]
    assert errors[0] < 10 and errors == sorted(errors)


@pytest.mark.parametrize(("strength", "kept"), [(0.99, 0), (0.5, 0.5), (1 / 3, 0.75)])
def test_strength_fades_a_convolutional_fill(small, strength, kept):
    pipe, hole = make_pipe("convolutional"), small[1]
    photo = np.where(hole[..., None], np.uint8([255, 0, 255]), small[0])
    expected = kept * photo + (1 - kept) * fill(pipe, photo, hole)
    assert difference(fill(pipe, photo, hole, strength=strength)[hole], expected[hole]) < 1


def test_adaptive_jumps_shorten_each_picture_on_its_own(plain, small):
    plain.scheduler = type(plain.scheduler).from_config(plain.scheduler.config, jump_tolerance=0.9)
    jumps = {"num_inference_steps": 4, "jump_length": 2, "jump_n_sample": 5}
    assert visited(plain, *small, **jumps) == [999, 749, 999, 749, 499, 249] and plain.num_timesteps == 12
    images = plain([255 - small[0], small[0]], small[1], generator=[seeded(1), seeded()], **jumps).images
    assert_array_equal(images[1], fill(plain, *small, **jumps))


def test_latents_are_the_starting_noise(plain, small):
    noise = torch.randn((1, 3, 64, 64), generator=seeded(5))
    generator = seeded(5)
    expected = fill(plain, *small, generator=generator)
    torch.randn((1, 3, 64, 64), generator=generator.manual_seed(5))  # Skip the draw that `latents` replaces.
    assert_array_equal(fill(plain, *small, latents=noise, generator=generator), expected)
    assert difference(fill(plain, *small, latents=noise), fill(plain, *small, latents=-noise)) > 1


def test_eta_zero_leaves_only_the_starting_noise_to_matter(plain, small):
    options = {"latents": torch.randn((1, 3, 64, 64), generator=seeded()), "num_inference_steps": 5}
    everything = small[0], np.ones((64, 64), bool)
    for eta, same in ((0.0, True), (1.0, False)):
        first, second = (fill(plain, *everything, eta=eta, generator=seeded(seed), **options) for seed in (1, 2))
        assert (difference(first, second) < 0.01) == same


def test_timesteps_and_sigmas(plain, small):
    assert visited(plain, *small, timesteps=[900, 400, 7]) == [900, 400, 7]
    assert visited(plain, *small, timesteps=[900, 400, 7], strength=0.7) == [400, 7]
    for name in STOCK[1:]:
        assert visited(swap(make_pipe("unguided"), name), *small, timesteps=[900, 400, 7]) == [900, 400, 7]
    levels = []
    plain.transformer.register_forward_pre_hook(lambda module, inputs: levels.append(float(inputs[1])))
    swap(plain, "EulerDiscreteScheduler")(*small, sigmas=[8.0, 1.0, 0.25, 0.0])
    assert levels == pytest.approx(-2 * np.log([8, 1, 0.25]), abs=1e-4)
    with pytest.raises(InputError, match="DDIMScheduler does not take `sigmas`"):
        swap(plain, "DDIMScheduler")(*small, sigmas=[1.0, 0.0])


def test_the_checkpoint_sets_the_defaults(small):
    pipe = make_pipe("unguided", num_inference_steps=4, jump_length=2, jump_n_sample=2)
    assert visited(pipe, *small) == [999, 749, 999, 749, 499, 249] and pipe.num_timesteps == 6
    assert visited(pipe, *small, jump_n_sample=1) == [999, 749, 499, 249]
    assert visited(swap(pipe, "DDIMScheduler"), *small) == [999, 749, 499, 249]


@pytest.mark.slow
@pytest.mark.parametrize("name", STOCK)
def test_stock_schedulers_keep_the_levels_and_the_fill(pair, small, name):
    pipe, hole = make_pipe("guided"), pair[1]
    ours, levels = fill(pipe, *pair, num_inference_steps=4), pipe.scheduler.alphas_cumprod
    torch.testing.assert_close(swap(pipe, name).scheduler.alphas_cumprod, levels, rtol=1e-3, atol=0)
    assert difference(fill(pipe, *pair, num_inference_steps=4)[hole], ours[hole]) < 1
    for jumps in ({"jump_n_sample": 2}, {"jump_length": 5}):
        with pytest.raises(InputError, match=f"{name} cannot jump"):
            pipe(*small, **jumps)


@pytest.mark.parametrize("name", STOCK)
def test_a_step_count_at_which_trailing_spacing_overshoots(small, name):
    pipe = swap(make_pipe("unguided"), name)
    everything = small[0][:16, :16], np.ones((16, 16), bool)
    usual, awkward = (fill(pipe, *everything, num_inference_steps=steps).std() for steps in (60, 61))
    assert awkward == pytest.approx(usual, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("jumps", [{}, {"num_inference_steps": 4, "jump_length": 2, "jump_n_sample": 2}])
def test_item_two_of_a_batch_equals_the_call_alone(pipe, pair, small, jumps):
    batch = [small[0], pair[0]], [small[1], pair[1]], [None, pair[2]]
    result = pipe(*batch, generator=[seeded(1), seeded(2)], **jumps)
    assert result.context_used == [[], [True]]
    assert_array_equal(result.images[0], fill(pipe, *small, generator=seeded(1), **jumps))
    assert_array_equal(result.images[1], fill(pipe, *pair, generator=seeded(2), **jumps))


def test_several_fills_are_tiled(plain, small):
    photos, hole = [small[0], 255 - small[0]], small[1]
    images = plain(photos, hole, num_images_per_prompt=2, generator=[seeded(seed) for seed in range(4)]).images
    assert_array_equal(images, [fill(plain, photos[seed % 2], hole, generator=seeded(seed)) for seed in range(4)])
    first, second = plain(*small, num_images_per_prompt=2, generator=seeded()).images
    assert first != second


@pytest.mark.slow
def test_a_batch_aligns_each_image_once_and_lets_go_of_it(small, monkeypatch):
    guides, alive, build_guide = [], [], scene.build_guide

    def counted(*arguments):
        gc.collect(1)
        alive.append(sum(guide() is not None for guide in guides))
        guides.append(weakref.ref(guide := build_guide(*arguments)))
        return guide

    monkeypatch.setattr(scene, "build_guide", counted)
    with pytest.warns(UnmatchedContextWarning, match="is a copy"):
        assert len(make_pipe("guided")([small[0]] * 4, small[1], small[0], num_images_per_prompt=2).images) == 8
    assert len(guides) == 4 and max(alive) <= 1


def test_a_bad_batch_is_refused_before_any_sampling(plain, small):
    plain.transformer.register_forward_pre_hook(lambda *_: pytest.fail("sampling began"))
    photo, hole = small
    for pictures, options, cause in [
        (([photo, photo[:20]], hole), {}, "Item 2 of the batch.*aspect ratio"),
        (([photo] * 3, [hole] * 2), {}, "2 masks for 3 images"),
        (([photo] * 3, hole, [photo] * 2), {}, "2 entries for 3 images"),
        (([photo, photo[::2, ::2]], hole), {"output_type": "pt"}, "needs one size"),
    ]:
        with pytest.raises(InputError, match=cause):
            plain(*pictures, **options)


def test_a_callback_sees_each_network_step_and_changes_nothing(plain, small):
    calls, seen = [], []
    options = {"num_inference_steps": 4, "jump_length": 2, "jump_n_sample": 3, "num_images_per_prompt": 2}
    expected = plain(*small, generator=seeded(), **options).images
    plain.transformer.register_forward_hook(lambda *_: calls.append(1))

    def callback(pipe, step, timestep, tensors):
        seen.append((step, len(calls), {name: tensor.shape for name, tensor in tensors.items()}))
        return tensors

    options |= {"callback_on_step_end": callback, "callback_on_step_end_tensor_inputs": ["latents", "mask"]}
    assert plain(*small, generator=seeded(), **options).images == expected
    shapes = {"latents": (2, 3, 64, 64), "mask": (2, 1, 64, 64)}
    assert seen == [(step, 2 * step + 2, shapes) for step in range(8)]


def test_a_callback_can_replace_the_latents_of_pictures_of_two_sizes(plain, pair, small):
    def whiten(pipe, step, timestep, tensors):
        return {"latents": [torch.ones_like(latents) for latents in tensors["latents"]]}

    images = plain([small[0], pair[0]], [small[1], pair[1]], callback_on_step_end=whiten).images
    assert (np.asarray(images[0])[small[1]] == 255).all() and np.asarray(images[1])[pair[1]].mean() > 250


def test_interruption_skips_the_remaining_steps_of_that_call(pipe, small):
    steps = []

    def stop(pipe, step, timestep, tensors):
        steps.append(step)
        pipe._interrupt = step == 1
        return tensors

    result = fill(pipe, *small, num_inference_steps=10, callback_on_step_end=stop)
    assert steps == [0, 1] and pipe.interrupt
    assert_array_equal(result[~small[1]], small[0][~small[1]])
    assert len(visited(pipe, *small, num_inference_steps=3)) == 3


def test_the_progress_bar_counts_every_step_of_every_picture(plain, small):
    plain.set_progress_bar_config(file=(shown := io.StringIO()))
    plain([small[0]] * 2, [small[1], np.zeros((64, 64))], num_inference_steps=4, jump_length=2, jump_n_sample=2)
    assert "12/12" in shown.getvalue().split("\r")[-1]
