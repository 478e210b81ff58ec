"""Textured faces and the solids assembled from them. Positions are the middle of a solid's base."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from .materials import PHOTOS, PLAIN, silhouette

DOWN = np.array([0.0, 1.0, 0.0])
DISC = 1 - np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 64, dtype=np.float32)] * 2))


@dataclass(frozen=True)
class Paint:
    material: int
    span: float  # metres covered by one tile, which is mirrored beyond that
    tint: ArrayLike = (1.0, 1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)  # in tiles


@dataclass(frozen=True)
class Face:
    """The rectangle `corner + s * u + t * v` for s, t in 0..1, seen from the side that v x u points to."""

    corner: np.ndarray
    u: np.ndarray
    v: np.ndarray
    paint: Paint
    cutout: np.ndarray | None = None  # square, positive where solid; cut-outs are seen from both sides


@dataclass
class Builder:
    """Collects faces, and knows where the cameras stand so as to keep clear of them."""

    rng: np.random.Generator
    eyes: np.ndarray
    faces: list[Face] = field(default_factory=list)

    def paint(self, at: ArrayLike, plain: float = 0.2, tint: ArrayLike = (1.0, 1.0, 1.0)) -> Paint:
        """A photo scaled to look sharp at `at`, or with probability `plain` a nearly even colour."""
        rng = self.rng
        span = np.linalg.norm(self.eyes[0] - at) * rng.uniform(0.3, 0.75)
        if rng.random() < plain:
            return Paint(PLAIN, span, rng.uniform(0.45, 1.15) * np.exp(rng.normal(0, 0.07, 3)) * np.asarray(tint))
        return Paint(int(rng.integers(PHOTOS)), span, tint, (rng.random(), rng.uniform(0, 0.5)))

    def is_clear(self, at: np.ndarray, radius: float) -> bool:
        """Whether a thing of this radius leaves every camera a third of its distance to the subject."""
        eyes = self.eyes[:, ::2]
        return bool((np.hypot(*(eyes - at[::2]).T) > radius + np.hypot(*eyes.T) / 3).all())

    def box(self, at: np.ndarray, size: ArrayLike, yaw: float, paint: Paint) -> None:
        """A box of (width, height, depth)."""
        cos, sin = np.cos(yaw), np.sin(yaw)
        x, y, z = np.array([[cos, 0, sin], DOWN, [-sin, 0, cos]]) * np.asarray(size)[:, None]
        o = at - x / 2 - y - z / 2
        sides = [(o, x, y), (o + x, z, y), (o + x + z, -x, y), (o + z, -z, y), (o + z, x, -z), (o + y, x, z)]
        self.faces += [Face(*side, paint) for side in sides]

    def column(self, at: np.ndarray, radius: float, height: float, paint: Paint, sides: int = 12) -> None:
        """A many-sided prism with the texture running on round it."""
        angles = np.linspace(0, 2 * np.pi, sides + 1)
        top = at - height * DOWN
        ring = top + radius * np.stack([-np.sin(angles), 0 * angles, np.cos(angles)], 1)
        step = 2 * radius * np.sin(np.pi / sides) / paint.span
        for i in range(sides):
            strip = Paint(paint.material, paint.span, paint.tint, (paint.offset[0] + i * step, paint.offset[1]))
            self.faces.append(Face(ring[i], ring[i + 1] - ring[i], height * DOWN, strip))
        x, _, z = radius * np.eye(3)
        self.faces.append(Face(top - x + z, 2 * x, -2 * z, paint, DISC))

    def cutout(self, at: np.ndarray, height: float, leafy: bool) -> None:
        """A tree of two crossed sheets, or a figure that faces the cameras."""
        paint = self.paint(at, 0, (0.55, 0.75, 0.4) if leafy else (0.9, 0.9, 0.9))
        facing = np.arctan2(self.eyes[0, 0] - at[0], at[2] - self.eyes[0, 2]) + self.rng.uniform(-0.3, 0.3)
        for yaw in (facing - 0.6, facing + 0.6) if leafy else (facing,):
            u = np.array([np.cos(yaw), 0, np.sin(yaw)]) * height * (0.8 if leafy else 0.36)
            self.faces.append(Face(at - u / 2 - height * DOWN, u, height * DOWN, paint, silhouette(self.rng, leafy)))

    def table(self, at: np.ndarray, width: float, height: float) -> None:
        legs = self.paint(at, 0.8)
        self.box(at - (height - 0.04) * DOWN, (width, 0.04, width), 0, self.paint(at, 0.35))
        for x, z in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            self.box(at + np.array([x, 0, z]) * 0.44 * width, (0.05, height - 0.04, 0.05), 0, legs)

    def car(self, at: np.ndarray, yaw: float) -> None:
        body, dark = self.paint(at, 0.6, self.rng.uniform(0.5, 1.2, 3)), self.paint(at, 0.3, (0.25, 0.27, 0.3))
        self.box(at, (1.6, 0.25, 3.0), yaw, dark)
        self.box(at - 0.25 * DOWN, (1.7, 0.65, 4.0), yaw, body)
        self.box(at - 0.9 * DOWN, (1.5, 0.45, 2.1), yaw, dark)
        self.box(at - 1.35 * DOWN, (1.55, 0.06, 2.15), yaw, body)

    def thing(self, at: np.ndarray, radius: float, height: float) -> None:
        """A plant, a statue, or a stack of boxes and columns, within about `radius` of `at`."""
        rng, yaw = self.rng, self.rng.uniform(0, np.pi)
        tiers = rng.dirichlet([4] * rng.integers(1, 4)) * height
        for index, tier in enumerate(tiers):
            if index == len(tiers) - 1 and rng.random() < 0.4:
                self.cutout(at, min(1.5 * tier, 3 * radius), leafy=rng.random() < 0.5)
            elif rng.random() < 0.35:
                self.column(at, 0.7 * radius, tier, self.paint(at))
            else:
                self.box(at, (1.4 * radius, tier, rng.uniform(0.6, 1.4) * radius), yaw, self.paint(at))
            at, radius = at - tier * DOWN, radius * rng.uniform(0.6, 1.0)
