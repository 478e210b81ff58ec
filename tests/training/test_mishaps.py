"""Full disks, overflows, slow starts and open files; and fine-tuning on one place."""

import logging
import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from PIL import Image

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffTransformer2DModel, InputError
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.training.loop import Trainer
from incondiff_diffusers.training.muon import Muon
from incondiff_diffusers.training.options import parse_options

from helpers import ROOT
from helpers.figures import shot
from helpers.training import arguments, run, save_small_model


@pytest.fixture
def small(tmp_path):
    return save_small_model(tmp_path / "small")


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_last_checkpoint_is_intact(scenes_dir, small, tmp_path):
    run(scenes_dir, out := tmp_path / "out", small, max_train_steps=1)
    before, limits = sorted(out.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    trainer = Trainer(parse_options(arguments(scenes_dir, out, max_train_steps=2, resume_from_checkpoint="latest")))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"^Cannot write to .* checkpoint-1 is intact\.$"):
            trainer.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(out.rglob("*")) == before
    assert run(scenes_dir, out, max_train_steps=2, resume_from_checkpoint="latest")


def test_a_read_only_folder_is_refused_before_any_work(scenes_dir, small, tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, mode: False)  # The tests may run as root, who can write anywhere.
    with pytest.raises(InputError, match="not a folder that you can write to"):
        run(scenes_dir, tmp_path / "out", small)


def test_muon_skips_a_step_that_overflowed_and_unscales_the_others():
    def trained(scale, *factors):
        torch.manual_seed(0)
        model = InConDiffTransformer2DModel.from_preset("tiny")
        optimizer, scaler = Muon(model, True, model.architecture.is_muon_weight), torch.amp.GradScaler("cpu", scale)
        for factor in factors:
            scaler.scale(factor * sum(weight.square().sum() for weight in model.parameters())).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return torch.cat([weight.detach().flatten() for weight in model.parameters()])

    torch.testing.assert_close(trained(1024.0, 1, torch.inf, 1), trained(1.0, 1, 1))


@pytest.mark.slow
def test_the_others_wait_for_a_slow_main_process_past_their_groups_time_limit(tmp_path):
    code = f"""
import sys, time, types, torch.distributed as dist
from datetime import timedelta
from pathlib import Path
from incondiff_diffusers.training.devices import main_process_first
rank, done = int(sys.argv[1]), Path({str(tmp_path / "done")!r})
dist.init_process_group("gloo", {(tmp_path / "store").as_uri()!r}, rank=rank, world_size=2)
dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
with main_process_first(types.SimpleNamespace(num_processes=2, is_main_process=rank == 0)):
    assert done.exists() == bool(rank)
    time.sleep(1)
    done.touch()
"""
    processes = [subprocess.Popen([sys.executable, "-c", code, rank]) for rank in "01"]
    assert [process.wait(300) for process in processes] == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("rank", [None, 2])
def test_nothing_of_a_resumed_checkpoint_stays_mapped(scenes_dir, small, tmp_path, rank):
    """Windows could not delete it."""
    run(scenes_dir, out := tmp_path / "out", small, max_train_steps=1, rank=rank)
    trainer = Trainer(parse_options(arguments(scenes_dir, out, resume_from_checkpoint="latest")))
    assert trainer.progress.step == 1 and str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.slow
def test_fine_tuning_on_one_place_holds_out_frames_and_reports_before_and_after(tiny_pipe, tmp_path, caplog):
    (place := tmp_path / "place").mkdir()
    for index in range(8):
        Image.fromarray(shot(10 * index)).save(place / f"{index}.png")
    (training,), (held,) = (part.scenes.values() for part in open_collection(place).split(0.25))
    targets = {held.paths[index] for index in held.pairs[:, 0]}
    assert len(targets) == 2 and len(training) == 6 and not targets & set(training.paths)
    for seed in range(4):
        photo, views = held.draw(np.random.default_rng(seed), 2)
        assert len(views) == 2 and not any(np.array_equal(photo, seen) for seen in training)

    tiny_pipe.save_pretrained(tmp_path / "base")
    with caplog.at_level(logging.INFO, "incondiff_diffusers"):
        run(
            place,
            tmp_path / "out",
            tmp_path / "base",
            max_train_steps=1,
            num_validation_images=1,
            validation_share=0.25,
        )
    assert "before fine-tuning" in caplog.text and "hole_psnr before" in (tmp_path / "out/README.md").read_text()
    assert len(list((tmp_path / "out").glob("*/incondiff_diffusers.py"))) == 2
    assert (tmp_path / "out/incondiff_pipeline.py").exists() and InConDiffInpaintPipeline.from_pretrained(
        tmp_path / "out"
    )


def test_the_extras_leave_out_what_is_known_to_break():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = [Requirement(line) for lines in project["optional-dependencies"].values() for line in lines]
    broken = {"peft": "0.17.0", "av": "14.0.0", "datasets": "4.0.0"}
    assert not [own for own in listed if own.name in broken and broken[own.name] in own.specifier]
    (colmap,) = (own for own in listed if own.name == "pycolmap")
    machines = ("linux", "aarch64"), ("linux", "x86_64"), ("darwin", "arm64")
    assert [colmap.marker.evaluate({"sys_platform": a, "platform_machine": b}) for a, b in machines] == [
        False,
        True,
        True,
    ]
