"""Find scenes and single photos in a folder."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np

from ..geometry.fields import reduced, resize
from ..images import InputError, read_photo

SUFFIXES = {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_LONGEST_SIDE = 1024


class Photos(Sequence[np.ndarray]):
    """Photos that are read when asked for, as uint8 RGB of at most 1,024 pixels a side."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "Photos": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | Photos":
        if isinstance(index, slice):
            return Photos(self.paths[index])
        rgb = read_photo(self.paths[index]).rgb
        return resize(rgb, reduced(rgb.shape, max(1, max(rgb.shape) / _LONGEST_SIDE)))


@dataclass(frozen=True)
class Collection:
    scenes: dict[str, Photos]
    """Views of one place each, in the order of their names."""
    singles: Photos

    def __str__(self) -> str:
        return f"{len(self.scenes)} scenes, {len(self.singles)} single photos"

    def split(self, share: float) -> tuple["Collection", "Collection"]:
        """Training and validation parts. Scenes are kept whole, and chosen by name, so the split is repeatable."""
        names = sorted(self.scenes, key=lambda name: zlib.crc32(name.encode()))
        held = min(int(np.ceil(share * len(names))), max(len(names) - 1, 0))
        training, validation = ({name: self.scenes[name] for name in part} for part in (names[held:], names[:held]))
        return Collection(training, self.singles), Collection(validation, Photos([]))


def scan(root: Path) -> Collection:
    """Each folder of photos under `root` is a scene. Photos that are alone, or under `textures`, are singles."""
    folders: dict[Path, list[Path]] = {}
    for path in sorted(root.rglob("*"), key=_natural_order):
        relative = path.relative_to(root)
        if path.suffix.lower() in SUFFIXES and not any(part.startswith(".") for part in relative.parts):
            folders.setdefault(relative.parent, []).append(path)
    if not folders:
        raise InputError(f"{root}: no photos found. Expected a folder for each scene, with two or more views in it.")
    scenes = {f: paths for f, paths in folders.items() if len(paths) > 1 and "textures" not in f.parts}
    singles = [path for folder, paths in folders.items() if folder not in scenes for path in paths]
    return Collection({folder.as_posix(): Photos(paths) for folder, paths in scenes.items()}, Photos(singles))


def _natural_order(path: Path) -> str:
    """Frame 2 comes before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())
