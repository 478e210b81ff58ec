"""Examples into batches: each once and in order, or drawn again and again from a pool."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from ..model.conditions import LAYER_CHANNELS, Conditions, Layers, build_conditions, to_signal
from ..model.maps import blur
from .examples import MOST_VIEWS, Example, Examples

logger = logging.getLogger(__name__)

_PICTURE_CHANNELS = 7


class Batch(NamedTuple):
    planes: torch.Tensor
    """As in `Example`; layers that an item lacks are zero, and so have no trust."""
    reference: torch.Tensor
    has_reference: torch.Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(part.to(device, non_blocking=True) for part in self))

    def unpack(self, patch_size: int) -> tuple[torch.Tensor, Conditions]:
        """The truth in [-1, 1], and what the denoiser may see."""
        truth, image, hole, layers = _split(self.planes)
        guide = layers if layers.shape[1] else None
        return to_signal(truth), build_conditions(image, hole, [self.reference], guide, patch_size, self.has_reference)


def _split(planes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The truth, the image, the hole, and the layers (B, K, C, H, W), of which there may be none."""
    *pictures, layers = planes.tensor_split([3, 6, _PICTURE_CHANNELS], 1)
    return *pictures, layers.unflatten(1, (layers.shape[1] // LAYER_CHANNELS, LAYER_CHANNELS))


def collate(examples: Sequence[Example], channels: int = 0) -> Batch:
    first = examples[0].planes
    planes = first.new_zeros(len(examples), max(channels, *(len(e.planes) for e in examples)), *first.shape[1:])
    for item, example in zip(planes, examples, strict=True):
        item[: len(example.planes)] = example.planes
    has_reference = torch.tensor([float(example.has_reference) for example in examples])
    return Batch(planes, torch.stack([example.reference for example in examples]), has_reference)


def fresh_batches(examples: Examples, indices: range, batch_size: int, workers: int) -> Iterator[Batch]:
    return iter(
        DataLoader(
            examples, batch_size, sampler=indices, num_workers=workers, collate_fn=collate, worker_init_fn=start_worker
        )
    )


def replayed_batches(
    examples: Examples, indices: range, batch_size: int, workers: int, pool_size: int, size: int, device: torch.device
) -> Iterator[Batch]:
    """Crops of `size` from the newest `pool_size` examples, since aligning one is slow. Timing sets the order."""
    loader = iter(
        DataLoader(examples, None, sampler=indices, num_workers=workers, worker_init_fn=start_worker, in_order=False)
    )
    pool: deque[tuple[Example, np.ndarray]] = deque(maxlen=pool_size)
    failures: list[Exception] = []
    ready, finished = threading.Event(), threading.Event()

    def refill() -> None:
        try:
            for count, (planes, reference, has_reference) in enumerate(loader, 1):
                if count % 1000 == 0:
                    logger.info("%d examples made", count)
                corners = crop_corners(np.random.default_rng(count), _split(planes[None])[2][0, 0].numpy(), size)
                pool.append((Example(planes.to(device), reference.to(device), has_reference), corners))
                if len(pool) >= min(batch_size, pool_size):
                    ready.set()
                if finished.is_set():
                    break
        except Exception as error:
            failures.append(error)
        ready.set()

    thread = threading.Thread(target=refill, daemon=True)
    thread.start()
    rng = np.random.default_rng([examples.seed, indices.start])
    # On a GPU always the most layers, so that the model is compiled once.
    channels = _PICTURE_CHANNELS + (examples.guided and device.type != "cpu") * LAYER_CHANNELS * (1 + 2 * MOST_VIEWS)
    try:
        while ready.wait() and not failures:
            crops = []
            for index in rng.integers(len(pool), size=batch_size):
                example, corners = pool[index]
                y, x = corners[rng.integers(len(corners))]
                crops.append(example._replace(planes=example.planes[:, y : y + size, x : x + size]))
            yield _varied(rng, collate(crops, channels))
        raise failures[0]
    finally:
        finished.set()
        thread.join()


def crop_corners(rng: np.random.Generator, hole: np.ndarray, size: int) -> np.ndarray:
    """Corners (y, x) for crops, which favour those that hold much of the hole."""
    y, x = rng.integers(len(hole) - size + 1, size=(2, 256))
    total = cv2.integral(hole)
    odds = (
        np.minimum(total[y + size, x + size] - total[y, x + size] - total[y + size, x] + total[y, x], size**2 / 2) + 1
    )
    return rng.choice(np.c_[y, x], 256, p=odds / odds.sum())


def _varied(rng: np.random.Generator, batch: Batch) -> Batch:
    planes, reference, has_reference = batch
    if rng.random() < 0.5:
        planes, reference = planes.flip(-1), reference.flip(-1)
    if rng.random() < 0.25:
        planes, reference = planes.rot90(turns := int(rng.integers(1, 4)), (2, 3)), reference.rot90(turns, (2, 3))
    truth, image, _, layers = _split(planes)
    colours = Layers.of(layers).colours
    if rng.random() < 0.25:  # Red and blue swapped.
        for picture in (truth, image, colours, reference):
            picture.copy_(picture.flip(-3))
    if colours.numel() and rng.random() < 0.5:  # Views from a sharper or a softer lens.
        colours.copy_(torch.lerp(blur(colours.float()), colours.float(), rng.uniform(0.6, 2.2)).round().clamp(0, 255))
    return Batch(planes.contiguous(), reference.contiguous(), has_reference)


def start_worker(worker: int) -> None:
    cv2.setNumThreads(0)
    if hasattr(os, "nice"):  # The process that feeds the GPU comes first.
        os.nice(10)
