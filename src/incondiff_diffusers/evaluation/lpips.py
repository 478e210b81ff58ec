"""LPIPS (Zhang et al., 2018) on VGG-16, without torchvision."""

from importlib.metadata import distribution
from pathlib import Path

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from ..base import require

_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class Lpips(nn.Module):
    """The perceptual distance (B,) between pictures in [-1, 1]."""

    def __init__(self, packed: Path | None = None) -> None:
        """Downloads the weights, unless `packed` names a file from scripts/pack_gpu_kit.py."""
        super().__init__()
        weights = download_weights() if packed is None else load_file(packed)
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
        self.shift, self.scale = imagenet_statistics()
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.stack([part.mean((1, 2, 3)) for part in self.maps(self.features(a), self.features(b))]).sum(0)

    def features(self, x: torch.Tensor) -> list[torch.Tensor]:
        """Each stage's normalised features, for a picture that is compared with many others."""
        x, features = ((x - self.shift) / self.scale).contiguous(memory_format=torch.channels_last), []
        for index, stage in enumerate(self.stages):
            x = stage(F.max_pool2d(x, 2) if index else x)
            features.append(_unit(x))
        return features

    def maps(self, a: list[torch.Tensor], b: list[torch.Tensor]) -> list[torch.Tensor]:
        """Each stage's distances (B, 1, h, w) between two sets of `features`. Their means add up to LPIPS."""
        return [((p - q).square() * head).sum(1, keepdim=True) for p, q, head in zip(a, b, self.heads, strict=True)]


def imagenet_statistics() -> list[nn.Parameter]:
    """The mean and the deviation (3, 1, 1) by which networks trained on ImageNet scale colours in [-1, 1]."""
    return [nn.Parameter(torch.tensor(own)[:, None, None]) for own in ([-0.030, -0.088, -0.188], [0.458, 0.448, 0.450])]


def _unit(x: torch.Tensor) -> torch.Tensor:
    return x * (x.float().square().sum(1, keepdim=True) + 1e-10).rsqrt()


def download_weights() -> dict[str, torch.Tensor]:
    """The trunk from the Hub, and the linear heads that torchmetrics ships."""
    require("torchmetrics", "train", "LPIPS")
    heads = str(distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth"))
    with safe_open(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"), "pt") as file:
        trunk = {name: file.get_tensor(name) for name in file.keys() if name.startswith("features")}  # noqa: SIM118
    return trunk | torch.load(heads, map_location="cpu", weights_only=True)
