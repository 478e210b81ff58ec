"""A photo's windows, each with the views that serve it: aligned, and cut down to what they may bring in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import dilate, resize, touched
from ..detection.objects import Found, paint
from ..geometry import Guide, View
from ..geometry.layers import Layer, are_twins, each_warp
from ..geometry.refinement import zoom
from ..geometry.view import working_shape
from ..geometry.windows import Window
from ..images import bounds
from ..images.panorama import Seam
from .comparison import Picture
from .extents import shadow_of
from .scene import Scene
from .selection import USUAL_VIEWS
from .sources import Sources, choose_sources
from .standing import without_standing
from .strangers import Unwanted

_FIRST_VIEWS = 2
"""A window takes further views one by one, until its hole is settled."""
_LEAST_SAY = 0.02
"""The mean square of a view's share in a hole below which it is left out: 0.4 of the best view's trust all over, or
2% of the hole to itself. Less lets badly aligned views outvote good ones, and takes longer."""
_INVENTED = 0.016
"""The trust at which the denoiser rates a view no higher than its own invention."""
_MOSTLY_SEEN = 0.8
"""The share of a hole that views must see for its window to be tightened."""
_MOST_SHADOWS = 4
"""Shadows are sought beside this many of a window's holes, the largest first."""
_LARGEST_FIGURE = 0.2
"""A hole over more of its window than this is not the outline of something that casts a shadow."""


class Part(NamedTuple):
    window: Window
    guide: Guide
    unknown: np.ndarray
    """In the window: the hole, and what stays in the photo but must not get into the fill, such as a shadow."""


@dataclass
class ContextReport:
    """What became of one view."""

    left_out: str | None = None
    """Why it could not be used, in words that go between its name and the photo's."""
    used: bool = False
    """Whether the denoiser got it. A view that matches is not used if others saw the holes better."""
    strangers: list[Found] = field(default_factory=list)
    unsearched: str | None = None
    """Why it could not be searched for strangers, if that was needed."""
    shape: tuple[int, ...] = 0, 0
    seam: Seam | None = None
    """Where the view was opened, if it goes all the way round."""

    def mask(self) -> np.ndarray:
        """(H, W) bool: the strangers."""
        if self.seam is None:
            return paint(self.strangers, self.shape, generous=True)
        opened = self.seam.opened(np.zeros(self.shape, bool)).shape
        return self.seam.joined(paint(self.strangers, opened, generous=True).astype(np.float32), self.shape[1]) > 0


def bare_parts(rgb: np.ndarray, unknown: np.ndarray, windows: Sequence[Window]) -> list[Part]:
    return [Part(w, Guide(View(rgb[w.box], unknown[w.box], w.pixels), [], []), unknown[w.box]) for w in windows]


def guided_parts(
    scene: Scene, hole: np.ndarray, windows: Sequence[Window], unwanted: Unwanted, tighten: bool
) -> tuple[list[Part], list[ContextReport]]:
    """A part for each window, and a report for each view.

    With `tighten`, a hole that the views saw gets a smaller window, since it needs few patches.
    """
    aligned, standing = without_standing(scene, scene.guide(hole), unwanted.things)
    reports = [ContextReport(scene.left_out.get(number)) for number in range(len(scene.views))]
    parts, found = [], [standing]
    for wide in windows:
        own = _in_guide(wide, hole.shape, aligned)
        whole = aligned.ranked_for(own)
        window = wide.tightened() if tighten and whole.seen(own) > _MOSTLY_SEEN else wide
        sources = _sources(scene, hole, window, whole, unwanted)
        is_hidden = sources.guide.seen(touched(window.own, sources.guide.image.shape)) < _MOSTLY_SEEN
        if is_hidden and window is not wide and len(whole.by_view()) == 1:  # Several are too slow to cut again.
            sources = _sources(scene, hole, window := wide, whole, unwanted)
        found.append(sources.strangers)
        parts.append(_part(window, sources, scene.photo.rgb[window.box], hole[window.box], unwanted.hidden))
        for view in sources.guide.by_view():
            reports[scene.number_of(view)].used = True
    for view, things in (item for own in found for item in own.items()):
        reports[scene.number_of(view)].strangers += things
    return parts, [replace(report, unsearched=unwanted.failure if report.used else None) for report in reports]


def _sources(scene: Scene, hole: np.ndarray, window: Window, whole: Guide, unwanted: Unwanted) -> Sources:
    """Carry the views of the `whole` photo into a window, best first, and cut its hole among them.

    Zooming and searching a view is most of a window's work, so a view waits until the hole needs it and it can help.
    """
    waiting, layers = whole.by_view(), list[Layer]()
    frames = {view: scene.views[scene.number_of(view)] for view in waiting}
    is_whole = window.own.shape == hole.shape and working_shape(hole.shape, window.pixels) == whole.image.shape
    is_burst = all(map(are_twins, waiting.values()))
    count = len(waiting) if is_whole else USUAL_VIEWS + 1 if is_burst else _FIRST_VIEWS
    own = _in_guide(window, hole.shape, whole)
    box = bounds(own)
    trust = {view: pair[0].trust[box] for view, pair in waiting.items()}

    def helpful(best: np.ndarray | float) -> list[View]:
        """The waiting views that would get a fair say in the hole, where those in use have this `best` trust."""
        say = {view: trust[view] ** 2 / (trust[view] ** 2 + best**2 + _INVENTED**2) for view in waiting}
        return [view for view in waiting if is_burst or (say[view][own[box]] ** 2).mean() > _LEAST_SAY]

    first = list(waiting)[:1]
    taken = list(dict.fromkeys(first + helpful(trust[first[0]])))[:count] if first else []
    while True:
        new = replace(whole, layers=[layer for view in taken for layer in waiting.pop(view)])
        new = new if is_whole else zoom(new, scene.photo.rgb, hole, window)
        layers, cells = layers + new.layers, touched(window.own, new.image.shape)
        sources = choose_sources(replace(new, layers=layers), cells, frames, unwanted)
        views = sources.guide.by_view()
        if sources.is_settled or not waiting:
            break
        allowed = {view: touched(pair[0].prior[bounds(cells)] > 0, own[box].shape) for view, pair in views.items()}
        if not (taken := helpful(np.max([trust[view] * allowed[view] for view in views], 0))[:1]):
            break
    spare = [view for view in views if view not in sources.chosen][max(USUAL_VIEWS - len(sources.chosen), 0) :]
    return sources._replace(guide=replace(new, layers=[x for view in views if view not in spare for x in views[view]]))


def _in_guide(window: Window, shape: tuple[int, ...], guide: Guide) -> np.ndarray:
    """The hole of a `window` of a photo of this `shape`, at the size of the whole photo's `guide`."""
    in_photo = np.zeros(shape, bool)
    in_photo[window.box] = window.own
    return touched(in_photo, guide.image.shape)


def _part(window: Window, sources: Sources, rgb: np.ndarray, unknown: np.ndarray, hidden: np.ndarray | None) -> Part:
    """The window's part, in which `hidden` pixels are unknown too, as is a neighbour or shadow that would tint it."""
    guide, beside = sources.guide, sources.foreign & sources.guide.image.known
    image, own = guide.image, touched(window.own, guide.image.shape)
    _, holes, stats, _ = cv2.connectedComponentsWithStats(own.view(np.uint8))
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:_MOST_SHADOWS]:
        body = holes == label
        others = [Picture.of(x) for x in guide.by_view().values() if x[0].fits(dilate(body, 16) & image.known)]
        if not others or body.mean() > _LARGEST_FIGURE:
            continue
        beside |= shadow_of(body, [Picture(image.rgb, image.known), *others]) & image.known & dilate(body, 48)
    more = (resize(beside.astype(np.float32), unknown.shape) > 0.5) | (hidden is not None and hidden[window.box])
    if not more.any():
        return Part(window, guide, unknown)
    image = View(rgb, unknown | more, window.pixels)
    layers = [x for pair in guide.by_view().values() for x in each_warp(pair, lambda layer: layer.fitted_to(image))]
    return Part(window, Guide(image, layers, guide.matched), unknown | more)
