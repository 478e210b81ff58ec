"""Give each cell of a grid the label that costs least, borders included (Boykov, Veksler and Zabih, 2001)."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

_SWITCH, _SEAM = 0.04, 1.0
"""The cost of any border between two labels, and what a visible one adds. A higher first gives fewer, rounder parts."""
_UNITS = 250
"""Flows are whole numbers, and this many make a cost of 1."""


def cut(costs: np.ndarray, visible: np.ndarray, labels: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The best labels (H, W), starting from these. Only `free` cells change, and those labelled -1 border on nothing.

    Args:
        costs: (L, H, W), of each label in each cell.
        visible: (L, L, H, W), from 0 to 1: how plainly a border between two labels would show in each cell.
    """
    index, flat = np.arange(free.size).reshape(free.shape), labels.flatten()
    p, q = np.r_[index[:, :-1].ravel(), index[:-1].ravel()], np.r_[index[:, 1:].ravel(), index[1:].ravel()]
    cells, linked = np.flatnonzero(free), (free.ravel()[p] | free.ravel()[q]) & (np.minimum(flat[p], flat[q]) >= 0)
    p, q, count = p[linked], q[linked], len(cells)
    node = np.where(free.ravel(), np.cumsum(free) - 1, count + 2)  # After the cells: source, sink, and all fixed ones.
    costs, visible = costs.reshape(len(costs), -1), visible.reshape(*visible.shape[:2], -1)

    def border(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a != b) * (_SWITCH + _SEAM * (visible[a, b, p] + visible[a, b, q]))

    for alpha in range(len(costs)):  # Each move lets any cell turn to one label.
        if (flat[cells] == alpha).all():
            continue
        new = np.where(free.ravel(), alpha, flat)
        now, both = border(flat[p], flat[q]), border(new[p], new[q])
        first, second = border(new[p], flat[q]), border(flat[p], new[q])
        link = np.maximum(first + second - now - both, 0) / 2
        gain = costs[alpha, cells] - costs[flat[cells], cells]
        for end, alone in ((p, first), (q, second)):
            gain = gain + np.bincount(node[end], alone - now - link, count + 3)[:count]
        rows = np.r_[node[p], node[q], np.full(count, count), :count]
        columns = np.r_[node[q], node[p], :count, np.full(count, count + 1)]
        capacity = (_UNITS * np.r_[link, link, gain, -gain]).round().astype(np.int32)
        is_open = capacity > 0
        ends = np.array([rows[is_open], columns[is_open]], np.int32)  # SciPy before 1.15 takes no wider indices.
        graph = csr_array((capacity[is_open], tuple(ends)), (count + 3,) * 2)
        residual = graph - maximum_flow(graph, count, count + 1).flow
        residual.eliminate_zeros()
        turning = breadth_first_order(residual.T, count + 1, return_predecessors=False)
        flat[cells[turning[turning < count]]] = alpha
    return flat.reshape(free.shape)
