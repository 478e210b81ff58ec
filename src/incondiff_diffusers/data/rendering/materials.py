"""Surface textures, cut-out silhouettes and the prefiltered atlas they are sampled from."""

from collections.abc import Sequence

import cv2
import numpy as np

TILE = 512  # side of a texture in the atlas
LEVELS = 8  # halvings kept along each axis, the original included
BAYS = 4  # windows along each side of a facade tile
PHOTOS = 7  # the atlas holds the photos, then the plain tile, then two facades
PLAIN, FACADES = PHOTOS, (PHOTOS + 1, PHOTOS + 2)


def noise(rng: np.random.Generator, size: int, cells: Sequence[int], decay: float = 0.6) -> np.ndarray:
    """Square fractal noise of about unit spread, with one octave per entry of `cells`."""
    total: np.ndarray = np.zeros((1, 1), np.float32)
    for octave, n in enumerate(cells):
        total = cv2.resize(total, (n, n), interpolation=cv2.INTER_CUBIC)
        total = total + decay**octave * rng.standard_normal((n, n), np.float32)
    return cv2.resize(total, (size, size), interpolation=cv2.INTER_CUBIC)


def procedural_textures(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Return `count` uint8 RGB textures full of corners and blobs at many scales."""
    textures = []
    for _ in range(count):
        base = rng.uniform(70, 185, 3)
        image = np.clip(base + 25 * noise(rng, TILE, (4, 16, 64))[..., None], 0, 255).astype(np.uint8)
        for radius in np.geomspace(60, 5, 400):
            corners = rng.uniform(0, TILE, 2) + rng.uniform(-radius, radius, (rng.integers(3, 6), 2))
            colour = np.clip(base + rng.uniform(-110, 110) + rng.normal(0, 22, 3), 0, 255)
            cv2.fillPoly(image, [corners.astype(np.int32)], colour.tolist(), cv2.LINE_AA)
        textures.append(image)
    return textures


def silhouette(rng: np.random.Generator, leafy: bool) -> np.ndarray:
    """A smooth field that is positive inside the shape: a ragged crown on a trunk, or a standing figure."""
    y, x = np.linspace(0, 1, 192)[:, None], np.linspace(-1, 1, 192)
    if leafy:
        crown = 1 - (x / 0.8) ** 2 - ((y - 0.4) / 0.33) ** 2 + 0.22 * noise(rng, 192, (6, 16, 48), 1.0)
        return np.maximum(crown - 0.2, np.minimum(0.03 + 0.03 * y - abs(x), y - 0.4)).astype(np.float32)
    widths = np.array([0, 0.28, 0.3, 0.16, 0.7, 0.8, 0.6, 0.45, 0.4]) * rng.uniform(0.8, 1.15, 9)
    outline = np.interp(y, [0, 0.03, 0.09, 0.14, 0.2, 0.45, 0.56, 0.8, 1], widths)
    sway = abs(x + 0.06 * noise(rng, 192, (5, 12)))
    return np.minimum(outline - sway, sway - (y - 0.6) * rng.uniform(0.1, 0.4)).astype(np.float32)


def _facade(rng: np.random.Generator, wall: np.ndarray, panes: np.ndarray) -> np.ndarray:
    """A wall with a grid of like-framed windows that each show something else."""
    keep, bay = rng.uniform(0.15, 0.8), TILE // BAYS
    colour = (1 - keep) * (rng.uniform(110, 220) + rng.normal(0, 8, 3) + [12, 0, -14])
    image: np.ndarray = cv2.transform(wall, np.c_[keep * np.eye(3), colour])
    left, top, bottom, bars = (int(n) for n in rng.integers([18, 14, 92, 1], [44, 32, 110, 4]))
    frame = [float(rng.choice([45, 200, 235]))] * 3
    for y in range(0, TILE, bay):
        for x in range(0, TILE, bay):
            x0, y0, x1, y1 = x + left, y + top, x + bay - left, y + bottom
            image[y0:y1, x0:x1] = cv2.convertScaleAbs(panes[y0:y1, x0:x1], alpha=rng.uniform(0.15, 0.6), beta=15)
            for column in np.linspace(x0, x1, bars + 1)[1:]:
                cv2.rectangle(image, (x0, y0), (int(column), y1), frame, 2)
            cv2.line(image, (x0, y0 + 22), (x1, y0 + 22), frame, 2)
            image[y0 : y0 + 6, x0:x1] //= 2
            image[y1 + 2 : y1 + 7, x0 - 4 : x1 + 4] //= 2
    return image


def _halvings(image: np.ndarray) -> np.ndarray:
    """The image with ever flatter copies below it, padded to twice its height."""
    levels = [image]
    for _ in range(LEVELS - 1):
        levels.append(cv2.addWeighted(levels[-1][::2], 0.5, levels[-1][1::2], 0.5, 0))
    return np.concatenate([*levels, levels[-1]])


def build_atlas(rng: np.random.Generator, textures: Sequence[np.ndarray]) -> np.ndarray:
    """Stack one rip-map per material: its tile halved separately along each axis, sharp at grazing angles."""
    tiles = []
    for index in np.resize(rng.choice(len(textures), min(PHOTOS, len(textures)), replace=False), PHOTOS):
        photo = textures[int(index)]
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3:
            raise ValueError(f"textures must be (H, W, 3) uint8, got {photo.shape} {photo.dtype}")
        top, left = (rng.integers(max(side - TILE, 0) + 1) for side in photo.shape[:2])
        photo = photo[top : top + TILE, left : left + TILE]
        tiles.append(cv2.copyMakeBorder(photo, 0, TILE - len(photo), 0, TILE - photo.shape[1], cv2.BORDER_REFLECT))
    plaster = cv2.convertScaleAbs(noise(rng, TILE, (4, 16, 64, 256), 0.9), alpha=rng.uniform(0.5, 4), beta=195)
    tiles += [cv2.merge([plaster] * 3), _facade(rng, tiles[0], tiles[1]), _facade(rng, tiles[2], tiles[3])]
    return np.concatenate([_halvings(cv2.transpose(_halvings(cv2.transpose(tile)))) for tile in tiles])
