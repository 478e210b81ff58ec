"""The model card, and the upload to the Hugging Face Hub."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData, create_repo, upload_folder
from huggingface_hub.errors import EntryNotFoundError

from ..base import InputError
from ..pipeline.pipeline_incondiff_inpaint import InConDiffInpaintPipeline
from .checkpoints import CARD, RESULT, Progress
from .options import SCHEDULER_FLAGS

_TEXT = """\
# InConDiff inpainting model

Fills a hole in a photo with what other photos of the same place saw there. It needs the `incondiff-diffusers` package.

```python
from incondiff_diffusers import InConDiffInpaintPipeline

pipe = InConDiffInpaintPipeline.from_pretrained("{name}")
pipe("photo.jpg", "mask.png", "context.jpg").images[0].save("filled.png")
```
{lora}
## Training

{parameters:,} parameters, {start} for {progress.step:,} steps on {progress.examples:,} examples.

| Setting or figure | Value |
|---|---|
{rows}

## Limits

What no view shows is invented. The model can reproduce parts of its training photos.
"""
_LORA = """
These weights have the LoRA merged in. To switch it on and off, load the base model and call
`pipe.load_lora_weights("{name}")`.
"""


def origin_of(source: str | None) -> dict[str, str]:
    """The card fields that a model fine-tuned from `source` inherits: its licence, and its name if it is on the Hub."""
    if not source:
        return {}
    local = Path(source).is_dir()
    origin = {"start": "fine-tuned"} if local else {"start": "fine-tuned", "base_model": source}
    if local and not (Path(source) / CARD).exists():
        return origin
    try:
        licence = ModelCard.load(Path(source) / CARD if local else source, ignore_metadata_errors=True).data.license
    except EntryNotFoundError:
        return origin
    return origin | {"license": licence} if licence else origin


def model_card(
    pipe: InConDiffInpaintPipeline, options: Namespace, progress: Progress, figures: dict[str, float]
) -> str:
    """Write the model card. It names no file or folder, since it may be published."""
    name = options.hub_model_id or "path/to/this/folder"
    facts = progress.settings | {flag: pipe.scheduler.config[flag] for flag in SCHEDULER_FLAGS}
    facts |= {figure: f"{value:.4g}" for figure, value in figures.items()}
    facts |= {f"{name} before": f"{value:.4g}" for name, value in progress.before.items() if "validation/" in name}
    data = ModelCardData(
        library_name="diffusers",
        pipeline_tag="image-to-image",
        tags=["incondiff", "inpainting", *["lora"] * bool(options.rank)],
        base_model=progress.origin.get("base_model"),
        license=progress.origin.get("license"),
    )
    return f"---\n{data.to_yaml()}\n---\n\n" + _TEXT.format(
        name=name,
        lora=_LORA.format(name=name) if options.rank else "",
        parameters=sum(weight.numel() for key, weight in pipe.transformer.named_parameters() if "lora_" not in key),
        start=progress.origin.get("start", "trained from scratch"),
        progress=progress,
        rows="\n".join(f"| `{key}` | {value} |" for key, value in facts.items() if value is not None),
    )


def open_repository(options: Namespace) -> str:
    """Call this before training, so that a missing token costs no time. Returns the repository's full name."""
    with _explained(f"Cannot create {options.hub_model_id} on the Hub; check the name, and run `hf auth login`"):
        return create_repo(options.hub_model_id, private=not options.hub_public, exist_ok=True).repo_id


def push(output_dir: Path, repository: str, step: int) -> None:
    """Upload the result alone: no checkpoint, no log with its pictures, and nothing else that lies in the folder."""
    with _explained(f"The model is in {output_dir}, but its upload failed; resume the run to try again"):
        upload_folder(
            repo_id=repository,
            folder_path=output_dir,
            allow_patterns=[f"{name}/*" if (output_dir / name).is_dir() else name for name in RESULT],
            commit_message=f"Train to step {step}",
        )


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub's client raises its own errors and those of its HTTP library.
        raise InputError(f"{what} ({str(error).partition(chr(10))[0]})") from error
