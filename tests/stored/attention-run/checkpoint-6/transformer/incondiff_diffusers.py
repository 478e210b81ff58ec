"""For `trust_remote_code=True`. The package incondiff-diffusers must be installed."""

from incondiff_diffusers import InConDiffScheduler, InConDiffTransformer2DModel
