"""What each picture of a batch gets of the arguments that cover them all."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base import InputError


def split_generator(generator: Any, count: int) -> list[torch.Generator | None]:
    """A generator for each picture. A shared one seeds one each, so that the order of their steps cannot matter."""
    generators = list(generator) if isinstance(generator, list | tuple) else [generator] * count
    if len(generators) != count:
        raise InputError(f"`generator` has {len(generators)} entries for {count} pictures; pass one, or one for each.")
    if not all(own is None or isinstance(own, torch.Generator) for own in generators):
        raise InputError("`generator` must be a torch.Generator or a list of them: torch.Generator().manual_seed(0).")
    if len({id(own) for own in generators}) == count:
        return generators
    devices = ["cpu" if own is None else own.device for own in generators]
    return [
        torch.Generator(device).manual_seed(int(torch.randint(2**62, (), generator=own, device=device)))
        for own, device in zip(generators, devices, strict=True)
    ]


def split_latents(latents: torch.Tensor | Sequence[torch.Tensor], count: int) -> list[torch.Tensor]:
    """One (1, C, H, W) for each picture."""
    if len(latents) != count:
        raise InputError(f"`latents` has {len(latents)} entries for {count} pictures; pass one for each.")
    return [own if own.ndim == 4 else own[None] for own in latents]


def fit_latents(latents: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if latents.shape != like.shape:
        raise InputError(
            f"`latents` must have the shape {tuple(like.shape[1:])} for this picture, which is in pixels at working "
            f"size as there is no VAE; got {tuple(latents.shape[1:])}."
        )
    if not latents.isfinite().all():
        raise InputError("`latents` contains NaN or infinity.")
    return latents.to(like)
