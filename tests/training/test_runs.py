"""Runs that are killed, resumed, or spread over processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from incondiff_diffusers import InConDiffInpaintPipeline, InputError
from incondiff_diffusers.training.checkpoints import list_checkpoints, read_progress

from helpers import ROOT
from helpers.training import arguments, distance, run, save_small_model

RESUMABLE = {
    "resume_from_checkpoint": "latest",
    "checkpointing_steps": 2,
    "checkpoints_total_limit": 1,
    "lr_scheduler": "cosine",
    "lr_warmup_steps": 1,
    "reference_dropout": 0.3,
}
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, and gloo on loopback")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_small_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def unbroken(scenes_dir, base, tmp_path_factory):
    """A run's output, and copies of its folder from before each change to it: what a kill would have left."""
    root = tmp_path_factory.mktemp("unbroken")
    output, copies, watching = root / "out", [], True

    def copy_folder(event, details):
        nonlocal watching
        changes = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and details[1] == "w")
        if watching and changes and output.exists():
            watching = False
            copies.append(shutil.copytree(output, root / str(len(copies)), copy_function=os.link))
            watching = True

    sys.addaudithook(copy_folder)
    try:
        run(scenes_dir, output, base, **RESUMABLE)
    finally:
        watching = False
    return output, copies


@pytest.mark.slow
def test_a_run_stopped_anywhere_in_a_save_resumes_to_the_same_weights(scenes_dir, base, unbroken):
    output, copies = unbroken
    # Of the moments that differ only inside the hidden folder being filled or emptied, the first and the last.
    moments = {}
    for folder in copies:
        visible = frozenset(path.relative_to(folder) for path in folder.glob("[!.]*/*")) | {*os.listdir(folder)}  # noqa: PTH208
        moments.setdefault(visible, []).append(folder)
    assert len(moments) >= 8
    for folder in {folder for same in moments.values() for folder in (same[0], same[-1])}:
        for saved in (folder, *folder.glob("checkpoint-*")):
            if saved != folder or (folder / "model_index.json").exists():
                InConDiffInpaintPipeline.from_pretrained(saved)
        run(scenes_dir, folder, base, **RESUMABLE)
        assert distance(folder, output) == 0
        assert not (folder / ".partial").exists()


@pytest.mark.slow
@linux_only
def test_the_script_killed_during_a_save_resumes_to_the_same_weights(scenes_dir, base, unbroken, tmp_path):
    code = (
        "import os, runpy, sys;"
        "second = lambda: os.path.exists('out/checkpoint-2') and os.path.exists('out/.partial/state/optimizer.bin');"
        "sys.addaudithook(lambda event, _: event == 'open' and second() and os.kill(os.getpid(), 9));"
        f"runpy.run_path({str(ROOT / 'train_incondiff.py')!r}, run_name='__main__')"
    )
    flags = arguments(scenes_dir, "out", base, **RESUMABLE)
    done = subprocess.run([sys.executable, "-c", code, *flags], cwd=tmp_path, env=ENVIRONMENT)
    assert done.returncode == -signal.SIGKILL
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".partial", "checkpoint-2"]
    run(scenes_dir, tmp_path / "out", base, **RESUMABLE)
    assert distance(tmp_path / "out", unbroken[0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("rank", [None, 2])
def test_a_resumed_run_remembers_its_settings(scenes_dir, base, tmp_path, rank):
    if rank:
        pytest.importorskip("peft")
    flags = {"rank": rank, "learning_rate": 0.01, "seed": 5, "train_batch_size": 3, "mu": -1}
    run(scenes_dir, tmp_path / "whole", base, **flags)
    run(scenes_dir, tmp_path / "parts", base, **flags, max_minutes=0)
    assert [folder.name for folder in list_checkpoints(tmp_path / "parts")] == ["checkpoint-1"]
    with pytest.raises(InputError, match="--rank 4: the run to resume has"):
        run(scenes_dir, tmp_path / "parts", resume_from_checkpoint="latest", rank=4)
    run(scenes_dir, tmp_path / "parts", resume_from_checkpoint="latest", train_batch_size=None)
    assert distance(tmp_path / "parts", tmp_path / "whole") == 0 < distance(tmp_path / "parts", base)


def test_flags_given_on_resuming_take_effect(scenes_dir, base, tmp_path, caplog):
    run(scenes_dir, tmp_path, base, max_train_steps=1, ema_decay=0)
    (tmp_path / "README.md").write_text("My own card")
    run(scenes_dir, tmp_path, resume_from_checkpoint="checkpoint-1", learning_rate=0, train_batch_size=5)
    assert distance(tmp_path, tmp_path / "checkpoint-1") == 0
    assert read_progress(tmp_path / "checkpoint-3").examples == 2 + 2 * 5
    assert "--learning_rate changes from 0.0004 to 0.0" in caplog.text
    assert (tmp_path / "README.md").read_text() == "My own card"


@pytest.mark.slow
def test_other_work_is_never_overwritten(scenes_dir, base, unbroken, tmp_path):
    run(scenes_dir, tmp_path, base, checkpointing_steps=2)
    for resume in (None, "checkpoint-2", unbroken[0] / "checkpoint-3"):
        with pytest.raises(InputError, match="already holds a run, up to checkpoint-3"):
            run(scenes_dir, tmp_path, base, resume_from_checkpoint=resume)
    with pytest.raises(InputError, match=r"already holds model_index\.json"):
        run(scenes_dir, base, base, resume_from_checkpoint="latest")
    (tmp_path / "checkpoint-2").rename(tmp_path / "checkpoint-best")
    run(scenes_dir, tmp_path, max_train_steps=4, resume_from_checkpoint="latest", checkpoints_total_limit=1)
    assert sorted(path.name for path in tmp_path.glob("checkpoint-*")) == ["checkpoint-4", "checkpoint-best"]


def test_a_diverged_run_keeps_its_last_good_checkpoint(scenes_dir, base, tmp_path):
    run(scenes_dir, tmp_path, base, max_train_steps=1)
    with pytest.raises(InputError, match="not finite at step"):
        run(scenes_dir, tmp_path, **RESUMABLE, learning_rate=1e30)
    assert [folder.name for folder in list_checkpoints(tmp_path)] == ["checkpoint-1"]
    InConDiffInpaintPipeline.from_pretrained(tmp_path)


def launch(config, script, flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", f"--config_file={ROOT / 'configs' / config}"]
    command += [
        "--num_processes=2",
        "--mixed_precision=no",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={port}",
    ]
    environment = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*command, script, *flags], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@linux_only
def test_two_processes_end_with_the_weights_of_one(scenes_dir, base, unbroken, tmp_path):
    launch(
        "ddp.yaml", ROOT / "train_incondiff.py", arguments(scenes_dir, tmp_path, base, **RESUMABLE, train_batch_size=1)
    )
    assert (tmp_path / "checkpoint-3" / "state" / "random_states_1.pkl").exists()
    assert read_progress(tmp_path / "checkpoint-3").examples == 6
    assert distance(tmp_path, unbroken[0]) < 0.01 * distance(base, unbroken[0])


# accelerate turns FSDP on only where it finds GPUs, so this script does it by hand. It stops after a step and resumes.
FSDP_ON_CPU = """
import sys
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState
from incondiff_diffusers.training import loop, options

def sharding(settings, make=loop.make_accelerator):
    accelerator = make(settings)
    accelerator.state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
    accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin()
    return accelerator

loop.make_accelerator, finish, Accelerator.end_training = sharding, Accelerator.end_training, lambda self: None
for stop in (["--max_minutes=0"], []):
    trainer = loop.Trainer(options.parse_options(sys.argv[1:] + stop))
    weight = trainer.model.decoder[0].attn2.to_k.weight
    assert 2 * len(weight.to_local()) == len(weight)
    trainer.run()
    trainer.accelerator.wait_for_everyone()
finish(trainer.accelerator)
"""


@pytest.mark.slow
@linux_only
def test_sharded_and_resumed_training_ends_with_the_weights_of_one_process(scenes_dir, base, unbroken, tmp_path):
    (tmp_path / "script.py").write_text(FSDP_ON_CPU)
    flags = arguments(scenes_dir, tmp_path / "out", base, **RESUMABLE, train_batch_size=1, gradient_checkpointing=True)
    launch("fsdp.yaml", tmp_path / "script.py", flags)
    assert distance(tmp_path / "out", unbroken[0]) < 0.01 * distance(base, unbroken[0])
