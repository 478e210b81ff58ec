"""What a device can compute in."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # The second is false where `ONEDNN_MAX_CPU_ISA` forbids those instructions.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
