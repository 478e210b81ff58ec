"""Scores as JSON, a Markdown table and a picture sheet."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..base.files import staged
from .cases import Case, LoadedCase

if TYPE_CHECKING:
    from .sweep import Outcome

FILES = "scores.json", "scores.md", "sheet.png"
_SETTINGS = ("method", "mask_ratio", "contexts", "steps", "jumps", "jump_length", "group")
_FIGURES = {  # The heading and the decimals.
    "cases": ("Cases", 0),
    "hole_share": ("Hole share", 2),
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 3),
    "lpips": ("LPIPS", 3),
    "hole_psnr": ("Hole PSNR", 2),
    "hole_ssim": ("Hole SSIM", 3),
    "hole_lpips": ("Hole LPIPS", 3),
    "seconds": ("Seconds", 2),
}
_TILE, _CAPTION = 256, 30


class ScoreReport:
    def __init__(self, options: dict[str, Any], group_by: Sequence[str] = ()) -> None:
        self.options, self.group_by = options, group_by
        self.results: list[dict[str, Any]] = []
        self.skipped: list[str] = []
        self.complete = False
        self.strips: list[list[Image.Image]] = []

    def add(self, case: Case, outcomes: Sequence["Outcome"]) -> None:
        about = {"case": case.index, "image": case.name, "labels": case.labels}
        self.results += [about | {"run": outcome.trial.describe(), "scores": outcome.scores} for outcome in outcomes]

    def draw(self, case: Case, pictures: LoadedCase, outcomes: Sequence["Outcome"]) -> None:
        """Add a row to the sheet for each hole: input, context, the results and the truth."""
        for ratio in pictures.holes:
            own = [outcome for outcome in outcomes if outcome.trial.mask_ratio == ratio]
            tiles = [_tile(own[0].damaged, f"{case.name}\nhole share {own[0].scores['hole_share']:.2f}")]
            tiles.append(_tile(pictures.views[0] if pictures.views else None, "context"))
            for outcome in own:
                settings = ", ".join(f"{name} {value}" for name, value in outcome.trial.settings.items())
                title = f"{Path(outcome.trial.method.name).name}: {outcome.scores['hole_psnr']:.2f} dB in the hole"
                tiles.append(_tile(outcome.result, f"{title}\n{settings}"))
            self.strips.append([*tiles, _tile(pictures.truth, "truth")])

    def summary(self) -> list[dict[str, Any]]:
        """Return the means of each trial, over all cases and then over each group."""
        rows = []
        for label in (None, *self.group_by):
            groups: dict[tuple, list[dict[str, float]]] = {}
            for result in self.results:
                group = "all" if label is None else f"{label}: {result['labels'].get(label)}"
                groups.setdefault((*result["run"].items(), ("group", group)), []).append(result["scores"])
            for key, scores in groups.items():
                means = {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}
                rows.append(dict(key) | {"cases": len(scores)} | means)
        return rows

    def markdown(self) -> str:
        rows = self.summary()
        settings = [name for name in _SETTINGS if any(row.get(name) not in (None, "all") for row in rows)]
        figures = {name: style for name, style in _FIGURES.items() if name in rows[0]}
        lines = [[name.replace("_", " ").capitalize() for name in settings] + [title for title, _ in figures.values()]]
        for row in rows:
            numbers = [f"{row[name]:.{decimals}f}" for name, (_, decimals) in figures.items()]
            lines.append([_cell(row.get(name)) for name in settings] + numbers)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
        text += f"\nCases skipped: {len(self.skipped)}.\n" if self.skipped else ""
        return text if self.complete else f"{text}\nThe run stopped before its last case.\n"

    def save(self, folder: Path) -> None:
        """Write `FILES`, each whole or not at all."""
        data = {"format": 1, "complete": self.complete, "options": self.options, "skipped": self.skipped}
        data |= {"summary": self.summary(), "results": self.results}
        with staged(*(folder / name for name in FILES)) as (scores, table, sheet):
            scores.write_text(json.dumps(data, indent=1, default=str) + "\n", encoding="utf-8")
            table.write_text(self.markdown(), encoding="utf-8")
            Image.fromarray(np.vstack([_row(strip) for strip in self.strips])).save(sheet, "PNG")


def _cell(value: object) -> str:
    """Names and labels stay text, whatever markup they hold."""
    return "" if value is None else re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", " ".join(str(value).split()))


def _tile(picture: np.ndarray | None, caption: str) -> Image.Image:
    image = Image.new("RGB", (1, 1), "white") if picture is None else Image.fromarray(picture)
    image = image if picture is None else ImageOps.contain(image, (_TILE, _TILE))
    tile = Image.new("RGB", (_TILE + 4, image.height + _CAPTION + 4), "white")
    tile.paste(image, (2, _CAPTION))
    ImageDraw.Draw(tile).text((2, 2), caption, "black", spacing=2)
    return tile


def _row(tiles: Sequence[Image.Image]) -> np.ndarray:
    row = Image.new("RGB", (tiles[0].width * len(tiles), max(tile.height for tile in tiles)), "white")
    for index, tile in enumerate(tiles):
        row.paste(tile, (index * tile.width, 0))
    return np.asarray(row)
