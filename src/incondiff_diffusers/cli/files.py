"""The files that `incondiff inpaint` reads and writes for each photo, checked before any work."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base import InputError
from ..base.files import PHOTOS
from ..images import check_output

_LOSSY = (".jpg", ".jpeg", ".heic", ".heif")


class Files(NamedTuple):
    photo: Path
    mask: Path | None
    outputs: dict[str, Path]
    """By flag."""


def list_files(options: argparse.Namespace, others: Sequence[Path]) -> list[Files]:
    """`others` are the inputs that all photos share."""
    photos: list[Path] = [photo.expanduser() for photo in options.photo]
    mask = options.mask and options.mask.expanduser()
    for folder in filter(Path.is_dir, photos):
        raise InputError(f"{folder} is a folder; name the photos in it, as in {folder / '*.jpg'}")
    flags = {"--output": options.output, "--coverage": options.coverage, "--save-mask": options.save_mask}
    flags = {flag: name for flag, name in flags.items() if name is not None}
    folders = {flag for flag, name in flags.items() if _is_folder(flag, name, len(photos))}
    listed = []
    for photo in photos:
        own = f"{photo.stem}.png"
        outputs = {flag: Path(name, own if flag in folders else "").expanduser() for flag, name in flags.items()}
        listed.append(Files(photo, mask / own if mask and mask.is_dir() else mask, outputs))

    inputs = [*others, *(path for files in listed for path in (files.photo, files.mask) if path)]
    needed = {path.resolve() for path in inputs} if len(photos) > 1 else set()
    taken: dict[str, tuple[str, Path]] = {}
    for photo, _, outputs in listed:
        for flag, path in outputs.items():
            if path.resolve() in needed:
                raise InputError(f"{flag} would replace {path}, which the other photos need; choose another folder")
            if flag not in folders or path.parent.exists():
                check_output(path, inputs=inputs, force=options.force)
            if flag == "--save-mask" and path.suffix.lower() in _LOSSY:
                raise InputError(f"--save-mask {path} would blur the mask's edge; end it with .png")
            key = str(path.resolve()).casefold()  # Many disks do not tell A.png from a.png.
            if key in taken and taken[key][0] == flag:
                raise InputError(f"{taken[key][1]} and {photo} would both be written to {path}; rename one")
            if key in taken:
                raise InputError(f"{flag} and {taken[key][0]} name the same file, {path}")
            taken[key] = flag, photo
    return listed


def check_folder(flag: str, folder: Path) -> None:
    """Refuse a folder that can neither be written to nor made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{flag} {folder}: {nearest} is not a folder that you can write to.")


def _is_folder(flag: str, name: str, photos: int) -> bool:
    path = Path(name).expanduser()
    if not name:
        raise InputError(f"{flag} is empty; name a file or a folder")
    if not (os.path.isdir(path) or name.endswith(("/", os.sep))):  # noqa: PTH112 (it does not raise)
        if photos == 1:
            return False
        if path.suffix.lower() in PHOTOS:
            raise InputError(
                f"With {photos} photos, {flag} names a folder, not the file {name}; give views with --context"
            )
    check_folder(flag, path)
    return True
