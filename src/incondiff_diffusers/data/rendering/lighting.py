"""Light, shadow patches, sky and camera response of one view."""

from dataclasses import dataclass

import cv2
import numpy as np

from .cameras import Camera
from .materials import noise


@dataclass(frozen=True)
class Lighting:
    sun: np.ndarray  # unit vector towards the light
    contrast: float  # share of the light that is directional
    gain: np.ndarray  # exposure times white balance
    patches: np.ndarray  # brightness pattern thrown along the light
    patch_scale: float  # pattern texels per metre
    zenith: np.ndarray
    clouds: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, extent: float) -> "Lighting":
        """Random lighting for a scene whose subject is `extent` metres away."""
        sun = rng.uniform([-1, -1.2, -1], [1, -0.4, 0.5])
        shadow = np.clip(0.5 + noise(rng, 256, (12, 32), 0.4) * rng.uniform(0.5, 4), 0, 1)
        clouds = np.clip(rng.uniform(-0.4, 0.7) + 0.3 * noise(rng, 128, (8, 16, 48)), 0, 1)
        return cls(
            sun=sun / np.linalg.norm(sun),
            contrast=rng.uniform(0.15, 0.5),
            gain=1.08
            * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.045) * np.array([1, 0, -1]) + rng.normal(0, 0.01, 3)),
            patches=(1 - 0.45 * rng.random() ** 2 * shadow).astype(np.float32),
            patch_scale=rng.uniform(25, 60) / extent,
            zenith=np.array([80, 130, 205]) + rng.random() * np.array([90, 55, 0]),
            clouds=clouds.astype(np.float32),
        )

    def shade(self, normals: np.ndarray) -> np.ndarray:
        """RGB gain of faces with these unit normals."""
        return (1 + self.contrast * (normals @ self.sun - 0.6) * 0.8)[:, None] * self.gain

    def shadows(self, camera: Camera, depth: np.ndarray) -> np.ndarray:
        """Brightness of each pixel under the patches, which fade with distance before they alias."""
        rays = camera.rotation.T @ np.linalg.inv(camera.intrinsics)
        across = np.cross(self.sun, [0, 0, 1])
        axes = np.stack([across, np.cross(self.sun, across)]) * self.patch_scale
        y, x = (np.arange(n, dtype=np.float32) for n in depth.shape)
        near = np.minimum(depth, 300 / self.patch_scale)
        rows = np.c_[axes @ rays, axes @ camera.eye + 128].tolist()
        u, v = ((a * x + (b * y[:, None] + c)) * near + d for a, b, c, d in rows)
        pattern = cv2.remap(self.patches, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        return 1 - (1 - pattern) * (1 - (near * (self.patch_scale / 300)) ** 2)

    def sky(self, camera: Camera) -> np.ndarray:
        """A uint8 gradient with clouds, fixed to the world's directions."""
        height, width = camera.size
        x, y = np.meshgrid((np.arange(64) + 0.5) * width / 64 - 0.5, (np.arange(64) + 0.5) * height / 64 - 0.5)
        rays = np.dstack([x, y, np.ones_like(x)]) @ np.linalg.inv(camera.intrinsics).T @ camera.rotation
        rays /= np.linalg.norm(rays, axis=2, keepdims=True)
        up = np.maximum(-rays[..., 1:2], 0)
        where = (64 + 25 * rays[..., ::2] / (up + 0.25)).astype(np.float32)
        cloud = cv2.remap(self.clouds, where[..., 0], where[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        white = np.maximum(cloud[..., None], 0.8 * np.exp(-5 * up))
        colour = (self.zenith + (212 - self.zenith) * white) * self.gain
        return cv2.resize(colour.clip(0, 255).astype(np.uint8), (width, height))
