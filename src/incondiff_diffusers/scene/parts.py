"""A photo's windows, each with the views that serve it: aligned, and cut down to what they may bring in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import dilate, lookup, resize, touched
from ..detection.classes import OBSTRUCTION
from ..detection.objects import Found, paint, pieces_of
from ..geometry import AlignedView, Guide, View
from ..geometry.refinement import zoom
from ..geometry.strands import is_stranded
from ..geometry.view import working_shape
from ..geometry.windows import Window
from ..images import bounds
from ..images.panorama import Seam
from .comparison import Picture
from .extents import shadow_of
from .obstruction import clearest, sight
from .plan import Plan, Unwanted
from .scene import Aligned
from .selection import USUAL_VIEWS
from .sources import Sources, choose_sources
from .standing import standing_in_views
from .strangers import Lookout, StrangerSearch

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


def bare_parts(plan: Plan, windows: Sequence[Window]) -> list[Part]:
    """A part without any view for each window."""
    photo = plan.scene.photo
    hidden = plan.unwanted.hidden
    unknown = photo.unknown(plan.hole if hidden is None else plan.hole | hidden)
    images = (View(photo.rgb[window.box], unknown[window.box], window.pixels) for window in windows)
    return [Part(window, Guide(image, []), unknown[window.box]) for window, image in zip(windows, images, strict=True)]


def guided_parts(
    plan: Plan, windows: Sequence[Window], pixels: int, lookout: Lookout, tighten: bool
) -> tuple[list[Part], list[ContextReport]]:
    """A part for each window, and a report for each view. The whole photo is aligned at an area of `pixels`.

    With `tighten`, a hole that the views saw gets a smaller window, since it needs few patches.
    """
    photo = plan.scene.photo
    unknown = photo.unknown(plan.hole)
    aligned, reports = _without_standing(plan, pixels)
    guide = aligned.guide
    # A strand has the photo close on both sides, against which a stranger stands out without any detector.
    searches = plan.unwanted.searches and (plan.unwanted.passing or not is_stranded(plan.hole))
    search = StrangerSearch(plan.unwanted, lookout) if searches else None

    parts = []
    for wide in windows:
        hole = _in_guide(wide, photo.shape, guide)
        ranked = guide.ranked_for(hole)
        window = wide.tightened() if tighten and ranked.seen(hole) > _MOSTLY_SEEN else wide
        sources = _sources(photo.rgb, unknown, window, ranked, search, plan.unwanted)
        is_hidden = sources.guide.seen(touched(window.own, sources.guide.image.shape)) < _MOSTLY_SEEN
        if is_hidden and window is not wide and len(ranked.views) == 1:  # Several are too slow to cut again.
            window = wide
            sources = _sources(photo.rgb, unknown, window, ranked, search, plan.unwanted)
        parts.append(_part(window, sources, photo.rgb[window.box], unknown[window.box], plan.unwanted.hidden))
        for view in sources.guide.views:
            reports[aligned.numbers[view.source]].used = True
        for source, things in sources.strangers.items():
            reports[aligned.numbers[source]].strangers += things
    return parts, [replace(report, unsearched=lookout.failure if report.used else None) for report in reports]


def _without_standing(plan: Plan, pixels: int) -> tuple[Aligned, list[ContextReport]]:
    """The views, aligned without whatever is masked and stands in them too; and a report that outlines that."""
    scene = plan.scene
    aligned = scene.aligned(plan.hole, pixels)
    reports = [ContextReport(aligned.left_out.get(number)) for number in range(len(scene.views))]
    masked = plan.border.padded(plan.border.inside(plan.hole), False) if plan.unwanted.searches else None
    standing = standing_in_views(scene.photo, aligned.guide, plan.unwanted.things, masked)
    if masked is not None and is_stranded(masked):
        in_views = clearest(sight(scene, aligned, plan.hole)).in_views
        for view in aligned.guide.views:
            strands = in_views[aligned.numbers[view.source]]
            standing.setdefault(view.source, []).extend(pieces_of(strands, OBSTRUCTION, strands.shape, has_margin=True))
    hole = touched(plan.hole, aligned.guide.image.shape)
    numbers = [aligned.numbers[view.source] for view in aligned.guide.views]
    views = []
    is_in_the_way = False
    for number, view in zip(numbers, aligned.guide.views, strict=True):
        frame = scene.views[number]
        if things := standing.get(view.source):
            reports[number].strangers += things
            cover = paint(things, frame.shape)
            frame = frame.without(cover)
            is_in_the_way |= lookup(touched(cover, view.source.shape), view.main.positions)[hole].any()
        views.append(frame)
    if not is_in_the_way:
        return aligned, reports

    # Where two views saw the thing, the first alignment took it for the scene.
    again = replace(scene, views=views, copies=frozenset()).aligned(plan.hole, pixels)
    return Aligned(again.guide, {source: numbers[place] for source, place in again.numbers.items()}, {}), reports


def _sources(
    rgb: np.ndarray,
    unknown: np.ndarray,
    window: Window,
    whole: Guide,
    search: StrangerSearch | None,
    unwanted: Unwanted,
) -> Sources:
    """Carry the views of the `whole` photo into a window, best first, and cut its hole among them.

    Zooming and searching a view is most of a window's work, so a view waits until the hole needs it and it can help.
    """
    waiting = list(whole.views)
    is_whole = window.own.shape == unknown.shape and working_shape(unknown.shape, window.pixels) == whole.image.shape
    is_burst = all(view.is_same_spot for view in waiting)
    needs_many = is_burst or is_stranded(window.own)
    count = len(waiting) if is_whole else USUAL_VIEWS + 1 if needs_many else _FIRST_VIEWS
    hole = _in_guide(window, unknown.shape, whole)
    box = bounds(hole)
    trust = {view.source: view.main.trust[box] for view in waiting}

    def helps(view: AlignedView, best: np.ndarray) -> bool:
        """Whether a view would get a fair say in the hole, where those in use have this `best` trust."""
        say = trust[view.source] ** 2 / (trust[view.source] ** 2 + best**2 + _INVENTED**2)
        return is_burst or (say[hole[box]] ** 2).mean() > _LEAST_SAY

    taken = (waiting[:1] + [view for view in waiting[1:] if helps(view, trust[waiting[0].source])])[:count]
    carried: list[AlignedView] = []
    while True:
        waiting = [view for view in waiting if view not in taken]
        new = Guide(whole.image, taken)
        new = new if is_whole else zoom(new, rgb, unknown, window)
        carried += new.views
        cells = touched(window.own, new.image.shape)
        whole_photo = resize(rgb[window.box], cells.shape) if unwanted.hides_passers else None
        sources = choose_sources(Guide(new.image, list(carried)), cells, search, whole_photo)
        if sources.is_settled or not waiting:
            break
        allowed = {view.source: view.main.prior[bounds(cells)] > 0 for view in sources.guide.views}
        best = np.max([trust[source] * touched(mask, hole[box].shape) for source, mask in allowed.items()], 0)
        taken = [view for view in waiting if helps(view, best)][:1]
        if not taken:
            break
    unchosen = [view for view in sources.guide.views if view.source not in sources.chosen]
    spare = unchosen[max(USUAL_VIEWS - len(sources.chosen), 0) :]
    return sources._replace(guide=Guide(new.image, [view for view in sources.guide.views if view not in spare]))


def _in_guide(window: Window, shape: tuple[int, ...], guide: Guide) -> np.ndarray:
    """The hole of a `window` of a photo of this `shape`, at the size of the whole photo's `guide`."""
    in_photo = np.zeros(shape, bool)
    in_photo[window.box] = window.own
    return touched(in_photo, guide.image.shape)


def _part(window: Window, sources: Sources, rgb: np.ndarray, unknown: np.ndarray, hidden: np.ndarray | None) -> Part:
    """The window's part, in which `hidden` pixels are unknown too, as is a neighbour or shadow that would tint it."""
    guide = sources.guide
    image = guide.image
    beside = sources.foreign & image.known
    _, holes, stats, _ = cv2.connectedComponentsWithStats(touched(window.own, image.shape).view(np.uint8))
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA])[:_MOST_SHADOWS]:
        body = holes == label
        others = [Picture.of(view) for view in guide.views if view.main.fits(dilate(body, 16) & image.known)]
        if not others or body.mean() > _LARGEST_FIGURE:
            continue
        beside |= shadow_of(body, [Picture(image.rgb, image.known), *others]) & image.known & dilate(body, 48)
    more = (resize(beside.astype(np.float32), unknown.shape) > 0.5) | (hidden is not None and hidden[window.box])
    if not more.any():
        return Part(window, guide, unknown)
    image = View(rgb, unknown | more, window.pixels)
    return Part(window, Guide(image, [view.fitted_to(image) for view in guide.views]), unknown | more)
