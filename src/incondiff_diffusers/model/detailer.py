"""The detailer: it gives a fill that was copied from a soft view the fine detail of the photo, at the photo's size.

Its change is a sum of the fill's own fine bands and those of similar patches of the photo, so it paints nothing, and
leaves all forms where the view had them.
"""

from typing import Any

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn

from .maps import blur, enlarge, grey, log_contrast, neighbours, reduce
from .retouch import PixelNorm, Residual, channels_last

_BANDS = 3
_OWN_CLUES, _CLUES_EACH = 13, 10
_OWN_FILTERS = 9
_DILATIONS = 1, 2, 4, 1


class InConDiffDetailModel(ModelMixin, ConfigMixin):
    """Convolutions at half size, which weigh filters at full size.

    Args:
        width, depth: The channels, and the number of residual blocks.
        mosaics: How many mosaics of similar patches it chooses from.
    """

    @register_to_config
    def __init__(self, width: int = 48, depth: int = 4, mosaics: int = 2) -> None:
        super().__init__()
        self.read = nn.Conv2d(_OWN_CLUES + mosaics * _CLUES_EACH, width, 2, 2)
        blocks = (Residual(width, True, _DILATIONS[index % len(_DILATIONS)]) for index in range(depth))
        self.blocks = nn.Sequential(*blocks, PixelNorm(0.5))
        self.head = nn.Conv2d(width, _OWN_FILTERS + mosaics * (_BANDS + 1), 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.get_parameter("bias"))

    def forward(self, picture: torch.Tensor, mosaics: torch.Tensor, softness: torch.Tensor) -> torch.Tensor:
        """Return the change (B, 3, H, W) to a `picture` in [-1, 1], whose sides are multiples of 4.

        Args:
            mosaics: (B, K, 3, H, W): the detail of the photo's own patches, each laid where the picture is like it.
            softness: (B, 1, H, W): the log of the factor by which the picture lacks fine detail. 0 is none.
        """
        with torch.autocast(picture.device.type, enabled=False):
            local = enlarge(reduce(picture))
            own = _bands(picture - local)
            borrowed = _bands(mosaics)
            clues = _clues(own, borrowed, local, softness)
            filters = _filters(picture, local, own, borrowed)
        features = self.blocks(self.read(channels_last(clues, self.dtype)))
        gains = enlarge(self.head(features).contiguous().float(), 2)
        change: Any = sum(gain * part for gain, part in zip(gains.split(1, 1), filters, strict=True))
        return change


def _bands(detail: torch.Tensor) -> list[torch.Tensor]:
    """Split `detail` into the finest band, a middle one, and the rest."""
    smooth = blur(detail)
    smoother = blur(blur(smooth))
    return [detail - smooth, smooth - smoother, smoother]


def _clues(
    own: list[torch.Tensor], borrowed: list[torch.Tensor], local: torch.Tensor, softness: torch.Tensor
) -> torch.Tensor:
    """Each picture's bands and their strength, and how well each mosaic agrees with the fill."""
    ours = torch.cat([grey(band) for band in own], -3)
    theirs = torch.cat([grey(band) for band in borrowed], -3)
    our_energy = enlarge(reduce(ours.square()))
    their_energy = enlarge(reduce(theirs.square()))
    our_units = ours * (our_energy + 2e-5).rsqrt()
    their_units = theirs * (their_energy + 2e-5).rsqrt()
    agreement = their_units[:, :, 1:] * our_units[:, None, 1:]
    excess = 4 * (log_contrast(their_energy) - log_contrast(our_energy)[:, None])
    each = [their_units, agreement, excess, 2 * enlarge(reduce(agreement))]
    hues = 20 * (own[1] + own[2] - ours[:, 1:].sum(1, keepdim=True))
    shared = [our_units, 2 * log_contrast(our_energy), hues.tanh(), local, 2 * softness]
    return torch.cat([*shared, torch.cat(each, 2).flatten(1, 2)], 1)


def _filters(
    picture: torch.Tensor, local: torch.Tensor, own: list[torch.Tensor], borrowed: list[torch.Tensor]
) -> list[torch.Tensor]:
    """What the change is made of: the fill's bands and curvatures, and each mosaic's bands and hues."""
    shade = grey(picture)
    at = neighbours(shade)
    detail = picture - local
    filters = [
        *(grey(band) for band in own),
        at(0, -1) + at(0, 1) - 2 * shade,
        at(-1, 0) + at(1, 0) - 2 * shade,
        (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 2,
        detail - grey(detail),
        own[2] - grey(own[2]),
        4 * grey(detail) * (local - grey(local)),  # Light and shade also change a colour's saturation.
    ]
    for bands in zip(*(band.unbind(1) for band in borrowed), strict=True):
        whole = bands[0] + bands[1] + bands[2]
        filters += [*(grey(band) for band in bands), whole - grey(whole)]
    return filters
