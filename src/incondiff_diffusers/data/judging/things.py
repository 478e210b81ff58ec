"""Put things into aligned frames: passers-by with their shadows, things that stay, and fences."""

from typing import NamedTuple

import cv2
import numpy as np

from ...base.fields import blur, channel_mean, sample, weighted
from . import shapes
from .canvas import Canvas


class Light(NamedTuple):
    tip: np.ndarray
    """Where the shadow of a thing's top falls, from its feet and in its heights."""
    depth: float
    """The share of the light that a cast shadow takes."""
    contact: float
    """The same for the soft shadow under a thing."""
    gloss: float
    """How strongly the ground mirrors."""
    tint: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Light":
        tip = np.array([rng.normal(0, 0.8), rng.choice([-1, 1]) * rng.uniform(0.06, 0.45)])
        depth = rng.uniform(0.12, 0.72) if rng.random() < 0.55 else 0
        contact = rng.uniform(0.1, 0.55) if rng.random() < 0.5 else 0
        gloss = rng.uniform(0.15, 0.6) if rng.random() < 0.12 else 0
        return cls(tip, depth, contact, gloss, 1 + rng.uniform(0, 0.13) * np.array([1, 0, -1]))


class Thing:
    """One thing of about this `height`, which looks the same in every frame that it is put in."""

    def __init__(self, canvas: Canvas, height: float) -> None:
        rng = canvas.rng
        self.canvas = canvas
        self.kind = rng.choice(3, p=[0.6, 0.13, 0.27])
        self.height = height * np.exp(rng.normal(0, 0.25))
        self.scale = self.height * np.array([rng.choice([-1, 1]) * rng.uniform(0.8, 1.2), 1])
        self.feet = rng.uniform(0, canvas.side, 2) + self.height * np.array([rng.normal(0, 0.1), rng.uniform(0, 0.8)])
        self.seed = int(rng.integers(2**32))
        self.palette = np.array([shapes.any_colour(rng) for _ in range(4)])
        if rng.random() < 0.2:  # Much like the ground.
            row, column = rng.integers(canvas.side, size=2)
            self.palette[rng.integers(2)] = (canvas.frames[0, row, column] * rng.uniform(0.75, 1.25)).clip(0, 255)
        texture = canvas.texture()
        if canvas.is_subtle and rng.random() < 0.7:
            column, row = (self.feet - (0, self.height / 2)).clip(0, canvas.side - 1).astype(int)
            ground = canvas.frames[0, max(row - 8, 0) : row + 8, max(column - 8, 0) : column + 8].mean((0, 1))
            self.palette = (ground * np.exp(rng.normal(-0.1, 0.35, (4, 1)) + rng.normal(0, 0.05, (4, 3)))).clip(0, 255)
            texture *= (self.palette[0] / (texture.mean((0, 1)) + 1)).clip(0, 2).astype(np.float32)
        self.is_cut_out = rng.random() < (0.6 if self.kind == 2 else 0.15)
        if self.is_cut_out:
            self.surface = texture
        else:
            folds = np.log(channel_mean(texture) + 20)
            shading = rng.uniform(0, 0.2) * canvas.noise(int(np.clip(5 * canvas.side / self.height, 2, 48)))
            self.surface = np.exp(rng.uniform(0.1, 0.9) * (folds - folds.mean()) + shading)
        self.bends = 0.01 * self.height * canvas.noise(int(np.clip(10 * canvas.side / self.height, 3, 48)), 2)
        self.softness = 0.3 + rng.exponential(0.25) * (4 if rng.random() < 0.1 else 1)

    def put(self, index: int, offset: np.ndarray, pose: int, light: Light, verdict: str | None) -> None:
        canvas = self.canvas
        drawing = self._drawing(pose)
        feet = self.feet + offset
        self._shade(index, drawing, feet, light, verdict)
        layer = shapes.painted(drawing, feet, self.scale, canvas.side)
        if not layer.any():
            return
        places = cv2.subtract(canvas.grid, (*offset.tolist(), 0, 0))  # type: ignore[call-overload]
        bends, surface = (_mirrored(field, places) for field in (self.bends, self.surface))
        layer = blur(sample(layer, canvas.grid + bends.astype(np.float32)).astype(np.float32), self.softness)
        share = layer[..., 3] / 255
        if self.is_cut_out:
            colours = surface
        else:
            colours = weighted(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), surface / (share + 1e-3))
        if light.gloss:
            flip = [[1, 0, 0], [0, -1, 2 * feet[1]]]
            fading = np.exp(-np.abs(canvas.grid[..., 1] - float(feet[1])) / float(self.height))
            mirrored = blur(canvas.moved(share, flip), 0.5 + 0.02 * self.height) * fading * light.gloss
            canvas.cover(index, blur(canvas.moved(colours, flip), 1), mirrored, verdict)
        canvas.cover(index, colours, share, verdict)

    def _drawing(self, pose: int) -> shapes.Drawing:
        rng = np.random.default_rng(self.seed)
        if self.kind == 0:
            return shapes.person(rng, self.palette, np.random.default_rng([self.seed, pose]))
        return (shapes.vehicle if self.kind == 1 else shapes.lump)(rng, self.palette)

    def _shade(self, index: int, drawing: shapes.Drawing, feet: np.ndarray, light: Light, verdict: str | None) -> None:
        canvas = self.canvas
        shade = np.zeros((canvas.side, canvas.side), np.float32)
        if light.depth:
            # It is drawn apart, since a thing outside the frame may cast its shadow into it.
            half = canvas.side // 2
            upright = shapes.painted(drawing, np.array([half / 2, half - 1]), np.full(2, 0.6 * half), half)[..., 3]
            linear = np.array([[self.scale[0], -light.tip[0] * self.height], [0, -light.tip[1] * self.height]])
            linear /= 0.6 * half
            cast = canvas.moved(upright.astype(np.float32), np.c_[linear, feet - linear @ (half / 2, half - 1)])
            shade = blur(cast, 0.4 + 0.03 * self.height * (self.seed % 100 / 100) ** 2) * np.float32(light.depth / 255)
        if light.contact:
            across = (canvas.grid[..., 0] - float(feet[0])) / float(self.height * (1.1 if self.kind == 1 else 0.27))
            down = (canvas.grid[..., 1] - float(feet[1])) / float(self.height * 0.07)
            shade = np.maximum(shade, light.contact / (1 + (across**2 + down**2) ** 2))
        canvas.darken(index, shade, light.tint, verdict)


def add_things(canvas: Canvas) -> None:
    """Some pass by, some linger for a few frames, and some stay. Those that stay look just like the others."""
    rng = canvas.rng
    light = Light.draw(rng)
    height = float(np.exp(rng.uniform(np.log(9), np.log(220))))
    crowding = rng.exponential(1) * np.clip(45 / height, 0.6, 2)
    passing = min(rng.poisson(crowding * (0.6 + 0.4 * canvas.count)) + (rng.random() < 0.6), 14)
    staying = rng.poisson(0.45)
    for stays in rng.permutation([False] * passing + [True] * staying):
        thing = Thing(canvas, height)
        (_stay if stays else _pass)(thing, light)


def _stay(thing: Thing, light: Light) -> None:
    """Seen from another spot, it is a little out of place."""
    canvas = thing.canvas
    rng = canvas.rng
    parallax = min(rng.exponential(0.03) * thing.height, 6) * np.array([1, 0.3])
    for index in range(canvas.count):
        spread = 0.3 if canvas.same_spot[index] else 0.3 + parallax
        thing.put(index, spread * rng.normal(0, 1, 2), 0, light, None)


def _pass(thing: Thing, light: Light) -> None:
    canvas = thing.canvas
    rng = canvas.rng
    frames = rng.permutation(canvas.count)
    habit = rng.random()
    if habit < 0.62:
        thing.put(frames[0], np.zeros(2), 0, light, "passing")
    elif habit < 0.8:  # It lingers, but at least one frame sees behind it.
        fidget = rng.exponential(0.015) * thing.height
        for index in frames[: min(1 + rng.geometric(0.65), canvas.count - 1)]:
            thing.put(index, fidget * rng.normal(0, [1, 0.3]), index if fidget > 1 else 0, light, "passing")
    else:
        step = thing.height * rng.choice([-1, 1]) * np.array([rng.uniform(0.15, 0.8), rng.normal(0, 0.05)])
        for order, index in enumerate(frames):
            thing.put(index, (order - canvas.count // 2) * step, index, light, "passing")


def add_fence(canvas: Canvas, is_in_front: bool) -> None:
    """A mesh, bars or cables. One that is not in front lies where the views are aligned, and is background."""
    rng = canvas.rng
    kind = rng.choice(["mesh", "bars", "cables"], p=[0.5, 0.15, 0.35])
    period = np.exp(rng.uniform(np.log(14), np.log(140)))
    radius = max(0.35, period * np.exp(rng.uniform(np.log(0.014), np.log(0.11))))
    angle = rng.choice([0, np.pi / 4, rng.uniform(0, np.pi)]) + rng.normal(0, 0.05)
    strands = [(angle, period)]
    if kind == "mesh":
        strands.append((angle + np.pi / 2 + rng.normal(0, 0.15), period * rng.choice([1, rng.uniform(1, 3)])))
    elif kind == "cables":
        radius = min(radius, 5)
        strands = [(rng.normal(np.pi / 2, 0.5), rng.uniform(70, 220)) for _ in range(rng.integers(1, 4))]
    colour = shapes.any_colour(rng).astype(np.float32)
    bends = rng.exponential(0.02 * period) * canvas.noise(rng.choice([3, 6]), 2)
    glints = np.exp(rng.uniform(0, 0.3) * canvas.noise(24) + rng.uniform(0, 0.25) * canvas.noise(4))
    swelling = float(radius) * np.exp(float(rng.exponential(0.12)) * canvas.noise(10))  # Knots and joints.
    slant = float(rng.normal(0, 0.35))
    roundness = float(rng.uniform(0, 0.7))
    softness = 0.3 + rng.exponential(0.25) * (1 + radius)
    travel = rng.uniform(0.3, 2) * period * np.array([1, rng.choice([0.15, 1])]) if is_in_front else np.full(2, 0.4)
    start = rng.uniform(0, 200, 2)
    for index in range(canvas.count):
        offset = travel * rng.normal(0, 1, 2)
        places = cv2.add(canvas.grid + bends, (*(start + offset).tolist(), 0, 0))  # type: ignore[call-overload]
        share = np.zeros((canvas.side, canvas.side), np.float32)
        relief = np.zeros_like(share)
        for direction, spacing in strands:
            direction += rng.normal(0, 0.02) * is_in_front
            phase = cv2.transform(places, np.array([[np.cos(direction), np.sin(direction)]]) / spacing)
            across = (phase - np.round(phase)) * float(spacing)
            strand = (swelling + 0.5 - np.abs(across)).clip(0, 1)
            relief = np.where(strand > share, across / (swelling + 0.5), relief)
            share = np.maximum(share, strand)
        shine = glints * np.exp(slant * relief + roundness * (0.5 - 1.5 * relief**2))
        colours = cv2.merge([channel * shine for channel in colour])
        canvas.cover(index, colours, blur(share, softness), "obstruction" if is_in_front else None)


def _mirrored(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(field, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
