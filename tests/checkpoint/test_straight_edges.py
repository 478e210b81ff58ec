"""An edge that runs into a hole comes out on its other side, and the surfaces beside it do not mix."""

import cv2
import numpy as np
import pytest
from skimage import data

from helpers.pipelines import fill

pytestmark = pytest.mark.slow

Y, X = np.indices((256, 256))
HOLE = np.hypot(Y - 128, X - 128) < 50


@pytest.mark.parametrize("degrees", [7, 33, 90, 152])
def test_the_edge_between_two_textures_stays_on_its_line(bundled, degrees):
    turn = np.radians(degrees)
    across = (Y - 128) * np.cos(turn) - (X - 128) * np.sin(turn)
    grass = data.grass()[:256, :256, None] * [0.3, 0.5, 0.2] + [30, 60, 20]
    gravel = data.gravel()[:256, :256, None] * [0.4, 0.35, 0.3] + [130, 100, 100]
    share = (across + 0.5).clip(0, 1)[..., None]
    photo = (share * gravel + (1 - share) * grass).astype(np.uint8)
    red, green, _ = cv2.split(fill(bundled, photo * ~HOLE[..., None], HOLE).astype(np.float32))
    is_wrong = (red > green) != (across > 0)
    assert is_wrong[HOLE & (np.abs(across) > 1.5)].mean() < 0.002
