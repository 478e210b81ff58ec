"""First calls, which find no model on the disk, against a stand-in for the Hub."""

import itertools
import re
import socket
import subprocess
import sys

import pytest
import transformers

from incondiff_diffusers.detection.hub import ANSWER_SECONDS, DETECTOR, REVISIONS
from incondiff_diffusers.detection.networks import load_weights

from helpers.hub import Hub

FIRST_CALL = """
import warnings
import numpy as np
from skimage import data
from incondiff_diffusers import InConDiffInpaintPipeline, InputError, Segmenter, bundled_checkpoint
from incondiff_diffusers.detection import hub
from incondiff_diffusers.detection.outliner import Outliner

hub.ANSWER_SECONDS = 2  # The three waits below would otherwise take most of a minute.

pipe, scene = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint()), data.coffee()
photo, hole = scene[100:260, 100:320].copy(), np.pad(np.ones((30, 30), bool), ((60, 70), (90, 100)))
photo[hole] = 0
with warnings.catch_warnings(record=True) as caught:
    print(pipe(photo, hole, scene[100:260, 110:330]).context_used)
print(*(f"{own.category.__name__}: {own.message}" for own in caught), sep="\\n")
for load in (lambda: Outliner("cpu"), lambda: Segmenter("me/segmenter")):
    try:
        load()
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("state", ["silent", "refusing"])
def test_a_first_call_goes_on_without_the_hub(tmp_path, state):
    with Hub(tmp_path) as hub, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub.stalled = []
        endpoint = hub.url if state == "silent" else f"http://127.0.0.1:{closed.getsockname()[1]}"
        printed = hub.python(FIRST_CALL, HF_ENDPOINT=endpoint, HF_HUB_ETAG_TIMEOUT="3600")
    assert "[[True]]" in printed and re.search(f"StrangerCheckWarning: .*{DETECTOR}.*does not answer", printed)
    assert printed.count("does not answer") == 3 and ANSWER_SECONDS < 15
    asked = [*REVISIONS.items(), ("me/segmenter", "main")] if state == "silent" else []
    assert hub.stalled == [f"/{name}/resolve/{revision}/config.json" for name, revision in asked]


LOAD = """
import io, sys, transformers

class Terminal(io.StringIO):
    isatty = lambda self: True

sys.stderr = Terminal()
from incondiff_diffusers.detection import hub, networks
hub.REVISIONS["me/model"] = {revision!r}
for _ in range(2):
    with networks.loading("me/model"):
        model = networks.load_weights(transformers.ResNetModel, "me/model")
print(model.config.embedding_size, sys.stderr.getvalue())
"""


@pytest.mark.slow
def test_the_pinned_revision_is_downloaded_once_with_its_size_and_progress(tmp_path):
    revisions = []
    with Hub(tmp_path) as hub:
        for size in (8, 16):
            config = transformers.ResNetConfig(embedding_size=size, hidden_sizes=[256], depths=[1], layer_type="basic")
            transformers.ResNetModel(config).save_pretrained(tmp_path / str(size))
            revisions.append(hub.commit("me/model", tmp_path / str(size)))
        printed = hub.python(LOAD.format(revision=revisions[0]), HF_HUB_DISABLE_PROGRESS_BARS="0")
    assert printed.startswith("8 ") and printed.count("Downloading me/model (2 MB)") == 1
    assert re.search(r"model\.safetensors: 100%", printed) and "Loading weights" not in printed
    assert hub.downloads.count(("me/model", "model.safetensors")) == 1


WITHOUT_CONNECTION = """
import os, socket, sys
from huggingface_hub import constants

constants.AGENT_HARNESSES_PATH = sys.argv[1]  # The client's telemetry stays quiet for a day after it wrote this file.
socket.socket.connect = lambda *_: os._exit(1)
from incondiff_diffusers import Segmenter

print(Segmenter().classes[0])
"""


@pytest.mark.slow
def test_a_detector_that_is_on_the_disk_loads_without_a_connection(segmenter, tmp_path):
    command = sys.executable, "-c", WITHOUT_CONNECTION, str(tmp_path / "absent.json")
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == segmenter.classes[0]


DOWNLOADS = """
import time, transformers
from incondiff_diffusers.detection import hub, networks

time.sleep = lambda seconds: None  # The pauses before a request is repeated.
for name in {names!r}:
    try:
        if name.startswith("file/"):
            hub.download_file("a file", name, "config.json", "main")
        else:
            with networks.loading(name):
                networks.load_weights(transformers.ResNetModel, name)
        print(name, "loaded")
    except (OSError, ValueError) as error:
        print(name, " ".join(str(error).split()))
"""


def first_downloads(folder, mishaps):
    """Download each repository of `mishaps` from a Hub that has them, and return what became of each."""
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(folder / "model")
    with Hub(folder) as hub:
        for name, answers in mishaps.items():
            hub.commit(name, folder / "model")
            hub.mishaps[name] = list(answers)
        printed = hub.python(DOWNLOADS.format(names=list(mishaps)))
    return dict(line.split(" ", 1) for line in printed.splitlines()), hub.mishaps


@pytest.mark.slow
def test_a_first_download_outlasts_one_mishap_at_any_request(tmp_path):
    mishaps = {"model/slow": ["slow"]}
    for kind, requests in {"file": 3, "model": 5}.items():
        for mishap, before in itertools.product([429, 503, "drop"], range(requests)):
            mishaps[f"{kind}/{mishap}-after-{before}"] = [None] * before + [mishap]
    outcomes, unmet = first_downloads(tmp_path, mishaps)
    assert outcomes == dict.fromkeys(mishaps, "loaded")
    assert not any(unmet.values())


@pytest.mark.slow
def test_a_hub_that_stays_busy_is_given_up_after_a_few_requests(tmp_path):
    outcomes, unmet = first_downloads(tmp_path, {"model/busy": [503] * 10, "file/dropped": ["drop"] * 10})
    assert re.search("cannot be loaded.*503", outcomes["model/busy"])
    assert "does not answer" in outcomes["file/dropped"]
    assert [len(answers) for answers in unmet.values()] == [6, 6]


def test_no_layer_is_replaced_by_code_from_the_hub(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    assert not load_weights(transformers.ResNetModel, str(tmp_path)).use_kernels
