"""The comparison of aligned pictures, cell by cell: which show the same, and how far each can be believed."""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import Box, blur, channel_mean, dilate, local_mean, reduced, resize, spread, touched
from ..geometry import AlignedView
from ..images import bounds

_BLACK = 20
"""Added to colours before their log is taken, so that noise in the dark does not count as a change."""
_NOISE = 0.07
"""The difference of log colour that half counts between well-aligned pictures. Less finds fainter things, and noise."""
_PER_MISFIT = 2.5
"""What is added to `_NOISE` for each unit by which a view's texture misses the photo's nearby."""
_OTHER_THING = 0.2
"""The difference of log colour from which a picture plainly shows another thing."""
_LIGHT_SCALE = 25
"""Differences that are smooth over this many cells are another light."""
_WIDEST_SHADOW = 45
"""A shadow is darker than the ground on both sides of it, which must be this many cells apart at most."""
_ROUGHNESS = 0.22
"""Rough ground has dips all over. Those of up to this depth are not counted there."""
_MOST_CHANGED, _MOST_FOREIGN = 0.65, 0.3
"""Two pictures of one thing differ in less than the first share of it, and a small shift explains all of that but the
second share. Higher ones let a stranger in, and lower ones keep a statue out."""
_LEAST_CORRELATION = 0.72
"""The correlation above which two pictures show the same thing."""
_FAINT_EDGE = 0.02
"""The step in log colour that is too faint to tell whose outline it is."""


class Picture(NamedTuple):
    colours: np.ndarray
    """(H, W, 3) in [0, 255]."""
    known: np.ndarray
    is_exact: bool = False
    """Whether it was taken from the first picture's spot, so that a large difference is never a misalignment."""

    @classmethod
    def of(cls, view: AlignedView) -> "Picture":
        return cls(view.main.untinted, view.main.prior > 0, view.is_same_spot)

    def part(self, box: Box, shape: tuple[int, int]) -> "Picture":
        return self._replace(colours=resize(self.colours[box], shape), known=~touched(~self.known[box], shape))


class Comparison:
    """Compares N pictures of one size. The first is the one by whose light and texture the others are judged.

    Attributes:
        known: (N, H, W): where each picture shows anything.
        logs: (N, H, W, 3): the log of each picture's colours, in the light of the first.
        light: (N, H, W): the mean of those over the channels.
        exact: (N - 1,): which of the others are from the first one's spot.
        differs: (N, N, H, W), from 0 to 1: how plainly two pictures differ by more than a shift of one cell, another
            light and their misalignment nearby explain. It is 0 where either is unknown.
        votes: (N, H, W), from 0 to 1: how well each fits the first nearby, beside the one that fits best.
    """

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self.known = np.stack([picture.known for picture in pictures])
        photo, *others = (
            np.log(local_mean(colours.clip(0, 255).astype(np.float32), known, 0.6, 1e-30) + _BLACK)
            for colours, known, _ in pictures
        )
        shared = self.known[1:] & self.known[0]
        logs = [photo, *(other + _light(photo - other, both) for other, both in zip(others, shared, strict=True))]
        # Texture that does not line up hides a shadow among its own ups and downs, until it is blurred away.
        broad = [local_mean(values, known, 2) for values, known in zip(logs, self.known, strict=True)]
        self.logs = np.stack(logs)
        self.light = np.stack([channel_mean(values) for values in logs])
        detail = self.light - [channel_mean(values) for values in broad]
        self.exact = np.array([picture.is_exact for picture in pictures[1:]], bool)
        for index in np.flatnonzero(self.exact):
            shared[index] &= ~dilate(channel_mean(np.abs(broad[index + 1] - broad[0])) > _OTHER_THING, 3)
        misfit = np.stack([0 * detail[0], *map(_usual, np.abs(detail[1:] - detail[0]), shared)])
        votes = self.known[1:] / (misfit[1:] + 0.02) ** 2
        self.votes = np.r_[self.known[:1], votes / (votes.max(0, initial=0) + 1e-9)].astype(np.float32)

        near = np.ones((3, 3), np.uint8)
        lows, highs = ([change(values, near) for values in logs] for change in (cv2.erode, cv2.dilate))
        slopes = [cv2.morphologyEx(values, cv2.MORPH_GRADIENT, near) / 2 for values in broad]
        self.differs = np.zeros((len(logs), *self.known.shape), np.float32)
        for a, b in combinations(range(len(logs)), 2):
            both = self.known[a] & self.known[b]
            # Inside a large hole, the light of the first picture is only a guess.
            light = _light(logs[a] - logs[b], both) if a else 0
            relit = logs[a] - light
            sharp = lows[b] - relit, relit - highs[b], lows[a] - light - logs[b], logs[b] - highs[a] + light
            blurred = np.abs(local_mean(relit - logs[b], both, 2)) - cv2.min(slopes[a], slopes[b])
            gap = _largest(reduce(cv2.max, sharp, 1.3 * blurred))
            tolerance = _NOISE + _PER_MISFIT * np.maximum(misfit[a], misfit[b])
            self.differs[a, b] = self.differs[b, a] = (gap / tolerance - 0.5).clip(0, 1) * both

    @cached_property
    def support(self) -> np.ndarray:
        """(N, H, W): the votes of the pictures that agree with each, its own included."""
        return np.stack([((1 - differs) * self.votes).sum(0) for differs in self.differs]) * self.known

    @cached_property
    def outvoted(self) -> np.ndarray:
        """(N, H, W), from 0 to 1: how clearly a picture is outvoted by others that agree."""
        return (self.support.max(0) - self.support - 0.3).clip(0, 1) * self.known

    def agreed(self, values: np.ndarray) -> np.ndarray:
        """Average `values` (N - 1, H, W, ...) over all pictures but the first, following the best supported ones."""
        weight = (self.support[1:] + 0.3 * self.votes[1:]) ** 6 * self.votes[1:]
        return np.einsum("nhw,nhw...->hw...", weight / (weight.sum(0) + 1e-12), values)

    def are_alike(self, a: int, b: int, region: np.ndarray) -> bool:
        """Whether picture `a` has the thing that `b` shows in a `region`, which may hold much wall around it."""
        differs = self.differs[a, b][region].mean()
        has_parallax = not np.r_[True, self.exact][[a, b]].all()
        reach = 4 + int(np.sqrt(region.sum()) / 12) if has_parallax else 1
        foreign = (self.foreign(b, a, reach) > _OTHER_THING)[region].mean()
        return bool(differs < _MOST_CHANGED and foreign <= _MOST_FOREIGN * differs + 0.01)

    def foreign(self, a: int, b: int, reach: int) -> np.ndarray:
        """(H, W), as a log: how far the colour of picture `a` is from all that `b` has within `reach`."""
        logs = self.logs[a]
        near = np.ones((2 * reach + 1,) * 2, np.uint8)
        return _largest(cv2.max(cv2.erode(self.logs[b], near) - logs, logs - cv2.dilate(self.logs[b], near)))

    @cached_property
    def ground(self) -> np.ndarray:
        """(N, H, W): the light of each picture, a little blurred, and continued into what is unknown."""
        return np.stack([blur(spread(*pair), 1) for pair in zip(self.light, self.known, strict=True)])

    @cached_property
    def dips(self) -> np.ndarray:
        """(N, H, W), as a log: how much darker each place is than the ground on both sides of it, as a shadow is."""
        inner = np.s_[_WIDEST_SHADOW:-_WIDEST_SHADOW]
        element = np.ones((_WIDEST_SHADOW,) * 2, np.uint8)
        padded = (np.pad(light, _WIDEST_SHADOW, "edge") for light in self.ground)
        dips = (cv2.morphologyEx(light, cv2.MORPH_BLACKHAT, element)[inner, inner] for light in padded)
        pairs = zip(dips, self.known, strict=True)
        return np.stack(
            [(dip - (1.5 * _usual(dip, known)).clip(0, _ROUGHNESS)).clip(0) * known for dip, known in pairs]
        )


def outline_owner(first: np.ndarray, other: np.ndarray, changed: np.ndarray, border: np.ndarray) -> np.ndarray:
    """Tell which of two pictures has a thing in front where they `changed`: the one with an edge along the `border`.

    The pictures are log colours. The result (H, W) runs from 1 for `first` to -1 for the `other`, and is 0 elsewhere.
    """
    edges = (channel_mean(cv2.morphologyEx(logs, cv2.MORPH_GRADIENT, np.ones((3, 3)))) for logs in (first, other))
    a, b = (local_mean(values, border, 4) for values in edges)
    return spread((a - b) / (a + b + _FAINT_EDGE), border) * changed


def find_region(a: np.ndarray, b: np.ndarray, region: np.ndarray, reach: int) -> np.ndarray | None:
    """The shift (y, x), within `reach`, at which the grey picture `b` shows what `a` has in a `region`; if it does."""
    rows, columns = bounds(region)
    around = np.s_[rows.start : rows.stop + 2 * reach, columns.start : columns.stop + 2 * reach]
    arrays = np.pad(b, reach, "edge")[around], a[rows, columns], region[rows, columns]
    area, template, mask = (array.astype(np.float32) for array in arrays)
    scores = cv2.matchTemplate(area, template, cv2.TM_CCOEFF_NORMED, mask=mask)
    scores[~(np.abs(scores) < 1.001)] = 0  # Where either is flat.
    return (
        np.array(np.unravel_index(scores.argmax(), scores.shape)) - reach if scores.max() > _LEAST_CORRELATION else None
    )


def _light(difference: np.ndarray, both: np.ndarray) -> np.ndarray:
    """The part of a `difference` of logs that is another light. What is large is another thing, and does not count."""
    small = reduced(both.shape, 4)
    change = resize(difference, small)
    share = resize(both.astype(np.float32), small) > 0.99
    if not share.any():
        return np.zeros_like(difference)
    change -= (usual := np.median(change[share], 0))
    weight = share / (1 + (channel_mean(np.abs(change)) / 0.1) ** 4)
    return resize(local_mean(change, weight, _LIGHT_SCALE / 4, 0.02) + usual, both.shape)


def _usual(errors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The level of the `errors` around each cell, without those of single figures, and carried into what is unknown."""
    small = reduced(known.shape, 4)
    share = resize(known.astype(np.float32), small)
    level = spread(local_mean(resize(errors * known, small) / (share + 1e-6), share, 1), share > 0.5)
    return resize(blur(cv2.morphologyEx(level, cv2.MORPH_OPEN, np.ones((11,) * 2, np.uint8)), 2), known.shape)


def _largest(colours: np.ndarray) -> np.ndarray:
    return reduce(cv2.max, cv2.split(colours))
