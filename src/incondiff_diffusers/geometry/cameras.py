"""Pinhole cameras with lens distortion. A point is a pixel of one camera and its inverse depth."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from ..base.fields import homogeneous, length

PARAMETERS = 10
ROTATION, POSITION, FOCAL, DISTORTION, CENTRE = np.s_[0:3, 3:6, 6:7, 7:8, 8:10]
"""A rotation vector, a position, and four intrinsics, which are zero for an ordinary lens."""
_ORDINARY_FOCAL = 0.9  # As a share of the longer side.

Index = int | np.ndarray
"""One camera for all the points, or one for each."""


@dataclass(frozen=True)
class Cameras:
    sizes: np.ndarray
    """(n, 2): the width and height of each picture."""
    parameters: np.ndarray
    """(n, PARAMETERS)"""
    placed: tuple[int, ...]
    """The cameras whose parameters were found."""

    @cached_property
    def rotations(self) -> np.ndarray:
        return Rotation.from_rotvec(self.parameters[:, ROTATION]).as_matrix()

    @cached_property
    def focals(self) -> np.ndarray:
        return _ORDINARY_FOCAL * self.sizes.max(1, keepdims=True) * np.exp(self.parameters[:, FOCAL])

    @cached_property
    def _centres(self) -> np.ndarray:
        return (self.sizes - 1) / 2 + self.sizes * self.parameters[:, CENTRE]

    @cached_property
    def _distortions(self) -> np.ndarray:
        """Distortion for each squared pixel of radius."""
        return self.parameters[:, DISTORTION] / (self.sizes**2).sum(1, keepdims=True) * 4

    def moved(self, change: np.ndarray) -> "Cameras":
        """The cameras with `change` added to their parameters. Its rotation is applied before each camera's own."""
        parameters = self.parameters + change
        rotations = Rotation.from_rotvec(self.parameters[:, ROTATION]) * Rotation.from_rotvec(change[:, ROTATION])
        parameters[:, ROTATION] = rotations.as_rotvec()
        return replace(self, parameters=parameters)

    def rays(self, camera: Index, pixels: np.ndarray) -> np.ndarray:
        """Where (N, 2) the ray through each pixel meets the plane at depth 1."""
        offsets = pixels - self._centres[camera]
        return offsets * ((1 + self._distortions[camera] * length(offsets)[:, None] ** 2) / self.focals[camera])

    def lens_jacobian(self, camera: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """(N, 2, 4): how `rays` change with the numbers of the lens."""
        offsets, distortions, sizes = pixels - self._centres[camera], self._distortions[camera], self.sizes[camera]
        squared = length(offsets)[:, None] ** 2
        stretch = 1 + distortions * squared
        bend = offsets * squared * 4 / (sizes**2).sum(1, keepdims=True)
        shift = stretch[..., None] * np.eye(2) + 2 * (distortions * offsets)[:, :, None] * offsets[:, None]
        return np.dstack([-offsets * stretch, bend, -shift * sizes[:, None]]) / self.focals[camera, None]

    def directions(self, camera: Index, pixels: np.ndarray) -> np.ndarray:
        """The rays (N, 3) in the world."""
        return _rotate(self.rotations[camera].swapaxes(-1, -2), homogeneous(self.rays(camera, pixels)))

    def in_camera(self, camera: Index, start: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`far` and `step`, such that a point on a ray from `start` is far + inverse_depth * step in the `camera`."""
        baseline = start - self.parameters[camera, POSITION]
        return _rotate(self.rotations[camera], directions), _rotate(self.rotations[camera], baseline)

    def measure(self, source: int, target: int, p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, ...]:
        """The inverse depth of matches from `p` to `q`, the pixels that a unit of it moves them, and their residual."""
        far, step = self.in_camera(target, self.parameters[source, POSITION], self.directions(source, p))
        rays = self.rays(target, q)
        gap, slide = far[:, :2] - rays * far[:, 2:], step[:2] - rays * step[2]
        inverse_depth = -(gap * slide).sum(1) / (length(slide) ** 2 + 1e-12)
        scale = self.focals[target] / np.maximum(far[:, 2] + inverse_depth * step[2], 1e-3)
        return inverse_depth, scale * length(slide), scale * length(gap + inverse_depth[:, None] * slide)

    def transfer(
        self, source: int, target: int, p: np.ndarray, inverse_depth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where `target` sees the points, and the pixels that they move for a unit of inverse depth."""
        far, step = self.in_camera(target, self.parameters[source, POSITION], self.directions(source, p))
        seen = far + inverse_depth[:, None] * step
        depth = np.maximum(seen[:, 2:], 1e-3)
        rays = seen[:, :2] / depth
        offsets = ideal = rays * self.focals[target]
        for _ in range(3):
            offsets = ideal / (1 + self._distortions[target] * length(offsets)[:, None] ** 2).clip(0.7, 1.4)
        speed = self.focals[target] * length(step[:2] - rays * step[2]) / depth[:, 0]
        return (offsets + self._centres[target]).astype(np.float32), speed


def _rotate(rotation: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate the vectors by one matrix for all, or by one for each."""
    return np.einsum("nij,nj->ni", rotation, vectors) if rotation.ndim == 3 else vectors @ rotation.T
