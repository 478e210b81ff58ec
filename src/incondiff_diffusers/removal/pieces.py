"""A detector may find one person twice: whole, and from the shoulders to the knees. To keep one would cut the other."""

from collections.abc import Sequence

from ..detection.objects import Found, area, paint, shared_area

_INSIDE = 0.85
"""The share of a piece that lies in the whole. Less would leave more of what the piece alone had marked."""
_SHORTER, _MOST_OF = 0.85, 0.5
"""A piece has at most this share of the whole's height, and at least this share of its area.

Taller ones are neighbours whom one outline has joined, and smaller ones may be a child in someone's arms.
"""


def without_pieces(things: Sequence[Found], shape: tuple[int, ...]) -> list[Found]:
    """The `things` of a photo of this `shape`, but for those that are only most of another of their class."""

    def is_piece(part: Found, whole: Found) -> bool:
        if part.label != whole.label or not whole.sure:
            return False
        box, outer = part.corners, whole.corners
        if box[3] - box[1] > _SHORTER * (outer[3] - outer[1]) or shared_area(box, outer[None]) < _INSIDE * area(box):
            return False
        own, other = paint([part], shape), paint([whole], shape)
        return bool((own & other).sum() >= max(_INSIDE * own.sum(), _MOST_OF * other.sum()))

    return [part for part in things if not any(is_piece(part, whole) for whole in things)]
