"""Paste the denoised windows into the photo, at its own size and with its detail and grain."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch

from ..base.fields import (
    blur,
    channel_mean,
    dilate,
    erode,
    local_mean,
    pixel_grid,
    resize,
    resize_window,
    spread,
    weighted,
)
from ..geometry import Guide
from ..geometry.grain import BRIGHTNESS_LEVELS, UNCLIPPED, Grain, fine_band
from ..geometry.layers import Layer, seen_share
from ..images import bounds
from ..images.tone import to_8_bits
from ..scene import Plan
from .depth import Depth
from .detailing import add_detail, softness_of
from .doubt import doubt_in
from .enlarging import enlarge_fill
from .pipeline_output import Finished
from .places import DoubtMap
from .sampling import PhotoState, WindowState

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
        if photo.architecture.copies_pixels and strength == 1 and layers:
            lack, share = softness_of(guide.image, large.shape, layers, detail_weights)
            if share.any():
                np.copyto(large, scene.photo.levels(window.box), where=~part.unknown[..., None])
                add_detail(large, part.unknown, window.own, lack, share)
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
