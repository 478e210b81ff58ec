import math

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, EulerDiscreteScheduler

from incondiff_diffusers import InConDiffScheduler
from incondiff_diffusers.scheduler import roughness, signal_and_noise

MEAN, STD = 0.3, 0.5
T = torch.tensor([0.01, 0.25, 0.5, 0.9])


def exact_denoiser(scheduler, timestep, x):
    """The best possible output for pixels drawn from N(MEAN, STD²)."""
    signal, sigma = (float(factor) for factor in signal_and_noise(scheduler.levels[timestep]))
    clean = MEAN + signal * STD**2 / (signal**2 * STD**2 + sigma**2) * (x - signal * MEAN)
    noise = (x - signal * clean) / sigma
    outputs = {"sample": clean, "epsilon": noise, "v_prediction": signal * noise - sigma * clean}
    return outputs[scheduler.config.prediction_type]


def sample(scheduler, denoiser=exact_denoiser, shape=(1, 1, 200, 200), begin=0):
    """The result, and the timesteps at which the denoiser was called."""
    generator = torch.Generator().manual_seed(0)
    x, called = torch.randn(shape, generator=generator, dtype=torch.float64), []
    while begin + len(called) < len(scheduler.timesteps):
        called.append(int(scheduler.timesteps[begin + len(called)]))
        x = scheduler.step(denoiser(scheduler, called[-1], x), called[-1], x, generator=generator).prev_sample
    return x, called


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1.9560, 0.3466, 0, -0.8047]),
        ({"mu": -1, "b": 1}, [2.9120, -0.3069, -1, -2.6094]),
        ({"schedule": "cosine"}, [8.3070, 1.7627, 0, -3.6855]),
        ({"schedule": "cosine", "mu": 1, "s": 2}, [5.1535, 1.8814, 1, -0.8427]),
        ({"schedule": "cauchy"}, [12, 0.5, 0, -1.5388]),
        ({"schedule": "cauchy", "mu": -2, "gamma": 0.25}, [5.9551, -1.75, -2, -2.7694]),
    ],
)
def test_schedule_values(settings, expected):
    assert InConDiffScheduler(**settings).log_snr(T).tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("schedule", ["laplace", "cosine", "cauchy"])
def test_schedules_fall_from_one_limit_to_the_other(schedule):
    levels = InConDiffScheduler(schedule).log_snr(torch.linspace(0, 1, 101))
    assert (levels.diff() <= 0).all() and (levels[0], levels[-1]) == (12, -14)


def test_sampling_starts_from_noise_unless_it_uses_the_laplace_levels():
    assert InConDiffScheduler().levels[[0, -1]].tolist() == pytest.approx([12, -14], abs=1e-3)
    assert InConDiffScheduler(sampling_grid="training").levels[[0, -1]].tolist() == pytest.approx([3.454, -3.454], 1e-3)


@pytest.mark.parametrize(
    ("steps", "length", "passes", "calls"),
    [(50, 5, 3, 140), (250, 10, 10, 2410), (1000, 10, 10, 9910), (61, 1, 1, 61), (7, 3, 2, 13), (3, 10, 10, 3)],
)
def test_call_counts(steps, length, passes, calls):
    scheduler = InConDiffScheduler()
    scheduler.set_timesteps(steps, jump_length=length, jump_n_sample=passes)
    assert len(scheduler.timesteps) == calls and len(scheduler.timesteps.unique()) == steps
    assert scheduler.timesteps[0] == 999 and scheduler.timesteps.min() >= 0


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ({}, 1),
        ({}, 3),
        ({"prediction_type": "v_prediction", "mu": -2}, 2),
        ({"prediction_type": "sample", "eta": 0}, 1),
        ({"prediction_type": "sample", "eta": 0}, 2),
        ({"jump_tolerance": 0.01}, 4),
    ],
)
def test_exact_denoiser_gives_back_the_gaussian(settings, passes):
    scheduler = InConDiffScheduler(**settings)
    scheduler.set_timesteps(500, jump_length=10, jump_n_sample=passes)
    x, _ = sample(scheduler, shape=(1, 1, 128, 128))
    assert float(x.mean()) == pytest.approx(MEAN, abs=0.012) and float(x.std()) == pytest.approx(STD, abs=0.015)


def test_a_learned_variance_restores_the_spread_that_few_steps_lose():
    def with_best_variance(scheduler, timestep, x):
        now, below = (float(scheduler.levels[max(t, 0)].sigmoid()) for t in (timestep, timestep - 100))
        unknown = STD**2 * (1 - now) / (now * STD**2 + 1 - now)
        ratio = 1 + (below / (1 - below) - now / (1 - now)) * unknown
        spread = 2 * math.log(ratio) / math.log((1 - now) / (1 - below)) - 1
        return torch.cat([exact_denoiser(scheduler, timestep, x), torch.full_like(x, spread)], 1)

    fixed, learned = InConDiffScheduler(), InConDiffScheduler(variance_type="learned_range")
    fixed.set_timesteps(10)
    learned.set_timesteps(10)
    assert sample(fixed)[0].std() < 0.42
    last = float(learned.levels[99].sigmoid())  # The last step returns the mean, which lacks this much variance.
    expected = math.sqrt(STD**2 - STD**2 * (1 - last) / (last * STD**2 + 1 - last))
    assert float(sample(learned, with_best_variance)[0].std()) == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("variance_type", ["fixed_small", "learned_range"])
def test_a_step_equals_that_of_ddpm(variance_type):
    ours = InConDiffScheduler(variance_type=variance_type, clip_sample=True)
    torch.manual_seed(0)
    x, output = torch.randn(1, 3, 4, 4), torch.rand(1, 3 if variance_type == "fixed_small" else 6, 4, 4) * 2 - 1
    results = []
    for scheduler in (ours, DDPMScheduler.from_config(ours.config)):
        scheduler.set_timesteps(10)
        results.append(scheduler.step(output, 399, x, generator=torch.Generator().manual_seed(1)).prev_sample)
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


@pytest.mark.parametrize("stock", [DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, EulerDiscreteScheduler])
def test_stock_schedulers_keep_the_levels(stock):
    ours = InConDiffScheduler()
    torch.testing.assert_close(stock.from_config(ours.config).alphas_cumprod, ours.alphas_cumprod)


def test_config_survives_saving_and_takes_overrides(tmp_path):
    InConDiffScheduler("cauchy", gamma=0.3, jump_tolerance=0.02).save_pretrained(tmp_path)
    loaded = InConDiffScheduler.from_pretrained(tmp_path)
    assert (loaded.config.schedule, loaded.config.gamma, loaded.config.jump_tolerance) == ("cauchy", 0.3, 0.02)
    shifted = InConDiffScheduler.from_config(loaded.config, mu=-3)
    assert float(shifted.levels[500]) == pytest.approx(-3, abs=0.02)


def test_roughness_sees_a_seam():
    seam = torch.tensor([[0.0, 1], [0, 1]])
    assert roughness(torch.stack([seam, torch.ones(2, 2)])[:, None]).tolist() == [0.5, 0]


@pytest.mark.parametrize(("shrink", "passes"), [(0.9, 5), (0.999, 2), (1.1, 2)])
def test_jumps_go_on_only_while_the_estimate_gets_smoother(shrink, passes):
    scheduler = InConDiffScheduler(prediction_type="sample", jump_tolerance=0.01)
    scheduler.set_timesteps(6, jump_length=2, jump_n_sample=5)
    estimates = (shrink**call * torch.eye(4)[None, None] for call in range(100))
    _, called = sample(scheduler, lambda *_: next(estimates), (1, 1, 4, 4))
    assert called == [999, 833] * passes + [666, 499] * passes + [333, 166] == scheduler.timesteps.tolist()


def test_a_run_can_begin_in_a_later_pass():
    scheduler = InConDiffScheduler()
    scheduler.set_timesteps(4, jump_length=2, jump_n_sample=3)
    scheduler.set_begin_index(3)
    assert sample(scheduler, shape=(1, 1, 2, 2), begin=3)[1] == [749, 999, 749, 499, 249]


def test_a_stale_list_of_timesteps_is_refused():
    scheduler, x = InConDiffScheduler(prediction_type="sample", jump_tolerance=0.0), torch.ones(1, 1, 2, 2)
    scheduler.set_timesteps(4, jump_length=2, jump_n_sample=3)
    with pytest.raises(ValueError, match="read `timesteps` anew"):
        for timestep in scheduler.timesteps:
            scheduler.step(x, timestep, x)


@pytest.mark.parametrize(
    "settings",
    [{"schedule": "linear"}, {"b": 0}, {"s": math.nan}, {"mu": 20}, {"variance_type": "x"}, {"jump_tolerance": -1}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"`{next(iter(settings))}`"):
        InConDiffScheduler(**settings)
