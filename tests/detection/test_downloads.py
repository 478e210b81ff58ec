"""First calls, which find no model on the disk, against a stand-in for the Hub."""

import re
import socket

import pytest
import transformers

from incondiff_diffusers.detection.hub import ANSWER_SECONDS, DETECTOR, REVISIONS

from helpers.hub import Hub

FIRST_CALL = """
import warnings
import numpy as np
from skimage import data
from incondiff_diffusers import InConDiffInpaintPipeline, InputError, Segmenter, bundled_checkpoint
from incondiff_diffusers.detection.outliner import Outliner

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
