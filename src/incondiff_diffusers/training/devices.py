"""accelerate, set up for one device, DDP or FSDP."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers
from accelerate.utils import DistributedType, ProjectConfiguration

from ..base import InputError
from ..base.errors import missing
from ..model.transformer import InConDiffTransformer2DModel

logger = logging.getLogger(__name__)


def make_accelerator(options: Namespace) -> Accelerator:
    accelerator = Accelerator(
        cpu=not torch.accelerator.is_available(),  # Unless told, CPU processes would each train alone.
        mixed_precision=options.mixed_precision,
        gradient_accumulation_steps=options.gradient_accumulation_steps,
        log_with=_tracker(options.report_to),
        project_config=ProjectConfiguration(str(options.output_dir), str(options.output_dir / "logs")),
    )
    kind = accelerator.distributed_type
    if kind == DistributedType.DEEPSPEED or (kind == DistributedType.FSDP and not accelerator.is_fsdp2):
        raise InputError("Of the sharded launches, only FSDP 2 is supported: use configs/fsdp.yaml.")
    return accelerator


def _tracker(name: str | None) -> str | None:
    """Return the tracker to log with. accelerate would silently drop one that is not installed."""
    wanted = name or "tensorboard"
    if wanted in map(str, get_available_trackers()):
        return wanted
    if hint := missing("tensorboard", "train", "The log") if wanted == "tensorboard" else None:
        logger.warning(hint)
    if name not in (None, "none"):
        raise InputError(
            f"--report_to {name} is not an installed tracker of accelerate: check the name, or install it."
        )
    return None


@contextmanager
def main_process_first(accelerator: Accelerator) -> Iterator[None]:
    """Let the main process go first, however long it takes. accelerate's own version times out after minutes."""
    if accelerator.num_processes == 1:
        yield
        return
    patient = torch.distributed.new_group(backend="gloo", timeout=timedelta(days=20))
    if not accelerator.is_main_process:
        torch.distributed.barrier(patient)
    yield
    if accelerator.is_main_process:
        torch.distributed.barrier(patient)
    torch.distributed.barrier(patient)


def prepare(
    accelerator: Accelerator, model: InConDiffTransformer2DModel, optimizer: torch.optim.Optimizer
) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    if not accelerator.is_fsdp2:
        return accelerator.prepare(model, optimizer)
    from torch.distributed.fsdp import MixedPrecisionPolicy, register_fsdp_forward_method

    # FSDP's own casting would round noise levels and rotary angles. Autocast alone gives the same sums as DDP.
    accelerator.state.fsdp_plugin.mixed_precision_policy = MixedPrecisionPolicy()
    sharded, optimizer = accelerator.prepare(model, optimizer)
    for block in model.decoder:  # Its weights must be gathered for this method too.
        register_fsdp_forward_method(block, "read_view")
    for method in ("encode_conditions", "retouch"):
        register_fsdp_forward_method(sharded, method)
    return sharded, optimizer


def gather_shards(weights: list[torch.Tensor]) -> list[torch.Tensor]:
    """Gather FSDP's shards of these weights. Every process must call this."""
    return [weight.full_tensor() if hasattr(weight, "full_tensor") else weight for weight in weights]
