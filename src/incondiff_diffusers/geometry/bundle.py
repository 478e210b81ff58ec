"""Place the cameras of three or more photos, so that the depth found between any two serves all of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .cameras import PARAMETERS, PLACE, TURN, ZOOM, Cameras
from .fields import length
from .stereo import Correspondences

Pairs = Mapping[tuple[int, int], Correspondences]
"""Matches from one photo to another, by their indices."""

_TRACKS = 160
"""How many points of each photo are followed into the others."""
_LENS_SPREAD = np.array([0.4, 0.02, 0.01, 0.01])
"""How far real lenses are from the ordinary one."""
_SEEDS = 3


class Tracks(NamedTuple):
    """One row for each sighting, at `q` in `target`, of a point at `p` in `source`. `track` numbers the points."""

    track: np.ndarray
    source: np.ndarray
    target: np.ndarray
    p: np.ndarray
    q: np.ndarray

    def among(self, cameras: Sequence[int]) -> "Tracks":
        keep = np.isin(self.source, cameras) & np.isin(self.target, cameras)
        return Tracks(*(part[keep] for part in self))


def place_cameras(shapes: Sequence[tuple[int, ...]], pairs: Pairs) -> Cameras | None:
    """Roughly, if the first photo and at least two more share points."""
    tracks, sizes = _follow(shapes, pairs), np.array([shape[::-1] for shape in shapes], float)
    # Two photos of one plane allow two motions, and two from one spot allow any. So several pairs are tried first.
    seeds = sorted(pairs, key=lambda pair: -pairs[pair].parallax().std() * len(pairs[pair].points))[:_SEEDS]
    guesses = (_chain(sizes, tracks, *seed) for seed in seeds)
    trials = [_adjust(guess, tracks, 8) for guess in guesses if len(guess.placed) >= 3 and 0 in guess.placed]
    return min(trials, key=lambda trial: (-len(trial[0].placed), trial[1]))[0] if trials else None


def refine_cameras(cameras: Cameras, shapes: Sequence[tuple[int, ...]], pairs: Pairs) -> Cameras:
    return _adjust(cameras, _follow(shapes, pairs), 15)[0]


def _follow(shapes: Sequence[tuple[int, ...]], pairs: Pairs) -> Tracks:
    """Points spread over each photo with their matches, by preference points that several other photos see."""
    rng, rows = np.random.default_rng(0), []
    for source, shape in enumerate(shapes):
        onward = {b: found for (a, b), found in pairs.items() if a == source}
        onward |= {a: found.reversed() for (a, b), found in pairs.items() if b == source}
        maps = {target: found.motion(shape) for target, found in onward.items()}
        sightings = sum((np.isfinite(motion[..., 0]) for motion in maps.values()), np.zeros(shape, int))
        for target, motion in maps.items():
            y, x = np.nonzero(np.isfinite(motion[..., 0]))
            chosen = np.argsort(rng.random(len(x)) / sightings[y, x] ** 2)[: _TRACKS // len(maps)]
            y, x = y[chosen], x[chosen]
            track, p = 10**6 * (source * len(shapes) + target) + np.arange(len(x)), np.c_[x, y].astype(float)
            for other, moves in maps.items():
                seen = np.isfinite(moves[y, x, 0])
                ends = np.full((2, seen.sum()), [[source], [other]])
                rows.append((track[seen], *ends, p[seen], (p + moves[y, x])[seen]))
    track, *rest = (np.concatenate(part) for part in zip(*rows, strict=True))
    return Tracks(np.unique(track, return_inverse=True)[1], *rest)


def _chain(sizes: np.ndarray, tracks: Tracks, first: int, second: int) -> Cameras:
    """A first guess with ordinary lenses: two cameras from their matches, and each other from the points so far."""
    cameras = Cameras(sizes, np.zeros((len(sizes), PARAMETERS)), (first,))
    pixel, pair = 1 / cameras.focals.mean(), tracks.among([first, second])
    onward = (pair.source == first)[:, None]
    a, b = cameras.rays(first, np.where(onward, pair.p, pair.q)), cameras.rays(second, np.where(onward, pair.q, pair.p))
    try:
        essential = cv2.findEssentialMat(a, b, np.eye(3), cv2.RANSAC, 0.999, 1.5 * pixel)[0]
    except cv2.error:  # OpenCV asserts when nothing has moved at all.
        return cameras
    if essential is None:
        return cameras
    _, rotation, shift, *_ = cv2.recoverPose(essential[:3], a, b, np.eye(3), distanceThresh=1e6)  # type: ignore[call-overload]
    cameras = _posed(cameras, second, rotation, shift)
    untried = set(range(len(sizes))) - {first, second}
    while untried:
        nearness = _nearness(cameras, tracks.among(cameras.placed), tracks.track.max() + 1)[tracks.track]
        usable = {camera: (tracks.target == camera) & (nearness > 1e-4) for camera in sorted(untried)}
        camera = max(usable, key=lambda camera: usable[camera].sum())
        untried.remove(camera)
        if (rows := usable[camera]).sum() < 10:
            break
        rays = cameras.directions(tracks.source[rows], tracks.p[rows])
        points = cameras.parameters[tracks.source[rows], PLACE] + rays / nearness[rows, None]
        found, turn, shift, _ = cv2.solvePnPRansac(
            points, cameras.rays(camera, tracks.q[rows]), np.eye(3), np.zeros(4), reprojectionError=8 * pixel
        )
        if found and np.isfinite([turn, shift]).all():
            cameras = _posed(cameras, camera, cv2.Rodrigues(turn)[0], shift)
    return cameras


def _posed(cameras: Cameras, camera: int, rotation: np.ndarray, shift: np.ndarray) -> Cameras:
    parameters = cameras.parameters.copy()
    parameters[camera, TURN], parameters[camera, PLACE] = cv2.Rodrigues(rotation)[0].ravel(), -shift.ravel() @ rotation
    return Cameras(cameras.sizes, parameters, (*cameras.placed, camera))


def _nearness(cameras: Cameras, tracks: Tracks, count: int) -> np.ndarray:
    """For each track, the nearness that best fits all its sightings; 0 if it has none."""
    start, rays = cameras.parameters[tracks.source, PLACE], cameras.rays(tracks.target, tracks.q)
    far, step = cameras.sight(tracks.target, start, cameras.directions(tracks.source, tracks.p))
    gap, slide = (x[:, :2] - rays * x[:, 2:] for x in (far, step))
    along, squared = (np.bincount(tracks.track, (x * slide).sum(1), count) for x in (-gap, slide))
    return along / (squared + 1e-12)


def _misses(sources: Cameras, targets: Cameras, tracks: Tracks, nearness: np.ndarray) -> np.ndarray:
    """(N, 2), in pixels. The cameras come twice, so that each role can be varied alone."""
    start = sources.parameters[tracks.source, PLACE]
    far, step = targets.sight(tracks.target, start, sources.directions(tracks.source, tracks.p))
    seen = far + nearness[tracks.track, None] * step
    rays = seen[:, :2] / np.maximum(seen[:, 2:], 1e-3)
    return (rays - targets.rays(tracks.target, tracks.q)) * targets.focals[tracks.target]


def _adjust(cameras: Cameras, tracks: Tracks, steps: int) -> tuple[Cameras, float]:
    """Bundle adjustment by Levenberg-Marquardt with a Cauchy loss. Returns the cameras and their cost."""
    tracks = tracks.among(cameras.placed)
    count, rows = tracks.track.max() + 1, np.arange(len(tracks.track))
    stiffness = np.zeros_like(cameras.parameters)
    stiffness[:, ZOOM.start :] = _LENS_SPREAD**-2.0

    def judge(cameras: Cameras, nearness: np.ndarray) -> tuple[np.ndarray, float]:
        misses = _misses(cameras, cameras, tracks, nearness)
        return misses, np.log1p(length(misses) ** 2).sum() + (stiffness * cameras.parameters**2).sum()

    nearness, damping, tiny = _nearness(cameras, tracks, count), 1e-4, 1e-6
    misses, cost = judge(cameras, nearness)
    for _ in range(steps):
        slopes = np.zeros((len(rows), 2, *stiffness.shape))
        for index, nudge in enumerate(tiny * np.eye(PARAMETERS)):
            moved = cameras.moved(nudge)
            slopes[rows, :, tracks.source, index] = _misses(moved, cameras, tracks, nearness) - misses
            slopes[rows, :, tracks.target, index] = _misses(cameras, moved, tracks, nearness) - misses
        weight = (1 + length(misses)[:, None] ** 2) ** -0.5
        slopes = slopes.reshape(len(rows), 2, -1) * (weight[..., None] / tiny)
        sliding = (_misses(cameras, cameras, tracks, nearness + tiny) - misses) * weight / tiny
        flat, errors = slopes.reshape(2 * len(rows), -1), misses * weight

        # Each point has one unknown, which is eliminated first.
        own, pull = (np.bincount(tracks.track, (sliding * x).sum(1), count) for x in (sliding, errors))
        coupling = np.zeros((count, stiffness.size))
        np.add.at(coupling, tracks.track, np.einsum("nij,ni->nj", slopes, sliding))
        normal = flat.T @ flat + np.diag(stiffness.ravel())
        gradient = flat.T @ errors.ravel() + (stiffness * cameras.parameters).ravel()
        for _ in range(6):
            scaled = coupling / (damped := own * (1 + damping) + 1e-6)[:, None]
            system = normal + np.diag(damping * normal.diagonal() + 1e-6) - coupling.T @ scaled
            change = np.linalg.solve(system, scaled.T @ pull - gradient)
            trial = cameras.moved(change.reshape(stiffness.shape).clip(-1, 1))
            trial_nearness = nearness - (pull + coupling @ change) / damped
            trial_misses, trial_cost = judge(trial, trial_nearness)
            damping *= 0.1 if trial_cost < cost else 10
            if trial_cost < cost:
                break
        else:
            break
        settled = trial_cost > 0.998 * cost
        cameras, nearness, misses, cost = trial, trial_nearness, trial_misses, trial_cost
        if settled:
            break
    return cameras, cost
