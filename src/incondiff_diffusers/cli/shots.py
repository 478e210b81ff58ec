"""The photo files of `incondiff inpaint`, each read once however many parts it plays."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ..clips.footage import Still
from ..images import Photo, read_mask, read_photo
from ..pipeline.album import Source
from ..pipeline.image_processor import read_view
from ..scene import Frame


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo, and the mask that was given for it."""

    path: Source
    photo: Photo
    mask: np.ndarray | None

    @cached_property
    def frame(self) -> Frame:
        return Frame.of(self.photo)

    def as_view_of(self, photo: Photo) -> Frame:
        """Its frame in the developed colours of another `photo`. Usually that is its own."""
        view = read_view(self.photo, None, photo)
        return self.frame if view.equals(self.frame) else view


def read_shot(
    path: Path, mask: Path | None, name: str = "image", mask_name: str = "mask_image", still: Still | None = None
) -> Shot:
    """The photo at `path`, or the `still` of the clip there."""
    photo = still.photo() if still and still.footage.path == path else read_photo(path, name)
    if mask is None:
        return Shot(path, photo, None)
    hole = read_mask(mask, photo.size, mask_name)
    return Shot(path, photo.toned_outside(hole), hole)
