"""A plan says what to fill in a scene, and what must stay out of the fill. The pipeline carries it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..base.fields import resize
from ..detection import Segmenter
from ..detection.objects import Found
from ..images import Photo
from ..images.border import Border
from ..images.canvas import on_canvas
from ..images.panorama import Seam
from .copies import is_copy
from .frame import Frame
from .scene import Scene


@dataclass(frozen=True)
class Unwanted:
    """What must stay out of a fill, besides the people and vehicles that stand only in a view.

    Attributes:
        segmenter: By default, one that all calls share.
        classes: These stay out even where several views show one in the same place.
        passing: These count like people and vehicles.
        things: Things of the photo, which stay out of the views in which they stand too.
        hidden: (H, W): pixels of the photo that serve as no patch, such as someone who is kept.
        searches: False lets in whoever stands in the views.
        hides_passers: Whether the hole covers things that pass. The judge then reads it, to tell who is in front.
    """

    segmenter: Segmenter | None = None
    classes: Sequence[str] = ()
    passing: Sequence[str] = ()
    things: Sequence[Found] = ()
    hidden: np.ndarray | None = None
    searches: bool = True
    hides_passers: bool = False

    def named_in(self, view: Frame) -> list[Found]:
        """The things of the `passing` classes anywhere in a `view`."""
        return self.segmenter.find(view.rgb, self.passing) if self.segmenter and self.passing and self.searches else []


@dataclass(frozen=True)
class Plan:
    """One photo to fill.

    Attributes:
        photo: The photo at its own depth and with its metadata. The `scene` has it developed.
        border: What `extend` added around the caller's photo. It is a part of the `hole`.
    """

    photo: Photo
    scene: Scene
    hole: np.ndarray
    unwanted: Unwanted = field(default_factory=Unwanted)
    border: Border = field(default_factory=Border)

    @property
    def nbytes(self) -> int:
        planes = self.photo.colour, self.photo.alpha, self.hole, *self.scene.views
        return sum(plane.nbytes for plane in planes if plane is not None)

    def extended(self, border: Border) -> "Plan":
        """The plan on a canvas that is wider by this `border`."""
        if not any(border):
            return self
        photo = on_canvas(self.photo, border)
        sought = self.hole if self.hole.any() else ~self.hole
        rgb = self.scene.photo.rgb
        copies = (number for number, view in enumerate(self.scene.views) if is_copy(rgb, sought, view.rgb))
        scene = replace(self.scene, photo=Frame.of(photo), copies=frozenset(copies))
        things = [thing._replace(window=border.shifted(*thing.window)) for thing in self.unwanted.things]
        hidden = None if self.unwanted.hidden is None else border.padded(self.unwanted.hidden, False)
        unwanted = replace(self.unwanted, things=things, hidden=hidden)
        return Plan(photo, scene, border.padded(self.hole, True), unwanted, border)

    def opened_at(self, seam: Seam) -> "Plan":
        """The plan for a 360° photo that is cut open, with its views of the same shape cut in the same place."""

        def opened(mask: np.ndarray | None) -> np.ndarray | None:
            return None if mask is None else seam.opened(mask)

        def opened_frame(frame: Frame) -> Frame:
            return frame.mapped(seam.opened) if self.has_shape_of(frame) else frame

        views = [opened_frame(view) for view in self.scene.views]
        scene = replace(self.scene, photo=opened_frame(self.scene.photo), views=views)
        things = [_opened_thing(thing, seam, self.photo.size[0]) for thing in self.unwanted.things]
        unwanted = replace(self.unwanted, things=things, hidden=opened(self.unwanted.hidden))
        return Plan(Photo(scene.photo.rgb), scene, seam.opened(self.hole), unwanted, self.border)

    def has_shape_of(self, frame: Frame) -> bool:
        """Whether the photo has the aspect ratio of this `frame`."""
        return abs(frame.shape[1] / frame.shape[0] * self.hole.shape[0] / self.hole.shape[1] - 1) < 0.01


def _opened_thing(thing: Found, seam: Seam, width: int) -> Found:
    """A thing of a 360° photo of this `width`. The seam may run through it, so its new window spans the whole width."""
    rows, columns = thing.window
    strip = np.zeros((len(thing.outline), width), bool)
    strip[:, columns] = resize(thing.outline.astype(np.float32), strip[:, columns].shape) > 0.5
    strip = seam.opened(strip)
    return thing._replace(window=(rows, slice(0, strip.shape[1])), outline=strip, core=None)
