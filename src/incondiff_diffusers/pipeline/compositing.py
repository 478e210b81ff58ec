"""Paste the denoised windows into the photo, at its own size and with its detail and grain."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
import torch

from ..base.fields import (
    Box,
    bin_points,
    blur,
    channel_mean,
    dilate,
    erode,
    local_mean,
    lookup,
    pixel_grid,
    rescale,
    resize,
    resize_window,
    sample,
    spread,
    weighted,
)
from ..geometry import Guide, View
from ..geometry.grain import BRIGHTNESS_LEVELS, UNCLIPPED, Grain, fine_band
from ..geometry.layers import Layer, seen_share
from ..images import bounds
from ..images.tone import to_8_bits
from ..scene import Plan
from .depth import Depth
from .doubt import doubt_in
from .pipeline_output import Finished
from .places import DoubtMap
from .sampling import PhotoState, WindowState

_TILE = 512
"""A fill is enlarged in tiles with this side, which bounds the memory that it takes."""
_MIN_SHARE = 0.02
"""A layer with a smaller share of the fill adds no detail to it. A lower value reads more layers at full size."""
_PROBES, _PROBE = 24, 32
"""How many blocks, of what side in pixels, compare a view's sharpness with the photo's."""
_FAINT_VARIANCE = 2.0
"""Detail of less than this variance, in grey levels, says nothing about either."""
_UNRELATED_GAIN = 0.65
"""What is kept of a view's detail if it has nothing in common with the photo's: it is then noise, or out of place."""
_MAX_RIM_STEP = 30
"""A step of more grey levels at the rim is an edge that is out of place, and evening it out would smear it."""
_RIM_FADE = 8
"""The correction of a step at the rim falls to a third over this many pixels of working size."""
_MIN_GRAIN, _MAX_GRAIN = 0.92**2, 1.1**2
"""The limits of the energy of a fill's grain, as a multiple of the photo's."""
_GRAIN_QUANTILE = 0.3
"""A fill's own grain is this quantile of its fine energy. A higher one takes texture for grain, and adds too little."""
_NOISIER_VIEW = 1.5
"""Grain is damped only if a view has this many times the photo's. A lower value also softens real texture."""
_SLIVER = 2
"""An unseen part that is no thicker than twice this many pixels is not worth an inpainter."""


def composite(
    picture: PhotoState, strength: float = 1.0, repaint: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
) -> Finished:
    """Return the filled photo, and for a guided model how far a view saw each pixel, and the doubtful places.

    `repaint` is given the filled photo and the part of it that no view saw, and returns a better photo.
    """
    photo = picture.photo
    scene = photo.opened.scene
    hole = photo.opened.hole
    deep = scene.photo.deep
    filled = np.zeros((*hole.shape, 3), np.float32 if deep else np.uint8)
    coverage = np.ones(hole.shape, np.float32)
    doubt = DoubtMap(photo.given.hole.shape, photo.seam)
    grain = None
    if photo.architecture.copies_pixels and strength == 1 and hole.any():
        known = ~scene.photo.unknown(hole)
        grain = Grain.of(deep.colour, known, deep.develop) if deep else Grain.of(scene.photo.rgb, known)
    for part, state in zip(photo.parts, picture.windows, strict=True):
        window = part.window
        guide = part.guide
        fill = (_to_array(state.result(), state, guide.image.shape).transpose(1, 2, 0) + 1) * 127.5
        if not np.isfinite(fill).all():
            raise FloatingPointError("The denoiser returned NaN: its weights are damaged, or its dtype is too narrow.")
        if not window.own.any():
            continue
        layers, colour_weights, detail_weights = _copied_layers(guide, state, fill)
        depth = Depth.of(scene, part)
        large = enlarge_fill(guide.image, part.unknown, fill, layers, detail_weights, depth)
        if kept := photo.architecture.share_of_original(strength):
            large = cv2.addWeighted(scene.photo.levels(window.box), kept, large, 1 - kept, 0)
        box = bounds(window.own)
        patch = large[box]
        pasted = window.own[box]
        if grain:
            sources = (view.source for view in guide.views)
            view_grains = (source.grain_at(depth.originals[source] if depth else None) for source in sources)
            patch = match_grain(patch, pasted, grain, [own for own in view_grains if own])
        np.copyto(filled[window.box][box], patch, where=pasted[..., None])
        if photo.is_guided:
            seen = seen_share(fill, layers, colour_weights + detail_weights)
            np.copyto(coverage[window.box][box], resize_window(seen, window.own.shape, box), where=pasted)
            share = resize(window.own * np.uint8(255), seen.shape) / np.float32(255)
            doubt.add(doubt_in(guide, fill, share, seen), window.box)
    if repaint is not None:
        unseen = unseen_part(hole, coverage if photo.is_guided else None)
        whole = np.where(hole[..., None], filled, scene.photo.levels(np.s_[:, :]))
        filled = repaint(_without_ignored(whole, photo.opened), unseen)
    if photo.seam:
        filled, coverage = (photo.seam.joined(plane, photo.given.photo.size[0]) for plane in (filled, coverage))
    result = photo.given.photo.filled(filled, photo.given.hole)
    return Finished(result, coverage, doubt.places()) if photo.is_guided else Finished(result)


def _without_ignored(filled: np.ndarray, plan: Plan) -> np.ndarray:
    """The `filled` photo with its colours continued over its transparent parts."""
    ignored = plan.scene.photo.ignored
    if ignored is None:
        return filled
    continued = spread(filled.astype(np.float32), plan.hole | ~ignored)
    return to_8_bits(continued) if filled.dtype == np.uint8 else continued


def unseen_part(hole: np.ndarray, coverage: np.ndarray | None) -> np.ndarray:
    """Return the part of a hole that no view saw, without its slivers."""
    unseen = hole if coverage is None else hole & (coverage < 0.5)
    return unseen & dilate(erode(unseen, _SLIVER), 2 * _SLIVER)


def _to_array(maps: torch.Tensor, state: WindowState, shape: tuple[int, int], mode: str = "bilinear") -> np.ndarray:
    """Resize the denoiser's `maps` (1, C, h, w) to the size of its input, and cut off its padding."""
    large = torch.nn.functional.interpolate(maps.float(), state.image.shape[2:], mode=mode)
    return large[0, :, : shape[0], : shape[1]].cpu().numpy()


def _copied_layers(guide: Guide, state: WindowState, fill: np.ndarray) -> tuple[list[Layer], np.ndarray, np.ndarray]:
    """Return the layers that the fill is made of, its patches first, and the weights of their colour and detail."""
    output = state.output
    layers = guide.layers
    shape = guide.image.shape
    if output is None or output.layer_weights is None:  # The model is unguided, or no step was taken.
        return [], np.zeros((0, *shape)), np.zeros((0, *shape))
    if output.offsets is not None:
        positions = pixel_grid(shape) + _to_array(output.offsets, state, shape, "nearest")[::-1].transpose(1, 2, 0)
        layers = [Layer.patched(guide.image, positions, fill, np.zeros(shape, np.float32), 0), *layers]
    colour, detail = (_to_array(weights, state, shape) for weights in output.layer_weights[:, : len(layers)].unbind(2))
    return layers, colour, detail


def enlarge_fill(
    image: View,
    hole: np.ndarray,
    fill: np.ndarray,
    layers: Sequence[Layer] = (),
    weights: np.ndarray | None = None,
    depth: Depth | None = None,
) -> np.ndarray:
    """Enlarge a fill to the size of `hole` as uint8, with the fine detail of the photos that it was copied from.

    `fill` (h, w, 3) is float32 at working size, and `weights` (layers, h, w) say whose detail it holds.
    With a `depth`, the result holds float32 levels, with all the bits of those photos.
    """
    is_full_size = hole.shape == image.shape
    if depth and weights is not None:
        fill = depth.unrounded(fill, layers, weights)
        if is_full_size:
            fill = fill + depth.lost_in_reading(layers, weights)
    if is_full_size:
        return fill if depth else to_8_bits(fill)
    sources = [] if weights is None or not layers else list(zip(layers, _winning_shares(weights), strict=True))
    sources = [(layer, share) for layer, share in sources if (share[~image.known] >= _MIN_SHARE).any()]
    details = [_LayerDetail(layer, share, image, hole.shape, depth) for layer, share in sources]
    result = np.zeros((*hole.shape, 3), np.float32 if depth else np.uint8)
    wanted = dilate(hole, 2)
    windows = list(tiles(wanted))
    filled = (~image.known).astype(np.float32)
    rims = []
    for window in windows:
        corner = np.array([window[1].start, window[0].start], np.float32)
        points = rescale(pixel_grid(hole[window].shape) + corner, hole.shape, image.shape)
        tile = sample(fill, points, cv2.INTER_CUBIC)
        for detail in details:
            tile += detail.at(points)
        result[window] = tile if depth else (tile + 0.5).clip(0, 255)
        if len(rim := np.flatnonzero(wanted[window] & ~hole[window])):
            rim = rim[:: 1 + len(rim) // 8192]
            places = points.reshape(1, -1, 2)[:, rim]
            around = image.render(places, deep=depth.originals[image] if depth else None)[0]
            rims.append((places[0], around - tile.reshape(-1, 3)[rim], sample(filled, places)[0]))
    if rims:
        places, steps, shares = map(np.concatenate, zip(*rims, strict=True))
        correction = _rim_correction(places, steps, shares, filled)
        for window in windows:
            tint = resize_window(correction, hole.shape, window)
            result[window] = cv2.add(result[window], tint, dtype=cv2.CV_32F if depth else cv2.CV_8U)
    return result


def tiles(mask: np.ndarray) -> Iterator[Box]:
    """Yield small boxes that together hold all of `mask`."""
    for top in range(0, mask.shape[0], _TILE):
        for left in range(0, mask.shape[1], _TILE):
            x, y, width, height = cv2.boundingRect(mask[top : top + _TILE, left : left + _TILE].astype(np.uint8))
            if width:
                yield np.s_[top + y : top + y + height, left + x : left + x + width]


def _rim_correction(points: np.ndarray, steps: np.ndarray, share: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Return a tint (h, w, 3) that evens out the `steps` between fill and photo at `points` around the hole.

    Enlarging mixes the fill with known pixels there, so a step shows only a `share` of the tint.
    """
    tints = steps.T * share / (share**2 + 0.02)
    means, weights = zip(*(bin_points(points, tint, share**2, filled.shape) for tint in tints), strict=True)
    mean = cv2.merge(means)
    rim = weights[0] > 0.05
    mean = weighted(mean, 1 / (1 + (channel_mean(np.abs(mean)) / _MAX_RIM_STEP) ** 8))
    distance = cv2.distanceTransform((~rim).view(np.uint8), cv2.DIST_L2, 3)
    return weighted(spread(local_mean(mean, weights[0], 0.7), rim), filled * np.exp(-distance / _RIM_FADE))


def _winning_shares(weights: np.ndarray) -> np.ndarray:
    """Give each pixel's whole weight to one layer: two that agree at working size would ghost at full size."""
    votes = np.stack([blur(weight, 3) for weight in weights]) * (weights > 1e-4)
    winner = votes.argmax(0)
    if len(votes) > 1:  # The views together stand against the synthesis, which is layer 0.
        winner = np.where(votes[1:].sum(0) > votes[0], 1 + votes[1:].argmax(0), 0)
    total = np.minimum(1.1 * weights.sum(0), 1)
    return np.stack([blur(total * (winner == index), 0.8) * (weight > 1e-4) for index, weight in enumerate(weights)])


class _LayerDetail:
    """The detail that a layer's source photo holds beyond working size."""

    def __init__(
        self, layer: Layer, share: np.ndarray, image: View, shape: tuple[int, ...], depth: Depth | None
    ) -> None:
        self.layer = layer
        self.depth = depth
        self.share = share
        self.is_patches = layer.source is image
        self.motion = layer.positions - pixel_grid(share.shape)
        self.coarse = (image.rgb if self.is_patches else layer.rendered).astype(np.float32)
        self.gain = np.diag(layer.gain)
        if not self.is_patches:
            self.gain = self.gain * self._sharpness(image, shape)

    def at(self, points: np.ndarray) -> np.ndarray | float:
        """Return the detail at `points` of the image's working size, weighted by the layer's share."""
        share = sample(self.share, points)
        return weighted(self._read(points, self.depth), share) if share.max() >= _MIN_SHARE else 0.0

    def _read(self, points: np.ndarray, depth: Depth | None = None) -> np.ndarray:
        # The coarse part of a layer of patches is read in the source, where it has no seams.
        positions = points + sample(self.motion, points, cv2.INTER_NEAREST if self.is_patches else cv2.INTER_LINEAR)
        coarse = sample(self.coarse, positions if self.is_patches else points, cv2.INTER_CUBIC)
        rounded = self.layer.source.render(positions)
        detail = cv2.transform(rounded - coarse, self.gain)
        return detail + depth.beyond(self.layer, positions, rounded) if depth else detail

    def _sharpness(self, image: View, shape: tuple[int, ...]) -> float:
        """Return the factor that fits a view's detail to the photo's, measured beside the hole."""
        clear = erode(image.known & (self.layer.visible > 0.9), 3)
        beside = np.argwhere(clear & dilate(~image.known, 12))[:, ::-1]
        block = pixel_grid((_PROBE, _PROBE)) * (image.shape[0] / shape[0])
        details = [np.zeros((2, 0))]
        for middle in beside[:: 1 + len(beside) // _PROBES].astype(np.float32):
            points = rescale(np.round(rescale(block - block.mean() + middle, image.shape, shape)), shape, image.shape)
            ours = image.render(points) - sample(image.rgb, points, cv2.INTER_CUBIC).astype(np.float32)
            details.append(np.stack([ours, self._read(points)])[:, lookup(clear, points)].reshape(2, -1))
        both = np.concatenate(details, 1)
        (ours, shared), (_, theirs) = both @ both.T / max(both.shape[1], 1) + _FAINT_VARIANCE
        alike = max(shared / np.sqrt(ours * theirs), 0)
        return float(np.clip(np.sqrt(ours / theirs), 0.4, 1.2) * (_UNRELATED_GAIN + (1 - _UNRELATED_GAIN) * alike))


def match_grain(picture: np.ndarray, hole: np.ndarray, grain: Grain, view_grains: Sequence[Grain]) -> np.ndarray:
    """Give the `hole` of a picture's levels this `grain`. Blending loses grain, and a view may have had too much."""
    values = picture.astype(np.float32)
    fine = fine_band(picture)
    core = erode(hole, 1)
    energy = local_mean(channel_mean(fine * fine), core if core.any() else hole, 4) + 1e-3
    brightness = blur(channel_mean(values), 4)
    wanted = np.interp(brightness, BRIGHTNESS_LEVELS, grain.energies).astype(np.float32)
    floor = np.quantile((energy / wanted)[hole][:: 1 + hole.size // 20_000], _GRAIN_QUANTILE) * wanted
    present = np.minimum(energy, floor)
    lacking = np.maximum(_MIN_GRAIN * wanted - present, 0)
    values += weighted(grain.drawn(hole.shape), np.sqrt(lacking) * np.interp(brightness, UNCLIPPED, (0, 1, 1, 0)))
    if view_grains:
        theirs = np.interp(brightness, BRIGHTNESS_LEVELS, np.max([other.energies for other in view_grains], 0))
        excess = np.maximum(np.minimum(present, 1.3 * theirs) - _MAX_GRAIN * wanted, 0) * (
            theirs > _NOISIER_VIEW * wanted
        )
        values -= weighted(fine, np.minimum(1.15 * (1 - np.sqrt(1 - excess / energy)), 1))
    return (values + 0.5).clip(0, 255).astype(np.uint8) if picture.dtype == np.uint8 else values
