"""Photos without poses: overlap and angle estimated from keypoint matches."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..base import InputError
from ..base.fields import grey, homogeneous
from ..geometry.keypoints import Keypoints, detect, match_keypoints
from ..sources.collection import read_small
from .selection import CANDIDATES, Candidate, angle_between, progress, union_overlap

_SIDE = 480  # The longest side at which photos are matched. More finds more keypoints, and takes longer.
_GAPS = 1, 2, 3, 4, 6, 8, 12, 16
"""In a folder too large to compare all with all, how far apart in order the compared photos are."""
_FOCAL = 0.9
"""The focal length that is assumed, in units of the longer side. A longer lens gives too small an angle."""
_FEWEST_MATCHES = 20  # With fewer, unrelated photos match by chance.
_GRID = homogeneous(np.stack(np.meshgrid(*[np.linspace(-0.475, 0.475, 20)] * 2), -1).reshape(-1, 2))


class _Detected(NamedTuple):
    path: str
    size: np.ndarray
    keypoints: Keypoints


def candidates(scene: str, paths: Sequence[Path], skipped: list[str]) -> Iterator[Candidate]:
    gaps = _GAPS if len(paths) > CANDIDATES + 1 else range(1, CANDIDATES + 1)
    earlier: deque[_Detected] = deque(maxlen=gaps[-1])
    for path in progress(paths, f"Matching {scene}"):
        try:
            pixels = grey(read_small(path, _SIDE))
        except InputError as error:
            skipped.append(str(error))
            continue
        picture = _Detected(str(path), np.array(pixels.shape[::-1]), detect(pixels, np.ones(pixels.shape, bool)))
        for other in (earlier[-gap] for gap in gaps if gap <= len(earlier)):
            if measures := _compare(other, picture):
                yield Candidate(scene, other.path, picture.path, *measures)
        earlier.append(picture)


def _compare(a: _Detected, b: _Detected) -> tuple[float, float] | None:
    """The overlap and the angle, or None if the two do not match."""
    p, q = match_keypoints(a.keypoints, b.keypoints)
    if len(p) < _FEWEST_MATCHES:
        return None
    if np.median(np.abs(p - q).sum(1)) < 1:  # The camera stood still, so there is no motion to solve for.
        return 1.0, 0.0
    p, q = p / a.size - 0.5, q / b.size - 0.5
    rays = [points * view.size / (_FOCAL * view.size.max()) for points, view in ((p, a), (q, b))]
    essential, inliers = cv2.findEssentialMat(
        rays[0], rays[1], np.eye(3), cv2.USAC_DEFAULT, 0.999, 1.5 / (_FOCAL * a.size.max()), 300
    )
    if essential is None or inliers.sum() < max(_FEWEST_MATCHES, len(p) / 3):
        return None
    kept = inliers.ravel() > 0
    first, second = (homogeneous(side[kept]) for side in rays)
    # With the camera's turn taken out, what remains is parallax. The other solution is half a turn away.
    angle = min(angle_between(first @ turn.T, second) for turn in cv2.decomposeEssentialMat(essential[:3])[:2])
    return union_overlap(_share(p[kept], q[kept]), _share(q[kept], p[kept])), angle


def _share(p: np.ndarray, q: np.ndarray) -> float:
    """How much of one picture falls in the other, under the affine map that fits their matches."""
    return float((np.abs(_GRID @ np.linalg.lstsq(homogeneous(p), q)[0]) < 0.5).all(1).mean())
