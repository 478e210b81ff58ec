"""Match each view to the image densely, with help from the other views."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ..base.fields import nearest_pixels
from .bundle import place_cameras, refine_cameras
from .keypoints import Keypoints, Matches, detect, is_mirrored, match_keypoints, match_on_lines
from .planes import match_from_the_same_spot
from .sparse import MIN_INLIERS, match_sparsely, verified
from .stereo import Correspondences, densify
from .threads import for_each
from .triangulation import triangulate
from .view import MIN_SIDE, View

Matcher = Callable[[np.ndarray, np.ndarray], Matches]
"""Takes the image and a view as uint8 RGB arrays, and returns matching (x, y) points (N, 2) in each."""

_Key = TypeVar("_Key")
_SEEDS = 300  # The matches from which dense ones are grown. More of them outweigh the keypoints.
_AMPLE_INLIERS = 250  # Fewer are joined by keypoints from the epipolar lines, which takes time.
_PARTNERS = 3  # Each view is paired with one of these many that match the image best. More is slower.
_USEFUL_PARALLAX = 0.1, 2  # Pixels. A pair of views ranks by its matches times its parallax, within these limits.


def align(image: View, views: Sequence[View], matcher: Matcher | None = None) -> list[Correspondences | None]:
    """Dense matches from the image to each view, or None for a view that does not match."""
    if not views or min(image.shape) < MIN_SIDE:
        return [None] * len(views)
    photos = [image, *views]
    usable = [index for index, photo in enumerate(photos) if min(photo.shape) >= MIN_SIDE]
    tested = [] if matcher else usable[1:]
    same_spot = _found(for_each(lambda index: match_from_the_same_spot(image, photos[index]), tested))
    if len(usable := [index for index in usable if index not in same_spot]) == 1:
        return [same_spot.get(index) for index in range(1, len(photos))]
    # A user's matcher need not be safe for threads.
    proposed = {index: matcher(image.rgb, photos[index].rgb) for index in usable[1:]} if matcher is not None else {}
    detected = for_each(lambda index: photos[index].remembered(_keypoints), usable)
    usable = [index for index in usable if not (index and is_mirrored(detected[0], detected[index]))]
    detected = {index: detected[index] for index in usable}

    def fit(index: int) -> Correspondences | None:
        plain = match_keypoints(detected[0], detected[index])
        return match_sparsely(image, photos[index], detected[0], plain, proposed.get(index))

    sparse = _found(for_each(fit, usable[1:]))
    links = _match_views(photos, usable[1:], sorted(sparse, key=lambda index: -len(sparse[index].points))[:_PARTNERS])
    pairs = _from_image(sparse) | links
    cameras = place_cameras([photo.shape for photo in photos], pairs) if links else None
    # What the views share with each other is a better start than what each shares with the image.
    guesses = _verifiable(image, triangulate(photos, cameras, pairs)) if cameras else {}

    def grow(index: int) -> Correspondences | None:
        """From the cameras' guess, or else from the view's own sparse matches, which are the last resort."""
        pair, own = (image, photos[index], detected[0], detected[index]), sparse.get(index)
        if index in guesses and (dense := _match_densely(*pair, guesses[index].sample(image.known, _SEEDS))):
            return dense
        if own and len(own.points) >= _AMPLE_INLIERS:
            return densify(image, photos[index], own) or own
        return own and (_match_densely(*pair, own) or own)

    matches = _found(for_each(grow, usable[1:]))
    if cameras:
        pairs = _from_image(matches) | links
        matches |= _verifiable(image, triangulate(photos, refine_cameras(cameras, pairs), pairs))
    return [(matches | same_spot).get(index) for index in range(1, len(photos))]


def _keypoints(view: View) -> Keypoints:
    return detect(view.grey, view.known)


def _found(results: dict[_Key, Correspondences | None]) -> dict[_Key, Correspondences]:
    return {key: found for key, found in results.items() if found}


def _match_densely(
    image: View, view: View, a: Keypoints, b: Keypoints, guess: Correspondences
) -> Correspondences | None:
    """Dense matches from a `guess`, and from keypoints on its epipolar lines, which reach surfaces that it missed."""
    keypoints = match_on_lines(image, view, a, b, guess.geometry)
    dense = densify(image, view, guess.plus(*keypoints, weight=1))
    return dense and dense.plus(*keypoints, weight=2)


def _from_image(matches: dict[int, Correspondences]) -> dict[tuple[int, int], Correspondences]:
    return {(0, index): found for index, found in matches.items()}


def _verifiable(image: View, matches: dict[int, Correspondences]) -> dict[int, Correspondences]:
    """The views that have enough matches outside the hole to be checked by."""
    outside = {index: image.known[nearest_pixels(found.points, image.shape)].sum() for index, found in matches.items()}
    return {index: found for index, found in matches.items() if outside[index] >= MIN_INLIERS}


def _match_views(
    photos: Sequence[View], views: Sequence[int], partners: Sequence[int]
) -> dict[tuple[int, int], Correspondences]:
    """Dense matches between each of the `views` and the one of the `partners` that tells most about its depth."""
    options = sorted({(min(a, b), max(a, b)) for a in views for b in partners if a != b})
    sparse = _found(for_each(lambda pair: photos[pair[0]].remembered(_sparse_link, photos[pair[1]]), options))
    ranked = sorted(sparse, key=lambda pair: -_depth_information(sparse[pair]))
    chosen = {next((pair for pair in ranked if index in pair), None) for index in views}
    pairs = (pair for pair in ranked if pair in chosen)
    return _found(for_each(lambda pair: photos[pair[0]].remembered(_dense_link, photos[pair[1]]), pairs))


def _sparse_link(a: View, b: View) -> Correspondences | None:
    found = verified(a.shape, b.shape, match_keypoints(a.remembered(_keypoints), b.remembered(_keypoints)))
    return found if found and len(found.points) >= MIN_INLIERS else None


def _dense_link(a: View, b: View) -> Correspondences | None:
    sparse = a.remembered(_sparse_link, b)
    keypoints = a.remembered(_keypoints), b.remembered(_keypoints)
    return sparse and (_match_densely(a, b, *keypoints, sparse.sample(a.known, _SEEDS)) or sparse)


def _depth_information(matches: Correspondences) -> float:
    """How much a pair tells about depth. Views from one spot match best, but tell nothing."""
    return len(matches.points) * float(np.clip(np.median(np.abs(matches.parallax())), *_USEFUL_PARALLAX))
