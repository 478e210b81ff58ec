"""MI-GAN (Sargsyan et al., 2023), or any ONNX file with its interface, as an inpainter."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from ..base import InputError, require
from ..base.files import local
from ..detection.hub import download_file

NAME = "migan"
REPOSITORY, FILE = "andraniksargsyan/migan", "migan_pipeline_v2.onnx"
REVISION = "406830d0fa60666da0071c342ad2fbc8f30c5c64"
"""The commit that is downloaded, so that a later upload cannot change what is painted."""
_INTERFACE = "uint8 `image` (1, 3, H, W) and `mask` (1, 1, H, W), and returns uint8 `result` (1, 3, H, W)"


def names_migan(source: object) -> bool:
    """Return whether `source` is "migan" or the path of an ONNX file."""
    return isinstance(source, str | os.PathLike) and (source == NAME or Path(source).suffix.lower() == ".onnx")


def check_migan(source: str | os.PathLike, argument: str) -> None:
    """Refuse, without loading anything, a `source` that cannot run. `argument` is what the user called it."""
    require("onnxruntime", "onnx", f"{argument} {source}")
    if source != NAME and not local(source).is_file():
        raise InputError(f"{argument} {source} is not a file; check the path.")


class Migan:
    """A function from a PIL image and a mask, white where it is to paint, to an image. It runs on the CPU.

    Args:
        source: "migan", which is downloaded on first use, or the path of an ONNX file.
        argument: What errors call the source.
    """

    def __init__(self, source: str | os.PathLike = NAME, argument: str = "`inpainter`") -> None:
        check_migan(source, argument)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would otherwise report to its maker from its import.
        import onnxruntime

        self.label = f"{argument} {source}"
        try:
            path = download_file("MI-GAN", REPOSITORY, FILE, REVISION) if source == NAME else local(source)
        except OSError as error:
            raise InputError(
                f"{self.label} could not be downloaded: {_one_line(error)}. You can fetch {FILE} from "
                f"huggingface.co/{REPOSITORY} and give its path."
            ) from error
        try:
            self.session = onnxruntime.InferenceSession(os.fspath(path), providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"{self.label} cannot be loaded as an ONNX model: {_one_line(error)}") from error
        inputs, outputs = (
            {end.name: end.type for end in ends} for ends in (self.session.get_inputs(), self.session.get_outputs())
        )
        if inputs != dict.fromkeys(["image", "mask"], "tensor(uint8)") or outputs.get("result") != "tensor(uint8)":
            raise InputError(f"{self.label} takes {inputs} and returns {outputs}; MI-GAN's {FILE} takes {_INTERFACE}.")

    def __call__(self, image: Image.Image, mask: Image.Image) -> Image.Image:
        colours = np.ascontiguousarray(np.asarray(image.convert("RGB")).transpose(2, 0, 1)[None])
        stays = (np.asarray(mask.convert("L")) < 128)[None, None] * np.uint8(255)
        try:
            (result,) = self.session.run(["result"], {"image": colours, "mask": stays})
        except Exception as error:
            size = f"{image.width}x{image.height}"
            raise InputError(f"{self.label} failed on a picture of {size}: {_one_line(error)}") from error
        if result.ndim != 4 or result.shape[:2] != (1, 3):
            raise InputError(f"{self.label} returned the shape {result.shape}; MI-GAN takes {_INTERFACE}.")
        return Image.fromarray(result[0].transpose(1, 2, 0))


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
