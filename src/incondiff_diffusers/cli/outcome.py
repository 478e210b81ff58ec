"""What `incondiff inpaint` writes, and tells the user, for each result."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..images import LayeredPhoto, Photo, read_photo
from ..images.border import Border
from .model import warn

_MUCH = 0.3
"""The share of a fill from which the command says how less of it could be invented."""


Outputs = dict[str, Photo | LayeredPhoto]
"""What to write for each flag."""


def outputs_of(options: argparse.Namespace, hole: np.ndarray, result: Any, views: Sequence[Path]) -> Outputs:
    outputs: Outputs = {"--output": result.images[0], "--save-mask": read_photo(hole)}
    if options.coverage:
        outputs["--coverage"] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
    if options.layers:
        layers = result.layers[0]
        outputs["--layers"] = layers if options.no_metadata else layers.with_view_names([view.name for view in views])
    return outputs


def tell_outcome(options: argparse.Namespace, path: Path, hole: np.ndarray, result: Any, advice: Sequence[str]) -> None:
    """Name the new size, and the share that was invented; if that is much, with `advice`."""
    border = result.borders[0] if result.borders else Border()
    if any(border):
        size = "x".join(map(str, result.images[0].size))
        print(f"{path}: extended by {','.join(map(str, border))} to {size}", flush=True)
    elif options.extend not in (None, Border()):
        cause = "no view saw a whole strip beyond it" if options.extend == "auto" else "it has that shape already"
        warn(f"{path} was not extended: {cause}")
    filled = border.padded(hole, True)
    if result.coverage and filled.any():
        invented = 1 - result.coverage[0][filled].mean()
        print(f"{path}: {invented:.0%} of the fill was invented.", *(advice if invented > _MUCH else []), flush=True)


def advice_for(options: argparse.Namespace, passed_over: int, may_be_parked: bool) -> Iterator[str]:
    """How less of a fill could be invented, where `passed_over` more photos saw the hole than were used."""
    yield "That is much, so check it at 100%."
    if passed_over:
        yield f"{passed_over} more photos show the place; a higher --views uses them."
    else:
        yield "A photo that shows the place clear would help; add it with --context."
    if may_be_parked and options.remove and not options.only_moving:
        yield "--only-moving keeps things that stand still, such as parked cars."
    if not options.inpainter:
        yield "--inpainter has another model paint the rest."
