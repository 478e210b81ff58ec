"""Match each view to the image, trying harder ways until one works."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..base.fields import lookup, nearest_pixels
from .bundle import place_cameras, refine_cameras
from .epipolar import fit_epipolar
from .keypoints import (
    Keypoints,
    Matches,
    detect,
    is_mirrored,
    match_keypoints,
    match_on_lines,
    match_tilted,
    match_warped,
    pool,
)
from .planes import match_from_the_same_spot
from .stereo import Correspondences, densify
from .structure import match_structure
from .threads import for_each
from .triangulation import triangulate
from .view import View

Matcher = Callable[[np.ndarray, np.ndarray], Matches]
"""Takes the image and a view as uint8 RGB arrays, and returns matching (x, y) points (N, 2) in each."""

_Key = TypeVar("_Key")
_SMALLEST_SIDE = 32
_ENOUGH = 18
"""Matches that must obey one geometry; unrelated photos stay below it."""
_PLENTY = 40
_AMPLE_INLIERS = 250  # Fewer are joined by keypoints from the epipolar lines, which takes time.
_PARTNERS = 3
"""Each view is paired with one of these many that match the image best, so the work grows with the views."""


def align(image: View, views: Sequence[View], matcher: Matcher | None = None) -> list[Correspondences | None]:
    """Dense matches from the image to each view, or None for a view that does not match."""
    if not views or min(image.shape) < _SMALLEST_SIDE:
        return [None] * len(views)
    photos = [image, *views]
    usable = [index for index, photo in enumerate(photos) if min(photo.shape) >= _SMALLEST_SIDE]
    still = _found(
        for_each(lambda index: match_from_the_same_spot(image, photos[index]), [] if matcher else usable[1:])
    )
    if len(usable := [index for index in usable if index not in still]) == 1:
        return [still.get(index) for index in range(1, len(photos))]
    # A user's matcher need not be safe for threads.
    proposed = {index: matcher(image.rgb, photos[index].rgb) for index in usable[1:]} if matcher is not None else {}
    detected = for_each(lambda index: detect(photos[index].grey, photos[index].known), usable)
    usable = [index for index in usable if not (index and is_mirrored(detected[0], detected[index]))]
    detected = {index: detected[index] for index in usable}

    def pair(index: int) -> tuple[View, View, Keypoints, Keypoints]:
        return image, photos[index], detected[0], detected[index]

    sparse = _found(for_each(lambda index: _best(_attempts(*pair(index), proposed.get(index))), usable[1:]))
    links = _link(photos, detected, sorted(sparse, key=lambda index: -len(sparse[index].points))[:_PARTNERS])
    pairs = _from_image(sparse) | links
    cameras = place_cameras([photo.shape for photo in photos], pairs) if links else None
    # What the views share with each other is a better start than what each shares with the image.
    guesses = _anchored(image, triangulate(photos, cameras, pairs)) if cameras else {}
    matches = _found(for_each(lambda index: _grow(*pair(index), sparse.get(index), guesses.get(index)), usable[1:]))
    if cameras:
        pairs = _from_image(matches) | links
        matches |= _anchored(image, triangulate(photos, refine_cameras(cameras, pairs), pairs))
    return [(matches | still).get(index) for index in range(1, len(photos))]


def _found(results: dict[_Key, Correspondences | None]) -> dict[_Key, Correspondences]:
    return {key: found for key, found in results.items() if found}


def _grow(
    image: View, view: View, a: Keypoints, b: Keypoints, sparse: Correspondences | None, guess: Correspondences | None
) -> Correspondences | None:
    """Dense matches from the cameras' `guess`, or else from the view's own `sparse` ones, or else just those."""
    if guess and (dense := _rematch(image, view, a, b, guess.sample(image.known, 300))):
        return dense
    if sparse and len(sparse.points) >= _AMPLE_INLIERS:
        return densify(image, view, sparse) or sparse
    return sparse and (_rematch(image, view, a, b, sparse) or sparse)


def _rematch(image: View, view: View, a: Keypoints, b: Keypoints, guess: Correspondences) -> Correspondences | None:
    """With the geometry known, keypoints reach surfaces that the `guess` missed, and dense matches grow from them."""
    keypoints = match_on_lines(image, view, a, b, guess.geometry)
    dense = densify(image, view, guess.plus(*keypoints, weight=1))
    return dense and dense.plus(*keypoints, weight=2)


def _from_image(matches: dict[int, Correspondences]) -> dict[tuple[int, int], Correspondences]:
    return {(0, index): found for index, found in matches.items()}


def _anchored(image: View, matches: dict[int, Correspondences]) -> dict[int, Correspondences]:
    """The views that have enough matches outside the hole to be checked by."""
    return {
        index: found
        for index, found in matches.items()
        if image.known[nearest_pixels(found.points, image.shape)].sum() >= _ENOUGH
    }


def _link(
    photos: Sequence[View], keypoints: dict[int, Keypoints], partners: Sequence[int]
) -> dict[tuple[int, int], Correspondences]:
    """Dense matches between each view and the one of the `partners` that tells most about its depth."""
    views = [index for index in keypoints if index]
    options = {(min(a, b), max(a, b)) for a in views for b in partners if a != b}

    def fit(pair: tuple[int, int]) -> Correspondences | None:
        a, b = pair
        found = _fit(photos[a], photos[b], match_keypoints(keypoints[a], keypoints[b]))
        return found if found and len(found.points) >= _ENOUGH else None

    def grow(pair: tuple[int, int]) -> Correspondences:
        a, b = pair
        return (
            _rematch(photos[a], photos[b], keypoints[a], keypoints[b], sparse[pair].sample(photos[a].known, 300))
            or sparse[pair]
        )

    sparse = _found(for_each(fit, sorted(options)))
    ranked = sorted(sparse, key=lambda pair: -_depth_told(sparse[pair]))
    chosen = {next((pair for pair in ranked if index in pair), None) for index in views}
    return for_each(grow, (pair for pair in ranked if pair in chosen))


def _depth_told(matches: Correspondences) -> float:
    """Views from one spot match best, but say nothing about depth."""
    return len(matches.points) * float(np.clip(np.median(np.abs(matches.parallax())), 0.1, 2))


def _attempts(
    image: View, view: View, keypoints: Keypoints, view_keypoints: Keypoints, proposed: Matches | None
) -> Iterator[Correspondences | None]:
    if proposed is not None:
        p, q = (np.asarray(points, np.float32).reshape(1, -1, 2) for points in proposed)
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
