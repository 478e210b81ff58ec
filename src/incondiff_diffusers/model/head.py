"""From the transformer's tokens to a prediction that is made of real pixels.

The head paints nothing. It attends to the aligned views where one saw the surface and to patches where none did, mixes
the two band by band, and retouches contrast and seams within fixed bounds.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from .maps import blur, enlarge, grey, log_contrast, pool, reduce, split_bands, split_cells, spread
from .patches import Belief, Temperatures, attend
from .retouch import STYLE_CHANNELS
from .stem import PixelSources

_CHANNELS = {"trust": 2, "seen": 4, "continued": 2, "belief": 4, "contrast": 2, "gains": 6, "seams": 2}
_CHANNELS |= {"patch_queries": 8, "patch_keys": 8, "style": STYLE_CHANNELS}
"""The channels of each field of `Controls` whose width is fixed."""
_LEVELS = -1.0, 1.0, 2.0, 3.0, 4.0, 5.0
"""The log-SNRs around which the controls can change their usual values."""
_LARGEST_SEAM = 0.5
"""The most by which evening out a seam changes a colour in [-1, 1]."""
_EXACT_FIT = 3.5
"""A shift is copied outright if the log of the factor by which it beats the usual shifts exceeds this."""
_MAX_ENERGY_RATIO = 12.0
"""Invented detail has at most this many times the energy that is expected. Less clears skies, and softens edges."""
_MIN_DEVIATIONS = 3.0
"""The sample overrules the prediction where they differ by this many standard deviations of its noise."""


class Controls(NamedTuple):
    """The transformer's decisions, as maps (B, C, H/8, W/8)."""

    queries: torch.Tensor
    """The queries for the layers' keys: one for colour and one for detail."""
    trust: torch.Tensor
    """How much geometry's own trust in a layer counts, for colour and for detail."""
    seen: torch.Tensor
    """The views' share in the broad, middle and fine band, and in the belief."""
    continued: torch.Tensor
    """The share of the continued photo in the layout, and in the detail."""
    belief: torch.Tensor
    """The variance around the layout, and the weights of the sample, the layout and the views."""
    temperatures: torch.Tensor
    contrast: torch.Tensor
    patch_queries: torch.Tensor
    patch_keys: torch.Tensor
    gains: torch.Tensor
    """The gains of the patches' three bands, of the views' fine band, and of the grain of both."""
    seams: torch.Tensor
    style: torch.Tensor


class Head(nn.Module):
    def __init__(self, key_width: int, width: int) -> None:
        super().__init__()
        channels = {"queries": 2 * key_width, "temperatures": len(Temperatures())} | _CHANNELS
        self.channels = [channels[name] for name in Controls._fields]
        self.control = nn.Linear(width, sum(self.channels))
        self.quarters = nn.Linear(width, 4 * sum(self.channels))
        self.by_level = nn.Linear(len(_LEVELS), sum(self.channels))
        self.to_k = nn.Linear(width, key_width)

    def outputs(self) -> list[nn.Linear | nn.Conv2d]:
        return [self.control, self.quarters, self.by_level]

    def read_layers(self, sources: PixelSources, tokens: torch.Tensor) -> PixelSources:
        """Add what the encoder made of each layer, (B, K, rows, columns, width), to its keys."""
        return sources._replace(keys=sources.keys.float() + enlarge(self.to_k(tokens).float().movedim(-1, 2)))

    def forward(
        self, tokens: torch.Tensor, sources: PixelSources, sample: torch.Tensor, log_snr: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Return the fields of an `InConDiffTransformerOutput`."""
        level = torch.stack([2 * torch.tanh(log_snr - middle) for middle in _LEVELS], 1).to(tokens)
        shared = (self.control(tokens) + self.by_level(level)[:, None, None]).float().movedim(-1, 1)
        maps = enlarge(shared, 2) + 0.25 * F.pixel_shuffle(self.quarters(tokens).float().movedim(-1, 1), 2)
        with torch.autocast(sample.device.type, enabled=False):
            log_snr = log_snr[:, None, None, None]
            controls = Controls(*(6 * torch.tanh(maps / 6)).split(self.channels, 1))
            return _predict(controls, sources, sample / log_snr.sigmoid().sqrt(), (-log_snr).exp())


def _predict(
    controls: Controls, sources: PixelSources, sample: torch.Tensor, noise: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """Mix views and patches into the clean image. `sample` is the clean image plus noise of the variance `noise`."""
    choice, seen = _choose_layers(controls, sources)
    views = sources.views
    broad, middle = ((choice[:, :, :1] * band).sum(1) for band in (views.broad, views.middle))
    fine = (enlarge(choice[:, :, 1:]) * views.fine).sum(1)

    belief, layout = _believe(controls, sources, sample, noise, broad + middle, fine, seen[:, 3:])
    answers = [attend(library, Belief(*item)) for library, *item in zip(sources.libraries, *belief, strict=True)]
    fill, contrast, offsets = (torch.stack(parts) for parts in zip(*answers, strict=True))
    patches, (layout_broad, layout_middle) = split_bands(fill), split_cells(layout)

    gains = enlarge(controls.gains, 2).sigmoid().split(1, 1)
    seen_broad, seen_middle, seen_fine = seen[:, :3].split(1, 1)
    broad = torch.lerp(torch.lerp(layout_broad, patches.broad, gains[0]), broad, seen_broad)
    middle = torch.lerp(torch.lerp(layout_middle, patches.middle, 1.3 * gains[1]), middle, seen_middle)
    # Blending patches that differ costs contrast, which is given back.
    energy = pool(grey(patches.fine).square())
    lost = contrast - log_contrast(blur(pool(energy, 2)))
    invented = (1 - seen_fine) * (0.2 + 1.2 * gains[2]) * enlarge((2 * lost.clamp(0, 0.25)).exp(), 2)
    invented = invented * (_MAX_ENERGY_RATIO * sources.energy / (blur(energy) + 1e-6)).clamp(max=1).sqrt()
    copied, grain = seen_fine * (0.6 + 0.8 * gains[3]), 2 * torch.lerp(gains[4], gains[5], seen_fine) - 1
    invented_pixels, copied_pixels, grain = enlarge(torch.cat([invented, copied, grain], 1)).split(1, 1)
    continued = enlarge((controls.continued[:, 1:] - 1.5).sigmoid(), 8)
    fine = invented_pixels * torch.lerp(patches.fine, sources.continued.fine, continued) + copied_pixels * fine
    clean = enlarge(broad + middle) + fine + grain * (fine - blur(fine))
    # Where a shift fits the rim all but exactly, there is nothing to weigh.
    exact = enlarge((2 * (sources.exactness - _EXACT_FIT) + controls.continued[:, 1:]).sigmoid(), 2) * (1 - seen_fine)
    copy = enlarge(sources.continued.broad + sources.continued.middle) + sources.continued.fine
    clean = _mend_seams(torch.lerp(clean, copy, enlarge(exact)), sources, controls.seams)

    shares = torch.cat([seen_broad, seen_fine], 1)[:, None] * choice
    weights = torch.cat([torch.cat([1 - seen_broad, invented], 1)[:, None], shares], 1)
    clean, kept = _follow(clean, sample, noise)
    return clean, weights, offsets, torch.cat([pool((1 - kept) * (1 - exact), 2), controls.style], 1)


def _choose_layers(controls: Controls, sources: PixelSources) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each layer's weight (B, K, 2, h, w) in colour and in detail, and the views' shares (B, 4, h, w)."""
    queries = enlarge(controls.queries, 2).unflatten(1, (2, -1))
    logits = (queries[:, None] * sources.keys[:, :, None]).sum(3)
    logits = logits + 8 * enlarge(controls.trust, 2).div(2).exp()[:, None] * (sources.trust + 0.01).log()
    usable = (8 * sources.trust).clamp(max=1) ** 2
    choice = (logits + (usable + 1e-30).log()).softmax(1)
    seen = 2 * enlarge(controls.seen, 2) + 1.5
    return choice, seen.sigmoid() * usable.amax(1)


def _believe(
    controls: Controls,
    sources: PixelSources,
    sample: torch.Tensor,
    noise: torch.Tensor,
    view_cells: torch.Tensor,
    view_fine: torch.Tensor,
    seen: torch.Tensor,
) -> tuple[Belief, torch.Tensor]:
    """Return what the patches are to match, and the layout: the colours that are certain, spread over the rest."""
    hole, gaps = sources.hole, pool(sources.hole)
    variance, of_sample, of_layout, of_views = enlarge(controls.belief, 2).exp().split(1, 1)
    sure = seen**3
    certain = 1 - gaps * (1 - sure)
    own = reduce(sources.image)
    continued = enlarge(controls.continued[:, :1] + 1, 2).sigmoid()
    guess = torch.lerp(own, sources.continued.broad + sources.continued.middle, continued)
    layout = guess + spread(own + gaps * sure / (certain + 1e-4) * (view_cells - own) - guess, certain)
    shown = 0.05 * variance / (0.05 * variance + noise / 16)

    clarity = enlarge(sources.energy / (sources.energy + noise / 3))
    sampled = grey(sample) - enlarge(reduce(grey(sample)))
    sampled = torch.lerp(enlarge(continued) * grey(sources.continued.fine), sampled, clarity)
    belief = Belief(
        colours=torch.lerp(layout, pool(sample), (1 - certain) * shown),
        certain=1 - gaps + gaps * sure * of_views,
        sampled=(1 - certain) * (0.4 * of_sample * shown + 0.1 * of_layout),
        detail=torch.lerp(sources.detail, torch.lerp(sampled, grey(view_fine), enlarge(sure)), hole),
        usable=1 - gaps * (1 - seen) * (sources.visible.amax(1) > 0.5),
        temperatures=controls.temperatures,
        contrast=0.2 * controls.contrast,
        queries=controls.patch_queries,
        keys=controls.patch_keys,
    )
    return belief, layout


def _mend_seams(clean: torch.Tensor, sources: PixelSources, strengths: torch.Tensor) -> torch.Tensor:
    """Carry the prediction's error just outside the hole into it: over a few cells, and then over a few pixels."""
    known, (wide, narrow) = 1 - sources.hole, enlarge(strengths + 2, 2).sigmoid().split(1, 1)
    rim = known * (blur(blur(sources.hole)) > 0)
    error = _LARGEST_SEAM * torch.tanh((sources.image - clean) / _LARGEST_SEAM) * rim
    sums = blur(blur(reduce(torch.cat([error, rim], 1))))
    tint = enlarge(wide * sums[:, :3] / (sums[:, 3:] + 0.01))
    sums = blur(blur(torch.cat([error - tint * rim, rim], 1)))
    return clean + tint + enlarge(narrow) * sums[:, :3] / (sums[:, 3:] + 0.1)


def _follow(clean: torch.Tensor, sample: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Keep what the sample shows beyond doubt and the prediction lacks, such as an object at a low `strength`."""
    residual = sample - clean
    cells = reduce(residual)
    fine = residual - enlarge(cells)
    energies = blur(torch.cat([64 * grey(cells.square()), pool(grey(fine.square()))], 1))
    kept = (1 - _MIN_DEVIATIONS**2 * noise / (energies + 1e-8)).clamp(min=0).detach()
    return clean + enlarge(kept[:, :1] * cells) + enlarge(kept[:, 1:]) * fine, kept[:, 1:]
