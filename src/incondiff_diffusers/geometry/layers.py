"""Candidate fills: a view warped into the image, with its colours matched and its errors measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from ..base.fields import blur, channel_mean, erode, local_mean, lookup, reduced, resize, sample, spread, weighted
from .epipolar import Epipolar
from .stereo import Correspondences
from .view import View

SMOOTH_TRUST = 0.5  # The trust in the surface without depth edges, where the one with them has 1. More bends edges.
_FAIR_ERROR = 8  # Grey levels that leave a layer a quarter of its trust. Less prefers invention to a view.
_CLOSE_FIT = 4  # The error below which a shadow stands out. More takes misalignment for shadows.
_UNCHECKED_ERROR = 64  # Of a layer that shares no pixel with the image.
_LIGHT_SIGMA = 14  # Differences that are smooth over twice these pixels are another light. Less hides misalignment.
_OUTLIER_FACTOR, _OUTLIER_LEVELS = 5, 35
"""A difference above this multiple of the median plus these grey levels is another object. More lets it tint a fill."""
_NOISE_LEVEL, _NOISE_VARIANCE = 3, 20  # Added to the contrast of both pictures. Less lets plain ones get a wild gain.
_MAX_GAIN, _LOCAL_GAINS = 4, (-0.3, 0.5)  # Limits to the change of contrast, overall and locally. More amplifies noise.


@dataclass
class Layer:
    """One candidate for every pixel of the image, at working size. Maps are (H, W) and float32."""

    source: View
    positions: np.ndarray
    """(H, W, 2): where in `source` each pixel is read."""
    rendered: np.ndarray
    """(H, W, 3): the source's colours at the `positions`."""
    gain: np.ndarray
    """Per channel, the contrast of the image over that of the source."""
    offset: np.ndarray
    colours: np.ndarray
    """(H, W, 3) in [0, 255]. Outside the hole they can be compared with the image."""
    untinted: np.ndarray
    """The colours before `harmonize`, which hides much of what differs."""
    prior: np.ndarray
    """In [0, 1]: the trust that geometry alone gives it. 0 where the layer must not be used."""
    error: np.ndarray
    """How much the layer differs from the image nearby, in grey levels."""
    support: np.ndarray
    """In [0, 1]: how densely matched the surroundings are."""
    visible: np.ndarray
    """1 where the view sees the surface, and 0 where something nearer hides it or it was never in view."""

    @classmethod
    def patched(cls, image: View, positions: np.ndarray, colours: np.ndarray, error: np.ndarray, trust: float) -> Self:
        """Patches of the image itself, with the same trust everywhere."""
        zeros = np.zeros_like(error)
        offset, gain = np.array([[0] * 3, [1] * 3], np.float32)
        prior = trust / _trust_at(error)
        return cls(image, positions, colours, gain, offset, colours, colours, prior, error, zeros, zeros)

    @property
    def trust(self) -> np.ndarray:
        return self.prior * _trust_at(self.error)

    def fits(self, where: np.ndarray) -> bool:
        """Whether the layer is so well aligned and lit there that a shadow stands out from its errors."""
        return bool(where.any() and np.median(self.error[where]) < _CLOSE_FIT)

    def without(self, cover: np.ndarray, image: View) -> Self:
        """The layer with nothing left of what the source shows under `cover` (H, W), and no trust there."""
        free = _feathered(~cover, 1)
        cut = replace(
            self, untinted=spread(self.untinted, ~cover), prior=self.prior * free, visible=self.visible * free
        )
        return cut.fitted_to(image)

    def fitted_to(self, image: View) -> Self:
        colours, error = harmonize(image, self.untinted, self.prior > 0)
        return replace(self, colours=colours, error=error)


def _feathered(mask: np.ndarray, sigma: float) -> np.ndarray:
    """0 outside the mask, and rising to 1 within it."""
    return np.clip(2 * blur(mask.astype(np.float32), sigma) - 1, 0, 1) * mask


def _trust_at(error: np.ndarray) -> np.ndarray:
    return (_FAIR_ERROR / (error + _FAIR_ERROR)) ** 2


def warp_layer(
    image: View, view: View, positions: np.ndarray, transfer: tuple[np.ndarray, np.ndarray], maps: Sequence[np.ndarray]
) -> Layer:
    """The view read at `positions`, with a colour `transfer`, and with the `maps` prior, support and visible."""
    prior, support, visible = maps
    seen = lookup(erode(view.known, 1), positions)
    rendered = view.render(positions)
    inside = _feathered(seen, 2)
    untinted = recoloured(rendered, *transfer)
    colours, error = harmonize(image, untinted, seen)
    prior = prior * inside
    visible = visible * inside
    return Layer(view, positions, rendered, *transfer, colours, untinted, prior, error, support, visible)


@dataclass(frozen=True, eq=False)
class AlignedView:
    """A view laid over the image."""

    warps: Sequence[Layer]
    """By a surface with depth edges, and by one without. A view from the same spot needs only one."""
    is_same_spot: bool
    """Whether the camera only turned, so that a large difference from the image is never a misalignment."""
    geometry: Epipolar
    """How its camera stands to the image's."""

    @property
    def main(self) -> Layer:
        return self.warps[0]

    @property
    def source(self) -> View:
        return self.main.source

    @cached_property
    def layers(self) -> Sequence[Layer]:
        """Always two. The denoiser takes their agreement as a sign that they are right."""
        return (
            [self.main, replace(self.main, prior=SMOOTH_TRUST * self.main.prior)] if self.is_same_spot else self.warps
        )

    def without(self, covers: Sequence[np.ndarray], image: View) -> Self:
        """The view with nothing left of what it shows under `covers`, which holds a mask (H, W) for each warp."""
        pairs = zip(self.warps, covers, strict=False)
        return replace(self, warps=[warp.without(cover, image) if cover.any() else warp for warp, cover in pairs])

    def fitted_to(self, image: View) -> Self:
        return replace(self, warps=[warp.fitted_to(image) for warp in self.warps])


def seen_share(fill: np.ndarray, layers: Sequence[Layer], weights: np.ndarray) -> np.ndarray:
    """(H, W) in [0, 1]: how far a `fill` that has these `weights` (layers, H, W) shows what a view saw.

    On a plain surface it may come from patches, and still equal the view.
    """
    copied, alike = np.zeros((2, *fill.shape[:2]), np.float32)
    for layer, weight in zip(layers, weights, strict=True):
        if layer.visible.any():
            copied += weight * layer.visible
            difference = blur(channel_mean(np.abs(fill - layer.colours)), 3)
            alike = np.maximum(alike, layer.visible * (layer.prior > 0) / (1 + (difference / _FAIR_ERROR) ** 4))
    return np.maximum(copied / (weights.sum(0) + 1e-9), alike).clip(0, 1)


def colour_transfer(image: View, view: View, matches: Correspondences) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset per channel that give the view's matched pixels the image's mean and spread."""
    matches = matches.sample(image.known, 5000)
    a = sample(image.rgb, matches.points[None])[0].astype(np.float32)
    b = sample(view.rgb, matches.view_points[None])[0].astype(np.float32)
    gain = np.clip((a.std(0) + _NOISE_LEVEL) / (b.std(0) + _NOISE_LEVEL), 1 / _MAX_GAIN, _MAX_GAIN)
    return gain, a.mean(0) - gain * b.mean(0)


def recoloured(rgb: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return cv2.transform(rgb.astype(np.float32), np.c_[np.diag(gain), offset])


def harmonize(image: View, colours: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give a layer's colours the image's light, by carrying their difference around the hole across it.

    Returns the colours, and the error (H, W) that another light does not explain.
    """
    both = image.known & seen
    half = reduced(image.shape, 2)
    if not both.any():
        return colours.clip(0, 255), np.full(image.shape, _UNCHECKED_ERROR, np.float32)
    share = resize(both.astype(np.float32), half)
    ours, theirs = (weighted(resize(weighted(x, both), half), 1 / (share + 1e-6)) for x in (image.rgb, colours))
    size = local_mean(channel_mean(np.abs(ours - theirs)), share, 1)
    outlier = _OUTLIER_FACTOR * float(np.median(size[share > 0])) + _OUTLIER_LEVELS
    weight = share / (1 + (size / outlier) ** 6)

    level = cv2.merge([blur(channel_mean(resize(colours, half)), 2 * _LIGHT_SIGMA)] * 3)
    gain = _lost_contrast(channel_mean(ours), channel_mean(theirs), weight)
    colours = colours + weighted(colours - resize(level, image.shape), resize(gain, image.shape))
    difference = ours - theirs - weighted(theirs - level, gain)

    light = resize(local_mean(difference, weight, _LIGHT_SIGMA), image.shape)
    size = local_mean(channel_mean(np.abs(image.rgb - colours - light)), both, 2)
    error = resize(blur(spread(resize(size, half), share > 0.99), 2), image.shape)
    return (colours + resize(spread(difference, weight), image.shape)).clip(0, 255), error


def _lost_contrast(ours: np.ndarray, theirs: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share by which glare or haze has flattened a view, where the two grey pictures show the same."""
    a, b = (values - local_mean(values, weight, _LIGHT_SIGMA) for values in (ours, theirs))
    aa, bb, ab = cv2.split(blur(weighted(cv2.merge([a * a, b * b, a * b]), weight), 2 * _LIGHT_SIGMA))
    alike = np.maximum(ab, 0) ** 2 / (aa * bb + 100)
    return ((np.sqrt((aa + _NOISE_VARIANCE) / (bb + _NOISE_VARIANCE)) - 1) * alike**2).clip(*_LOCAL_GAINS)
