"""Measure the grain of a photo, and draw more of it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..base.fields import blur

_BLOCK, _MARGIN, _BLOCKS = 12, 5, 1200
"""The side of a block of grain, the margin that its blur needs, and how many blocks are sampled."""
_BLUR = 1.8
"""The blur, in pixels, that takes grain out."""
_PLAIN_QUANTILES = 0.05, 0.25
"""Between these quantiles of their energy, blocks are taken to show nothing but grain."""
_FLOOR_SHARES = 0.05, 0.1
"""The shares of blocks at the least energy from which it starts to count as grain, and counts in full."""
BRIGHTNESS_LEVELS = np.array([32, 96, 160, 224], np.float32)
"""The brightnesses at which grain is measured."""
UNCLIPPED = 2, 10, 242, 250
"""A burnt-out sky or a black shadow has no grain, and tells nothing of it."""
_MAX_ENERGY_RATIO = 2.0
"""At no brightness has grain this many times its usual energy. Whatever seems to is texture."""
_TEXTURE_ENERGY, _TEXTURE_KURTOSIS = 16, 4.5
"""Above both limits, the plainest blocks are the texture of a photo that has no plain part. Noise has a kurtosis of 3.

Lower values leave fills in noisy photos too smooth, and higher ones stamp scraps of edges over them.
"""


class Grain(NamedTuple):
    """Real grain, cut from the plainest parts of a picture."""

    blocks: np.ndarray
    """(N, _BLOCK, _BLOCK, 3), of unit energy."""
    energies: np.ndarray
    """The grain's energy at each of the `BRIGHTNESS_LEVELS`."""

    @classmethod
    def of(
        cls, rgb: np.ndarray, known: np.ndarray | None = None, develop: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Self | None:
        """Measure a picture's grain. Return None if too little of it is `known` and free of patterns and texture.

        A picture that is not 8-bit RGB needs a function to `develop` its pixels to that scale.
        """
        side, rng = _BLOCK + 2 * _MARGIN, np.random.default_rng(0)
        if min(rgb.shape[:2]) < side:
            return None
        y, x = rng.integers(np.subtract(rgb.shape[:2], side - 1), size=(2 * _BLOCKS, 2)).T
        if known is not None:
            clear = np.lib.stride_tricks.sliding_window_view(known, (side, side))[y, x].all((1, 2))
            y, x = y[clear], x[clear]
        if len(y) < 20:
            return None
        squares = np.lib.stride_tricks.sliding_window_view(rgb, (side, side, rgb.shape[2]))
        blocks = develop(squares[y[:_BLOCKS], x[:_BLOCKS], 0])
        inner = np.s_[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        fine = fine_band(blocks.reshape(-1, side, 3)).reshape(blocks.shape)[inner]
        energy, level = np.square(fine).mean((1, 2, 3)) + 1e-3, blocks[inner].mean((1, 2, 3))
        spectrum = np.sort(np.abs(np.fft.rfft2(fine.mean(3))).reshape(len(fine), -1) ** 2)
        is_pattern = (spectrum[:, -4:].sum(1) > 0.6 * spectrum.sum(1)) & (energy > 4)
        usable = (level > UNCLIPPED[1]) & (level < UNCLIPPED[2])
        if usable.sum() < 20:
            return None

        def plain(among: np.ndarray) -> np.ndarray:
            low, high = np.quantile(energy[among], _PLAIN_QUANTILES)
            return among & (energy >= low) & (energy <= min(high, 1.5 * low))

        plainest = plain(usable)
        if not plainest.any() or is_pattern[plainest].mean() > 0.3:
            return None
        usual = energy[plainest].mean()
        bands = (usable & (np.abs(level - middle) <= 48) for middle in BRIGHTNESS_LEVELS)
        energies = [np.quantile(energy[band], 0.15) if band.sum() >= 20 else usual for band in bands]
        unit = fine[plainest] / np.sqrt(energy[plainest])[:, None, None, None]
        # Grain sets a floor on which many blocks lie, or is coloured. Otherwise these are merely the faintest texture.
        is_coloured = np.square(unit - unit.mean(3, keepdims=True)).mean() > 0.15
        share = 1 if is_coloured else np.interp(plainest.sum() / usable.sum(), _FLOOR_SHARES, (0.2, 1))
        grain = cls(
            unit, (share * np.where(np.less(energies, _MAX_ENERGY_RATIO * usual), energies, usual)).astype(np.float32)
        )
        return None if grain.energies.max() > _TEXTURE_ENERGY and (unit**4).mean() > _TEXTURE_KURTOSIS else grain

    def drawn(self, shape: tuple[int, ...]) -> np.ndarray:
        """Tile the blocks at random into grain (H, W, 3) of unit energy."""
        rng, (rows, columns) = np.random.default_rng(0), (-(-side // _BLOCK) for side in shape[:2])
        flipped = np.concatenate(
            [self.blocks, self.blocks[:, ::-1], self.blocks[:, :, ::-1], self.blocks[:, ::-1, ::-1]]
        )
        tiles = np.concatenate([flipped, -flipped])[rng.integers(8 * len(self.blocks), size=(rows, columns))]
        return tiles.swapaxes(1, 2).reshape(rows * _BLOCK, -1, 3)[: shape[0], : shape[1]]


def fine_band(rgb: np.ndarray) -> np.ndarray:
    """Return the band of a picture in which its grain lies."""
    values = rgb.astype(np.float32)
    return values - blur(values, _BLUR)
