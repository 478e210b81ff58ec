"""Put a fence, bars or cables into frames."""

import cv2
import numpy as np

from ...base.fields import blur
from . import shapes
from .canvas import Canvas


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
    if rng.random() < 0.3:  # Weathered, and much like the scene.
        colour = (rng.uniform(50, 160) * rng.normal(1, 0.07, 3)).astype(np.float32)
    zigzag = float(rng.uniform(0, 0.05)) if kind == "mesh" and rng.random() < 0.4 else 0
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
            if zigzag:  # Woven wire.
                along = cv2.transform(places, np.array([[-np.sin(direction), np.cos(direction)]]) / spacing)
                phase += zigzag * np.sin(float(2 * np.pi) * along)
            across = (phase - np.round(phase)) * float(spacing)
            strand = (swelling + 0.5 - np.abs(across)).clip(0, 1)
            relief = np.where(strand > share, across / (swelling + 0.5), relief)
            share = np.maximum(share, strand)
        shine = glints * np.exp(slant * relief + roundness * (0.5 - 1.5 * relief**2))
        colours = cv2.merge([channel * shine for channel in colour])
        canvas.cover(index, colours, blur(share, softness), ["obstruction"] * is_in_front)
