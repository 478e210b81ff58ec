"""Cut the people and vehicles out of photos, as transparent PNGs for `train_incondiff.py --cutouts_dir`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import Sam2Model

from incondiff_diffusers.base.fields import resize
from incondiff_diffusers.images import bounds, read_photo
from incondiff_diffusers.removal.detector import Detector
from incondiff_diffusers.removal.networks import load_weights, normalized

CLASSES = ["person", "car", "truck", "bus", "motorcycle", "dog"]
OUTLINER, SIDE = "facebook/sam2.1-hiera-tiny", 1024
LEAST_SCORE, LEAST_HEIGHT = 0.9, 36
CPU = torch.device("cpu")


@torch.no_grad()
def cutouts(rgb: np.ndarray, detector: Detector, outliner: Sam2Model) -> Iterator[tuple[str, np.ndarray]]:
    """The class and the RGBA picture of each thing that is clear and large enough."""
    boxes = [box for box in detector(rgb, CLASSES) if box.label in CLASSES and box.score >= LEAST_SCORE]
    if not (boxes := [box for box in boxes if box.corners[3] - box.corners[1] >= LEAST_HEIGHT]):
        return
    corners = torch.tensor(np.array([box.corners for box in boxes]) * SIDE / (2 * rgb.shape[1::-1])).float()
    output = outliner(normalized(rgb, (SIDE, SIDE), CPU), input_boxes=corners[None], multimask_output=False)
    for box, logits in zip(boxes, output.pred_masks[0, :, 0].numpy(), strict=True):
        if (inside := resize(logits, rgb.shape) > 0).any():
            yield box.label, np.dstack([rgb, inside * np.uint8(255)])[bounds(inside, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, required=True, help="a new folder")
    options = parser.parse_args()
    options.output.mkdir(parents=True)
    detector, outliner = Detector(CPU), load_weights(Sam2Model, OUTLINER)
    found = (cutout for path in options.photos for cutout in cutouts(read_photo(path).rgb, detector, outliner))
    for index, (label, rgba) in enumerate(found):
        Image.fromarray(rgba).save(options.output / f"{index:03}_{label}.png")


if __name__ == "__main__":
    main()
