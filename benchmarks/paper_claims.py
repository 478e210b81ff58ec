"""Test the paper's claims on a small mask-unaware model: context, jumps, and Laplace against cosine.

Prints the table of docs/paper.md. The pairs and the trained models are kept in --work_dir and reused.
"""

import argparse
import copy
import sys
import time
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from incondiff_diffusers import InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.base.fields import resize
from incondiff_diffusers.base.rectangles import rectangles
from incondiff_diffusers.data.batches import Batch
from incondiff_diffusers.data.rendering import procedural_textures, render_scene
from incondiff_diffusers.model.devices import send
from incondiff_diffusers.pipeline.pipeline_incondiff_inpaint import denoise_window
from incondiff_diffusers.pipeline.sampling import WindowState
from incondiff_diffusers.training.objective import draw, predict_unguided
from incondiff_diffusers.training.options import RECIPES

PATCH, HEAD_WIDTH = 4, 32
ADAPTIVE_CASES = 32
"""Adaptive jumps fill one picture at a time, so they get only this many of the cases."""
RECIPE = "pairs", "steps", "size", "width", "depth", "batch", "learning_rate"
CONTEXTS = "true", "shuffled"
ROWS: list[tuple[str, int, str, dict[str, Any]]] = [
    *(("true", jumps, "", {}) for jumps in (1, 5, 10)),
    *(("shuffled", jumps, "", {}) for jumps in (1, 10)),
    ("true", 10, ", adaptive", {"jump_tolerance": 0.01}),
    *(("true", jumps, ", on the training levels", {"sampling_grid": "training"}) for jumps in (1, 5)),
]


@cache
def textures_of(seed: int) -> list[np.ndarray]:
    return procedural_textures(np.random.default_rng(seed), 24)


def render_pair(size: int, seed: int, index: int) -> list[np.ndarray]:
    rng, sizes = np.random.default_rng([seed, index]), [(2 * size, 2 * size)] * 2
    views = render_scene(
        rng, textures_of(seed), sizes, motion="sideways", baseline=0.1, transients=False, relight=False
    )
    return [resize(view.image, (size, size)) for view in views]


def render(count: int, size: int, seed: int, work_dir: Path) -> torch.Tensor:
    """(count, 2, 3, size, size) uint8: two views, a step apart, of each of `count` scenes."""
    path = work_dir / f"pairs-{count}-{size}-{seed}.npy"
    if not path.exists():
        with Pool(initializer=cv2.setNumThreads, initargs=[0]) as pool:
            np.save(path, pool.map(partial(render_pair, size, seed), range(count)))
    return torch.from_numpy(np.load(path)).permute(0, 1, 4, 2, 3)


def build_model(options: argparse.Namespace) -> InConDiffTransformer2DModel:
    shape = {"width": options.width, "depth": options.depth, "heads": options.width // HEAD_WIDTH}
    blocks = {f"{part}_{name}": value for part in ("encoder", "decoder") for name, value in shape.items()}
    sizes = {"patch_size": PATCH, "sample_size": options.size, "reference_size": options.size}
    return InConDiffTransformer2DModel.from_preset("paper", **sizes, **blocks)


def as_batch(images: torch.Tensor, holes: torch.Tensor, references: torch.Tensor) -> Batch:
    has_reference = torch.ones(len(images), device=images.device)
    return Batch(torch.cat([images, images * (1 - holes), holes], 1), references, has_reference)


def train(
    pairs: torch.Tensor, scheduler: InConDiffScheduler, options: argparse.Namespace
) -> InConDiffTransformer2DModel:
    """Eq. 7. Every schedule gets the same starting weights, batches and noise."""
    torch.manual_seed(0)
    model, rng = build_model(options).to(pairs.device), np.random.default_rng(0)
    average, losses = copy.deepcopy(model).eval(), []
    steps, started = options.steps, time.monotonic()
    if pairs.is_cuda:
        model.compile_repeated_blocks(dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate, (0.9, 0.98), weight_decay=0.02, fused=True)
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1, 3 - 3 * step / steps))
    for step in range(steps):
        scenes = send(rng.integers(len(pairs), size=options.batch), pairs.device)
        chosen = pairs[scenes][:, :, send(rng.permutation(3), pairs.device)]
        chosen = chosen.flip([axis for axis in (1, 4) if rng.random() < 0.5])  # The other view first; mirrored.
        batch = as_batch(chosen[:, 0], torch.zeros_like(chosen[:, 0, :1]), chosen[:, 1])
        draws = draw(batch, [(step, item) for item in range(options.batch)], scheduler, 0.0)
        with torch.autocast(pairs.device.type, torch.bfloat16):
            loss = predict_unguided(model, *batch.unpack(PATCH), draws, "epsilon").error
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rate.step()
        get_ema_multi_avg_fn(min(0.99, step / (step + 10)))(list(average.parameters()), list(model.parameters()), None)
        losses.append(loss.detach())
        if len(losses) % 100 == 0:
            recent = torch.stack(losses[-100:]).mean()
            print(f"step {step + 1}  loss {recent:.4f}  {time.monotonic() - started:.1f} s", file=sys.stderr)
    return average


@torch.no_grad()
def fill(
    model: InConDiffTransformer2DModel, settings: dict[str, Any], batch: Batch, jumps: int, seed: int = 0
) -> tuple[torch.Tensor, float]:
    """Each case's PSNR in the hole, and the mean number of network calls."""
    if settings.get("jump_tolerance") is not None and len(batch.planes) > 1:  # Each picture decides for itself.
        cases = (Batch(*parts) for parts in zip(*(part[:ADAPTIVE_CASES].split(1) for part in batch), strict=True))
        scores, calls = zip(*(fill(model, settings, case, jumps, n) for n, case in enumerate(cases)), strict=True)
        return torch.cat(scores), float(np.mean(calls))
    truth, conditions = batch.unpack(PATCH)
    scheduler = InConDiffScheduler(**settings)
    scheduler.set_timesteps(40, jump_length=4, jump_n_sample=jumps)
    with torch.autocast(truth.device.type, torch.bfloat16):
        window = WindowState(model, scheduler, conditions, torch.Generator(truth.device).manual_seed(seed))
        picture = denoise_window(window)
    return hole_psnr(picture, truth, conditions.hole), window.index


def hole_psnr(picture: torch.Tensor, truth: torch.Tensor, hole: torch.Tensor) -> torch.Tensor:
    return 10 * torch.log10(4 * hole.mean((1, 2, 3)) / ((picture - truth).square() * hole).mean((1, 2, 3)))


def with_error(values: torch.Tensor) -> str:
    return f"{values.mean():.2f} ± {values.std() / len(values) ** 0.5:.2f}"


def compare(models: dict[str, InConDiffTransformer2DModel], pairs: torch.Tensor) -> None:
    """Print hole PSNR as mean ± standard error. Differences are taken case by case."""
    rng = np.random.default_rng(2)
    holes = pairs.new_tensor(np.array([rectangles(rng, pairs.shape[-2:]) for _ in pairs]))[:, None]
    batches = {name: as_batch(pairs[:, 0], holes, pairs[:, 1].roll(n, 0)) for n, name in enumerate(CONTEXTS)}
    truth, conditions = batches["true"].unpack(PATCH)
    hole = conditions.hole
    mean = (truth * (1 - hole)).sum((2, 3), keepdim=True) / (1 - hole).sum((2, 3), keepdim=True)
    print(f"Masked: {holes.float().mean():.0%} of the pixels, {hole.mean():.0%} in whole patches")
    print(f"The mean known colour: {with_error(hole_psnr(mean, truth, hole))}")
    print(f"The context, pasted: {with_error(hole_psnr(conditions.references[0], truth, hole))}\n")
    print("| Context | Jumps | Calls | Laplace | Cosine | Laplace - cosine |\n|---|---|---|---|---|---|")
    for context, jumps, label, changes in ROWS:
        (laplace, calls), (cosine, others) = (
            fill(model, settings_of(name) | changes, batches[context], jumps) for name, model in models.items()
        )
        count = f"{calls:.0f}" if calls == others else f"{calls:.0f}, {others:.0f}"
        cells = context, f"{jumps}{label}", count, *map(with_error, (laplace, cosine, laplace - cosine))
        print(f"| {' | '.join(cells)} |", flush=True)


def settings_of(schedule: str) -> dict[str, Any]:
    return RECIPES["paper"]["scheduler"] | {"schedule": schedule}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work_dir", type=Path, default=Path("runs/paper_claims"))
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--cases", type=int, default=32)
    parser.add_argument("--size", type=int, default=32, help="the side of a picture")
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--depth", type=int, default=2, help="of the encoder, and of the decoder")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--learning_rate", type=float, default=2e-3)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    options.work_dir.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    pairs = render(options.pairs, options.size, 0, options.work_dir)
    cases = render(options.cases, options.size, 1, options.work_dir)
    recipe = "-".join(str(getattr(options, name)) for name in RECIPE)
    models = {}
    for name in ("laplace", "cosine"):
        folder = options.work_dir / f"{name}-{recipe}"
        if not folder.exists():
            train(pairs.to(options.device), InConDiffScheduler(**settings_of(name)), options).save_pretrained(folder)
        models[name] = InConDiffTransformer2DModel.from_pretrained(folder).to(options.device)
    print(f"Parameters: {models['laplace'].num_parameters():,}")
    compare(models, cases.to(options.device))


if __name__ == "__main__":
    main()
