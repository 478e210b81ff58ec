"""Lists of pairs: our CSV manifest, and CroCo's pairs.txt."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ..base import InputError
from ..base.files import real, staged
from .tables import read_lines, read_table


class Pair(NamedTuple):
    """A row of a manifest."""

    scene: str
    image: str
    context: str
    overlap: float
    angle: float
    score: float


def write_manifest(path: Path, pairs: Iterable[Pair]) -> None:
    """Write the pairs as CSV. Text starts with `./` or `../`, so no spreadsheet takes it for a formula or a number."""
    folder, text = real(path.parent), io.StringIO()

    def relative(photo: str) -> str:
        try:
            name = os.path.relpath(photo, folder).replace(os.sep, "/")
        except ValueError:  # On another Windows drive.
            return photo
        return name if name.startswith("../") else f"./{name}"

    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(Pair._fields) + "\n")
    for scene, image, context, *figures in pairs:
        writer.writerow([f"./{scene}", relative(image), relative(context), *(round(x, 4) for x in figures)])
    try:
        with staged(path) as (temporary,):
            temporary.write_text(text.getvalue(), "utf-8-sig", newline="")  # Without the mark, Excel garbles accents.
    except UnicodeEncodeError as error:
        name = error.object[error.object.rfind("\n", 0, error.start) + 1 :].partition("\n")[0]
        raise InputError(f"{path} was not written: a file name in {name!r} is not UTF-8; rename it.") from error


def read_manifest(path: Path, skipped: list[str]) -> list[tuple[str, str, str]]:
    """(scene, image, context) for each pair whose photos exist; the missing ones are added to `skipped`."""
    folder, absent = real(path.parent), []

    @cache
    def find(name: str) -> str | None:
        photo = locate(folder, name)
        if os.path.isfile(photo):  # noqa: PTH113 (there can be millions, and pathlib is several times slower)
            return photo
        absent.append(f"{photo}, listed in {path}, does not exist")
        return None

    pairs = []
    for scene, *names in _rows(path):
        image, context = map(find, names)
        if image and context and image != context:
            pairs.append((scene or os.path.relpath(Path(image).parent, folder).replace(os.sep, "/"), image, context))
    if not pairs:
        cause = f"{absent[0]}. Paths start from the list's own folder" if absent else "expected two photos in each row"
        raise InputError(f"{path} has no usable pairs: {cause}.")
    skipped += absent
    return pairs


def locate(folder: Path, name: str) -> str:
    """The file that a table in `folder` means by `name`. macOS and Linux may spell one accent in two ways."""
    path = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))  # noqa: PTH118
    spellings = [] if path.isascii() else [path, normalize("NFC", path), normalize("NFD", path)]
    return next(filter(os.path.isfile, spellings), path)


def _rows(path: Path) -> Iterator[tuple[str, str, str]]:
    lines = read_lines(path) if path.suffix.lower() == ".txt" else None
    if lines is None or any({"image", "context"} <= set(line.lower().split("\t")) for line in lines[:20]):
        for row in read_table(path, ["image", "context"]):
            scene = row.text("scene").replace("\\", "/").removeprefix("./") if "scene" in row.cells else ""
            yield normalize("NFC", scene), row.text("image"), row.text("context")
        return
    for number, line in enumerate(lines, 1):
        names = line.split()
        if len(names) == 2 and not names[0].startswith("#"):
            yield "", names[0], names[1]
        elif names and not names[0].startswith("#"):
            raise InputError(
                f"{path}, line {number}: expected two paths with a space between them. "
                "For paths that hold spaces, use a CSV manifest; see docs/data.md."
            )
