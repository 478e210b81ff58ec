"""Take a result apart for an editor: the untouched photo, the fill with its mask, and the views that were used."""

import cv2
import numpy as np

from ..base.fields import Box, channel_mean, local_mean, lookup, pixel_grid, rescale, sample, spread, weighted
from ..geometry import Guide, View
from ..geometry.layers import Layer, recoloured
from ..geometry.warps import sample_positions
from ..images import Photo
from ..images.colour import white
from ..images.deep import Deep
from ..images.layered import LayeredPhoto, PhotoLayer
from ..images.tone import to_8_bits
from ..scene import Plan, Scene
from .conditioning import PreparedPhoto
from .enlarging import tiles

_LIGHT_SIGMA = 14
"""A view's light is matched to the photo's over this many pixels of working size. Fewer would copy the photo's own
shadows into it, which a retoucher may want to paint out."""
_OUTLIER_FACTOR, _OUTLIER_LEVELS = 2, 4
"""A difference above this multiple of the median, plus these levels, is a thing and not another light."""
_FADE = 16
"""The pixels over which a window's finer alignment fades into that of the whole photo."""


def layered(photo: PreparedPhoto, result: Photo) -> LayeredPhoto:
    """The layers of the `result` that was made for a `photo`."""
    plan = photo.given
    layers = [_untouched(plan, result), PhotoLayer("Fill", result.colour, result.alpha, plan.hole)]
    for number, report in enumerate(photo.reports):
        if report.used and photo.is_guided:
            levels, seen = _aligned_view(photo, number)
            colour = plan.photo.stored(levels if plan.photo.tone else to_8_bits(levels))
            alpha = (seen * white(colour.dtype)).astype(colour.dtype)
            layers.append(PhotoLayer(f"View {number + 1}", colour, alpha, plan.hole, view=number))
    return LayeredPhoto(result, layers)


def _untouched(plan: Plan, result: Photo) -> PhotoLayer:
    """The photo as it was given. A mask hides its hole if it would show through a transparent fill."""
    inside = plan.border.inside
    layer = PhotoLayer("Photo", inside(plan.photo.colour), corner=(plan.border.left, plan.border.top))
    if plan.photo.alpha is None or result.alpha is None:
        return layer
    shows_through = (result.alpha[plan.hole] < white(result.alpha.dtype)).any()
    return layer._replace(alpha=inside(plan.photo.alpha), mask=inside(~plan.hole) if shows_through else None)


def _aligned_view(photo: PreparedPhoto, number: int) -> tuple[np.ndarray, np.ndarray]:
    """A view's levels over all of the photo, and where it shows anything. Each window has its own alignment."""
    scene = photo.opened.scene
    hole = photo.opened.hole
    guides: list[tuple[Box, Guide]] = [(part.window.box, part.guide) for part in photo.parts]
    if not any(part.window.own.shape == hole.shape and _layer_of(scene, part.guide, number) for part in photo.parts):
        guides.insert(0, (np.s_[0 : len(hole), 0 : hole.shape[1]], scene.aligned(hole, photo.model_pixels).guide))
    levels = np.zeros((*hole.shape, 3), np.float32)
    seen = np.zeros(hole.shape, bool)
    for box, guide in guides:
        if layer := _layer_of(scene, guide, number):
            _paint(levels[box], seen[box], layer, guide.image, scene.views[number].deep, _faded(box, hole.shape))
    if photo.seam is None:
        return levels, seen
    width = photo.given.photo.size[0]
    return photo.seam.joined(levels, width), photo.seam.joined(seen.astype(np.float32), width) > 0.99


def _layer_of(scene: Scene, guide: Guide, number: int) -> Layer | None:
    return next((view.main for view in guide.views if scene.number_of(view.source) == number), None)


def _faded(box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """A weight in the `box`, which falls to 0 at those of its sides that lie inside a picture of this `shape`."""
    ramps = []
    for span, side in zip(box, shape, strict=True):
        rising = np.arange(span.stop - span.start, dtype=np.float32) / _FADE
        ramps.append(np.minimum(rising + (span.start == 0), rising[::-1] + (span.stop == side)).clip(max=1))
    return np.outer(*ramps)


def _paint(
    levels: np.ndarray, seen: np.ndarray, layer: Layer, image: View, deep: Deep | None, weight: np.ndarray
) -> None:
    """Lay a `layer` at full size over the `levels` that are `seen` so far, with this `weight`."""
    tint = _tint(layer, image)
    for tile in tiles(np.ones_like(seen)):
        corner = np.array([tile[1].start, tile[0].start], np.float32)
        points = rescale(pixel_grid(seen[tile].shape) + corner, seen.shape, image.shape)
        positions = sample_positions(layer.positions, points)
        shows = lookup(layer.source.known, positions)
        if shows.any():
            colours = recoloured(layer.source.render(positions, deep=deep), layer.gain, layer.offset)
            share = shows * np.where(seen[tile], weight[tile], 1)
            levels[tile] += weighted(colours + sample(tint, points, cv2.INTER_CUBIC) - levels[tile], share)
            seen[tile] |= shows


def _tint(layer: Layer, image: View) -> np.ndarray:
    """(h, w, 3): the smooth difference in light between the image and a layer."""
    both = image.known & (layer.prior > 0)
    difference = image.rgb - recoloured(layer.rendered, layer.gain, layer.offset)
    if not both.any():
        return np.zeros_like(difference)
    size = local_mean(channel_mean(np.abs(difference)), both, 2)
    weight = both / (1 + (size / (_OUTLIER_FACTOR * float(np.median(size[both])) + _OUTLIER_LEVELS)) ** 6)
    return spread(local_mean(difference, weight, _LIGHT_SIGMA), weight)
