"""Score inpainting against the hidden pixels: PSNR, SSIM and LPIPS."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base import InputError
from ..base.files import check_file, check_folder, local
from ..evaluation.cases import (
    SMALLEST_SIDE,
    Case,
    CaseSearch,
    LoadedCase,
    NothingFoundError,
    load,
    open_cases,
    unrelated_view,
)
from ..evaluation.report import FILES, ScoreReport
from .model import (
    add_model_arguments,
    add_segmenter_argument,
    check_classes,
    load_pipeline,
    load_query,
    prepare_to_load,
    warn,
    whole,
)

if TYPE_CHECKING:
    from ..evaluation.methods import Method

_LPIPS_PIXELS = 2_100_000  # VGG's features take about 2 kB a pixel.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    count = whole(1)
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("cases", type=Path, help="a cases.json, its folder, or any data that training takes")
    add("-o", "--output", type=Path, metavar="DIR", help=f"a folder for {', '.join(FILES)}")
    add("--method", **several, help="model (the default), guide, or a diffusers pipeline's folder or Hub id")
    add("--mask-ratio", **several, type=_ratio, metavar="R", help="random masks of this mean area, not the cases' own")
    add("--remove", action="append", metavar="CLASSES", help="masks of these classes or presets, not the cases' own")
    add("--unmasked-contexts", action="store_true", help="with --remove, leave the classes in the views")
    add_segmenter_argument(parser)
    add("--contexts", **several, type=_contexts, metavar="N", help="views to pass at most (default: 1), or shuffled")
    add("--steps", **several, type=count, metavar="N", help="sampling steps (default: each method's)")
    add("--jumps", **several, type=count, metavar="N", help="passes over each run of steps; 1 is no resampling")
    add("--jump-length", **several, type=count, metavar="N", help="steps in such a run")
    add("--every", type=count, default=1, metavar="N", help="score every Nth case")
    add("--held-out", type=_ratio, metavar="SHARE", help="score only the scenes that training keeps for validation")
    add("--resolution", type=whole(SMALLEST_SIDE), metavar="N", help="score centre squares of N pixels a side")
    add("--group-by", **several, default=[], metavar="LABEL", help="also give the means for each value of a label")
    add("--prompt", default="", help="for other pipelines that take one")
    add("--sheet-cases", type=count, default=12, metavar="N", help="cases on the picture sheet (default: 12)")
    add("--no-lpips", action="store_true", help="faster, and needs no download")
    add("--force", action="store_true", help="replace existing files")
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> None:
    _check_options(options)
    everything = open_cases(local(options.cases), options.held_out)
    cases = everything[:: options.every]
    for label in options.group_by:
        if not any(label in case.labels for case in cases):
            raise InputError(f"--group-by {label}: no case has that label. The first has {list(cases[0].labels)}.")
    sweeps = {"contexts": [1]} | {
        name: list(dict.fromkeys(values))
        for name in ("contexts", "steps", "jumps", "jump_length")
        if (values := getattr(options, name))
    }
    ratios = list(dict.fromkeys([None] * bool(options.remove) + (options.mask_ratio or []))) or [None]
    views = max((count for count in sweeps["contexts"] if isinstance(count, int)), default=0)
    others = {case.index: unrelated_view(case, everything) for case in cases if "shuffled" in sweeps["contexts"]}

    query = load_query(options, options.remove) if options.remove else None
    searches = {case.index: CaseSearch(query) for case in cases} if query else {}

    def read(case: Case) -> LoadedCase:
        arguments = ratios, views, others.get(case.index), options.resolution, options.seed
        return load(case, *arguments, searches.get(case.index), not options.unmasked_contexts)

    report = ScoreReport(vars(options), options.group_by)
    usable = list(_usable(cases, read, report.skipped, not options.no_lpips))
    if not usable:
        raise InputError(f"None of the cases in {options.cases} can be scored; see the warnings above.")

    from tqdm import tqdm  # diffusers depends on it.

    from ..evaluation.lpips import Lpips
    from ..evaluation.metrics import Scorer
    from ..evaluation.sweep import plan_trials, run_case

    trials = plan_trials(_load_methods(options), ratios, sweeps)
    scorer = Scorer(None if options.no_lpips else Lpips().to(options.device))
    drawn = {step * len(usable) // options.sheet_cases for step in range(options.sheet_cases)}
    try:
        for number, case in enumerate(tqdm(usable, unit="case", disable=None, leave=False)):
            pictures = read(case)
            outcomes = list(run_case(pictures, trials, scorer, options.seed))
            if number in drawn:
                report.draw(case, pictures, outcomes)
            report.add(case, outcomes)
        report.complete = True
    finally:  # What an interrupted run has scored is kept.
        if report.results:
            print(report.markdown(), end="")
            if options.output:
                options.output.mkdir(parents=True, exist_ok=True)
                report.save(options.output)


def _usable(cases: list[Case], read: Callable[[Case], LoadedCase], skipped: list[str], lpips: bool) -> Iterator[Case]:
    """Read every case, so that a bad one is found now and not hours into the run."""
    for case in cases:
        try:
            truth = read(case).truth
        except InputError as error:
            if case.listed and not isinstance(error, NothingFoundError):
                raise
            skipped.append(f"{case.name}: {error}")
            warn(f"skipped {skipped[-1]}")
            continue
        if lpips and truth.size > 3 * _LPIPS_PIXELS:
            raise InputError(f"{case.name} is too large for LPIPS (2 megapixels); add --resolution or --no-lpips.")
        yield case


def _check_options(options: argparse.Namespace) -> None:
    options.method = list(dict.fromkeys(options.method or ["model"]))
    for name in options.method:
        if name not in ("model", "guide") and "/" not in name and not Path(name).is_dir():
            raise InputError(f"--method {name} is not model, guide, a folder or a Hub id (owner/name).")
    if options.checkpoint and "model" not in options.method:
        raise InputError("--checkpoint would go unused: add model to --method.")
    if (options.segmenter or options.unmasked_contexts) and not options.remove:
        raise InputError("--segmenter and --unmasked-contexts would go unused: add --remove.")
    check_classes(options, options.remove)
    if options.output:
        options.output = folder = local(options.output)
        check_folder("--output", folder)
        for name in FILES if folder.exists() else ():
            check_file(folder / name, [Path(name).suffix], force=options.force)


def _load_methods(options: argparse.Namespace) -> list["Method"]:
    from ..evaluation.methods import GuideAlone, Model, OtherPipeline

    def load_method(name: str) -> "Method":
        if name == "model":
            return Model(load_pipeline(options))
        return GuideAlone() if name == "guide" else OtherPipeline(name, options.device, options.prompt)

    prepare_to_load(options)
    return [load_method(name) for name in options.method]


def _contexts(text: str) -> int | str:
    return text if text == "shuffled" else whole(0)(text)


def _ratio(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.4")
    return float(text)
