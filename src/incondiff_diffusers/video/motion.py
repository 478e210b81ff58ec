"""Motion between two frames at working size: the camera's, and the background's behind a hole."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import (
    Box,
    blur,
    correlation,
    dilate,
    erode,
    length,
    local_mean,
    lookup,
    pixel_grid,
    project,
    reduced,
    rescale,
    resize,
    sample,
    spread,
    weighted,
)
from ..geometry.stereo import optical_flow
from ..images import bounds

BLACK = 16
"""The luma of black in 8-bit video. A change of exposure scales the levels above it."""
_SURROUNDINGS = 56
"""How many pixels around a hole the background's motion is measured. More is steadier, and takes longer."""
_NOISE, _CREEP = 0.06, 0.01
"""A camera stands still if most corners move by fewer pixels than the first, and their median by the second."""
_FLAT = 0.5
"""Up to this many pixels of parallax need no optical flow. More saves time, and blurs what is near the camera."""
_AGEING = 0.005
"""The error that each frame adds even if nothing moves, since the light changes. More refreshes a fill sooner."""


class CameraStep(NamedTuple):
    """How the whole picture moves from one frame to a neighbouring one."""

    homography: np.ndarray
    parallax: float = 0.0
    """The pixels by which all but a tenth of the corners miss the homography."""


def is_mostly_flat(steps: Sequence[CameraStep | None]) -> bool:
    """Whether most of the steps have no parallax, as when the camera stands still or only turns."""
    return 2 * sum(step is not None and step.parallax <= _FLAT for step in steps) > len(steps)


def positions_in(box: Box) -> np.ndarray:
    """(h, w, 2): the position in the frame of each pixel of `box`."""
    rows, columns = box
    return shifted(pixel_grid((rows.stop - rows.start, columns.stop - columns.start)), columns.start, rows.start)


def shifted(points: np.ndarray, x: float, y: float) -> np.ndarray:
    return cv2.transform(points, np.array([[1, 0, x], [0, 1, y]], np.float32))


def camera_step(a: np.ndarray, b: np.ndarray, hidden: np.ndarray) -> CameraStep | None:
    """The camera's motion from grey frame `a` to `b`, judged outside `hidden`, or None if there is a cut between."""
    a, b = (_blanked(picture, ~hidden) for picture in (a, b))
    spacing = max(4, int(a.size**0.5 / 24))
    step = CameraStep(np.eye(3))
    followed = 0.0
    corners = cv2.goodFeaturesToTrack(a, 400, 0.005, spacing, mask=(~dilate(hidden, 10)).view(np.uint8))
    if corners is not None and len(corners) >= 8:
        there = cv2.calcOpticalFlowPyrLK(a, b, corners, corners.copy(), winSize=(17, 17), maxLevel=4)[0]
        back, found, _ = cv2.calcOpticalFlowPyrLK(b, a, there, there.copy(), winSize=(17, 17), maxLevel=4)
        good = ((length(back - corners) < 1) & (found > 0) & lookup(~hidden, there)).ravel()
        p = corners[good]
        q = there[good]
        followed = good.mean()
        if len(p) >= 8 and (np.percentile(length(q - p), 60) > _NOISE or length(np.median(q - p, (0, 1))) > _CREEP):
            homography = _homography(p, q, a.shape)
            step = CameraStep(homography, float(np.percentile(length(project(p, homography) - q), 90)))
    if followed >= 0.5:
        return step

    # A logo or subtitles can be followed across a cut, so the pictures as a whole must agree too.
    there = project(pixel_grid(a.shape)[::4, ::4].copy(), step.homography)
    both = ~hidden[::4, ::4] & lookup(~hidden, there)
    if both.sum() < 16:
        return step
    before = blur(a, 2)[::4, ::4][both].astype(float)
    after = sample(blur(b, 2), there)[both].astype(float)
    change = np.median(np.abs(before - after))
    alike = np.cov(before, after)[0, 1] / (before.std() * after.std() + 1)
    return None if change > 4 and (followed < 0.15 or alike < 0.6) else step


def _homography(p: np.ndarray, q: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The fit to the matches; or their median shift, where a fit to so few would throw the corners far away."""
    fitted = cv2.findHomography(p, q, cv2.RANSAC, 2.0)[0]
    shift = np.median(q - p, axis=(0, 1))
    if fitted is not None and travel(fitted, shape) < 3 * length(q - p).max():
        return fitted
    return np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]])


def travel(homography: np.ndarray, shape: tuple[int, ...]) -> float:
    """How far a homography moves the corners of a picture on average, in pixels."""
    corners = np.array([[0, 0], [shape[1], 0], [0, shape[0]], [shape[1], shape[0]]], np.float32)
    return sum(map(math.dist, project(corners, homography).tolist(), corners.tolist())) / 4


class BackgroundStep:
    """How the background in and near one frame's hole moves on to a neighbouring frame.

    That is the camera's homography, plus a parallax that is measured around the holes and continued across them.
    The parallax is kept for cells of 4 x 4 pixels.
    """

    def __init__(
        self, a: np.ndarray, b: np.ndarray, hole_a: np.ndarray, hole_b: np.ndarray, camera: CameraStep
    ) -> None:
        self._box = bounds(hole_a, _SURROUNDINGS)
        self._camera = camera
        self._is_still = travel(camera.homography, b.shape) == 0
        a = a[self._box]
        known = ~dilate(hole_a[self._box], 1)
        known_b = ~dilate(hole_b, 1)
        planar = project(positions_in(self._box), camera.homography)
        self._shape = a.shape
        cells = reduced(a.shape, 4)
        self._shift = planar - positions_in(self._box)
        self._planar = resize(planar, cells)
        self._weight = np.zeros(cells, np.float32)
        self._measured = self._parallax = np.zeros((*cells, 2), np.float32)
        # DIS finds large motion but is biased near a hole, so its rim is left to the exact method.
        rounds = [(_dense_flow, 5), (_lucas_kanade, 2), (_lucas_kanade, 2)]
        for method, rim in [] if self._is_still else rounds[-1:] if camera.parallax <= _FLAT else rounds:
            parallax = resize(self._parallax, a.shape)
            warped = sample(b, planar + parallax, cv2.INTER_CUBIC)
            valid = known & lookup(known_b, planar + parallax)
            rest = method(a, warped, valid)
            onward = pixel_grid(a.shape) + rest
            match = correlation(a, sample(warped, onward), valid, 9)
            weight = resize(np.clip((match - 0.5) / 0.3, 0, 1) * erode(valid, rim), cells)
            if weight.sum() < 4:
                break
            self._measured = resize(rest + sample(parallax, onward), cells)
            # Something that moves by itself stands out from the parallax, and must not drag the background along.
            speed = length(self._measured)
            self._weight = weight * (speed < 0.3 + 4 * np.percentile(speed[weight > 0], 70))
            self._parallax = spread(self._measured, self._weight)

        there = planar + resize(self._parallax, a.shape)
        valid = known & lookup(known_b, there)
        self.gain = _gain(*(picture[valid].astype(np.float32) - BLACK for picture in (a, sample(b, there))))
        """This frame's exposure over the neighbour's."""
        self._assemble()

    def follow(self, onward: "BackgroundStep") -> None:
        """Continue the parallax into the hole from the neighbour's own step, which may have measured it there.

        Parallax is inverse depth times the camera's move, so one step's is nearly a linear map of the next one's.
        """
        weight = self._weight
        used = self._weight > 0
        if self._camera.parallax > _FLAT and used.any() and onward._weight.any():
            there = onward._inside(self._planar + self._parallax)
            theirs = sample(onward._parallax, rescale(there, onward._shape, onward._weight.shape))
            x, y = ((values - local_mean(values, weight, 8))[used] for values in (theirs, self._measured))
            explained = theirs @ _linear_map(x, y, weight[used])
            self._parallax = explained + spread(self._measured - explained, weight)
            self._assemble()

    def at(self, points: np.ndarray) -> np.ndarray:
        """(h, w, 3): the shift in x and y at `points`, and its expected error, roughly in pixels."""
        return sample(self._motion, self._inside(points))

    def _inside(self, points: np.ndarray) -> np.ndarray:
        return shifted(points, -self._box[1].start, -self._box[0].start)

    def _assemble(self) -> None:
        error = np.full(self._weight.shape, _AGEING, np.float32)
        if not self._is_still:
            error += 0.02 + spread(blur(length(self._parallax - blur(self._parallax, 6)), 2), self._weight)
        self._motion = cv2.merge([self._shift + resize(self._parallax, self._shape), resize(error, self._shape)])


def _dense_flow(a: np.ndarray, b: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return optical_flow(_blanked(a, valid), _blanked(b, valid))


def _lucas_kanade(a: np.ndarray, b: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """One Lucas-Kanade step between nearly aligned pictures, on their `valid` pixels alone."""
    a, b, valid, cells = a.astype(np.float32), b.astype(np.float32), erode(valid, 1), reduced(a.shape, 4)
    x, y = (cv2.Sobel(a + b, -1, dx, 1 - dx, scale=1 / 16) * valid for dx in (1, 0))
    change = a - b - local_mean(a - b, valid, 8)
    xx, xy, yy, xt, yt = (blur(resize(v, cells), 1) for v in (x * x + 1, x * y, y * y + 1, x * change, y * change))
    step = weighted(np.dstack([yy * xt - xy * yt, xx * yt - xy * xt]), 1 / np.maximum(xx * yy - xy * xy, 1))
    return resize(step.clip(-1, 1), a.shape)


def _linear_map(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(2, 2): a robust fit of `y` (N, 2) as `x @ map`."""
    robust = weight
    for _ in range(4):
        fit = np.linalg.solve((x.T * robust) @ x + 0.003 * robust.sum() * np.eye(2), (x.T * robust) @ y)
        residual = length(y - x @ fit)
        robust = weight / (1 + (residual / (2 * np.median(residual) + 1e-3)) ** 2)
    # Noise in `x` shrinks a least-squares fit, which would shrink the parallax a little more with every frame.
    explained = (robust * length(x @ fit) ** 2).sum() / ((robust * length(y) ** 2).sum() + 1e-9)
    return (fit / np.clip(explained, 0.4, 1) ** 0.5).astype(np.float32)


def _gain(a: np.ndarray, b: np.ndarray) -> float:
    """The ratio of two sets of levels, leaving out those that differ most: shadows and things that move."""
    if a.size < 100:
        return 1.0
    change = np.abs(a - b - np.median(a - b))
    usual = change <= 3 * np.median(change) + 2
    return float(np.clip(max(a[usual].mean(), 4) / max(b[usual].mean(), 4), 0.5, 2))


def _blanked(picture: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The picture with a smooth surface in place of what is not `valid`, which then has no motion of its own."""
    if valid.all():
        return picture
    cells = reduced(picture.shape, 4)
    weight = resize(valid.astype(np.float32), cells)
    mean = resize((picture * valid).astype(np.float32), cells) / np.maximum(weight, 1e-6)
    return np.where(valid, picture, resize(spread(mean, weight), picture.shape).astype(np.uint8))
