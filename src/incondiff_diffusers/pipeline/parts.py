"""A photo's windows, each with the views that serve it: aligned, and without their strangers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import dilate, resize, touched
from ..detection.objects import Found, paint
from ..geometry import Guide, View
from ..geometry.changes import shade_beside
from ..geometry.layers import Layer
from ..geometry.refinement import zoom
from ..geometry.view import working_shape
from ..geometry.windows import Window
from ..images.panorama import Cut
from .aligning import Aligned
from .request import Request
from .strangers import Lookout, without_passing_shade, without_strangers
from .votes import is_disputed, without_outvoted

_FIRST_VIEWS, _ENOUGH = 2, 0.96
"""A window takes one more view while less than this share of its hole is seen, or two views disagree."""
_SEEN = 0.8
"""The share of a hole that views must see for its window to be tightened."""
_MOST_SHADOWS = 4
"""For the largest holes of a window."""
_LARGEST_FIGURE = 0.2
"""A hole over more of its window than this is not the outline of something that casts a shadow."""


class Part(NamedTuple):
    window: Window
    guide: Guide
    unknown: np.ndarray
    """In the window: the hole, and any shadow beside it, which stays in the photo but must not darken the fill."""


@dataclass
class ContextReport:
    """What became of one view."""

    left_out: str | None = None
    """Why it was not used, in words that go between its name and the photo's."""
    strangers: list[Found] = field(default_factory=list)
    shape: tuple[int, ...] = 0, 0
    cut: Cut | None = None
    """Where the view was opened, if it goes all the way round."""

    def mask(self) -> np.ndarray:
        """(H, W) bool: the strangers."""
        if self.cut is None:
            return paint(self.strangers, self.shape, generous=True)
        opened = self.cut.opened(np.zeros(self.shape, bool)).shape
        return self.cut.joined(paint(self.strangers, opened, generous=True).astype(np.float32), self.shape[1]) > 0


def bare_parts(request: Request, windows: Sequence[Window]) -> list[Part]:
    rgb, hole = request.photo.rgb, request.hole
    return [Part(w, Guide(View(rgb[w.box], hole[w.box], w.pixels), [], []), hole[w.box]) for w in windows]


def guided_parts(
    request: Request, windows: Sequence[Window], aligned: Aligned, lookout: Lookout | None, device: str, tighten: bool
) -> tuple[list[Part], list[ContextReport]]:
    """With `tighten`, a hole that the views saw gets a smaller window, since it needs few patches."""
    reports = [ContextReport(aligned.left_out.get(number)) for number in range(len(request.views))]
    parts = []
    for wide in windows:
        in_photo = np.zeros_like(request.hole)
        in_photo[wide.box] = wide.own
        own = touched(in_photo, aligned.guide.image.shape)
        whole = aligned.guide.best_for(own)
        window = wide.tightened() if tighten and whole.seen(own) > _SEEN else wide
        guide, strangers = _guide_of(request, window, whole, lookout, device)
        is_hidden = strangers and guide.seen(touched(window.own, guide.image.shape)) < _SEEN
        if is_hidden and window is not wide and len(whole.by_view()) == 1:  # Several are too slow to search again.
            window = wide
            guide, strangers = _guide_of(request, window, whole, lookout, device)
        for view, found in strangers.items():
            reports[aligned.numbers[view]].strangers += found
        parts.append(_out_of_the_shade(Part(window, guide, request.hole[window.box]), request.photo.rgb[window.box]))
    return parts, reports


def _guide_of(
    request: Request, window: Window, whole: Guide, lookout: Lookout | None, device: str
) -> tuple[Guide, dict[View, list[Found]]]:
    """Zooming and searching a view is most of a window's work, so further views wait until they are needed."""
    rgb, hole, waiting = request.photo.rgb, request.hole, list(whole.by_view().values())
    is_whole = window.own.shape == hole.shape and working_shape(hole.shape, window.pixels) == whole.image.shape
    count, layers, strangers = len(waiting) if is_whole else _FIRST_VIEWS, list[Layer](), dict[View, list[Found]]()
    while True:
        new = replace(whole, layers=[layer for pair in waiting[:count] for layer in pair])
        new = new if is_whole else zoom(new, rgb, hole, window)
        guide, own = replace(new, layers=layers + new.layers), touched(window.own, new.image.shape)
        if lookout is not None:
            guide, found = without_strangers(guide, list(new.by_view()), own, lookout, device)
            strangers |= found
        layers, waiting, count = guide.layers, waiting[count:], 1
        if not waiting or (guide.seen(own) > _ENOUGH and not is_disputed(guide, own)):
            guide = without_outvoted(guide, own)
            return guide if lookout is None else without_passing_shade(guide, own), strangers


def _out_of_the_shade(part: Part, rgb: np.ndarray) -> Part:
    window, guide, unknown = part
    image, own = guide.image, touched(window.own, guide.image.shape)
    shade = np.zeros_like(own)
    layers = [pair[0] for pair in guide.by_view().values()]
    _, holes, stats, _ = cv2.connectedComponentsWithStats(own.view(np.uint8))
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:_MOST_SHADOWS]:
        body = holes == label
        others = [(layer.untinted, layer.prior > 0) for layer in layers if layer.fits(dilate(body, 16) & image.known)]
        if not others or body.mean() > _LARGEST_FIGURE:
            continue
        found = shade_beside((image.rgb, image.known), body, others) & image.known
        if 0.1 * body.sum() < found.sum() < 1.5 * body.sum():  # More is another light on the whole place.
            shade |= found & dilate(body, 48)
    if not shade.any():
        return part
    unknown = unknown | (resize(shade.astype(np.float32), unknown.shape) > 0.5)
    image = View(rgb, unknown, window.pixels)
    return Part(window, Guide(image, [layer.fitted_to(image) for layer in guide.layers], guide.matched), unknown)
