"""LoRA adapters, through the methods that diffusers' own pipelines have."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.lora_base import LORA_ADAPTER_METADATA_KEY, LORA_WEIGHT_NAME_SAFE, LoraBaseMixin
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError

from ..base import InputError, require
from ..base.files import local
from .checkpoint import HUB_OPTIONS, hub_options, read_safetensors, refuse_pickles


class InConDiffLoraLoaderMixin(LoraBaseMixin):
    """Adds loading and saving to diffusers' `set_adapters`, `fuse_lora`, `unload_lora_weights` and the rest."""

    _lora_loadable_modules = ["transformer"]  # noqa: RUF012
    transformer: Any

    @classmethod
    def lora_state_dict(  # type: ignore[override]
        cls,
        pretrained_model_name_or_path_or_dict: str | os.PathLike | dict[str, torch.Tensor],
        *,
        weight_name: str | None = None,
        subfolder: str | None = None,
        return_lora_metadata: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The tensors of a folder, a safetensors file or a Hub id, under the names that they were saved with.

        With `return_lora_metadata`, a pair of them and the adapter's configuration, which is None if none was saved.
        """
        source, config = pretrained_model_name_or_path_or_dict, None
        if isinstance(source, dict):
            state = source
        else:
            name = Path(subfolder or "", weight_name or LORA_WEIGHT_NAME_SAFE)
            try:
                state, metadata = read_safetensors(_find(source, name, hub_options(kwargs)))
            except (InputError, HFValidationError) as error:
                raise InputError(f"LoRA {os.fspath(source)!r} cannot be loaded: {error}") from error
            config = json.loads(metadata.get(LORA_ADAPTER_METADATA_KEY, "null"))
        return (state, config) if return_lora_metadata else state

    def load_lora_weights(  # type: ignore[override]
        self,
        pretrained_model_name_or_path_or_dict: str | os.PathLike | dict[str, torch.Tensor],
        adapter_name: str | None = None,
        *,
        weight_name: str = LORA_WEIGHT_NAME_SAFE,
        subfolder: str = "",
        **kwargs: Any,
    ) -> None:
        """Load what `transformer.save_lora_adapter` wrote: a folder, a safetensors file, a Hub id or a state dict.

        The Hub's options, such as `revision`, apply to a Hub id; the others go to `load_lora_adapter`.
        """
        require("peft", "train", "LoRA")
        place: dict[str, Any] = {"weight_name": weight_name, "subfolder": subfolder, **hub_options(kwargs)}
        read = self.lora_state_dict(pretrained_model_name_or_path_or_dict, return_lora_metadata=True, **place)
        state, config = ({key.removeprefix("transformer."): v for key, v in (part or {}).items()} for part in read)

        model = getattr(self.transformer, "_orig_mod", self.transformer)  # Under `torch.compile`.
        layers = {key.partition(".lora_")[0] for key in state if ".lora_" in key}
        if not layers or not layers <= dict(model.named_modules()).keys():
            raise InputError("This LoRA was not made for an InConDiffTransformer2DModel: it names other layers.")
        options = {key: value for key, value in kwargs.items() if key not in HUB_OPTIONS}
        model.load_lora_adapter(
            state, prefix=None, adapter_name=adapter_name, metadata=config or None, _pipeline=self, **options
        )

    @classmethod
    def save_lora_weights(  # type: ignore[override]
        cls,
        save_directory: str | os.PathLike,
        transformer_lora_layers: dict[str, torch.Tensor] | None = None,
        is_main_process: bool = True,
        weight_name: str | None = None,
        save_function: Callable[..., None] | None = None,
        safe_serialization: bool = True,
        transformer_lora_adapter_metadata: dict[str, Any] | None = None,
    ) -> None:
        """As for Flux: `transformer_lora_layers` is what peft's `get_peft_model_state_dict` gives."""
        if not transformer_lora_layers:
            raise InputError("Pass `transformer_lora_layers=peft.get_peft_model_state_dict(pipe.transformer)`.")
        refuse_pickles(safe_serialization)
        layers, metadata = {"transformer": transformer_lora_layers}, {"transformer": transformer_lora_adapter_metadata}
        cls._save_lora_weights(save_directory, layers, metadata, is_main_process, weight_name, save_function)

    def fuse_lora(self, components: list[str] | None = None, *args: Any, **kwargs: Any) -> None:
        super().fuse_lora(components or self._lora_loadable_modules, *args, **kwargs)

    def unfuse_lora(self, components: list[str] | None = None, **kwargs: Any) -> None:
        super().unfuse_lora(components or self._lora_loadable_modules, **kwargs)


def _find(source: str | os.PathLike, name: Path, options: dict[str, Any]) -> Path:
    path = local(source)
    if path.is_dir():
        return path / name
    if path.exists() or path.suffix == ".safetensors" or not isinstance(source, str):
        return path
    return Path(hf_hub_download(source, name.as_posix(), **options))
