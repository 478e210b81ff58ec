"""What `incondiff inpaint` writes, and tells the user, for each result."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..images import LayeredPhoto, Photo, read_photo, review_sheet
from ..images.border import Border
from ..images.review import NO_PLACE
from ..pipeline.album import Source
from .model import warn

Outputs = dict[str, Photo | LayeredPhoto]
"""What to write for each flag."""


def outputs_of(
    options: argparse.Namespace, photo: Photo, hole: np.ndarray, result: Any, views: Sequence[Source]
) -> Outputs:
    outputs: Outputs = {"--output": result.images[0], "--save-mask": read_photo(hole)}
    if options.coverage:
        outputs["--coverage"] = read_photo((255 * result.coverage[0]).round().astype(np.uint8))
    if options.review:
        outputs["--review"] = review_sheet(photo, result.images[0], result.places[0], _border_of(result))
    if options.layers:
        layers = result.layers[0]
        outputs["--layers"] = layers if options.no_metadata else layers.with_view_names([view.name for view in views])
    return outputs


def tell_outcome(options: argparse.Namespace, path: Path, hole: np.ndarray, result: Any, advice: Sequence[str]) -> None:
    """Name the new size, and the doubtful places; if much was invented in one, with `advice`."""
    border = _border_of(result)
    if any(border):
        size = "x".join(map(str, result.images[0].size))
        print(f"{path}: extended by {','.join(map(str, border))} to {size}", flush=True)
    elif options.extend not in (None, Border()):
        cause = "no view saw a whole strip beyond it" if options.extend == "auto" else "it has that shape already"
        warn(f"{path} was not extended: {cause}")
    if result.places is None or not (hole.any() or any(border)):
        return
    places = result.places[0]
    lines = [f"{path}: check these places at 100% (left,top,right,bottom):" if places else f"{path}: {NO_PLACE}."]
    lines += [f"  {number}. {place}" for number, place in enumerate(places, 1)]
    if advice and any(place.reason == "invented" for place in places):
        lines.append(f"  {' '.join(advice)}")
    print(*lines, sep="\n", flush=True)


def _border_of(result: Any) -> Border:
    return result.borders[0] if result.borders else Border()


def advice_for(options: argparse.Namespace, passed_over: int, may_be_parked: bool) -> Iterator[str]:
    """How less of a fill could be invented, where `passed_over` more photos saw the hole than were used."""
    if passed_over:
        yield f"{passed_over} more photos show the place; a higher --views uses them."
    else:
        yield "A photo that shows the place clear would help; add it with --context."
    if may_be_parked and options.remove and not options.only_moving:
        yield "--only-moving keeps things that stand still, such as parked cars."
    if not options.inpainter:
        yield "--inpainter has another model paint the rest."
