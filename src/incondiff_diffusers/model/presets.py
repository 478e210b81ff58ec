"""The shapes of the denoiser."""

from typing import Any

_NAMES = "paper", "compact", "tiny"
# fmt: off
_TABLE = {
    #                 paper  compact      tiny
    "patch_size":     (8,    16,          16),
    "encoder_width":  (768,  128,         32),
    "encoder_depth":  (12,   1,           1),
    "encoder_heads":  (12,   4,           2),
    "decoder_width":  (512,  128,         32),
    "decoder_depth":  (8,    3,           1),
    "decoder_heads":  (16,   4,           2),
    "guide_width":    (0,    16,          8),
    "refiner_depth":  (0,    2,           1),
    "sample_size":    (256,  512,         128),
    "reference_size": (256,  16,          16),
}
# fmt: on
PRESETS: dict[str, dict[str, Any]] = {
    name: {key: row[column] for key, row in _TABLE.items()} for column, name in enumerate(_NAMES)
}
