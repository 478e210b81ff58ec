"""From uploads to the page's pictures: photos as they are, and frames of clips."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..base import InputError
from ..clips.footage import Footage, Still, is_clip
from ..pipeline.album import Album, own_footage
from ..scene import Frame
from ..scene.selection import MOST_VIEWS, choose
from .storage import Shots, Store


def received(store: Store, key: str) -> dict[str, Any]:
    """What the page is told of an upload. A clip has no `size`, and a motion photo has a `clip` as well."""
    entry = store.entry(key)
    notes: list[str] = []
    with store.upload(key) as path:
        is_video = is_clip(path)
        entry.footage = Footage(path, "upload") if is_video else own_footage(path, notes.append)
    described: dict[str, Any] = {"name": entry.name} if is_video else _described(store, key)
    if entry.footage:
        entry.footage.clip.label = entry.name
        times = entry.footage.clip.seconds
        described["clip"] = {"id": key, "name": entry.name, "frames": len(times), "seconds": times[-1]}
    return described | {"notes": [f"The clip in {entry.name} cannot be read, so it is left out."] if notes else []}


def frame_of(store: Store, clip: str, number: int) -> dict[str, Any]:
    """One frame of a `clip`, as a picture."""
    footage = _footage(store, clip)
    if number >= footage.clip.count:
        raise InputError(f"{store.entry(clip).name} has only {footage.clip.count} frames.")
    return _kept(store, clip, Still(footage, number))


def views_from(store: Store, clip: str, shots: Shots, room: int) -> list[dict[str, Any]]:
    """The sharp frames of a `clip` that between them see most of the photo, as pictures."""
    footage = _footage(store, clip)
    own = store.entry(shots.photo_key).still
    footage.around = footage.clip.seconds[own.number] if own and own.footage is footage else None
    choice = Album([footage]).choose(Frame.of(shots.photo), np.ones(shots.shape, bool), min(room, MOST_VIEWS))
    stills = [still for still in choice.chosen if isinstance(still, Still)]
    return [_kept(store, clip, still) for still in sorted(stills, key=lambda still: still.number)]


def of_same_place(shots: Shots) -> list[str]:
    """The views that can be laid over the photo."""
    keys = shots.view_keys
    sketches = {key: Frame.of(view).sketch for key, view in zip(keys, shots.views, strict=True)}
    unmatched = choose(Frame.of(shots.photo).sketch, np.ones(shots.shape, bool), keys, sketches.get).unmatched
    return [key for key in keys if key not in unmatched]


def _footage(store: Store, clip: str) -> Footage:
    if footage := store.entry(clip).footage:
        return footage
    raise InputError(f"{store.entry(clip).name} holds no clip.")


def _kept(store: Store, clip: str, still: Still) -> dict[str, Any]:
    source = store.entry(clip)
    key, _ = store.new(source.name, source.page)
    time = f"{still.footage.clip.seconds[still.number]:.2f}"
    names: dict[str, Any] = {"name": f"{source.name} at {time} s", "stem": f"{source.stem}-{time}s"}
    store.entries[key] = replace(store.entry(key), **names, ending=None, still=still)
    return _described(store, key) | {"frame": still.number, "source": clip}


def _described(store: Store, key: str) -> dict[str, Any]:
    for kind in ("thumbnail", "preview"):  # Now, since a large picture does not stay decoded.
        store.shown(key, kind)
    entry = store.entry(key)
    return {"id": key, "name": entry.name, "stem": entry.stem, "size": entry.shape[::-1], "ending": entry.ending}
