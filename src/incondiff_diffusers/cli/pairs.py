"""Choose training pairs by overlap and viewpoint angle, and write a manifest and a preview sheet."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from ..base import InputError
from ..base.files import check_file, local
from ..images import check_output, read_photo, save_photo
from ..mining import Settings, mine
from ..mining.opening import no_pairs, summarise
from ..mining.preview import preview
from ..sources.collection import counted
from ..sources.layouts import MINED, PREVIEW, find_sources
from ..sources.manifest import write_manifest
from .model import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, " (default: %(default)s)"
    add("source", type=Path, help="COLMAP projects, RGB-D frames, poses.csv, videos or folders of photos")
    add("-o", "--output", type=Path, default=Path("pairs.csv"), help="the manifest" + usual)
    add("--min-overlap", type=float, default=Settings.min_overlap, metavar="SHARE", help="from 0 to 1" + usual)
    add("--min-angle", type=float, default=Settings.min_angle, metavar="DEGREES", help="between viewpoints" + usual)
    add("--max-angle", type=float, default=Settings.max_angle, metavar="DEGREES", help="up to 90" + usual)
    add("--pairs-per-image", type=int, default=Settings.pairs_per_image, metavar="N", help="at most" + usual)
    add("--distance", type=float, default=Settings.distance, metavar="METRES", help="seen in poses.csv" + usual)
    add("--force", action="store_true", help="replace an earlier manifest and preview")


def run(options: argparse.Namespace) -> None:
    settings = _settings(options)
    output = local(options.output)
    if output.name.lower().endswith("poses.csv"):
        raise InputError(f"--output {output} would be taken for a table of poses; choose another name.")
    check_file(output, [".csv"], force=options.force)
    sheet = output.with_name(output.stem + PREVIEW)
    check_output(sheet, force=options.force)
    sources = [source for source in find_sources(options.source, manifests=False) if source.kind != "singles"]
    if any(source.kind == "manifest" for source in sources):
        raise InputError(f"{options.source} is taken for a list of pairs; a table of poses must be named poses.csv.")

    pairs, skipped = [], list[str]()
    for number, source in enumerate(sources, 1):
        pairs += (found := mine(source, output.with_suffix(MINED), skipped, settings))
        outcome = f"{source.scene} ({source.kind}): {counted(len(found), 'pair')}"
        print(f"[{number}/{len(sources)}] {outcome}", file=sys.stderr)
    if not pairs:
        raise InputError(no_pairs(options.source, skipped))
    for problem in summarise(skipped):
        warn(f"skipped: {problem}")
    write_manifest(output, pairs)
    save_photo(read_photo(preview(pairs)), sheet, force=options.force)
    scenes = counted(len({pair.scene for pair in pairs}), "scene")
    print(f"{output}: {counted(len(pairs), 'pair')} in {scenes}, {counted(len(skipped), 'file')} skipped. See {sheet}")


def _settings(options: argparse.Namespace) -> Settings:
    if not 0 <= options.min_overlap <= 1:
        raise InputError(f"--min-overlap is a share from 0 to 1; got {options.min_overlap:g}.")
    if not 0 <= options.min_angle <= options.max_angle <= 90:
        raise InputError("--min-angle and --max-angle must be degrees from 0 to 90, in that order.")
    if options.pairs_per_image < 1 or not 0 < options.distance < float("inf"):
        raise InputError("--pairs-per-image and --distance must be positive.")
    return Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
