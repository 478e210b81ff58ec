"""Deferred rasteriser: find the nearest face at each sample, then texture all samples at once.

Samples lie at the pixel centres (odd rows of the buffer) and the pixel corners (even rows).
The corners are shaded only where faces meet, to smooth the edge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .cameras import Camera
from .lighting import Lighting
from .materials import LEVELS, TILE
from .shapes import Face

SKY_DEPTH = 1e4

NEAR = 0.05
CHUNK = 16384  # samples textured at a time, few enough to stay in cache


@dataclass(frozen=True)
class RenderedView:
    """One picture of a scene with its geometry, in metres."""

    image: np.ndarray  # (H, W, 3) uint8 RGB
    depth: np.ndarray  # (H, W) float32 z-depth, SKY_DEPTH for the sky
    intrinsics: np.ndarray  # 3x3, pixel centres at integer coordinates
    pose: np.ndarray  # 4x4 world-to-camera, OpenCV axes
    transient: np.ndarray  # (H, W) bool, things that stand only in this view


def _project(faces: Sequence[Face], camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices of the faces that may show, their unit normals, and their maps from pixels to (s, t, 1) / depth."""
    frames = np.array([(face.u, face.v, face.corner - camera.eye) for face in faces])
    normals = np.cross(frames[:, 1], frames[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    facing = -(normals * frames[:, 2]).sum(1)
    keep = np.where([face.cutout is None for face in faces], facing, abs(facing)) > 1e-4
    forward = camera.intrinsics @ camera.rotation @ frames.transpose(0, 2, 1)
    x, y, z = (forward @ np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])).transpose(1, 0, 2)
    for inside in (x + z, y + z, camera.size[1] * z - x, camera.size[0] * z - y, z - NEAR):
        keep &= (inside > 0).any(1)
    return np.flatnonzero(keep), (normals * np.sign(facing)[:, None])[keep], np.linalg.inv(forward[keep])


def _nearest_faces(faces: Sequence[Face], maps: np.ndarray, height: int, width: int) -> np.ndarray:
    """The (2H + 1, W + 1) buffer of face indices, with `len(faces)` for the sky."""
    rows, x = np.arange(2 * height + 1), np.arange(width + 1, dtype=np.float32)
    row_starts = np.stack([(rows % 2 - 1) / 2, (rows - 1) / 2, np.ones(len(rows))])
    closeness = np.zeros((len(rows), width + 1), np.float32)
    nearest = np.full(closeness.shape, len(faces), np.int16)
    # Four edges and the near plane are half-planes in the image, which cut each row down to one span.
    s, t, w = maps.transpose(1, 0, 2)
    first, last = np.zeros((len(faces), len(rows))), np.full((len(faces), len(rows)), float(width))
    for edge in (s + 1e-6 * w, t + 1e-6 * w, 1.000001 * w - s, 1.000001 * w - t, np.array([0, 0, 1 / NEAR]) - w):
        slope = np.where(abs(edge[:, :1]) < 1e-12, 1e-12, edge[:, :1])
        crossing = (-edge / slope) @ row_starts
        np.maximum(first, crossing, out=first, where=slope > 0)
        np.minimum(last, crossing, out=last, where=slope < 0)
    starts, stops = (np.clip(end, 0, width + 1).astype(np.int16) for end in (np.ceil(first), np.floor(last) + 1))
    columns, gradients = x.astype(np.int16), maps[:, :, 0].tolist()
    for index, face in enumerate(faces):
        filled = np.flatnonzero(starts[index] < stops[index])
        if not len(filled):
            continue
        ys = slice(filled[0], filled[-1] + 1)
        xs = slice(starts[index, filled].min(), stops[index, filled].max())
        at_start = (maps[index] @ row_starts[:, ys]).astype(np.float32)[..., None]
        w = gradients[index][2] * x[xs] + at_start[2]
        hit = (
            (w > closeness[ys, xs]) & (columns[xs] >= starts[index, ys, None]) & (columns[xs] < stops[index, ys, None])
        )
        if face.cutout is not None:
            scale = (len(face.cutout) - 1) / np.maximum(w, 1e-6)
            s, t = ((gradients[index][i] * x[xs] + at_start[i]) * scale for i in range(2))
            hit &= cv2.remap(face.cutout, s, t, cv2.INTER_LINEAR) > 0
        np.copyto(closeness[ys, xs], w, where=hit)
        np.copyto(nearest[ys, xs], index, where=hit)
    return nearest


def _face_table(faces: Sequence[Face], maps: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """A column per face and one for the sky: the map from pixels to tiles (9), the atlas row (1), the gain (3)."""
    to_tiles = np.tile(np.eye(3), (len(faces), 1, 1))
    for matrix, face in zip(to_tiles, faces, strict=True):
        matrix[0, 0], matrix[1, 1] = (edge.dot(edge) ** 0.5 / face.paint.span for edge in (face.u, face.v))
        matrix[:2, 2] = face.paint.offset
    pages = [2 * TILE * face.paint.material for face in faces]
    tints = np.array([face.paint.tint for face in faces]).reshape(-1, 3)
    table = np.c_[(to_tiles @ maps).reshape(-1, 9), pages, gains * tints]
    return np.ascontiguousarray(np.r_[table, [np.eye(13)[8] / SKY_DEPTH]].T, np.float32)


def _texture(atlas: np.ndarray, table: np.ndarray, ids: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The (4, N) red, green, blue and depth of the faces `ids` at the image positions `x`, `y`."""
    result = np.empty((4, len(ids)), np.float32)
    for start in range(0, len(ids), CHUNK):
        part = slice(start, start + CHUNK)
        runs = np.flatnonzero(np.diff(ids[part], prepend=-1, append=-1))
        m = np.repeat(table[:, ids[part][runs[:-1]]], np.diff(runs), axis=1)
        depth = result[3, part] = 1 / (m[6] * x[part] + m[7] * y[part] + m[8])
        texels = []
        for a, b, c in (m[:3], m[3:6]):
            tiles = (a * x[part] + b * y[part] + c) * depth
            footprint = np.sqrt((a - tiles * m[6]) ** 2 + (b - tiles * m[7]) ** 2) * depth
            # Rounding down to a power of two picks the level with 0.75 to 1.5 texels a pixel.
            side = (1.5 / (footprint + 1e-9)).clip(TILE >> LEVELS - 1, TILE)
            side = (side.view(np.int32) & 0x7F800000).view(np.float32)
            mirrored = abs(tiles - 2 * np.rint(0.5 * tiles))
            texels.append((np.minimum(np.maximum(mirrored * side - 0.5, 0), side - 1) + 2 * (TILE - side))[None])
        result[:3, part] = cv2.remap(atlas, texels[0], texels[1] + m[9], cv2.INTER_LINEAR)[0].T * m[10:]
    return result


def render_view(
    fixed: Sequence[Face], transient: Sequence[Face], atlas: np.ndarray, camera: Camera, lighting: Lighting
) -> RenderedView:
    height, width = camera.size
    everything = [*fixed, *transient]
    shown, normals, maps = _project(everything, camera)
    faces = [everything[i] for i in shown]
    nearest = _nearest_faces(faces, maps, height, width)
    table = _face_table(faces, maps, lighting.shade(normals))
    centres = nearest[1::2, :-1].ravel()
    y, x = np.indices(camera.size, np.float32).reshape(2, -1)
    shaded = _texture(atlas, table, centres, x, y)
    depth = shaded[3].reshape(camera.size).copy()
    sky_share = (centres == len(faces)).astype(np.float32)
    is_transient = np.append(shown >= len(fixed), False)
    mask = is_transient.take(centres)

    offsets = ((0, 0), (0, 1), (1, 0), (1, 1))
    corners = np.stack([nearest[::2][i : i + height, j : j + width] for i, j in offsets]).reshape(4, -1)
    edge = np.flatnonzero((corners != centres).any(0))
    ids, shifts = corners[:, edge], np.array(offsets, np.float32) - 0.5
    extra = _texture(atlas, table, ids.ravel(), (x[edge] + shifts[:, 1:]).ravel(), (y[edge] + shifts[:, :1]).ravel())
    shaded[:3, edge] = (shaded[:3, edge] + extra[:3].reshape(3, 4, -1).mean(1)) / 2
    sky_share[edge] = (sky_share[edge] + (ids == len(faces)).mean(0)) / 2
    mask[edge] |= is_transient[ids].any(0)

    light = lighting.shadows(camera, depth)
    image = cv2.merge([cv2.convertScaleAbs(plane.reshape(camera.size) * light) for plane in shaded[:3]])
    if sky_share.any():
        share = cv2.merge([cv2.convertScaleAbs(sky_share.reshape(camera.size), alpha=255)] * 3)
        image = cv2.add(image, cv2.multiply(lighting.sky(camera), share, scale=1 / 255))
    pose = np.eye(4)
    pose[:3] = np.c_[camera.rotation, -camera.rotation @ camera.eye]
    return RenderedView(image, depth, camera.intrinsics, pose, mask.reshape(camera.size))
