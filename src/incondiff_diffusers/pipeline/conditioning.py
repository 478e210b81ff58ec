"""Cut a photo into windows, align its views to each, and build what the denoiser is conditioned on."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..base.fields import resize
from ..detection.objects import paint
from ..geometry import Guide, View, quilted
from ..geometry.view import working_shape
from ..geometry.windows import plan_windows, window_around
from ..images.panorama import Seam
from ..model.architecture import Architecture
from ..model.conditions import Conditions, build_conditions, pack_layers, to_signal
from ..scene import Plan
from ..scene.parts import ContextReport, bare_parts, guided_parts
from ..scene.strangers import Lookout

_MAX_WORKING_PIXELS = 1024 * 1024
"""The largest working area of a guided model. Its attention takes memory as the square of the area."""
_MIN_CROP_PADDING = 32
"""A guided model judges the views by the pixels around the hole, so it sees this many however tight a crop is."""


class PreparedPhoto:
    """A plan whose hole is shared out among windows, each with the views aligned to it.

    Args:
        lookout: All photos of a call share one, so that a detector fails to load only once.
        crop_padding: Make one window of the hole's bounding box and this many pixels around it.
        crop_pixels: The working area of that window, in place of the model's own.

    Attributes:
        given: The plan as the caller gave it.
        seam: Where a 360° photo was cut open so that its hole is in one piece, or None.
        opened: The plan after that cut. The windows lie in it.
        frame: The part of the photo that `latents` show to the caller.
        model_pixels: The area at which the whole photo is aligned.
        parts: Each window with its guide.
        reports: What became of each view.
    """

    def __init__(
        self,
        given: Plan,
        transformer: Any,
        lookout: Lookout,
        crop_padding: int | None = None,
        crop_pixels: int | None = None,
    ) -> None:
        self.given = given
        self.seam = Seam.for_hole(given.photo, given.hole)
        self.opened = given.opened_at(self.seam) if self.seam else given
        self.architecture = transformer.architecture
        self.is_guided = transformer.is_guided
        self._config = transformer.config

        hole = self.opened.hole
        self.model_pixels = model_pixels = self._config.sample_size**2
        pixels = crop_pixels or model_pixels
        self.frame = window_around(hole, crop_padding, min(pixels, _MAX_WORKING_PIXELS) if self.is_guided else pixels)
        if not self.is_guided:
            windows = [self.frame]
        elif crop_padding is None:
            windows = plan_windows(hole, model_pixels)
        else:
            windows = [window_around(hole, max(crop_padding, _MIN_CROP_PADDING), self.frame.pixels)]

        views = given.scene.views
        if self.is_guided and views and hole.any():
            tighten = self.architecture.copies_pixels and crop_padding is None and hole.size > model_pixels
            parts, self.reports = guided_parts(self.opened, windows, model_pixels, lookout, tighten)
        else:
            parts = bare_parts(self.opened, windows)
            self.reports = [ContextReport(used=not self.is_guided) for _ in views]
        if not self.is_guided and hole.any():  # The paper's model aligns nothing, so its views are searched whole.
            for view, report in zip(self.opened.scene.views, self.reports, strict=True):
                report.strangers = given.unwanted.named_in(view)
        self.parts = [part._replace(guide=guide_for(self.architecture, part.guide)) for part in parts]
        for view, report in zip(views, self.reports, strict=True):
            report.shape = view.shape
            report.seam = self.seam if given.has_shape_of(view) else None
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
        box = self.frame.box
        image = View(self.opened.scene.photo.rgb[box], self.opened.hole[box], self.frame.pixels)
        return self._conditions(image, torch.device("cpu"), [], None)

    def original(self, index: int, masked_image: torch.Tensor) -> torch.Tensor:
        """Return a window's `masked_image` with the pixels under its mask, which only a `strength` below 1 may read."""
        part = self.parts[index]
        original = masked_image.clone()
        rgb = resize(self.opened.scene.photo.rgb[part.window.box], part.guide.image.shape)
        original[..., : rgb.shape[0], : rgb.shape[1]] = to_signal(_to_tensor(rgb, original.device))
        return original

    def _whole_views(self, device: torch.device) -> list[torch.Tensor]:
        """Return the views that were not left out, at the model's `reference_size`."""
        pixels = self._config.sample_size**2 if self.is_guided else self.frame.pixels
        pairs = zip(self.opened.scene.views, self.reports, strict=True)
        kept = ((view, report.strangers) for view, report in pairs if not report.left_out)
        views = (view.without(paint(strangers, view.shape, generous=True)).view(pixels) for view, strangers in kept)
        area = self._config.reference_size**2
        return [_to_tensor(resize(view.rgb, working_shape(view.shape, area)), device) for view in views]

    def _conditions(
        self, image: View, device: torch.device, references: list[torch.Tensor], layers: torch.Tensor | None
    ) -> Conditions:
        rgb = _to_tensor(image.rgb, device)
        hole = _to_tensor(~image.known[..., None], device)
        return build_conditions(rgb, hole, references, layers, self._config.patch_size)


def guide_for(architecture: Architecture, guide: Guide) -> Guide:
    """Return the guide as this kind of network reads it, in training and in inference."""
    return quilted(guide) if architecture.needs_quilt else guide


def _to_tensor(picture: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(picture.transpose(2, 0, 1), device=device)[None]
