"""The ways in which two photos of one place differ."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..base.fields import blur, grey, pixel_grid, project, reduced, resize, sample, weighted
from .masks import blobs, scatter


def crop(rng: np.random.Generator, rgb: np.ndarray, shape: tuple[int, int], zoom: float = 1.0) -> np.ndarray:
    """A random part of the photo at `shape`: the largest that fits, divided by `zoom`."""
    scale = min(rgb.shape[0] / shape[0], rgb.shape[1] / shape[1])
    scale = max(scale / zoom, min(scale, 1.0))
    height, width = (max(1, int(side * scale)) for side in shape)
    top, left = rng.integers(0, rgb.shape[0] - height + 1), rng.integers(0, rgb.shape[1] - width + 1)
    part = rgb[top : top + height, left : left + width]
    return resize(part, shape) if scale >= 1 else cv2.resize(part, shape[::-1], interpolation=cv2.INTER_LANCZOS4)


def tone_curve(rng: np.random.Generator, strength: float) -> np.ndarray:
    """A lookup table for another exposure, contrast and white balance."""
    gain = np.exp(strength * (rng.normal(0, 0.15) + rng.normal(0, 0.05, 3)))
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(strength * rng.normal(0, 0.18))
    return (255 * gain * levels).clip(0, 255).round().astype(np.uint8)[None]


def another_day(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Relight a photo, with shadows elsewhere and surfaces that changed colour."""
    shade = np.exp(
        rng.uniform(0.1, 0.5) * np.tanh(rng.uniform(1, 6) * _smooth_noise(rng, rgb.shape, rng.uniform(20, 120)))
    )
    lit = weighted(rgb.astype(np.float32), shade)
    # A colour's new brightness depends on the colour, as when sky, stone and leaves change apart.
    tones = blur(grey(rgb).astype(np.float32), 3) / 255 + blur(rgb[..., 2].astype(np.float32) - rgb[..., 0], 3) / 128
    lit += rng.uniform(0, 35) * np.sin(tones[..., None] * rng.uniform(2, 6) + rng.uniform(0, 7) + rng.normal(0, 0.4, 3))
    return cv2.LUT(lit.clip(0, 255).astype(np.uint8), tone_curve(rng, 2))


def camera_flaws(rng: np.random.Generator, rgb: np.ndarray, qualities: tuple[int, int] = (75, 98)) -> np.ndarray:
    """Soften or sharpen a picture, and add noise and JPEG artefacts."""
    values = rgb.astype(np.float32)
    values += rng.uniform(-0.5, 0.7) * (values - blur(values, 1))
    values += rng.uniform(0, 2.5) * rng.standard_normal((*rgb.shape[:2], 1), np.float32)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*qualities))]
    return np.asarray(
        cv2.imdecode(cv2.imencode(".jpg", values.clip(0, 255).astype(np.uint8), quality)[1], cv2.IMREAD_COLOR)
    )


def passer_by(
    rng: np.random.Generator, rgb: np.ndarray, texture: np.ndarray, cutouts: Sequence[np.ndarray]
) -> np.ndarray:
    """Put a few of the RGBA `cutouts` in front, at times filled with the `texture`, or else blobs of that texture."""
    shape = rgb.shape[0], rgb.shape[1]
    colours, count = crop(rng, texture, shape, 2), int(rng.integers(1, 4))
    if cutouts and rng.random() < 0.8:
        figures = scatter(rng, shape, cutouts, count + 1)
        colours, cover = figures[..., :3] if rng.random() < 0.6 else colours, figures[..., 3] > 127
    else:
        cover = blobs(rng, shape, count, rng.uniform(0.1, 0.35))
    share = blur(cover.astype(np.float32), 0.7)
    return cv2.blendLinear(colours, rgb, share, 1 - share)


def close_up(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Imitate a large photo at 100%, which is softer than a reduced one and shows the camera's grain."""
    part = crop(rng, rgb, reduced(rgb.shape, rng.uniform(1.1, 2)), np.inf)
    return camera_flaws(rng, cv2.resize(part, rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC))


def repeated(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Repeat a small part of the photo as stripes or as a lattice, at an angle."""
    tile = crop(rng, rgb, (int(rng.choice([1, int(rng.integers(3, 40))])), int(rng.integers(3, 40))), rng.uniform(2, 8))
    turn = cv2.getRotationMatrix2D((0, 0), rng.choice([0, 90, rng.uniform(0, 180)]), rng.uniform(1, 1.5))
    return camera_flaws(rng, cv2.warpAffine(tile, turn, rgb.shape[1::-1], borderMode=cv2.BORDER_WRAP))


def step_aside(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Show the photo from another spot, as if it were painted on a relief whose steps follow its own edges."""
    shape, side = rgb.shape[:2], min(rgb.shape[:2])
    small = resize(rgb, reduced(shape, 4))
    regions = np.tanh(
        cv2.medianBlur(small, 9).astype(np.float32) @ rng.normal(0, 0.02, 3).astype(np.float32) - rng.normal()
    )
    relief = _smooth_noise(rng, shape, side / rng.uniform(2, 6)) + resize(blur(regions, 1), shape)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * shape[::-1]
    moved = corners + side * (rng.normal(0, 0.05, (4, 2)) + rng.normal(0, 0.06, 2))
    relief *= rng.random() ** 2  # Windows of a large photo are often nearly flat.
    source = pixel_grid(shape) + relief[..., None] * (side * rng.normal(0, [0.012, 0.005])).astype(np.float32)
    turned = project(source, cv2.getPerspectiveTransform(corners.astype(np.float32), moved.astype(np.float32)))
    return sample(rgb, turned, cv2.INTER_CUBIC)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], wavelength: float) -> np.ndarray:
    rows, columns = reduced(shape, wavelength)
    noise = rng.standard_normal((rows + 1, columns + 1), np.float32)
    return cv2.resize(noise, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
