"""Give a fill the grain of its photo. Resampling and blending lose some, and a view may have more or less."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..base.fields import blur, channel_mean, erode, local_mean, weighted

_BLOCK, _MARGIN, _BLOCKS = 12, 5, 1200
_FINE = 1.8
"""The blur, in pixels, that takes grain out."""
_PLAIN = 0.05, 0.25
"""Between these quantiles of their energy, blocks are taken to show nothing but grain."""
_ON_THE_FLOOR = 0.05, 0.1
"""The shares of blocks at the least energy from which it starts to count as grain, and counts in full."""
_LEVELS = np.array([32, 96, 160, 224], np.float32)
"""The brightnesses at which grain is measured."""
_UNCLIPPED = 2, 10, 242, 250
"""A burnt-out sky or a black shadow has no grain, and tells nothing of it."""
_LEAST, _MOST = 0.92**2, 1.1**2
"""The energy that a fill's grain is left with, over the photo's."""
_SPREAD = 2.0
"""At no brightness is grain this much stronger, in energy, than at its weakest. What seems so is texture."""


class Grain(NamedTuple):
    """Real grain, cut from the plainest parts of a picture."""

    blocks: np.ndarray
    """(N, _BLOCK, _BLOCK, 3), of unit energy."""
    energies: np.ndarray
    """At each of the `_LEVELS`."""

    @classmethod
    def of(cls, rgb: np.ndarray, known: np.ndarray | None = None) -> Self | None:
        """None if too little of the picture is `known` and free of patterns."""
        side, rng = _BLOCK + 2 * _MARGIN, np.random.default_rng(0)
        if min(rgb.shape[:2]) < side:
            return None
        y, x = rng.integers(np.subtract(rgb.shape[:2], side - 1), size=(2 * _BLOCKS, 2)).T
        if known is not None:
            clear = np.lib.stride_tricks.sliding_window_view(known, (side, side))[y, x].all((1, 2))
            y, x = y[clear], x[clear]
        if len(y) < 20:
            return None
        blocks = np.lib.stride_tricks.sliding_window_view(rgb, (side, side, 3))[y[:_BLOCKS], x[:_BLOCKS], 0]
        inner = np.s_[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        fine = _fine(blocks.reshape(-1, side, 3)).reshape(blocks.shape)[inner]
        energy, level = np.square(fine).mean((1, 2, 3)) + 1e-3, blocks[inner].mean((1, 2, 3))
        spectrum = np.sort(np.abs(np.fft.rfft2(fine.mean(3))).reshape(len(fine), -1) ** 2)
        is_pattern = (spectrum[:, -4:].sum(1) > 0.6 * spectrum.sum(1)) & (energy > 4)
        usable = (level > _UNCLIPPED[1]) & (level < _UNCLIPPED[2])
        if usable.sum() < 20:
            return None

        def plain(among: np.ndarray) -> np.ndarray:
            low, high = np.quantile(energy[among], _PLAIN)
            return among & (energy >= low) & (energy <= min(high, 1.5 * low))

        plainest = plain(usable)
        if not plainest.any() or is_pattern[plainest].mean() > 0.3:
            return None
        usual = energy[plainest].mean()
        bands = (usable & (np.abs(level - middle) <= 48) for middle in _LEVELS)
        energies = [np.quantile(energy[band], 0.15) if band.sum() >= 20 else usual for band in bands]
        unit = fine[plainest] / np.sqrt(energy[plainest])[:, None, None, None]
        # Grain sets a floor on which many blocks lie, or is coloured. Otherwise these are merely the faintest texture.
        is_coloured = np.square(unit - unit.mean(3, keepdims=True)).mean() > 0.15
        share = 1 if is_coloured else np.interp(plainest.sum() / usable.sum(), _ON_THE_FLOOR, (0.2, 1))
        return cls(unit, (share * np.where(np.less(energies, _SPREAD * usual), energies, usual)).astype(np.float32))

    def drawn(self, shape: tuple[int, ...]) -> np.ndarray:
        """(H, W, 3) of unit energy."""
        rng, (rows, columns) = np.random.default_rng(0), (-(-side // _BLOCK) for side in shape[:2])
        flipped = np.concatenate(
            [self.blocks, self.blocks[:, ::-1], self.blocks[:, :, ::-1], self.blocks[:, ::-1, ::-1]]
        )
        tiles = np.concatenate([flipped, -flipped])[rng.integers(8 * len(self.blocks), size=(rows, columns))]
        return tiles.swapaxes(1, 2).reshape(rows * _BLOCK, -1, 3)[: shape[0], : shape[1]]


def regrained(picture: np.ndarray, hole: np.ndarray, grain: Grain, of_views: Sequence[Grain]) -> np.ndarray:
    """The uint8 `picture`, whose `hole` was filled from views with those grains, with this `grain` in the hole."""
    values, fine = picture.astype(np.float32), _fine(picture)
    core = erode(hole, 1)
    energy = local_mean(channel_mean(fine * fine), core if core.any() else hole, 4) + 1e-3
    brightness = blur(channel_mean(values), 4)
    wanted = np.interp(brightness, _LEVELS, grain.energies).astype(np.float32)
    # The fill's own grain: what its plainer parts have, and no more than there is at each place.
    floor = np.quantile((energy / wanted)[hole][:: 1 + hole.size // 20_000], 0.3) * wanted
    own = np.minimum(energy, floor)
    lacking = np.maximum(_LEAST * wanted - own, 0)
    values += weighted(grain.drawn(hole.shape), np.sqrt(lacking) * np.interp(brightness, _UNCLIPPED, (0, 1, 1, 0)))
    if of_views:
        theirs = np.interp(brightness, _LEVELS, np.max([other.energies for other in of_views], 0))
        excess = np.maximum(np.minimum(own, 1.3 * theirs) - _MOST * wanted, 0) * (theirs > 1.5 * wanted)
        values -= weighted(fine, np.minimum(1.15 * (1 - np.sqrt(1 - excess / energy)), 1))
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def _fine(rgb: np.ndarray) -> np.ndarray:
    values = rgb.astype(np.float32)
    return values - blur(values, _FINE)
