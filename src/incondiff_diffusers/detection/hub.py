"""Load models from the Hugging Face Hub: from the cache if they are in it, and without waiting for a silent Hub."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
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
    with _if_the_hub_answers(name, "config.json", revision):
        if options.get("use_safetensors"):
            size = None
            with suppress(RemoteEntryNotFoundError):  # The weights are in several files.
                size = get_hf_file_metadata(hf_hub_url(name, "model.safetensors", revision=revision)).size
            _announce(name, size)
        return kind.from_pretrained(name, **options)


def download_file(title: str, repository: str, filename: str, revision: str) -> str:
    """Return the path of one file of the Hub, which is downloaded under this `title` unless it is on the disk."""
    if isinstance(cached := try_to_load_from_cache(repository, filename, revision=revision), str):
        return cached
    with _if_the_hub_answers(repository, filename, revision) as size:
        _announce(title, size)
        return hf_hub_download(repository, filename, revision=revision)


@contextmanager
def _if_the_hub_answers(repository: str, filename: str, revision: str | None) -> Iterator[int | None]:
    """Ask for a file's size with a deadline, before a download whose own requests would be repeated for minutes."""
    try:
        yield get_hf_file_metadata(hf_hub_url(repository, filename, revision=revision), timeout=ANSWER_SECONDS).size
    except httpx.RequestError as error:
        raise OSError(f"it is not downloaded yet, and the Hub does not answer ({error}); check the network") from error


def _announce(title: str, size: int | None) -> None:
    print(f"Downloading {title}{f' ({size / 1e6:.0f} MB)' if size else ''}, which is kept for later.", file=sys.stderr)
