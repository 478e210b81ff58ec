"""The exact geometry of rendered scenes."""

import cv2
import numpy as np

from incondiff_diffusers.data.rendering.raster import SKY_DEPTH


def correspondence(a, b):
    """Return the (H, W, 2) xy position in `b` of each pixel of `a`, and (H, W) whether `b` sees it.

    Points behind `b` get (-1, -1). A pixel that is transient in either view counts as unseen.
    """
    relative = b.pose @ np.linalg.inv(a.pose)
    turn = b.intrinsics @ relative[:3, :3] @ np.linalg.inv(a.intrinsics)
    shift = b.intrinsics @ relative[:3, 3]
    rows, cols = np.ogrid[: a.depth.shape[0], : a.depth.shape[1]]
    x, y, z = ((m[0] * cols + (m[1] * rows + m[2])) * a.depth + t for m, t in zip(turn, shift, strict=True))
    inverse = 1 / np.maximum(z, 1e-3)
    x, y = (np.where(z > 1e-3, c * inverse, -1).astype(np.float32) for c in (x, y))

    def sample(plane, interpolation):
        return cv2.remap(plane, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)

    # Inverse depth interpolates exactly within a face; the nearest sample covers silhouettes.
    error = np.minimum(*(abs(sample(1 / b.depth, how) - inverse) for how in (cv2.INTER_LINEAR, cv2.INTER_NEAREST)))
    height, width = b.depth.shape
    seen = (
        (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5) & (error < 0.005 * inverse + 2 / SKY_DEPTH)
    )
    return np.dstack([x, y]), seen & ~a.transient & (sample(b.transient.astype(np.uint8), cv2.INTER_NEAREST) == 0)
