"""Download, check and save checkpoints and LoRAs.

A saved checkpoint holds stubs: one-line files that import this package, through which diffusers loads the checkpoint
in a process that has not imported it.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders.lora_base import LORA_ADAPTER_METADATA_KEY, LORA_WEIGHT_NAME_SAFE, LoraBaseMixin
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open

from ..base import InputError, require
from ..base.files import local
from ..model.transformer import NO_PICKLES, InConDiffTransformer2DModel
from ..scheduler import InConDiffScheduler

PACKAGE, PIPELINE, STUB = "incondiff_diffusers", "InConDiffInpaintPipeline", "incondiff_pipeline"
BLOCKS, BLOCKS_STUB = "InConDiffInpaintBlocks", "incondiff_blocks"
_MODULES = {part.__name__: part.__module__ for part in (InConDiffTransformer2DModel, InConDiffScheduler)}
_STUB_SOURCE = '''"""For `trust_remote_code=True`. The package incondiff-diffusers must be installed."""

from {package} import {names}
'''
HUB_OPTIONS = ("revision", "cache_dir", "token", "force_download", "local_files_only")
_WEIGHTS = "transformer/diffusion_pytorch_model"
_FUSED = (".to_qkv.", ".to_kv.")  # Copies that `fuse_qkv_projections` adds.


def hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}


def download_checkpoint(repo_id: str, **kwargs: Any) -> str:
    """Download the configs and the safetensors of one variant, but no code or pickle, and return their folder."""
    variant = _variant_infix(kwargs.get("variant"))
    patterns = ["model_index.json", "scheduler/*.json", "transformer/config.json"]
    if "transformer" not in kwargs:
        endings = f"{variant}.safetensors", f"{variant}-*-of-*.safetensors", f".safetensors.index{variant}.json"
        patterns += [_WEIGHTS + ending for ending in endings]
    try:
        return snapshot_download(repo_id, allow_patterns=patterns, **hub_options(kwargs))
    except HFValidationError as error:
        raise InputError(f"checkpoint {repo_id!r} is neither a folder nor a Hub id; check the path") from error
    except OSError as error:  # A mistyped relative path looks like a Hub id.
        raise OSError(f"checkpoint {repo_id!r} is not a folder, and could not be fetched by id: {error}") from error


def check_checkpoint(folder: Path, label: str, **kwargs: Any) -> None:
    """Check the files of the components that `kwargs`, those of `from_pretrained`, do not replace."""
    try:
        index = without_stubs(_read_json(folder, "model_index.json"))
        if index.get("_class_name") != PIPELINE:
            raise InputError(f"it holds a {index.get('_class_name')}, not an InConDiffInpaintPipeline")
        if "scheduler" not in kwargs:
            _read_json(folder, "scheduler/scheduler_config.json")
        if "transformer" not in kwargs:
            _check_weights(folder, _variant_infix(kwargs.get("variant")))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{label} cannot be loaded: {error}") from error


def refuse_pickles(safe_serialization: bool) -> None:
    """Refuse to save weights that could not be loaded again, before anything is written."""
    if not safe_serialization:
        raise InputError(NO_PICKLES)


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Read the tensors of a file, which must be finite, and its metadata. The file can be deleted afterwards."""
    if path.suffix != ".safetensors" or not path.is_file():
        raise InputError(f"there is no safetensors file {path.name}; pickled weights (.bin, .pt) are never read")
    try:
        with safe_open(path, "pt") as file:
            tensors, metadata = {name: own.clone() for name, own in file.get_tensors().items()}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path.name} is truncated or damaged ({error}); copy or download it again") from error
    for name, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            raise InputError(f"{path.name} has NaN or infinity in {name}; use an earlier checkpoint")
    return tensors, metadata


def _variant_infix(variant: str | None) -> str:
    return f".{variant}" if variant else ""


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except FileNotFoundError as error:
        raise InputError(f"it has no {name}; pass the folder that `save_pretrained` wrote") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged ({error}); copy or download it again") from error


def _check_weights(folder: Path, variant: str) -> None:
    """Refuse weights that do not fit their config. diffusers only logs that, and the model then gives nonsense."""
    config, index = _read_json(folder, "transformer/config.json"), f"{_WEIGHTS}.safetensors.index{variant}.json"
    paths = {folder / f"{_WEIGHTS}{variant}.safetensors"}
    if (folder / index).exists():
        paths = {folder / "transformer" / name for name in _read_json(folder, index).get("weight_map", {}).values()}
    found = {name: tensor.shape for path in paths for name, tensor in read_safetensors(path)[0].items()}
    with torch.device("meta"):
        model = InConDiffTransformer2DModel.from_config(config)
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    names = expected.keys() | {name for name in found if not any(part in name for part in _FUSED)}
    if wrong := sorted(name for name in names if found.get(name) != expected.get(name)):
        raise InputError(
            f"its weights do not fit transformer/config.json: {len(wrong)} are missing, left over or of another "
            f"shape, such as {wrong[0]}"
        )


def write_stubs(index_file: Path) -> None:
    """Point a saved `model_index.json` at files beside it, which only import the installed classes."""
    folder, index = index_file.parent, json.loads(index_file.read_bytes())
    if index["_class_name"] != PIPELINE:  # A subclass is not in this package.
        return
    (folder / f"{STUB}.py").write_text(_STUB_SOURCE.format(package=PACKAGE, names=PIPELINE))
    index["_class_name"] = [STUB, PIPELINE]
    for component in _own_components(index):
        (folder / component).mkdir(exist_ok=True)
        source = _STUB_SOURCE.format(package=PACKAGE, names=", ".join(sorted(_MODULES)))
        (folder / component / f"{PACKAGE}.py").write_text(source)
        index[component][0] = PACKAGE
    _write_json(index_file, index)


def write_blocks_stub(index_file: Path) -> None:
    """Let `ModularPipeline.from_pretrained` find our blocks from a saved `modular_model_index.json`."""
    folder, index = index_file.parent, json.loads(index_file.read_bytes())
    if index["_blocks_class_name"] == BLOCKS:  # A subclass is not in this package.
        (folder / f"{BLOCKS_STUB}.py").write_text(_STUB_SOURCE.format(package=PACKAGE, names=BLOCKS))
        _write_json(folder / "modular_config.json", {"auto_map": {"ModularPipelineBlocks": f"{BLOCKS_STUB}.{BLOCKS}"}})
    _write_json(index_file, index | {"_class_name": "ModularPipeline"})  # diffusers looks this up among its own.


def without_stubs(index: dict[str, Any]) -> dict[str, Any]:
    """Name the installed modules in place of the stubs in a `model_index.json`, so that no stub is run."""
    if index.get("_class_name") not in (PIPELINE, [STUB, PIPELINE]):
        return index
    modules = {name: [_MODULES[index[name][1]], index[name][1]] for name in _own_components(index)}
    return index | modules | {"_class_name": PIPELINE}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def _own_components(index: dict[str, Any]) -> list[str]:
    return [name for name in ("transformer", "scheduler") if (index.get(name) or [None])[-1] in _MODULES]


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
        """Read the tensors of a folder, a safetensors file or a Hub id, under the names that they were saved with.

        With `return_lora_metadata`, also return the adapter's configuration, or None if none was saved.
        """
        source, config = pretrained_model_name_or_path_or_dict, None
        if isinstance(source, dict):
            state = source
        else:
            name = Path(subfolder or "", weight_name or LORA_WEIGHT_NAME_SAFE)
            try:
                state, metadata = read_safetensors(_find_lora_file(source, name, hub_options(kwargs)))
            except (InputError, HFValidationError) as error:
                raise InputError(f"LoRA {os.fspath(source)!r} cannot be loaded: {error}") from error
            config = json.loads(metadata.get(LORA_ADAPTER_METADATA_KEY, "null"))
        return (state, config) if return_lora_metadata else state

    def load_lora_weights(  # type: ignore[override]
        self,
        pretrained_model_name_or_path_or_dict: str | os.PathLike | dict[str, torch.Tensor],
        adapter_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Load what `transformer.save_lora_adapter` wrote: a folder, a safetensors file, a Hub id or a state dict.

        `weight_name`, `subfolder` and the Hub's options find the file. The others go to `load_lora_adapter`.
        """
        require("peft", "train", "LoRA")
        place = {key: kwargs.pop(key) for key in ("weight_name", "subfolder", *HUB_OPTIONS) if key in kwargs}
        read = self.lora_state_dict(pretrained_model_name_or_path_or_dict, return_lora_metadata=True, **place)
        state, config = ({key.removeprefix("transformer."): v for key, v in (part or {}).items()} for part in read)

        model = getattr(self.transformer, "_orig_mod", self.transformer)  # Under `torch.compile`.
        layers = {key.partition(".lora_")[0] for key in state if ".lora_" in key}
        if not layers or not layers <= dict(model.named_modules()).keys():
            raise InputError("This LoRA was not made for an InConDiffTransformer2DModel: it names other layers.")
        model.load_lora_adapter(
            state, prefix=None, adapter_name=adapter_name, metadata=config or None, _pipeline=self, **kwargs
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
        """Save a LoRA. `transformer_lora_layers` is what peft's `get_peft_model_state_dict` returns."""
        if not transformer_lora_layers:
            raise InputError("Pass `transformer_lora_layers=peft.get_peft_model_state_dict(pipe.transformer)`.")
        refuse_pickles(safe_serialization)
        layers, metadata = {"transformer": transformer_lora_layers}, {"transformer": transformer_lora_adapter_metadata}
        cls._save_lora_weights(save_directory, layers, metadata, is_main_process, weight_name, save_function)

    def fuse_lora(self, components: list[str] | None = None, *args: Any, **kwargs: Any) -> None:
        super().fuse_lora(components or self._lora_loadable_modules, *args, **kwargs)

    def unfuse_lora(self, components: list[str] | None = None, **kwargs: Any) -> None:
        super().unfuse_lora(components or self._lora_loadable_modules, **kwargs)


def _find_lora_file(source: str | os.PathLike, name: Path, options: dict[str, Any]) -> Path:
    path = local(source)
    if path.is_dir():
        return path / name
    if path.exists() or path.suffix == ".safetensors" or not isinstance(source, str):
        return path
    return Path(hf_hub_download(source, name.as_posix(), **options))
