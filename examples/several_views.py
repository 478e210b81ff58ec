"""Fill from two views that are each partly blocked. Writes several_views.png and its map of coverage."""

import numpy as np
import torch
from PIL import Image
from skimage.data import stereo_motorcycle

from incondiff_diffusers import InConDiffInpaintPipeline, bundled_checkpoint

image, context, _ = stereo_motorcycle()
mask = np.zeros(image.shape[:2], bool)
mask[220:340, 340:450] = True
image[mask] = 255, 0, 255

# The pair has one other photo, so it stands in for two. Neither view sees rows 270 to 290 of the hole.
lower, upper = np.zeros((2, *context.shape[:2]), bool)
lower[270:380, 250:450] = upper[180:290, 250:450] = True

pipe = InConDiffInpaintPipeline.from_pretrained(bundled_checkpoint())
result = pipe(image, mask, [context, context], context_mask=[lower, upper], generator=torch.manual_seed(0))
coverage = result.coverage[0]
print(f"Views used: {result.context_used[0]}. Seen rather than invented: {coverage[mask].mean():.0%} of the hole.")
result.images[0].save("several_views.png")
Image.fromarray(np.round(255 * coverage).astype(np.uint8)).save("several_views_coverage.png")
