"""Cut a hole among its views: each place goes to one or stays unseen, and views that contradict the choice drop out."""

from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from ..base.fields import closed, dilate, erode, opened, reduced, resize, touched
from ..detection.objects import Found
from ..geometry import Guide, View
from ..geometry.layers import Layer, are_twins, each_warp
from ..images import bounds
from .comparison import Comparison, Picture, outline_owner
from .cut import cut
from .extents import shadow_of
from .scene import Frame
from .strangers import Unwanted, shown

_MOST_CELLS, _MARGIN = 12_000, 40
"""The most cells of the hole that are cut, and the pixels around it in which the views are compared with the photo."""
_BLAME_COST, _DOUBT_COST = 0.25, 0.03
"""The costs of a view where others outvote it or it alone has a shadow, and where geometry does not trust it."""
_UNSEEN_COST, _STRANGER_COST, _NEVER = 0.6, 3.0, 50.0
"""The costs of inventing a cell, of a stranger's outline, and of a view that does not show the cell."""
_HIDDEN_SEAM = 0.1
"""How plainly a border to what is invented shows."""
_FULL_SHADOW = 0.15
"""The darkening, as a log, that counts as a shadow in full."""
_CLEAR_OUTLINE = 0.25
"""The contrast between two views' edges around a change that blames one in full. Less blames the sharper view."""
_PLAINLY_FOREIGN = 0.5
"""The difference of log colour that no misalignment explains."""
_MOST_BLAME = 0.6
"""The blame from which a view with parallax drops out. Less leaves the denoiser too little to choose from."""
_BESIDE = 8
"""The cells around a stranger in which a difference is his, and around a hole in which one would tint the fill."""
_CLOSE_BY = 20
"""The pixels around a doubtful place that a close look takes in. Fewer show too little of a figure."""
_EVIDENCE, _FEWEST_CELLS = 0.12, 20
"""How much of a thing's place another picture must show, to tell whether it is there too."""
_NEARLY_ALL_SEEN = 0.98
"""The share of a hole that must be seen before further views are spared."""


class Sources(NamedTuple):
    guide: Guide
    """The guide, without the parts of views that the cut does not allow."""
    strangers: dict[View, list[Found]]
    chosen: list[View]
    """The views that got a part of the hole."""
    foreign: np.ndarray
    """(H, W): what stands beside the hole in the photo alone, such as a neighbour who stays."""
    is_settled: bool
    """Whether a further view would add little: nearly all is seen, and no two views stand one against one."""


def choose_sources(guide: Guide, hole: np.ndarray, frames: dict[View, Frame], unwanted: Unwanted) -> Sources:
    """Cut the `hole` among the views of a `guide`.

    The detector looks at a view only where it would be used, and only if no other view confirms it there. That look
    misses small figures in a crowd, so it looks again, closely, at what a view from the same spot still brings in
    against the others.
    """
    views = guide.by_view()
    if not views or not hole.any():
        return Sources(guide, {}, [], np.zeros_like(hole), False)
    grid, strangers = _Grid(guide, hole), {view: list[Found]() for view in views}
    covers, judged = np.zeros((len(views), 2, *hole.shape), bool), set[int]()

    def finds_more(index: int, view: View, closely: bool) -> bool:
        known, count = frames[view].found.get((unwanted.segmenter, tuple(unwanted.classes))), len(strangers[view])
        used = (labels == index + 1) | (grid.differs(index, labels) > 0.5) & ~grid.ruled_out(index, labels, covers)
        if closely or known is not None or not unwanted.classes:
            used &= ~grid.confirmed[index]
        copied = grid.enlarged(opened(used & grid.disputed, 2, 2) & are_twins(views[view]) if closely else used) & hole
        around = dilate(copied, _CLOSE_BY) if closely else hole
        for found in [*(known or []), *unwanted.search(frames[view], views[view], around, copied)]:
            if id(found) not in judged and (cover := grid.cover(found, index, hole, unwanted)):
                strangers[view].append(found)
                covers[index] |= cover
            judged.add(id(found))
        return len(strangers[view]) > count

    labels = grid.cut(covers[:, 0])
    for closely in (False, True) if unwanted.searches else ():
        # Each stranger changes the cut, which may then use a place that has not been searched.
        while sum(finds_more(index, view, closely) for index, view in enumerate(views)):
            labels = grid.cut(covers[:, 0])

    def without(layer: Layer, cover: np.ndarray) -> Layer:
        return layer.without(cover, guide.image) if cover.any() else layer

    allowed = [
        each_warp(layers, without, covers[index] | grid.enlarged(grid.ruled_out(index, labels, covers)))
        for index, layers in enumerate(views.values())
    ]
    guide = Guide(guide.image, [layer for layers in allowed for layer in layers], guide.matched)
    undecided = erode(grid.disputed & ~grid.confirmed.any(0) & ~grid.small(covers[:, 0].max(0)), 1)
    chosen = [view for label, view in enumerate(views, 1) if (labels == label).any()]
    return Sources(
        guide, strangers, chosen, grid.foreign(), guide.seen(hole) > _NEARLY_ALL_SEEN and not undecided.any()
    )


class _Grid:
    """The hole and its surroundings in cells. Label 0 is the photo, the views follow, and the last is unseen.

    Attributes:
        confirmed: (views, h, w): where another view shows the same.
        disputed: (h, w): where some two views differ.
        blame: (views, h, w), from 0 to 1: how clearly a view shows a thing or a shadow that does not belong there.
    """

    def __init__(self, guide: Guide, hole: np.ndarray) -> None:
        self.size, self.box = hole.shape, bounds(hole, _MARGIN)
        self.shape = reduced(hole[self.box].shape, max(2, np.sqrt(hole.sum() / _MOST_CELLS)))
        self.views, self.hole = list(guide.by_view().values()), self.small(hole)
        self.pictures = [Picture(guide.image.rgb, guide.image.known), *map(Picture.of, self.views)]
        self.comparison = comparison = Comparison([picture.part(self.box, self.shape) for picture in self.pictures])
        known, others = comparison.known[1:], ~np.eye(len(self.views), dtype=bool)[..., None, None]
        self.confirmed = ((comparison.differs[1:, 1:] < 0.5) & others & known).any(1) & known
        self.disputed = (comparison.differs[1:, 1:] > 0.5).any((0, 1)) & self.hole
        self.blame = comparison.outvoted[1:].copy()
        if self.disputed.any():
            fits = np.array([layers[0].fits(hole) for layers in self.views])
            self.blame = np.maximum(self.blame, np.maximum(self._alone(), self._in_front()))
            self.blame = np.minimum(self.blame + self._shaded(fits), 1)
        trust = np.stack([resize(layers[0].trust[self.box], self.shape) for layers in self.views])
        costs = _DOUBT_COST * (1 - trust / (trust.max(0) + 1e-9)) + _BLAME_COST * self.blame + _NEVER * ~known
        self.costs = np.r_[np.full((1, *self.shape), _NEVER), costs, np.full((1, *self.shape), _UNSEEN_COST)]
        self.visible = np.pad(comparison.differs, ((0, 1), (0, 1), (0, 0), (0, 0)), constant_values=_HIDDEN_SEAM)

    def _alone(self) -> np.ndarray:
        """Where each view is plainly foreign to two others that agree, however well it fits around the hole."""
        known, alone = self.comparison.known[1:], np.zeros_like(self.confirmed)
        for index in range(len(known) if len(known) > 2 else 0):
            gaps = np.stack([self.comparison.foreign(index + 1, other, 2) for other in range(1, len(known) + 1)])
            is_alone = known[index] & self.confirmed.any(0) & ((gaps > _PLAINLY_FOREIGN) | ~self.confirmed).all(0)
            alone[index] = dilate(opened(is_alone, 3, 3), 2) & ~self.confirmed[index]
        return alone

    def _in_front(self) -> np.ndarray:
        """How clearly each view has the outline of a thing where it stands one against one with another.

        Only views from the photo's spot are asked, since parallax also puts an edge where another view has none.
        """
        comparison, known = self.comparison, self.comparison.known[1:]
        evidence = np.zeros(known.shape, np.float32)
        undecided = self.hole & ~self.confirmed.any(0)
        for a, b in combinations(np.flatnonzero(comparison.exact), 2):
            changed = opened(comparison.differs[a + 1, b + 1] > 0.5, 2, 2)
            if (changed & undecided).any():
                border = dilate(changed, 1) & ~erode(changed, 2) & erode(known[a] & known[b], 1)
                owner = outline_owner(comparison.logs[a + 1], comparison.logs[b + 1], changed, border)
                evidence[a], evidence[b] = np.maximum(evidence[a], owner), np.maximum(evidence[b], -owner)
        return np.minimum(evidence / _CLEAR_OUTLINE, 1) * ~self.confirmed

    def _shaded(self, fits: np.ndarray) -> np.ndarray | float:
        """How clearly each view that `fits` closely has a shadow that the other views and the photo lack."""
        if not fits.any():
            return 0
        comparison = self.comparison
        # A dark edge that is merely out of place is no shadow, so each counts with the darkest that it has nearby.
        darkest = np.stack([cv2.erode(light, np.ones((5, 5))) for light in comparison.ground[1:]])
        lit = np.minimum((darkest * comparison.known[1:]).max(0), comparison.ground[0])
        return np.minimum(lit - comparison.light[1:], comparison.dips[1:]).clip(0) * fits[:, None, None] / _FULL_SHADOW

    def small(self, mask: np.ndarray) -> np.ndarray:
        return touched(mask[self.box], self.shape)

    def enlarged(self, cells: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[self.box] = resize(cells.astype(np.float32), mask[self.box].shape) > 0.3
        return mask

    def cut(self, strangers: np.ndarray) -> np.ndarray:
        """The labels. Where the views agree, the first that has the cell will do, so only disputes are cut."""
        costs = self.costs.copy()
        costs[1:-1] += _STRANGER_COST * np.stack([self.small(own) for own in strangers])
        start, free = (costs <= _UNSEEN_COST).argmax(0) * self.hole, dilate(self.disputed, 3) & self.hole
        labels = cut(costs, self.visible, np.where(free | self.comparison.known[0] & ~self.hole, start, -1), free)
        return np.where(free, labels, start)

    def differs(self, index: int, labels: np.ndarray) -> np.ndarray:
        """How plainly a view differs from the source that each cell has."""
        return np.take_along_axis(self.visible[index + 1], labels[None], 0)[0]

    def ruled_out(self, index: int, labels: np.ndarray, covers: np.ndarray) -> np.ndarray:
        """Where a view shows something else than the source that the cut chose, in and next to the hole.

        With parallax, two views may both be a little off. The denoiser judges that better, unless one is to blame.
        """
        differs = self.differs(index, labels)
        core = opened((differs > 0.95) & self.hole, 2, 2)
        if not self.pictures[index + 1].is_exact:
            core &= (self.blame[index] > _MOST_BLAME) | dilate(self.small(covers[index, 0]), _BESIDE)
        return dilate(closed(dilate(core, 3) & (differs > 0.3), 1), 1) & (labels != index + 1)

    def foreign(self) -> np.ndarray:
        """(H, W): where exact views outvote the photo beside the hole."""
        outvoted = (self.comparison.outvoted[0] > 0.5) & (self.comparison.exact.sum() > 1)
        return self.enlarged(dilate(opened(outvoted, 2, 2), 1) & dilate(self.hole, _BESIDE))

    def cover(self, found: Found, index: int, hole: np.ndarray, unwanted: Unwanted) -> list[np.ndarray]:
        """What a thing hides in each layer of its view, with its shadow; nothing if it belongs to the place."""
        layers, known, own = self.views[index], self.comparison.known, index + 1
        if not ((first := shown(layers[0], found, generous=True)) & hole).any():
            return []
        wide = [first, first if are_twins(layers) else shown(layers[1], found, generous=True)]
        # What it seems to carry may be a bin that is always there, and the ground in a loose box is always there.
        core = shown(layers[0], found if found.core is None else found._replace(outline=found.core))
        body = erode(self.small(core), 2) & known[own]
        others, least = [at for at in range(1, len(known)) if at != own], max(_EVIDENCE * body.sum(), _FEWEST_CELLS)
        witnesses = (at for at in (0, *others) if (body & known[at]).sum() >= least)
        shows = {at: self.comparison.are_alike(at, own, body & known[at]) for at in witnesses}
        if shows.get(0, found.label not in unwanted.classes and any(shows.values())):
            return []
        if self.pictures[own].is_exact and shows and not any(shows.values()):  # It moved: what stayed is ground.
            wide = [part & (core | ~self.enlarged(erode(self.confirmed[index], 1))) for part in wide]
        if len(others) > 1:  # They outvote its shadow.
            return wide
        # Where no picture shows the ground, the photo's smooth continuation tells whether the view is darker.
        ground = Picture(self.pictures[0].colours, np.ones_like(hole))
        shadow = shadow_of(wide[0], [self.pictures[own], ground, *(self.pictures[at] for at in others)])
        return [part | shadow for part in wide]
