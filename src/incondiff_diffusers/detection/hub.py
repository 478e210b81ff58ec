"""Models from the Hugging Face Hub: taken from the disk where they are on it, and never waited for in silence."""

import sys
from contextlib import suppress
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import httpx

from ..base.files import local

DETECTOR, OUTLINER = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
REVISIONS = {DETECTOR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", OUTLINER: "de431c4043854a71d8101e17995dfe596bf101a5"}
"""The commits of the default models, so that a later upload cannot change what is found."""
ANSWER_SECONDS = 6
"""How long the Hub may take to answer. More suits a slower line, and holds up each call where the Hub is blocked."""


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """Call `kind.from_pretrained`. The Hub is asked only for what is not on the disk, and only if it answers."""
    options["revision"] = revision = REVISIONS.get(name)
    try:
        return kind.from_pretrained(name, local_files_only=True, **options)
    except OSError:
        if local(name).exists():
            raise
    try:
        # The library's own requests are repeated for minutes, so a single one with a deadline goes first.
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=ANSWER_SECONDS)
        if options.get("use_safetensors"):
            _announce(name, revision)
        return kind.from_pretrained(name, **options)
    except httpx.TransportError as error:
        raise OSError(f"it is not downloaded yet, and the Hub does not answer ({error}); check the network") from error


def _announce(name: str, revision: str | None) -> None:
    """Say on standard error that a model's weights are being downloaded, with their size if they are one file."""
    size = None
    with suppress(RemoteEntryNotFoundError):
        size = get_hf_file_metadata(hf_hub_url(name, "model.safetensors", revision=revision)).size
    print(f"Downloading {name}{f' ({size / 1e6:.0f} MB)' if size else ''}, which is kept for later.", file=sys.stderr)
