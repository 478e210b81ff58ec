"""A photo on a wider canvas, with metadata that describes the new size."""

import numpy as np

from ..base.errors import InputError, check_size
from .border import Border
from .photo import Photo
from .regions import moved, without_regions_in
from .sizes import panorama_place, with_size


def on_canvas(photo: Photo, border: Border) -> Photo:
    """The photo with a `border` that is still to be filled. Its faces and its place in a panorama stay true."""
    if not any(border):
        return photo
    check_border(photo, border)
    info = photo.info
    if info.get("xmp"):
        info = without_regions_in(info, np.zeros(photo.size[::-1], bool))  # Only those of another shape go.
        info = info | {"xmp": moved(info["xmp"], photo.size, border)}
    info = with_size(info, border.around(photo.size), _wider_place(photo, border))
    alpha = None if photo.alpha is None else border.padded(photo.alpha)
    return Photo(border.padded(photo.colour), alpha, info, photo.tone)


def check_border(photo: Photo, border: Border) -> None:
    """Refuse a border that makes the photo too large, or wider than the panorama that it is a part of."""
    check_size(*border.around(photo.size), "the extended photo")
    if (most := within_panorama(photo, border)) != border:
        raise InputError(
            f"The photo is a panorama, and a border of {','.join(map(str, border))} would reach beyond its sphere; "
            f"{','.join(map(str, most))} would fit."
        )


def within_panorama(photo: Photo, border: Border) -> Border:
    """The `border`, cut down to what the photo's whole panorama has room for."""
    if (place := panorama_place(photo.info, photo.size)) is None:
        return border
    (_, width, full_width), (top, height, full_height) = place
    across = max(round(full_width - width), 0)
    above = max(round(top), 0)
    below = max(round(full_height - top - height), 0)
    left = min(border.left, max(across // 2, across - border.right))
    return Border(left, min(border.top, above), min(border.right, across - left), min(border.bottom, below))


def _wider_place(photo: Photo, border: Border) -> np.ndarray | None:
    """The photo's place in its panorama, if it has one, once it has the `border`."""
    if (place := panorama_place(photo.info)) is None:
        return None
    scale = place[:, 1] / photo.size  # A panorama that was scaled down may have kept its numbers.
    left, top = (place[:, 0] - scale * border[:2]).round()
    place[:, 0] = left % place[0, 2], max(top, 0)
    place[:, 1] = scale * border.around(photo.size)
    return place
