"""Straight edges are found where they cross a hole, and nowhere else."""

import numpy as np
import pytest
import torch

from incondiff_diffusers.model.edge_search import contour_points, find_edges
from incondiff_diffusers.model.edges import Edges

Y, X = torch.meshgrid(torch.arange(192.0), torch.arange(256.0), indexing="ij")
KNOWN = (torch.hypot(Y - 96, X - 128) > 50).float()[None]


def side_of(degrees, x=128, y=96):
    return (Y - y) * np.cos(np.radians(degrees)) - (X - x) * np.sin(np.radians(degrees))


def two_surfaces(distance, noise=0.03):
    colours = torch.tensor([[0.5, 0.2, -0.1], [-0.2, -0.1, 0.3]])[..., None, None]
    grain = noise * torch.randn(1, 192, 256, generator=torch.Generator().manual_seed(0))
    return torch.lerp(*colours, (distance + 0.5).clamp(0, 1)) + grain


def found(picture, known=KNOWN):
    edges = find_edges(picture, known, contour_points(known))
    return Edges(*(part[edges.weights > 0.5] for part in edges))


@pytest.mark.parametrize("degrees", [0, 17, 45, 90, 118])
def test_an_edge_is_found_once_and_on_its_line(degrees):
    edges = found(two_surfaces(side_of(degrees)))
    (length,) = edges.lengths
    assert 100 < length < 115
    for y, x in (edges.starts[0], edges.starts[0] + length * edges.directions[0]):
        assert abs(side_of(degrees, x, y)[96, 128]) < 1


def test_what_is_under_the_mask_has_no_say():
    picture = two_surfaces(side_of(17))
    torch.testing.assert_close(found(picture), found(torch.lerp(two_surfaces(side_of(80)), picture, KNOWN)))


def test_ends_that_pass_each_other_are_not_joined():
    assert not len(found(two_surfaces(torch.where(X < 128, side_of(0, y=76), side_of(0, y=116)))).lengths)


@pytest.mark.parametrize("known", [KNOWN, torch.ones_like(KNOWN), torch.zeros_like(KNOWN)])
def test_noise_has_no_edges(known):
    assert not len(found(two_surfaces(torch.ones_like(X), 0.2), known).lengths)


def test_a_patch_fits_along_an_edge_and_on_its_own_side():
    edges = Edges(torch.tensor([[96.0, 70]]), torch.tensor([[0.0, 1]]), torch.tensor([110.0]), torch.ones(1))
    sources = torch.tensor([[99.0, 30], [104, 30], [140, 30], [50, 30]]).expand(2, -1, -1)
    on_it, below = edges.misfit(torch.tensor([[99.0, 128], [125, 128]]), sources)
    assert (on_it > 0.5).tolist() == [False, True, True, True]
    assert (below > 0.5).tolist() == [True, True, False, True]
