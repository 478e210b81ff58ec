"""A Stable Diffusion inpainting script, with the lines that changed marked. Writes from_stable_diffusion.png."""

import torch
from diffusers import AutoPipelineForInpainting, DDIMScheduler
from PIL import Image, ImageDraw
from skimage.data import stereo_motorcycle

from incondiff_diffusers import bundled_checkpoint, register  # new

image, other_photo = (Image.fromarray(photo) for photo in stereo_motorcycle()[:2])
mask_image = Image.new("L", image.size)
ImageDraw.Draw(mask_image).rectangle((340, 220, 449, 339), fill=255)

register()  # new
pipe = AutoPipelineForInpainting.from_pretrained(bundled_checkpoint())  # was a Stable Diffusion id
pipe.scheduler = DDIMScheduler.from_config(pipe.scheduler.config)
result = pipe(
    prompt="a motorcycle engine",  # ignored, with one warning
    guidance_scale=7.5,  # likewise
    image=image,
    mask_image=mask_image,
    context_image=other_photo,  # new
    padding_mask_crop=32,
    num_inference_steps=4,  # was 50
    generator=torch.manual_seed(0),
)
result.images[0].save("from_stable_diffusion.png")
