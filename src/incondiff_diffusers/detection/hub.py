"""Load models from the Hugging Face Hub: from the cache if they are in it, and without waiting for a silent Hub."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, httpx

from ..base.files import local

DETECTOR, OUTLINER = "facebook/detr-resnet-50", "facebook/sam2.1-hiera-tiny"
REVISIONS = {DETECTOR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", OUTLINER: "de431c4043854a71d8101e17995dfe596bf101a5"}
"""The commits of the default models, so that a later upload cannot change what is found."""
ANSWER_SECONDS = 14
"""How long the Hub may take to answer. More suits a slower line, and holds up each call where the Hub is blocked."""
_CONNECT_SECONDS = 6
"""Behind a firewall this passes once for each of the Hub's addresses."""
_RETRIES = 3
"""How often a Hub that is busy, or drops the connection, is asked again. The pauses are 1, 2 and 4 s, or its own."""


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """Call `kind.from_pretrained`. The Hub is asked only for what is not on the disk, and only if it answers."""
    options["revision"] = revision = REVISIONS.get(name)
    try:
        return kind.from_pretrained(_folder_of(name, revision), local_files_only=True, **options)
    except OSError:
        if local(name).exists():
            raise
    with _if_the_hub_answers(name, "config.json", revision):
        if options.get("use_safetensors"):
            _announce(name, hf_hub_url(name, "model.safetensors", revision=revision))
        return kind.from_pretrained(name, **options)


def download_file(title: str, repository: str, filename: str, revision: str) -> str:
    """Return the path of one file of the Hub, which is downloaded under this `title` unless it is on the disk."""
    if isinstance(cached := try_to_load_from_cache(repository, filename, revision=revision), str):
        return cached
    with _if_the_hub_answers(repository, filename, revision):
        _announce(title, hf_hub_url(repository, filename, revision=revision))
        return hf_hub_download(repository, filename, revision=revision)


def _folder_of(name: str, revision: str | None) -> str:
    """A model's folder in the cache, or else its name. Given a name, the Hub's client goes online for its telemetry."""
    with suppress(HFValidationError):
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and not local(name).exists():
            return str(Path(config).parent)
    return name


@contextmanager
def _if_the_hub_answers(repository: str, filename: str, revision: str | None) -> Iterator[None]:
    """Ask for a file with a deadline, before a download whose own requests would be repeated for minutes."""
    try:
        answer = http_backoff(
            "HEAD",
            hf_hub_url(repository, filename, revision=revision),
            headers=build_hf_headers(),
            follow_redirects=False,
            timeout=httpx.Timeout(ANSWER_SECONDS, connect=_CONNECT_SECONDS),
            max_retries=_RETRIES,
            retry_on_exceptions=(httpx.ReadError, httpx.RemoteProtocolError),
        )
        if answer.is_error:
            hf_raise_for_status(answer)
        yield
    except httpx.RequestError as error:
        raise OSError(f"it is not downloaded yet, and the Hub does not answer ({error}); check the network") from error


def _announce(title: str, url: str) -> None:
    """Say that a download starts. The size is left out if the Hub is busy, or the weights are in several files."""
    size = None
    with suppress(httpx.HTTPError):
        size = get_hf_file_metadata(url, timeout=ANSWER_SECONDS).size
    amount = f" ({size / 1e6:.0f} MB)" if size else ""
    print(f"Downloading {title}{amount}, which is kept for later.", file=sys.stderr)
