"""Draw docs/stages.jpg from scikit-image's stereo pair, and docs/chair.jpg from a rendered room."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint
from incondiff_diffusers.cli.demo import demo_case
from incondiff_diffusers.detection.objects import paint
from incondiff_diffusers.scene import Frame, Scene

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))

from helpers.rooms import room_with  # noqa: E402

WIDTH = 420
CAPTION_HEIGHT = 28


def tinted(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[..., None], rgb // 2 + np.uint8([127, 0, 127]), rgb)


def save_sheet(pictures: dict[str, np.ndarray], name: str) -> None:
    """Write the pictures in rows of three, each under its caption."""
    first = next(iter(pictures.values()))
    height = WIDTH * first.shape[0] // first.shape[1]
    sheet = Image.new("RGB", (3 * WIDTH, len(pictures) // 3 * (height + CAPTION_HEIGHT)), "white")
    for place, (caption, picture) in enumerate(pictures.items()):
        left = place % 3 * WIDTH
        top = place // 3 * (height + CAPTION_HEIGHT)
        tile = Image.fromarray(picture.clip(0, 255).astype(np.uint8)).resize((WIDTH - 4, height))
        sheet.paste(tile, (left, top + CAPTION_HEIGHT))
        ImageDraw.Draw(sheet).text((left + 2, top + 6), caption, "black", ImageFont.load_default(16))
    sheet.save(ROOT / "docs" / name, quality=85)


def draw_stages(pipe: InConDiffInpaintPipeline) -> None:
    photo, hole, view = demo_case()
    layer = Scene(Frame(photo), [Frame(view)]).aligned(hole).guide.views[0].main
    samples = []
    result = pipe(
        photo,
        hole,
        view,
        generator=torch.manual_seed(0),
        callback_on_step_end=lambda pipe, step, timestep, tensors: samples.append(tensors["latents"].clone()),
    )
    stages = {
        "1. Read: a view": view,
        "2. Plan: the photo and its hole": np.where(hole[..., None], np.uint8([255, 0, 255]), photo),
        "3. Align: the view, laid over the photo": layer.colours,
        "3. Align: how far it is trusted (white)": 255 * layer.trust / layer.trust.max(),
        "4. Denoise: after the second of four steps": (samples[1][0].permute(1, 2, 0).float().numpy() + 1) * 127.5,
        "5. Paste: the result": np.asarray(result.images[0]),
    }
    save_sheet(stages, "stages.jpg")


def draw_chair(pipe: InConDiffInpaintPipeline) -> None:
    greys = data.brick(), data.gravel(), data.grass()
    textures = [data.coffee(), data.rocket(), *(np.dstack([grey] * 3) for grey in greys)]
    room = room_with("chair", textures, seed=12, count=4, size=(480, 640))
    photo, *views = room.photos
    result = pipe(photo, room.masks[0], views, generator=torch.manual_seed(0))
    found = paint(result.context_reports[0][0].strangers, photo.shape)
    pictures = {
        "The photo of a rendered room": photo,
        "One of three views, and what was kept out of it": tinted(views[0], found),
        "The result": np.asarray(result.images[0]),
    }
    save_sheet(pictures, "chair.jpg")


if __name__ == "__main__":
    pipeline = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
    draw_stages(pipeline)
    draw_chair(pipeline)
