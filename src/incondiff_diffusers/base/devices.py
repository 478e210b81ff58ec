"""What a device can compute in."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
