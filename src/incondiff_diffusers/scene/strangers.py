"""Search a view, where it would be copied, for the people and vehicles that must stay out of a fill."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..base import InputError
from ..base.fields import dilate, erode, lookup, nearest_pixels, pixel_grid, rescale
from ..detection import Segmenter
from ..detection.classes import RIDDEN, STRANGERS
from ..detection.objects import Found, area, window_of
from ..geometry import AlignedView, View
from ..geometry.layers import Layer
from .plan import Unwanted

_MOST_LOOKS = 5
"""The most searches of one view for one window. Fewer are faster, and miss small figures."""
_LOOK_SIDES = 208, 384
"""The least and the most side of a square with the area at which a part of a view is searched."""
_MARGIN = 0.2
"""The margin of a search, as a share of its size. A figure is found only if enough of it shows."""


class Lookout:
    """Loads the detector for one call, when it is first needed.

    Attributes:
        failure: Why it could not be loaded. It is not tried again in the same call.
    """

    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self.failure: str | None = None

    def segmenter(self) -> Segmenter | None:
        try:
            return None if self.failure else Segmenter(device=self.device)
        except InputError as error:
            self.failure = str(error)
            return None


class StrangerSearch:
    """The search of one photo's views for what is `unwanted`. It keeps its looks, so no place is searched twice."""

    def __init__(self, unwanted: Unwanted, lookout: Lookout) -> None:
        self.unwanted = unwanted
        self.lookout = lookout
        self._classes = tuple(dict.fromkeys([*unwanted.classes, *unwanted.passing, *STRANGERS]))
        self._parked = set(RIDDEN) - set(unwanted.passing)
        self._looks: dict[View, list[Look]] = {}

    def things(self, view: AlignedView, hole: np.ndarray, copied: np.ndarray) -> Iterator[Found]:
        """The things that a `view` shows where it is `copied` into a `hole`. A look takes in all of the hole nearby."""
        copied = dilate(erode(copied, 1), 1)
        for part in _clusters(hole & (view.main.prior > 0)):
            if (part & copied).any() and (look := self._look_at(view.source, _read_at(view, part))):
                yield from (
                    found for found in look.at(_read_at(view, part & copied)) if found.label not in self._parked
                )

    def _look_at(self, source: View, points: np.ndarray) -> "Look | None":
        looks = self._looks.setdefault(source, [])
        look = next((look for look in looks if look.holds(points)), None)
        if look is None and (segmenter := self.unwanted.segmenter or self.lookout.segmenter()):
            look = Look(source, points, segmenter, self._classes)
            looks.append(look)
        return look


def _read_at(view: AlignedView, region: np.ndarray) -> np.ndarray:
    """(N, 2): the points of its source that a `view` reads for a `region` of the photo."""
    return np.concatenate([layer.positions[region] for layer in view.layers])


def shown(layer: Layer, found: Found, generous: bool = False) -> np.ndarray:
    """(H, W): where a `layer` shows a thing of its source."""
    view = layer.source
    rows, columns = found.window
    points = rescale(layer.positions, view.shape, view.full_shape) - np.array([columns.start, rows.start], np.float32)
    return lookup(found.region(view.full_shape, generous), points)


def _clusters(mask: np.ndarray) -> list[np.ndarray]:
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


class Look:
    """One search of the part of a `view` around some `points` (N, 2) of its working size."""

    def __init__(self, view: View, points: np.ndarray, segmenter: Segmenter, classes: Sequence[str]) -> None:
        low, high = _span(points)
        margin = _MARGIN * (high - low).max() + 4
        limit = np.array(view.shape[::-1]) - 0.5
        zoom = view.full_shape[0] / view.shape[0]
        start = np.clip(low - margin, -0.5, limit - 1)
        stop = np.clip(high + margin, 0.5, limit)
        self.inner = np.where(start < 0, -np.inf, low - margin / 2), np.where(stop < limit, high + margin / 2, np.inf)
        side = np.sqrt((stop - start).prod())
        self.view = view
        self.size = (high - low).max()
        self.scale = float(np.clip(side * max(0.5 * zoom, min(zoom, 1.3)), *_LOOK_SIDES) / side)
        self.corner = (start + 0.5 / self.scale).astype(np.float32)
        self.shape = tuple(np.maximum((stop - start)[::-1] * self.scale, 2).astype(int))
        rgb = view.render(pixel_grid(self.shape) / self.scale + self.corner, cv2.INTER_CUBIC)
        self.glimpses = segmenter.glance(rgb, classes)
        self._found = dict[int, Found]()

    def holds(self, points: np.ndarray) -> bool:
        """Whether it would have found someone at these points: they lie well inside it, and are not lost in it."""
        low, high = _span(points)
        is_inside = (low >= self.inner[0]).all() and (high <= self.inner[1]).all()
        return bool(is_inside and 3 * (high - low).max() >= self.size)

    def at(self, points: np.ndarray) -> Iterator[Found]:
        """The things that touch these points, as found in all of the view at its own size."""
        within = np.zeros(self.shape, bool)
        within[nearest_pixels((points - self.corner) * self.scale, self.shape)] = True
        for index, glimpse in enumerate(self.glimpses):
            if within[window_of(glimpse.corners + np.array([-2, -2, 2, 2]), self.shape)].any():
                if index not in self._found:
                    self._found[index] = self._in_view(glimpse.outline())
                yield self._found[index]

    def _in_view(self, found: Found) -> Found:
        rows, columns = found.window
        view = self.view
        corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]], np.float32) - 0.5
        corners = rescale(corners / self.scale + self.corner, view.shape, view.full_shape) + np.array([[0.5], [-0.01]])
        return found._replace(window=window_of(corners.ravel(), view.full_shape))


def _span(points: np.ndarray) -> np.ndarray:
    return np.quantile(points[:: 1 + len(points) // 5000], [0.002, 0.998], 0)
