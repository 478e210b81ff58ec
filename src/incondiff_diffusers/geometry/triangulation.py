"""Depth inside the hole, from two views that both see it."""

import numpy as np

from .fields import homogeneous, interpolate
from .stereo import Correspondences
from .view import View


def triangulate(image: View, view: View, matches: Correspondences, onward: Correspondences) -> Correspondences:
    """Add to the `matches` from the image to a view the points that are matched `onward` from it to another view.

    Parallax towards any camera is an affine function of inverse depth and position. So the view's parallax towards
    the image is a linear function of that towards the other view, which the points seen in all three determine.
    """
    geometry = matches.geometry
    rectified = geometry.rectify(onward.points)
    scale = homogeneous(onward.points) @ np.linalg.inv(geometry.plane)[2]
    terms = np.c_[onward.parallax() / scale, homogeneous(rectified)]

    measured = np.full(view.shape, np.nan, np.float32)
    nearness = geometry.parallax(geometry.rectify(matches.view_points), matches.points)[0]
    measured[_pixels(matches.view_points, view)] = nearness
    target = measured[_pixels(onward.points, view)]
    common = np.flatnonzero(np.isfinite(target))
    if len(common) < 300:
        return matches
    common = common[:: 1 + len(common) // 5000]
    coefficients, misses = _robust_fit(terms[common], target[common])
    # Views from almost one spot say no more about depth than a plane does.
    error, flat_error = (
        np.minimum(np.abs(x), 4).mean() for x in (misses, _robust_fit(terms[common, 1:], target[common])[1])
    )
    if error > min(2.0, 0.7 * flat_error):
        return matches

    predicted = (terms @ coefficients).astype(np.float32)
    close = np.abs(misses) < 3
    drift = interpolate(onward.points[common[close]], misses[close], view.shape)
    points = geometry.shift(rectified, predicted + drift[_pixels(onward.points, view)])
    inside = ((points >= 0) & (points <= np.array(image.shape[::-1]) - 1)).all(1)
    new = inside & ~image.known[_pixels(points, image)]
    return Correspondences(
        geometry,
        np.r_[matches.points, points[new]],
        np.r_[matches.view_points, onward.points[new]],
        np.r_[matches.weight, 0.5 * onward.weight[new]],
    )


def _pixels(points: np.ndarray, view: View) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.round(points).astype(int).T
    return y.clip(0, view.shape[0] - 1), x.clip(0, view.shape[1] - 1)


def _robust_fit(terms: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear coefficients that ignore outliers, and what they leave of `target`."""
    weight = np.ones(len(target))
    for _ in range(10):
        coefficients = np.linalg.lstsq(terms * weight[:, None], target * weight)[0]
        misses = target - terms @ coefficients
        weight = 1 / np.hypot(1, misses / (np.median(np.abs(misses)) + 0.1))
    return coefficients, misses
