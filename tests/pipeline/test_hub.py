"""Publishing and loading by Hub id: the real client, in new processes, against a stand-in on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint

from helpers import TESTS
from helpers.hub import Hub
from helpers.pipelines import make_pipe

pytestmark = pytest.mark.slow

PRELUDE = f"""
import json, sys
import numpy as np, pytest, torch
from incondiff_diffusers import InConDiffInpaintPipeline, InputError, register
sys.path.insert(0, {str(TESTS)!r})
from helpers.pipelines import fill, make_pipe

load = InConDiffInpaintPipeline.from_pretrained
picture = lambda pipe: fill(pipe, np.zeros((16, 16, 3)), np.eye(16)).tolist()
first, second = (picture(make_pipe("unguided", seed)) for seed in (0, 1))
assert first != second
"""


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as hub:
        for seed, branch in enumerate(("main", "v2")):
            make_pipe("unguided", seed).save_pretrained(tmp_path / branch)
            hub.commit("me/model", tmp_path / branch, branch)
        yield hub


def test_loading_by_id_online_and_then_offline(hub, tmp_path):
    make_pipe("unguided", 1).to(dtype=torch.float16).save_pretrained(
        tmp_path / "half", variant="fp16", max_shard_size="50KB"
    )
    hub.commit("me/variants", tmp_path / "half")
    hub.commit("me/variants", hub.files("me/model"))
    extras = {"pipeline.py": b"raise SystemExit(1)", "transformer/diffusion_pytorch_model.bin": b"pickle"}
    hub.commit("me/model", extras)
    hub.commit("me/pickled", {name: data for name, data in hub.files("me/model").items() if "safetensors" not in name})
    hub.commit("me/replaced", hub.files("me/model"))
    hub.python(f"""{PRELUDE}
from diffusers import DDIMScheduler
pipe = load("me/model")
assert picture(pipe) == first and pipe.name_or_path == "me/model"
assert picture(load("me/model", revision="v2", cache_dir={str(tmp_path / "cache")!r})) == second
assert picture(load("me/model", device_map="cpu")) == picture(load("me/model", device_map="balanced")) == first
assert load("me/model", dtype=torch.bfloat16).dtype == torch.bfloat16
half = load("me/variants", variant="fp16", dtype=torch.float16)
assert picture(half) == picture(make_pipe("unguided", 1).to(dtype=torch.float16))
stock = DDIMScheduler.from_config(pipe.scheduler.config)
assert load("me/model", scheduler=stock).scheduler is stock
assert picture(load("me/replaced", transformer=make_pipe("unguided", 1).transformer)) == second
assert load("me/model", num_inference_steps=7).config.num_inference_steps == 7
with pytest.raises(InputError, match="'me/pickled'.*never read"):
    load("me/pickled")
with pytest.raises(InputError, match="fp16.safetensors"):
    load("me/model", variant="fp16")
with pytest.raises(OSError, match="(?s)not a folder.*Repository Not Found"):
    load("runs/mistyped")
with pytest.raises(OSError, match="Revision Not Found"):
    load("me/model", revision="v3")
with pytest.raises(OSError, match="local_files_only"):
    load("me/model", revision="v2", local_files_only=True)
""")
    weights = "transformer/diffusion_pytorch_model.safetensors"
    assert not {name for _, name in hub.downloads} & extras.keys()
    assert not {("me/variants", weights), ("me/replaced", weights)} & set(hub.downloads)
    assert hub.downloads.count(("me/model", weights)) == 2, "once for each revision"
    assert list((tmp_path / "cache").rglob("*.safetensors"))

    hub.repos.clear()
    hub.python(PRELUDE + "assert picture(load('me/model')) == first", HF_HUB_OFFLINE="1")


def test_pushing_registering_and_lora(hub):
    pytest.importorskip("peft")
    hub.python(f"""{PRELUDE}
import tempfile, huggingface_hub, peft
from diffusers import AutoPipelineForInpainting, DiffusionPipeline
make_pipe("unguided", 1).push_to_hub("me/pushed", private=True)
assert picture(load("me/pushed")) == second

with pytest.raises((ValueError, AttributeError)):
    DiffusionPipeline.from_pretrained("me/model")
register()
register()
for loader in (DiffusionPipeline, AutoPipelineForInpainting):
    for source in ("me/model", InConDiffInpaintPipeline.download("me/model")):
        pipe = loader.from_pretrained(source)
        assert type(pipe) is InConDiffInpaintPipeline and picture(pipe) == first
pipe.push_to_hub("me/registered")

pipe.transformer.add_adapter(peft.LoraConfig(r=2, target_modules=["decoder_embed"], init_lora_weights=False))
with tempfile.TemporaryDirectory() as folder:
    pipe.transformer.save_lora_adapter(folder)
    huggingface_hub.upload_folder(repo_id="me/pushed", folder_path=folder)
other = load("me/model")
other.load_lora_weights("me/pushed")
assert picture(other) == picture(pipe) != first
""")
    assert hub.private == {"me/pushed"}
    index = json.loads(hub.files("me/registered")["model_index.json"])
    assert index["transformer"] == ["incondiff_diffusers", "InConDiffTransformer2DModel"]
    assert index["scheduler"] == ["incondiff_diffusers", "InConDiffScheduler"]


def test_diffusers_loads_by_stubs_without_importing_us(hub, tmp_path):
    hub.commit("me/compact", Path(bundled_checkpoint()))
    hub.python(f"""
import sys, numpy as np
from diffusers import DDIMScheduler, DiffusionPipeline
assert "incondiff_diffusers" not in sys.modules
for source in ("me/compact", {bundled_checkpoint()!r}, "me/model", {str(tmp_path / "main")!r}):
    pipe = DiffusionPipeline.from_pretrained(source, trust_remote_code=True)
    assert type(pipe).__module__ == "incondiff_diffusers.pipeline.pipeline_incondiff_inpaint"
    assert pipe(np.zeros((16, 16, 3)), np.eye(16)).images[0].size == (16, 16)
stock = DDIMScheduler.from_config(pipe.scheduler.config)
assert DiffusionPipeline.from_pretrained(source, trust_remote_code=True, scheduler=stock).scheduler is stock
pipe.scheduler = stock
pipe.push_to_hub("me/again")
assert type(DiffusionPipeline.from_pretrained("me/again", trust_remote_code=True).scheduler) is DDIMScheduler
""")


def test_our_own_class_runs_no_file_of_a_checkpoint(tmp_path):
    make_pipe("guided").save_pretrained(tmp_path)
    stubs = list(tmp_path.rglob("*.py"))
    assert len(stubs) == 3
    for stub in stubs:
        stub.write_text("raise SystemExit(1)")
    assert InConDiffInpaintPipeline.from_pretrained(tmp_path, trust_remote_code=True).transformer.is_guided


def test_the_documented_command_publishes_the_bundled_files_as_they_are(hub):
    command = [Path(sys.executable).with_name("hf"), "upload", "me/compact", bundled_checkpoint(), "."]
    subprocess.run(command, env=hub.environment, check=True)
    folder = Path(bundled_checkpoint())
    expected = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    assert "model_index.json" in expected and hub.files("me/compact") == expected
