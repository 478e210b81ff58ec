"""The alignment of a whole photo: with the views that are worth it, and kept for the next call on that photo."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base.fields import touched
from ..geometry import Guide, Matcher, View, build_guide
from ..geometry.copies import is_copy, thumbnail
from ..geometry.overlay import Sketch, overlay
from ..geometry.selection import MOST_VIEWS, USUAL_VIEWS, needed, ranked, samples_of, sight
from ..geometry.threads import for_each

Context = Sequence[tuple[np.ndarray, np.ndarray | None]]
"""Each view's colours, and the pixels in it to ignore."""

_UNMATCHED, _COPY = "does not match", "is a copy of"


class Aligned(NamedTuple):
    guide: Guide
    numbers: dict[View, int]
    """The place of each of its views in the context."""
    left_out: dict[int, str]
    """By that place: why, in words that go between the view's name and the photo's."""


class Alignment:
    """Pass one to several calls on a photo and its views, such as a second pass over a result, to align them once.

    Args:
        most_pixels: Match at no more than this area. Each window is then corrected at its own.
    """

    def __init__(self, most_pixels: int | None = None) -> None:
        self._most_pixels = most_pixels
        self._key: tuple = ()
        self._last: Aligned | None = None

    def of(
        self, rgb: np.ndarray, hole: np.ndarray, views: Context, pixels: int, matcher: Matcher | None = None
    ) -> Aligned:
        """At an area of `pixels`. Other views, or another photo, are aligned afresh."""
        pixels = min(pixels, self._most_pixels or pixels)
        image = View(rgb, hole, pixels)
        marks = (
            (view.shape, thumbnail(view).tobytes(), own if own is None else hash(own.tobytes())) for view, own in views
        )
        key, last = (rgb.shape, pixels, matcher, *marks), self._last
        if last and key == self._key and _is_same(last.guide.image, image):
            if np.array_equal(last.guide.image.known, image.known) and np.array_equal(last.guide.image.rgb, image.rgb):
                return last
            layers = for_each(lambda index: last.guide.layers[index].fitted_to(image), range(len(last.guide.layers)))
            return last._replace(guide=replace(last.guide, image=image, layers=list(layers.values())))

        left_out = {number: _COPY for number, (view, _) in enumerate(views) if is_copy(rgb, hole, view)}
        wanted = [number for number in range(len(views)) if number not in left_out]
        if len(wanted) > MOST_VIEWS:
            wanted, unmatched = _shortlist(image, {number: views[number] for number in wanted})
            left_out |= dict.fromkeys(unmatched, "hardly matches")
        numbers = {
            view: number for number, view in for_each(lambda number: View(*views[number], pixels), wanted).items()
        }
        guide = build_guide(image, list(numbers), matcher)
        left_out |= {number: _UNMATCHED for number, matched in zip(wanted, guide.matched, strict=True) if not matched}
        self._key, self._last = key, (aligned := Aligned(guide, numbers, left_out))
        return aligned


def _is_same(a: View, b: View) -> bool:
    """Whether they differ only in their holes, and in what has been filled since."""
    both = a.known & b.known
    return bool(both.mean() > 0.5 and (a.grey == b.grey)[both].mean() > 0.8)


def _shortlist(image: View, views: dict[int, tuple[np.ndarray, np.ndarray | None]]) -> tuple[list[int], list[int]]:
    """Of many views, those to align; and those that are not even tried, since their sketches do not match."""
    sketch = Sketch(image.rgb, ~image.known)
    hole = touched(~image.known, sketch.shape)
    samples = samples_of(hole)

    def judge(number: int) -> np.ndarray | None:
        laid = overlay(sketch, view := Sketch(*views[number]), hole)
        return None if laid is None else sight(laid, view, hole, samples)

    sights = {number: own for number, own in for_each(judge, views).items() if own is not None}
    order = ranked(list(sights), sights.__getitem__, 2 * MOST_VIEWS)
    chosen = [order[rank] for rank in needed([sights[number] for number in order], hole)]
    unmatched = [number for number in views if number not in sights]
    tries = MOST_VIEWS - len(chosen) if len(chosen) < USUAL_VIEWS else 0
    return sorted(chosen + unmatched[:tries]), unmatched[tries:]
