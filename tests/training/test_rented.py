"""Training on a machine that is rented for minutes: the clock, the export, the archive and the waits for a GPU."""

import contextlib
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from incondiff_diffusers import InConDiffInpaintPipeline, InputError
from incondiff_diffusers.data.batches import Batch
from incondiff_diffusers.model.conditions import LAYER_CHANNELS
from incondiff_diffusers.training import loop, objective, rate
from incondiff_diffusers.training.checkpoints import list_checkpoints
from incondiff_diffusers.training.muon import Muon
from incondiff_diffusers.training.options import parse_options

from helpers import ROOT
from helpers.devices import Waits
from helpers.pipelines import make_pipe
from helpers.training import arguments, run, save_small_model


@pytest.fixture
def small(tmp_path):
    return save_small_model(tmp_path / "base")


@pytest.mark.slow
def test_the_rate_decays_within_the_time_of_each_launch(scenes_dir, tmp_path, small, monkeypatch):
    """On this clock the first step takes 20 s, as when compiling, and each other one 10 s."""
    clock, rates, predict = SimpleNamespace(now=0), [], loop.predict_unguided
    monkeypatch.setattr(rate, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def slow(*given, **options):
        clock.now += 10 if rates else 20
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        return predict(*given, **options)

    monkeypatch.setattr(loop, "predict_unguided", slow)
    flags = {"max_train_steps": 10**6, "max_minutes": 1, "decay_by_clock": True, "resume_from_checkpoint": "latest"}
    flags |= {"lr_scheduler": "linear", "lr_warmup_steps": 1, "learning_rate": 1e-3}
    for reached in (5, 10):
        rates.clear()
        trainer = loop.Trainer(parse_options(arguments(scenes_dir, tmp_path / "run", small, **flags)))
        trainer.run()
        assert rates == pytest.approx([5e-4, 1e-3, 7.5e-4, 5e-4, 2.5e-4], rel=1e-4)
        assert trainer.progress.step == reached


def test_a_decay_by_the_clock_needs_a_time_and_a_decay(scenes_dir, tmp_path, small, capsys):
    with pytest.raises(SystemExit):
        run(scenes_dir, tmp_path / "run", small, decay_by_clock=True)
    assert "needs --max_minutes" in capsys.readouterr().err
    with pytest.raises(InputError, match="cosine or linear"):
        run(scenes_dir, tmp_path / "run", small, decay_by_clock=True, max_minutes=1)


def test_the_model_is_there_before_the_last_validation(scenes_dir, tmp_path, small, monkeypatch):
    output, found, validate = tmp_path / "run", [], loop.validate

    def look(*given):
        found.append((output / "model_index.json").exists() and bool(InConDiffInpaintPipeline.from_pretrained(output)))
        return validate(*given)

    monkeypatch.setattr(loop, "validate", look)
    run(scenes_dir, output, small, num_validation_images=1, validation_share=0.3)
    assert found == [False, True]
    assert "| `validation/hole_psnr` |" in (output / "README.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")
def test_the_script_leaves_one_archive_from_which_another_machine_goes_on(scenes_dir, tmp_path):
    clone = tmp_path / "clone"
    for name in ("kit", "scripts"):
        (clone / name).mkdir(parents=True)
    shutil.copy(ROOT / "scripts/train_on_gpu.sh", clone / "scripts")
    for name in ("src", "train_incondiff.py"):
        (clone / name).symlink_to(ROOT / name)
    with tarfile.open(clone / "kit/kit.tar.xz", "w:xz") as kit:
        kit.add(scenes_dir, "train")
    flags = "--preset tiny --resolution 48 --perceptual_weight 0 --train_batch_size 1 --replay_size 0 --report_to none"
    flags += " --mixed_precision no --num_validation_images 0 --dataloader_num_workers 0"
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TORCHDYNAMO_DISABLE": "1",
        "FROM": "",
    }

    def launch(machine, steps):
        command = ["bash", clone / "scripts/train_on_gpu.sh", *flags.split(), f"--max_train_steps={steps}"]
        subprocess.run(command, env=os.environ | environment | {"WORK": machine}, check=True)
        return clone / machine / "model.tar.gz"

    (clone / "second").mkdir()
    shutil.copy(launch("first", 2), clone / "second")
    with tarfile.open(launch("second", 3)) as archive:
        archive.extractall(tmp_path / "home", filter="data")
    assert [folder.name for folder in list_checkpoints(tmp_path / "home/model")] == ["checkpoint-2", "checkpoint-3"]
    assert (
        InConDiffInpaintPipeline.from_pretrained(tmp_path / "home/model").transformer.architecture.guide_kind
        == "attention"
    )


@pytest.mark.slow
@pytest.mark.parametrize("box", [np.s_[20:40, 16:44], np.s_[8:, 8:]], ids=["shallow", "deep"])
def test_a_step_waits_for_the_device_once(monkeypatch, box):
    """The host must read the masks, which decide how many patches there are."""
    pipe, meta = make_pipe("guided"), torch.device("meta")
    planes = torch.randint(256, (2, 7 + LAYER_CHANNELS, 64, 64), dtype=torch.uint8)
    planes[:, 6] = 0
    planes[:, 6, box[0], box[1]] = 1
    batch, hole = Batch(planes, planes[:, :3, :16, :16], torch.ones(2)), planes[:, 6:7].float()
    draws = objective.Draws(*(own.to(meta) for own in objective.draw(batch, [(0,), (1,)], pipe.scheduler, 0.1, 2)))
    model = pipe.transformer.to(meta).train()
    optimizer = Muon(model, False, model.architecture.is_muon_weight)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # It does not know "meta".
    with Waits([torch.stack([1 - hole, hole], 1)]) as waits:
        truth, conditions = batch.to(meta).unpack(model.config.patch_size)
        prediction = objective.predict_guided(model, truth, conditions, draws)
        crops = objective.perceptual_loss(
            lambda a, b: (a - b).mean((1, 2, 3)), prediction, 32, np.random.default_rng(0)
        )
        (prediction.error + objective.contrast_loss(prediction, conditions) + crops).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    assert waits.seen == ["cpu"]


def test_perceptual_crops_are_whole_squares_that_vary_and_favour_the_hole():
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
    truth, hole = torch.stack([y, x, x]).expand(200, -1, -1, -1), ((y > 44) & (x < 20)).float().expand(200, 1, -1, -1)
    seen = []
    prediction = objective.Prediction(torch.zeros(()), truth, truth, hole)
    objective.perceptual_loss(
        lambda a, b: seen.append(a) or a.mean((1, 2, 3)), prediction, 24, np.random.default_rng(0)
    )
    corners = seen[0][:, :, :1, :1]
    assert torch.equal(seen[0] - corners, truth[:, :, :24, :24])
    assert ((corners[:, 0] + 23 > 44) & (corners[:, 1] < 20)).float().mean() > 0.9
    assert len(corners.unique(dim=0)) > 100
