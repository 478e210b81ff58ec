"""Keep out of a fill the people and vehicles that stand only in a view."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from ..base import InputError
from ..base.fields import (
    blur,
    channel_mean,
    dilate,
    erode,
    lookup,
    nearest_pixels,
    pixel_grid,
    reduced,
    rescale,
    resize,
    touched,
)
from ..detection import Segmenter
from ..detection.classes import RIDDEN, STRANGERS
from ..detection.objects import Found, area, paint, shared_area
from ..geometry import Guide, View
from ..geometry.changes import Sight, find, shade_beside
from ..geometry.layers import Layer

_MOST_LOOKS = 5
_LOOK = 208, 384
"""The least and the most side of a square with the area at which a part of a view is searched."""
_MARGIN = 0.2
"""Around that part, as a share of its size: a figure is found only if enough of it shows."""
_AGREED = 16
"""Grey levels within which two pictures show the same."""
_SAME, _UNLIKE = 0.7, 36
"""The correlation above which they do, even in another light; unless they differ by this many levels."""
_FOREIGN = 0.1
"""Or unless this share of one is that far from anything near it in the other: an outline may hold mostly wall."""
_SHADE = 0.08
"""By how much, as a log, a shadow darkens the ground at the least."""
_EVIDENCE, _FEWEST_PIXELS = 0.12, 150
"""The share of a thing that another picture must have in view, to tell whether it is there too."""


class StrangerCheckWarning(UserWarning):
    """The detector could not be loaded, so only the views' disagreement keeps strangers out."""


@dataclass(frozen=True)
class Lookout:
    """What counts as a stranger, and what finds one."""

    segmenter: Segmenter | None = None
    """By default, one that all calls share."""
    unwanted: Sequence[str] = ()
    """Classes that are kept out even where several views show one in the same place."""
    passing: Sequence[str] = ()
    """Classes that count like people and vehicles."""

    def find(self, rgb: np.ndarray, within: np.ndarray, device: str) -> list[Found]:
        classes = list(dict.fromkeys([*self.unwanted, *self.passing, *STRANGERS]))
        segmenter = self.segmenter or _shared_segmenter(device)
        things = segmenter.glance(rgb, classes, within) if segmenter else []
        people = np.array([found.corners for found in things if found.label == "person"]).reshape(-1, 4)
        parked = set(RIDDEN) - {*self.unwanted, *self.passing}
        return [found for found in things if found.label not in parked or shared_area(found.corners, people).any()]


@cache
def _shared_segmenter(device: str) -> Segmenter | None:
    try:
        return Segmenter(device=device)
    except InputError as error:
        message = f"The views are not searched for strangers, so check the fill for people from them. {error}"
        warnings.warn(message, StrangerCheckWarning, stacklevel=1)
        return None


def without_strangers(
    guide: Guide, searched: Sequence[View], hole: np.ndarray, lookout: Lookout, device: str
) -> tuple[Guide, dict[View, list[Found]]]:
    """The guide without the strangers that the `searched` views would bring into its `hole`; and those of each."""
    image, views = guide.image, guide.by_view()
    layers, strangers = [], dict[View, list[Found]]()
    for view, own in views.items():
        others = [_sight(pair[0]) for other, pair in views.items() if other is not view]
        copied = hole & (own[0].prior > 0) & (view in searched)
        if not lookout.unwanted:  # What two views agree on needs no detector.
            for other, pair in views.items():
                copied &= other is view or ~(_agree(own[0].colours, pair[0].colours) & (pair[0].visible > 0.5))
        covers = np.zeros((len(own), *image.shape), bool)
        looks = (_Look(view, own, part) for part in _groups(dilate(erode(copied, 1), 1)))
        for look, found in ((each, thing) for each in looks for thing in lookout.find(each.rgb, each.within, device)):
            body, *_ = wide = look.in_image(paint([found], look.rgb.shape, generous=True))
            if not (body & hole).any() or _belongs(found, look, own[0], image, others, found.label in lookout.unwanted):
                continue
            # Where no photo shows the ground, its smooth continuation tells whether the view is darker.
            ground = [(image.rgb, np.ones_like(hole)), *others]
            covers |= np.array(wide) | shade_beside(_sight(own[0]), body, ground)
            strangers.setdefault(view, []).append(look.in_view(found))
        layers += [
            layer.without(cover, image) if cover.any() else layer for layer, cover in zip(own, covers, strict=True)
        ]
    return replace(guide, layers=layers), strangers


def without_passing_shade(guide: Guide, hole: np.ndarray) -> Guide:
    """Without a shadow in one view's `hole` that neither the photo around it nor another view has.

    Whoever casts it may stand far from the hole.
    """
    views, small = {view: own for view, own in guide.by_view().items() if own[0].fits(hole)}, reduced(hole.shape, 4)
    if len(views) < 2:
        return guide
    light = {view: _light(own[0].colours, small) for view, own in views.items()}
    # A dark edge that is merely out of place is no shadow, so each view counts with the darkest that it has nearby.
    darkest = {
        view: np.where(resize(own[0].visible, small) > 0.9, cv2.erode(light[view], np.ones((5, 5), np.uint8)), 0)
        for view, own in views.items()
    }
    around, cleared = _light(guide.image.rgb, small), guide.by_view()
    for view, own in views.items():
        darker = np.minimum(np.max([darkest[other] for other in views if other is not view], 0), around) - light[view]
        core = erode(darker > _SHADE, 1) & touched(hole & (own[0].prior > 0), small)
        shade = dilate(dilate(core, 6) & (darker > _SHADE / 3), 1)
        cover = resize(shade.astype(np.float32), hole.shape) > 0.5
        cleared[view] = [layer.without(cover, guide.image) for layer in own] if core.sum() > 8 else own
    return replace(guide, layers=[layer for own in cleared.values() for layer in own])


def _light(colours: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.log(blur(resize(channel_mean(colours.astype(np.float32)), shape), 1) + 10)


def _groups(mask: np.ndarray) -> list[np.ndarray]:
    """The mask in a few parts, so that a small hole is not searched at the scale of a large one."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dilate(mask, 6).view(np.uint8))
    groups: list[tuple[np.ndarray, list[int]]] = []
    for label in (1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])).tolist():
        box = np.r_[stats[label, :2], stats[label, :2] + stats[label, 2:4]]
        unions = [np.r_[np.minimum(box, other)[:2], np.maximum(box, other)[2:]] for other, _ in groups]
        nearest = int(np.argmin([area(union) for union in unions])) if groups else 0
        if groups and (len(groups) == _MOST_LOOKS or area(unions[nearest]) < 6 * area(box)):
            groups[nearest] = unions[nearest], [*groups[nearest][1], label]
        else:
            groups.append((box, [label]))
    return [mask & np.isin(labels, members) for _, members in groups]


class _Look:
    """The part of a view that its layers would copy, at the size at which it is searched."""

    def __init__(self, view: View, layers: Sequence[Layer], copied: np.ndarray) -> None:
        points = np.concatenate([layer.positions[copied] for layer in layers])
        low, high = np.quantile(points[:: 1 + len(points) // 5000], [0.002, 0.998], 0)
        margin, limit = _MARGIN * (high - low).max() + 4, np.array(view.shape[::-1]) - 0.5
        start, stop = np.clip(low - margin, -0.5, limit - 1), np.clip(high + margin, 0.5, limit)
        side = np.sqrt((stop - start).prod())
        # As large as the photo has it, within limits.
        self.scale = float(np.clip(0.5 * side * view.full_shape[0] / view.shape[0], *_LOOK) / side)
        self.view, self.layers, self.corner = view, layers, (start + 0.5 / self.scale).astype(np.float32)
        shape = tuple(np.maximum((stop - start)[::-1] * self.scale, 2).astype(int))
        self.rgb = view.render(pixel_grid(shape) / self.scale + self.corner, cv2.INTER_CUBIC)
        self.within = np.zeros(shape, bool)
        self.within[nearest_pixels((points - self.corner) * self.scale, shape)] = True
        self.within = dilate(self.within, 2)

    def in_image(self, mask: np.ndarray) -> list[np.ndarray]:
        """Where each layer shows a `mask` of this part."""
        return [lookup(mask, (layer.positions - self.corner) * self.scale) for layer in self.layers]

    def in_view(self, found: Found) -> Found:
        """As found in the whole view at its own size."""
        (rows, columns), view = found.window, self.view
        corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]], np.float32) - 0.5
        corners = rescale(corners / self.scale + self.corner, view.shape, view.full_shape) + 0.5
        left, top = np.clip(corners[0], 0, np.subtract(view.full_shape[::-1], 1)).astype(int).tolist()
        right, bottom = np.clip(np.ceil(corners[1]), 1, view.full_shape[::-1]).astype(int).tolist()
        return found._replace(window=np.s_[top:bottom, left:right])


def _sight(layer: Layer) -> Sight:
    return layer.untinted, layer.prior > 0


def _agree(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return blur(channel_mean(np.abs(a - b)), 1.5) < _AGREED


def _belongs(found: Found, look: _Look, layer: Layer, image: View, others: Sequence[Sight], is_unwanted: bool) -> bool:
    """Whether the photo shows the thing too; or else, if it has too little of its place in view, another view does."""
    if found.core is not None:  # What it seems to carry may be a bin that is always there.
        found = found._replace(outline=found.core)
    body = look.in_image(erode(paint([found], look.rgb.shape), 3))[0]
    photo = image.rgb.astype(np.float32), erode(image.known, 1)
    for witnesses in ([photo], [] if is_unwanted else others):
        parts = [(colours, body & known) for colours, known in witnesses]
        if parts := [
            (colours, part) for colours, part in parts if part.sum() >= max(_EVIDENCE * body.sum(), _FEWEST_PIXELS)
        ]:
            return any(_shows(colours, layer.untinted, part) for colours, part in parts)
    return False


def _shows(a: np.ndarray, b: np.ndarray, region: np.ndarray) -> bool:
    difference = channel_mean(np.abs(a - b))[region].mean()
    if not _AGREED / 2 < difference < _UNLIKE:
        return bool(difference < _AGREED)
    reach = 1 + int(np.sqrt(region.sum()) / 25)
    a, b, near = channel_mean(a), channel_mean(b), np.ones((2 * reach + 1,) * 2, np.uint8)
    relit = b * np.median((a[region] + 10) / (b[region] + 10))
    foreign = np.maximum(relit - cv2.dilate(a, near), cv2.erode(a, near) - relit) > _UNLIKE
    return bool(foreign[region].mean() < _FOREIGN and find(blur(a, 1), blur(b, 1), region, reach)[0] > _SAME)
