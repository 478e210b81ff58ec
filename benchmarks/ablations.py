"""What each part of the denoiser is worth, on cases with masks. Prints the table of docs/results.md."""

import argparse
import warnings
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.evaluation.ablation import flat_attention
from incondiff_diffusers.evaluation.cases import open_cases
from incondiff_diffusers.evaluation.lpips import Lpips
from incondiff_diffusers.evaluation.metrics import Scorer
from incondiff_diffusers.images import read_mask

SETTINGS = {"The default call": {}, "Flat attention": {}, "One step": {"num_inference_steps": 1}, "Another seed": {}}
INVENTED, WELL_SEEN = 0.1, 0.9  # Of coverage.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--checkpoint", default=bundled_checkpoint())
    parser.add_argument("--every", type=int, default=1, help="run every Nth case")
    parser.add_argument("--contexts", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    pipe, score = InConDiffInpaintPipeline.from_pretrained(options.checkpoint), Scorer(Lpips())
    pipe.set_progress_bar_config(disable=True)

    scores, levels = defaultdict(list), defaultdict(list)
    for case in open_cases(options.cases)[:: options.every]:
        truth, views, fills = case.image(), [view() for view in case.contexts[: options.contexts]], {}
        hole = read_mask(case.mask, truth.shape[1::-1])
        for name, arguments in SETTINGS.items():
            with flat_attention(pipe.transformer) if name == "Flat attention" else nullcontext():
                result = pipe(truth, hole, views, generator=torch.manual_seed(int(name == "Another seed")), **arguments)
            fills[name] = np.asarray(result.images[0])
            figures = score(fills[name], truth, hole)
            scores[name].append((figures["hole_psnr"], figures["lpips"]))
        apart = np.abs(fills["Another seed"].astype(int) - fills["The default call"]).mean(2)
        levels["invented"].append(apart[hole & (result.coverage[0] < INVENTED)])
        levels["seen"].append(apart[hole & (result.coverage[0] > WELL_SEEN)])

    print("| Setting | PSNR | LPIPS |\n|---|---|---|")
    for name, figures in scores.items():
        print("| {} | {:.2f} | {:.4f} |".format(name, *np.mean(figures, 0)))
    for name, parts in levels.items():
        print(f"Where the fill is {name}, two seeds differ by {np.concatenate(parts).mean():.1f} grey levels.")


if __name__ == "__main__":
    main()
