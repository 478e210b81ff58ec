"""How much the judge misses, and how much it marks in excess, on generated examples, as `marked` follows it.

python benchmarks/judge.py path/to/photos
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from incondiff_diffusers.data.judging.examples import JudgeBatches
from incondiff_diffusers.data.judging.stacks import load_stacks
from incondiff_diffusers.mining.opening import open_collection
from incondiff_diffusers.scene.comparison import Picture
from incondiff_diffusers.scene.judging import judge, marked

FAINTEST = 0.03, 0.06, 0.1, 0.15, 0.2, 0.35


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="training data; see docs/data.md")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--cache_dir", type=Path, default=Path("runs"))
    options = parser.parse_args()

    photos = open_collection(options.photos)
    stacks = load_stacks(photos, options.examples // 8, 1, options.cache_dir)
    batches = JudgeBatches(stacks, list(photos.singles[::10]), 192, 1, seed=1)
    areas = defaultdict(lambda: np.zeros(3))
    for index in range(options.examples):
        example = batches.example(np.random.default_rng([1, index]), 2 + index % 4, True)
        frames, known, _, same_spot, _, truth = example
        pictures = [Picture(*parts) for parts in zip(frames, known, same_spot, strict=True)]
        wanted = truth[0, 0] & known[0] & known[1:].any(0)
        chance = judge(pictures).passing[0]
        for faintest in FAINTEST:
            found = marked(chance, faintest)
            areas[faintest] += wanted.sum(), (wanted & ~found).sum(), (found & ~wanted).sum()
    print("| Faintest chance | Missed | Excess |\n|---|---|---|")
    for faintest, (total, missed, excess) in areas.items():
        print(f"| {faintest} | {missed / total:.3f} | {excess / total:.3f} |")


if __name__ == "__main__":
    main()
