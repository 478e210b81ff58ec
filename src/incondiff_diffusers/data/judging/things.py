"""Put things into aligned frames: passers-by with their shadows, and things that stay."""

from typing import NamedTuple

import cv2
import numpy as np

from ...base.fields import blur, channel_mean, dilate, sample, weighted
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
        tip = np.array([rng.normal(0, 1), rng.choice([-1, 1]) * (0.04 + 0.6 * rng.random() ** 2)])
        depth = rng.uniform(0.12, 0.72) if rng.random() < 0.62 else 0
        contact = rng.uniform(0.1, 0.55) if rng.random() < 0.5 else 0
        gloss = rng.uniform(0.15, 0.6) if rng.random() < 0.12 else 0
        return cls(tip, depth, contact, gloss, 1 + rng.uniform(0, 0.13) * np.array([1, 0, -1]))


class Thing:
    """One thing of about this `height`, which looks the same in every frame that it is put in.

    If it `is_outlined`, the judge gets a detector's outline of it.
    """

    def __init__(self, canvas: Canvas, height: float, is_outlined: bool) -> None:
        rng = canvas.rng
        self.canvas = canvas
        self.is_outlined = is_outlined
        self.kind = rng.choice(3, p=[0.6, 0.13, 0.27])
        self.height = height * np.exp(rng.normal(0, 0.25))
        self.scale = self.height * np.array([rng.choice([-1, 1]) * rng.uniform(0.8, 1.2), 1])
        self.feet = rng.uniform(0, canvas.side, 2) + self.height * np.array([rng.normal(0, 0.1), rng.uniform(0, 0.8)])
        if is_outlined and rng.random() < 0.6:  # Most happens around its feet.
            self.feet = canvas.side * rng.uniform((0.1, 0.4), 0.9)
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
            self.surface = np.exp(
                (rng.uniform(0.1, 0.9) * (folds - folds.mean()) + shading) * float(rng.random() < 0.92)
            )
        self.bends = 0.01 * self.height * canvas.noise(int(np.clip(10 * canvas.side / self.height, 3, 48)), 2)
        self.softness = 0.3 + rng.exponential(0.25) * (4 if rng.random() < 0.1 else 1)

    def put(self, index: int, offset: np.ndarray, pose: int, light: Light, passes: bool) -> None:
        canvas = self.canvas
        drawing = self.drawing(pose)
        feet = self.feet + offset
        traces = ["passing", "attached"] * passes
        canvas.darken(index, self._shade(drawing, feet, light), light.tint, traces)
        layer = shapes.painted(drawing, feet, self.scale, canvas.side)
        if not layer.any():
            return
        places = cv2.subtract(canvas.grid, (*offset.tolist(), 0, 0))  # type: ignore[call-overload]
        bends, surface = (_mirrored(field, places) for field in (self.bends, self.surface))
        bent = canvas.grid + bends.astype(np.float32)
        layer = blur(sample(layer, bent).astype(np.float32), self.softness)
        share = layer[..., 3] / 255
        if self.is_cut_out:
            colours = surface
        else:
            colours = weighted(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), surface / (share + 1e-3))
        if light.gloss:
            flip = [[1, 0, 0], [0, -1, 2 * feet[1]]]
            fading = np.exp(-np.abs(canvas.grid[..., 1] - float(feet[1])) / float(self.height))
            mirrored = blur(canvas.moved(share, flip), 0.5 + 0.02 * self.height) * fading * light.gloss
            canvas.cover(index, blur(canvas.moved(colours, flip), 1), mirrored, traces)
        is_outlined = self.is_outlined and (index == 0 or canvas.rng.random() < 0.4)
        canvas.cover(index, colours, share, traces if is_outlined else ["passing"] * passes)
        if is_outlined:
            canvas.outlined[index] |= self._outline(drawing, feet, bent)

    def cast_shadow(self, index: int, offset: np.ndarray, light: Light) -> None:
        """Put in its passing shadow alone."""
        shade = self._shade(self.drawing(index), self.feet + offset, light)
        self.canvas.darken(index, shade, light.tint, ["passing", "attached"])

    def _outline(self, drawing: shapes.Drawing, feet: np.ndarray, bent: np.ndarray) -> np.ndarray:
        """As a detector draws it: a little wide, mostly without what is carried, and at times without a part."""
        canvas = self.canvas
        rng = canvas.rng
        if rng.random() < 0.8:
            drawing = [part for part in drawing if not part.is_carried]
        body = sample(shapes.painted(drawing, feet, self.scale, canvas.side), bent)[..., 3] > 127
        fault = rng.random()
        if fault < 0.2:
            ragged = canvas.grid[..., 1] + 0.03 * self.height * canvas.noise(12)
            body &= ragged < feet[1] - rng.uniform(0.03, 0.5) * self.height
        elif fault < 0.35:
            body &= canvas.noise(int(np.clip(4 * canvas.side / self.height, 2, 32))) < 0.7
        return dilate(body, int(rng.integers(1, 3 + self.height // 50)))

    def drawing(self, pose: int) -> shapes.Drawing:
        rng = np.random.default_rng(self.seed)
        if self.kind == 0:
            drawing = shapes.person(rng, self.palette, np.random.default_rng([self.seed, pose]))
        else:
            drawing = (shapes.vehicle if self.kind == 1 else shapes.lump)(rng, self.palette)
        if self.is_outlined and rng.random() < 0.35:
            drawing.append(shapes.load(rng, drawing))
        return drawing

    def _shade(self, drawing: shapes.Drawing, feet: np.ndarray, light: Light) -> np.ndarray:
        canvas = self.canvas
        shade = np.zeros((canvas.side, canvas.side), np.float32)
        if light.depth:
            # It is drawn apart, since a thing outside the frame may cast its shadow into it.
            half = canvas.side // 2
            upright = shapes.painted(drawing, np.array([half / 2, half - 1]), np.full(2, 0.6 * half), half)[..., 3]
            linear = np.array([[self.scale[0], -light.tip[0] * self.height], [0, -light.tip[1] * self.height]])
            linear /= 0.6 * half
            cast = canvas.moved(upright.astype(np.float32), np.c_[linear, feet - linear @ (half / 2, half - 1)])
            cast = cv2.dilate(cast, np.ones((1 + int(0.005 * (self.seed % 7) * self.height), 1)))  # A body has depth.
            shade = blur(cast, 0.4 + 0.03 * self.height * (self.seed % 100 / 100) ** 2) * np.float32(light.depth / 255)
        if light.contact:
            across = (canvas.grid[..., 0] - float(feet[0])) / float(self.height * (1.1 if self.kind == 1 else 0.27))
            down = (canvas.grid[..., 1] - float(feet[1])) / float(self.height * 0.07)
            shade = np.maximum(shade, light.contact / (1 + (across**2 + down**2) ** 2))
        return shade


def add_things(canvas: Canvas) -> None:
    """Some pass by, some linger for a few frames, and some stay. Those that stay look just like the others."""
    rng = canvas.rng
    light = Light.draw(rng)
    height = float(np.exp(rng.uniform(np.log(9), np.log(220))))
    outlined_share = rng.choice([0, 0.6, 1], p=[0.5, 0.3, 0.2])
    if outlined_share and rng.random() < 0.6:
        height = rng.uniform(40, 130)
    crowding = rng.exponential(1) * np.clip(45 / height, 0.6, 2)
    passing = min(rng.poisson(crowding * (0.6 + 0.4 * canvas.count)) + (rng.random() < 0.6), 14)
    staying = rng.poisson(0.45)
    for stays in rng.permutation([False] * passing + [True] * staying):
        thing = Thing(canvas, height, rng.random() < outlined_share * (0.4 if stays else 1))
        (_stay if stays else _pass)(thing, light)
    if rng.random() < 0.1:
        _crowd_one_spot(canvas, min(height, 70), light)


def add_sunlit_figure(canvas: Canvas) -> None:
    """An outlined passer-by in the photo, with most of its shadow in the frame."""
    rng = canvas.rng
    reach = rng.choice([-1, 1]) * rng.uniform(0.2, 2.2)
    fall = rng.choice([-1, 1], p=[0.4, 0.6]) * (0.05 + 0.45 * rng.random() ** 2)
    if rng.random() < 0.2:  # A low sun from the side casts a long, thin shadow.
        reach = np.sign(reach) * rng.uniform(2.5, 9)
        fall = np.sign(fall) * rng.uniform(0.02, 0.15)
    light = Light.draw(rng)._replace(tip=np.array([reach, fall]), depth=rng.uniform(0.2, 0.75), gloss=0)
    light = light._replace(contact=light.contact * (rng.random() < 0.3))
    if rng.random() < 0.2:  # Under clouds, and at times on wet ground.
        light = light._replace(depth=0, gloss=rng.uniform(0.2, 0.7) * (rng.random() < 0.6))
    thing = Thing(canvas, rng.uniform(35, 110), is_outlined=True)
    thing.feet = canvas.side * rng.uniform((0.35, 0.55), (0.65, 0.85)) - (0.3 * canvas.side * np.tanh(reach), 0)
    if rng.random() < 0.12:
        _stand_with_load(thing, light)
        return
    thing.put(0, np.zeros(2), 0, light, True)
    if rng.random() < 0.25:  # In a view, another shadow begins where this one ends.
        offset = rng.uniform(0.6, 1) * thing.height * light.tip
        thing.cast_shadow(int(rng.integers(1, canvas.count)), offset, light)
    for _ in range(rng.poisson(0.5)):
        (_stay if rng.random() < 0.4 else _pass)(Thing(canvas, thing.height, is_outlined=False), light)


def _stand_with_load(thing: Thing, light: Light) -> None:
    """It stands in every frame, or looks just like the ground. Only in the photo does it hold something."""
    canvas = thing.canvas
    rng = canvas.rng
    drawing = [part for part in thing.drawing(0) if not part.is_carried]
    if rng.random() < 0.6:
        _stay(thing, light)
    else:
        canvas.outlined[0] |= dilate(shapes.painted(drawing, thing.feet, thing.scale, canvas.side)[..., 3] > 127, 2)
    layer = shapes.painted([shapes.load(rng, drawing)], thing.feet, thing.scale, canvas.side).astype(np.float32)
    share = layer[..., 3] / 255
    canvas.cover(0, layer[..., :3] / (share[..., None] + 1e-3), share, ["passing", "attached"])


def _crowd_one_spot(canvas: Canvas, height: float, light: Light) -> None:
    """Every frame has a passer-by in about the same place, so none sees all the ground. Some are dressed alike."""
    rng = canvas.rng
    feet = canvas.side * rng.uniform((0.2, 0.5), 0.9)
    thing = Thing(canvas, height, is_outlined=False)
    for index in rng.permutation(canvas.count).tolist():
        before = thing
        thing = Thing(canvas, height, is_outlined=False)
        if rng.random() < 0.5:
            thing.kind, thing.seed, thing.palette, thing.scale = before.kind, before.seed, before.palette, before.scale
        thing.feet = feet + height * rng.normal(0, (0.15, 0.03))
        thing.put(index, np.zeros(2), index, light, True)


def _stay(thing: Thing, light: Light) -> None:
    """Seen from another spot, it is a little out of place."""
    canvas = thing.canvas
    rng = canvas.rng
    parallax = min(rng.exponential(0.03) * thing.height, 6) * np.array([1, 0.3])
    for index in range(canvas.count):
        spread = 0.3 if canvas.same_spot[index] else 0.3 + parallax
        thing.put(index, spread * rng.normal(0, 1, 2), 0, light, False)


def _pass(thing: Thing, light: Light) -> None:
    canvas = thing.canvas
    rng = canvas.rng
    frames = rng.permutation(canvas.count)
    if thing.is_outlined and rng.random() < 0.5:
        frames = np.r_[0, frames[frames > 0]]
    habit = rng.random()
    if habit < 0.62:
        thing.put(frames[0], np.zeros(2), 0, light, True)
    elif habit < 0.8:  # It lingers, but at least one frame sees behind it.
        fidget = rng.exponential(0.015) * thing.height
        for index in frames[: min(1 + rng.geometric(0.65), canvas.count - 1)]:
            thing.put(index, fidget * rng.normal(0, [1, 0.3]), index if fidget > 1 else 0, light, True)
    else:
        step = thing.height * rng.choice([-1, 1]) * np.array([rng.uniform(0.15, 0.8), rng.normal(0, 0.05)])
        for order, index in enumerate(frames):
            thing.put(index, (order - canvas.count // 2) * step, index, light, True)


def _mirrored(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(field, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
