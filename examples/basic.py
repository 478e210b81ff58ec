"""Fill a hole in one photo of scikit-image's stereo pair from the other. Writes basic.png."""

import numpy as np
import torch
from skimage.data import stereo_motorcycle

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint

image, context, _ = stereo_motorcycle()
mask = np.zeros(image.shape[:2], bool)
mask[220:340, 340:450] = True
image[mask] = 255, 0, 255  # What is under the mask is never read.

pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
result = pipe(image, mask, context, generator=torch.manual_seed(0))
result.images[0].save("basic.png")
