"""Whatever the views agree was not there, of any class."""

import numpy as np

from ..base import InputError
from ..detection.classes import MOVING
from ..detection.objects import Found, pieces_of
from ..geometry.view import working_shape
from ..scene import Overview
from ..scene.extents import moving

VIEWS_FOR_MOVING = 2
_MOVING_PIXELS = 800 * 600
"""The area at which a photo is searched for what moved. More finds smaller things, and takes longer."""


def what_moved(overview: Overview) -> list[Found]:
    """One thing for each piece of the photo that moved."""
    count = len(overview.guide.views)
    if count < VIEWS_FOR_MOVING:
        raise InputError(
            f'To tell what is "{MOVING}", at least {VIEWS_FOR_MOVING} other photos must match this one; {count} did. '
            "Add more shots from the same spot, or name what is to go."
        )
    height, width = overview.shape
    pictures = overview.pictures(np.s_[0:height, 0:width], working_shape(overview.shape, _MOVING_PIXELS))
    return pieces_of(moving(pictures), MOVING, overview.shape)
