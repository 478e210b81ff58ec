"""Training state on disk. A folder gets its name only once it is whole, so a killed run leaves nothing half-saved."""

import json
import shutil
from pathlib import Path

from accelerate import Accelerator

from ..images import InputError
from ..pipeline.inpaint import InConDiffInpaintPipeline

FORMAT = 1
_PROGRESS = "progress.json"


def list_checkpoints(output_dir: Path) -> list[Path]:
    """Oldest first."""
    folders = [path.parent for path in output_dir.glob(f"checkpoint-*/{_PROGRESS}")]
    return sorted(folders, key=read_step)


def find_checkpoint(output_dir: Path, resume: str | None) -> Path | None:
    """The checkpoint to go on from, or None for a new run."""
    existing = list_checkpoints(output_dir)
    if resume == "latest" and existing:
        return existing[-1]
    if resume in (None, "latest"):
        if existing or (output_dir / "model_index.json").exists():
            fix = "pass --resume_from_checkpoint latest, or " if existing else ""
            raise InputError(f"{output_dir} already holds a model: {fix}choose another --output_dir.")
        return None
    for folder in (Path(resume), output_dir / str(resume)):
        if (folder / _PROGRESS).exists():
            return folder
    raise InputError(f"--resume_from_checkpoint {resume}: no such checkpoint.")


def read_step(folder: Path) -> int:
    progress = json.loads((folder / _PROGRESS).read_text())
    if progress["format"] > FORMAT:
        raise InputError(f"{folder} was written by a newer release of incondiff-diffusers; upgrade to resume it.")
    return progress["step"]


def save_checkpoint(
    accelerator: Accelerator, averaged: InConDiffInpaintPipeline, output_dir: Path, step: int, limit: int | None
) -> None:
    """The averaged pipeline, which loads with `from_pretrained`, and under `state` all that resuming needs."""
    partial, folder = output_dir / ".partial", output_dir / f"checkpoint-{step}"
    accelerator.save_state(str(partial / "state"))
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        averaged.save_pretrained(partial)
        (partial / _PROGRESS).write_text(json.dumps({"format": FORMAT, "step": step}))
        if folder.exists():
            _discard(folder)
        partial.rename(folder)
        for old in list_checkpoints(output_dir)[:-limit] if limit else []:
            if old != folder:
                _discard(old)
    accelerator.wait_for_everyone()


def _discard(folder: Path) -> None:
    discarded = folder.with_name(".discarded")
    shutil.rmtree(discarded, ignore_errors=True)
    shutil.rmtree(folder.rename(discarded))
