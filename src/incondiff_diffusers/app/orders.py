"""What the page sends with a job. Points and widths are in the pixels of the full photo."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_VIEWS = 8


class _Sent(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid", frozen=True)


class Stroke(_Sent):
    """A line drawn with a round tool."""

    tool: Literal["brush", "eraser", "protect"] = "brush"
    width: float = Field(gt=0, lt=32000)
    points: tuple[tuple[float, float], ...] = Field(min_length=1)
    at: int = 0
    """Its place in the order of the user's actions."""


class Choice(_Sent):
    """Whether a thing that was found is to go or to stay."""

    id: str
    taken: bool = True
    clicked: bool = False
    """A thing that was pointed at goes even if it stands in the views too."""
    spared: bool = False
    """Whether it stayed through a removal."""
    at: int = 0
    """The place, in the order of the user's actions, of the one that decided this."""


class Order(_Sent):
    """What the page holds. Pictures, things and marks are given by their ids."""

    photo: str
    views: tuple[str, ...] = Field((), max_length=MAX_VIEWS)
    names: tuple[str, ...] = ()
    only_moving: bool = False
    keep_strangers: bool = False
    point: tuple[float, float] | None = None
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, in place of a `point`."""
    things: tuple[Choice, ...] = ()
    strokes: tuple[Stroke, ...] = ()
    marks: str | None = None
    """The marks that the page shows, which are what a removal fills."""
    source: str | None = None
    """The one view to fill from, with whoever stands in it."""
    extend: str | None = None
    """How to widen the frame in the same pass, as `--extend` takes it."""
    seed: int = Field(0, ge=0)
    """A number that is added to the app's own seed."""
    everywhere: bool = False
    """Whether the views lose the marked things too."""
    clip: str = ""
    """The clip to take views from, or the `frame` with this number."""
    frame: int = Field(0, ge=0)
    result: str = ""
    """What this order gave, to be written in layers with this `ending`, and perhaps its `location`."""
    ending: Literal[".psd", ".psb", ".tif"] = ".psd"
    location: bool = True
