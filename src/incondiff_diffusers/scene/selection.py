"""Choose, among many views, the few that best see a hole. They are judged by their sketches, before any is aligned."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..base.fields import lookup, pixel_grid, touched
from ..detection.objects import pieces_of
from ..geometry import Matcher, View
from ..geometry.coverage import by_coverage
from ..geometry.cutout import Cutout
from ..geometry.following import drawn, follow
from ..geometry.threads import for_each, thread_count
from .copies import UNGRADED_SLACK, is_copy, look_alike, thumbnail, ungraded
from .overlay import Overlay, Sketch, overlay

_Key = TypeVar("_Key", bound=Hashable)

USUAL_VIEWS, MOST_VIEWS = 3, 6
"""More than the usual number of views are chosen only for a crowd, or for holes that the first ones do not see."""
_SAMPLES = 2000
"""The pixels at which visibility is counted. A small hole gets as many of them as a large one."""
_OCCLUDED = 0.25
"""The visibility of a place that something seems to hide in a view. It is not 0, since a sketch can be wrong."""
_VISIBLE = 0.3
"""The visibility from which a place counts as seen. A higher one takes more views."""
_OTHER_GREY = 40
"""The difference in grey levels from which two sketches show different things. Less mistakes parallax for one."""
_LARGEST_PARTS, _SOUGHT_PARTS = 16, 2
"""The parts of a hole that are looked for in their place in each view, and all over it. More take longer."""


@dataclass(frozen=True)
class Choice(Generic[_Key]):
    chosen: list[_Key]
    """The best views, each the one that adds most to those before it."""
    unmatched: list[_Key]
    """The views that could not be laid over the photo."""
    passed_over: int
    """How many more views saw the hole than were chosen."""


def choose(
    image: Sketch,
    hole: np.ndarray,
    keys: Iterable[_Key],
    sketch_of: Callable[[_Key], Sketch | None],
    count: int | None = None,
    *,
    has_copies: bool = False,
    matcher: Matcher | None = None,
) -> Choice[_Key]:
    """The views that best see a `hole` of the photo that `image` is a sketch of. Only a few are held at once.

    Args:
        sketch_of: The sketch of the view with a key, or None if it is not to be used.
        count: How many views to choose. By default, as many as the hole needs.
        has_copies: Whether cropped or graded copies of the photo may be among the views, as in a folder.
    """
    shortlist = _Shortlist[_Key](image, hole, count, has_copies, matcher)
    shortlist.add((key, sketch) for key in keys if (sketch := sketch_of(key)))
    wanted = count or USUAL_VIEWS
    for key in shortlist.unmatched[:wanted]:  # Another season or a wide angle takes more than keypoints.
        if len(shortlist.ranking) < wanted and (sketch := sketch_of(key)):
            shortlist.add([(key, sketch)], thorough=True)
    chosen = shortlist.chosen()
    return Choice(chosen, shortlist.unmatched, len(shortlist.ranking) - len(chosen))


class _Candidate(NamedTuple):
    visibility: np.ndarray
    """How well the view would see each sample of the hole if nothing stood in the way, from 0 to 1."""
    blocked: np.ndarray
    """At which samples it shows the masked thing too."""
    grey: np.ndarray
    """What it shows at each sample, at the photo's exposure."""
    thumbnail: np.ndarray

    def repeats(self, other: "_Candidate") -> bool:
        return look_alike(self.thumbnail, other.thumbnail) and np.abs(self.grey - other.grey).max() < _OTHER_GREY


class _Shortlist(Generic[_Key]):
    """The best of the views that have been added so far.

    Attributes:
        ranking: Those views, each the one that adds most to those before it. It is longer than the choice.
    """

    def __init__(
        self, image: Sketch, hole: np.ndarray, count: int | None, has_copies: bool, matcher: Matcher | None
    ) -> None:
        self._image = image
        self._hole = touched(hole, image.shape)
        self._count = count
        self._has_copies = has_copies
        self._matcher = matcher
        self._samples = _samples_of(self._hole)
        self._cutouts = _cutouts(image, self._hole)
        self._thumbnail = thumbnail(image.rgb)
        self._keypoint_matches: dict[_Key, int] = {}
        self.ranking: dict[_Key, _Candidate] = {}

    def add(self, views: Iterable[tuple[_Key, Sketch]], thorough: bool = False) -> None:
        """Judge these views, a few at a time. `thorough` matches them as a fill would."""
        self._image.keypoints()
        remaining = iter(views)
        while batch := dict(islice(remaining, thread_count())):
            verdicts = for_each(lambda view: self._judge(view, thorough), batch.values())
            for key, view in batch.items():
                verdict = verdicts[view]
                self._keypoint_matches.pop(key, None)
                if isinstance(verdict, int):
                    self._keypoint_matches[key] = verdict
                elif verdict and not any(verdict.repeats(other) for other in self.ranking.values()):
                    self.ranking = _ranked(self.ranking | {key: verdict}, 2 * max(self._count or 0, MOST_VIEWS))

    @property
    def unmatched(self) -> list[_Key]:
        """The views whose keypoints are too few to place them, the most promising first."""
        return sorted(self._keypoint_matches, key=lambda key: -self._keypoint_matches[key])

    def chosen(self) -> list[_Key]:
        """The usual number of views, and each further one that is the first to see a good part of some hole.

        Many holes are a crowd, which stands in the views too, so each hole beyond the second adds a view.
        """
        if self._count is not None:
            return list(self.ranking)[: self._count]
        holes = ndimage.label(self._hole)[1]
        usual = MOST_VIEWS if self._hole.all() else max(USUAL_VIEWS, holes + 1)
        seen = np.maximum.accumulate([np.zeros(_SAMPLES), *_unoccluded(self.ranking).values()]) > _VISIBLE
        is_needed = (seen[1:] & ~seen[:-1]).sum(1) > _SAMPLES / (4 * holes)
        return [key for rank, key in enumerate(self.ranking) if rank < usual or is_needed[rank]][:MOST_VIEWS]

    def _judge(self, view: Sketch, thorough: bool) -> _Candidate | int | None:
        """A candidate, or the number of keypoint matches of a view that cannot be placed, or None for a copy."""
        hidden = self._hole & (not self._hole.all())  # All of the photo is sought when whatever moved is to go.
        matches = None if thorough else self._image.matches(view)
        laid = overlay(self._image, view, hidden, matches, self._matcher)
        if laid is None:
            return len(matches[0]) if matches else 0
        small = thumbnail(view.rgb)
        # A view with the photo's own framing has been compared at full size, which shows a fainter blemish.
        is_reframed = self._has_copies and not look_alike(small, self._thumbnail)
        if is_reframed and is_copy(self._image.rgb, self._hole, ungraded(laid, hidden), UNGRADED_SLACK):
            return None
        exposure = np.median((laid.grey.astype(np.int16) - self._image.grey)[laid.seen]) if laid.seen.any() else 0
        grey = laid.grey.ravel()[self._samples] - np.float32(exposure)
        return _Candidate(self._visibility(laid, view), self._blocked(laid), grey, small)

    def _visibility(self, laid: Overlay, view: Sketch) -> np.ndarray:
        """A view sees a place well if it is in its frame, sharp, and close to matches."""
        shape = self._hole.shape
        (xy, yy), (xx, yx) = (np.moveaxis(step, -1, 0) for step in np.gradient(laid.positions, axis=(0, 1)))
        sharpness = np.sqrt((xx * yy - xy * yx).ravel()[self._samples].clip(0)) * view.zoom / self._image.zoom
        focus = min(view.sharpness / (self._image.sharpness + 1e-6), 1)
        gap = KDTree(laid.points).query(pixel_grid(shape).reshape(-1, 2)[self._samples], 8)[0].mean(1)
        seen = laid.seen.ravel()[self._samples]
        return seen * focus * np.sqrt(sharpness.clip(0, 1)) / (1 + gap / (0.3 * np.sqrt(np.prod(shape))))

    def _blocked(self, laid: Overlay) -> np.ndarray:
        """At which samples the view shows something that is masked in the photo."""
        cover = np.zeros(laid.view.shape, bool)
        view = laid.as_aligned() if self._cutouts else None
        for rank, cutout in enumerate(self._cutouts):
            if view and (sighting := follow(cutout, view, searches=rank < _SOUGHT_PARTS)).is_shown:
                cover |= drawn(cutout.mask, sighting.positions, cover.shape)
        return lookup(cover, laid.positions).ravel()[self._samples]


def _cutouts(image: Sketch, hole: np.ndarray) -> list[Cutout]:
    """The largest parts of a hole, the largest first. All of the photo is no thing."""
    photo = View(image.rgb)
    pieces = [] if hole.all() else pieces_of(hole, "part", hole.shape)
    pieces = sorted(pieces, key=lambda piece: -np.count_nonzero(piece.outline))[:_LARGEST_PARTS]
    cutouts = (Cutout.of(photo, piece.window, piece.outline, image.known & ~hole) for piece in pieces)
    return [cutout for cutout in cutouts if cutout]


def _samples_of(hole: np.ndarray) -> np.ndarray:
    """The flat indices of `_SAMPLES` pixels, shared equally among the parts of the hole."""
    pixels = np.flatnonzero(hole)
    parts = ndimage.label(hole)[0].ravel()[pixels]
    running = np.cumsum(1 / np.bincount(parts)[np.sort(parts)])
    places = running.searchsorted((np.arange(_SAMPLES) + 0.5) * running[-1] / _SAMPLES)
    return pixels[parts.argsort(kind="stable")][places]


def _unoccluded(candidates: dict[_Key, _Candidate]) -> dict[_Key, np.ndarray]:
    """Each view's visibility, lowered where it is blocked, or differs from two unblocked views that agree."""
    views = candidates.values()
    greys = np.array([np.where((view.visibility > 0) & ~view.blocked, view.grey, np.nan) for view in views])
    is_confirmed = np.array([(np.abs(greys - grey) < _OTHER_GREY).sum(0) > 1 for grey in greys])
    return {
        key: view.visibility * np.where(view.blocked | is_confirmed.any(0) & ~confirmed, _OCCLUDED, 1)
        for (key, view), confirmed in zip(candidates.items(), is_confirmed, strict=True)
    }


def _ranked(candidates: dict[_Key, _Candidate], count: int) -> dict[_Key, _Candidate]:
    sights = {key: sight for key, sight in _unoccluded(candidates).items() if sight.mean() > 0.002}
    return {key: candidates[key] for key in islice(by_coverage(sights), count)}
