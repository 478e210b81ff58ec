"""Cut a hole among its views: each place goes to one or stays unseen, and views that contradict the choice drop out."""

from typing import NamedTuple

import numpy as np

from ..base.fields import closed, dilate, erode, opened, reduced, resize, touched
from ..detection.objects import Found
from ..geometry import Guide, View
from ..images import bounds
from .comparison import Comparison, Picture
from .cut import cut
from .extents import shadow_of
from .judging import SURE, judge, marked
from .plan import Unwanted
from .strangers import StrangerSearch, shown

_MOST_CELLS, _MARGIN = 12_000, 40
"""The most cells of the hole that are cut, and the pixels around it in which the views are compared with the photo."""
_BLAME_COST, _DOUBT_COST = 0.25, 0.03
"""The costs of a view where it is to blame, and where geometry does not trust it."""
_UNSEEN_COST, _STRANGER_COST, _NEVER = 0.6, 3.0, 50.0
"""The costs of inventing a cell, of a stranger's outline, and of a view that does not show the cell."""
_HIDDEN_SEAM = 0.1
"""How plainly a border to what is invented shows."""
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


def choose_sources(
    guide: Guide, hole: np.ndarray, search: StrangerSearch | None = None, whole_photo: np.ndarray | None = None
) -> Sources:
    """Cut the `hole` among the views of a `guide`, and keep out the strangers that a `search` finds.

    The detector looks at a view only where it would be used, and only if no other view confirms it there. That look
    misses small figures in a crowd, so it looks again, closely, at what a view from the same spot still brings in
    against the others.

    If the hole covers things that pass, give the `whole_photo` with them in it. The judge can then tell who passes in
    the views too, even in a single one. Without a `search`, they stay out like strangers.
    """
    views = guide.views
    if not views or not hole.any():
        return Sources(guide, {}, [], np.zeros_like(hole), False)
    grid = _Grid(guide, hole, whole_photo)
    strangers = {view.source: list[Found]() for view in views}
    # The judge also marks a shadow that only wandered with the sun, so a detector has the last word on its passers-by.
    covers = np.stack([grid.passers & (search is None)] * 2, 1)
    judged = set[int]()

    def finds_more(search: StrangerSearch, index: int, closely: bool) -> bool:
        view = views[index]
        count = len(strangers[view.source])
        used = (labels == index + 1) | (grid.differs(index, labels) > 0.5) & ~grid.ruled_out(index, labels, covers)
        if closely or not search.unwanted.classes:
            used &= ~grid.confirmed[index]
        if closely:
            used = opened(used & grid.disputed, 2, 2) & view.is_same_spot
        copied = grid.enlarged(used) & hole & ~grid.cleared[index]
        around = dilate(copied, _CLOSE_BY) if closely else hole
        for found in list(search.things(view, around, copied)):
            if id(found) not in judged and (cover := grid.cover(found, index, hole, search.unwanted)):
                strangers[view.source].append(found)
                covers[index] |= np.array(cover) & ~grid.cleared[index]
            judged.add(id(found))
        return len(strangers[view.source]) > count

    labels = grid.cut(covers[:, 0])
    for closely in False, True:
        # Each stranger changes the cut, which may then use a place that has not been searched.
        while search and sum(finds_more(search, index, closely) for index in range(len(views))):
            labels = grid.cut(covers[:, 0])

    allowed = [
        view.without(covers[index] | grid.enlarged(grid.ruled_out(index, labels, covers)), guide.image)
        for index, view in enumerate(views)
    ]
    guide = Guide(guide.image, allowed)
    undecided = erode(grid.disputed & ~grid.confirmed.any(0) & ~grid.small(covers[:, 0].max(0)), 1)
    chosen = [view.source for label, view in enumerate(views, 1) if (labels == label).any()]
    is_settled = guide.seen(hole) > _NEARLY_ALL_SEEN and not undecided.any()
    return Sources(guide, strangers, chosen, grid.foreign(), is_settled)


class _Grid:
    """The hole and its surroundings in cells. Label 0 is the photo, the views follow, and the last is unseen.

    Attributes:
        confirmed: (views, h, w): where another view shows the same.
        disputed: (h, w): where some two views differ.
        blame: (views, h, w), from 0 to 1: how clearly a view is outvoted, or the judge sees a thing in it.
        passers: (views, H, W): who passes in each view, if the judge could read the whole photo.
        cleared: (views, H, W): where it then says that a view shows the ground. No detector overrules that.
    """

    def __init__(self, guide: Guide, hole: np.ndarray, whole_photo: np.ndarray | None) -> None:
        self.size = hole.shape
        self.box = bounds(hole, _MARGIN)
        self.shape = reduced(hole[self.box].shape, max(2, np.sqrt(hole.sum() / _MOST_CELLS)))
        self.views, self.hole = guide.views, self.small(hole)
        self.pictures = [Picture(guide.image.rgb, guide.image.known), *map(Picture.of, self.views)]
        self.comparison = comparison = Comparison([picture.part(self.box, self.shape) for picture in self.pictures])
        known = comparison.known[1:]
        others = ~np.eye(len(self.views), dtype=bool)[..., None, None]
        self.confirmed = ((comparison.differs[1:, 1:] < 0.5) & others & known).any(1) & known
        self.disputed = (comparison.differs[1:, 1:] > 0.5).any((0, 1)) & self.hole
        self.passers = np.zeros((len(self.views), *hole.shape), bool)
        self.cleared = np.zeros_like(self.passers)
        self.blame = np.maximum(comparison.outvoted[1:], self._alone())
        if whole_photo is not None:
            self._find_passers(self._judge(Picture(whole_photo, np.ones_like(hole))))
        elif self.disputed.any():
            self._judge(self.pictures[0])
        trust = np.stack([resize(view.main.trust[self.box], self.shape) for view in self.views])
        costs = _DOUBT_COST * (1 - trust / (trust.max(0) + 1e-9)) + _BLAME_COST * self.blame + _NEVER * ~known
        self.costs = np.r_[np.full((1, *self.shape), _NEVER), costs, np.full((1, *self.shape), _UNSEEN_COST)]
        self.visible = np.pad(comparison.differs, ((0, 1), (0, 1), (0, 0), (0, 0)), constant_values=_HIDDEN_SEAM)

    def _alone(self) -> np.ndarray:
        """Where each view is plainly foreign to two others that agree, however well it fits around the hole."""
        known = self.comparison.known[1:]
        alone = np.zeros_like(self.confirmed)
        for index in range(len(known) if len(known) > 2 else 0):
            gaps = np.stack([self.comparison.foreign(index + 1, other, 2) for other in range(1, len(known) + 1)])
            is_alone = known[index] & self.confirmed.any(0) & ((gaps > _PLAINLY_FOREIGN) | ~self.confirmed).all(0)
            alone[index] = dilate(opened(is_alone, 3, 3), 2) & ~self.confirmed[index]
        return alone

    def _judge(self, photo: Picture) -> np.ndarray:
        """Add to the `blame`. Return each picture's chance of a passer-by in the box, finer than the cells."""
        height, width = photo.known[self.box].shape
        shape = min(2 * self.shape[0], height), min(2 * self.shape[1], width)
        chances = judge([picture.part(self.box, shape) for picture in (photo, *self.pictures[1:])])
        either = np.minimum(chances.passing + chances.obstruction, 1)
        self.blame = np.maximum(self.blame, [resize(chance, self.shape) for chance in either[1:]])
        return chances.passing

    def _find_passers(self, chances: np.ndarray) -> None:
        in_photo, *in_views = (self.enlarged(dilate(marked(chance), 2)) for chance in chances)
        behind_passer = dilate(in_photo, _BESIDE) & self.enlarged(self.comparison.known[1:].sum(0) > 1)
        for index, found in enumerate(in_views):
            # What two views agree on is thrown away only if the judge is sure.
            agreed = erode(self.confirmed[index], 2) & ~dilate(self.blame[index] > SURE, 2)
            self.passers[index] = found & ~self.enlarged(agreed)
            self.cleared[index] = behind_passer & ~self.passers[index]

    def small(self, mask: np.ndarray) -> np.ndarray:
        return touched(mask[self.box], self.shape)

    def enlarged(self, cells: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[self.box] = resize(cells.astype(np.float32), mask[self.box].shape) > 0.3
        return mask

    def cut(self, strangers: np.ndarray) -> np.ndarray:
        """The labels. Where the views agree, the first that has the cell will do, so only disputes are cut."""
        costs = self.costs.copy()
        costs[1:-1] += _STRANGER_COST * np.stack([self.small(cover) for cover in strangers])
        start = (costs <= _UNSEEN_COST).argmax(0) * self.hole
        free = dilate(self.disputed, 3) & self.hole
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
        view = self.views[index]
        known = self.comparison.known
        label = index + 1
        first = shown(view.main, found, generous=True)
        if not (first & hole).any():
            return []
        wide = [first, first if view.is_same_spot else shown(view.warps[1], found, generous=True)]
        # What it seems to carry may be a bin that is always there, and the ground in a loose box is always there.
        core = shown(view.main, found if found.core is None else found._replace(outline=found.core))
        body = erode(self.small(core), 2) & known[label]
        others = [other for other in range(1, len(known)) if other != label]
        least = max(_EVIDENCE * body.sum(), _FEWEST_CELLS)
        witnesses = (other for other in (0, *others) if (body & known[other]).sum() >= least)
        shows = {other: self.comparison.are_alike(other, label, body & known[other]) for other in witnesses}
        if shows.get(0, found.label not in unwanted.classes and any(shows.values())):
            return []
        if view.is_same_spot and shows and not any(shows.values()):  # It moved: what stayed is ground.
            wide = [part & (core | ~self.enlarged(erode(self.confirmed[index], 1))) for part in wide]
        if len(others) > 1:  # They outvote its shadow.
            return wide
        # Where no picture shows the ground, the photo's smooth continuation tells whether the view is darker.
        ground = Picture(self.pictures[0].colours, np.ones_like(hole))
        shadow = shadow_of(wide[0], [self.pictures[label], ground, *(self.pictures[other] for other in others)])
        return [part | shadow for part in wide]
