"""Tell the things of a photo that its views show too from those that moved."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.fields import grey, length, pixel_grid, plane_of, project, rescale, resize
from ..detection.objects import Found, window_of
from ..geometry import Guide
from ..geometry.layers import Layer
from .comparison import find_region
from .frame import Frame
from .scene import Overview

_IN_VIEW, _FEWEST_PIXELS = 0.2, 16
"""How much of a thing a view must have in its frame, to tell whether it stands there too."""


def moved(overview: Overview, things: Sequence[Found]) -> list[Found]:
    """The `things` that at least half of the views which see their place do not show there."""
    sightings = _Sightings(overview.scene.photo, overview.guide)

    def has_moved(region: np.ndarray, size: float) -> bool | None:
        shown = [shift is not None for _, shift in sightings.of(region, size)]
        return 2 * sum(shown) <= len(shown) if shown else None

    regions = [(thing, region) for thing in things if has_moved(region := sightings.region(thing), region.sum())]
    # The views show more of a parked car that a passing one half hides, so shared places are held against neither.
    shared = np.sum([region for _, region in regions], 0) > 1
    return [thing for thing, region in regions if has_moved(region & ~shared, region.sum()) is not False]


class _Sightings:
    def __init__(self, photo: Frame, guide: Guide) -> None:
        self.photo = photo.view(guide.image.pixels)
        self.views = [(view.main, grey(view.main.rendered), _reach(view.main)) for view in guide.views]

    def region(self, thing: Found) -> np.ndarray:
        """A thing's outline at working size, without any margin: the ground around it is the same in every view."""
        rows, columns = thing.window
        region = np.zeros(self.photo.shape, bool)
        corners = np.array([[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]], np.float32)
        box = window_of(rescale(corners, self.photo.full_shape, region.shape).round().ravel(), region.shape)
        region[box] = resize(thing.outline.astype(np.float32), region[box].shape) > 0.5
        return region

    def of(self, region: np.ndarray, size: float) -> Iterator[tuple[Layer, np.ndarray | None]]:
        """Each view that has enough of a thing of this `size` in its frame, and where it shows the `region`."""
        for layer, picture, reach in self.views:
            if (part := region & (layer.prior > 0)).sum() >= max(_IN_VIEW * size, _FEWEST_PIXELS):
                yield layer, find_region(self.photo.grey, picture, part, min(reach, 2 * int(np.sqrt(size))))


def _reach(layer: Layer) -> int:
    """The pixels by which a thing may be off in a view that is aligned to the background: a few times its parallax."""
    if (plane := plane_of(layer.positions)) is None:
        return 1
    offsets = project(layer.positions[::8, ::8], np.linalg.inv(plane)) - pixel_grid(layer.prior.shape)[::8, ::8]
    return 1 + round(min(3 * np.quantile(length(offsets), 0.9), max(layer.prior.shape) / 8))
