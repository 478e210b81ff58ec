"""Fill what a view saw, and hand the rest to another inpainter. Writes hand_over.png.

python hand_over.py [MODEL] takes a diffusers inpainting model, as a folder or Hub id. Without one, OpenCV paints.
"""

import sys

import cv2
import numpy as np
import torch
from diffusers import AutoPipelineForInpainting
from skimage.data import stereo_motorcycle

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint

photo, view, _ = stereo_motorcycle()
mask, blocked = np.zeros((2, *photo.shape[:2]), bool)
mask[220:340, 340:450] = True
blocked[270:290] = True  # As if a railing hid this from the view.


def telea(image, mask):
    return cv2.inpaint(np.asarray(image), np.asarray(mask), 3, cv2.INPAINT_TELEA)


other = {"inpainter": telea}
if len(sys.argv) > 1:
    other = {"inpainter": AutoPipelineForInpainting.from_pretrained(sys.argv[1]), "prompt": "a motorcycle engine"}

pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
result = pipe(photo, mask, view, context_mask=blocked, generator=torch.manual_seed(0), **other)
result.images[0].save("hand_over.png")
