"""Writing a video like the one that was read, with its sound: the whole file or nothing."""

import io
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av

from ..base.containers import open_video
from ..base.errors import InputError, describe
from ..base.files import check_file, is_among, staged
from .clip import Clip, Frame

FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_QUALITY = {
    "libx264": {"crf": "12", "preset": "faster"},
    "libx265": {"crf": "12", "preset": "veryfast"},
    "libvpx-vp9": {"crf": "12", "deadline": "good", "cpu-used": "4", "row-mt": "1"},
}


class VideoWarning(UserWarning):
    """Nothing was found to remove, or a track could not be kept."""


def check_video_output(path: str | os.PathLike, inputs: Iterable[Any] = (), force: bool = False) -> None:
    """Refuse, before any work, a path that could not or should not be written."""
    if is_among(path, inputs):
        raise InputError(f"{describe(path, 'output')} is one of the inputs; choose another name")
    check_file(path, FORMATS, force=force)


@contextmanager
def open_writer(clip: Clip, path: str | os.PathLike, force: bool) -> Iterator["Writer"]:
    """The file appears when the block ends without an error. A full disk within it is reported as the output's."""
    label, kind = describe(path, "output"), FORMATS[Path(path).suffix.lower()]
    options = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
    try:
        with staged(path, check=partial(check_video_output, force=force)) as (temporary,), ExitStack() as stack:
            output = av.open(f"file:{temporary}", "w", kind, container_options=options)
            stack.callback(_abandon, output)
            writer = Writer(clip, stack.enter_context(open_video(clip.path, clip.label)).container, output, label)
            yield writer
            writer.finish()
    except (av.FFmpegError, OSError) as error:
        fix = "free some space or save elsewhere" if isinstance(error, OSError) else "try .mkv, which holds the most"
        raise InputError(f"{label} was not written ({error.strerror or error}); {fix}") from error


def _abandon(output: Any) -> None:
    with suppress(av.FFmpegError):  # The error that ended the run is the one to tell.
        output.close()


class Writer:
    """Encodes frames, and moves the packets of the other tracks along as their time comes."""

    def __init__(self, clip: Clip, source: Any, output: Any, label: str) -> None:
        self.clip, self.output = clip, output
        self.start = Fraction(max(source.start_time or 0, 0), av.time_base)
        self.video = self._add_video(label)
        self.video.metadata.update(_tags(source.streams[clip.track]))
        output.metadata.update(_tags(source))
        output.set_chapters(source.chapters())
        self.copied: dict[int, Any] = {}
        self.encoded: dict[int, Any] = {}
        for stream in source.streams:
            if stream.type in ("audio", "subtitle"):
                self._add_track(stream, label)
        output.start_encoding()
        tracks = [source.streams[index] for index in self.copied | self.encoded]
        self._packets = source.demux(tracks) if tracks else iter(())
        self._moved = -Fraction(1)
        self._durations: dict[int, int] = {}

    def write(self, frame: Frame) -> None:
        picture, time_base = self.clip.stored(frame.planes), self.clip.time_base
        picture.pts, picture.time_base = frame.pts - round(self.start / time_base), time_base
        self._durations[picture.pts] = frame.duration
        self._encode(picture)
        while self._moved < picture.pts * time_base and (packet := next(self._packets, None)) is not None:
            self._move(packet)

    def finish(self) -> None:
        self._encode(None)
        for packet in self._packets:
            self._move(packet)
        for stream in self.encoded.values():
            self.output.mux(stream.encode())
        self.output.close()

    def _encode(self, picture: Any) -> None:
        for packet in self.video.encode(picture):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self.output.mux(packet)

    def _move(self, packet: Any) -> None:
        index, shift = packet.stream.index, round(self.start / packet.stream.time_base)
        packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
        if packet.pts is not None:
            self._moved = packet.pts * packet.time_base
        if index in self.encoded:
            with suppress(av.InvalidDataError):  # A player skips a bad packet of sound too.
                for sound in packet.decode():
                    self.output.mux(self.encoded[index].encode(sound))
        elif packet.size:
            packet.stream = self.copied[index]
            self.output.mux(packet)

    def _add_video(self, label: str) -> Any:
        clip, kind = self.clip, self.output.format.name
        if kind == "webm" and (clip.bits > 8 or clip.pixel_aspect != 1):
            lost = f"{clip.bits} bits" if clip.bits > 8 else "pixels that are not square"
            raise InputError(f"{label} would lose the clip's {lost}; save as .mp4, .mov or .mkv")
        codec = "libvpx-vp9" if kind == "webm" else "libx264" if clip.bits == 8 else "libx265"
        options = _QUALITY[codec] | ({"x265-params": _hdr_settings(clip.side_data)} if codec == "libx265" else {})
        stream = self.output.add_stream(codec, clip.rate, options, time_base=clip.time_base, pix_fmt=clip.format)
        stream.width, stream.height = clip.stored_size
        stream.thread_type = "AUTO"
        stream.codec_context.sample_aspect_ratio = clip.pixel_aspect
        for name, value in clip.colour.items():
            setattr(stream.codec_context, name, value)
        if codec == "libx265" and kind != "matroska":
            stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
        stream.set_display_matrix(clip.matrix)
        return stream

    def _add_track(self, stream: Any, label: str) -> None:
        kind = self.output.format.name
        if _holds(kind, stream):
            added = self.copied[stream.index] = self.output.add_stream_from_template(stream)
        elif stream.type == "audio" and stream.codec_context is not None and stream.rate:
            codec, rate = ("libopus", 48000) if kind == "webm" else ("aac", stream.rate)
            rate = rate if rate in (av.Codec(codec, "w").audio_rates or [rate]) else 48000
            added = self.encoded[stream.index] = self.output.add_stream(
                codec, rate, layout=f"{stream.channels}c", bit_rate=min(128_000, 4 * rate) * stream.channels
            )
        else:
            message = f"{label} cannot hold track {stream.index} ({stream.type}) of the clip, so it is left out"
            warnings.warn(message, VideoWarning, stacklevel=1)
            return
        added.metadata.update(_tags(stream))
        added.disposition = stream.disposition.value


def _holds(kind: str, stream: Any) -> bool:
    """Whether such a container takes the track as it is. Only writing a header tells."""
    try:
        with av.open(io.BytesIO(), "w", kind) as trial:
            trial.add_stream_from_template(stream)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _tags(owner: Any) -> dict[str, str]:
    """Without those that describe the old encoding."""
    stale = "encoder", "duration", "bps", "number_of_", "_statistics", "major_brand", "minor_version", "compatible_"
    return {key: value for key, value in owner.metadata.items() if not key.lower().startswith(stale)}


def _hdr_settings(side_data: dict[str, bytes]) -> str:
    """HDR10's mastering display and light levels, from FFmpeg's structures to x265's units."""
    settings = ["log-level=none"]
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        *ratios, has_primaries, has_luminance = struct.unpack_from("22i", data)
        if has_primaries and has_luminance:
            units = [50_000] * 8 + [10_000] * 2
            values = [round(unit * a / b) for unit, a, b in zip(units, ratios[::2], ratios[1::2], strict=True)]
            settings.append("master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values))
    if data := side_data.get("CONTENT_LIGHT_LEVEL"):
        settings.append("max-cll={},{}".format(*struct.unpack_from("2I", data)))
    return ":".join(settings)
