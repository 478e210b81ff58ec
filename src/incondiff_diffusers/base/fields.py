"""Small operations on per-pixel fields. Points are (x, y), with pixel centres at integers."""

import cv2
import numpy as np

Box = tuple[slice, slice]
"""The rows and the columns of a rectangle of pixels."""


def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """The position (H, W, 2) of every pixel."""
    grid = np.empty((shape[0], shape[1], 2), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(shape[1]), np.arange(shape[0])[:, None]
    return grid


def sample(values: np.ndarray, points: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Read `values` at `points` (H, W, 2), repeating the border."""
    return cv2.remap(values, points, None, interpolation, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def lookup(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each of `points` (H, W, 2) falls on a true pixel of `mask`."""
    return cv2.remap(mask.view(np.uint8), points, None, cv2.INTER_NEAREST) > 0  # type: ignore[call-overload]


def nearest_pixels(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns that index a picture of this `shape` at `points` (N, 2)."""
    x, y = np.round(points).astype(int).T
    return y.clip(0, shape[0] - 1), x.clip(0, shape[1] - 1)


def project(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    if points.size == 0:
        return points
    return cv2.perspectiveTransform(points.reshape(-1, 1, 2), homography).reshape(points.shape)


def plane_of(positions: np.ndarray) -> np.ndarray | None:
    """The homography that most of a warp (H, W, 2) follows, unless the warp collapses."""
    start, end = (points[::8, ::8].reshape(-1, 2) for points in (pixel_grid(positions.shape), positions))
    plane = cv2.findHomography(start, end, cv2.LMEDS)[0] if len(start) >= 4 else None
    return None if plane is None or np.linalg.cond(plane) > 1e12 else plane


def rescale(points: np.ndarray, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """The positions of `points` once their picture is resized."""
    if points.size == 0:
        return points
    x, y = new_shape[1] / shape[1], new_shape[0] / shape[0]
    affine = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])
    return cv2.transform(points.reshape(-1, 1, 2), affine).reshape(points.shape)


def homogeneous(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def channel_mean(values: np.ndarray) -> np.ndarray:
    return cv2.transform(values, np.full((1, 3), 1 / 3, np.float32))


def grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    return ~dilate(~mask, radius)


def closed(mask: np.ndarray, radius: int) -> np.ndarray:
    """Without gaps of up to twice the `radius`."""
    return erode(dilate(mask, radius), radius)


def opened(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A mask, or a float32 field, without all that is too small to hold a box of this size."""
    box, plain = np.ones((rows, columns), np.uint8), values.view(np.uint8) if values.dtype == bool else values
    # OpenCV's own opening shifts the result where a side is even.
    cores = cv2.erode(plain, box, anchor=(0, 0), borderValue=(0,))
    return cv2.dilate(cores, box, anchor=(columns - 1, rows - 1)).view(values.dtype)


def resize(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize to (H, W): by area when shrinking, linearly when enlarging."""
    shrinking = shape[0] * shape[1] < values.shape[0] * values.shape[1]
    return cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def resize_window(values: np.ndarray, shape: tuple[int, ...], window: Box) -> np.ndarray:
    """The `window` of `values` enlarged to `shape`, without making the rest."""
    (top, bottom, _), (left, right, _) = (part.indices(side) for part, side in zip(window, shape, strict=False))
    x, y = values.shape[1] / shape[1], values.shape[0] / shape[0]
    back = np.array([[x, 0, (left + 0.5) * x - 0.5], [0, y, (top + 0.5) * y - 0.5]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, back, (right - left, bottom - top), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def touched(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reduce `mask` to (H, W): a pixel is true if `resize` would read any true pixel for it."""
    for count in shape[:2]:
        edges = np.arange(count + 1) * len(mask)
        first, last = edges[:-1] // count, (edges[1:] - 1) // count
        rows = mask[first]
        for offset in range(1, (last - first).max() + 1):
            rows |= mask[np.minimum(first + offset, last)]
        mask = np.ascontiguousarray(rows.T)
    return mask


def weighted(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`values` (H, W) or (H, W, C) times `weight` (H, W); many times faster than broadcasting over few channels."""
    weight = weight.astype(np.float32, copy=False)
    return values * (weight if values.ndim == 2 else cv2.merge([weight] * values.shape[2]))


def reduced(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    return int(np.ceil(shape[0] / factor)), int(np.ceil(shape[1] / factor))


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur; a wide one is done at a smaller size."""
    if sigma < 4:
        return cv2.GaussianBlur(values, (0, 0), sigma)
    return resize(cv2.GaussianBlur(resize(values, reduced(values.shape, sigma / 2)), (0, 0), 2), values.shape)


def local_mean(values: np.ndarray, weight: np.ndarray, sigma: float, damping: float = 1e-6) -> np.ndarray:
    """A blur that counts each pixel by its weight, and falls to 0 where the weights fall below `damping`."""
    return weighted(blur(weighted(values, weight), sigma), 1 / (blur(weight.astype(np.float32), sigma) + damping))


def bin_points(points: np.ndarray, values: np.ndarray, weight: np.ndarray, cells: tuple[int, int]) -> np.ndarray:
    """The weighted mean of the `values` in each cell of a grid, and their total weight: (2, H, W)."""
    x, y = np.round(points).astype(int).T
    inside = (x >= 0) & (y >= 0) & (x < cells[1]) & (y < cells[0])
    index = (y * cells[1] + x)[inside]
    total, count = (np.bincount(index, v[inside], cells[0] * cells[1]) for v in (values * weight, weight))
    return np.stack([total / np.maximum(count, 1e-9), count]).reshape(2, *cells).astype(np.float32)


def interpolate(points: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A smooth field (H, W) through scattered values."""
    cells = reduced(shape, 8)
    mean, count = bin_points(rescale(points, shape, cells), values, np.ones(len(values)), cells)
    return resize(blur(spread(mean, count > 0), 1), shape)


def spread(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Keep float32 `values` where `weight` is 1 and continue them like a membrane to where it is 0."""
    weight = weight.astype(np.float32)
    kept = weighted(values, weight)
    if max(weight.shape) <= 2:
        return np.zeros_like(values) + kept.sum((0, 1)) / max(float(weight.sum()), 1e-9)
    half = reduced(weight.shape, 2)
    share = resize(weight, half)
    coarse = spread(weighted(resize(kept, half), 1 / np.maximum(share, 1e-9)), np.minimum(2 * share, 1))
    free = weighted(np.ones_like(values), 1 - weight)
    result = kept + free * resize(coarse, weight.shape)
    for _ in range(2 if weight.size > 20_000 else 6):
        result = kept + free * cv2.blur(result, (3, 3))
    return result


def sharpness(grey: np.ndarray) -> float:
    """A picture's fine detail over its coarser detail. Blur lowers it, and contrast does not change it."""
    levels = grey.astype(np.float32)
    soft = blur(levels, 1)
    return float(cv2.norm(levels, soft, cv2.NORM_L1) / (cv2.norm(soft, blur(soft, 2), cv2.NORM_L1) + 1e-6))


def correlation(a: np.ndarray, b: np.ndarray, valid: np.ndarray, window: int) -> np.ndarray:
    """Local correlation of two grey pictures over `valid`: 1 for the same texture, 0 for none or another."""
    weight, a, b = valid.astype(np.float32), a.astype(np.float32) - 128, b.astype(np.float32) - 128
    scale = 1 / (cv2.blur(weight, (window, window)) + 1e-6)
    wa, wb = a * weight, b * weight
    ma, mb, aa, bb, ab = (cv2.blur(x, (window, window)) * scale for x in (wa, wb, wa * a, wb * b, wa * b))
    return (ab - ma * mb) / np.sqrt((np.abs(aa - ma * ma) + 2) * (np.abs(bb - mb * mb) + 2)) * weight


def contrast(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Local contrast alone, so that another exposure matters little. Mid-grey where nothing is known."""
    values, weight = grey.astype(np.float32), known.astype(np.float32)
    scale = 1 / (blur(weight, 4) + 1e-6)
    detail = (values - blur(values * weight, 4) * scale) * weight
    return (128 + 48 * detail / np.sqrt(blur(detail * detail, 4) * scale + 25)).clip(0, 255).astype(np.uint8)
