"""Follow a masked part of the photo into a view, wherever parallax has taken it.

This is the one place where the pixels under a mask are matched. They are neither copied nor used to align a view.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import (
    blur,
    channel_mean,
    closed,
    contrast,
    correlation,
    grey,
    homogeneous,
    local_mean,
    lookup,
    nearest_pixels,
    pixel_grid,
    reduced,
    resize,
    sample,
    spread,
    weighted,
)
from ..images import bounds
from .cutout import Cutout
from .layers import AlignedView, recoloured
from .palette import odds, palette
from .stereo import WINDOW, optical_flow
from .warps import sample_positions

_COARSE_SIDE = 24  # The side of a mask in the first, wide search. More tells patterns apart, and is slower.
_REACH, _LEAST_REACH = 2.5, 0.25  # How far that search goes, in sides of the mask and of the view.
_NEAR, _DISTINCT_SIDE = 0.75, 48
"""The reach in a view from the same spot, and for a mask with a shorter side than this, which matches by chance."""
_STRETCHES = (1, 1), (0.85, 0.85), (1.18, 1.18), (0.75, 1), (1.3, 1), (0.7, 0.7), (1.4, 1.4)  # Across and down.
_MOST_TRIES = 5  # The places that are matched closely. A pattern also fits itself one step aside, or a little smaller.
_PROMISING, _CERTAIN = 0.3, 0.9  # The matched shares from which a place is matched once more, and no other is tried.
_CHANCE, _CHANCE_SIDES = (0.78, 0.5), (32, 80)  # The share that chance may match, of masks with these sides.
_ALIKE, _SAME_COLOUR = 0.6, 8  # The correlation of matched texture, and the grey levels between plain places.
_OTHER_COLOUR = 25  # The grey levels from which like textures are of two things. Less loses a view in other light.
_HALF_BRIGHTNESS = np.eye(3) - 1 / 6  # Weighs a difference of colours so that its brightness counts for half.
_STIFFNESS = 2  # The pixels over which flow is smoothed. Less bends any texture into a match.
_ITS_COLOUR = 0.5  # The log odds from which a colour is that of the cut-out, and not of its surroundings.
_PLAIN = 0.15  # A cut-out with less than this share of texture is matched by its colours.


@dataclass(frozen=True, eq=False)
class Sighting:
    """Where a view comes closest to showing a cut-out."""

    cutout: Cutout
    view: AlignedView
    positions: np.ndarray
    """(h, w, 2): each pixel of the cut-out in the view, at its working size."""
    rigid: np.ndarray
    """(2, 3): the affine map that most of the positions follow."""
    matched: np.ndarray
    """The pixels that are found at their positions."""
    share: float
    """How much of the cut-out is matched, of what can be."""
    is_by_colours: bool = False
    """Whether only its colours were found, so that its shape may be quite another."""

    @property
    def is_shown(self) -> bool:
        """Whether more of it matches than chance gives. From the same spot, a thing that stood still is unchanged."""
        by_chance = _CHANCE[0] if self.view.is_same_spot else np.interp(self.cutout.side, _CHANCE_SIDES, _CHANCE)
        return bool(self.share > by_chance)

    @cached_property
    def background(self) -> np.ndarray:
        """(h, w, 2): where the view's alignment puts each pixel."""
        return sample_positions(self.view.main.positions, self.cutout.points)

    def explains(self, positions: np.ndarray) -> np.ndarray:
        """The pixels of the cut-out's ring whose texture the view has at these `positions`."""
        cutout = self.cutout
        score = correlation(cutout.grey, grey(colours_at(self.view, positions)), cutout.around, WINDOW)
        return cutout.textured & (score > _ALIKE) & lookup(self.view.source.known, positions)


class _Place(NamedTuple):
    cost: float
    rigid: np.ndarray


def colours_at(view: AlignedView, positions: np.ndarray) -> np.ndarray:
    """A view's colours in the photo's light, as float32."""
    return recoloured(view.source.render(positions, cv2.INTER_LINEAR), view.main.gain, view.main.offset)


def drawn(mask: np.ndarray, positions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A `mask` whose pixels are moved to these `positions` in a picture of this `shape`."""
    outlines = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    polygons = [positions[nearest_pixels(line[:, 0], mask.shape)].round().astype(np.int32) for line in outlines]
    drawn = np.zeros(shape, np.uint8)
    if polygons:
        cv2.fillPoly(drawn, polygons, (1,))
    drawn[nearest_pixels(positions[mask], shape)] = 1
    return drawn > 0


def affine_of(points: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(2, 3): the affine map that best takes `points` (..., 2) to `positions`."""
    return np.linalg.lstsq(homogeneous(points).reshape(-1, 3), positions.reshape(-1, 2))[0].T


def follow(cutout: Cutout, view: AlignedView, searches: bool = True) -> Sighting:
    """The best match for a cut-out in a view. That may be a poor one, if the view does not show it.

    Unless it `searches`, it looks only where the view has the cut-out's background.
    """
    best = _refined(cutout, view, next(_starts(cutout, view)))
    if not searches or best.share > _CERTAIN:
        return best
    for tries, place in enumerate(_searched(cutout, view, _square_errors)[:_MOST_TRIES], 1):
        sighting = _refined(cutout, view, place.rigid)
        if sighting.share > _PROMISING:
            sighting = max(sighting, _refined(cutout, view, sighting.rigid), key=attrgetter("share"))
        best = max(best, sighting, key=attrgetter("share"))
        if best.share > _CERTAIN or (tries > 1 and best.share < _PROMISING):
            break
    return best


def follow_colours(cutout: Cutout, view: AlignedView) -> Sighting:
    """The place in a view that has most of a cut-out's colours. It finds a thing that is seen from another side."""
    palettes = palette([(cutout.rgb, cutout.core)]), cutout.palettes[1]

    def foreign_share(canvas: np.ndarray, _: np.ndarray, weights: np.ndarray) -> np.ndarray:
        is_foreign = (odds(canvas, *palettes) < _ITS_COLOUR).astype(np.float32)
        # What it has all around counts against a place, or else the smallest one within the thing would win.
        frame = np.pad(weights, 2)
        rim = (cv2.dilate(frame, np.ones((5, 5))) > 0) & (frame == 0)
        kernel = frame - 0.5 * rim.astype(np.float32) / np.float32(rim.sum())
        return cv2.matchTemplate(np.pad(is_foreign, 2, "edge"), kernel, cv2.TM_CCORR)

    rigid = _searched(cutout, view, foreign_share)[0].rigid
    positions = cv2.transform(pixel_grid(cutout.mask.shape), rigid)
    matched = cutout.deep & (odds(colours_at(view, positions), *palettes) >= _ITS_COLOUR)
    matched &= lookup(view.source.known, positions)
    return Sighting(cutout, view, positions, rigid, matched, matched.sum() / cutout.deep.sum(), is_by_colours=True)


def _starts(cutout: Cutout, view: AlignedView) -> Iterator[np.ndarray]:
    """Affine maps from the cut-out to its background in the view."""
    some = np.s_[::8, ::8]
    background = sample_positions(view.main.positions, np.ascontiguousarray(cutout.points[some]))
    ground = affine_of(pixel_grid(cutout.mask.shape)[some], background)
    yield ground
    # A thing that stands upright is not sheared as the ground around it is.
    turn = np.sqrt(abs(np.linalg.det(ground[:, :2]))) * np.exp(1j * np.arctan2(ground[1, 0], ground[0, 0]))
    upright = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
    if np.abs(ground[:, :2] - upright).max() > 0.1 * abs(turn):
        middle = np.array(cutout.mask.shape[::-1]) / 2
        yield np.c_[upright, ground[:, 2] + (ground[:, :2] - upright) @ middle]


def _searched(cutout: Cutout, view: AlignedView, costs_of: Callable[..., np.ndarray]) -> list[_Place]:
    """The best place for each of some small, stretched copies of the cut-out; the best first.

    `costs_of` takes a part of the view, a copy and the weights of its pixels.
    """
    box = bounds(cutout.mask)
    corner = np.array([box[1].start, box[0].start])
    size = np.array(cutout.mask[box].shape[::-1])
    step = max(1, min(cutout.side / _COARSE_SIDE, cutout.depth.max() / 2.5))
    # The rim counts for less: a loose mask has background there.
    weight = np.sqrt(np.minimum(cutout.depth[box] / (0.4 * cutout.depth.max()), 1))
    picture = cutout.rgb[box].astype(np.float32)
    places = []
    for start in _starts(cutout, view):
        corners = np.array([list(product((0, view.source.shape[1]), (0, view.source.shape[0])))], np.float32)
        frame = cv2.transform(corners, cv2.invertAffineTransform(start))[0]
        reach = np.clip(_LEAST_REACH * np.ptp(frame, axis=0).max(), _REACH * cutout.side, 3 * _REACH * cutout.side)
        reach = _NEAR * cutout.side if view.is_same_spot or cutout.side < _DISTINCT_SIDE else reach
        low = np.maximum(corner - reach, np.minimum(frame.min(0), corner) - size / 2)
        high = np.minimum(corner + size + reach, np.maximum(frame.max(0), corner + size) + size / 2)
        points = (pixel_grid(reduced((high - low)[::-1], step)) * step + low).astype(np.float32)
        canvas = colours_at(view, cv2.transform(points, start))
        for stretch in _STRETCHES:
            shape = tuple(np.maximum(size * stretch / step, 1).round().astype(int)[::-1])
            if shape[0] > canvas.shape[0] or shape[1] > canvas.shape[1]:
                continue
            weights = resize(weight, shape)
            cost, _, place, _ = cv2.minMaxLoc(costs_of(canvas, resize(picture, shape), weights / weights.sum()))
            scale = step * np.array(shape[::-1]) / size
            shift = low + step * (np.array(place) - 0.5) + scale * (0.5 - corner)
            places.append(_Place(cost, start @ np.vstack([np.c_[np.diag(scale), shift], [0, 0, 1]])))
    return sorted(places, key=lambda place: place.cost)


def _square_errors(canvas: np.ndarray, template: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean square difference of a `template` at each place on a `canvas`."""
    canvas, template = (cv2.transform(picture - 128, _HALF_BRIGHTNESS) for picture in (canvas, template))
    squares = cv2.matchTemplate(3 * channel_mean(canvas**2), weights, cv2.TM_CCORR)
    products = cv2.matchTemplate(canvas, weighted(template, weights), cv2.TM_CCORR)
    return squares - 2 * products + weighted(template**2, weights).sum()


def _refined(cutout: Cutout, view: AlignedView, rigid: np.ndarray) -> Sighting:
    """Match each pixel of the cut-out by optical flow, starting from a `rigid` map."""
    grid = pixel_grid(cutout.mask.shape)
    colours = colours_at(view, cv2.transform(grid, rigid))
    judged = cutout.textured & cutout.core
    is_plain = judged.sum() < _PLAIN * cutout.core.sum()
    flow = np.zeros_like(grid)
    if not is_plain:
        flow = optical_flow(contrast(cutout.grey, cutout.mask), contrast(grey(colours), cutout.mask), precise=True)
        flow = local_mean(flow, cutout.mask, _STIFFNESS)
    colours = sample(colours, grid + flow)
    difference = blur(cutout.rgb - colours, 1)
    if is_plain:
        judged = cutout.core
        matched = channel_mean(np.abs(difference)) < _SAME_COLOUR
    else:
        matched = closed(correlation(cutout.grey, grey(colours), cutout.core, WINDOW) > _ALIKE, 1)
        matched &= channel_mean(np.abs(cv2.transform(difference, _HALF_BRIGHTNESS))) < _OTHER_COLOUR
    matched &= judged & lookup(view.source.known, cv2.transform(grid + flow, rigid))
    positions = cv2.transform(grid + spread(local_mean(flow, matched, 1.5), matched), rigid)
    if matched.sum() > WINDOW**2:
        starts, ends = (field[matched][:: 1 + int(matched.sum()) // 500].copy() for field in (grid, positions))
        fitted = cv2.estimateAffine2D(starts, ends, method=cv2.LMEDS)[0]
        area = abs(np.linalg.det(rigid[:, :2]))
        rigid = fitted if fitted is not None and area / 2 < np.linalg.det(fitted[:, :2]) < 2 * area else rigid
    return Sighting(cutout, view, positions, rigid, matched, matched.sum() / judged.sum())
