"""Steps of the real trainer on rendered scenes, and how long they wait for their data."""

import logging
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measure import Row, duration, now, peak_flops, scene
from models import paper_flops
from PIL import Image

from incondiff_diffusers.base.devices import has_bfloat16
from incondiff_diffusers.data.batches import Batch
from incondiff_diffusers.training.loop import Trainer
from incondiff_diffusers.training.options import parse_options

_COMPACT = "--preset compact --perceptual_weight 0"
_SMALL = "--resolution 128 --train_batch_size 4"
_RECIPES = {
    "**`compact` training step**, 2 new examples of the default 256 px": "--train_batch_size 2",
    "… 4 crops of 128 px, reusing examples": f"{_SMALL} --replay_size 64 --replay_margin 224",
    "… 4 new examples of 128 px": _SMALL,
}
_PAPER_BATCH = 16


def training(options: Namespace) -> Iterator[Row]:
    on_gpu, threads = options.device.type == "cuda", torch.get_num_threads()
    logging.getLogger("incondiff_diffusers").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        data = Path(folder, "data")
        for seed in range(4):
            (data / f"scene{seed}").mkdir(parents=True)
            for index, photo in enumerate(scene(seed, (384, 512), 3)):
                Image.fromarray(photo).save(data / f"scene{seed}" / f"{index}.jpg")
        precision = "bf16" if has_bfloat16(options.device) else "no"
        common = f"--max_train_steps 1000 --num_validation_images 0 --report_to none --mixed_precision {precision}"
        flags = [*common.split(), f"--train_data_dir={data}", f"--output_dir={folder}/run"]

        torch.set_num_threads(1)  # The other cores make the examples.
        for name, own in _RECIPES.items():
            step, waited = _time([*flags, *_COMPACT.split(), *own.split()], 3, 12)
            yield Row(name, duration(step), f"{waited:.1%} of it waiting for data")
        if on_gpu:
            step, waited = _time([*flags, "--preset=paper", f"--train_batch_size={_PAPER_BATCH}", "--compile"], 10, 50)
            flops = 3 * _PAPER_BATCH * paper_flops(cached=False)  # Going backwards costs twice as much.
            share = flops / step / peak_flops(options.device, torch.bfloat16)
            compared = f"{share:.0%} of the bfloat16 peak; {waited:.1%} of it waiting for data"
            yield Row(f"**`paper` training step**, {_PAPER_BATCH} pairs, compiled", duration(step), compared)
        torch.set_num_threads(threads)


def _time(flags: list[str], warm_up: int, steps: int) -> tuple[float, float]:
    """The mean time of a step, and the share of it that passes in the data loader."""
    trainer, waits = Trainer(parse_options(flags)), []

    def watched(batches: Iterator[Batch]) -> Iterator[Batch]:
        while True:
            start = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - start)
            yield batch

    batches = watched(trainer._batches())
    for _ in range(warm_up):
        trainer._update(batches)
    start = now()
    for _ in range(steps):
        trainer._update(batches)
    total = now() - start
    return total / steps, sum(waits[warm_up:]) / total
