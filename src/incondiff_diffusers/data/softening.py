"""Examples for the detailer: a photo whose hole holds a softer picture of the same place."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..base.fields import blur, pixel_grid, reduced, resize, sample, weighted
from ..geometry.exemplars import Exemplars, band_strengths, softness
from . import augment
from .masks import blobs

_SURROUNDINGS = 64
"""The pixels on each side of a crop, from which its patches come."""
_SHARP_ODDS = 0.12
"""The odds that the view is about as sharp as the photo, and needs no help."""
_LARGEST_REDUCTION = 4.5


class DetailBatch(NamedTuple):
    """As `InConDiffDetailModel` reads them, with the `truth` and the `hole` (B, 1, H, W) that the view filled."""

    picture: torch.Tensor
    mosaics: torch.Tensor
    softness: torch.Tensor
    truth: torch.Tensor
    hole: torch.Tensor
    shift: torch.Tensor
    """Where the loss cuts the pictures, from 0 to 7. A fixed alignment with LPIPS would teach a grid."""


class DetailBatches(torch.utils.data.Dataset):
    """An endless data set of batches. Each is a function of the seed and its index alone."""

    def __init__(self, photos: Sequence[np.ndarray], size: int, batch_size: int, seed: int) -> None:
        self.photos = photos
        self.size = size
        self.batch_size = batch_size
        self.seed = seed

    def __getitem__(self, index: int) -> DetailBatch:
        rng = np.random.default_rng([self.seed, index])
        examples = [self._example(rng) for _ in range(self.batch_size)]
        stacked = [torch.from_numpy(np.stack(parts)) for parts in zip(*examples, strict=True)]
        return DetailBatch._make([*stacked, torch.tensor(index % 8)])

    def _example(self, rng: np.random.Generator) -> list[np.ndarray]:
        side = self.size + 2 * _SURROUNDINGS
        truth = _photo(rng, self.photos[int(rng.integers(len(self.photos)))], side)
        view = _soft_view(rng, truth)
        box = (slice(_SURROUNDINGS, _SURROUNDINGS + self.size),) * 2
        hole = np.zeros((side, side), bool)
        hole[box] = ~blobs(rng, (self.size, self.size), 1, 0.4)
        hole |= blobs(rng, (side, side), 2, 0.3)
        picture = np.where(hole[..., None], view, truth.astype(np.float32))
        mosaics, _ = Exemplars(picture, ~hole).mosaics(box)
        lack = softness(*(band_strengths(own).mean((0, 1)) for own in (truth, view))) * np.exp(rng.normal(0, 0.2))
        filled = hole[box][None].astype(np.float32)
        signals = [np.moveaxis(own / np.float32(127.5), -1, -3) for own in (picture[box], mosaics, truth[box])]
        return [signals[0] - 1, signals[1], np.float32(lack) * filled, signals[2] - 1, filled]


def _photo(rng: np.random.Generator, rgb: np.ndarray, side: int) -> np.ndarray:
    """A square of a photo, as sharp as a reduced one or as soft as a large one at 100%."""
    photo = augment.crop(rng, rgb, (side, side), np.inf if rng.random() < 0.8 else rng.uniform(1, 2))
    if rng.random() < 0.4:
        photo = augment.close_up(rng, photo)
    photo = photo[:, ::-1] if rng.random() < 0.5 else photo
    photo = photo.swapaxes(0, 1) if rng.random() < 0.3 else photo
    return cv2.LUT(np.ascontiguousarray(photo), augment.tone_curve(rng, 1.5))


def _soft_view(rng: np.random.Generator, photo: np.ndarray) -> np.ndarray:
    """The photo as a fill shows it that was copied from a smaller, shaken or flatter view, in float32."""
    shape = photo.shape[:2]
    is_sharp = rng.random() < _SHARP_ODDS
    factor = 1 if is_sharp else np.exp(rng.uniform(np.log(1.4), np.log(_LARGEST_REDUCTION)))
    small = photo
    if not is_sharp and rng.random() < 0.45:
        small = _streaked(rng, photo)
        factor **= rng.uniform(0.3, 1)
    if not is_sharp and rng.random() < 0.4:
        small = blur(small, rng.uniform(0.3, 1.2))
    small = resize(small, reduced(shape, factor))
    if not is_sharp:
        small = augment.camera_flaws(rng, small, (50, 96))
    view = cv2.resize(small, shape[::-1], interpolation=cv2.INTER_LANCZOS4).astype(np.float32)
    # No alignment is exact, and sharpening an edge that is out of place adds to its error.
    errors = rng.normal(0, 1.8 * rng.random() ** 2, (2, *reduced(shape, 48), 2)).astype(np.float32)
    first, second = (sample(view, pixel_grid(shape) + resize(own, shape), cv2.INTER_CUBIC) for own in errors)
    view = first + rng.uniform(0, 0.4) * (second - first)
    # The denoiser sharpens a view where it trusts it, and dulls it elsewhere.
    gains = resize(rng.normal(rng.uniform(-0.2, 0.3), 0.2, reduced(shape, 40)).astype(np.float32), shape)
    return (view + weighted(view - blur(view, rng.uniform(1, 3)), gains)).clip(0, 255).round()


def _streaked(rng: np.random.Generator, photo: np.ndarray) -> np.ndarray:
    """Blur a photo in one direction, as a shaken camera does, or a view that saw the ground at a flatter angle."""
    y, x = np.indices((15, 15)) - 7
    turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    kernel = np.exp(-((turned.real / rng.uniform(0.8, 3.5)) ** 2 + (turned.imag / 0.5) ** 2) / 2)
    return cv2.filter2D(photo, -1, kernel / kernel.sum())
