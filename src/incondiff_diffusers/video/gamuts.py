"""The colour space of a video that is made from pictures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from ..base import InputError
from ..images.colour import convert, profile_for
from ..images.spaces import HDR, Codes, colour_from_codes

_GAMUTS: list[Codes] = [(1, 1), (12, 13), (9, 13)]
"""BT.709, Display P3 and BT.2020, from the narrowest to the widest."""
_CLIPPED = 2
"""The mean change in levels from which a profile's purest colours count as clipped. Less mistakes rounding for it."""


def video_space(spaces: Mapping[tuple[Codes | None, bytes | None], Path]) -> Codes:
    """The frames' own codes if they share them, or else those of the narrowest gamut that holds all their colours.

    Args:
        spaces: For each pair of `cicp` and `icc_profile` among the frames, one file that has it.
    """
    (codes, _), *others = spaces
    if codes and not others:
        return codes
    for (own, _), file in spaces.items():
        if own and own[1] in HDR:
            other = next(path for path in spaces.values() if path != file)
            raise InputError(f"{file} is HDR ({HDR[own[1]]}) but {other} has other colours; export all frames alike")
    profiles = {profile: file for (_, profile), file in spaces.items() if profile_for(b"RGB", profile)}
    return next((gamut for gamut in _GAMUTS if all(_holds(gamut, *own) for own in profiles.items())), _GAMUTS[-1])


def _holds(gamut: Codes, profile: bytes | None, file: Path) -> bool:
    pure = (np.indices((2, 2, 2)).reshape(3, 1, 8).T * 200 + 20).astype(np.uint8)
    wider = colour_from_codes(gamut, False, str(file))["icc_profile"]
    there = convert(Image.fromarray(pure), profile, wider, "RGB", str(file))
    return bool(np.abs(np.asarray(convert(there, wider, profile, "RGB", str(file)), int) - pure).mean() < _CLIPPED)
