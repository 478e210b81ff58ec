"""Cut a photo into windows, align its views to each, and build what the denoiser is conditioned on."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..base.fields import resize
from ..geometry import Guide, Matcher, View, quilted
from ..geometry.view import working_shape
from ..geometry.windows import plan_windows, window_around
from ..images.border import Border
from ..images.panorama import Seam
from ..model.architecture import Architecture
from ..model.conditions import Conditions, build_conditions, pack_layers, to_signal
from ..scene import Alignment, Unwanted
from ..scene.parts import ContextReport, bare_parts, guided_parts
from .image_processor import InpaintInput

_MAX_WORKING_PIXELS = 1024 * 1024
"""The largest working area of a guided model. Its attention takes memory as the square of the area."""
_MIN_CROP_PADDING = 32
"""A guided model judges the views by the pixels around the hole, so it sees this many however tight a crop is."""


class PreparedPhoto:
    """A photo whose hole is shared out among windows, each with the views aligned to it.

    Args:
        crop_padding: Make one window of the hole's bounding box and this many pixels around it.
        crop_pixels: The working area of that window, in place of the model's own.

    Attributes:
        given: The input as the caller gave it.
        seam: Where a 360° photo was cut open so that its hole is in one piece, or None.
        opened: The input after that cut. The windows lie in it.
        frame: The part of the photo that `latents` show to the caller.
        parts: Each window with its guide.
        reports: What became of each view.
    """

    def __init__(
        self,
        given: InpaintInput,
        transformer: Any,
        unwanted: Unwanted,
        matcher: Matcher | None = None,
        crop_padding: int | None = None,
        crop_pixels: int | None = None,
        alignment: Alignment | None = None,
    ) -> None:
        self.given, self.seam = given, Seam.for_hole(given.photo, given.hole)
        self.opened = given.opened_at(self.seam) if self.seam else given
        self.architecture, self.is_guided = transformer.architecture, transformer.is_guided
        self._config = transformer.config
        unwanted = _on_canvas(unwanted, given.border)
        unwanted = _opened_at(unwanted, self.seam, given.photo.size[0]) if self.seam else unwanted

        rgb, hole, model_pixels = self.opened.photo.rgb, self.opened.hole, self._config.sample_size**2
        pixels = crop_pixels or model_pixels
        self.frame = window_around(hole, crop_padding, min(pixels, _MAX_WORKING_PIXELS) if self.is_guided else pixels)
        if not self.is_guided:
            windows = [self.frame]
        elif crop_padding is None:
            windows = plan_windows(hole, model_pixels)
        else:
            windows = [window_around(hole, max(crop_padding, _MIN_CROP_PADDING), self.frame.pixels)]

        if self.is_guided and given.views and hole.any():
            scene = (alignment or Alignment()).scene(rgb, self.opened.comparable_views(), model_pixels, matcher)
            tighten = self.architecture.copies_pixels and crop_padding is None and hole.size > model_pixels
            parts, self.reports = guided_parts(scene, hole, windows, unwanted, tighten)
        else:
            parts = bare_parts(rgb, hole if unwanted.hidden is None else hole | unwanted.hidden, windows)
            self.reports = [ContextReport(used=not self.is_guided) for _ in given.views]
        self.parts = [part._replace(guide=guide_for(self.architecture, part.guide)) for part in parts]
        for (view, _), report in zip(given.views, self.reports, strict=True):
            report.shape, report.seam = view.shape[:2], self.seam if given.has_aspect_ratio_of(view) else None
        self.is_one_window = len(parts) == 1 and parts[0].window.box == self.frame.box

    def conditions(self, device: torch.device) -> list[Conditions]:
        """Build the denoiser's conditions for each window."""
        references = [] if self.architecture.copies_pixels else self._whole_views(device)
        conditions = []
        for part in self.parts:
            layers = pack_layers(part.guide)[None].to(device) if self.is_guided else None
            conditions.append(self._conditions(part.guide.image, device, references, layers))
        return conditions

    @cached_property
    def frame_conditions(self) -> Conditions:
        """The image and the hole of the `frame`, at working size and on the CPU."""
        image = View(self.opened.photo.rgb[self.frame.box], self.opened.hole[self.frame.box], self.frame.pixels)
        return self._conditions(image, torch.device("cpu"), [], None)

    def original(self, index: int, masked_image: torch.Tensor) -> torch.Tensor:
        """Return a window's `masked_image` with the pixels under its mask, which only a `strength` below 1 may read."""
        part, original = self.parts[index], masked_image.clone()
        rgb = resize(self.opened.photo.rgb[part.window.box], part.guide.image.shape)
        original[..., : rgb.shape[0], : rgb.shape[1]] = to_signal(_to_tensor(rgb, original.device))
        return original

    def _whole_views(self, device: torch.device) -> list[torch.Tensor]:
        """Return the views that were not left out, at the model's `reference_size`."""
        pixels = self._config.sample_size**2 if self.is_guided else self.frame.pixels
        pairs = zip(self.opened.views, self.reports, strict=True)
        views = (View(*view, pixels) for view, report in pairs if not report.left_out)
        area = self._config.reference_size**2
        return [_to_tensor(resize(view.rgb, working_shape(view.shape, area)), device) for view in views]

    def _conditions(
        self, image: View, device: torch.device, references: list[torch.Tensor], layers: torch.Tensor | None
    ) -> Conditions:
        rgb, hole = _to_tensor(image.rgb, device), _to_tensor(~image.known[..., None], device)
        return build_conditions(rgb, hole, references, layers, self._config.patch_size)


def guide_for(architecture: Architecture, guide: Guide) -> Guide:
    """Return the guide as this kind of network reads it, in training and in inference."""
    return quilted(guide) if architecture.needs_quilt else guide


def unwanted_in_call(ignore_strangers: bool | Unwanted, device: torch.device) -> Unwanted:
    """Return what must stay out of a call's fills. All its photos share this, so a detector fails to load only once."""
    unwanted = ignore_strangers if isinstance(ignore_strangers, Unwanted) else Unwanted(searches=ignore_strangers)
    return replace(unwanted, device=str(device))


def _on_canvas(unwanted: Unwanted, border: Border) -> Unwanted:
    """Move what is `unwanted` in a photo to its place on the canvas that `extend` made with this `border`."""
    if not any(border):
        return unwanted
    things = [found._replace(window=border.shifted(*found.window)) for found in unwanted.things]
    hidden = None if unwanted.hidden is None else border.padded(unwanted.hidden, False)
    return replace(unwanted, things=things, hidden=hidden)


def _opened_at(unwanted: Unwanted, seam: Seam, width: int) -> Unwanted:
    """Move what is `unwanted` in a 360° photo of this `width` to its place in the photo that is opened at `seam`."""
    things = []
    for found in unwanted.things:  # The seam may run through a thing, so its new window spans the whole width.
        (rows, columns), strip = found.window, np.zeros((len(found.outline), width), bool)
        strip[:, columns] = resize(found.outline.astype(np.float32), strip[:, columns].shape) > 0.5
        strip = seam.opened(strip)
        things.append(found._replace(window=(rows, slice(0, strip.shape[1])), outline=strip, core=None))
    return replace(unwanted, things=things, hidden=None if unwanted.hidden is None else seam.opened(unwanted.hidden))


def _to_tensor(picture: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(picture.transpose(2, 0, 1), device=device)[None]
