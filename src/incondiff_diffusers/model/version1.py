"""The guided network of checkpoint format version 1, `guide_kind="convolution"`, and all that is particular to it.

At each pixel it weighs the guide's layers, the first of which is a quilt, once for their broad colour and once for
their fine detail, and it paints a correction at half size. It almost ignores the transformer between the two.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from .architecture import Architecture
from .conditions import Layers, rival, shares
from .maps import enlarge, pool, reduce
from .presets import PRESETS
from .retouch import PixelNorm, Residual, channels_last

_LAYER_WIDTH = 32
_ERROR_VARIANCE = 0.02
"""The assumed variance of the prediction's error. A larger one follows the sample sooner, with its noise."""
_PAINT_SCALE = 0.15
"""The scale of the features that paint. A larger one turns the optimiser's jitter into visible noise."""
_NARROWEST_FOR_MUON = 32
"""AdamW trains the convolutions that have fewer output channels than this."""


class Version1Architecture(Architecture):
    guide_kind = "convolution"
    needs_quilt = True

    def stem_and_head(self, config: Any) -> tuple[Any, Any]:
        stem = GuideStem(config.guide_width, config.encoder_width, config.guide_norm)
        return stem, GuideHead(config.guide_width, config.decoder_width, config.guide_norm, config.refiner_depth)

    def share_of_original(self, strength: float) -> float:
        """This network ignores its sample, so a cross-fade imitates what a cosine schedule would keep."""
        return math.cos(math.pi / 2 * strength) ** 2 if strength < 1 else 0.0

    def preset_of(self, config: Any) -> str | None:
        """A stored run is resumed with the `--preset` that began it, whatever shape that preset has now."""
        return "tiny" if config.encoder_width == PRESETS["tiny"]["encoder_width"] else "compact"

    def is_muon_weight(self, name: str, weight: torch.Tensor) -> bool:
        return weight.ndim == 4 and len(weight) >= _NARROWEST_FOR_MUON


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Add `guide_kind` to the config of a guided model of format version 1, which is stored without it."""
    return {"guide_kind": Version1Architecture.guide_kind, **config} if config.get("guide_width") else config


class GuideFeatures(NamedTuple):
    """What the head needs of the guide. None of it depends on the sampling step."""

    tokens: torch.Tensor
    skips: list[torch.Tensor]
    """At 1/2, 1/4 and 1/8 size."""
    layers: torch.Tensor
    """(B, K, C, H/4, W/4)"""
    trust: torch.Tensor
    """(B, K, 1, H, W), as its fourth root."""
    image: torch.Tensor
    hole: torch.Tensor
    broad: torch.Tensor
    """(B, K, 3, H, W); with `fine`, it adds up to the layers' colours."""
    fine: torch.Tensor

    def added_to(self, tokens: torch.Tensor, log_snr: torch.Tensor) -> torch.Tensor:
        """The sample's `tokens` with the guide's. Nearly pure noise would only drown the guide."""
        return tokens * ((log_snr + 4) / 2).sigmoid()[:, None, None].to(tokens.dtype) + self.tokens


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _broad(x: torch.Tensor) -> torch.Tensor:
    """A blur over about 8 pixels."""
    return enlarge(reduce(x))


class GuideStem(nn.Module):
    def __init__(self, width: int, token_width: int, norm: bool) -> None:
        super().__init__()
        self.norm = PixelNorm() if norm else nn.Identity()
        self.describe = nn.Sequential(_conv(17, _LAYER_WIDTH), nn.SiLU(), _conv(_LAYER_WIDTH, _LAYER_WIDTH))
        self.merge = nn.Conv2d(2 * _LAYER_WIDTH, 2 * width, 1)
        self.down = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 4, 2, 1)
            for inputs, outputs in ((8, width), (width, 2 * width), (2 * width, 4 * width))
        )
        self.blocks = nn.ModuleList(Residual(width << level, norm) for level in range(3))
        self.to_tokens = nn.Conv2d(4 * width, token_width, 2, 2)

    def forward(self, image: torch.Tensor, hole: torch.Tensor, layers: torch.Tensor) -> GuideFeatures:
        dtype, named = self.merge.weight.dtype, Layers.of(layers)
        colours, trust, share = named.colours, named.root_trust, shares(named.root_trust)
        blend = torch.lerp(image, (share * colours).sum(1), hole)
        broad = _broad(colours)
        fine = colours - broad

        others = rival(colours, image, named.trust, hole)
        a, b = fine.mean(2, keepdim=True), others.mean(2, keepdim=True)
        b = b - _broad(b)
        energy_a, energy_b = (pool(x * x).add(1e-4).sqrt() for x in (a, b))
        clues = [
            pool(layers),
            4 * pool(colours - others),
            4 * pool((colours - others).abs().mean(2, keepdim=True)),
            8 * energy_a,
            8 * energy_b,
            pool(a * b) / (energy_a * energy_b),
            pool(share),
            pool(hole)[:, None].expand_as(energy_a),
        ]
        described = self.describe(channels_last(torch.cat(clues, 2).flatten(0, 1), dtype)).unflatten(
            0, layers.shape[:2]
        )
        usable = (pool(trust) > 0).to(described.dtype)
        pooled = (described * pool(share).to(described.dtype)).sum(1), (F.relu(described) * usable).amax(1)

        x = channels_last(2 * torch.cat([blend, image * (1 - hole), hole, trust.amax(1)], 1), dtype)
        skips = []
        for level, (down, block) in enumerate(zip(self.down, self.blocks, strict=True)):
            x = self.norm(block(down(x) + self.merge(torch.cat(pooled, 1)) if level == 1 else down(x)))
            skips.append(x)
        tokens = self.to_tokens(x).flatten(2).transpose(1, 2)
        return GuideFeatures(tokens, skips, described, trust, image, hole, broad, fine)


class Refiner(nn.Module):
    """Looks at the chosen pixels in their surroundings, and mends seams, ghosts and lost contrast at full size."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(7, width, 4, 2, 1)
        self.blocks = nn.Sequential(
            *(Residual(width, True, 1 + index % 2) for index in range(depth)), PixelNorm(_PAINT_SCALE)
        )
        self.write = _conv(width, 3 * 4 + 2)

    def forward(self, picture: torch.Tensor, hole: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """The correction (B, 3, H, W) to `picture`, given the head's `features` at half size."""
        smooth = enlarge(F.avg_pool2d(picture, 2), 2)
        grain, texture = picture - smooth, smooth - _broad(picture)
        x = self.read(channels_last(torch.cat([8 * (grain + texture), picture, hole], 1), features.dtype))
        paint, gains = self.write(self.blocks(x + features)).float().split([3 * 4, 2], 1)
        gains = enlarge(gains, 2)
        return 0.1 * F.pixel_shuffle(paint, 2) + gains[:, :1] * grain + gains[:, 1:] * texture


class GuideHead(nn.Module):
    def __init__(self, width: int, token_width: int, norm: bool, refiner_depth: int) -> None:
        super().__init__()
        self.norm = PixelNorm() if norm else nn.Identity()
        self.leave = PixelNorm(_PAINT_SCALE) if norm else nn.SiLU()
        widths = token_width, 4 * width, 2 * width, width
        self.up = nn.ModuleList(nn.Conv2d(widths[level], widths[level + 1], 1) for level in range(3))
        self.blocks = nn.ModuleList(
            [
                nn.Sequential(Residual(4 * width, norm, dilation=2), Residual(4 * width, norm)),
                nn.Sequential(Residual(2 * width, norm, dilation=2), Residual(2 * width, norm)),
                Residual(width, norm),
            ]
        )
        self.read_sample = nn.Conv2d(3, 2 * width, 4, 4)
        self.query = nn.Conv2d(2 * width, _LAYER_WIDTH, 1)
        self.score = nn.Conv2d(_LAYER_WIDTH, 2, 1)
        self.paint = _conv(width, 5)
        self.refiner = Refiner(width, refiner_depth) if refiner_depth else None

    def outputs(self) -> list[nn.Linear | nn.Conv2d]:
        return [self.score, self.paint, self.read_sample, *([self.refiner.write] if self.refiner else [])]

    def forward(
        self, tokens: torch.Tensor, guide: GuideFeatures, sample: torch.Tensor, log_snr: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The clean image (B, 3, H, W), and the weights (B, K, 2, H, W) of each layer's colour and detail in it."""
        alpha_bar = log_snr.sigmoid()[:, None, None, None]
        surprise = sample - alpha_bar.sqrt() * guide.image
        x, maps = channels_last(tokens.permute(0, 3, 1, 2), tokens.dtype), []
        for depth, (up, block) in enumerate(zip(self.up, self.blocks, strict=True)):
            x = enlarge(up(x), 2).to(guide.skips[0].dtype) + guide.skips[2 - depth]
            x = self.norm(block(x + self.read_sample(channels_last(surprise, x.dtype)) if depth == 1 else x))
            maps.append(x)

        scores = self.score(F.silu(guide.layers + self.query(maps[1])[:, None]).flatten(0, 1))
        scores = 4 * scores.unflatten(0, guide.layers.shape[:2]).float() + 4 * pool(guide.trust).add(1e-4).log()
        choice = (enlarge(scores.softmax(1), 4) + 1e-6) * (16 * guide.trust).clamp(max=1)
        painted = enlarge(self.paint(self.leave(x)).float(), 2)
        weights = choice / (choice.sum(1, keepdim=True) + 1e-12) * (painted[:, None, 3:] + 2).sigmoid()
        chosen = weights[:, :, :1] * (guide.broad - guide.image[:, None]) + 1.1 * weights[:, :, 1:] * guide.fine
        clean = guide.image + chosen.sum(1) + 0.25 * painted[:, :3]
        if self.refiner is not None:
            clean = clean + self.refiner(torch.lerp(guide.image, clean, guide.hole), guide.hole, self.leave(x))

        # With little noise, the sample knows better: the posterior mean if `clean` is off by this variance.
        variance, noise = _ERROR_VARIANCE, (-log_snr).sigmoid()[:, None, None, None]
        gain = variance * alpha_bar.sqrt() / (variance * alpha_bar + noise)
        return clean + gain * (sample - alpha_bar.sqrt() * clean), weights
