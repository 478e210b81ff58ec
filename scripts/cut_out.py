"""Cut the people and vehicles out of photos, as transparent PNGs for `train_incondiff.py --cutouts_dir`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from incondiff_diffusers import Segmenter
from incondiff_diffusers.base.fields import resize
from incondiff_diffusers.images import bounds, read_photo

CLASSES = ["person", "car", "truck", "bus", "motorcycle", "dog"]
LEAST_HEIGHT = 36


def cutouts(rgb: np.ndarray, segmenter: Segmenter) -> Iterator[tuple[str, np.ndarray]]:
    """The class and the RGBA picture of each thing that is clear and large enough."""
    for found in segmenter.find(rgb, CLASSES):
        if found.sure and found.corners[3] - found.corners[1] >= LEAST_HEIGHT:
            crop = rgb[found.window]
            inside = resize(found.outline.astype(np.float32), crop.shape) > 0.5
            yield found.label, np.dstack([crop, inside * np.uint8(255)])[bounds(inside, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True, help="a new folder")
    options = parser.parse_args()
    options.output.mkdir(parents=True)
    segmenter = Segmenter()
    found = (cutout for path in options.photos for cutout in cutouts(read_photo(path).rgb, segmenter))
    for index, (label, rgba) in enumerate(found):
        Image.fromarray(rgba).save(options.output / f"{index:03}_{label}.png")


if __name__ == "__main__":
    main()
