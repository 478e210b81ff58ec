"""From the photo and its aligned views to tokens, and to the real pixels from which the head may choose."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from .conditions import Conditions, rival, shares, split_layers
from .draft import DraftPlan, knowing, plan_draft, sample_draft
from .edge_search import find_edges
from .edges import carried
from .library import Library, at_blocks, block_hash, build_library, plan_search
from .maps import (
    CELL,
    Bands,
    blur,
    energy_of,
    enlarge,
    grey,
    log_contrast,
    pool,
    reduce,
    split_bands,
    spread,
    texture,
    widened,
)

TOKEN = 16
"""The side of a token in pixels."""
CELLS = (TOKEN // CELL) ** 2
SAMPLE_CHANNELS = 4
_IMAGE_CHANNELS, _LAYER_CHANNELS = 15, 26
_SHARPNESS = 0.5, 1.3
"""The limits of the factor that gives a view the photo's sharpness."""
_NUDGE = 4
"""The most pixels by which a drafted patch is moved sideways. Less leaves a comb on a skyline, and more fits worse."""
_EXTRA_REACH = 2.0
"""A drafted patch is searched for this many usual reaches farther away. More repeats less, and mixes up scales."""


class PixelSources(NamedTuple):
    """The real pixels that a prediction is made of. None of it depends on the sampling step."""

    image: torch.Tensor
    hole: torch.Tensor
    views: Bands
    """The bands of the layers' colours, each (B, K, 3, ...)."""
    keys: torch.Tensor
    """(B, K, C, H/4, W/4): what sets each layer apart, cell by cell."""
    trust: torch.Tensor
    """(B, K, 1, H/4, W/4): the fourth root of each layer's trust."""
    visible: torch.Tensor
    libraries: list[Library]
    continued: Bands
    """The photo, carried across the hole by the shifts that fit its rim."""
    detail: torch.Tensor
    """The photo's fine band in grey."""
    energy: torch.Tensor
    """(B, 1, H/4, W/4): the energy of the fine band around each cell."""
    exactness: torch.Tensor
    """(B, 1, H/8, W/8): how well the best shift fits the rim."""
    cells: torch.Tensor
    """(B, 5, H/4, W/4): the colour and the contrast of the libraries' pictures, of which drafts are made."""
    plans: list[DraftPlan | None]
    """How to draft each picture that has a deep hole."""


@torch.no_grad()
def drafted(sources: PixelSources, sample: torch.Tensor, noise: torch.Tensor) -> PixelSources:
    """Return the sources with a draft in place of the smooth fill of each deep hole.

    `sample` is the clean image plus noise of the variance `noise` (B,).
    """
    images, energies, libraries = list(sources.image.split(1)), list(sources.energy.split(1)), list(sources.libraries)
    for item, plan in enumerate(sources.plans):
        if plan is None:
            continue
        colours, contrast = sample_draft(plan, sources.cells[item, None], pool(sample[item, None]), noise[item])
        images[item] = torch.lerp(images[item], enlarge(colours), enlarge(plan.share) * sources.hole[item])
        energies[item] = torch.lerp(energies[item], energy_of(contrast[:, 1:]), plan.share)
        library = libraries[item]
        share, expected = at_blocks(torch.cat([plan.share, contrast], 1)[0], library.blocks).split([1, 2], 1)
        expected = torch.cat([torch.lerp(library.expected[:, :2], expected, share), library.expected[:, 2:]], 1)
        sideways = (share * (block_hash(library.blocks, 2 * _NUDGE + 1)[:, None] - _NUDGE)).round().long()
        reach, nudges = library.reach * (1 + _EXTRA_REACH * share), F.pad(sideways, (1, 0))[:, None]
        libraries[item] = library._replace(expected=expected, reach=reach, nudges=nudges, drafted=share)
    return sources._replace(image=torch.cat(images), energy=torch.cat(energies), libraries=libraries)


def to_tokens(cells: torch.Tensor) -> torch.Tensor:
    """(B, C, H/4, W/4) to (B, tokens, C * CELLS)."""
    return F.pixel_unshuffle(cells, TOKEN // CELL).flatten(2).transpose(1, 2)


def describe_sample(sample: torch.Tensor, log_snr: torch.Tensor, sources: PixelSources) -> torch.Tensor:
    """(B, tokens, SAMPLE_CHANNELS * CELLS): the colours that show through the noise, and their contrast."""
    alpha_bar = log_snr.sigmoid()[:, None, None, None]
    surprise = pool((sample - alpha_bar.sqrt() * sources.image) * sources.hole)
    surprise = surprise / (0.1 * alpha_bar + (1 - alpha_bar) / 2).sqrt()
    return to_tokens(torch.cat([surprise, 2 * grey(surprise - blur(surprise)).abs()], 1))


class Stem(nn.Module):
    def __init__(self, key_width: int, width: int) -> None:
        super().__init__()
        self.describe = nn.Sequential(
            nn.Linear(_LAYER_CHANNELS, 2 * key_width), nn.SiLU(), nn.Linear(2 * key_width, key_width)
        )
        self.layer_embed = nn.Linear(key_width * CELLS, width)
        self.image_embed = nn.Linear(_IMAGE_CHANNELS * CELLS, width)

    def forward(self, conditions: Conditions) -> tuple[PixelSources, torch.Tensor]:
        """Return the sources, and reference tokens (B, 1 + K, tokens, width): the photo's and then each layer's."""
        with torch.no_grad(), torch.autocast(conditions.image.device.type, enabled=False):
            sources, image_features, layer_features = _measure(conditions)
        dtype = self.image_embed.bias.dtype
        keys = self.describe(layer_features.movedim(2, -1).to(dtype)).movedim(-1, 2)
        own = self.image_embed(to_tokens(image_features).to(dtype))
        layers = self.layer_embed(to_tokens(keys.flatten(0, 1))).unflatten(0, keys.shape[:2])
        return sources._replace(keys=keys), torch.cat([own[:, None], layers], 1)


def _measure(conditions: Conditions) -> tuple[PixelSources, torch.Tensor, torch.Tensor]:
    """Return the sources without their learned keys, and features for each cell of the photo and of each layer."""
    image, hole = conditions.image, conditions.hole
    layers = split_layers(conditions)
    gaps, trust, visible = pool(hole), pool(layers.root_trust), pool(layers.visible)

    # The library holds the photo, and in its hole the most trusted layer wherever that sees the surface.
    best = enlarge(F.one_hot(blur(trust).argmax(1), trust.shape[1]).movedim(-1, 1).float())
    seen = hole * ((best * layers.visible * (layers.root_trust > 0)).sum(1) > 0.9)
    picture = torch.lerp(image, (best * layers.colours).sum(1), seen)
    fine, known = split_bands(picture).fine, 1 - hole + seen
    # The masks decide how long the lists of patches are, so this is the one time that the host waits for the device.
    masks = torch.stack([known, hole], 1).cpu()
    searches = [plan_search(own_known, own_hole, hole.device) for own_known, own_hole in masks]
    textures = texture(picture, fine)
    expected = spread(textures, _clear(pool(1 - known)))

    edges = list(map(find_edges, picture, known, (search.contour for search in searches)))
    along_edges = map(carried, edges, torch.cat([pool(picture), expected], 1), (pool(known) > 0.99).float())
    changes, band = (torch.stack(parts) for parts in zip(*along_edges, strict=True))
    tint, texture_change = enlarge(changes[:, :3]) * (1 - known), changes[:, 3:]
    image, picture, expected = image + tint, picture + tint, expected + texture_change

    views, own, clear = split_bands(layers.colours), split_bands(image), _clear(gaps)
    own_texture = spread(texture(image, own.fine), clear) + texture_change

    cells, own_cells = views.broad + views.middle, own.broad + own.middle
    residual = cells - rival(cells, own_cells, trust**4, gaps)
    a = grey(views.fine)
    b = rival(a, grey(own.fine), layers.trust, hole)
    aa, bb, ab = blur(pool(torch.cat([a * a, b * b, a * b], 2))).split(1, 2)
    layer_texture, share = texture(layers.colours, views.fine), shares(trust)
    alike = 2 * ab / ((aa + 1e-4) * (bb + 1e-4)).sqrt()
    rim = torch.cat([alike, 2 * (layer_texture[:, :, :2] - own_texture[:, None, :2])], 2)
    rim = spread(blur(rim).flatten(0, 1), (clear[:, None] * (trust > 0)).flatten(0, 1)).view_as(rim)
    views = views._replace(fine=_as_sharp(views.fine, rim))
    layer_features = [
        cells,
        4 * trust - 2,
        4 * pool(layers.error) - 1,
        2 * pool(layers.support) - 1,
        2 * visible - 1,
        4 * residual,
        log_contrast(grey(residual.square())),
        log_contrast(grey((cells - own_cells[:, None]).square())),
        log_contrast(grey(views.middle.square())),
        log_contrast(bb),
        alike,
        rim,
        layer_texture,
        2 * (layer_texture[:, :, :2] - own_texture[:, None, :2]),
        2 * share - 1,
        (2 * gaps - 1)[:, None].expand_as(trust),
    ]

    built = map(build_library, picture, fine, textures, expected, hole, searches, edges)
    libraries, pictures, fits = zip(*built, strict=True)
    continued = split_bands(torch.stack(pictures))

    middle = spread(log_contrast(blur(grey(own.middle.square()))), clear)
    change = 3 * (continued.broad + continued.middle - own_cells)
    exactness, doubts = torch.stack(fits).split([1, 2], 1)
    shifts = enlarge(torch.cat([2 * exactness.tanh(), doubts], 1), 2)
    image_features = [own_cells, 2 * gaps - 1, own_texture, middle, shifts, change]
    sources = PixelSources(
        image=image,
        hole=hole,
        views=views,
        keys=trust[:, :, :0],
        trust=trust,
        visible=visible,
        libraries=list(libraries),
        continued=continued,
        detail=grey(own.fine),
        energy=energy_of(own_texture[:, 1:2]),
        exactness=exactness,
        cells=torch.cat([pool(picture), torch.lerp(textures, expected, band.ceil())[:, :2]], 1),
        plans=[
            knowing(plan_draft(own[0], hole.device), settled[None]) for own, settled in zip(masks, band, strict=True)
        ],
    )
    return sources, torch.cat(image_features, 1), torch.cat(layer_features, 2)


def _clear(gaps: torch.Tensor) -> torch.Tensor:
    """The cells whose texture no gap touches."""
    return 1 - widened(gaps, 1).ceil()


def _as_sharp(fine: torch.Tensor, rim: torch.Tensor) -> torch.Tensor:
    """Give the layers' fine band the photo's strength of grain and detail, as far as they match at the `rim`."""
    alike, excess = enlarge(blur(reduce(rim))).split([1, 2], 2)
    grain, detail = enlarge((-excess * alike.clamp(0, 1)).exp().clamp(*_SHARPNESS)).split(1, 2)
    return detail * blur(fine) + grain * (fine - blur(fine))
