"""Fill a hole in the stereo pair that scikit-image ships, and write input | context | result | truth."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from ..base import InputError
from ..base.files import local
from ..images import check_output, read_photo, save_photo
from .model import add_model_arguments, load_pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
    parser.add_argument("--force", action="store_true", help="replace an earlier demo.png")
    add_model_arguments(parser)


def demo_case() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true photo, the hole and the context."""
    from skimage.data import stereo_motorcycle

    truth, context, _ = stereo_motorcycle()
    hole = np.zeros(truth.shape[:2], np.uint8)
    cv2.ellipse(hole, (395, 285), (62, 105), 0, 0, 360, (1,), -1)
    cv2.ellipse(hole, (590, 370), (55, 48), 0, 0, 360, (1,), -1)
    return truth, hole > 0, context


def run(options: argparse.Namespace) -> None:
    path = local(options.output) / "demo.png"
    if path.parent.is_file():
        raise InputError(f"--output {options.output} is a file; name a folder for demo.png")
    if path.parent.exists():
        check_output(path, force=options.force)

    import torch

    truth, hole, context = demo_case()
    damaged = np.where(hole[..., None], np.array([255, 0, 255], np.uint8), truth)
    pipe = load_pipeline(options)
    generator = torch.Generator().manual_seed(options.seed)
    # Nobody stands in this pair, and the detector would need a download.
    result = np.asarray(pipe(damaged, hole, context, ignore_strangers=False, generator=generator).images[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    save_photo(read_photo(np.hstack([damaged, context, result, truth])), path, force=options.force)
    print(f"{path}: input | context | result | truth. PSNR in the hole: {cv2.PSNR(result[hole], truth[hole]):.1f} dB")
