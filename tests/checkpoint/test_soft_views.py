"""A fill from a soft view has the view's forms and the photo's fine detail."""

import cv2
import numpy as np
import pytest
from skimage import data

from incondiff_diffusers.base.fields import erode
from incondiff_diffusers.evaluation.metrics import psnr
from incondiff_diffusers.pipeline import compositing

from helpers.pipelines import fill

pytestmark = pytest.mark.slow

HOLE = np.pad(np.ones((110, 90), bool), ((105, 105), (115, 115)))


def in_colour(grey):
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)


def lettered():
    picture = in_colour(data.gravel()[:320, :340])
    picture[120:200, 20:320] = 235
    for row, line in enumerate(("PLATFORM 9 TO BERGEN", "Departs 18:36 daily", "Tickets 450 kr each")):
        cv2.putText(picture, line, (40, 142 + 24 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (20, 20, 20), 2, cv2.LINE_AA)
    return picture


def with_and_without(pipe, scene, monkeypatch, scale=0.4):
    """The truth, its fill from a view at this `scale`, and that fill without the detailer."""
    truth = np.ascontiguousarray(scene[:320, :320])
    view = cv2.resize(scene[:320, 10:340], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pictures = truth * ~HOLE[..., None], HOLE, view
    detailed = fill(pipe, *pictures, ignore_strangers=False)
    monkeypatch.setattr(compositing, "add_detail", lambda *arguments: None)
    return truth, detailed, fill(pipe, *pictures, ignore_strangers=False)


def detail(picture):
    return np.abs(cv2.Laplacian(picture, cv2.CV_32F))[erode(HOLE, 3)].mean()


@pytest.mark.parametrize("texture", [data.gravel, data.grass])
def test_a_texture_gets_the_detail_that_its_view_lacks(bundled, texture, monkeypatch):
    truth, detailed, soft = with_and_without(bundled, in_colour(texture()), monkeypatch)
    assert detail(soft) < 0.7 * detail(truth)
    assert 0.75 < detail(detailed) / detail(truth) < 1.2
    assert np.array_equal(detailed[~HOLE], truth[~HOLE])


@pytest.mark.parametrize("scene", [lettered(), np.pad(data.astronaut(), ((40, 0), (0, 0), (0, 0)), "reflect")[:, 65:]])
def test_text_and_a_face_come_no_farther_from_the_truth(bundled, scene, monkeypatch):
    truth, detailed, soft = with_and_without(bundled, scene, monkeypatch)
    assert not np.array_equal(detailed, soft)
    assert psnr(detailed[HOLE], truth[HOLE]) > psnr(soft[HOLE], truth[HOLE]) - 0.5


def test_a_sharp_view_is_left_as_it_is(bundled, monkeypatch):
    _, detailed, plain = with_and_without(bundled, in_colour(data.gravel()), monkeypatch, scale=1)
    assert np.array_equal(detailed, plain)
