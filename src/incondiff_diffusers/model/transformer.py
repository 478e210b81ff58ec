"""The denoiser of the paper's Figure 3. Checkpoints name this module, so it must not move."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.loaders import PeftAdapterMixin
from diffusers.models.attention import AttentionMixin
from diffusers.models.embeddings import TimestepEmbedding, Timesteps
from diffusers.models.modeling_utils import ModelMixin
from diffusers.utils import BaseOutput, apply_lora_scale
from diffusers.utils.accelerate_utils import apply_forward_hook
from torch import nn

from .attention import InConDiffBlock, KeysValues, Rotary, rotary_positions
from .conditions import Conditions
from .guide import STRIDE, GuideFeatures, GuideHead, GuideStem

_FIELDS = (
    "patch_size encoder_width encoder_depth encoder_heads decoder_width decoder_depth decoder_heads "
    "guide_width sample_size reference_size guide_norm refiner_depth"
)
PRESETS = {
    name: dict(zip(_FIELDS.split(), values, strict=True))
    for name, values in {
        "paper": (8, 768, 12, 12, 512, 8, 16, 0, 256, 256, False, 0),
        "compact": (16, 256, 3, 4, 256, 3, 4, 32, 512, 160, True, 2),
        "tiny": (16, 32, 1, 2, 32, 1, 2, 8, 128, 64, True, 1),
    }.items()
}
_CLEAN_LOG_SNR = 20.0


class EncodedConditions(NamedTuple):
    """The work that is the same at every sampling step."""

    reference: list[KeysValues] | None
    """For each decoder block, the keys and values of all the views."""
    guide: GuideFeatures | None
    has_reference: torch.Tensor | None


@dataclass
class InConDiffTransformerOutput(BaseOutput):
    sample: torch.Tensor
    """(B, 3, H, W), float32: the prediction. That of a guided model is always the clean image.

    With `learn_variance`, three more channels follow, as diffusers' "learned_range" schedulers expect."""
    layer_weights: torch.Tensor | None = None
    """(B, K, 2, H, W): how much of each guide layer's broad colour and fine detail the prediction holds."""


class InConDiffTransformer2DModel(ModelMixin, ConfigMixin, AttentionMixin, PeftAdapterMixin):
    """One ViT encoder for the noisy image and the clean views, and a decoder that attends from one to the others.

    Args:
        guide_width: 0 for the paper's mask-unaware model. Otherwise the width of the convolutions through which
            the model also reads the mask and the guide; that needs a `patch_size` of 16.
        sample_size: The pipeline reduces an image to the area of a square with this side.
        reference_size: The same for each view.
        learn_variance: Also predict the variance of each reverse step (Eq. 4). Mask-unaware models only.
        guide_norm: Normalise those convolutions. Without it they outgrow the transformer in training.
        refiner_depth: The residual blocks with which a guided model retouches its choice of pixels.
    """

    _supports_gradient_checkpointing = True
    _no_split_modules: ClassVar[list[str]] = ["InConDiffBlock", "GuideStem", "GuideHead"]
    _repeated_blocks: ClassVar[list[str]] = ["InConDiffBlock"]
    _skip_layerwise_casting_patterns: ClassVar[list[str]] = ["embed", "stem", "head"]

    @register_to_config
    def __init__(
        self,
        patch_size: int = 8,
        encoder_width: int = 768,
        encoder_depth: int = 12,
        encoder_heads: int = 12,
        decoder_width: int = 512,
        decoder_depth: int = 8,
        decoder_heads: int = 16,
        guide_width: int = 0,
        sample_size: int = 256,
        reference_size: int = 256,
        rope_base: float = 100.0,
        learn_variance: bool = False,
        guide_norm: bool = False,
        refiner_depth: int = 0,
    ) -> None:
        super().__init__()
        if encoder_width % (4 * encoder_heads) or decoder_width % (4 * decoder_heads):
            raise ValueError("2D rotary positions need each width to be a multiple of 4 times its number of heads.")
        if guide_width and patch_size != STRIDE:
            raise ValueError(f"A model with a `guide_width` needs `patch_size={STRIDE}`; got {patch_size}.")
        if guide_width and learn_variance:
            raise ValueError("`learn_variance` needs a mask-unaware model, with `guide_width=0`.")
        self.patch_embed = nn.Linear(3 * patch_size**2, encoder_width)
        self.level_features = Timesteps(128, flip_sin_to_cos=True, downscale_freq_shift=0, scale=4)
        self.level_embed = TimestepEmbedding(128, decoder_width // 2, post_act_fn="silu")
        self.encoder_modulation = nn.Linear(decoder_width // 2, 6 * encoder_width)
        self.encoder = nn.ModuleList(InConDiffBlock(encoder_width, encoder_heads, False) for _ in range(encoder_depth))
        self.decoder_embed = nn.Linear(encoder_width, decoder_width)
        self.decoder_modulation = nn.Linear(decoder_width // 2, 9 * decoder_width)
        self.decoder = nn.ModuleList(InConDiffBlock(decoder_width, decoder_heads, True) for _ in range(decoder_depth))
        self.stem = GuideStem(guide_width, encoder_width, guide_norm) if guide_width else None
        outputs = (6 if learn_variance else 3) * patch_size**2
        self.head = (
            GuideHead(guide_width, decoder_width, guide_norm, refiner_depth)
            if guide_width
            else nn.Linear(decoder_width, outputs)
        )
        self.gradient_checkpointing = False
        self._initialize()

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """An untrained "paper", "compact" or "tiny" model."""
        if name not in PRESETS:
            raise ValueError(f"Unknown preset {name!r}; choose from {', '.join(PRESETS)}.")
        return cls(**PRESETS[name] | overrides)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Self:
        """As in diffusers, but only safetensors are read: diffusers would fall back to a pickle."""
        return super().from_pretrained(pretrained_model_name_or_path, **kwargs | {"use_safetensors": True})

    def _initialize(self) -> None:
        """Blocks start close to the identity, and a guided model close to its guide."""
        last: list[nn.Linear | nn.Conv2d] = [self.encoder_modulation, self.decoder_modulation]
        if isinstance(self.head, GuideHead):
            last += [self.head.score, self.head.paint, self.head.read_sample]
            last += [self.head.refiner.write] if self.head.refiner else []
        with torch.no_grad():
            for layer in last:
                layer.weight.mul_(0.05)
                layer.get_parameter("bias").zero_()
            for block in (*self.encoder, *self.decoder):
                block.get_parameter("scale_shift_table")[:, 2] = 0.3

    @apply_forward_hook
    @apply_lora_scale("attention_kwargs")
    def encode_conditions(
        self, conditions: Conditions, *, attention_kwargs: dict[str, Any] | None = None
    ) -> EncodedConditions:
        """Encode the views and the guide once, for any number of calls."""
        return self._encode_conditions(conditions)

    def _encode_conditions(self, conditions: Conditions) -> EncodedConditions:
        guide = None
        if self.stem is not None:
            if conditions.layers is None:
                raise ValueError("This model reads a guide: `conditions.layers` must be given.")
            guide = self.stem(conditions.image, conditions.hole, conditions.layers)
        views = []
        for view in conditions.references:
            tokens = self._encode(self._patchify(view), self._level(view.new_full((1,), _CLEAN_LOG_SNR)), view)
            tokens, rotary = F.layer_norm(tokens, tokens.shape[-1:]), self._rotary(view, "decoder")
            views.append([cast(InConDiffBlock, block).read_view(tokens, rotary) for block in self.decoder])
        reference = [
            (torch.cat([key for key, _ in pairs], 1), torch.cat([value for _, value in pairs], 1))
            for pairs in zip(*views, strict=True)
        ]
        return EncodedConditions(reference or None, guide, conditions.has_reference)

    @apply_lora_scale("attention_kwargs")
    def forward(
        self,
        hidden_states: torch.Tensor,
        log_snr: torch.Tensor,
        conditions: Conditions | EncodedConditions,
        attention_kwargs: dict[str, Any] | None = None,
        return_dict: bool = True,
    ) -> InConDiffTransformerOutput | tuple[torch.Tensor]:
        """Denoise `hidden_states` (B, 3, H, W), whose noise levels are `log_snr` (B,)."""
        if isinstance(conditions, Conditions):
            conditions = self._encode_conditions(conditions)
        reference, guide, has_reference = conditions
        log_snr = log_snr.float().expand(len(hidden_states))
        level = self._level(log_snr)

        x = self._patchify(hidden_states)  # (B, tokens, encoder width)
        if guide is not None:  # Nearly pure noise would only drown the guide.
            x = x * ((log_snr + 4) / 2).sigmoid()[:, None, None].to(x.dtype) + guide.tokens
        x = self._encode(x, level, hidden_states)  # (B, tokens, decoder width)
        modulation, rotary = _split(self.decoder_modulation(level), 3), self._rotary(hidden_states, "decoder")
        for index, block in enumerate(self.decoder):
            x = self._run(block, x, modulation, rotary, reference[index] if reference else None, has_reference)
        x = F.layer_norm(x, x.shape[-1:]).unflatten(1, self._grid(hidden_states))  # (B, rows, columns, width)

        if guide is None:
            sample, weights = F.pixel_shuffle(self.head(x).permute(0, 3, 1, 2), self.config.patch_size).float(), None
        else:
            sample, weights = self.head(x.permute(0, 3, 1, 2), guide, hidden_states.float(), log_snr)
        return InConDiffTransformerOutput(sample, weights) if return_dict else (sample,)

    def _grid(self, picture: torch.Tensor) -> tuple[int, int]:
        patch, (height, width) = self.config.patch_size, picture.shape[-2:]
        if height % patch or width % patch:
            raise ValueError(f"The sides of a picture must be multiples of {patch}; got {width}x{height}.")
        return height // patch, width // patch

    def _patchify(self, picture: torch.Tensor) -> torch.Tensor:
        (rows, columns), patch = self._grid(picture), self.config.patch_size
        patches = picture.reshape(-1, 3, rows, patch, columns, patch).permute(0, 2, 4, 1, 3, 5)
        return self.patch_embed(patches.reshape(len(picture), rows * columns, -1).to(self.patch_embed.bias.dtype))

    def _level(self, log_snr: torch.Tensor) -> torch.Tensor:
        return self.level_embed(self.level_features(log_snr).to(self.patch_embed.bias.dtype))

    def _rotary(self, picture: torch.Tensor, part: str) -> Rotary:
        head_dim = self.config[f"{part}_width"] // self.config[f"{part}_heads"]
        return rotary_positions(*self._grid(picture), head_dim, self.config.rope_base, picture.device)

    def _encode(self, x: torch.Tensor, level: torch.Tensor, picture: torch.Tensor) -> torch.Tensor:
        modulation, rotary = _split(self.encoder_modulation(level), 2), self._rotary(picture, "encoder")
        for block in self.encoder:
            x = self._run(block, x, modulation, rotary)
        return self.decoder_embed(F.layer_norm(x, x.shape[-1:]))

    def _run(self, block: nn.Module, *inputs: Any) -> torch.Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return self._gradient_checkpointing_func(block, *inputs)
        return block(*inputs)


def _split(modulation: torch.Tensor, parts: int) -> torch.Tensor:
    """(B, parts * 3 * width) to (parts, 3, B, 1, width)."""
    return modulation.unflatten(1, (parts, 3, 1, -1)).permute(1, 2, 0, 3, 4)
