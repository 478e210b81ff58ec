"""From a mask as people draw it to the region they meant."""

from functools import reduce
from numbers import Integral

import cv2
import numpy as np
from scipy import ndimage

from ..base.errors import InputError, describe
from ..base.fields import reduced, resize
from .arrays import bounds
from .colour import white
from .read import OVERSHOOT, ImageLike, decode, split_alpha

FIX = "paint the region to fill white on opaque black"
NOISE = 0.15  # Differences up to this share of white count as compression noise. More would overlook faint marks.
_BLURRED = 0.016  # No pixel of a blurred mask is this far from its neighbours' mean. More would let soft photos pass.
SPECK = 32  # A faint patch of this many pixels is a mark. Fewer would take JPEG ringing for one.


def read_mask(source: ImageLike, size: tuple[int, int], name: str = "mask_image") -> np.ndarray:
    """(H, W) bool, True where the photo is to be filled, at the photo's upright `size` (width, height)."""
    label = describe(source, name)
    pixels, _ = decode(source, label)
    _check_aspect((pixels.shape[1], pixels.shape[0]), size, label)
    low, high = float(pixels.min()), float(pixels.max())
    if low < -OVERSHOOT:
        raise InputError(f"{label} has values from {low:g} to {high:g}; threshold it, as in `mask > 0`")

    # Masks turn up as 0/1 and 0/255 in every dtype, so the values set the scale.
    scale = 1 if high <= 1 + OVERSHOOT else 255 if high < 256 * (1 + OVERSHOOT) else max(high, white(pixels.dtype))
    colour, alpha = split_alpha(pixels)
    if alpha is not None and float(alpha.max()) - float(alpha.min()) > NOISE * scale:
        hole = _from_alpha(colour, alpha, scale, label)
    elif alpha is not None and not alpha.any() and (colour == colour[0, 0]).all():  # a layer with nothing on it
        hole = np.zeros(alpha.shape, bool)
    else:
        hole = _from_brightness(colour, scale, label)

    if hole.shape[::-1] == tuple(size):
        return hole
    return cv2.resize(hole.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0  # any overlap: strokes survive


def grow_mask(hole: np.ndarray, pixels: int) -> np.ndarray:
    """`hole` and everything within a distance of `pixels` from it."""
    if not isinstance(pixels, Integral) or pixels < 0:
        raise InputError(f"a mask cannot grow by {pixels!r} pixels; pass a whole number, 0 or more")
    if pixels == 0 or not hole.any():
        return hole
    grown, box = np.zeros(hole.shape, bool), bounds(hole, int(pixels))
    grown[box] = cv2.distanceTransform((hole[box] == 0).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= pixels
    return grown


def _check_aspect(mask: tuple[int, int], photo: tuple[int, int], label: str) -> None:
    def fits(width: int, height: int) -> bool:  # up to the rounding of one side of the smaller picture
        return abs(width * photo[1] - height * photo[0]) < max(width, height, *photo)

    if not fits(*mask):
        fix = "turn it to match the photo as a viewer shows it" if fits(*mask[::-1]) else "draw it on the whole photo"
        raise InputError(
            f"{label} is {mask[0]}x{mask[1]} but the photo is {photo[0]}x{photo[1]}, another aspect ratio; {fix}"
        )


def _brightness(colour: np.ndarray) -> np.ndarray:
    """The brightest channel, so that a red or blue brush counts like a white one."""
    return reduce(np.maximum, np.moveaxis(colour, -1, 0))


def _from_brightness(colour: np.ndarray, scale: float, label: str) -> np.ndarray:
    level = _brightness(colour)
    low, high = float(level.min()), float(level.max())
    if high == 0:
        return np.zeros(level.shape, bool)
    if low >= scale / 2:  # nothing is dark
        if (colour < scale / 2).any() and not _is_flat(colour.reshape(level.size, -1), scale):
            raise InputError(f"{label} has coloured marks on a light background, so either could be meant; {FIX}")
        if low >= (1 - NOISE) * scale or not np.ptp(level):
            return np.ones(level.shape, bool)
    is_probability = scale == 1 and high <= NOISE and not np.isclose(high, 1 / 255, rtol=0.01)  # 0/1 read as 8 bits
    if not is_probability and (soft := _from_blurred(colour, level, scale)) is not None:
        return soft
    if low == 0 and not is_probability and np.count_nonzero(level) == np.count_nonzero(level == level.max()):
        return level > 0
    if high - low <= NOISE * scale:
        raise InputError(f"{label} is too faint to show a region (values from {low:g} to {high:g}); {FIX}")

    marked = level > low + NOISE * (high - low)
    if low >= scale / 2 or (marked & (level < high - NOISE * (high - low))).mean() > 0.5:
        raise InputError(f"{label} is mostly mid-tones, like a photo rather than a mask; {FIX}")
    hole = level >= (low + high) / 2
    _, marks, stats, _ = cv2.connectedComponentsWithStats(marked.astype(np.uint8))
    stats[marks[hole].astype(int)] = 0
    if (stats[1:, cv2.CC_STAT_AREA] >= SPECK).any():
        raise InputError(f"{label} has both bright and faint marks, and the faint ones may or may not be meant; {FIX}")
    return hole


def _from_blurred(colour: np.ndarray, level: np.ndarray, scale: float) -> np.ndarray | None:
    """Each mark down to half of its own height, or None unless the mask is blurred all over, as no photo is.

    A wide blur leaves a small mark far from white, and fainter than a large one.
    """
    low, high = float(level.min()), float(level.max())
    if low > 0.4 * high or high - low < _BLURRED * scale or min(level.shape) < 16:
        return None
    values = level.astype(np.float32)
    if cv2.norm(values, cv2.blur(values, (3, 3), borderType=cv2.BORDER_REPLICATE), cv2.NORM_INF) > _BLURRED * scale:
        return None
    if np.ptp(colour[::4, ::4], axis=2).max() > _BLURRED * scale:
        return None
    from skimage.measure import label
    from skimage.morphology import h_maxima
    from skimage.segmentation import watershed

    small = resize(values, reduced(values.shape, max(1, max(values.shape) / 256)))
    marks = watershed(-small, label(h_maxima(small, min(_BLURRED * scale, np.ptp(small) / 2))))
    halves = ((ndimage.maximum(small, marks, np.arange(marks.max() + 1)) + low) / 2).astype(np.float32)
    return values >= cv2.resize(halves[marks], values.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _is_flat(samples: np.ndarray, scale: float) -> bool:
    """Whether (N, C) samples are all one colour."""
    return all(float(channel.max()) - float(channel.min()) <= NOISE * scale for channel in samples.T)


def _from_alpha(colour: np.ndarray, alpha: np.ndarray, scale: float, label: str) -> np.ndarray:
    """Editors save strokes on a clear layer, or a canvas with the region erased. What is visible tells which."""
    opaque = alpha >= (float(alpha.min()) + float(alpha.max())) / 2
    share, paint = opaque.mean(), colour[opaque]  # (N, C)
    level = _brightness(paint)
    dark, bright = level <= NOISE * scale, level >= (1 - NOISE) * scale
    is_black = dark.all()
    is_paint = bright.all() or _is_flat(paint, scale)
    is_photo = not is_paint and (dark | bright).mean() < 0.98
    if is_paint and share <= (0.25 if is_black else 0.5):
        return _from_brightness(alpha[..., None], scale, label)
    if is_black and share >= 0.5:
        return ~opaque
    if is_photo and share >= 0.5:  # even a half-erased pixel needs filling
        return alpha < 0.99 * float(alpha.max())
    raise InputError(f"{label} is {1 - share:.0%} transparent, and either that part or the rest could be meant; {FIX}")
