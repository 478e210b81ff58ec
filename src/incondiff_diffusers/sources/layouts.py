"""Tell what the files under a folder are."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..base import InputError
from ..base.files import PHOTOS, local, natural_order, real

VIDEOS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm"}
CAMERA_FILE = "_camera_params.json"
PREVIEW, MINED = ".preview.jpg", ".mined"
"""The endings of what mining writes, which is never taken for data."""
EXPECTED = (
    "Expected a folder of photos for each scene, a COLMAP project, RGB-D frames with *_camera_params.json, "
    "poses.csv, a video, a manifest or pairs.txt; see docs/data.md."
)
_NOT_PHOTOS = {"depth", "depths", "masks"}
_MODEL_DEPTH = 3  # MegaDepth has sparse/manhattan/0.

Kind = Literal["manifest", "colmap", "rgbd", "poses", "video", "folder", "singles"]


@dataclass
class DataSource:
    kind: Kind
    path: Path
    """The manifest, table or video; otherwise a folder."""
    scene: str = ""
    files: list[Path] = field(default_factory=list)
    """The photos of a folder, the camera files of RGB-D frames, or the model folders of a COLMAP project."""


def find_sources(root: Path, manifests: bool = True) -> list[DataSource]:
    """What `root` holds. A manifest, poses.csv or COLMAP project stands for everything in and below its folder."""
    given, root = root, local(root).absolute()
    if not root.exists():
        raise InputError(f"{given} does not exist; check the path.")
    root = real(root) if root.is_dir() else real(root.parent) / root.name
    sources = _walk(root, root, manifests, set()) if root.is_dir() else _single_file(root)
    if not sources:
        raise InputError(f"{given}: no training data found. {EXPECTED}")
    if len(sources) == 1 and sources[0].scene == ".":
        sources[0].scene = sources[0].path.name if sources[0].path.is_dir() else root.name
    return sorted(sources, key=lambda source: natural_order((source.files or [source.path])[0]))


def _single_file(path: Path) -> list[DataSource]:
    if path.suffix.lower() in VIDEOS:
        return [DataSource("video", path, path.name)]
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{path} is a workbook; save it as "CSV UTF-8".')
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return [DataSource("poses" if path.name.lower().endswith("poses.csv") else "manifest", path, ".")]
    return []


def _walk(root: Path, folder: Path, manifests: bool, seen: set[Path]) -> list[DataSource]:
    if real(folder) in seen:  # Links are followed, but never to one folder twice.
        return []
    seen.add(real(folder))
    scene, (files, folders) = folder.relative_to(root).as_posix(), _entries(folder)
    named = {path.name.lower(): path for path in files}
    if manifests and "pairs.csv" in named:
        return [DataSource("manifest", named["pairs.csv"], scene)]
    if (folder / "images").is_dir() and (models := _models(folder, _MODEL_DEPTH)):
        is_part = re.fullmatch(r"dense\d+", folder.name) and folder != root  # MegaDepth's parts of one landmark.
        return [DataSource("colmap", folder, folder.parent.relative_to(root).as_posix() if is_part else scene, models)]
    if folder == root and (models := _models(folder, 2 if folder.name == "sparse" else 0)):
        for project in folder.parents[:_MODEL_DEPTH]:
            if (project / "images").is_dir():
                return [DataSource("colmap", project, scene, models)]
    if _models(folder, 0):
        raise InputError(f"{folder} is a COLMAP model without photos; expected a folder 'images' beside 'sparse'.")
    if manifests and "pairs.txt" in named:
        return [DataSource("manifest", named["pairs.txt"], scene)]
    if "poses.csv" in named:
        return [DataSource("poses", named["poses.csv"], scene)]

    sources = []
    if cameras := [path for path in files if path.name.endswith(CAMERA_FILE)]:
        sources.append(DataSource("rgbd", folder, scene, cameras))
    elif photos := [path for path in files if path.suffix.lower() in PHOTOS]:
        is_scene = len(photos) > 1 and "textures" not in scene.split("/")
        sources.append(DataSource("folder" if is_scene else "singles", folder, scene, photos))
    # A video among the photos of a scene shows the same place, so it must not be split from them.
    joined = bool(sources) and sources[0].kind != "singles"
    for path in files:
        if path.suffix.lower() in VIDEOS:
            sources.append(DataSource("video", path, scene if joined else path.relative_to(root).as_posix()))
    for inner in folders:
        if inner.name.lower() not in _NOT_PHOTOS:
            sources += _walk(root, inner, manifests, seen)
    return sources


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files and the folders, in order."""
    found: tuple[list[Path], list[Path]] = [], []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: (natural_order(entry.name), entry.name)):
            if not entry.name.startswith(".") and not entry.name.endswith((PREVIEW, MINED)):
                found[entry.is_dir()].append(folder / entry.name)
    return found


def _models(folder: Path, depth: int) -> list[Path]:
    """The COLMAP models in `folder` and up to `depth` levels below it, other than those of another project."""
    if any((folder / f"points3D{suffix}").is_file() for suffix in (".bin", ".txt")):
        return [folder]
    inner = [path for path in _entries(folder)[1] if path.name != "images"] if depth else []
    return [model for path in inner if not (path / "images").is_dir() for model in _models(path, depth - 1)]
