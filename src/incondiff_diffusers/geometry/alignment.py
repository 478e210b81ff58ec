"""Match each view to the image, trying harder ways until one works."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .epipolar import fit_epipolar
from .fields import lookup
from .keypoints import Keypoints, Matches, detect, match_keypoints, match_tilted, match_warped, pool
from .stereo import Correspondences, densify
from .structure import match_structure
from .triangulation import triangulate
from .view import View

Matcher = Callable[[np.ndarray, np.ndarray], Matches]
"""Takes the image and a view as uint8 RGB arrays, and returns matching (x, y) points (N, 2) in each."""

_SMALLEST_SIDE = 32
_ENOUGH = 18
"""Matches that must obey one geometry; unrelated photos stay below it."""
_PLENTY = 40


def align(image: View, views: Sequence[View], matcher: Matcher | None = None) -> list[Correspondences | None]:
    """Dense matches from the image to each view, or None for a view that does not match."""
    if not views or min(image.shape) < _SMALLEST_SIDE:
        return [None] * len(views)
    keypoints = detect(image.grey, image.known)
    matches: dict[int, Correspondences] = {}
    detected: dict[int, Keypoints] = {}
    for index, view in enumerate(views):
        if min(view.shape) >= _SMALLEST_SIDE:
            detected[index] = detect(view.grey, view.known)
            if sparse := _best(_attempts(image, view, keypoints, detected[index], matcher)):
                matches[index] = densify(image, view, sparse)

    # Each view is paired with one of the three that match the image best, so the work grows with the views.
    partners = sorted(matches, key=lambda index: -matches[index].weight.sum())[:3]
    pairs = _Pairs(views, detected)
    for index in matches:
        counts = {other: pairs.count(index, other) for other in sorted(partners) if other != index}
        if counts and max(counts.values()) >= _ENOUGH:
            onward = pairs.dense(index, max(counts, key=counts.__getitem__))
            matches[index] = triangulate(image, views[index], matches[index], onward)
    return [matches.get(index) for index in range(len(views))]


class _Pairs:
    """Matches between views. Each pair is matched once, in the direction in which it is first asked for."""

    def __init__(self, views: Sequence[View], keypoints: dict[int, Keypoints]) -> None:
        self.views, self.keypoints = views, keypoints
        self._sparse: dict[tuple[int, int], Correspondences | None] = {}
        self._dense: dict[tuple[int, int], Correspondences] = {}

    def count(self, a: int, b: int) -> int:
        """How many keypoints match."""
        if (b, a) in self._sparse:
            a, b = b, a
        else:
            self._sparse[a, b] = _fit(
                self.views[a], self.views[b], match_keypoints(self.keypoints[a], self.keypoints[b])
            )
        return len(found.points) if (found := self._sparse[a, b]) else 0

    def dense(self, a: int, b: int) -> Correspondences:
        """From `a` to `b`, for a pair that was counted and matches."""
        if (sparse := self._sparse.get((a, b))) is None:
            return self.dense(b, a).reversed()
        if (a, b) not in self._dense:
            self._dense[a, b] = densify(self.views[a], self.views[b], sparse)
        return self._dense[a, b]


def _attempts(
    image: View, view: View, keypoints: Keypoints, view_keypoints: Keypoints, matcher: Matcher | None
) -> Iterator[Correspondences | None]:
    if matcher is not None:
        p, q = (np.asarray(points, np.float32).reshape(1, -1, 2) for points in matcher(image.rgb, view.rgb))
        if p.size:
            keep = lookup(image.known, p) & lookup(view.known, q)
            yield _fit(image, view, (p[keep], q[keep]))

    def widened(matches: Matches) -> Correspondences | None:
        """A few matches are enough to undo the view's distortion, after which more are found."""
        found = _fit(image, view, matches)
        if found is None or len(found.points) >= _PLENTY:
            return found
        more = match_warped(keypoints, view, found.geometry.plane, image.shape, radius=100)
        return _fit(image, view, pool(matches, more))

    plain = match_keypoints(keypoints, view_keypoints)
    yield widened(pool(plain))
    yield _fit(image, view, match_structure(image, view))
    yield widened(pool(plain, match_tilted(keypoints, view)))


def _best(attempts: Iterator[Correspondences | None]) -> Correspondences | None:
    best, count = None, _ENOUGH - 1
    for found in attempts:
        if found and len(found.points) > count:
            best, count = found, len(found.points)
        if count >= _PLENTY:
            break
    return best


def _fit(image: View, view: View, matches: Matches) -> Correspondences | None:
    fitted = fit_epipolar(*matches, image.shape, view.shape)
    if fitted is None:
        return None
    geometry, inliers = fitted
    return Correspondences(geometry, matches[0][inliers], matches[1][inliers], np.ones(inliers.sum(), np.float32))
