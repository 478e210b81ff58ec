"""Find the straight edges of a picture."""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..base.fields import homogeneous, length, nearest_pixels

_SHORTEST_PIECE = 12  # Pixels. Shorter pieces are mostly texture.
_JOIN_GAP, _JOIN_OFFSET = 24, 1.2
"""Two pieces are one edge within these pixels along it and across it. More joins the edges of different things."""


def find_segments(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The ends (N, 2, 2) of a picture's straight edges, the longest last. Pieces of one edge are joined."""
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE).detect(grey)[0]
    pieces = np.zeros((0, 2, 2), np.float32) if found is None else found.reshape(-1, 2, 2)
    are_known = known[nearest_pixels(pieces.reshape(-1, 2), known.shape)].reshape(-1, 2).all(1)
    pieces = pieces[are_known & (length(pieces[:, 1] - pieces[:, 0]) > _SHORTEST_PIECE)]
    ends = pieces @ np.array([1, 1j], np.complex64)
    middle, span = ends.mean(1), ends[:, 1] - ends[:, 0]
    turn = np.abs(span) / span  # It lays a piece along the real axis.
    lines = np.c_[turn.imag, turn.real, -(middle * turn).imag]
    a, b = np.nonzero(np.maximum(*(np.abs(lines @ homogeneous(pieces[:, end]).T) for end in (0, 1))) < _JOIN_OFFSET)
    near = np.abs(((ends[b] - middle[a, None]) * turn[a, None]).real).min(1) < np.abs(span[a]) / 2 + _JOIN_GAP
    labels = connected_components(coo_array((near[near], (a[near], b[near])), (len(ends),) * 2), directed=False)[1]

    points, chain = ends.ravel(), labels.repeat(2)

    def farthest_from(origins: np.ndarray) -> np.ndarray:
        return points[np.lexsort((np.abs(points - origins[chain]), chain))[np.cumsum(np.bincount(chain)) - 1]]

    first = farthest_from(points[np.unique(chain, return_index=True)[1]])
    last = farthest_from(first)
    offsets = ((points - first[chain]) * (np.abs(last - first) / (last - first))[chain]).imag
    is_arch = np.bincount(chain, np.abs(offsets) > 2 * _JOIN_OFFSET) > 0
    edges = np.r_[np.c_[first, last][~is_arch], ends[is_arch[labels]]]
    return edges[np.argsort(np.abs(edges[:, 1] - edges[:, 0])), :, None].view(np.float32)
