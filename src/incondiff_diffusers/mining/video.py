"""Videos, as WalkingTour has them: a frame is kept whenever the view has moved on."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..base import InputError, require
from ..base.fields import length, pixel_grid, reduced
from ..sources.collection import LONGEST_SIDE
from .selection import progress

_THUMBNAIL_SIDE = 160  # The longest side at which motion is measured. More is finer, and takes longer.
_STEP = 0.04
"""How far the picture moves between kept frames, as a share of its longer side. Less keeps more frames."""


def extract_frames(video: Path, folder: Path, skipped: list[str]) -> list[Path]:
    """The kept frames as JPEG files named by frame number. `folder` appears whole or not at all, and is reused."""
    if not os.access(video, os.R_OK):
        skipped.append(f"{video} cannot be opened")
        return []
    if not folder.is_dir():
        require("av", "data", str(video))
        from ..base.containers import open_video

        problems: list[str] = []
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as temporary:
            (staged := Path(temporary, "frames")).mkdir()
            try:
                with open_video(video, "it") as track:
                    for number, frame in _moved_on(_decode(track, video, problems)):
                        height, width = _fit(frame, LONGEST_SIDE, float(track.sample_aspect_ratio or 1))
                        rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
                        upright = np.rot90(rgb, round(frame.rotation / 90))
                        Image.fromarray(upright).save(staged / f"{number:07}.jpg", quality=95)
            except InputError as error:
                problems.append(str(error).partition(";")[0])
            if problems or not any(staged.iterdir()):
                (staged / "problem.txt").write_text((problems or ["no pictures in it"])[0], "utf-8")
            staged.rename(folder)
    frames = sorted(folder.glob("*.jpg"))
    if (problem := folder / "problem.txt").exists():
        skipped.append(f"{'part of ' * bool(frames)}{video} cannot be read as a video ({problem.read_text('utf-8')})")
    return frames


def _decode(track: Any, video: Path, problems: list[str]) -> Iterator[Any]:
    """The frames that are whole."""
    from av import FFmpegError

    from ..base.containers import read_packets

    try:
        for packet in progress(read_packets(track, video), f"Decoding {video.name}", track.frames or None):
            try:
                yield from packet.decode()
            except FFmpegError as error:
                problems.append(str(error.strerror))
    except FFmpegError as error:
        problems.append(str(error.strerror))


def _moved_on(frames: Iterator[Any]) -> Iterator[tuple[int, Any]]:
    kept = None
    for number, frame in enumerate(frames):
        height, width = _fit(frame, _THUMBNAIL_SIDE)
        small = np.ascontiguousarray(frame.to_ndarray(width=width, height=height, format="gray", interpolation="AREA"))
        if kept is None or kept.shape != small.shape or _motion(kept, small) > _STEP * max(small.shape):
            kept = small
            yield number, frame


def _motion(a: np.ndarray, b: np.ndarray) -> float:
    """How far the faster parts of the picture moved, in pixels. Walking forward leaves its middle still."""
    if cv2.absdiff(a, b).mean() > 40:  # A cut, or the end of a blank stretch.
        return np.inf
    points = pixel_grid(a.shape)[8::16, 8::16].reshape(-1, 2)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(a, b, points, points.copy(), winSize=(15, 15), maxLevel=2)
    return float(np.percentile(length(moved - points)[found.ravel() > 0], 70)) if found.any() else 0.0


def _fit(frame: Any, side: int, pixel_aspect: float = 1.0) -> tuple[int, int]:
    shape = frame.height, round(frame.width * pixel_aspect)
    return reduced(shape, max(1, max(shape) / side))
