"""LPIPS (Zhang et al., 2018) on VGG-16, without torchvision."""

from importlib.util import find_spec
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from ..images import InputError

_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class Lpips(nn.Module):
    """The perceptual distance (B,) between pictures in [-1, 1]."""

    def __init__(self, packed: Path | None = None) -> None:
        """Downloads the weights, unless `packed` names a file from `pack`."""
        super().__init__()
        weights = _download() if packed is None else load_file(packed)
        self.stages = nn.ModuleList()
        for stage in _STAGES:
            layers: list[nn.Module] = []
            for index in stage:
                weight = weights[f"features.{index}.weight"] * weights.get(f"features.{index}.scale", 1.0)
                conv = nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1)
                conv.load_state_dict({"weight": weight, "bias": weights[f"features.{index}.bias"]})
                layers += [conv, nn.ReLU(inplace=True)]
            self.stages.append(nn.Sequential(*layers))
        self.heads = nn.ParameterList(weights[f"lin{stage}.model.1.weight"] for stage in range(len(_STAGES)))
        self.shift = nn.Parameter(torch.tensor([-0.030, -0.088, -0.188])[:, None, None])
        self.scale = nn.Parameter(torch.tensor([0.458, 0.448, 0.450])[:, None, None])
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        a, b = (((x - self.shift) / self.scale).contiguous(memory_format=torch.channels_last) for x in (a, b))
        total = a.new_zeros(len(a))
        for index, (stage, head) in enumerate(zip(self.stages, self.heads, strict=True)):
            a, b = (stage(F.max_pool2d(x, 2) if index else x) for x in (a, b))
            total = total + ((_unit(a) - _unit(b)).square() * head).sum(1).mean((1, 2))
        return total

    def features(self, x: torch.Tensor) -> list[torch.Tensor]:
        """Each stage's normalised features, for a picture that is compared with many others."""
        x, features = ((x - self.shift) / self.scale).contiguous(memory_format=torch.channels_last), []
        for index, stage in enumerate(self.stages):
            x = stage(F.max_pool2d(x, 2) if index else x)
            features.append(_unit(x))
        return features

    def maps(self, a: list[torch.Tensor], b: list[torch.Tensor]) -> list[torch.Tensor]:
        """Each stage's distances (B, 1, h, w) between two sets of `features`. Their means add up to LPIPS."""
        return [F.conv2d((p - q).square_(), head) for p, q, head in zip(a, b, self.heads, strict=True)]


def _unit(x: torch.Tensor) -> torch.Tensor:
    return x * (x.float().square().sum(1, keepdim=True) + 1e-10).rsqrt()


def _download() -> dict[str, torch.Tensor]:
    """The trunk from the Hub, and the linear heads that torchmetrics ships."""
    package = find_spec("torchmetrics")
    if package is None or package.origin is None:
        raise InputError('LPIPS needs torchmetrics: run pip install ".[train]" in a clone.')
    heads = Path(package.origin).parent / "functional/image/lpips_models/vgg.pth"
    with safe_open(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"), "pt") as file:
        trunk = {name: file.get_tensor(name) for name in file.keys() if name.startswith("features")}  # noqa: SIM118
    return trunk | torch.load(heads, map_location="cpu", weights_only=True)


def pack(path: Path) -> None:
    """Write the weights with 8 bits each (15 MB), for training on a machine without a network."""
    weights = _download()
    for index in (index for stage in _STAGES for index in stage):
        weight = weights[f"features.{index}.weight"]
        weights[f"features.{index}.scale"] = scale = weight.abs().amax((1, 2, 3), keepdim=True) / 127
        weights[f"features.{index}.weight"] = (weight / scale).round().to(torch.int8)
    save_file(weights, path)
