"""Find what is masked in the views in which it stands too, so that no view paints it back.

A mask has two meanings. One outlines a thing that is to go. The other cuts across surfaces that are to be restored,
as a scratch does. A thing stands out in depth, and neither its texture nor its colours run on beyond the mask.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..base.fields import length, pixel_grid, spread, touched
from ..detection.objects import Found, area, paint, pieces_of
from ..geometry import AlignedView, Guide, View
from ..geometry.cutout import Cutout
from ..geometry.following import Sighting, affine_of, follow, follow_colours
from ..geometry.palette import unlikeness
from ..geometry.threads import for_each
from .frame import Frame
from .silhouette import silhouette

MASKED = "masked"
"""The label of a thing that has no other name."""

_APART = 1 / 3
"""How plainly a masked part must be a thing. Less invents what the views could have restored."""
_LEAST_RELIEF, _FEWEST_PIXELS = 0.7, 30
"""The parallax, in pixels of a cut-out, that matching alone may be off by, and the pixels that it is measured on."""
_MOST_SOUGHT = 8
"""Only this many things are sought all over a view, the largest first. More take longer."""


def standing_in_views(
    photo: Frame, guide: Guide, named: Sequence[Found], masked: np.ndarray | None, are_standing: bool = False
) -> dict[View, list[Found]]:
    """The outlines, in each view of the `guide`, of the things of the photo that stand there too.

    Args:
        named: Things that are known to be things.
        masked: (H, W): a mask whose other pieces are sought too, if they turn out to be things.
        are_standing: Whether the things are known to be in the views, so that their colours are proof enough.
    """
    whole = photo.view(guide.image.pixels)
    pieces = _pieces(masked, named, whole.shape) if masked is not None else []
    outlines: dict[View, list[Found]] = {}
    things = sorted([*named, *pieces], key=lambda thing: -area(thing.corners)) if guide.views else []
    for rank, thing in enumerate(things):
        cutout = Cutout.of(whole, thing.window, thing.region(photo.shape), guide.image.known)
        if cutout is None:
            continue
        sightings = _sightings(
            cutout, guide.views, any(thing is other for other in named), are_standing, rank < _MOST_SOUGHT
        )
        for sighting, outline in for_each(silhouette, sightings).items():
            source = sighting.view.source
            outlines.setdefault(source, []).extend(pieces_of(outline, thing.label, source.full_shape, has_margin=True))
    return outlines


def _pieces(masked: np.ndarray, named: Sequence[Found], shape: tuple[int, int]) -> list[Found]:
    """The largest pieces of a mask that hold none of the `named` things, at this working `shape`."""
    pieces = pieces_of(touched(masked, shape), MASKED, masked.shape, has_margin=True)
    pieces = sorted(pieces, key=lambda piece: -np.count_nonzero(piece.outline))[:_MOST_SOUGHT]
    taken = paint(named, masked.shape)
    return [piece for piece in pieces if not named or not piece.share_in(taken)]


def _sightings(
    cutout: Cutout, views: Sequence[AlignedView], is_a_thing: bool, stands_out: bool, searches: bool
) -> Iterator[Sighting]:
    """Where the views show a cut-out, unless it is no thing but a part of the scene."""
    if not is_a_thing and unlikeness(*cutout.palettes) < _APART:  # No depth could make up for that.
        return
    sightings = list(for_each(lambda view: follow(cutout, view, searches), views).values())
    stands_out = stands_out or any(sighting.is_shown and _apartness(sighting) > _APART for sighting in sightings)
    for sighting in sightings if is_a_thing or stands_out else []:
        if not sighting.is_shown and stands_out and searches and not sighting.view.is_same_spot:
            sighting = follow_colours(cutout, sighting.view)
        if sighting.is_shown:
            yield sighting


def _apartness(sighting: Sighting) -> float:
    """From 0 to 1: how plainly a cut-out stands out in depth, and ends within its mask."""
    cutout = sighting.cutout
    grid = pixel_grid(cutout.mask.shape)
    inside = sighting.matched & cutout.deep
    if inside.sum() < _FEWEST_PIXELS:
        return 0
    ring = sighting.explains(sighting.background) & cutout.ring
    runs_on = 0.0
    if ring.sum() >= _FEWEST_PIXELS:
        rigid = cv2.transform(grid, sighting.rigid)
        runs_on = sighting.explains(rigid + spread(sighting.positions - rigid, inside))[ring].mean()
    else:  # Plain surroundings have no texture that could run on, and only the alignment says how deep they lie.
        ring = cutout.ring
    if ring.sum() < _FEWEST_PIXELS:
        return 0

    # The alignment may follow the thing inside the hole, so its surroundings are continued from the ring alone.
    to_cutout = np.linalg.pinv(sighting.rigid[:, :2])
    plane = cv2.transform(grid, affine_of(grid[ring], sighting.background[ring]))
    relief = np.median(length(cv2.transform(sighting.background - plane, to_cutout))[ring])
    surface = plane + spread(sighting.background - plane, ring)
    parallax = cv2.transform(sighting.positions - surface, to_cutout)[inside]
    usual = np.median(parallax, 0)
    lead = np.quantile(parallax @ usual, 0.25) / (np.hypot(*usual) + 1e-9)
    return float(min(lead / max(relief, _LEAST_RELIEF), 1) * (1 - runs_on) * unlikeness(*cutout.palettes))
