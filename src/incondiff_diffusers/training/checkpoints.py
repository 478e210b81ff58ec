"""Training state on disk. Files and folders get their names only once whole, so a kill leaves nothing half-saved."""

import copy
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from ..base import InputError
from ..pipeline.loaders import STUB
from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline

FORMAT = 1
INDEX, CARD, LORA = "model_index.json", "README.md", "pytorch_lora_weights.safetensors"
RESULT = ("transformer", "scheduler", "judge", "detailer", LORA, CARD, f"{STUB}.py", INDEX)
"""What a finished run puts in its output folder."""
CARD_MARK = "<!-- Training rewrites this card. Delete this line to keep your changes. -->"
_PROGRESS, _PARTIAL, _AVERAGE = "progress.json", ".partial", "state/average.safetensors"


@dataclass
class Progress:
    step: int = 0
    examples: int = 0
    """How many examples were used, so that a run resumed with another batch size repeats none."""
    settings: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, str] = field(default_factory=dict)
    """What the model card inherits from the pretrained model."""
    before: dict[str, float] = field(default_factory=dict)
    """The pretrained model's validation figures."""


def read_progress(folder: Path) -> Progress:
    try:
        stored = json.loads((folder / _PROGRESS).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / _PROGRESS} is damaged; move that checkpoint away.") from error
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} was written by a newer release of incondiff-diffusers; upgrade to resume it.")
    stored["settings"] = {"optimizer": "adamw", "contrast_weight": 0.0} | stored["settings"]
    return Progress(**{part.name: stored[part.name] for part in fields(Progress) if part.name in stored})


def list_checkpoints(output_dir: Path) -> list[Path]:
    """List a run's checkpoints, oldest first. A renamed one is not listed, and so never deleted."""
    folders = [path.parent for path in output_dir.glob(f"checkpoint-*/{_PROGRESS}")]
    steps = {folder: folder.name.removeprefix("checkpoint-") for folder in folders}
    return sorted((folder for folder in folders if steps[folder].isdecimal()), key=lambda folder: int(steps[folder]))


def find_checkpoint(output_dir: Path, resume: str | None) -> Path | None:
    """Return the checkpoint to resume, or None for a new run. Refuse a run that would overwrite other work."""
    if output_dir.exists() and not output_dir.is_dir():
        raise InputError(f"--output_dir {output_dir} is a file.")
    existing, folder = list_checkpoints(output_dir), None
    if resume == "latest":
        folder = existing[-1] if existing else None
    elif resume:
        folder = next((path for path in (output_dir / resume, Path(resume)) if (path / _PROGRESS).exists()), None)
        if folder is None:
            raise InputError(f"--resume_from_checkpoint {resume}: no such checkpoint.")
    if existing and not (folder and folder.samefile(existing[-1])):
        raise InputError(
            f"{output_dir} already holds a run, up to {existing[-1].name}: "
            "pass --resume_from_checkpoint latest, or choose another --output_dir."
        )
    if not existing and (taken := [path for name in ("checkpoint-*", *RESULT) for path in output_dir.glob(name)]):
        raise InputError(f"{output_dir} already holds {taken[-1].name}: choose another --output_dir.")
    return folder


@contextmanager
def writing(output_dir: Path, is_main: bool = True) -> Iterator[None]:
    """Delete what is half-written however a save ends, and report a failed write in one line."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:  # Each library has its own for a failed write.
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        last = [f" {folder.name} is intact." for folder in list_checkpoints(output_dir)[-1:]]
        raise InputError(
            f"Cannot write to {output_dir} ({cause}); free some space, or train elsewhere.{''.join(last)}"
        ) from error
    finally:
        if is_main:
            shutil.rmtree(output_dir / _PARTIAL, ignore_errors=True)


def save_checkpoint(
    accelerator: Accelerator,
    export: Callable[[Path], None],
    output_dir: Path,
    progress: Progress,
    limit: int | None,
) -> None:
    """Save what `export` writes, which loads with `from_pretrained`, and under `state` all that resuming needs."""
    partial = output_dir / _PARTIAL
    if accelerator.is_main_process:
        shutil.rmtree(partial, ignore_errors=True)
    accelerator.wait_for_everyone()
    accelerator.save_state(str(partial / "state"))
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        export(partial)
        (partial / _PROGRESS).write_text(json.dumps({"format": FORMAT, **asdict(progress)}, indent=2))
        partial.rename(output_dir / f"checkpoint-{progress.step}")
        for old in list_checkpoints(output_dir)[:-limit] if limit else []:
            shutil.rmtree(partial, ignore_errors=True)
            shutil.rmtree(old.rename(partial))
    accelerator.wait_for_everyone()


def load_state(accelerator: Accelerator, folder: Path) -> None:
    """Restore the model and optimiser that `accelerator` prepared."""
    try:
        accelerator.load_state(str(folder / "state"))
    except (FileNotFoundError, ValueError) as error:
        raise InputError(
            f"Cannot resume from {folder}: {error}. Resume with the kind of launch and the precision that wrote it, "
            "or start a new run from it with --pretrained_model_name_or_path."
        ) from error


def export_average(averaged: InConDiffInpaintPipeline, folder: Path) -> None:
    export_pipeline(averaged, folder, torch.float32)
    if (folder / LORA).exists():  # Merging rounds, so the exported weights cannot be taken apart again.
        save_model(averaged.transformer, str(folder / _AVERAGE))


def load_average(averaged: InConDiffInpaintPipeline, folder: Path) -> None:
    """Take a LoRA apart from the weights again. `averaged` was loaded from `folder`."""
    if (folder / LORA).exists():
        load_model(averaged.transformer, folder / _AVERAGE)


def save_result(export: Callable[[Path], None], output_dir: Path, card: str) -> None:
    """Replace the files one by one and the index last, so that a folder with an index always loads."""
    shutil.rmtree(output_dir / _PARTIAL, ignore_errors=True)
    export(output_dir / _PARTIAL)
    save_card(output_dir, card)


def save_card(output_dir: Path, card: str) -> None:
    """Write the model card, unless the user has taken it over, and move it into place with whatever else is staged."""
    partial = output_dir / _PARTIAL
    partial.mkdir(exist_ok=True)
    if not (output_dir / CARD).exists() or CARD_MARK.encode() in (output_dir / CARD).read_bytes():
        (partial / CARD).write_text(f"{card}\n{CARD_MARK}\n", encoding="utf-8")
    for file in sorted((path for path in partial.rglob("*") if path.is_file()), key=lambda path: path.name == INDEX):
        target = output_dir / file.relative_to(partial)
        target.parent.mkdir(exist_ok=True)
        file.replace(target)
    shutil.rmtree(partial)


def export_pipeline(pipe: InConDiffInpaintPipeline, folder: Path, dtype: torch.dtype) -> None:
    """A LoRA is written twice: alone, and merged into the pipeline's weights."""
    transformer = copy.deepcopy(pipe.transformer).cpu()
    if getattr(transformer, "peft_config", None):
        transformer.save_lora_adapter(folder)
        transformer.fuse_lora()
        transformer.unload_lora()
    torch.nn.Module.to(transformer, dtype)
    # Where the weights were loaded from is a path of the user's, which must not travel with the model.
    transformer.register_to_config(_name_or_path="")
    defaults = {name: pipe.config[name] for name in ("num_inference_steps", "jump_length", "jump_n_sample")}
    InConDiffInpaintPipeline(transformer, pipe.scheduler, **defaults).save_pretrained(folder)
