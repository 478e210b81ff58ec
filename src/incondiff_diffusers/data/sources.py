"""Recognise what a user gives as training data."""

from pathlib import Path

from ..images import InputError
from .folders import Collection, scan

__all__ = ["Collection", "open_collection"]


def open_collection(
    train_data_dir: Path | None = None,
    *,
    dataset_name: str | None = None,
    dataset_config_name: str | None = None,
    streaming: bool = False,
    cache_dir: Path | None = None,
) -> Collection:
    if train_data_dir is None:
        raise InputError("Give --train_data_dir.")
    return scan(train_data_dir)
