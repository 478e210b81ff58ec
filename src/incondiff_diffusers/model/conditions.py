"""What the denoiser is given besides the noisy image. Training and inference both build it here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F


class Conditions(NamedTuple):
    """Float32, with colours in [-1, 1] and sides that are multiples of the patch size."""

    image: torch.Tensor
    """(B, 3, H, W), continued smoothly across the hole."""
    hole: torch.Tensor
    """(B, 1, H, W): 1 where the image is to be filled."""
    references: list[torch.Tensor]
    """Clean views (B, 3, h, w), each of any size."""
    layers: torch.Tensor | None = None
    """(B, K, C, H, W): the guide's candidate fills; see `Layers`."""
    has_reference: torch.Tensor | None = None
    """(B,): 0 for the items that must ignore `references`."""


class Layers(NamedTuple):
    """The channels of the guide's layers, each (B, K, C, H, W). `geometry.layers.Layer` says what they mean."""

    colours: torch.Tensor
    root_trust: torch.Tensor
    """The fourth root of `trust`, which 8 bits hold better."""
    error: torch.Tensor
    support: torch.Tensor
    visible: torch.Tensor
    patched: torch.Tensor

    @classmethod
    def of(cls, layers: torch.Tensor) -> "Layers":
        return cls(*layers.split(_WIDTHS, 2))

    @property
    def trust(self) -> torch.Tensor:
        return self.root_trust**4


_WIDTHS = [3 if name == "colours" else 1 for name in Layers._fields]
LAYER_CHANNELS = sum(_WIDTHS)


def pack_layers(guide: Any) -> torch.Tensor:
    """Pack a `geometry.Guide` into uint8 (K, LAYER_CHANNELS, H, W). An empty one gives one layer without trust."""
    stack = np.zeros((max(len(guide.layers), 1), LAYER_CHANNELS, *guide.image.shape), np.uint8)
    for planes, layer in zip(stack, guide.layers, strict=False):
        maps = np.sqrt(np.sqrt(layer.trust)), layer.error / (layer.error + 16), layer.support, layer.visible
        patched = np.full_like(layer.error, layer.source is guide.image)
        planes[:] = np.concatenate([layer.colours.transpose(2, 0, 1), np.clip([*maps, patched], 0, 1) * 255]) + 0.5
    return torch.from_numpy(stack)


def split_layers(conditions: Conditions) -> Layers:
    """Return the layers, without any trust in the items that must ignore their views."""
    assert conditions.layers is not None
    layers = Layers.of(conditions.layers)
    kept = 1 if conditions.has_reference is None else conditions.has_reference[:, None, None, None, None]
    return layers._replace(root_trust=layers.root_trust * kept, visible=layers.visible * kept)


def shares(root_trust: torch.Tensor) -> torch.Tensor:
    """Return each layer's share of a blend by the square of its trust."""
    return root_trust**8 / ((root_trust**8).sum(1, keepdim=True) + 1e-20)


def rival(values: torch.Tensor, photo: torch.Tensor, votes: torch.Tensor, hole: torch.Tensor) -> torch.Tensor:
    """Return what each layer's `values` are compared with: the photo where it is known, and else the other layers."""
    others = (votes * values).sum(1, keepdim=True) - votes * values + 1e-4 * photo[:, None]
    return torch.lerp(photo[:, None], others / (votes.sum(1, keepdim=True) - votes + 1e-4), hole[:, None])


def to_signal(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.contiguous().float() / 127.5 - 1


def build_conditions(
    image: torch.Tensor,
    hole: torch.Tensor,
    references: Sequence[torch.Tensor],
    layers: torch.Tensor | None,
    patch_size: int,
    has_reference: torch.Tensor | None = None,
) -> Conditions:
    """Scale uint8 pictures and a 0/1 hole, and pad them at the right and the bottom to whole patches."""

    def pad(x: torch.Tensor) -> torch.Tensor:
        padding = 0, -x.shape[-1] % patch_size, 0, -x.shape[-2] % patch_size
        return F.pad(x.flatten(1, -3), padding, "replicate").unflatten(1, x.shape[1:-2]) if any(padding) else x

    hole = pad(hole.float())
    if layers is None:  # Section 3.3: a patch with one masked pixel is masked whole.
        hole = F.interpolate(F.max_pool2d(hole, patch_size), scale_factor=patch_size)
    else:
        layers = pad(layers).to(torch.float32, copy=True).div_(255)
        Layers.of(layers).colours.mul_(2).sub_(1)  # As `to_signal` gives them.
    return Conditions(pad(to_signal(image)), hole, [pad(to_signal(view)) for view in references], layers, has_reference)
