"""The places of a result that are worth a look, and a sheet that shows them before and after, at 100%."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..base.errors import InputError
from .border import Border
from .photo import Photo
from .read import ImageLike, read_context, read_photo
from .signature import signed

REASONS = {
    "invented": "much was invented",
    "disagreed": "the views disagreed",
    "unaligned": "the alignment is unsure",
    "leftover": "beside the fill, the photo differs from the views",
}
NO_PLACE = "no place in the fill is doubtful"
_SURROUNDINGS = 32
"""The pixels that a sheet shows around a place."""
_GAP, _CAPTION, _FONT = 12, 32, 16
_PAPER = 48


class Place(NamedTuple):
    """A part of a result in which a flaw is likely."""

    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the result's pixels."""
    reason: str
    """The chief one of the `REASONS`."""
    area: int
    """About how many of its pixels are doubtful."""

    def __str__(self) -> str:
        return f"{','.join(map(str, self.box))}: {REASONS[self.reason]}"

    def resized(self, size: Sequence[int], new_size: Sequence[int]) -> Self:
        """The place once its picture has another (width, height)."""
        starts = np.multiply(self.box[:2], new_size) // size
        ends = -(-np.multiply(self.box[2:], new_size) // size)
        left, top, right, bottom = map(int, (*starts, *ends))
        area = round(self.area * new_size[0] * new_size[1] / (size[0] * size[1]))
        return self._replace(box=(left, top, right, bottom), area=area)


def review_sheet(image: ImageLike, result: ImageLike, places: Sequence[Place], border: Border | None = None) -> Photo:
    """A row for each place, with the `image` on the left and the `result` on the right, both developed to 8 bits.

    Args:
        border: What `extend` added to the result.
    """
    border = Border(*border or ())
    after = read_photo(result, "result")
    before = read_photo(image)
    if border.around(before.size) != after.size:
        raise InputError("`result` does not have the size of `image`; pass the `border` that extended it, if any.")
    left = Image.new("RGB", after.size, (_PAPER,) * 3)
    left.paste(Image.fromarray(read_context(before, after, "image").rgb), border[:2])
    right = Image.fromarray(after.developed)

    font = ImageFont.load_default(_FONT)
    rows = [
        _row(f"{number}. {place}", [picture.crop(_around(place, after.size)) for picture in (left, right)], font)
        for number, place in enumerate(places, 1)
    ] or [_row(f"{NO_PLACE.capitalize()}.", [], font)]
    sheet = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), (_PAPER,) * 3)
    top = 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    colour = np.array(sheet)[..., : after.colour.shape[2]]
    return signed(Photo(colour, info={"icc_profile": after.developed_profile}))


def _around(place: Place, size: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top, right, bottom = np.add(place.box, _SURROUNDINGS * np.array([-1, -1, 1, 1])).clip(0, 2 * size).tolist()
    return left, top, right, bottom


def _row(caption: str, crops: Sequence[Image.Image], font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> Image.Image:
    width, height = crops[0].size if crops else (0, 0)
    size = max(2 * width + _GAP, round(font.getlength(caption))) + 2 * _GAP, _CAPTION + height + _GAP
    row = Image.new("RGB", size, (_PAPER,) * 3)
    ImageDraw.Draw(row).text((_GAP, (_CAPTION - _FONT) // 2), caption, "white", font)
    for column, crop in enumerate(crops):
        row.paste(crop, (_GAP + column * (width + _GAP), _CAPTION))
    return row
