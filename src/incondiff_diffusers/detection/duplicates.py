"""A detector may find one thing twice: in a looser box, or from the shoulders to the knees."""

from collections.abc import Sequence

import numpy as np

from .objects import Found, area, paint, shared_area

_OF_SMALLER, _OF_LARGER = 0.75, 0.5
"""The shares of two boxes that they have in common if they hold one thing. Less merges a child with its bearer."""
_INSIDE, _SHORTER = 0.85, 0.85
"""The share of a piece that lies in the whole, and the most of its height. Taller ones are joined neighbours."""


def is_same_thing(box: np.ndarray, other: np.ndarray) -> bool:
    """Whether two boxes of one class hold the same thing."""
    shared = shared_area(box, other[None])[0]
    smaller, larger = sorted([area(box), area(other)])
    return bool(shared > _OF_SMALLER * smaller and shared > _OF_LARGER * larger)


def without_pieces(things: Sequence[Found], shape: tuple[int, ...]) -> list[Found]:
    """The `things` of a photo of this `shape`, but for those that are only most of another of their class."""

    def is_piece(part: Found, whole: Found) -> bool:
        if part.label != whole.label or not whole.sure or not is_same_thing(part.corners, whole.corners):
            return False
        if np.ptp(part.corners[1::2]) > _SHORTER * np.ptp(whole.corners[1::2]):
            return False
        region = paint([part], shape)
        return bool(region.any() and paint([whole], shape)[region].mean() >= _INSIDE)

    return [part for part in things if not any(is_piece(part, whole) for whole in things)]
