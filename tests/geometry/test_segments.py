"""The straight edges of a view."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from incondiff_diffusers.base.fields import length
from incondiff_diffusers.geometry import View
from incondiff_diffusers.geometry.lines import segments_through


def view_of(grey, unknown=None):
    return View(np.dstack([grey] * 3), unknown)


def horizon():
    """An edge along y = 59.5, with a gap."""
    grey = np.zeros((120, 200), np.uint8)
    grey[60:] = 200
    grey[50:70, 95:105] = 100
    return grey


def test_the_pieces_of_an_edge_are_joined():
    (ends,) = segments_through(view_of(horizon()), np.eye(3), (120, 200))
    assert np.ptp(ends[:, 0]) > 190 and np.abs(ends[:, 1] - 59.5).max() < 0.5


def test_edges_follow_a_homography_and_those_outside_the_picture_are_dropped():
    view = view_of(horizon())
    (ends,) = segments_through(view, np.array([[0.5, 0, 0], [0, 0.5, 40], [0, 0, 1]]), (100, 100))
    assert np.abs(ends[:, 1] - 39).max() < 1
    assert not len(segments_through(view, np.eye(3), (40, 200)))


def test_a_chain_of_pieces_along_an_arch_is_not_joined_into_its_chord(monkeypatch):
    x = np.arange(0, 201, 20, dtype=np.float32)
    points = np.c_[x, 50 + (x - 100) ** 2 / 1500]
    detector = SimpleNamespace(detect=lambda grey: [np.c_[points[:-1], points[1:]]])
    monkeypatch.setattr(cv2, "createLineSegmentDetector", lambda refine: detector)
    ends = view_of(horizon()).segments
    assert len(ends) == 10 and length(ends[:, 1] - ends[:, 0]).max() < 21


@pytest.mark.parametrize("view", [view_of(0 * horizon()), view_of(horizon(), np.ones((120, 200), bool))])
def test_a_plain_or_unknown_picture_has_no_edges(view):
    assert segments_through(view, np.eye(3), view.shape).shape == (0, 2, 2)
