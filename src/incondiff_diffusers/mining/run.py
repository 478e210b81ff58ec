"""From a source to its pairs."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from ..base.files import PHOTOS, real, staged
from ..sources.layouts import DataSource
from ..sources.manifest import Pair
from . import colmap, photos, poses, rgbd, video
from .selection import Candidate, Settings, select

_VERSION = 2
"""Raise this when mining gives other results, so that remembered ones are not used."""


def mine(source: DataSource, folder: Path, skipped: list[str], settings: Settings | None = None) -> list[Pair]:
    """The chosen pairs. Video frames go under `folder`; what cannot be read is added to `skipped`."""
    settings = settings or Settings()
    return select(_candidates(source, folder, skipped, settings), settings)


def mine_once(source: DataSource, folder: Path, skipped: list[str]) -> list[Pair]:
    """The chosen pairs, cached in `folder` until the source changes. If several processes ask, only one mines."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{_fingerprint(source)}.json"
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            rows, problems = json.loads(path.read_bytes())
            if all(Path(name).exists() for row in rows[:1] for name in row[1:3]):  # Frames may have been cleared.
                skipped += problems
                return [Pair(*row) for row in rows]
        problems = []
        pairs = mine(source, folder, problems)
        if pairs:
            with staged(path) as (temporary,):
                temporary.write_text(json.dumps([pairs, problems]))
    skipped += problems
    return pairs


def _candidates(source: DataSource, folder: Path, skipped: list[str], settings: Settings) -> Iterator[Candidate]:
    if source.kind == "colmap":
        return colmap.candidates(source, skipped)
    if source.kind == "rgbd":
        return rgbd.candidates(source, skipped)
    if source.kind == "poses":
        return poses.candidates(source, skipped, settings.distance)
    paths = source.files
    if source.kind == "video":
        paths = video.extract_frames(source.path, real(folder) / _fingerprint(source), skipped)
    return photos.candidates(source.scene, paths, skipped)


def _fingerprint(source: DataSource) -> str:
    """A hash that changes with the files that mining reads, and when photos are added or removed."""
    if source.kind == "video":
        watched = [source.path]
    elif source.kind == "colmap":
        watched = [*(file for model in source.files for file in model.iterdir()), *(source.path / "images").rglob("*")]
    elif source.kind == "poses":
        watched = [source.path, *(path for path in source.path.parent.rglob("*") if path.suffix.lower() in PHOTOS)]
    else:
        watched = [path for path in source.path.iterdir() if not path.is_dir()]
    states = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(watched) if path.exists()]
    return hashlib.sha256(json.dumps([_VERSION, source.kind, source.scene, states]).encode()).hexdigest()[:16]
