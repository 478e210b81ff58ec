"""Loading and running the pretrained networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers.utils import logging

from ..base import InputError
from ..base.devices import has_bfloat16
from ..base.fields import resize
from .hub import pretrained
from .packing import pack

_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None] * 255  # ImageNet's


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keep transformers' reports and all bars but a download's off the terminal, and turn refusals into one line."""
    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(_hidden_bar)
    logging.set_verbosity_error()
    try:
        yield
    except (ImportError, OSError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"The segmentation model {name} cannot be loaded: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hidden_bar(factory: Any, arguments: tuple, options: dict[str, Any]) -> Any:
    return factory(*arguments, **options | {"disable": True})


def load_weights(kind: Any, name: str, **options: Any) -> Any:
    """transformers would fill missing weights with noise, and the masks would be nonsense."""
    options |= {"use_safetensors": True, "use_kernels": False}  # Kernels are code that the Hub would supply.
    model, report = pretrained(kind, name, output_loading_info=True, dtype=torch.float32, **options)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it has no weights for {missing[0]}, so it was not trained as a {type(model).__name__}")
    return model.requires_grad_(False)


def _runs_in_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and has_bfloat16(device)


def tuned(model: torch.nn.Module, device: torch.device) -> None:
    """Round and pack its weights once, and not in every call, and let its activations work in place."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.ReLU):
            layer.inplace = True
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and _runs_in_bfloat16(device):
            layer.bfloat16()
    pack(model, torch.bfloat16 if _runs_in_bfloat16(device) else torch.float32)


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """No gradients, and bfloat16 on a CPU that computes in it."""
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=_runs_in_bfloat16(device)):
        yield


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """For the layers that work with places: bfloat16 would round those to a 256th of the picture."""
    with torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


def normalized(rgb: np.ndarray, shape: tuple[int, int], device: torch.device) -> torch.Tensor:
    """(1, 3, *shape), channels last in memory."""
    pixels = torch.from_numpy(resize(rgb, shape))[None].permute(0, 3, 1, 2)
    return ((pixels - _MEAN) / _DEVIATION).to(device)
