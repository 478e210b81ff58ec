"""The files that `incondiff inpaint` reads and writes for each photo, checked before any work."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base import InputError
from ..base.files import PHOTOS, check_folder, is_among, local, names_folder, real
from ..images import check_output
from ..images.layer_files import FORMATS, check_layers_output

_LOSSY = (".jpg", ".jpeg", ".heic", ".heif")


class Files(NamedTuple):
    photo: Path
    mask: Path | None
    outputs: dict[str, Path]
    """The path for each output flag."""


def list_files(options: argparse.Namespace, others: Sequence[Path]) -> list[Files]:
    """The checked files of each photo. `others` are the inputs that all photos share."""
    photos: list[Path] = [local(photo) for photo in options.photo]
    mask = options.mask and local(options.mask)
    for folder in filter(Path.is_dir, photos):
        raise InputError(f"{folder} is a folder; name the photos in it, as in {folder / '*.jpg'}")
    flags = {"--output": options.output, "--coverage": options.coverage, "--save-mask": options.save_mask}
    flags |= {"--layers": options.layers, "--review": options.review}
    flags = {flag: name for flag, name in flags.items() if name is not None}
    folders = {flag for flag, name in flags.items() if _is_folder(flag, name, len(photos))}
    listed = []
    for photo in photos:
        own = {flag: photo.stem + (".psd" if flag == "--layers" else ".png") for flag in folders}
        outputs = {flag: local(Path(name, own.get(flag, ""))) for flag, name in flags.items()}
        listed.append(Files(photo, _mask_for(photo, mask) if mask and mask.is_dir() else mask, outputs))

    inputs = [*others, *(path for files in listed for path in (files.photo, files.mask) if path)]
    needed = {real(path) for path in inputs} if len(photos) > 1 else set()
    taken: dict[str, tuple[str, Path]] = {}
    for photo, _, outputs in listed:
        for flag, path in outputs.items():
            if real(path) in needed:
                raise InputError(f"{flag} would replace {path}, which the other photos need; choose another folder")
            if flag not in folders or path.parent.exists():
                check = check_layers_output if flag == "--layers" else check_output
                check(path, inputs=inputs, force=options.force)
            if flag == "--save-mask" and path.suffix.lower() in _LOSSY:
                raise InputError(f"--save-mask {path} would blur the mask's edge; end it with .png")
            key = str(real(path)).casefold()  # Many disks do not tell A.png from a.png.
            if key in taken and taken[key][0] == flag:
                raise InputError(f"{taken[key][1]} and {photo} would both be written to {path}; rename one")
            if key in taken:
                raise InputError(f"{flag} and {taken[key][0]} name the same file, {path}")
            taken[key] = flag, photo
    return listed


def _mask_for(photo: Path, folder: Path) -> Path:
    """The picture in the `folder` that is named after the photo, as a.png, A.JPG or a.jpg.png."""
    names = photo.stem.casefold(), photo.name.casefold()
    pictures = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in PHOTOS)
    found = [path for path in pictures if path.stem.casefold() in names and not is_among(path, [photo])]
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} could be the mask of {photo}; move one away")
    return found[0] if found else folder / f"{photo.stem}.png"


def _is_folder(flag: str, name: str, photos: int) -> bool:
    path = local(name)
    if not name:
        raise InputError(f"{flag} is empty; name a file or a folder")
    if not names_folder(name):
        if photos == 1:
            return False
        if path.suffix.lower() in (*PHOTOS, *FORMATS):
            raise InputError(
                f"With {photos} photos, {flag} names a folder, not the file {name}; give views with --context"
            )
    check_folder(flag, path)
    return True
