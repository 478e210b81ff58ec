"""What an ICC profile says of its curve, and the profile that a picture has once it is developed."""

import io
from functools import lru_cache

import numpy as np
from PIL import ImageCms

from ..base.errors import InputError
from .colour import converted, profile_for
from .curves import HLG, LINEAR, PQ, SRGB, srgb_light
from .spaces import build_profile

_HALFWAY = {LINEAR: 188, SRGB: 128, HLG: 81, PQ: 24}
"""The level in sRGB of the value halfway up each curve, in a profile whose white is the curve's end."""
_D50 = 0.3457, 0.3585


@lru_cache(16)
def curve_of(profile: bytes) -> int:
    """The curve that is most like the profile's. One that cannot be read counts as sRGB."""
    grey = np.full((1, 1, 1 if profile_for(b"GRAY", profile) else 3), 128, np.uint8)
    try:
        level = int(converted(grey, profile, None, False, "")[0, 0, 1])
    except InputError:
        return SRGB
    return min(_HALFWAY, key=lambda curve: abs(_HALFWAY[curve] - level))


@lru_cache(16)
def with_srgb_curve(profile: bytes | None) -> bytes | None:
    """A profile with the primaries of this one. None, which means sRGB, if it names none."""
    if not profile_for(b"RGB", profile):
        return None
    tags = ImageCms.ImageCmsProfile(io.BytesIO(profile or b"")).profile
    colorants = tags.red_colorant, tags.green_colorant, tags.blue_colorant
    places = [place for colorant in colorants if colorant for place in colorant[1][:2]]
    # The colorants of a profile are adapted to D50.
    return build_profile(srgb_light(np.linspace(0, 1, 1024)), (*_D50, *places)) if all(colorants) else None
