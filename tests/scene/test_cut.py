"""The cut, against every labelling of small grids."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse.csgraph import maximum_flow

from incondiff_diffusers.scene import cut


def energy(labels, costs, visible):
    total = np.take_along_axis(costs, labels[None], 0).sum()
    for y, x, (down, across) in product(range(labels.shape[0]), range(labels.shape[1]), ((0, 1), (1, 0))):
        if y + down < labels.shape[0] and x + across < labels.shape[1]:
            a, b = labels[y, x], labels[y + down, x + across]
            total += (a != b) * (cut._SWITCH + cut._SEAM * (visible[a, b, y, x] + visible[a, b, y + down, x + across]))
    return total


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_between_two_labels_is_the_best_and_leaves_fixed_cells_alone(seed):
    rng = np.random.default_rng(seed)
    costs, visible = rng.random((2, 3, 4)), np.broadcast_to(0.2 * rng.random((3, 4)), (2, 2, 3, 4))
    free = rng.random((3, 4)) < 0.8
    start = np.where(free, 0, rng.integers(2, size=(3, 4)))
    found, every = cut.cut(costs, visible, start, free), []
    for choice in product((0, 1), repeat=free.sum()):
        every.append(start.copy())
        every[-1][free] = choice
    assert (found == start)[~free].all()
    assert energy(found, costs, visible) < min(energy(labels, costs, visible) for labels in every) + 0.02


def test_a_border_between_sources_runs_where_they_agree():
    costs, visible = np.zeros((3, 6, 12)), np.ones((3, 3, 6, 12))
    costs[0], costs[1, :, -1], costs[2, :, 0], visible[..., 7:9] = 9, 9, 9, 0
    labels = cut.cut(costs, visible, np.zeros((6, 12), int), np.ones((6, 12), bool))
    assert (labels[:, :8] == 1).all() and (labels[:, 8:] == 2).all()


def test_the_graph_has_the_32_bit_indices_that_older_scipy_needs(monkeypatch):
    index_types = set()

    def recording_flow(graph, source, sink):
        index_types.update([graph.indices.dtype.name, graph.indptr.dtype.name])
        return maximum_flow(graph, source, sink)

    monkeypatch.setattr(cut, "maximum_flow", recording_flow)
    costs = np.random.default_rng(0).random((2, 3, 4))
    cut.cut(costs, np.zeros((2, 2, 3, 4)), np.zeros((3, 4), int), np.ones((3, 4), bool))
    assert index_types == {"int32"}
