"""The smaller pictures that the page shows of a photo and of its result."""

import numpy as np

from ..base.fields import reduced, resize
from ..images import Photo, bounds
from ..images.colour import white

SIDES = {"thumbnail": 160, "preview": 1600, "full": 65500}
SEEN, INVENTED = (0, 114, 255), (255, 140, 0)  # Blue and orange stay apart for colour-blind eyes.
_CLOSE_SIDE, _CLOSE_MARGIN = 800, 0.3
"""The largest side of a close-up, and its margin as a share of the hole's. More margin shows the hole smaller."""


def preview(photo: Photo, side: int = SIDES["preview"]) -> Photo:
    """A copy that is at most this large, with the photo's colour profile."""
    shape = reduced(photo.colour.shape, max(1, max(photo.size) / side))
    alpha = None if photo.alpha is None else resize(photo.alpha, shape)
    colour = np.atleast_3d(resize(photo.colour, shape)).clip(0, white(photo.colour.dtype))
    return Photo(colour, alpha, {"icc_profile": photo.info.get("icc_profile")})


def close_up(photo: Photo, hole: np.ndarray) -> Photo:
    """A preview of the hole and its surroundings."""
    box = bounds(hole, round(_CLOSE_MARGIN * max(hole[bounds(hole)].shape)))
    return preview(Photo(photo.colour[box], None if photo.alpha is None else photo.alpha[box], photo.info), _CLOSE_SIDE)


def coverage_map(hole: np.ndarray, coverage: np.ndarray) -> Photo:
    """The hole tinted from SEEN to INVENTED, and clear elsewhere."""
    inside = preview(Photo(hole[..., None] * np.uint8(255))).colour[..., 0]
    seen = resize(coverage, inside.shape)[..., None]
    return Photo((seen * SEEN + (1 - seen) * INVENTED).round().astype(np.uint8), inside)
