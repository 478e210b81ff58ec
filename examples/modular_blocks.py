"""The pipeline as Modular Diffusers blocks. Writes modular_blocks.png.

python modular_blocks.py [SDXL [SIDE]] chains the inpainting blocks of that SDXL model after them, for what no view saw.
"""

import sys

import numpy as np
import torch
from diffusers.modular_pipelines import StableDiffusionXLAutoBlocks
from skimage.data import stereo_motorcycle

from incondiff_diffusers import InConDiffInpaintBlocks

photo, view, _ = stereo_motorcycle()
mask, blocked = np.zeros((2, *photo.shape[:2]), bool)
mask[220:340, 340:450] = True
blocked[270:290] = True  # As if a railing hid this from the view.

blocks, model, options = InConDiffInpaintBlocks(), None, {}
if len(sys.argv) > 1:
    # Our blocks leave the filled photo in `image`, and what no view saw in `mask_image`.
    blocks, model = blocks.followed_by(StableDiffusionXLAutoBlocks()), sys.argv[1]
    side = int(sys.argv[2]) if len(sys.argv) > 2 else 1024
    # With `padding_mask_crop`, SDXL pastes its result into the mask alone.
    options = {"prompt": "a motorcycle engine", "height": side, "width": side, "padding_mask_crop": 96}

pipe = blocks.init_pipeline(model)
pipe.load_components()
pictures = {"image": photo, "mask_image": mask, "context_image": view, "context_mask": blocked}
state = pipe(**pictures, **options, generator=torch.manual_seed(0))
state.get("images")[0].save("modular_blocks.png")
