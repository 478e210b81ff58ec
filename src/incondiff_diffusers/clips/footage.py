"""A clip as a source of stills: the sharpest frame of each short stretch."""

import os
from collections.abc import Iterator
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.errors import InputError, describe, require
from ..base.fields import sharpness
from ..base.files import local
from ..images import Photo
from ..images.formats import is_video
from .motion import own_clip

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.1, 3.0
"""The limits of a stretch. Shorter ones see more, and each still must be matched."""


class Still(NamedTuple):
    footage: "Footage"
    number: int

    def __str__(self) -> str:
        return f"{self.footage.path} at {self.footage.clip.seconds[self.number]:.2f} s"

    @property
    def name(self) -> str:
        return f"{self.footage.path.name}, frame {self.number}"

    def photo(self) -> Photo:
        return self.footage.photo(self.number)


class Footage:
    """The clip in the file at `path`, or in its `data`. One frame at a time is held.

    Attributes:
        around: The time of the frame that is the photo, if one is.
    """

    def __init__(self, path: str | os.PathLike, name: str = "clip", data: bytes | None = None) -> None:
        require("av", "video", f"To read {describe(path, name)}, Python")
        from .clip import Clip

        self.path = local(path)
        self.clip = Clip(path, name, data=data)
        self.around: float | None = None
        self._held: tuple[int, list[np.ndarray]] = -1, []

    @classmethod
    def of_photo(cls, photo: Path) -> "Footage | None":
        """The clip that a phone recorded around a `photo`, if there is one."""
        clip = own_clip(photo)
        if isinstance(clip, bytes):
            return cls(photo, "the clip in", clip)
        return cls(clip) if clip else None

    def stills(self, count: int) -> Iterator[Still]:
        """About this `count` of stills, evenly spread. A long clip gives more, since its camera may travel far."""
        clip = self.clip
        stretches = self._stretches(count)
        numbered = ((number, frame.planes) for number, frame in clip.numbered("Choosing frames"))
        for _, stretch in groupby(numbered, lambda frame: stretches[frame[0]]):
            self._held = max(stretch, key=lambda frame: sharpness(clip.small(frame[1][0])))
            yield Still(self, self._held[0])

    def still_at(self, seconds: float, name: str) -> Still:
        """The frame that a player shows at this time."""
        clip = self.clip
        if not isinstance(seconds, Real) or not 0 <= seconds <= clip.duration:
            raise InputError(f"{name} is {seconds!r}, but {clip.label} runs from 0 to {clip.duration:g} seconds.")
        return Still(self, clip.number_at(seconds))

    def photo(self, number: int) -> Photo:
        """A frame as it is shown: upright, with square pixels, and at its own depth."""
        planes = self._held[1] if self._held[0] == number else self.clip.frame(number)
        photo = self.clip.photo(number, planes)
        return photo if self.clip.display_shape == self.clip.shape else photo.resized(self.clip.display_shape[::-1])

    def _stretches(self, count: int) -> np.ndarray:
        """For each frame, the number of its stretch. They grow with their distance from a frame that is the photo."""
        if self.around is None:
            length = np.clip(self.clip.duration / count, _SHORTEST_SECONDS, _LONGEST_SECONDS)
            return self.clip.seconds // length
        distance = np.arcsinh(self.clip.seconds - self.around)
        return (distance - distance[0]) // max(np.ptp(distance) / count, _SHORTEST_SECONDS)


def is_clip(source: object) -> bool:
    """Whether `source` names a video file, going by its first bytes."""
    if not isinstance(source, str | os.PathLike) or not os.access(path := local(source), os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return is_video(file.read(1024))


def read_frame(clip: str | os.PathLike, seconds: float) -> Photo:
    """The frame that a player shows this many `seconds` into a `clip`, to pass as `image`."""
    return Footage(clip).still_at(seconds, "`seconds`").photo()
