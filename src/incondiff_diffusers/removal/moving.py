"""What the judge finds by comparing the photo with its views: whatever moved, of any class, and obstructions."""

from collections.abc import Sequence

import numpy as np

from ..base import InputError
from ..base.fields import resize
from ..detection.classes import MOVING, OBSTRUCTION
from ..detection.objects import Found, pieces_of
from ..geometry.view import working_shape
from ..scene import Overview
from ..scene.comparison import Picture
from ..scene.judging import JUDGED_PIXELS, LIKELY, judge, marked, passing_in_photo

VIEWS_FOR_MOVING = 2
"""How many views make a burst, in which a photo can be outvoted."""
_FENCED = 0.01
"""The share of a photo under obstructions from which its views may have been aligned on those, not on the scene."""


class UnmatchedError(InputError):
    """No view matches the photo, so there is nothing to compare it with."""


def what_moved(overview: Overview) -> list[Found]:
    """One thing for each piece of the photo that moved."""
    if not overview.guide.views:
        raise UnmatchedError(
            f'To tell what is "{MOVING}", another photo must match this one, and none did. '
            "Add more shots from the same spot, or name what is to go."
        )
    pictures = _whole_pictures(overview)
    chances = judge(pictures)
    has_parallax = not all(view.is_same_spot for view in overview.guide.views)
    if has_parallax and (chances.obstruction[0] > LIKELY).mean() > _FENCED:
        chance = overview.scene.obstruction.clearest.chances.passing[0]
    else:
        chance = passing_in_photo(pictures, chances)
    return pieces_of(marked(chance), MOVING, overview.shape)


def what_passes(overview: Overview) -> np.ndarray:
    """(H, W) bool: where the judge, at one look, sees something pass in the photo."""
    return resize(judge(_whole_pictures(overview)).passing[0], overview.shape) > LIKELY


def without_passers(overview: Overview, things: Sequence[Found]) -> list[Found]:
    """The `things` but those that the judge sees pass. A search for one of these in the views finds only lookalikes."""
    passing = what_passes(overview)
    return [thing for thing in things if thing.share_in(passing) < 0.5]


def what_obstructs(overview: Overview) -> list[Found]:
    """One thing for each piece of a fence, a grille or cables in front of the scene."""
    obstruction = overview.scene.obstruction
    if not obstruction.clearest.in_views:
        raise UnmatchedError(
            f'To find an "{OBSTRUCTION}", another photo must match this one, and none did. '
            "Add some shots from a few steps aside, or paint a --mask."
        )
    return pieces_of(obstruction.mask, OBSTRUCTION, overview.shape, has_margin=True)


def _whole_pictures(overview: Overview) -> list[Picture]:
    height, width = overview.shape
    return overview.pictures(np.s_[0:height, 0:width], working_shape(overview.shape, JUDGED_PIXELS))
