"""The denoiser of the paper's Figure 3. Checkpoints name this module, so it must not move."""

from dataclasses import dataclass
from functools import wraps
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

from .architecture import Architecture, AttentionArchitecture
from .attention import (
    Attention,
    InConDiffBlock,
    KeysValues,
    LayerAttention,
    Rotary,
    check_takes_penalty,
    distance_penalty,
    penalty_slopes,
    rotary_positions,
)
from .conditions import Conditions
from .devices import onloaded, send
from .maps import pool
from .presets import PRESETS
from .retouch import Retouch
from .stem import CELLS, SAMPLE_CHANNELS, TOKEN, PixelSources, describe_sample, drafted
from .version1 import Version1Architecture, migrate_config

ARCHITECTURES = {own.guide_kind: own for own in (Architecture(), AttentionArchitecture(), Version1Architecture())}
NO_PICKLES = "Pickled weights are never read, so they are not written; leave `safe_serialization` out."
_CLEAN_LOG_SNR = 20.0
"""The noise level at which the clean views are encoded."""


class EncodedConditions(NamedTuple):
    """The work that is the same at every sampling step."""

    reference: list[KeysValues] | None
    """For each decoder block, the keys and values of all the views."""
    guide: Any
    """What the stem made of the guide for the head, or None without a stem."""
    has_reference: torch.Tensor | None


@dataclass
class InConDiffTransformerOutput(BaseOutput):
    sample: torch.Tensor
    """(B, 3, H, W), float32: the prediction. A guided model always predicts the clean image.

    With `learn_variance`, three more channels follow, as diffusers' "learned_range" schedulers expect."""
    layer_weights: torch.Tensor | None = None
    """(B, 1 + K, 2, h, w): how much colour and detail the prediction has from patches, and from each view's layer."""
    offsets: torch.Tensor | None = None
    """(B, 2, H/8, W/8): the offset (y, x) in pixels to where each block's patches mostly came from."""
    style: torch.Tensor | None = None
    """(B, C, H/8, W/8): how far and in which way `retouch` is to change each block."""


class InConDiffTransformer2DModel(ModelMixin, ConfigMixin, AttentionMixin, PeftAdapterMixin):
    """One ViT encoder for the noisy image and the clean views, and a decoder that attends from one to the others.

    Args:
        guide_width: 0 for the paper's mask-unaware model. Otherwise the width of the features through which
            the model also reads the mask and the guide; that needs a `patch_size` of 16.
        guide_kind: The guided network. With "attention", the guide's layers are the reference tokens, and the
            prediction is attention over real pixels. "convolution" is the network of format version 1.
        sample_size: The pipeline reduces an image to the area of a square with this side.
        reference_size: The pipeline reduces a view that is encoded whole to the area of a square with this side.
        learn_variance: Also predict the variance of each reverse step (Eq. 4). Mask-unaware models only.
        guide_norm: Whether the convolutions of "convolution" are normalised.
        refiner_depth: The residual blocks with which a guided model retouches its choice of pixels.

    Attributes:
        is_guided: Whether the model reads the mask and a guide.
        architecture: Answers every other question on which the kinds of network differ.
        autocast: Whether a pipeline may compute float32 weights in bfloat16. Naming a `dtype` clears it. It is kept
            here because every way to load a pipeline hands its `dtype` to the model.
    """

    autocast = True
    _supports_gradient_checkpointing = True
    _no_split_modules: ClassVar[list[str]] = ["InConDiffBlock", "Stem", "Head", "Retouch", "GuideStem", "GuideHead"]
    _repeated_blocks: ClassVar[list[str]] = ["InConDiffBlock"]
    _skip_layerwise_casting_patterns: ClassVar[list[str]] = ["embed", "stem", "head", "retoucher"]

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
        guide_kind: str = "attention",
    ) -> None:
        super().__init__()
        if encoder_width % (4 * encoder_heads) or decoder_width % (4 * decoder_heads):
            raise ValueError("2D rotary positions need each width to be a multiple of 4 times its number of heads.")
        if guide_width and patch_size != TOKEN:
            raise ValueError(f"A model with a `guide_width` needs `patch_size={TOKEN}`; got {patch_size}.")
        if guide_width and learn_variance:
            raise ValueError("`learn_variance` needs a mask-unaware model, with `guide_width=0`.")
        if guide_kind not in (kinds := [kind for kind in ARCHITECTURES if kind]):
            raise ValueError(f"`guide_kind` must be one of {', '.join(kinds)}; got {guide_kind!r}.")
        self.is_guided = bool(guide_width)
        self.architecture = ARCHITECTURES[guide_kind if self.is_guided else None]
        copies = self.architecture.copies_pixels
        self._slopes = {"encoder": penalty_slopes(encoder_heads), "decoder": penalty_slopes(decoder_heads)}
        self.patch_embed = nn.Linear(SAMPLE_CHANNELS * CELLS if copies else 3 * patch_size**2, encoder_width)
        self.level_features = Timesteps(128, flip_sin_to_cos=True, downscale_freq_shift=0, scale=0.5 if copies else 4)
        self.level_embed = TimestepEmbedding(128, decoder_width // 2, post_act_fn="silu")
        self.encoder_modulation = nn.Linear(decoder_width // 2, 6 * encoder_width)
        self.encoder = nn.ModuleList(InConDiffBlock(encoder_width, encoder_heads, None) for _ in range(encoder_depth))
        self.decoder_embed = nn.Linear(encoder_width, decoder_width)
        self.decoder_modulation = nn.Linear(decoder_width // 2, 9 * decoder_width)
        cross = LayerAttention if copies else Attention
        self.decoder = nn.ModuleList(InConDiffBlock(decoder_width, decoder_heads, cross) for _ in range(decoder_depth))
        self.stem, self.head = self.architecture.stem_and_head(self.config)
        if copies:
            self.retoucher = Retouch(2 * guide_width, refiner_depth)
        self.gradient_checkpointing = False
        self._initialize()

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """Build an untrained "paper", "compact" or "tiny" model."""
        if name not in PRESETS:
            raise ValueError(f"Unknown preset {name!r}; choose from {', '.join(PRESETS)}.")
        return cls(**PRESETS[name] | overrides)

    @classmethod
    def extract_init_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """diffusers passes every config that it loads through here, so this is where stored ones are migrated."""
        return super().extract_init_dict(migrate_config(config_dict), **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Self:
        """As in diffusers, but only safetensors are read: diffusers would fall back to a pickle."""
        loaded = super().from_pretrained(pretrained_model_name_or_path, **kwargs | {"use_safetensors": True})
        (loaded[0] if kwargs.get("output_loading_info") else loaded).autocast = not names_dtype(**kwargs)
        return loaded

    @wraps(ModelMixin.save_pretrained)  # Pipelines pass only the options that they find in the signature.
    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("safe_serialization", True):
            raise ValueError(NO_PICKLES)
        super().save_pretrained(*args, **kwargs)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As in diffusers. A `dtype` is then the one that the model computes in, float32 too."""
        self.autocast &= not names_dtype(*args, **kwargs)
        return super().to(*args, **kwargs)

    def set_attention_backend(self, backend: str) -> None:
        """As in diffusers. A model with a distance penalty refuses backends without a bias, such as Flash."""
        if self.architecture.copies_pixels:
            check_takes_penalty(backend.lower())
        super().set_attention_backend(backend)

    def add_adapter(self, *args: Any, **kwargs: Any) -> None:
        """As in diffusers. Fused projections would go round the adapter, so they are taken apart first."""
        self.unfuse_qkv_projections()
        super().add_adapter(*args, **kwargs)

    def load_lora_adapter(self, *args: Any, **kwargs: Any) -> None:
        self.unfuse_qkv_projections()
        super().load_lora_adapter(*args, **kwargs)

    def _initialize(self) -> None:
        """Blocks start close to the identity, and a guided model close to its guide."""
        last: list[nn.Linear | nn.Conv2d] = [self.encoder_modulation, self.decoder_modulation]
        last += [] if isinstance(self.head, nn.Linear) else self.head.outputs()
        last += [self.retoucher.write] if self.architecture.copies_pixels else []
        with torch.no_grad():
            for layer in last:
                layer.weight.mul_(0.05)
                layer.get_parameter("bias").zero_()
            for block in (*self.encoder, *self.decoder):
                block.get_parameter("scale_shift_table")[:, 2] = 0.3

    @apply_forward_hook
    @onloaded
    @apply_lora_scale("attention_kwargs")
    def encode_conditions(
        self, conditions: Conditions, *, attention_kwargs: dict[str, Any] | None = None
    ) -> EncodedConditions:
        """Encode the views and the guide once, for any number of calls."""
        return self._encode_conditions(conditions)

    def _encode_conditions(self, conditions: Conditions) -> EncodedConditions:
        if self.is_guided and conditions.layers is None:
            raise ValueError("This model reads a guide: `conditions.layers` must be given.")
        if self.architecture.copies_pixels:
            return self._encode_layers(conditions)
        guide = None if self.stem is None else self.stem(conditions.image, conditions.hole, conditions.layers)
        views = [
            self._keys_and_values(self._encode_clean(self._patchify(view), view), view)
            for view in conditions.references
        ]
        reference = [
            KeysValues(torch.cat([view.key for view in own], 1), torch.cat([view.value for view in own], 1))
            for own in zip(*views, strict=True)
        ]
        return EncodedConditions(reference or None, guide, conditions.has_reference)

    def _encode_layers(self, conditions: Conditions) -> EncodedConditions:
        """The photo and each layer of the guide are streams of reference tokens, at the image's own positions."""
        image = conditions.image
        sources, tokens = self.stem(conditions)
        tokens = self._encode_clean(tokens.flatten(0, 1), image).unflatten(0, tokens.shape[:2])
        usable = F.pad(pool(sources.trust).flatten(2), (0, 0, 1, 0), value=1.0)[..., None] > 0
        reference = [own._replace(usable=usable) for own in self._keys_and_values(tokens, image)]
        sources = self.head.read_layers(sources, tokens[:, 1:].unflatten(2, self._grid(image)))
        return EncodedConditions(reference, sources, None)

    def _encode_clean(self, tokens: torch.Tensor, picture: torch.Tensor) -> torch.Tensor:
        level = self._embed_noise_level(picture.new_full((1,), _CLEAN_LOG_SNR))
        tokens = self._encode(tokens, level, self._rotary(picture, "encoder"))
        return F.layer_norm(tokens, tokens.shape[-1:])

    def _keys_and_values(self, tokens: torch.Tensor, picture: torch.Tensor) -> list[KeysValues]:
        rotary = self._rotary(picture, "decoder")
        return [cast(InConDiffBlock, block).read_view(tokens, rotary) for block in self.decoder]

    def draft(self, encoded: EncodedConditions, sample: torch.Tensor, log_snr: torch.Tensor) -> EncodedConditions:
        """Return the conditions for one fill, with the layout of its deep holes drawn from its first `sample`."""
        if not isinstance(encoded.guide, PixelSources) or not any(encoded.guide.plans):
            return encoded
        log_snr = send(log_snr, sample.device).float().expand(len(sample))
        with torch.autocast(sample.device.type, enabled=False):
            scaled = sample.float() / log_snr.sigmoid().sqrt()[:, None, None, None]
            return encoded._replace(guide=drafted(encoded.guide, scaled, (-log_snr).exp()))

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
        log_snr = _checked_log_snr(log_snr).to(hidden_states.device).float().expand(len(hidden_states))
        level = self._embed_noise_level(log_snr)

        x = self._embed(hidden_states, log_snr, guide)  # (B, tokens, encoder width)
        x = self._encode(x, level, self._rotary(hidden_states, "encoder"))  # (B, tokens, decoder width)
        modulation, rotary = (
            _split_modulation(self.decoder_modulation(level), 3),
            self._rotary(hidden_states, "decoder"),
        )
        for index, block in enumerate(self.decoder):
            x = self._run_block(block, x, modulation, rotary, reference[index] if reference else None, has_reference)
        x = F.layer_norm(x, x.shape[-1:]).unflatten(1, self._grid(hidden_states))  # (B, rows, columns, width)

        if guide is None:
            outputs = (F.pixel_shuffle(self.head(x).permute(0, 3, 1, 2), self.config.patch_size).float(),)
        else:
            outputs = self.head(x, guide, hidden_states.float(), log_snr)
        return InConDiffTransformerOutput(*outputs) if return_dict else outputs[:1]

    @apply_forward_hook
    @onloaded
    def retouch(self, picture: torch.Tensor, hole: torch.Tensor, last: InConDiffTransformerOutput) -> torch.Tensor:
        """Mend the seams and the contrast in the hole of a finished `picture`, given the output of its `last` step."""
        return picture if last.style is None else self.retoucher(picture, hole, last.style)

    def _embed(self, sample: torch.Tensor, log_snr: torch.Tensor, guide: Any) -> torch.Tensor:
        if isinstance(guide, PixelSources):
            return self.patch_embed(describe_sample(sample.float(), log_snr, guide).to(self.patch_embed.bias.dtype))
        tokens = self._patchify(sample)
        return tokens if guide is None else guide.added_to(tokens, log_snr)

    def _grid(self, picture: torch.Tensor) -> tuple[int, int]:
        patch, (height, width) = self.config.patch_size, picture.shape[-2:]
        if height % patch or width % patch:
            raise ValueError(f"The sides of a picture must be multiples of {patch}; got {width}x{height}.")
        return height // patch, width // patch

    def _patchify(self, picture: torch.Tensor) -> torch.Tensor:
        (rows, columns), patch = self._grid(picture), self.config.patch_size
        patches = picture.reshape(-1, 3, rows, patch, columns, patch).permute(0, 2, 4, 1, 3, 5)
        return self.patch_embed(patches.reshape(len(picture), rows * columns, -1).to(self.patch_embed.bias.dtype))

    def _embed_noise_level(self, log_snr: torch.Tensor) -> torch.Tensor:
        return self.level_embed(self.level_features(log_snr).to(self.patch_embed.bias.dtype))

    def _rotary(self, picture: torch.Tensor, part: str) -> Rotary:
        grid, heads = self._grid(picture), self.config[f"{part}_heads"]
        rotary = rotary_positions(*grid, self.config[f"{part}_width"] // heads, self.config.rope_base, picture.device)
        if self.architecture.copies_pixels:
            return rotary._replace(penalty=distance_penalty(*grid, self._slopes[part], picture.device))
        return rotary

    def _encode(self, x: torch.Tensor, level: torch.Tensor, rotary: Rotary) -> torch.Tensor:
        modulation = _split_modulation(self.encoder_modulation(level), 2)
        for block in self.encoder:
            x = self._run_block(block, x, modulation, rotary)
        return self.decoder_embed(F.layer_norm(x, x.shape[-1:]))

    def _run_block(self, block: nn.Module, *inputs: Any) -> torch.Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return self._gradient_checkpointing_func(block, *inputs)
        return block(*inputs)


def names_dtype(*args: Any, dtype: Any = None, torch_dtype: Any = None, **_: Any) -> bool:
    """Return whether these arguments of `to` or `from_pretrained` ask for a precision."""
    return dtype is not None or torch_dtype is not None or any(isinstance(value, torch.dtype) for value in args)


def _checked_log_snr(log_snr: torch.Tensor | float) -> torch.Tensor:
    """Other denoisers take a timestep in this place. Its values are read only where that does not stall a device."""
    log_snr = torch.as_tensor(log_snr)
    is_readable = log_snr.device.type == "cpu" and not torch.compiler.is_compiling()
    if not log_snr.is_floating_point() or (is_readable and bool((log_snr > 2 * _CLEAN_LOG_SNR).any())):
        raise ValueError("`log_snr` looks like a timestep. Pass `scheduler.alphas_cumprod[timestep].logit()` instead.")
    return log_snr


def _split_modulation(modulation: torch.Tensor, parts: int) -> torch.Tensor:
    """(B, parts * 3 * width) to (parts, 3, B, 1, width)."""
    return modulation.unflatten(1, (parts, 3, 1, -1)).permute(1, 2, 0, 3, 4)
