"""CSV files as people and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base import InputError

_MOST_TITLE_LINES = 20


@dataclass(frozen=True)
class Row:
    where: str
    cells: dict[str, str]
    delimiter: str

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise InputError(f"{self.where}: '{column}' is empty; fill it in or delete the row.")
        return self.cells[column]

    def number(self, column: str, default: float | None = None) -> float:
        """A number with a decimal point or a decimal comma."""
        if default is not None and not self.cells.get(column):
            return default
        text = self.text(column)
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").removesuffix("°"))
        except ValueError:
            value = math.nan
        may_be_thousands = self.delimiter == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text)
        if may_be_thousands or not math.isfinite(value):
            raise InputError(f"{self.where}: '{column}' is {text!r}; expected a plain number, such as 1234.5.")
        return value


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8".')
    return text.split("\n")


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The rows under the first line that names the `required` columns, split as that line is."""
    lines = read_lines(path)
    for start, delimiter in itertools.product(range(min(len(lines), _MOST_TITLE_LINES)), ",;\t|"):
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            header = _names(next(reader))
        except csv.Error:
            continue
        if set(required) <= set(header):
            break
    else:
        raise InputError(f"{path} has no header line with the columns {' and '.join(required)}; see docs/data.md.")
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named '{twice[0]}'; rename or delete one.")
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            cells, where = [field.strip() for field in fields], f"{path}, line {start + 1 + reader.line_num}"
            if any(cells[len(header) :]):
                raise InputError(f"{where} has more cells than the header; quote any cell that holds {delimiter!r}.")
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_comment and [cell.lower() for cell in cells] != header:
                yield Row(where, dict(itertools.zip_longest(header, cells[: len(header)], fillvalue="")), delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}); look for a quote that is not closed.") from error


def _names(fields: Sequence[str]) -> list[str]:
    """Column names without case, padding, or a note in brackets that they are in metres or degrees."""
    return [re.sub(r"[(\[](m|deg|degrees|°)[)\]]", "", field.lower()).strip().lstrip("# ") for field in fields]
