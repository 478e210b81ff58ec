"""Drawings of people, vehicles and other things. A drawing is 1 tall, and stands on its origin with y pointing up."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np


class Part(NamedTuple):
    points: np.ndarray
    """(N, 2): a line's points, or a polygon's corners."""
    thickness: float
    """Of the line. 0 fills the polygon."""
    colour: np.ndarray
    is_carried: bool = False


Drawing = list[Part]


def any_colour(rng: np.random.Generator) -> np.ndarray:
    """Mostly dull, and often dark, as clothes and cars are."""
    if rng.random() < 0.06:
        return rng.choice([10.0, 130, 245], 3, p=[0.45, 0.1, 0.45]) + rng.uniform(-10, 10, 3)
    tint = 1 + rng.normal(0, 0.5 if rng.random() < 0.3 else 0.08, 3)
    return ((10 + 245 * rng.random() ** 1.7) * tint).clip(0, 255)


def person(rng: np.random.Generator, palette: np.ndarray, pose: np.random.Generator) -> Drawing:
    """`rng` decides the build and what is carried, and `pose` how the limbs are held."""
    top, trousers, extra, shoes = palette
    skin = rng.uniform(0.3, 1) * np.array([235, 180, 150])
    girth = rng.uniform(0.7, 1.4)
    sleeves = skin if rng.random() < 0.3 else top
    shins = skin if rng.random() < 0.2 else trousers
    lean = pose.normal(0, 0.03)
    stride = pose.uniform(0.02, 0.2)
    parts = []
    for side in (-1, 1):
        knee = side * 0.6 * stride + pose.normal(0, 0.02), 0.27
        foot = side * stride, 0.03 + pose.exponential(0.015)
        parts.append(_line([(side * 0.03, 0.5), knee], 0.09 * girth, trousers))
        parts.append(_line([knee, foot], 0.06 * girth, shins))
        parts.append(_line([foot, (foot[0] + 0.05, foot[1] - 0.01)], 0.04, shoes))
    hem = rng.uniform(0.25, 0.55)
    waist = 0.1 * girth
    parts.append(_line([(0, 0.56), (lean, 0.74)], 2 * waist, top))
    parts.append(_line([(-1.1 * waist, hem), (1.1 * waist, hem), (lean + waist, 0.78), (lean - waist, 0.78)], 0, top))
    for side in (-1, 1):
        elbow = side * (waist + pose.uniform(0, 0.08)), 0.63
        hand = elbow[0] + pose.normal(0, 0.07), 0.47 + pose.exponential(0.07)
        parts.append(_line([(lean + side * waist, 0.79), elbow, hand], 0.05, sleeves))
        parts.append(_line([hand, hand], 0.045, skin))
    parts.append(_line([(lean, 0.87), (lean, 0.92)], 0.1, skin))
    parts.append(_line([(lean - 0.01, 0.94), (lean, 0.945)], 0.11, shoes * 0.6))
    return parts + [part._replace(is_carried=True) for part in _belongings(rng, np.array(hand), extra)]


def _belongings(rng: np.random.Generator, hand: np.ndarray, colour: np.ndarray) -> Drawing:
    kind = rng.integers(10)
    ground = np.array([hand[0] + rng.uniform(0.02, 0.35), 0])
    if kind == 0:  # A cane.
        return [_line([hand, ground], rng.uniform(0.008, 0.025), colour)]
    if kind == 1:  # A bag.
        return [Part(_box(hand - (0, 0.13), rng.uniform(0.05, 0.13, 2)), 0, colour)]
    if kind == 2:  # A backpack.
        return [_line([(-0.14, 0.58), (-0.13, 0.75)], 0.14, colour)]
    if kind == 3:  # An umbrella.
        return [_line([hand, (0, 1.1)], 0.012, colour), Part(_oval((0, 1.1), (0.3, 0.08)), 0, colour)]
    if kind == 4:  # A cart or a suitcase.
        body = _box(ground + np.array([0.1, 0.22]), rng.uniform(0.08, 0.2, 2))
        return [_line([hand, ground], 0.015, colour), Part(body, 0, colour)]
    if kind == 5:  # A racket, a sign or a flag, held out.
        tip = hand + np.array([rng.uniform(0.1, 0.45), rng.uniform(-0.2, 0.6)])
        head = Part(_oval(tip, rng.uniform(0.04, 0.12, 2)), rng.choice([0, 0.015]), colour)
        return [_line([hand, tip], 0.015, colour), head]
    if kind == 6:  # A bicycle.
        wheels = [Part(_oval((x, 0.19), (0.19, 0.19)), 0.02, 0.3 * colour) for x in (-0.3, 0.3)]
        spokes = [
            _line([wheel.points[end], wheel.points[end + 8]], 0.002, colour) for wheel in wheels for end in (1, 4, 6)
        ]
        return [
            *wheels,
            *spokes,
            _line([(-0.3, 0.19), (-0.1, 0.5), (0, 0.19), (0.22, 0.55), (0.3, 0.19)], 0.02, colour),
        ]
    return []


def vehicle(rng: np.random.Generator, palette: np.ndarray) -> Drawing:
    paint, glass, trim, _ = palette
    half = rng.uniform(0.5, 1.6)
    belt = rng.uniform(0.5, 0.65)
    rear, front = half * rng.uniform(0.4, 1, 2)
    roof = [(front, belt + 0.03), (0.75 * front, 1), (-0.85 * rear, 1), (-rear, belt + 0.03)]
    body = _line([(-half, belt), (-half, 0.14), (half, 0.14), (half, belt - 0.08), *roof], 0, paint)
    parts = [body, _line(np.array(roof) * (0.85, 0.8) + (0, 0.13), 0, 0.5 * glass)]
    parts.append(_line([(0, belt), (0, 0.95)], 0.06, paint))
    parts.append(Part(_box((rng.uniform(-0.6, 0.6) * half, 0.42), (0.3 * half, 0.04)), 0, trim))
    for x in (-0.62 * half, 0.62 * half):
        parts.append(_line([(x, 0.19), (x, 0.19)], 0.38, 0.1 * trim + 12))
        parts.append(_line([(x, 0.19), (x, 0.19)], 0.2, trim))
    return parts


def lump(rng: np.random.Generator, palette: np.ndarray) -> Drawing:
    """Anything else: boxes and rounded shapes, at times on a post."""
    parts = [_line([(0, 0), (0, 1)], rng.uniform(0.02, 0.1), palette[3])] if rng.random() < 0.25 else []
    for colour in palette[: rng.integers(1, 4)]:
        radii = rng.uniform(0.1, 0.5, 2)
        centre = rng.normal(0, 0.15), rng.uniform(radii[1], 1 - radii[1]) if parts else radii[1]
        outline = _box(centre, radii) if rng.random() < 0.4 else _oval(centre, radii) + rng.normal(0, 0.025, (17, 2))
        parts.append(Part(outline, 0, colour))
    return parts


def load(rng: np.random.Generator, drawing: Drawing) -> Part:
    """A box or a bundle of any colour, against one side of a `drawing`."""
    radii = np.exp(rng.uniform(np.log(0.05), np.log(0.17), 2))
    height = rng.uniform(0.15, 0.8)
    side = rng.choice([-1, 1])
    points = np.concatenate([part.points for part in drawing if not part.is_carried])
    edge = np.quantile(side * points[:, 0], 0.9)
    centre = side * (edge + rng.uniform(0.4, 1) * radii[0]), height
    outline = _box(centre, radii) if rng.random() < 0.6 else _oval(centre, radii)
    return Part(outline, 0, any_colour(rng) if rng.random() < 0.6 else rng.uniform(0, 255, 3), is_carried=True)


def painted(drawing: Drawing, feet: np.ndarray, scale: np.ndarray, side: int) -> np.ndarray:
    """(side, side, 4) uint8: the drawing's colours times its cover, and that cover. `scale` is its size in x and y."""
    canvas = np.zeros((side, side, 4), np.uint8)
    for points, thickness, colour, _ in drawing:
        quarters = (4 * (feet + points * scale * (1, -1))).astype(np.int32)
        paint = (*colour.tolist(), 255)
        if thickness:
            cv2.polylines(canvas, [quarters], False, paint, max(1, round(thickness * scale[1] - 0.5)), cv2.LINE_AA, 2)
        else:
            cv2.fillPoly(canvas, [quarters], paint, cv2.LINE_AA, 2)
    return canvas


def _line(points: Sequence | np.ndarray, thickness: float, colour: np.ndarray) -> Part:
    return Part(np.array(points, float), thickness, colour)


def _box(centre: Sequence | np.ndarray, radii: Sequence | np.ndarray) -> np.ndarray:
    return np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * radii + centre


def _oval(centre: Sequence | np.ndarray, radii: Sequence | np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 17)
    return np.c_[np.cos(angles), np.sin(angles)] * radii + centre
