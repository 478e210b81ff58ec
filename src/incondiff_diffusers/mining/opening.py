"""Open whatever a user gives as training data."""

import logging
import os
from pathlib import Path

from ..base import InputError, require
from ..base.files import local
from ..sources.collection import Collection, Photos, counted, group_pairs
from ..sources.layouts import MINED, find_sources
from ..sources.manifest import read_manifest
from .run import mine_once

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 10


def open_collection(
    train_data_dir: Path | None = None,
    *,
    dataset_name: str | None = None,
    dataset_config_name: str | None = None,
    streaming: bool = False,
    cache_dir: Path | None = None,
) -> Collection:
    """A folder or file in any layout of docs/data.md, or a data set of the `datasets` library.

    Layouts with poses, and videos, are mined first; their pairs and frames are kept under `cache_dir`.
    """
    if (train_data_dir is None) == (dataset_name is None):
        raise InputError("Give either --train_data_dir or --dataset_name.")
    if train_data_dir is None:
        require("datasets", "data", "--dataset_name")
        from ..sources.hub import open_dataset

        return open_dataset(str(dataset_name), dataset_config_name, streaming, cache_dir)
    if streaming or dataset_config_name:
        raise InputError("--streaming and --dataset_config_name go with --dataset_name, not --train_data_dir.")

    cache = local(Path(cache_dir or os.getenv("XDG_CACHE_HOME") or "~/.cache")) / f"incondiff{MINED}"
    sources = find_sources(Path(train_data_dir))
    filmed = {source.scene for source in sources if source.kind == "video"}
    scenes, singles, pairs, skipped = {}, [], [], list[str]()
    for source in sources:
        if source.kind == "singles":
            singles += source.files
        elif source.kind == "folder" and source.scene not in filmed:
            scenes[source.scene] = Photos(source.files)
        elif source.kind == "manifest":
            prefix = f"{source.scene}/" * (len(sources) > 1)
            pairs += [(prefix + scene, image, context) for scene, image, context in read_manifest(source.path, skipped)]
        else:
            mined = mine_once(source, cache, skipped)
            logger.log(logging.INFO if mined else logging.WARNING, "%s: %s", source.path, counted(len(mined), "pair"))
            pairs += [pair[:3] for pair in mined]
    if not (scenes or singles or pairs):
        raise InputError(no_pairs(train_data_dir, skipped))
    for problem in summarise(skipped):
        logger.warning("Skipped: %s", problem)
    return Collection(scenes | group_pairs(pairs), Photos(singles), skipped)


def summarise(skipped: list[str]) -> list[str]:
    """The first few problems, and the number of the rest."""
    rest = len(skipped) - _MOST_WARNINGS
    return skipped[:_MOST_WARNINGS] + [f"{rest:,} more"] * (rest > 0)


def no_pairs(path: Path, skipped: list[str]) -> str:
    cause = f"{counted(len(skipped), 'file')} could not be used; the first: {skipped[0]}. " if skipped else ""
    return (
        f"{path}: no pairs found. {cause}Expected two or more overlapping views of a place, from different spots; "
        "`incondiff pairs` takes a lower --min-overlap or --min-angle."
    )
