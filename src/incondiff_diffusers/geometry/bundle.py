"""Place the cameras of three or more photos, so that the depth found between any two serves all of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import csr_array

from ..base.fields import length, nearest_pixels
from .cameras import FOCAL, PARAMETERS, POSITION, Cameras
from .stereo import Correspondences

Pairs = Mapping[tuple[int, int], Correspondences]
"""Matches from one photo to another, by their indices."""

_TRACKS = 160  # The points of each photo that are followed into the others. More are slower.
_LENS_SPREAD = np.array([0.4, 0.02, 0.01, 0.01])  # How far real intrinsics are from ordinary ones. More overfits.
_FIRST_PAIRS = 3  # The pairs from which a reconstruction is started. Fewer are faster, and may pick a false motion.
_ROUGH_STEPS, _FINE_STEPS, _CONVERGED = 8, 15, 0.998  # Adjustment also ends once a step leaves this share of the cost.
_ESSENTIAL_ERROR, _POSE_ERROR = 1.5, 8  # RANSAC's thresholds in pixels. Less fails on a lens that is not ordinary.
_MIN_POSE_POINTS = 10  # The points from which a further camera is placed. Fewer place it by chance.


class Tracks(NamedTuple):
    """One row for each observation, at `q` in `target`, of a point at `p` in `source`. `track` numbers the points."""

    track: np.ndarray
    source: np.ndarray
    target: np.ndarray
    p: np.ndarray
    q: np.ndarray

    def among(self, cameras: Sequence[int]) -> "Tracks":
        keep = np.isin(self.source, cameras) & np.isin(self.target, cameras)
        return Tracks(*(part[keep] for part in self))


def place_cameras(shapes: Sequence[tuple[int, ...]], pairs: Pairs) -> Cameras | None:
    """Rough cameras for photos of these `shapes`, if the first and at least two more share points."""
    sizes = np.array([shape[::-1] for shape in shapes])
    tracks = _tracks_of(sizes, pairs)
    # Two photos of one plane allow two motions, and two from one spot allow any. So several pairs are tried first.
    seeds = sorted(pairs, key=lambda pair: -pairs[pair].parallax().std() * len(pairs[pair].points))[:_FIRST_PAIRS]
    guesses = (_initial_cameras(sizes, tracks, *seed) for seed in seeds)
    trials = [_adjust(guess, tracks, _ROUGH_STEPS) for guess in guesses if len(guess.placed) >= 3 and 0 in guess.placed]
    return min(trials, key=lambda trial: (-len(trial[0].placed), trial[1]))[0] if trials else None


def refine_cameras(cameras: Cameras, pairs: Pairs) -> Cameras:
    return _adjust(cameras, _tracks_of(cameras.sizes, pairs), _FINE_STEPS)[0]


def _tracks_of(sizes: np.ndarray, pairs: Pairs) -> Tracks:
    """Points spread over each photo with their matches, by preference points that several other photos see."""
    rng, rows = np.random.default_rng(0), []
    for source, shape in enumerate(map(tuple, sizes[:, ::-1])):
        onward = {b: found for (a, b), found in pairs.items() if a == source}
        onward |= {a: found.reversed() for (a, b), found in pairs.items() if b == source}
        maps = {target: found.motion(shape) for target, found in onward.items()}
        for target, found in onward.items():
            y, x = nearest_pixels(found.points[rng.permutation(len(found.points))[: 10 * _TRACKS]], shape)
            observations = sum(np.isfinite(moves[y, x, 0]) for moves in maps.values())
            chosen = np.argsort(rng.random(len(x)) / observations**2)[: _TRACKS // len(maps)]
            y, x = y[chosen], x[chosen]
            track, p = 10**6 * (source * len(sizes) + target) + np.arange(len(x)), np.c_[x, y].astype(float)
            for other, moves in maps.items():
                seen = np.isfinite(moves[y, x, 0])
                ends = np.full((2, seen.sum()), [[source], [other]])
                rows.append((track[seen], *ends, p[seen], (p + moves[y, x])[seen]))
    track, *rest = (np.concatenate(part) for part in zip(*rows, strict=True))
    return Tracks(np.unique(track, return_inverse=True)[1], *rest)


def _initial_cameras(sizes: np.ndarray, tracks: Tracks, first: int, second: int) -> Cameras:
    """A first guess with ordinary lenses: two cameras from their matches, and each other from the points so far."""
    cameras = Cameras(sizes, np.zeros((len(sizes), PARAMETERS)), (first,))
    pixel, pair = 1 / cameras.focals.mean(), tracks.among([first, second])
    onward = (pair.source == first)[:, None]
    a, b = cameras.rays(first, np.where(onward, pair.p, pair.q)), cameras.rays(second, np.where(onward, pair.q, pair.p))
    pose = relative_pose(a, b, pixel)
    if pose is None:
        return cameras
    cameras = _posed(cameras, second, *pose)
    untried = set(range(len(sizes))) - {first, second}
    while untried:
        inverse_depth = _inverse_depths(cameras, tracks.among(cameras.placed), tracks.track.max() + 1)[tracks.track]
        usable = {camera: (tracks.target == camera) & (inverse_depth > 1e-4) for camera in sorted(untried)}
        camera = max(usable, key=lambda camera: usable[camera].sum())
        untried.remove(camera)
        if (rows := usable[camera]).sum() < _MIN_POSE_POINTS:
            break
        rays = cameras.directions(tracks.source[rows], tracks.p[rows])
        points = cameras.parameters[tracks.source[rows], POSITION] + rays / inverse_depth[rows, None]
        seen = cameras.rays(camera, tracks.q[rows])
        found, turn, shift, _ = cv2.solvePnPRansac(points, seen, np.eye(3), None, reprojectionError=_POSE_ERROR * pixel)
        if found and np.isfinite([turn, shift]).all():
            cameras = _posed(cameras, camera, cv2.Rodrigues(turn)[0], shift)
    return cameras


def relative_pose(a: np.ndarray, b: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The turn and shift from one camera to another, by matching rays (N, 2) in which a `pixel` has this length."""
    try:
        essential = cv2.findEssentialMat(a, b, np.eye(3), cv2.RANSAC, threshold=_ESSENTIAL_ERROR * pixel)[0]
    except cv2.error:  # OpenCV asserts when nothing has moved at all.
        return None
    if essential is None:
        return None
    _, rotation, shift, *_ = cv2.recoverPose(essential[:3], a, b, np.eye(3), distanceThresh=1e6)  # type: ignore[call-overload]
    return rotation, shift


def _posed(cameras: Cameras, camera: int, rotation: np.ndarray, shift: np.ndarray) -> Cameras:
    parameters = cameras.parameters.copy()
    parameters[camera, : POSITION.stop] = np.r_[cv2.Rodrigues(rotation)[0].ravel(), -shift.ravel() @ rotation]
    return Cameras(cameras.sizes, parameters, (*cameras.placed, camera))


def _inverse_depths(cameras: Cameras, tracks: Tracks, count: int) -> np.ndarray:
    """For each track, the inverse depth that best fits all its observations; 0 if it has none."""
    start, rays = cameras.parameters[tracks.source, POSITION], cameras.rays(tracks.target, tracks.q)
    far, step = cameras.in_camera(tracks.target, start, cameras.directions(tracks.source, tracks.p))
    gap, slide = (x[:, :2] - rays * x[:, 2:] for x in (far, step))
    along, squared = (np.bincount(tracks.track, (x * slide).sum(1), count) for x in (-gap, slide))
    return along / (squared + 1e-12)


def _residuals(cameras: Cameras, tracks: Tracks, inverse_depth: np.ndarray) -> np.ndarray:
    """The reprojection errors (N, 2), in pixels."""
    start = cameras.parameters[tracks.source, POSITION]
    far, step = cameras.in_camera(tracks.target, start, cameras.directions(tracks.source, tracks.p))
    seen = far + inverse_depth[tracks.track, None] * step
    rays = seen[:, :2] / np.maximum(seen[:, 2:], 1e-3)
    return (rays - cameras.rays(tracks.target, tracks.q)) * cameras.focals[tracks.target]


def _jacobians(
    cameras: Cameras, tracks: Tracks, inverse_depth: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The derivatives of the `residuals` by the cameras (N, 2, cameras, PARAMETERS), and by inverse depth (N, 2)."""
    source, target, near = tracks.source, tracks.target, inverse_depth[tracks.track, None]
    baseline = cameras.parameters[source, POSITION] - cameras.parameters[target, POSITION]
    direction = cameras.directions(source, tracks.p)
    point, axes, focal = direction + near * baseline, cameras.rotations[target], cameras.focals[target, None]
    seen = axes @ point[..., None]
    depth = np.maximum(seen[:, 2:], 1e-3)
    by_point = focal / depth * (axes[:, :2] - (seen[:, 2:] > 1e-3) * seen[:, :2] / depth * axes[:, 2:])  # (N, 2, 3)

    by_place = near[..., None] * by_point
    source_lens = by_point @ cameras.rotations[source, :2].swapaxes(1, 2) @ cameras.lens_jacobian(source, tracks.p)
    target_lens = -focal * cameras.lens_jacobian(target, tracks.q)
    target_lens[..., 0] += residuals  # They are measured in the target's pixels, which its zoom scales.
    jacobian, rows = np.zeros((len(residuals), 2, *cameras.parameters.shape)), np.arange(len(residuals))
    jacobian[rows, :, source] = np.dstack([np.cross(by_point, direction[:, None]), by_place, source_lens])
    jacobian[rows, :, target] = np.dstack([np.cross(point[:, None], by_point), -by_place, target_lens])
    return jacobian, (by_point @ baseline[..., None])[..., 0]


def _adjust(cameras: Cameras, tracks: Tracks, steps: int) -> tuple[Cameras, float]:
    """Bundle adjustment by Levenberg-Marquardt with a Cauchy loss. Returns the cameras and their cost."""
    tracks = tracks.among(cameras.placed)
    count = tracks.track.max() + 1
    prior = np.zeros_like(cameras.parameters)
    prior[:, FOCAL.start :] = _LENS_SPREAD**-2.0

    def evaluate(cameras: Cameras, inverse_depth: np.ndarray) -> tuple[np.ndarray, float]:
        residuals = _residuals(cameras, tracks, inverse_depth)
        return residuals, np.log1p(length(residuals) ** 2).sum() + (prior * cameras.parameters**2).sum()

    inverse_depth, damping = _inverse_depths(cameras, tracks, count), 1e-4
    residuals, cost = evaluate(cameras, inverse_depth)
    for _ in range(steps):
        jacobian, by_depth = _jacobians(cameras, tracks, inverse_depth, residuals)
        weight = (1 + length(residuals)[:, None] ** 2) ** -0.5
        jacobian, by_depth = jacobian.reshape(len(residuals), 2, -1) * weight[..., None], by_depth * weight
        flat, errors = jacobian.reshape(residuals.size, -1), residuals * weight

        # Each point has one unknown, which the Schur complement eliminates.
        own, pull = (np.bincount(tracks.track, (by_depth * x).sum(1), count) for x in (by_depth, errors))
        coupling = csr_array((by_depth.ravel(), (tracks.track.repeat(2), np.arange(len(flat))))) @ flat
        normal = flat.T @ flat + np.diag(prior.ravel())
        gradient = flat.T @ errors.ravel() + (prior * cameras.parameters).ravel()
        for _ in range(6):
            scaled = coupling / (damped := own * (1 + damping) + 1e-6)[:, None]
            system = normal + np.diag(damping * normal.diagonal() + 1e-6) - coupling.T @ scaled
            change = np.linalg.solve(system, scaled.T @ pull - gradient)
            trial = cameras.moved(change.reshape(prior.shape).clip(-1, 1))
            trial_inverse_depth = inverse_depth - (pull + coupling @ change) / damped
            trial_residuals, trial_cost = evaluate(trial, trial_inverse_depth)
            damping *= 0.1 if trial_cost < cost else 10
            if trial_cost < cost:
                break
        else:
            break
        has_converged = trial_cost > _CONVERGED * cost
        cameras, inverse_depth, residuals, cost = trial, trial_inverse_depth, trial_residuals, trial_cost
        if has_converged:
            break
    return cameras, cost
