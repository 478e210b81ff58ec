"""The fast forms of the model's small operations equal the plain ones, on which the weights were trained."""

import pytest
import torch
import torch.nn.functional as F

from incondiff_diffusers.model.attention import _for_pairs, distance_penalty, penalty_slopes
from incondiff_diffusers.model.library import SIDE, cut
from incondiff_diffusers.model.maps import enlarge, reduce

from helpers.pipelines import seeded


@pytest.mark.parametrize("factor", [2, 4, 8])
@pytest.mark.parametrize("size", [(1, 1), (3, 7)])
def test_enlarging_is_bilinear(size, factor):
    maps = torch.randn(2, 3, *size, generator=seeded())
    torch.testing.assert_close(enlarge(maps, factor), F.interpolate(maps, scale_factor=factor, mode="bilinear"))


@pytest.mark.parametrize("size", [(4, 4), (12, 28)])
def test_reducing_is_a_mean_over_what_lies_in_the_picture(size):
    maps = torch.randn(2, 3, *size, generator=seeded())
    torch.testing.assert_close(reduce(maps), F.avg_pool2d(maps, 8, 4, 2, count_include_pad=False))


@pytest.mark.parametrize("channels", [(), (3,)])
def test_patches_are_cut_at_their_places(channels):
    picture, places = torch.randn(*channels, 24, 40, generator=seeded()), [(0, 0), (8, 24), (3, 17)]
    expected = torch.stack([picture[..., y : y + SIDE, x : x + SIDE] for y, x in places])
    assert torch.equal(cut(picture, torch.tensor(places)), expected)


def test_the_penalty_of_two_tokens_grows_with_their_distance():
    places = torch.cartesian_prod(torch.arange(3.0), torch.arange(5.0))
    expected = -torch.logspace(0.3, -0.5, 4)[:, None, None] * torch.cdist(places, places)
    torch.testing.assert_close(_for_pairs(distance_penalty(3, 5, penalty_slopes(4), torch.device("cpu")))[0], expected)
