"""Find the ground in front of what was matched.

People stand on it, but a step aside shears it so far that neither keypoints nor stereo match it. A plane that is hinged
to the matched surface has only four numbers, so kerbs, lawns and shadows are enough to find it by trial.
"""

from itertools import product

import numpy as np

from ..base.fields import blur, channel_mean, erode, length, lookup, pixel_grid, project, sample
from .layers import colour_transfer, recoloured
from .stereo import Correspondences
from .surface import smooth_surface
from .view import View

_POINTS = 1000  # The pixels on which a ground is judged. More are surer, and slower.
_HINGES, _HINGE_TILTS = np.linspace(0.35, 0.95, 16), np.linspace(-0.16, 0.16, 5)
"""Where the ground may begin, as a share of the height, and the slope of that line."""
_SHEARS = np.geomspace(0.15, 5, 11)  # Pixels of parallax for each pixel below the hinge.
_STEPS = np.array([8, 0.04, 0.15, 0.03])  # The first random steps in hinge, tilt, log shear and drift.
_STEP_SCALES = 1, 1, 0.5, 0.5, 0.25, 0.1  # One for each round of the search.
_PARENTS, _CHILDREN = 4, 40  # The grounds that a round keeps, and the steps tried from each. More are slower.
_COLOUR_SIGMA = 1.2  # More blur finds the ground from a rougher guess, and places it less precisely.
_MAX_ERROR = 40  # Grey levels. A larger difference is another surface, however large it is.
_MAX_OFFSET = 4  # Pixels from its match at which a corner counts as wrong. More lets a ground explain a walker away.
_MIN_GAIN, _MIN_AREA = 0.33, 0.07  # The shares of error removed, and of points covered. Less invents a ground.
_GROUND_WEIGHT = 0.5  # Of the ground's matches, where stereo gives 1 at most.
_WALL_MARGIN = 6  # The ground bends these pixels of the wall above it, so the wall is read higher up, and pinned.


def with_ground(image: View, view: View, matches: Correspondences) -> Correspondences:
    """The matches, and more on the ground if some plane explains the photos clearly better than they do."""
    grid, surface = pixel_grid(image.shape), smooth_surface(image, matches)
    usable = erode(image.known, 2) & (grid[..., 1] > _HINGES[0] * image.shape[0])
    if usable.sum() < _POINTS:
        return matches
    rng = np.random.default_rng(0)
    chosen = rng.choice(np.flatnonzero(usable), _POINTS, replace=False)
    points = grid.reshape(-1, 2)[chosen]
    own = blur(image.rgb.astype(np.float32), _COLOUR_SIGMA).reshape(-1, 3)[chosen]
    other = blur(recoloured(view.rgb, *colour_transfer(image, view, matches)), _COLOUR_SIGMA)
    corner = image.textured.ravel()[chosen, None]
    matched = np.where(corner, points + matches.motion(image.shape).reshape(-1, 2)[chosen], np.nan)

    def depth_below(grounds: np.ndarray, points: np.ndarray) -> np.ndarray:
        hinge, tilt = grounds.T[:2, ..., None].astype(np.float32)
        return np.maximum(points[..., 1] - hinge - tilt * (points[..., 0] - image.shape[1] / 2), 0)

    def locate(grounds: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Where the view has the `points`, for each of the `grounds` (N, 4)."""
        (shear, drift), below = grounds.T[2:, ..., None].astype(np.float32), depth_below(grounds, points)
        rise = below + np.float32(_WALL_MARGIN) * (below > 0)
        at_hinge = np.stack([np.broadcast_to(points[..., 0], below.shape), points[..., 1] - rise], -1)
        rectified = matches.geometry.shift(points, sample(surface, at_hinge) + shear * below)
        rectified[..., 1] += drift * shear * below  # A façade alone fixes the epipole badly.
        return project(rectified, matches.geometry.plane)

    def errors(grounds: np.ndarray, count: int = _POINTS) -> np.ndarray:
        positions = locate(grounds, points[:count])
        difference = np.minimum(channel_mean(np.abs(sample(other, positions) - own[:count])), _MAX_ERROR)
        difference[length(positions - matched[:count]) > _MAX_OFFSET] = _MAX_ERROR
        return np.where(lookup(view.known, positions), difference, np.nan)

    def best(grounds: np.ndarray, most: int, count: int = _POINTS) -> np.ndarray:
        """The `most` best of the `grounds`, judged by the first `count` points."""
        return grounds[np.argsort(-np.nansum(before[:count] - errors(grounds, count), 1))[:most]]

    before = errors(np.array([[image.shape[0], 0, 0, 0]]))[0]
    if (before > _MAX_ERROR / 2).mean() < _MIN_AREA / 2:
        return matches
    trials = np.array(list(product(_HINGES * image.shape[0], _HINGE_TILTS, np.r_[-_SHEARS, _SHEARS], [0])))
    trials = best(trials, 100, _POINTS // 5)
    for scale in _STEP_SCALES:
        kept = best(trials, _PARENTS).repeat(_CHILDREN, 0)
        steps = scale * _STEPS * np.where([0, 0, 1, 0], np.abs(kept[:, 2:3]), 1) * rng.standard_normal(kept.shape)
        trials = np.r_[kept[::_CHILDREN], best(kept + steps, 30, _POINTS // 4)]
    ground = best(trials, 1)
    after = errors(ground)[0]
    judged = (depth_below(ground, points)[0] > 0) & np.isfinite(before - after)
    if judged.mean() < _MIN_AREA or after[judged].sum() > (1 - _MIN_GAIN) * before[judged].sum() - judged.sum():
        return matches

    points = grid[::2, ::2]
    positions = locate(ground, points)
    new = (depth_below(ground - [_WALL_MARGIN, 0, 0, 0], points) > 0) & lookup(view.known, positions)
    old = depth_below(ground, matches.points)[0] == 0
    ends = np.r_[matches.points[old], points[new]], np.r_[matches.view_points[old], positions[new]]
    weight = np.r_[matches.weight[old], np.full(new.sum(), _GROUND_WEIGHT, np.float32)]
    return Correspondences(matches.geometry, *ends, weight)
