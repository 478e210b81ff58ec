"""Posed RGB-D frames, as CroCo and DUSt3R save Habitat's renderings: overlap by reprojecting depth."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base import InputError
from ..base.errors import MissingExtraError, require
from ..base.fields import homogeneous, pixel_grid
from ..sources.collection import read_small
from ..sources.layouts import CAMERA_FILE, DataSource
from .selection import Candidate, angle_between, progress, sharing, union_overlap

_DEPTH_SIDE = 64  # The pixels a side at which depth is compared. More measures overlap finer, and takes longer.
_DEPTH_TOLERANCE = 0.1  # The share by which two depths of one point may differ. More counts hidden points as seen.


@dataclass(frozen=True)
class DepthFrame:
    path: str
    depth: np.ndarray
    """Reduced to about `_DEPTH_SIDE` pixels a side; 0 where nothing was hit."""
    projection: np.ndarray
    """(3, 3), from a world direction to a pixel of `depth`."""
    centre: np.ndarray
    points: np.ndarray
    """(N, 3) in the world, evenly spread over the picture."""

    def sees(self, points: np.ndarray) -> np.ndarray:
        x, y, z = self.projection @ (points - self.centre).T
        x, y = (np.round(axis / np.maximum(z, 1e-6)) for axis in (x, y))
        seen = (z > 0) & (x >= 0) & (x < self.depth.shape[1]) & (y >= 0) & (y < self.depth.shape[0])
        seen[seen] = np.abs(self.depth[y[seen].astype(int), x[seen].astype(int)] / z[seen] - 1) < _DEPTH_TOLERANCE
        return seen


def candidates(source: DataSource, skipped: list[str]) -> Iterator[Candidate]:
    frames = []
    for path in progress(source.files, f"Reading {source.scene}"):
        try:
            frames.append(_read_frame(path))
        except MissingExtraError:
            raise
        except InputError as error:
            skipped.append(str(error))
    if not frames:
        return
    cell = np.median([np.median(frame.depth[frame.depth > 0]) for frame in frames]) / 4
    cells = [np.floor(frame.points / cell).astype(np.int64) @ [1, 1 << 21, 1 << 42] for frame in frames]
    for a, others in zip(frames, progress(sharing(cells), f"Comparing {source.scene}"), strict=True):
        for b in (frames[other] for other in others):
            shared = a.points[b.sees(a.points)]
            if overlap := union_overlap(len(shared) / len(a.points), a.sees(b.points).mean()):
                angle = angle_between(shared - a.centre, shared - b.centre)
                yield Candidate(source.scene, a.path, b.path, overlap, angle)


def _read_frame(path: Path) -> DepthFrame:
    try:
        camera = json.loads(path.read_bytes())
        intrinsics = np.array(camera["camera_intrinsics"], float).reshape(3, 3)
        rotation = np.array(camera["R_cam2world"], float).reshape(3, 3)
        centre = np.array(camera["t_cam2world"], float).reshape(3)
        projection = intrinsics @ rotation.T
        inverse = np.linalg.inv(np.asarray_chkfinite(projection + 0 * centre))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} must hold camera_intrinsics, R_cam2world and t_cam2world ({error!r})") from error
    photo = _beside(path, ".jpeg", ".jpg", ".png")
    read_small(photo)
    depth = _read_depth(_beside(path, "_depth.exr", "_depth.npy"))
    stride = max(1, max(depth.shape) // _DEPTH_SIDE)
    pixels, depth = pixel_grid(depth.shape)[::stride, ::stride], depth[::stride, ::stride]
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, 0).astype(np.float32)
    some, hit = np.s_[1::3, 1::3], depth[1::3, 1::3] > 0
    if not hit.any():
        raise InputError(f"{photo} has no valid depth")
    points = homogeneous(pixels[some][hit]) * depth[some][hit][:, None] @ inverse.T + centre
    return DepthFrame(str(photo), depth, np.diag([1 / stride, 1 / stride, 1]) @ projection, centre, points)


def _beside(camera: Path, *endings: str) -> Path:
    paths = [camera.with_name(camera.name.removesuffix(CAMERA_FILE) + ending) for ending in endings]
    if found := next(filter(Path.is_file, paths), None):
        return found
    raise InputError(f"{camera} has no {' or '.join(path.name for path in paths)} beside it")


def _read_depth(path: Path) -> np.ndarray:
    # OpenCV's wheels no longer read EXR, and FFmpeg does.
    av: Any = None
    if path.suffix == ".exr":
        require("av", "data", str(path))
        import av
    failures = OSError, ValueError, EOFError, StopIteration, av.FFmpegError if av else OSError
    try:
        if av:
            with av.open(f"file:{path.absolute()}", format="exr_pipe") as file:
                frame = next(file.decode(video=0))
            kind, plane = np.dtype("f2" if "f16" in frame.format.name else "f4"), frame.planes[0]
            depth = np.frombuffer(plane, kind).reshape(frame.height, -1)[:, : frame.width]
        else:
            depth = np.load(path).squeeze()
    except failures as error:
        raise InputError(f"{path} is damaged ({error})") from error
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise InputError(f"{path} is {depth.dtype} of shape {depth.shape}; expected (H, W) floats in the poses' unit")
    return depth
