"""Paste a moving obstacle over each clip, remove it with `incondiff video`, and compare with the clip as it was.

PSNR is in the hole, averaged over frames. Flicker is the mean change of the error from one frame to the next, in 8-bit
levels, along the true clip's optical flow and where both frames have a hole: a steady error counts for nothing.
"Frame by frame" calls the pipeline on each frame, with the views that `incondiff video` would pick. Runs on Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.base.fields import grey, lookup, pixel_grid, sample
from incondiff_diffusers.evaluation.metrics import psnr
from incondiff_diffusers.geometry.stereo import optical_flow
from incondiff_diffusers.video import Clip
from incondiff_diffusers.video.masks import resized_mask
from incondiff_diffusers.video.shelf import Shelf
from incondiff_diffusers.video.survey import Survey

# The command, followed by its CPU seconds and its own peak memory in kB.
MEASURED = """
import re, sys, time
from incondiff_diffusers.cli import main
status = main(sys.argv[1:])
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def obstacle(number: int, shape: tuple[int, ...]) -> np.ndarray:
    """An upright ellipse of 7% of the frame, which bobs and crosses 60% of the width in 48 frames, there and back."""
    height, width = shape[:2]
    unit, mask = (height * width) ** 0.5, np.zeros((height, width), np.uint8)
    x, y = width * (0.5 - 0.3 * np.cos(np.pi * number / 48)), 0.55 * height + 0.02 * unit * np.sin(number / 2)
    cv2.ellipse(mask, (round(x), round(y)), (round(0.1 * unit), round(0.22 * unit)), 0, 0, 360, 1, -1)
    return mask > 0


def pasted(frame: np.ndarray, hole: np.ndarray) -> np.ndarray:
    return np.where(hole[..., None], np.array([220, 30, 160], np.uint8), frame)


def read(path: Path) -> list[np.ndarray]:
    clip = Clip(path)
    return [clip.rgb(frame.planes) for frame in clip.frames("")]


def write_inputs(truth: list[np.ndarray], times: int, folder: Path) -> None:
    """The clip with the obstacle, played back and forth `times` times, and its masks."""
    (folder / "masks").mkdir(parents=True, exist_ok=True)
    order = [number for turn in range(times) for number in range(len(truth))[:: -1 if turn % 2 else 1]]
    with av.open(str(folder / "in.mkv"), "w") as container:
        height, width = truth[0].shape[:2]
        lossless = {"qp": "0", "preset": "ultrafast"}
        stream = container.add_stream("libx264rgb", 25, lossless, width=width, height=height, pix_fmt="rgb24")
        for position, number in enumerate(order):
            hole = obstacle(position, truth[number].shape)
            Image.fromarray(hole).save(folder / "masks" / f"{position}.png")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pasted(truth[number], hole))))
        container.mux(stream.encode())


def remove(truth: list[np.ndarray], times: int, folder: Path) -> tuple[float, float]:
    """Run the command on those. Returns its CPU seconds and peak megabytes."""
    write_inputs(truth, times, folder)
    arguments = ["video", folder / "in.mkv", "--masks", folder / "masks", "-o", folder / "out.mp4", "--force"]
    done = subprocess.run([sys.executable, "-c", MEASURED, *map(str, arguments)], check=True, stdout=subprocess.PIPE)
    seconds, kilobytes = map(float, done.stdout.split()[-2:])
    return seconds, kilobytes / 1000


def frame_by_frame(path: Path, holes: list[np.ndarray], numbers: range) -> dict[int, np.ndarray]:
    pipe, clip, results = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint()), Clip(path), {}
    pipe.set_progress_bar_config(disable=True)
    frames = read(path)
    with tempfile.TemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        small = Shelf(file)
        for number, hole in enumerate(holes):
            small[number] = resized_mask(hole, clip.small_shape)
        survey = Survey(clip, small, Shelf(file))
        for number in numbers:
            views = survey.views(number, pixel_grid(clip.small_shape)[small[number]][::25])[0]
            result = pipe(
                frames[number],
                holes[number],
                [frames[view] for view in views],
                context_mask=[holes[view] for view in views],
                generator=torch.Generator().manual_seed(0),
            )
            results[number] = np.asarray(result.images[0])
    return results


def scores(results: dict[int, np.ndarray], truth: list[np.ndarray], holes: list[np.ndarray]) -> str:
    changes = []
    for before, now in pairwise(results):
        back = pixel_grid(holes[now].shape) + optical_flow(grey(truth[now]), grey(truth[before]))
        earlier, error = (results[number].astype(np.float32) - truth[number] for number in (before, now))
        change = error - sample(earlier, back, cv2.INTER_CUBIC)
        changes.append(np.abs(change[holes[now] & lookup(holes[before], back)]).mean())
    quality = [psnr(result[holes[number]], truth[number][holes[number]]) for number, result in results.items()]
    return f"{np.mean(quality):.2f} | {np.mean(changes):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--stretch", type=int, default=8, help="frames in the middle to fill one by one (default: 8)")
    parser.add_argument("--long", type=int, default=1, help="how many of the clips to also run tenfold (default: 1)")
    parser.add_argument("--keep", type=Path, help="a folder for the videos")
    options = parser.parse_args()
    for index, path in enumerate(options.clips):
        with tempfile.TemporaryDirectory() as temporary:
            folder, truth = (options.keep or Path(temporary)) / path.stem, read(path)
            holes = [obstacle(number, frame.shape) for number, frame in enumerate(truth)]
            seconds, memory = remove(truth, 1, folder)
            print(f"\n{path.name}: {len(truth)} frames, {seconds:.0f} s of CPU, {memory:.0f} MB", flush=True)
            ours = dict(enumerate(read(folder / "out.mp4")))
            telea = {
                number: cv2.inpaint(pasted(frame, hole), hole.view(np.uint8), 3, cv2.INPAINT_TELEA)
                for number, (frame, hole) in enumerate(zip(truth, holes, strict=True))
            }
            rows = [("Telea", telea), ("`incondiff video`", ours)]
            if stretch := range(len(truth))[max(len(truth) - options.stretch, 0) // 2 :][: options.stretch]:
                rows += [("Frame by frame", frame_by_frame(folder / "in.mkv", holes, stretch))]
                rows += [("`incondiff video`", {number: ours[number] for number in stretch})]
            print("| Method | Frames | Hole PSNR | Flicker |\n|---|---|---|---|")
            for name, results in rows:
                print(f"| {name} | {min(results)} to {max(results)} | {scores(results, truth, holes)} |", flush=True)
            if index < options.long:
                seconds, peak = remove(truth, 10, folder / "long")
                print(f"Ten times as long: {seconds:.0f} s, {peak:.0f} MB ({peak / memory:.2f} times)", flush=True)


if __name__ == "__main__":
    main()
