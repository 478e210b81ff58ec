"""Run each command, and each extra's library, once on tiny inputs. They are made in the current folder.

check_install.sh starts this in an environment that has only the wheel and what it requires.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig
import urllib.request
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any
from unittest.mock import patch

import av
import cv2
import numpy as np
from PIL import Image
from psd_tools import PSDImage
from skimage import data

TRAINING_SCRIPT = Path(__file__).parents[1] / "train_incondiff.py"
SIZE = 192, 128
HOLE = np.s_[50:80, 80:110]
MAGENTA = 255, 0, 255
FRAMES = 4


def incondiff(arguments: str) -> None:
    """Run a command in this process, which saves importing torch for each."""
    print(f"$ incondiff {arguments}", flush=True)
    (command,) = entry_points(group="console_scripts", name="incondiff")
    status = command.load()(arguments.split())
    assert status == 0, f"exit status {status}"


def train(arguments: str) -> None:
    print(f"$ python train_incondiff.py {arguments}", flush=True)
    brief = "--max_train_steps 2 --train_batch_size 1 --dataloader_num_workers 0 --cache_dir cache"
    with patch.object(sys, "argv", [str(TRAINING_SCRIPT), *arguments.split(), *brief.split()]):
        runpy.run_path(str(TRAINING_SCRIPT), run_name="__main__")


def make_inputs() -> np.ndarray:
    """Write the inputs, from the pictures that scikit-image ships, and return the photo without its blot."""
    left, right, _ = data.stereo_motorcycle()
    truth = cv2.resize(left, SIZE, interpolation=cv2.INTER_AREA)
    view = cv2.resize(right, SIZE, interpolation=cv2.INTER_AREA)
    Path("scenes/garage").mkdir(parents=True)
    Image.fromarray(truth).save("scenes/garage/left.png")
    Image.fromarray(view).save("scenes/garage/right.png")
    Image.fromarray(data.astronaut()).resize((128, 128)).save("person.jpg")

    mask = np.zeros(truth.shape[:2], bool)
    mask[HOLE] = True
    Image.fromarray(mask).save("mask.png")
    photo = truth.copy()
    photo[HOLE] = MAGENTA
    Image.fromarray(photo).save("photo.png")
    write_clip("clip.mp4", photo)
    return truth


def write_clip(name: str, picture: np.ndarray) -> None:
    with av.open(name, "w") as clip:
        video = clip.add_stream("libx264", 25, width=SIZE[0], height=SIZE[1])
        audio = clip.add_stream("aac", 48000, layout="mono")
        for _ in range(FRAMES):
            clip.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "flt", "mono")
        silence.rate = 48000
        silence.pts = 0
        clip.mux([*video.encode(), *audio.encode(silence), *audio.encode()])


def write_colmap_project(folder: Path) -> None:
    """Two cameras, one unit apart, that see the same point."""
    (folder / "sparse/0").mkdir(parents=True)
    (folder / "images").symlink_to(Path("scenes/garage").absolute())
    (folder / "sparse/0/cameras.txt").write_text("1 SIMPLE_PINHOLE 192 128 192 96 64\n")
    images = "1 1 0 0 0 0 0 0 1 left.png\n96 64 1\n2 1 0 0 0 -1 0 0 1 right.png\n48 64 1\n"
    (folder / "sparse/0/images.txt").write_text(images)
    (folder / "sparse/0/points3D.txt").write_text("1 0 0 4 0 0 0 1 1 0 2 0\n")


def check_photos(truth: np.ndarray) -> None:
    incondiff("demo")
    assert Path("demo/demo.png").is_file()

    incondiff("inpaint photo.png --mask mask.png --context scenes/garage/right.png --coverage seen.png -o filled.png")
    assert cv2.PSNR(np.asarray(Image.open("filled.png"))[HOLE], truth[HOLE]) > 15
    assert np.asarray(Image.open("seen.png"))[HOLE].mean() > 128, "the view was not used"

    incondiff("inpaint photo.png --mask mask.png --context scenes/garage/right.png --layers layers.psd -o again.png")
    assert len(PSDImage.open("layers.psd")) == 3, "a layer is missing"
    incondiff("inpaint photo.png --mask mask.png --layers layers.tif --review review.png -o alone.png")
    assert Image.open("layers.tif").n_frames == 2, "a layer is missing"
    assert Image.open("review.png").height > 64, "no place is shown"

    incondiff("inpaint person.jpg --remove person --save-mask person.png -o nobody.heic")
    assert np.asarray(Image.open("person.png")).any(), "nobody was found"
    incondiff("inpaint nobody.heic --extend 8,0,0,0 -o wider.png")
    assert Image.open("wider.png").size == (136, 128)


def check_video() -> None:
    incondiff("video clip.mp4 --masks mask.png -o clean.mkv")
    with av.open("clean.mkv") as clip:
        frames = [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]
        assert len(frames) == FRAMES and len(clip.streams.audio) == 1
    assert np.abs(frames[-1][HOLE].mean((0, 1)) - MAGENTA).max() > 64


def check_data() -> None:
    write_colmap_project(Path("project"))
    incondiff("pairs project")
    assert "right.png" in Path("pairs.csv").read_text()

    incondiff("evaluate scenes --resolution 64 -o scores")
    assert "LPIPS" in Path("scores/scores.md").read_text()


def check_training() -> None:
    train("--preset tiny --train_data_dir pairs.csv --report_to tensorboard --output_dir run")
    assert list(Path("run").rglob("events.out.tfevents*"))
    train("--pretrained_model_name_or_path run --rank 2 --dataset_name scenes --report_to none --output_dir lora")
    assert list(Path("lora").glob("*lora*.safetensors"))


def check_onnx() -> None:
    """Only the import, since MI-GAN is a download of its own."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    assert "CPUExecutionProvider" in onnxruntime.get_available_providers()


def check_app() -> None:
    print("$ incondiff app --port 0", flush=True)
    command = [Path(sysconfig.get_path("scripts"), "incondiff"), "app", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        try:
            printed = re.search(r"http://\S+", app.stdout.readline())
            assert printed, "the app printed no address"
            remove_in_app(printed[0])
        finally:
            app.terminate()


def remove_in_app(address: str) -> None:
    """Ask for what the page asks for when the blot is painted over and removed."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path: str, body: bytes | None = None, kind: str = "application/octet-stream") -> bytes:
        with opener.open(urllib.request.Request(address + path, body, {"Content-Type": kind}), timeout=600) as reply:
            return reply.read()

    def run_job(job: str, order: dict[str, Any]) -> str:
        last_line = json.loads(ask(f"jobs/{job}", json.dumps(order).encode(), "application/json").splitlines()[-1])
        assert "result" in last_line, last_line
        return last_line["result"]["id"]

    assert b"<html" in ask("")
    photo = json.loads(ask("pictures?name=photo.png&page=check", Path("photo.png").read_bytes()))["id"]
    order = {"photo": photo, "strokes": [{"width": 50, "points": [[95, 65]]}]}
    result = run_job("remove", order | {"marks": run_job("mark", order)})
    assert ask(f"pictures/{result}/download?ending=.png").startswith(b"\x89PNG")


if __name__ == "__main__":
    check_photos(make_inputs())
    check_video()
    check_data()
    check_training()
    check_onnx()
    check_app()
    print("Every command ran.")
