"""Fetching a checkpoint from the Hub, and refusing a damaged one before diffusers half loads it."""

import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open

from ..base import InputError
from ..model.transformer import NO_PICKLES, InConDiffTransformer2DModel
from .stubs import installed

HUB_OPTIONS = ("revision", "cache_dir", "token", "force_download", "local_files_only")
_WEIGHTS = "transformer/diffusion_pytorch_model"
_FUSED = (".to_qkv.", ".to_kv.")  # Copies that `fuse_qkv_projections` adds.


def hub_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}


def download_checkpoint(repo_id: str, **kwargs: Any) -> str:
    """The cached folder with the configurations and the safetensors of one variant: never code or pickles."""
    variant = _infix(kwargs.get("variant"))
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
        index = installed(_read_json(folder, "model_index.json"))
        if index.get("_class_name") != "InConDiffInpaintPipeline":
            raise InputError(f"it holds a {index.get('_class_name')}, not an InConDiffInpaintPipeline")
        if "scheduler" not in kwargs:
            _read_json(folder, "scheduler/scheduler_config.json")
        if "transformer" not in kwargs:
            _check_weights(folder, _infix(kwargs.get("variant")))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{label} cannot be loaded: {error}") from error


def refuse_pickles(safe_serialization: bool) -> None:
    """Refuse to save weights that could not be loaded again, before anything is written."""
    if not safe_serialization:
        raise InputError(NO_PICKLES)


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The finite tensors of a file, and its metadata. Nothing stays mapped, so the file can be deleted."""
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


def _infix(variant: str | None) -> str:
    return f".{variant}" if variant else ""


def _read_json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except FileNotFoundError as error:
        raise InputError(f"it has no {name}; pass the folder that `save_pretrained` wrote") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged ({error}); copy or download it again") from error


def _check_weights(folder: Path, variant: str) -> None:
    """diffusers only logs a tensor that is missing or left over, and the model then gives nonsense."""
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
