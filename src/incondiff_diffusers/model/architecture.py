"""The interface behind which the kinds of denoiser differ. Other packages read it as `transformer.architecture`."""

from typing import Any

import torch
from torch import nn

from .head import Head
from .presets import PRESETS
from .stem import Stem

_FREE_IN_A_PRESET = "sample_size", "reference_size", "refiner_depth"
"""A model may differ from a preset in these settings and still belong to that preset."""
_NOT_FOR_MUON = "modulation", "scale_shift_table", "head.", ".write."
"""The outputs of these layers have scales of their own, so AdamW trains them."""


class Architecture:
    """The paper's network, which reads neither the mask nor a guide. The guided networks override what differs.

    Attributes:
        guide_kind: The name of the network in a model's config, or None if it reads no guide.
        copies_pixels: Whether the reference tokens are the guide's aligned layers and the prediction is attention
            over real pixels. The shapes of such a network's tensors depend on the hole. Any other network encodes
            each view whole and paints its prediction.
        needs_quilt: Whether the guide's first layer must be a quilt of the photo's own patches.
    """

    guide_kind: str | None = None
    copies_pixels = False
    needs_quilt = False

    def stem_and_head(self, config: Any) -> tuple[Any, Any]:
        """Build the module that reads the guide before the transformer, and the one that predicts after it."""
        return None, nn.Linear(config.decoder_width, (6 if config.learn_variance else 3) * config.patch_size**2)

    def share_of_original(self, strength: float) -> float:
        """Return how much of the original pixels the pipeline must blend into a fill at this `strength`."""
        return 0.0

    def preset_of(self, config: Any) -> str | None:
        """Return the name of the preset that a model with this `config` was built from, if there is one."""
        for name, preset in PRESETS.items():
            if all(config[key] == value for key, value in preset.items() if key not in _FREE_IN_A_PRESET):
                return name
        return None

    def supports_muon(self, config: Any) -> bool:
        """Return whether the layers are normalised, without which Muon lets their activations grow."""
        return self.copies_pixels or config.guide_norm

    def is_muon_weight(self, name: str, weight: torch.Tensor) -> bool:
        """Return whether Muon trains this parameter. AdamW trains all others."""
        return weight.ndim > 1 and not any(part in name for part in _NOT_FOR_MUON)


class AttentionArchitecture(Architecture):
    """The guided network of the bundled checkpoint."""

    guide_kind = "attention"
    copies_pixels = True

    def stem_and_head(self, config: Any) -> tuple[Any, Any]:
        return Stem(config.guide_width, config.encoder_width), Head(config.guide_width, config.decoder_width)
