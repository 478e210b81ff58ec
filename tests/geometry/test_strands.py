"""Long, thin holes: how they are told, followed and shared among windows."""

import numpy as np

from incondiff_diffusers.geometry.strands import along_strands, is_stranded
from incondiff_diffusers.geometry.windows import plan_windows


def mesh(shape, period=60, width=5):
    rows, columns = np.indices(shape)
    return ((rows + columns) % period < width) | ((rows - columns) % period < width)


def test_a_mesh_and_a_cable_are_strands_and_a_figure_is_not():
    cable, figure = np.zeros((2, 400, 600), bool)
    cable[100:104] = True
    figure[100:300, 200:260] = True
    assert is_stranded(mesh((400, 600)))
    assert is_stranded(cable)
    assert not is_stranded(figure)


def test_along_a_strand_a_gap_closes_and_a_speck_fades():
    chance = np.zeros((400, 400), np.float32)
    chance[100:103] = 1
    chance[100:103, 200:203] = 0
    chance[300:303, 200:203] = 1
    followed = along_strands(chance)
    assert followed[101, 201] > 0.7
    assert followed[301, 201] < 0.3


def test_a_mesh_over_a_large_photo_is_shared_among_four_windows():
    hole = mesh((1200, 1600))
    owners = np.zeros(hole.shape, int)
    windows = plan_windows(hole, 512 * 512)
    for window in windows:
        owners[window.box] += window.own
    assert len(windows) == 4
    assert (owners == hole).all()
