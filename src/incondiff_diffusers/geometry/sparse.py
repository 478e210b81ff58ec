"""The two-view geometry of an image and a view, from slower and slower matchers until one finds enough inliers."""

from collections.abc import Iterator

import numpy as np

from ..base.fields import lookup
from .epipolar import fit_epipolar
from .keypoints import Keypoints, Matches, match_tilted, match_warped, pool
from .stereo import Correspondences
from .structure import match_structure
from .view import View

MIN_INLIERS = 18  # Fewer lets unrelated photos match.
_ENOUGH_INLIERS = 40  # No slower matcher is tried from here on. Fewer is faster, with a less certain geometry.
_RECTIFIED_RADIUS = 100  # Pixels searched around a keypoint in the rectified view. More admits more wrong matches.


def match_sparsely(
    image: View, view: View, keypoints: Keypoints, plain: Matches, proposed: Matches | None
) -> Correspondences | None:
    """The most inliers, starting from those `proposed` by a user's matcher and the `plain` matches of `keypoints`."""

    def widened(matches: Matches) -> Correspondences | None:
        """A few matches are enough to rectify the view, after which more are found."""
        found = verified(image.shape, view.shape, matches)
        if found is None or len(found.points) >= _ENOUGH_INLIERS:
            return found
        more = match_warped(keypoints, view, found.geometry.plane, image.shape, _RECTIFIED_RADIUS)
        return verified(image.shape, view.shape, pool(matches, more))

    def attempts() -> Iterator[Correspondences | None]:
        if proposed is not None and len(proposed[0]):
            p, q = (np.asarray(points, np.float32).reshape(1, -1, 2) for points in proposed)
            keep = lookup(image.known, p) & lookup(view.known, q)
            yield verified(image.shape, view.shape, (p[keep], q[keep]))
        yield widened(pool(plain))
        yield verified(image.shape, view.shape, match_structure(image, view))
        yield widened(pool(plain, match_tilted(keypoints, view)))

    best, count = None, MIN_INLIERS - 1
    for found in attempts():
        if found and len(found.points) > count:
            best, count = found, len(found.points)
        if count >= _ENOUGH_INLIERS:
            break
    return best


def verified(shape: tuple[int, int], view_shape: tuple[int, int], matches: Matches) -> Correspondences | None:
    """The inliers among the `matches` between pictures of these shapes, with their geometry."""
    if (fitted := fit_epipolar(*matches, shape, view_shape)) is None:
        return None
    geometry, inliers = fitted
    return Correspondences(geometry, matches[0][inliers], matches[1][inliers], np.ones(inliers.sum(), np.float32))
