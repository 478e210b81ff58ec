import json
from functools import partial

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from PIL import Image

from incondiff_diffusers import InConDiffInpaintPipeline, InputError
from incondiff_diffusers.data import batches
from incondiff_diffusers.data.augment import passer_by
from incondiff_diffusers.data.batches import Batch
from incondiff_diffusers.data.examples import Examples
from incondiff_diffusers.data.masks import random_hole, read_cutouts
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.model.conditions import Layers
from incondiff_diffusers.model.presets import PRESETS
from incondiff_diffusers.scheduler import InConDiffScheduler, signal_and_noise
from incondiff_diffusers.training.objective import draw, predict_guided, predict_unguided, variance_loss
from incondiff_diffusers.training.options import parse_options
from incondiff_diffusers.training.start import start
from incondiff_diffusers.training.validation import has_plateaued

from helpers.figures import SCENE, pure, shot
from helpers.hub import Hub
from helpers.training import arguments, distance, run, save_small_model, weights


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return save_small_model(tmp_path_factory.mktemp("small"))


def settled(*positional, **changes):
    return start(parse_options(arguments(*positional, **changes)), None)


def noise_batch(count):
    planes = torch.randint(256, (count, 7, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Batch(planes, planes[:, :3], torch.ones(count))


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction", "sample"])
def test_the_loss_is_the_squared_distance_from_what_the_scheduler_reads_as_the_truth(prediction_type):
    scheduler, batch = InConDiffScheduler(prediction_type=prediction_type), noise_batch(2)
    truth, level = batch.unpack(4)[0], scheduler.levels[400].float()
    draws = draw(batch, [(0,), (1,)], scheduler, 0)._replace(log_snr=level.expand(1, 2))
    signal, sigma = signal_and_noise(level)
    perfect = {"epsilon": draws.noise[0], "sample": truth, "v_prediction": signal * draws.noise[0] - sigma * truth}

    def model(noisy, *_, **__):
        torch.testing.assert_close(scheduler.step(perfect[prediction_type], 400, noisy).pred_original_sample, truth)
        return (perfect[prediction_type] + 0.5,)

    assert float(predict_unguided(model, *batch.unpack(4), draws, prediction_type).error) == pytest.approx(0.25)


def test_the_variance_loss_is_the_kl_divergence_of_a_step():
    now, below = torch.tensor([0.5, 0.75]).sigmoid()
    beta, missed, spread = 1 - now / below, torch.tensor(0.8), torch.tensor(0.4)
    small = (1 - below) / (1 - now) * beta
    true = torch.distributions.Normal(0, small.sqrt())
    learned = torch.distributions.Normal(below.sqrt() * beta / (1 - now) * missed, (beta**0.7 * small**0.3).sqrt())
    torch.testing.assert_close(
        variance_loss(spread, missed, torch.tensor(0.5)), torch.distributions.kl_divergence(true, learned)
    )


def test_levels_follow_the_schedule_and_references_are_dropped_at_the_rate_given():
    draws = draw(noise_batch(2000), [(n,) for n in range(2000)], InConDiffScheduler(mu=-2, b=1), 0.3)
    assert float(draws.log_snr.median()) == pytest.approx(-2, abs=0.08)
    assert float((draws.log_snr + 2).abs().mean()) == pytest.approx(1, abs=0.08)
    assert float(draws.keep_reference.float().mean()) == pytest.approx(0.7, abs=0.03)


def test_the_steps_of_a_guided_example_fall_through_the_schedule():
    scheduler = InConDiffScheduler(mu=3, b=2)
    levels = draw(noise_batch(1000), [(n,) for n in range(1000)], scheduler, 0, steps=4).log_snr
    assert (levels.diff(dim=0) >= 0).all() and float(levels[0].min()) == scheduler.config.min_log_snr
    expected = scheduler.log_snr(torch.tensor([0.75, 0.5, 0.25]))
    torch.testing.assert_close(levels[1:].median(1).values, expected, atol=0.1, rtol=0)


@pytest.mark.slow
def test_a_guided_model_samples_from_its_own_guesses_and_every_weight_learns(tiny_pipe, scenes_dir):
    model, examples = (
        tiny_pipe.transformer,
        Examples(open_collection(scenes_dir), 96, 16, "attention", mix={"warped": 1}),
    )
    batch = batches.collate([examples[0], examples[1]])
    (truth, conditions), draws = batch.unpack(16), draw(batch, [(0,), (1,)], tiny_pipe.scheduler, 0, steps=3)
    honest = predict_guided(model, truth, conditions, draws)
    other = predict_guided(model, torch.lerp(truth, -truth, conditions.hole), conditions, draws)
    assert torch.equal(honest.filled, other.filled) and honest.error < other.error
    honest.error.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    assert model.head.control.weight.grad.abs().sum(1)[:-8].all(), "each control but the retouch's style acts"


def test_cutouts_become_holes_and_strangers(scenes_dir, tmp_path):
    figure = np.zeros((40, 20, 4), np.uint8)
    figure[2:-2, 2:-2] = 255, 0, 255, 255
    Image.fromarray(figure).save(tmp_path / "figure.PNG")
    cutouts, rng, grey = read_cutouts(tmp_path), np.random.default_rng(0), np.full((96, 96, 3), 128, np.uint8)
    views = np.array([passer_by(rng, grey, grey, cutouts) for _ in range(10)])
    assert 0.01 < (views == [255, 0, 255]).all(-1).mean() < 0.3
    holes = [[random_hole(np.random.default_rng(n), (96, 96), own) for n in range(30)] for own in ([], cutouts)]
    assert 0 < np.not_equal(*holes).any((1, 2)).sum() < 15
    for folder, message in ((scenes_dir, "holds no PNG"), (scenes_dir / "scene0", "no transparency")):
        with pytest.raises(InputError, match=message):
            run(scenes_dir, tmp_path / "out", preset="tiny", cutouts_dir=folder)


def test_a_run_whose_curve_is_flat_stops_and_is_saved(scenes_dir, tmp_path, small):
    flags = {"max_train_steps": 9, "validation_steps": 1, "num_validation_images": 1, "patience": 2}
    run(scenes_dir, tmp_path, small, learning_rate=0, **flags)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-3"]
    assert distance(tmp_path, small) < 1e-7
    assert not has_plateaued([{"validation/hole_psnr": 20, "validation/lpips": lpips} for lpips in (0.3, 0.3, 0.2)], 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [("epsilon", False), ("v_prediction", True)])
def test_training_lowers_the_loss(scenes_dir, tmp_path, kind):
    model = save_small_model(tmp_path / "start", *kind)
    losses = run(scenes_dir, tmp_path / "out", model, max_train_steps=40, checkpointing_steps=10, learning_rate=3e-3)
    assert len(losses) == 4 and losses[-1] < 0.7 * losses[0]
    before, after = (weights(folder)["head.bias"] for folder in (model, tmp_path / "out"))
    assert (before != after).all()  # The variance's outputs too.


@pytest.mark.slow
def test_a_guided_run_loads_fills_and_shows_pictures_in_tensorboard(scenes_dir, tmp_path, pair):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    flags = {"preset": "tiny", "resolution": 64, "max_train_steps": 2, "num_validation_images": 2, "report_to": None}
    run(scenes_dir, tmp_path, **flags, save_dtype="float16", gradient_checkpointing=True)
    log = events.EventAccumulator(str(tmp_path / "logs" / "incondiff")).Reload()
    (sheet,) = log.Images("validation/input_context_result_truth")
    assert (sheet.step, sheet.width, sheet.height) == (2, 4 * 64, 2 * 64)
    assert log.Scalars("train/loss")[0].value > 0 and log.Scalars("validation/hole_psnr")[0].value > 10
    assert log.Scalars("ablation/seeds_differ_invented")[0].value > 0
    for part in ("one_step", "flat_attention"):
        assert (
            0
            < abs(log.Scalars(f"ablation/{part}_hole_psnr")[0].value - log.Scalars("validation/hole_psnr")[0].value)
            < 10
        )
    assert {tensor.dtype for tensor in weights(tmp_path).values()} == {torch.float16}
    image, hole, context = pair
    filled = np.asarray(InConDiffInpaintPipeline.from_pretrained(tmp_path)(image, hole, context).images[0])
    assert np.abs(filled.astype(int) - image)[hole].mean() < 30


@pytest.mark.slow
def test_accumulating_equals_one_large_batch(scenes_dir, tmp_path, small):
    run(scenes_dir, tmp_path / "large", small, train_batch_size=4)
    run(scenes_dir, tmp_path / "parts", small, gradient_accumulation_steps=2, gradient_checkpointing=True)
    assert distance(tmp_path / "large", tmp_path / "parts") < 0.01 * distance(tmp_path / "large", small)


@pytest.mark.parametrize(
    ("cores", "processes", "flags", "workers"),
    [(1, 2, {}, 0), (4, 1, {}, 3), (16, 4, {}, 3), (64, 1, {}, 8), (64, 1, {"streaming": True}, 1)],
)
def test_spare_cores_make_the_examples(monkeypatch, cores, processes, flags, workers):
    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    options = parse_options(arguments("data", "run", dataloader_num_workers=None, **flags))
    assert options.dataloader_num_workers == workers


@pytest.mark.slow
def test_workers_started_as_on_macos_and_windows_give_the_same_weights(scenes_dir, tmp_path, small, monkeypatch):
    monkeypatch.setattr(batches, "DataLoader", partial(batches.DataLoader, multiprocessing_context="spawn"))
    run(scenes_dir, tmp_path / "worker", small, dataloader_num_workers=1)
    monkeypatch.undo()
    run(scenes_dir, tmp_path / "alone", small)
    assert distance(tmp_path / "worker", tmp_path / "alone") == 0


def test_bf16_and_replayed_examples_train(scenes_dir, tmp_path, small):
    AcceleratorState._reset_state(reset_partial_state=True)  # accelerate allows one precision in a process.
    try:
        (loss,) = run(scenes_dir, tmp_path, small, mixed_precision="bf16", replay_size=4)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert 0.5 < loss < 2 and distance(tmp_path, small) > 1e-4


def test_the_paper_preset_has_the_papers_settings(monkeypatch):
    monkeypatch.setitem(PRESETS, "paper", PRESETS["paper"] | {"encoder_depth": 0, "decoder_depth": 0})  # For speed.
    options, pipe = settled("data", "out", preset="paper")
    _, varied = settled("data", "out", preset="paper", learn_variance=True, prediction_type="sample", resolution=128)
    assert (options.resolution, options.learning_rate, options.lr_warmup_steps) == (256, 4e-4, 0)
    assert (options.reference_dropout, options.perceptual_weight, options.augment) == (0, 0, False)
    assert (pipe.scheduler.config.schedule, pipe.scheduler.config.prediction_type) == ("laplace", "epsilon")
    assert (pipe.scheduler.config.eta, pipe.config.num_inference_steps, pipe.config.jump_n_sample) == (1, 1000, 10)
    assert (varied.scheduler.config.variance_type, varied.scheduler.config.prediction_type) == (
        "learned_range",
        "sample",
    )
    assert (varied.transformer.head.out_features, varied.transformer.config.sample_size) == (6 * 64, 128)


def test_fine_tuning_takes_its_defaults_from_the_model(small, tiny_pipe, tmp_path):
    options, pipe = settled("data", "out", small, schedule="cosine", s=2, mu=-1)
    assert (options.resolution, options.learning_rate, options.perceptual_weight) == (16, 4e-4, 0)
    assert float(pipe.scheduler.log_snr(torch.tensor(0.25))) == pytest.approx(-0.1186, abs=1e-3)
    tiny_pipe.save_pretrained(tmp_path)
    options, _ = settled("data", "out", tmp_path)
    assert (options.resolution, options.learning_rate, options.perceptual_weight) == (96, 2e-3, 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"preset": "compact"}, "another architecture"),
        ({"prediction_type": "sample"}, "predicts epsilon"),
        ({"learn_variance": True}, "no variance output"),
        ({"resolution": 18}, "multiple of 4"),
        ({"perceptual_weight": 1}, "needs a guided model"),
        ({"optimizer": "muon"}, "a guided model with normalised layers"),
        ({"gamma": 1}, "belongs to --schedule cauchy"),
        ({"b": -1}, "must be positive"),
        ({"report_to": "tensorbored"}, "not an installed tracker"),
        ({"pretrained_model_name_or_path": None, "rank": 2}, "adapts a trained model"),
        ({"pretrained_model_name_or_path": None, "preset": "tiny", "prediction_type": "epsilon"}, "predicts sample"),
        ({"pretrained_model_name_or_path": "/no/such/model"}, "Cannot load the model"),
        ({"resume_from_checkpoint": "checkpoint-9"}, "no such checkpoint"),
    ],
)
def test_conflicting_flags_are_refused_before_anything_is_written(scenes_dir, tmp_path, small, flags, message):
    with pytest.raises(InputError, match=message):
        run(scenes_dir, tmp_path / "out", small, **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_lora_run_writes_the_adapter_and_the_merged_model(scenes_dir, tmp_path, small, pair):
    pytest.importorskip("peft")
    run(scenes_dir, tmp_path, small, rank=2, learning_rate=0.02)
    before, after = weights(small), weights(tmp_path)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert before.keys() == after.keys() and len(changed) == 16
    assert all(".attn" in name or ".ff." in name for name in changed)
    adapted = InConDiffInpaintPipeline.from_pretrained(small)
    adapted.load_lora_weights(tmp_path)
    base, merged, added = (
        pipe(*pair, generator=torch.Generator().manual_seed(0), output_type="np").images
        for pipe in (*map(InConDiffInpaintPipeline.from_pretrained, (small, tmp_path)), adapted)
    )
    assert np.abs(merged - added).max() < 0.01 < np.abs(merged - base).max()


@pytest.mark.slow
def test_push_to_hub_sends_the_model_and_its_card_and_nothing_private(scenes_dir, tmp_path):
    base, output = save_small_model(tmp_path / "base"), tmp_path / "out"
    (base / "README.md").write_text("---\nlicense: cc-by-sa-4.0\n---\n")
    output.mkdir()
    (output / "notes.txt").write_text("private")
    flags = arguments(scenes_dir, output, base, push_to_hub=True, hub_model_id="me/model")
    with Hub(tmp_path) as hub:
        hub.python(
            "from incondiff_diffusers.training import loop, options;"
            f"loop.train(options.parse_options({flags}));"
            "from incondiff_diffusers import InConDiffInpaintPipeline as P; P.from_pretrained('me/model')"
        )
    files = hub.files("me/model")
    assert {name.split("/")[0] for name in files} == {
        "README.md",
        "incondiff_pipeline.py",
        "model_index.json",
        "scheduler",
        "transformer",
    }
    assert hub.private == {"me/model"}
    assert not any(tmp_path.parent.name.encode() in data for data in files.values())
    card = files["README.md"].decode()
    assert "license: cc-by-sa-4.0" in card and "fine-tuned for 3 steps on 6 examples" in card
    assert json.loads(files["model_index.json"])["num_inference_steps"] == 2


def test_an_example_is_cut_among_its_views_as_a_call_is(scenes_dir, monkeypatch):
    truth, examples = SCENE[40:200, 60:220], Examples(open_collection(scenes_dir), 160, 16, "attention")
    views = [shot(66, [150]), shot(45), shot(52)]
    monkeypatch.setattr(examples, "_pictures", lambda rng: (truth, views))
    monkeypatch.setattr("incondiff_diffusers.data.examples.random_hole", lambda *_: pure(shot(60, [150]))[:, :160])
    _, conditions = batches.collate([examples[0]]).unpack(16)
    trust = Layers.of(conditions.layers).trust[0, :, 0, 65:95, 93:107].mean((1, 2))
    assert (trust > 0).tolist() == [False] * 2 + [True] * 4, "the first view's passer-by is outvoted"
