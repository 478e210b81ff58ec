"""Writing a video like the one that was read, with its sound: the whole file or nothing."""

import io
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av

from ..base.errors import InputError, describe
from ..base.files import check_file, is_among, staged
from ..base.warnings import VideoWarning
from ..clips.clip import Clip, YuvFrame
from ..clips.stereo import packing_of
from .encoder import REORDERED_FRAMES, add_picture_track
from .location import add_box, location_in, with_room
from .streams import OtherStreams, tags_of

FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_REHEARSED_PACKETS = 200
"""How many packets of sound and subtitles are written on trial before any work. More notice more faults."""


def check_video_output(path: str | os.PathLike, inputs: Iterable[Any] = (), force: bool = False) -> None:
    """Refuse, before any work, a path that could not or should not be written."""
    if is_among(path, inputs):
        raise InputError(f"{describe(path, 'output')} is one of the inputs; choose another name")
    check_file(path, FORMATS, force=force)


@contextmanager
def open_writer(clip: Clip, path: str | os.PathLike, force: bool, metadata: bool = True) -> Iterator["Writer"]:
    """The file appears when the block ends without an error. A full disk within it is reported as the output's."""
    label = describe(path, "output")
    kind = FORMATS[Path(path).suffix.lower()]

    @contextmanager
    def opened(target: Any, is_final: bool) -> Iterator[Writer]:
        with clip.container() as source, ExitStack() as stack:
            options = _container_options(kind, source, is_final)
            stack.callback(_abandon, output := av.open(target, "w", kind, container_options=options))
            yield Writer(clip, source, output, label, metadata)

    try:
        sample = io.BytesIO()
        with opened(sample, False) as rehearsal:  # Whatever cannot be written shows before any work.
            rehearsal.write(islice(clip.frames("Checking"), REORDERED_FRAMES))
            rehearsal.finish(_REHEARSED_PACKETS)
        for loss in _losses(clip, rehearsal.streams, sample.getvalue(), metadata):
            warnings.warn(f"{label} {loss}", VideoWarning, stacklevel=4)
        check = partial(check_video_output, force=force)
        with staged(path, check=check) as (temporary,), opened(f"file:{temporary}", True) as writer:
            yield writer
            writer.finish()
            if writer.location:
                add_box(temporary, writer.location)
    except (av.FFmpegError, OSError) as error:
        fix = "free some space or save elsewhere" if isinstance(error, OSError) else "try .mkv, which holds the most"
        raise InputError(f"{label} was not written ({error.strerror or error}); {fix}") from error


def _losses(clip: Clip, streams: OtherStreams, sample: bytes, metadata: bool) -> Iterator[str]:
    """What the output will lack, going by the `sample` that a rehearsal wrote."""
    if streams.dropped:
        yield f"leaves out {' and '.join(streams.dropped)} of the clip"
    if streams.changed:
        yield f"has {' and '.join(streams.changed)}; .mkv holds more"
    if metadata and clip.packing:
        with av.open(io.BytesIO(sample), "r") as written:
            packing = packing_of(next(written.decode(video=0)))
        if packing != clip.packing:
            fix = "; .mkv holds it" if clip.packing.is_halved else ""
            yield f"loses the clip's 3D marking, so players will show it flat{fix}"


def _container_options(kind: str, source: Any, is_final: bool) -> dict[str, str]:
    if kind not in ("mp4", "mov"):
        return {}
    # A phone's tags have keys of their own, and the markings of 360°, 3D and spatial sound are not yet official.
    flags = "+faststart" * is_final + "+use_metadata_tags" * _has_phone_tags(source)
    return {"strict": "unofficial"} | ({"movflags": flags} if flags else {})


def _has_phone_tags(source: Any) -> bool:
    return any("." in key for key in getattr(source, "metadata", ()))


def _abandon(output: Any) -> None:
    with suppress(av.FFmpegError):  # The error that ended the run is the one to tell.
        output.close()


class Writer:
    """Encodes frames, and moves the packets of the other tracks along as their time comes."""

    def __init__(self, clip: Clip, source: Any, output: Any, label: str, metadata: bool) -> None:
        self.clip = clip
        self.output = output
        self.start = Fraction(max(getattr(source, "start_time", 0) or 0, 0), av.time_base)
        if clip.stretch.start:
            self.start = clip.stamp(clip.stretch.start)
        self.length = clip.stamp(clip.stretch.stop) - self.start if clip.stretch.stop < clip.count else math.inf
        picture = source.streams[clip.track] if source else None
        self.video, self.encoder = add_picture_track(clip, picture if metadata else None, output, label)
        self.location: str | None = None
        """The position that the finished file has room for, where FFmpeg does not write it as phones do."""
        if metadata and source:
            output.metadata.update(tags_of(source))
            kind = output.format.name
            location = location_in(source.metadata)
            if location and (kind == "mp4" or (kind == "mov" and _has_phone_tags(source))):
                self.location = location
                output.metadata["location"] = with_room(location)
            output.set_chapters(list(self._chapters(source)))
        self.streams = OtherStreams(clip, source, output, self.start, self.length, metadata)
        output.start_encoding()
        self._durations: dict[int, int] = {}

    def write(self, frames: Iterable[YuvFrame]) -> None:
        for frame in frames:
            time_base = self.clip.time_base
            picture = self.clip.for_video(frame.planes)
            picture.pts = frame.pts - round(self.start / time_base)
            picture.time_base = time_base
            self._durations[picture.pts] = frame.duration
            self._encode(picture)
            self.streams.move_until(picture.pts * time_base)

    def finish(self, most_packets: int | None = None) -> None:
        self._encode(None)
        self.streams.finish(most_packets)
        self.output.close()

    def _chapters(self, source: Any) -> Iterator[dict[str, Any]]:
        """Those that reach into the output, on its clock."""
        for chapter in source.chapters():
            unit = chapter["time_base"]
            start, end = (min(max(chapter[side] * unit - self.start, 0), self.length) for side in ("start", "end"))
            if end > start or 0 < start < self.length:
                yield chapter | {"start": round(start / unit), "end": round(end / unit)}

    def _encode(self, picture: Any) -> None:
        for packet in self.encoder.encode(picture):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            packet.stream = self.video
            self.output.mux(packet)
