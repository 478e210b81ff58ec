"""The files that the page downloads: one picture, all of them in an archive, or a result in layers."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

from ..base import InputError
from ..images import LayeredPhoto, Photo
from ..images.layered import PhotoLayer
from ..images.save import FORMATS
from .location import without_location
from .storage import Store


def picture_file(store: Store, key: str, ending: str, location: bool) -> Path:
    if ending.lower() not in FORMATS:
        raise InputError(f"A download ends with one of {', '.join(FORMATS)}.")
    return store.write(key, _file_name(ending), _photo(store, key, location))


def archive_file(store: Store, keys: Sequence[str], ending: str | None, location: bool) -> Path:
    """Without an `ending`, each picture keeps its own format if that can be written."""
    archive = store.path(keys[0]) / _file_name(".zip")
    with ZipFile(archive, "w") as packed:
        for key in keys:
            entry = store.entry(key)
            path = picture_file(store, key, ending or entry.ending or ".png", location)
            stem = re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", entry.stem)
            taken = {name.lower() for name in packed.namelist()}
            names = (f"{stem}-filled{f'-{copy}' * (copy > 1)}{path.suffix}" for copy in range(1, len(keys) + 1))
            packed.write(path, next(name for name in names if name.lower() not in taken))
            path.unlink()
    return archive


def layers_file(store: Store, key: str, last_pass: LayeredPhoto, ending: str, location: bool) -> Path:
    """The upload, one fill for all the passes that led to a result, and the views of its `last_pass`."""
    result = _photo(store, key, location)
    upload, filled = store.origin(key)
    border = store.entry(key).border
    before, _, *views = last_pass.layers
    mask = None if before.mask is None else border.inside(~filled)
    layers = [
        PhotoLayer("Photo", upload.colour, upload.alpha, mask, (border.left, border.top)),
        PhotoLayer("Fill", result.colour, result.alpha, filled),
    ]
    return store.write(key, _file_name(ending), replace(last_pass, result=result, layers=layers + views))


def _photo(store: Store, key: str, location: bool) -> Photo:
    return store.photo(key) if location else without_location(store.photo(key))


def _file_name(ending: str) -> str:
    return f"download-{secrets.token_hex(4)}{ending}"
