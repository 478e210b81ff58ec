"""Camera placement round a subject at the origin. The ground is y = 0 and y points down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

Motion = Literal["sideways", "orbit", "forward", "rotation", "zoom", "roll"]
MOTIONS = {"sideways": 0.3, "orbit": 0.36, "forward": 0.19, "rotation": 0.05, "zoom": 0.05, "roll": 0.05}


@dataclass(frozen=True)
class Camera:
    size: tuple[int, int]  # height, width
    intrinsics: np.ndarray
    rotation: np.ndarray  # world to camera
    eye: np.ndarray


def _camera(size: tuple[int, int], focal: float, eye: np.ndarray, target: np.ndarray, turn: np.ndarray) -> Camera:
    """Look at `target`, then turn by (pitch, yaw, roll). `focal` is in units of the longer image side."""
    ahead = (target - eye) / np.linalg.norm(target - eye)
    right = np.array([ahead[2], 0, -ahead[0]]) / np.hypot(ahead[0], ahead[2])
    rotation = Rotation.from_euler("xyz", turn).as_matrix() @ np.stack([right, np.cross(ahead, right), ahead])
    focal *= max(size)
    return Camera(
        size, np.array([[focal, 0, (size[1] - 1) / 2], [0, focal, (size[0] - 1) / 2], [0, 0, 1]]), rotation, eye
    )


def place_cameras(
    rng: np.random.Generator,
    sizes: Sequence[tuple[int, int]],
    eye: np.ndarray,
    target: np.ndarray,
    motion: Motion | None,
    baseline: float | None,
) -> list[Camera]:
    """The first camera stands at `eye`; each other one draws whichever of `motion` and `baseline` is None."""
    focal, distance = rng.uniform(0.7, 1.25), np.hypot(eye[0], eye[2])
    ahead = -eye * [1, 0, 1] / distance
    right = np.array([ahead[2], 0, -ahead[0]])
    cameras = [_camera(sizes[0], focal, eye, target, rng.normal(0, 0.015, 3))]
    for size in sizes[1:]:
        move = motion or rng.choice(list(MOTIONS), p=list(MOTIONS.values()))
        amount = 0.08 + 0.92 * (rng.random() if baseline is None else baseline)
        signed = amount * rng.choice([-1, 1])
        step, aim, zoom, turn = np.zeros(3), target, 1.0, rng.normal(0, 0.02, 3)
        if move == "sideways":
            step = 0.45 * distance * signed * right
            aim = target + 0.3 * step
        elif move == "orbit":
            step = Rotation.from_rotvec([0, np.radians(35) * signed, 0]).apply(eye) - eye
        elif move == "forward":
            step = 0.35 * distance * amount * ahead
            aim = target + 0.5 * step
        elif move == "rotation":
            turn += np.array([rng.uniform(-0.08, 0.08), 0.3, 0]) * signed / focal
        elif move == "zoom":
            zoom = 1.9**signed
        else:
            turn[2] += np.radians(45) * signed
        if move != "rotation":
            step += rng.uniform(-1, 1, 3) * min(distance, 5) * (0.005 + 0.12 * np.linalg.norm(step) / distance)
            zoom *= np.exp(rng.normal(0, 0.05 * amount))
        cameras.append(_camera(size, focal * zoom, eye + step, aim, turn))
    return cameras
