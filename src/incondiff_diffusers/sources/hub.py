"""Training data from the `datasets` library."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from PIL import Image

from ..base import InputError
from .collection import Collection, Photos, counted, group_pairs, lot, read_small

_CONTEXT_COLUMNS = "context_image", "context"
_SHUFFLE_ROWS = 256  # The rows of a stream that are shuffled at a time. More mix better, and take more memory.
_SEARCHED_ROWS, _HELD_ROWS = 5000, 128
"""Validation takes at most this many pairs from the first so many rows of a stream."""


def open_dataset(name: str, config: str | None, streaming: bool, cache_dir: Path | None) -> Collection:
    try:
        rows = datasets.load_dataset(
            name, config, split="train", streaming=streaming, cache_dir=cache_dir and str(cache_dir)
        )
        first: Any = next(iter(rows.decode(False) if rows.features else rows), {}) if streaming else {}
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"--dataset_name {name} cannot be loaded: {' '.join(str(error).split())}") from error
    columns = list(first) if streaming else rows.column_names if len(rows) else []
    if "image" not in columns:
        found = f"the columns {', '.join(columns)}" if columns else "no rows"
        raise InputError(f"--dataset_name {name} has {found}. Expected 'image', with 'context_image', 'scene' or both.")
    pictures = ["image", *[column for column in _CONTEXT_COLUMNS if column in columns][:1]]
    rows = rows.select_columns(pictures + ["scene"] * ("scene" in columns))
    for column in pictures:  # Decoded later, so that a damaged picture costs one example and not the run.
        rows = rows.cast_column(column, datasets.Image(decode=False))
    if streaming:
        if len(pictures) == 1 and "scene" in columns:
            raise InputError(f"--dataset_name {name} has no 'context_image', so it cannot be streamed as pairs.")
        stream = Stream(rows, pictures)
        return StreamedCollection({name: stream} if len(pictures) > 1 else {}, stream)

    read = partial(_read_cell, rows)
    names = [str(scene) for scene in rows["scene"][:]] if "scene" in columns else None
    if len(pictures) > 1:
        scenes = names or [name] * len(rows)
        pairs = [(scene, (row, pictures[0]), (row, pictures[1])) for row, scene in enumerate(scenes)]
        return Collection(group_pairs(pairs, read), Photos([]))
    groups: dict[str, list[tuple[int, str]]] = {}
    for row, scene in enumerate(names or range(len(rows))):
        groups.setdefault(str(scene), []).append((row, "image"))
    singles = Photos([cells[0] for cells in groups.values() if len(cells) == 1], read)
    return Collection({scene: Photos(cells, read) for scene, cells in groups.items() if len(cells) > 1}, singles)


class Stream(Photos):
    """Rows as they arrive, shuffled and without end. Whatever the index, the next one is given."""

    def __init__(self, rows: Any, pictures: list[str], held: float = 0) -> None:
        super().__init__(range(_SHUFFLE_ROWS), self._next_photo)
        self.rows, self.pictures, self.held = rows, pictures, held
        self._readers: dict[int, Iterator[dict[str, Any]]] = {}

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        row = self._next_row(int(rng.integers(2**31)))
        image, context = (_decode(row[str(column)]) for column in rng.permutation(self.pictures))
        return image, [context]

    def is_held(self, row: dict[str, Any]) -> bool:
        return "scene" in row and lot(str(row["scene"])) < self.held

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_readers": {}}

    def _next_photo(self, index: int) -> np.ndarray:
        return _decode(self._next_row(index)["image"])

    def _next_row(self, seed: int) -> dict[str, Any]:
        if os.getpid() not in self._readers:
            self._readers[os.getpid()] = self._endless(seed)
        return next(self._readers[os.getpid()])

    def _endless(self, seed: int) -> Iterator[dict[str, Any]]:
        """Each worker of each process reads its own part: whole files if there are enough, or else every nth row."""
        worker = torch.utils.data.get_worker_info()
        index, parts = (worker.id, worker.num_workers) if worker else (0, 1)
        index, parts = index + parts * int(os.getenv("RANK", "0")), parts * int(os.getenv("WORLD_SIZE", "1"))
        rng = np.random.default_rng(seed)
        while True:
            if self.rows.num_shards >= parts:
                files = rng.permutation(range(index, self.rows.num_shards, parts))
                rows: Iterator = (r for file in files for r in _each(self.rows.shard(self.rows.num_shards, int(file))))
            else:
                rows = itertools.islice(_each(self.rows), index, None, parts)
            waiting = []
            for row in itertools.filterfalse(self.is_held, rows):
                waiting.append(row)
                if len(waiting) > _SHUFFLE_ROWS:
                    yield waiting.pop(rng.integers(len(waiting)))
            if not waiting:  # More readers than rows.
                index, parts = 0, 1
            yield from (waiting[place] for place in rng.permutation(len(waiting)))


@dataclass(frozen=True)
class StreamedCollection(Collection):
    singles: Stream

    def __str__(self) -> str:
        kind = "pairs" if self.scenes else "single photos"
        return f"a stream of {kind} in {counted(self.singles.rows.num_shards, 'shard')}"

    def split(self, share: float) -> tuple[Collection, Collection]:
        """The scenes are not known in advance, so each is left out with probability `share`, by its name."""
        stream = Stream(self.singles.rows, self.singles.pictures, share)
        head = itertools.islice(_each(stream.rows), _SEARCHED_ROWS if share and self.scenes else 0)
        held, others = list[dict[str, Any]](), False
        for row in head:
            if not stream.is_held(row):
                others = True
            elif len(held) < _HELD_ROWS:
                held.append(row)
            if "scene" not in row or (others and len(held) == _HELD_ROWS):
                break
        if not (held and others):
            stream.held, held = 0, []
        pairs = [(str(row["scene"]), *((n, column) for column in stream.pictures)) for n, row in enumerate(held)]
        validation = group_pairs(pairs, partial(_read_cell, held))  # type: ignore[arg-type]
        return StreamedCollection(dict.fromkeys(self.scenes, stream), stream), Collection(validation, Photos([]))


def _each(rows: Any) -> Iterator[dict[str, Any]]:
    """Yield every row. `iter(rows)` would give none to some workers when there are more workers than files."""
    return ({column: values[0] for column, values in batch.items()} for batch in rows.iter(1))


def _read_cell(rows: Any, cell: tuple[int, str]) -> np.ndarray:
    return _decode(rows[cell[0]][cell[1]], f"row {cell[0]}, '{cell[1]}'")


def _decode(cell: dict[str, Any] | None, label: str = "") -> np.ndarray:
    try:
        return read_small(datasets.Image().decode_example(cell or {"path": None, "bytes": None}))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        name = label or (cell or {}).get("path") or f"of {len((cell or {}).get('bytes') or ''):,} bytes"
        raise InputError(f"the data set's picture {name} is missing or damaged") from error
