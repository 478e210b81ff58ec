"""The large networks, with random weights, which take as long as trained ones. A few calls are timed and multiplied."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch
from diffusers import UNet2DConditionModel, UNet2DModel
from measure import Row, duration, ellipse, peak_flops, scene, seconds
from torch.utils.flop_counter import FlopCounterMode

from incondiff_diffusers import InConDiffInpaintPipeline, InConDiffScheduler, InConDiffTransformer2DModel
from incondiff_diffusers.base.devices import has_bfloat16
from incondiff_diffusers.model.conditions import Conditions
from incondiff_diffusers.pipeline.acceleration import fastest_start
from incondiff_diffusers.pipeline.pipeline_incondiff_inpaint import denoising_step
from incondiff_diffusers.training.options import RECIPES

REPAINT = {"num_inference_steps": 250, "jump_length": 10, "jump_n_sample": 10}
REPAINT_CALLS = 2410


@torch.no_grad()
def rivals(options: Namespace) -> Iterator[Row]:
    device = options.device
    repeats = 5 if device.type == "cuda" else 1

    def row(name: str, call: float, count: int) -> Row:
        ratio = f"{count * call / options.call_seconds:,.0f} times the default call" if options.call_seconds else ""
        return Row(name, f"{count:,} x {duration(call)} = {duration(count * call)}", ratio)

    unet = _random(lambda: UNet2DConditionModel(in_channels=9, cross_attention_dim=768), device)
    for dtype in (torch.float32, torch.bfloat16)[: 1 + has_bfloat16(device)]:
        torch.nn.Module.to(unet, dtype)
        latents, text = (torch.randn(2, *shape, device=device, dtype=dtype) for shape in ((9, 64, 64), (77, 768)))
        name = f"Stable Diffusion 1.5 inpainting U-Net, 512 px, guided steps, {str(dtype).removeprefix('torch.')}"
        yield row(name, seconds(unet, latents, 500, text, repeats=repeats), 50)

    shape = {
        "block_out_channels": (128, 128, 256, 256, 512, 512),
        "down_block_types": ("DownBlock2D",) * 4 + ("AttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "AttnUpBlock2D") + ("UpBlock2D",) * 4,
    }
    unet = _random(lambda: UNet2DModel(**shape, attention_head_dim=None), device)
    call = seconds(unet, torch.randn(1, 3, 256, 256, device=device), 500, repeats=repeats)
    yield row("diffusers' RePaint with its 256 px DDPM U-Net, float32", call, REPAINT_CALLS)


def _random(build: Callable[[], Any], device: torch.device) -> Any:
    """Drawing every weight would take longer than the call that is timed, so one block of them is repeated."""
    with torch.device("meta"):
        model = build()
    block = 0.02 * torch.randn(2**20, device=device)
    for weight in model.to_empty(device=device).parameters():
        for part in weight.view(-1).split(len(block)):
            part.copy_(block[: len(part)])
    return model.eval()


def paper_flops(cached: bool) -> int:
    """The operations in the matrix products of one call at 256 px, with or without those for the view."""
    with torch.device("meta"):
        model, picture = InConDiffTransformer2DModel.from_preset("paper"), torch.empty(1, 3, 256, 256)
        conditions: Any = Conditions(picture, picture[:, :1], [picture])
        conditions = model.encode_conditions(conditions) if cached else conditions
        with FlopCounterMode(display=False) as counter:
            model(picture, torch.zeros(1), conditions)
    return counter.get_total_flops()


def paper(options: Namespace) -> Iterator[Row]:
    device, flops = options.device, paper_flops(cached=True)
    for dtype in (torch.float32, torch.bfloat16)[: 1 + has_bfloat16(device)]:
        peak = peak_flops(device, dtype)
        yield Row(f"**Matrix-product peak**, {str(dtype).removeprefix('torch.')}", f"{peak / 1e9:,.0f} GFLOP/s")

    model = InConDiffTransformer2DModel.from_preset("paper").eval().to(device)
    scheduler = InConDiffScheduler(**RECIPES["paper"]["scheduler"])
    picture = torch.rand(1, 3, 256, 256, device=device)
    conditions = Conditions(picture, picture[:, :1].round(), [picture.flip(-1)])
    with torch.no_grad():
        plain = seconds(model, picture, picture.new_zeros(1), conditions, repeats=3)
        yield Row("**`paper` step**, 256 px: float32, the view encoded each time", duration(plain))
        if device.type == "cuda":
            model.compile_repeated_blocks(dynamic=False)
            pipe = InConDiffInpaintPipeline(model, scheduler, **REPAINT)
            pipe.set_progress_bar_config(disable=True)
            image, view = scene(0, (256, 256), 2)
            first, whole = (seconds(pipe, image, ellipse(image.shape), view) for _ in range(2))
            step = whole / REPAINT_CALLS
            total = f"{duration(whole)}; {duration(first)} when it first compiles"
        else:
            scheduler.set_timesteps(**REPAINT)
            window = fastest_start(model, scheduler, 0, device, has_callback=False)(conditions)
            step = seconds(denoising_step, window, repeats=5)
            total = f"{REPAINT_CALLS:,} x {duration(step)} = {duration(REPAINT_CALLS * step)}"
    share = f"{plain / step:.1f} times faster, at {flops / step / peak:.0%} of the peak"
    yield Row("… as the pipeline runs it", duration(step), share)
    limit = flops / peak
    yield Row(f"… its {flops / 1e9:.0f} GFLOP at the peak", duration(limit), f"{plain / limit:.1f} times faster")
    yield Row("… 250 steps with 10 passes over each 10", total)
