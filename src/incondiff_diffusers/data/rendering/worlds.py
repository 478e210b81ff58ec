"""Rooms and streets, built round cameras that are already placed so that none ends up in an object."""

import numpy as np

from .materials import BAYS, FACADES, PLAIN
from .shapes import DOWN, Builder, Face, Paint

X, _, Z = np.eye(3)
TABLE_HEIGHT = 0.75


def viewpoint(rng: np.random.Generator, layout: str) -> tuple[np.ndarray, np.ndarray]:
    """Where the first camera stands and the point above the origin that it looks at."""
    low, high = {
        "street": ((7, 1.4, 1.2), (18, 2.4, 3.8)),
        "room": ((2.4, 1.1, 0.7), (4.5, 1.7, 1.3)),
        "table": ((0.9, 1.15, 0.8), (1.5, 1.5, 0.95)),
    }[layout]
    distance, height, aim = rng.uniform(low, high)
    azimuth = rng.uniform(-0.7, 0.7)
    return np.array([distance * np.sin(azimuth), -height, -distance * np.cos(azimuth)]), -aim * DOWN


def _walls(world: Builder, reach: np.ndarray, margin: float) -> list[tuple[np.ndarray, np.ndarray, float, np.ndarray]]:
    """Left end, direction, length and inward normal of the left, far, right and near walls round all cameras."""
    left, near = np.minimum(world.eyes.min(0)[::2] - margin, -reach[:2])
    right, far = np.maximum(world.eyes[:, 0].max() + margin, reach[2]), reach[3]
    return [
        (left * X + near * Z, Z, far - near, X),
        (left * X + far * Z, X, right - left, -Z),
        (right * X + far * Z, -Z, far - near, -X),
        (right * X + near * Z, -X, right - left, Z),
    ]


def _building(world: Builder, at: np.ndarray, along: np.ndarray, inward: np.ndarray, bays: int, bay: float) -> None:
    """A block whose windows lie recessed between ledges and pilasters. `at` is the middle of its front."""
    rng, yaw, width = world.rng, np.arctan2(along[2], along[0]), bays * bay
    floors, tint = rng.integers(2, 7), rng.uniform(0.75, 1.15) * np.exp(rng.normal(0, 0.05, 3))
    front = Paint(int(rng.choice(FACADES)), BAYS * bay, tint, (rng.integers(BAYS) / BAYS, 0))
    trim = world.paint(at, 0.6, tint)
    world.box(at - 4 * inward, (width, floors * bay, 8), yaw, front if rng.random() < 0.8 else world.paint(at))
    for floor in range(floors, 0, -int(rng.integers(1, 4))):
        world.box(at - (floor * bay - 0.1) * DOWN, (width + 0.3, 0.25, rng.uniform(0.6, 1.2)), yaw, trim)
    if rng.random() < 0.4:
        for offset in np.arange(0, bays + 1, rng.integers(1, 3)) * bay - width / 2:
            world.box(at + offset * along, (0.4, floors * bay, 0.5), yaw, trim)
    for _ in range(rng.integers(3)):  # shop fronts and balconies
        floor = int(rng.integers(floors) * rng.integers(2))
        spot = at + (rng.integers(bays) + 0.5 - bays / 2) * bay * along - floor * bay * DOWN
        size = rng.uniform([0.7, 0.9, 0.6], [0.95, 1.1, 1.8]) * [bay, 1 if floor else 0.8 * bay, 1]
        world.box(spot, size, yaw, world.paint(at, 0))


def build_street(world: Builder) -> None:
    rng, distance = world.rng, np.hypot(*world.eyes[0, ::2])
    world.faces.append(Face(400 * (Z - X), 800 * X, -800 * Z, _ground(world)))
    walls = _walls(world, rng.uniform([5, 5, 5, 7], [14, 6, 14, 45]), 4)
    gaps = rng.choice([0.05, 0.2, 0.5])
    for start, along, length, inward in walls[:3]:
        done = 0.0
        while done < length:
            bays, bay = int(rng.integers(3, 7)), rng.uniform(2.4, 3.2)
            at = start + (done + bays * bay / 2) * along - rng.uniform(0, 2.5) * inward
            if rng.random() > gaps:
                _building(world, at, along, inward, bays, bay)
            else:
                world.cutout(at - 3 * inward, rng.uniform(6, 12), leafy=True)
                _building(world, at - rng.uniform(15, 50) * inward, along, inward, bays + 2, bay)
            done += bays * bay
        world.box(
            start + length / 2 * along,
            (length, rng.uniform(0.05, 0.2), 5),
            np.arctan2(along[2], along[0]),
            _ground(world),
        )
    if rng.random() < 0.7:
        world.thing(np.zeros(3), distance * rng.uniform(0.1, 0.27), distance * rng.uniform(0.25, 0.55))
    for _ in range(rng.integers(8, 20)):
        at, choice = rng.uniform(walls[0][0], walls[2][0]), rng.random()
        if not world.is_clear(at, 2.2):
            continue
        if choice < 0.25:
            world.cutout(at, rng.uniform(3, 7), leafy=True)
        elif choice < 0.55:
            height = rng.uniform(2.2, 5)
            world.column(at, rng.uniform(0.03, 0.1), height, world.paint(at, 0.8, (0.5, 0.5, 0.5)), sides=5)
            world.box(at - height * DOWN, rng.uniform(0.15, [0.9, 0.8, 0.2]), rng.normal(), world.paint(at))
        elif choice < 0.7:
            world.car(at, rng.normal(0, 0.1))
        else:
            world.thing(at, rng.uniform(0.3, 1), rng.uniform(0.6, 2.5))


def _ground(world: Builder) -> Paint:
    paint = world.paint(np.zeros(3), 0.25, (0.8, 0.8, 0.8))
    return Paint(paint.material, min(paint.span, world.rng.uniform(2, 5)), paint.tint, paint.offset)


def build_room(world: Builder, table: bool) -> None:
    rng, height = world.rng, world.rng.uniform(2.6, 3.6)
    walls = _walls(world, rng.uniform([1.6, 1, 1.6, 1.5], [3.5, 2, 3.5, 5]), 1.5)
    corner, across, deep = walls[0][0], walls[1][2] * X, walls[0][2] * Z
    world.faces.append(Face(corner + deep, across, -deep, _ground(world)))
    world.faces.append(Face(corner - height * DOWN, across, deep, Paint(PLAIN, 3, (1.2, 1.2, 1.15))))
    for start, along, length, inward in walls:
        yaw, middle = np.arctan2(along[2], along[0]), start + length / 2 * along
        world.faces.append(Face(start - height * DOWN, length * along, height * DOWN, world.paint(middle, 0.6)))
        world.box(middle, (length, 0.1, 0.04), yaw, world.paint(middle, 1))
        for offset in np.arange(0.7, length - 0.5, 1.2):
            at, choice = start + offset * along, rng.random()
            width, tall, depth = rng.uniform([0.5, 0.4, 0.3], [1.15, 1.1, 0.6])
            if choice < 0.55:  # a framed picture
                hook = at - rng.uniform(0.9, 1.5) * DOWN
                world.box(hook, (width, tall, 0.06), yaw, world.paint(at, 1, (0.6, 0.5, 0.4)))
                world.box(hook - 0.04 * DOWN, (width - 0.08, tall - 0.08, 0.08), yaw, world.paint(at, 0))
            if choice > 0.4:  # a cupboard, low ones with something on top
                at, tall = at + depth / 2 * inward, tall * (2 if choice > 0.75 else 1)
                world.box(at, (width, tall, depth), yaw, world.paint(at, 0.3))
                if 0.55 < choice < 0.75:
                    world.thing(at - tall * DOWN, depth / 2, rng.uniform(0.2, 0.6))
    if table:
        world.table(np.zeros(3), rng.uniform(1.0, 1.3), TABLE_HEIGHT)
        world.thing(-TABLE_HEIGHT * DOWN, rng.uniform(0.12, 0.24), rng.uniform(0.25, 0.5))
        for at in rng.uniform(-0.42, 0.42, (7, 3)) * [1, 0, 1] - TABLE_HEIGHT * DOWN:
            if world.is_clear(at, 0.1):
                world.thing(at, rng.uniform(0.04, 0.1), rng.uniform(0.04, 0.25))
    elif rng.random() < 0.8:
        world.thing(np.zeros(3), rng.uniform(0.3, 0.55), rng.uniform(0.8, 1.7))
    for _ in range(rng.integers(4, 11)):
        at, choice = corner + rng.uniform(0.1, 0.9) * across + rng.uniform(0.2, 0.9) * deep, rng.random()
        if not world.is_clear(at, 0.7) or np.linalg.norm(at) < 1:
            continue
        if choice < 0.15:
            world.column(at, rng.choice([0.02, 0.18]), height, world.paint(at, 0.5))
        elif choice < 0.4:
            world.table(at, rng.uniform(0.45, 1), rng.uniform(0.45, 0.8))
        else:
            world.thing(at, rng.uniform(0.2, 0.5), rng.uniform(0.4, 1.6))


def add_transients(world: Builder, eye: np.ndarray, layout: str) -> None:
    """Stand up to three passers-by, cars or loose objects between `eye` and the subject."""
    rng, ahead = world.rng, -eye * [1, 0, 1]
    for _ in range(rng.choice(4, p=[0.25, 0.4, 0.25, 0.1])):
        at = -ahead * rng.uniform(0.1, 0.45) + np.cross(DOWN, ahead) * rng.uniform(-0.35, 0.35)
        if layout == "table":
            world.thing(at.clip(-0.42, 0.42) - TABLE_HEIGHT * DOWN, rng.uniform(0.03, 0.07), rng.uniform(0.1, 0.25))
        elif layout == "street" and rng.random() < 0.3 and world.is_clear(at, 2.2):
            world.car(at, rng.uniform(0, np.pi))
        else:
            world.cutout(at, rng.uniform(1.4, 1.85), leafy=False)
