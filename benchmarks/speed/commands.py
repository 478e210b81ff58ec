"""What users wait for: removals from large photos, whole commands, and a second pass in the app."""

import json
import runpy
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Row, duration, ellipse, load, scene, seconds
from PIL import Image

JOBS = "masked", "intruder", "named"


def removal(options: Namespace) -> Iterator[Row]:
    """By the benchmark's own scorer, which counts processor time."""
    if options.removal is None:
        return
    spent = {}
    with tempfile.TemporaryDirectory() as folder:
        for method in ("pipeline", "stack"):
            flags = "--no-lpips", "--json", (path := Path(folder, method)), "--job", *JOBS
            _run(sys.executable, options.removal / "score.py", method, *flags)
            rows = json.loads(path.read_text())
            spent[method] = [np.mean([row["seconds"] for row in rows if row["job"] == job]) for job in JOBS]
    for job, ours, theirs in zip(JOBS, *spent.values(), strict=True):
        yield Row(
            f"**Removal**, `{job}`", duration(ours), f"{ours / theirs:.1f} times the median stack's {duration(theirs)}"
        )


def commands(options: Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        photo, view = scene(0, (384, 512), 2)
        for name, pixels in {"photo": photo, "view": view, "mask": ellipse(photo.shape)}.items():
            Image.fromarray(pixels).save(folder / f"{name}.png")
        small = folder / "photo.png", "--mask", folder / "mask.png", "--context", folder / "view.png"
        lines = {"`incondiff inpaint --mask`, 512 x 384": ("inpaint", *small, "-o", folder / "out.png")}
        if options.removal:
            walk = options.removal / "bursts/walk"
            burst = walk / "1.jpg", "--remove", "person", "--context", walk
            lines["`incondiff inpaint --remove person`, four photos of 5 megapixels"] = (
                "inpaint",
                *burst,
                "-o",
                folder / "out.png",
            )
        video = runpy.run_path(str(Path(__file__).parents[1] / "video.py")) if options.clips else {}
        for clip in options.clips:
            video["write_inputs"](video["read"](clip), 1, own := folder / clip.stem)
            output = "-o", folder / "out.mp4"
            lines[f"`incondiff video --masks`, {clip.stem}"] = (
                "video",
                own / "in.mkv",
                "--masks",
                own / "masks",
                *output,
            )
            lines[f"`incondiff video --remove person`, {clip.stem}"] = "video", clip, "--remove", "person", *output
        for name, line in lines.items():
            yield Row(name, duration(seconds(_run, Path(sys.executable).with_name("incondiff"), *line, "--force")))


def second_pass(options: Namespace) -> Iterator[Row]:
    """A figure is painted out of a photo of 3 megapixels with two views, and then a spot beside it."""
    # Only this section needs the `app` extra.
    from incondiff_diffusers.app.engine import Engine
    from incondiff_diffusers.app.orders import Order
    from incondiff_diffusers.app.runner import JobRunner
    from incondiff_diffusers.app.storage import Store

    with tempfile.TemporaryDirectory() as folder:
        runner = JobRunner(Engine(load(options)), store := Store(Path(folder)))

        def upload(picture: Image.Image) -> str:
            key, path = store.new("photo.tif", "page")
            picture.save(path)
            store.photo(key)
            return key

        def both_passes(seed: int) -> tuple[float, float]:
            large = (Image.fromarray(own).resize((2016, 1512)) for own in scene(seed, (756, 1008), 3))
            photo, *views = map(upload, large)
            times = []
            for stroke in (
                {"width": 220, "points": [(1200, 600), (1200, 1100)]},
                {"width": 50, "points": [(1050, 1150)]},
            ):
                marks = runner.run("mark", Order(photo=photo, strokes=[stroke]), str)["id"]
                order, results = Order(photo=photo, views=views, marks=marks), []
                times.append(seconds(lambda order=order, out=results: out.append(runner.run("remove", order, str))))
                photo = results[0]["id"]
            return times[0], times[1]

        both_passes(0)  # This loads the detector.
        first, second = both_passes(1)
    yield Row("**The app**: a first pass, 3 megapixels and two views", duration(first))
    yield Row("… a second pass", duration(second), f"{second / first:.2f} of the first")


def _run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, capture_output=True)
