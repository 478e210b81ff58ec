"""What the model needs when its weights, or the numbers that it works on, are on another device."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import nn


def send(values: Any, device: torch.device) -> torch.Tensor:
    """Numbers from the host as a tensor on the device, without waiting for the work that is queued there."""
    # MPS may read the host's memory only after it has been freed.
    return torch.as_tensor(values).to(device, non_blocking=device.type != "mps")


def onloaded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Bring group-offloaded weights to the device for a method of a module. diffusers does so only for `forward`."""

    @wraps(method)
    def run(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        hooks = vars(module).get("_diffusers_hook")
        if hooks is None or (hook := hooks.get_hook("group_offloading")) is None:
            return method(module, *args, **kwargs)
        hook.pre_forward(module)
        return hook.post_forward(module, method(module, *args, **kwargs))

    return run
