"""A sheet of mined pairs, to judge them by eye."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..base import InputError
from ..sources.collection import read_small
from ..sources.manifest import Pair

_COLUMNS, _MOST_PAIRS = 3, 18
_WIDTH, _HEIGHT, _CAPTION, _GAP = 240, 180, 24, 16


def preview(pairs: Sequence[Pair]) -> Image.Image:
    """Pairs from the best score to the worst, at even steps."""
    ranked = sorted(pairs, key=lambda pair: -pair.score)
    shown = [ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_PAIRS))]
    across, down = 2 * _WIDTH + _GAP, _HEIGHT + _CAPTION
    sheet = Image.new("RGB", (across * min(len(shown), _COLUMNS), down * -(-len(shown) // _COLUMNS)), "white")
    draw = ImageDraw.Draw(sheet)
    for index, pair in enumerate(shown):
        left, top = index % _COLUMNS * across + _GAP // 2, index // _COLUMNS * down
        caption = f"{pair.scene[-36:]}   overlap {pair.overlap:.2f}   angle {pair.angle:.0f}°   score {pair.score:.3f}"
        draw.text((left, top + 6), caption, "black", font_size=13)
        for x, path in ((left, pair.image), (left + _WIDTH, pair.context)):
            try:
                picture = ImageOps.pad(Image.fromarray(read_small(path)), (_WIDTH - 2, _HEIGHT), color="gainsboro")
                sheet.paste(picture, (x, top + _CAPTION))
            except InputError:
                draw.text((x + _GAP, top + down // 2), "unreadable", "red", font_size=13)
    return sheet
