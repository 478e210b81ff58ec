"""A video file as upright YUV planes. Filling the planes themselves leaves range, matrix and depth as they were."""

import math
import os
import struct
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from numbers import Real
from typing import Any, Self, TypeVar

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from tqdm import tqdm

from ..base.containers import open_video, read_packets
from ..base.errors import InputError, check_size, describe
from ..base.fields import reduced, resize
from ..base.files import local
from ..images import Photo
from ..images.light import PER_NIT, Light
from ..images.spaces import HDR, WIDE_GAMUTS, colour_from_codes
from ..images.tone import Tone, samples_of
from .stereo import packing_of

_Item = TypeVar("_Item")
Planes = list[np.ndarray]
"""Y, U and V, upright, each at its own size; uint8, or uint16 holding 10, 12 or 16 bits."""

_MOTION_PIXELS = 400_000
"""The largest area of the working size, at which masks and motion are found. More is finer, and takes longer."""

_MATRICES = Colorspace.ITU709, Colorspace.FCC, Colorspace.SMPTE240M, Colorspace.BT2020
"""The colour matrices whose number in a file's tag is swscale's too. It reads every other tag, and none, as BT.601."""
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_DEEP_RGB, _DEEP_WHITE = "gbrp16le", 255 * 256
"""swscale garbles packed 16-bit RGB under `_EXACT`, so planes are used. Its white falls short of 65535."""
_ROUNDING = 1e-3
"""A time that was rounded to milliseconds still names its frame."""
SAMPLE_STEP = 31
"""A frame gives one in this many of its samples to the tone of its clip, so that those of a long one stay few."""


@dataclass
class YuvFrame:
    planes: Planes
    pts: int
    duration: int


def progress_bar(frames: Iterable[_Item], label: str, shown: bool, total: int | None = None) -> Iterator[_Item]:
    """Iterate over `frames` with a progress bar, which is drawn only seldom when it goes into a log."""
    seconds = 0.3 if sys.stderr.isatty() else 10
    return iter(tqdm(frames, label, total, unit="frame", delay=seconds, mininterval=seconds, disable=not shown))


def _light_in(side_data: dict[str, bytes]) -> Light:
    """HDR10's mastering display and light levels, from FFmpeg's structures."""
    light = Light()
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        *ratios, has_primaries, has_luminance = struct.unpack_from("22i", data)
        if has_primaries and has_luminance:
            units = [50_000] * 8 + [PER_NIT] * 2
            *places, least, most = (round(n * a / b) for n, a, b in zip(units, ratios[::2], ratios[1::2], strict=True))
            light["mDCV"] = *places, most, least
    if data := side_data.get("CONTENT_LIGHT_LEVEL"):
        light["cLLI"] = tuple(PER_NIT * nits for nits in struct.unpack_from("2I", data))
    return light


class Clip:
    """The main picture track of a local file. It is decoded once here, so that damage shows before any work.

    If the file only holds the clip, as a motion photo does, `data` is that part of it.

    Attributes:
        seconds: When each frame is first shown, counted from the first.
        stretch: The frames that are to be filled and written.
    """

    def __init__(
        self, path: str | os.PathLike, name: str = "clip", progress: bool = False, data: bytes | None = None
    ) -> None:
        self._source = data or local(path).absolute()
        self.label, self.path, self.progress = describe(path, name), local(path).absolute(), progress
        self._to_planes, self._to_rgb, self._from_rgb, self._to_video = (VideoReformatter() for _ in range(4))
        if not self.path.exists():
            fix = "download it first" if ":/" in str(path)[2:] else "check the path"
            raise InputError(f"{self.label} does not exist as a file; {fix}")
        self._survey()
        self.stretch = range(self.count)

    @contextmanager
    def container(self) -> Iterator[Any]:
        """The open file, for its other tracks and its tags, or None if the clip is no video file."""
        with open_video(self._source, self.label) as stream:
            yield stream.container

    @property
    def video_bits(self) -> int:
        return av.VideoFormat(self.video_format).components[0].bits

    @property
    def picture_info(self) -> dict[str, Any]:
        """The `Photo.info` that tells how to develop a `picture`."""
        return {"cicp": (self.colour["color_primaries"], self.colour["color_trc"])}

    def stems(self) -> list[str]:
        """A file name for each frame of the `stretch`, without its ending."""
        return [f"{number:0{max(5, len(str(self.count)))}}" for number in self.stretch]

    def mask_names(self) -> list[str]:
        return [f"{stem}.png" for stem in self.stems()]

    def frame_names(self) -> list[str]:
        return self.mask_names()

    def photo(self, number: int, planes: Planes) -> Photo:
        """A filled frame as a picture, with its depth and its colours."""
        codes = self.colour["color_primaries"], self.colour["color_trc"]
        is_wide = codes[0] in WIDE_GAMUTS or codes[1] in HDR
        info = colour_from_codes(codes, False, self.label) if is_wide else {}
        return Photo(self.picture(planes), info=info | ({"light": self.light} if self.light else {}))

    def _survey(self) -> None:
        with open_video(self._source, self.label) as stream:
            self.track = stream.index
            self.time_base = Fraction(stream.time_base)
            rates = [rate for rate in (stream.average_rate, stream.guessed_rate) if rate and rate <= 1000]
            self.rate = Fraction(rates[0] if rates else 25)
            self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
            self.count = 0
            samples = []
            self._stamps = array("q")
            for frame in progress_bar(self._decode(stream), "Reading", self.progress, stream.frames or None):
                self._stamps.append(self._stamp(frame))
                self._check(frame)
                if not self.count:
                    self._describe(frame)
                if self.bits > 8 and self.count % math.ceil(self.rate) == 0:
                    picture = self.picture(self._planes(frame, self._to_planes))
                    samples.append(samples_of(picture)[::SAMPLE_STEP].copy())
                self.count += 1
        if not self.count:
            raise InputError(f"{self.label} has no frames that can be decoded; copy or export it again")
        self.tone = Tone.of(np.concatenate(samples), self.picture_info) if samples else None
        self.seconds = (np.array(self._stamps) - self._stamps[0]) * float(self.time_base)

    @property
    def _step(self) -> int:
        return max(1, round(1 / self.rate / self.time_base))

    def _stamp(self, frame: Any) -> int:
        """The timestamp of the next frame, made to rise."""
        stamp = frame.best_effort_timestamp
        if not self._stamps:
            return stamp or 0
        return self._stamps[-1] + self._step if stamp is None or stamp <= self._stamps[-1] else stamp

    @property
    def duration(self) -> float:
        return round(float(self.seconds[-1] + 1 / self.rate), 6)

    def number_at(self, seconds: float) -> int:
        """The frame that is shown at this time."""
        return int(self.seconds.searchsorted(seconds + _ROUNDING)) - 1

    def frame(self, number: int) -> Planes:
        """One frame. It is decoded from the key frame before it, if the file's index leads there."""
        stamp = self._stamps[number]
        with open_video(self._source, self.label) as stream, suppress(av.FFmpegError, InputError):
            stream.container.seek(stamp, stream=stream)
            for frame in self._decode(stream):
                if frame.best_effort_timestamp == stamp:
                    return self._planes(frame, self._to_planes)
                if (frame.best_effort_timestamp or 0) > stamp:
                    break
        return next(self.frames("Reading", range(number, number + 1))).planes

    def cut(self, start: float | None, end: float | None) -> Self:
        """The clip with a `stretch` from the frame that is shown at `start` to the last that appears before `end`."""
        for name, seconds in {"start": start, "end": end}.items():
            if seconds is not None and not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
                raise InputError(f"The {name} must be a time in seconds, 0 or more; got {seconds!r}.")
        if start and start >= self.duration:
            raise InputError(f"The start is at {start:g} seconds, but {self.label} ends at {self.duration:g}.")
        if end is not None and end <= (start or 0):
            raise InputError(f"The end, at {end:g} seconds, must come after the start, at {start or 0:g}.")
        first = self.number_at(start or 0)
        stop = self.count if end is None else int(self.seconds.searchsorted(end - _ROUNDING))
        part = copy(self)
        part.stretch = range(first, max(stop, first + 1))
        return part

    def frames(self, label: str, numbers: range | None = None) -> Iterator[YuvFrame]:
        """These frames, or those of the `stretch`, with timestamps that rise. `label` names the progress bar."""
        numbers = numbers or self.stretch
        with open_video(self._source, self.label) as stream:
            wanted = islice(self._decode(stream), numbers.start, numbers.stop)
            for number, frame in enumerate(progress_bar(wanted, label, self.progress, len(numbers)), numbers.start):
                yield YuvFrame(self._planes(frame, self._to_planes), self._stamps[number], frame.duration or self._step)

    def numbered(self, label: str, numbers: range | None = None) -> Iterator[tuple[int, YuvFrame]]:
        return enumerate(self.frames(label, numbers), (numbers or self.stretch).start)

    def stamp(self, number: int) -> Fraction:
        """The time of a frame on the file's own clock, which its sound shares."""
        return self._stamps[number] * self.time_base

    def small(self, plane: np.ndarray) -> np.ndarray:
        """A plane at working size, with 8 bits."""
        return (resize(plane, self.small_shape) >> (self.bits - 8)).astype(np.uint8)

    def rgb(self, planes: Planes) -> np.ndarray:
        """(H, W, 3) uint8, upright, and developed with one tone for the whole clip."""
        if self.tone is None or self.tone == Tone():
            return self._as_rgb(planes, "rgb24")
        return self.tone.developed(self.picture(planes))

    def picture(self, planes: Planes) -> np.ndarray:
        """(H, W, 3), upright, with the values of the planes: uint8, or uint16 if they have more than 8 bits."""
        if self.bits == 8:
            return self._as_rgb(planes, "rgb24")
        return cv2.multiply(self._as_rgb(planes, _DEEP_RGB), (65535 / _DEEP_WHITE,) * 3)  # type: ignore[call-overload]

    def _as_rgb(self, planes: Planes, layout: str) -> np.ndarray:
        frame = self._to_rgb.reformat(
            self.stored(planes), format=layout, src_color_range=self.colour["color_range"], interpolation=_EXACT
        )
        return self._upright(frame.to_ndarray())

    def planes(self, rgb: np.ndarray) -> Planes:
        """The planes of an upright RGB picture of 8 or 16 bits."""
        layout = "rgb24" if rgb.dtype == np.uint8 else _DEEP_RGB
        if layout == _DEEP_RGB:
            rgb = cv2.multiply(rgb, (_DEEP_WHITE / 65535,) * 3)  # type: ignore[call-overload]
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(self._unturned(rgb)), format=layout)
        return self._planes(frame, self._from_rgb)

    def stored(self, planes: Planes) -> Any:
        """An `av.VideoFrame` as the file holds it: not turned, and with the clip's colour tags."""
        frame = av.VideoFrame(*self.stored_size, self.format)
        for target, plane in zip(self._arrays(frame), planes, strict=True):
            target[:] = self._unturned(plane)
        for name, value in self.colour.items():
            setattr(frame, name, value)
        return frame

    def for_video(self, planes: Planes) -> Any:
        """The `av.VideoFrame` to encode, in the `video_format`."""
        frame = self.stored(planes)
        if self.video_format == self.format:
            return frame
        return self._to_video.reformat(frame, format=self.video_format, interpolation=_EXACT)

    def _decode(self, stream: Any) -> Iterator[Any]:
        seconds = 0.0
        try:
            for packet in read_packets(stream, self.path):
                seconds = float(((packet.pts or 0) - (stream.start_time or 0)) * self.time_base) or seconds
                if packet.is_corrupt:
                    raise av.InvalidDataError(0, "a frame is incomplete")
                yield from packet.decode()
        except av.FFmpegError as error:
            cause = f"truncated or damaged at {max(seconds, 0):.1f} s ({error.strerror})"
            raise InputError(f"{self.label} is {cause}; copy or export it again") from error

    def _check(self, frame: Any) -> None:
        if frame.interlaced_frame:
            raise InputError(f"{self.label} is interlaced; deinterlace it first, as with `ffmpeg -vf bwdif`")
        has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        if has_alpha and not self.count and frame.to_ndarray(format="rgba")[..., 3].min() < 250:
            raise InputError(f"{self.label} has transparency, which would be lost; flatten it first")

    def _describe(self, frame: Any) -> None:
        """Take size, orientation and colour from the first frame."""
        width, height = self.stored_size = frame.width, frame.height
        check_size(width, height, self.label)
        self.side_data = {kind.name: bytes(data) for kind, data in frame.side_data.items()}
        self.light = _light_in(self.side_data)
        self.packing = packing_of(frame)
        self.matrix = struct.unpack("9i", data) if (data := self.side_data.get("DISPLAYMATRIX")) else None
        a, b, _, c, d = (self.matrix or (1, 0, 0, 0, 1))[:5]
        self._transposed = abs(b) > abs(a)
        down, across = (b, c) if self._transposed else (d, a)
        self._flips = np.s_[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        self.shape = (width, height) if self._transposed else (height, width)
        self.small_shape = reduced(self.shape, max(1, (width * height / _MOTION_PIXELS) ** 0.5))
        stretch = 1 / self.pixel_aspect if self._transposed else self.pixel_aspect
        self.display_shape = self.shape[0], max(1, round(self.shape[1] * stretch))

        layout, is_rgb = frame.format, frame.format.is_rgb or frame.format.has_palette
        depth = max(part.bits for part in layout.components)
        self.bits = 8 if depth <= 8 else 10 if depth <= 10 else 12
        chroma = "420" if layout.chroma_height(4) < 4 else "422" if layout.chroma_width(4) < 4 else "444"
        if width % 2 or height % 2:  # H.264 and HEVC cannot halve an odd side.
            chroma = "444"
        self.format = self.video_format = f"yuv{chroma}p" + (f"{self.bits}le" if self.bits > 8 else "")
        names = "colorspace", "color_range", "color_primaries", "color_trc"
        self.colour = {name: int(getattr(frame, name)) for name in names}
        if is_rgb:
            self.colour |= {"colorspace": Colorspace.ITU709, "color_range": ColorRange.MPEG}
        elif layout.name.startswith(("yuvj", "gray")):
            self.colour["color_range"] = ColorRange.JPEG
        self.colour["colorspace"] = self.colour["colorspace"] or Colorspace.ITU709  # Grey may be tagged 0, for RGB.

    def _planes(self, frame: Any, converter: VideoReformatter) -> Planes:
        matrix = None
        if frame.format.is_rgb or frame.format.has_palette:
            matrix = self.colour["colorspace"] if self.colour["colorspace"] in _MATRICES else Colorspace.ITU601
        frame = converter.reformat(
            frame,
            *self.stored_size,
            self.format,
            dst_colorspace=matrix,
            src_color_range=frame.color_range,
            dst_color_range=self.colour["color_range"],
            interpolation=_EXACT,
        )
        return [self._upright(plane) for plane in self._arrays(frame)]

    def _arrays(self, frame: Any) -> Planes:
        kind = np.uint8 if self.bits == 8 else np.dtype("<u2")
        return [np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]

    def _upright(self, array: np.ndarray) -> np.ndarray:
        return (array.swapaxes(0, 1) if self._transposed else array)[self._flips].copy()

    def _unturned(self, array: np.ndarray) -> np.ndarray:
        return array[self._flips].swapaxes(0, 1) if self._transposed else array[self._flips]
