"""One photo's way into the denoiser, window by window, and back out at its own size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch

from ..base.fields import pixel_grid, resize, resize_window
from ..geometry import Guide, Matcher, View, enlarge_fill, quilted
from ..geometry.grain import Grain, regrained
from ..geometry.layers import Layer, seen_share
from ..geometry.view import working_shape
from ..geometry.windows import plan_windows, window_around
from ..images import Photo, bounds
from ..images.border import Border
from ..images.panorama import Cut
from ..model.conditions import Conditions, build_conditions, pack_layers, to_signal
from ..scene import Alignment, Unwanted
from ..scene.parts import ContextReport, bare_parts, guided_parts
from .handover import unseen_part
from .request import Request
from .sampling import Trajectory

Handover = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the filled photo and the part that no view saw to a photo with a better invention there."""

_MOST_PIXELS = 1024 * 1024
"""The largest working area of a guided model, whose attention takes memory as its square."""
_LEAST_PADDING = 32
"""A guided model judges the views by the pixels around the hole, so it sees these many however tight a crop is."""
_STRONG, _PEAKED = 16, 4.5
"""Grain above this energy and this kurtosis is the texture of a photo with no plain part. Noise has a kurtosis of 3.

Lower values leave fills in noisy photos too smooth, and higher ones stamp scraps of edges over them.
"""


class Job:
    """A request, cut into the `parts` that the `model` denoises.

    Args:
        crop_padding: Make one part of the hole's bounding box and this many pixels around it.
        pixels: The working area of that part, in place of the model's own.
    """

    def __init__(
        self,
        request: Request,
        model: Any,
        unwanted: Unwanted,
        matcher: Matcher | None = None,
        crop_padding: int | None = None,
        pixels: int | None = None,
        alignment: Alignment | None = None,
    ) -> None:
        self.given, self.cut = request, Cut.for_hole(request.photo, request.hole)
        request = request.opened(self.cut) if self.cut else request
        self.request, self.kind, self.config = request, model.kind, model.config
        hole, working = request.hole, model.config.sample_size**2
        pixels = pixels or working
        self.frame = window_around(hole, crop_padding, min(pixels, _MOST_PIXELS) if self.kind else pixels)
        """What the latents show."""
        if not self.kind:
            windows = [self.frame]
        elif crop_padding is None:
            windows = plan_windows(hole, working)
        else:
            windows = [window_around(hole, max(crop_padding, _LEAST_PADDING), self.frame.pixels)]
        unwanted = _moved(unwanted, request.border)
        if self.cut:  # Only strangers are looked for in the opened photo.
            hidden = unwanted.hidden
            unwanted = replace(unwanted, things=(), hidden=hidden if hidden is None else self.cut.opened(hidden))
        if self.kind and request.views and hole.any():
            scene = (alignment or Alignment()).scene(request.photo.rgb, request.comparable_views(), working, matcher)
            tighten = self.kind == "attention" and crop_padding is None and hole.size > working
            self.parts, self.reports = guided_parts(scene, hole, windows, unwanted, tighten)
        else:
            self.parts = bare_parts(
                request.photo.rgb, hole if unwanted.hidden is None else hole | unwanted.hidden, windows
            )
            self.reports = [ContextReport(used=not self.kind) for _ in request.views]
        for (view, _), report in zip(self.given.views, self.reports, strict=True):
            report.shape, report.cut = view.shape[:2], self.cut if self.given.shares_shape(view) else None
        if self.kind == "convolution":
            self.parts = [part._replace(guide=quilted(part.guide)) for part in self.parts]
        used = [view for view, report in zip(request.views, self.reports, strict=True) if not report.left_out]
        self.views = used if self.kind != "attention" else []
        """Those that the model reads whole."""
        self._view_pixels = working if self.kind else windows[0].pixels
        self.is_one_frame = len(windows) == 1 and self.parts[0].window.box == self.frame.box

    def conditions(self, device: torch.device) -> list[Conditions]:
        """For each part."""
        views = (View(*view, self._view_pixels) for view in self.views)
        area = self.config.reference_size**2
        references = [_tensor(resize(view.rgb, working_shape(view.shape, area)), device) for view in views]
        return [
            self._conditions(
                guide.image, device, references, pack_layers(guide)[None].to(device) if self.kind else None
            )
            for _, guide, _ in self.parts
        ]

    @cached_property
    def framed(self) -> Conditions:
        """The picture and the hole of the `frame`, at working size."""
        box, cpu = self.frame.box, torch.device("cpu")
        return self._conditions(
            View(self.request.photo.rgb[box], self.request.hole[box], self.frame.pixels), cpu, [], None
        )

    def original(self, part: int, like: torch.Tensor) -> torch.Tensor:
        """A part with what is under its mask, which only a `strength` below 1 may read."""
        window, guide, _ = self.parts[part]
        picture, original = resize(self.request.photo.rgb[window.box], guide.image.shape), like.clone()
        original[..., : picture.shape[0], : picture.shape[1]] = to_signal(_tensor(picture, like.device))
        return original

    def finish(
        self, trajectories: Sequence[Trajectory], strength: float, handover: Handover | None = None
    ) -> tuple[Photo, np.ndarray | None]:
        """The filled photo and its coverage, from each part's trajectory."""
        photo, hole = self.request.photo, self.request.hole
        filled, coverage = np.zeros(photo.rgb.shape, np.uint8), np.ones(hole.shape, np.float32) if self.kind else None
        for (window, guide, unknown), trajectory in zip(self.parts, trajectories, strict=True):
            shape = guide.image.shape
            fill = (_array(trajectory.result(), trajectory, shape).transpose(1, 2, 0) + 1) * 127.5
            if not np.isfinite(fill).all():
                raise FloatingPointError(
                    "The denoiser returned NaN: its weights are damaged, or its dtype is too narrow."
                )
            layers, colour, detail = _chosen(guide, trajectory, fill)
            patch = enlarge_fill(guide.image, unknown, fill, layers, detail)
            if self.kind == "convolution" and strength < 1:  # It ignores its sample, so a cosine schedule is imitated.
                kept = math.cos(math.pi / 2 * strength) ** 2
                patch = cv2.addWeighted(photo.rgb[window.box], kept, patch, 1 - kept, 0)
            box = bounds(window.own)
            patch = self._regrained(patch[box], window.own[box], guide) if strength == 1 else patch[box]
            np.copyto(filled[window.box][box], patch, where=window.own[box][..., None])
            if coverage is not None and window.own.any():
                seen = resize_window(seen_share(fill, layers, colour + detail), window.own.shape, box)
                np.copyto(coverage[window.box][box], seen, where=window.own[box])
        if handover is not None:
            filled = handover(np.where(hole[..., None], filled, photo.rgb), unseen_part(hole, coverage))
        if self.cut:
            width = self.given.photo.size[0]
            filled, coverage = (
                self.cut.joined(filled, width),
                coverage if coverage is None else self.cut.joined(coverage, width),
            )
        return self.given.photo.filled(filled, self.given.hole), coverage

    def _regrained(self, patch: np.ndarray, hole: np.ndarray, guide: Guide) -> np.ndarray:
        if not (patch.size and self._grain):
            return patch
        return regrained(
            patch, hole, self._grain, [view.grain for view in guide.by_view() if view.grain and view is not guide.image]
        )

    @cached_property
    def _grain(self) -> Grain | None:
        """Other kinds of model keep the fills that they were published with."""
        grain = Grain.of(self.request.photo.rgb, ~self.request.hole) if self.kind == "attention" else None
        return None if grain and grain.energies.max() > _STRONG and (grain.blocks**4).mean() > _PEAKED else grain

    def _conditions(
        self, image: View, device: torch.device, references: list[torch.Tensor], layers: torch.Tensor | None
    ) -> Conditions:
        picture, hole = _tensor(image.rgb, device), _tensor(~image.known[..., None], device)
        return build_conditions(picture, hole, references, layers, self.config.patch_size)


def _moved(unwanted: Unwanted, border: Border) -> Unwanted:
    """What is `unwanted` in a photo, at its place on the canvas with this `border`."""
    if not any(border):
        return unwanted
    things = [found._replace(window=border.shifted(*found.window)) for found in unwanted.things]
    hidden = None if unwanted.hidden is None else border.padded(unwanted.hidden, False)
    return replace(unwanted, things=things, hidden=hidden)


def _tensor(picture: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(picture.transpose(2, 0, 1), device=device)[None]


def _array(maps: torch.Tensor, trajectory: Trajectory, shape: tuple[int, int], mode: str = "bilinear") -> np.ndarray:
    """The denoiser's `maps` (1, C, h, w) at the size of its input, without its padding."""
    large = torch.nn.functional.interpolate(maps.float(), trajectory.image.shape[2:], mode=mode)
    return large[0, :, : shape[0], : shape[1]].cpu().numpy()


def _chosen(guide: Guide, trajectory: Trajectory, fill: np.ndarray) -> tuple[list[Layer], np.ndarray, np.ndarray]:
    """The layers that the fill is made of, its patches first, and the weights of their colour and of their detail."""
    output, layers, shape = trajectory.output, guide.layers, guide.image.shape
    if output is None or output.layer_weights is None:  # An unguided model, or no step was taken.
        return [], np.zeros((0, *shape)), np.zeros((0, *shape))
    if output.offsets is not None:
        offsets = _array(output.offsets, trajectory, shape, "nearest")[::-1].transpose(1, 2, 0)
        layers = [
            Layer.patched(guide.image, pixel_grid(shape) + offsets, fill, np.zeros(shape, np.float32), 0),
            *layers,
        ]
    colour, detail = (
        _array(weights, trajectory, shape) for weights in output.layer_weights[:, : len(layers)].unbind(2)
    )
    return layers, colour, detail
