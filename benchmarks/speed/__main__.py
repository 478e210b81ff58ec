"""Time the pipeline, its rivals and its training in one run, and print the table of docs/speed.md."""

import argparse
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import calls
import commands
import growth
import models
import steps
import torch
from measure import Row

from incondiff_diffusers import bundled_checkpoint
from incondiff_diffusers.base.devices import has_bfloat16

SECTIONS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    "call": calls.default_call,
    "removal": commands.removal,
    "commands": commands.commands,
    "app": commands.second_pass,
    "rivals": models.rivals,
    "paper": models.paper,
    "sizes": growth.sizes,
    "views": growth.views,
    "repeats": growth.repeats,
    "training": steps.training,
}


def hardware(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    gpu = f"{torch.cuda.get_device_name(device)}, " if device.type == "cuda" else ""
    native = "with" if has_bfloat16(device) else "without"
    return f"{gpu}{name}, {torch.get_num_threads()} threads, {native} bfloat16; torch {torch.__version__}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="(default: all)")
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda (default: cpu)")
    parser.add_argument("--checkpoint", default=bundled_checkpoint(), help="(default: the bundled one)")
    parser.add_argument("--cases", type=Path, help="a folder with a cases.json (default: four rendered pairs)")
    parser.add_argument("--every", type=int, default=7, help="take every Nth of --cases (default: 7)")
    parser.add_argument(
        "--baselines", type=Path, help="a Python file to run, with a `flow(image, hole, views)` to time"
    )
    parser.add_argument("--removal", type=Path, help="the folder of the removal benchmark, with its score.py")
    parser.add_argument("--clips", type=Path, nargs="+", default=[], help="videos for `incondiff video`")
    options = parser.parse_args()
    options.call_seconds = None  # Set by the first section, for the ratios of the second.

    print(hardware(options.device), "", "| Measure | Result | Compared |", "|---|---|---|", sep="\n")
    for name in (name for name in SECTIONS if name in options.only):
        for row in SECTIONS[name](options):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
