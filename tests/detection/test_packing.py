"""Packed layers compute what the plain ones do."""

import copy

import pytest
import torch
from torch import nn

from incondiff_diffusers.detection.packing import pack


@pytest.mark.parametrize("stride", [1, 2])
def test_a_packed_network_gives_the_same_numbers(stride):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.Conv2d(8, 16, 1, stride, bias=False),
        nn.Conv2d(16, 4, 1),
        nn.Linear(10 // stride, 7),
    )
    plain = nn.Sequential(*layers)
    pack(packed := copy.deepcopy(plain), torch.float32)
    pixels = torch.randn(2, 3, 9, 12)
    with torch.inference_mode():
        torch.testing.assert_close(packed(pixels), plain(pixels))
