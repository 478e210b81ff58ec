"""Writing a video like the one that was read, with its sound: the whole file or nothing."""

import io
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
from ..images.light import PER_NIT
from .clip import Clip, YuvFrame
from .location import add_box, location_in, with_room
from .streams import OtherStreams, tags_of

FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_QUALITY = {
    "libx264": {"crf": "12", "preset": "faster"},
    "libx265": {"crf": "12", "preset": "veryfast"},
    "libvpx-vp9": {"crf": "12", "deadline": "good", "cpu-used": "4", "row-mt": "1"},
}
_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
_REHEARSED_PACKETS = 200
"""How many packets of sound and subtitles are written on trial before any work. More notice more faults."""
_REORDERED_FRAMES = 3
"""With B-frames, x265 leaves its decoding timestamps uninitialised unless it is given this many frames."""


def check_video_output(path: str | os.PathLike, inputs: Iterable[Any] = (), force: bool = False) -> None:
    """Refuse, before any work, a path that could not or should not be written."""
    if is_among(path, inputs):
        raise InputError(f"{describe(path, 'output')} is one of the inputs; choose another name")
    check_file(path, FORMATS, force=force)


@contextmanager
def open_writer(clip: Clip, path: str | os.PathLike, force: bool, metadata: bool = True) -> Iterator["Writer"]:
    """The file appears when the block ends without an error. A full disk within it is reported as the output's."""
    label, kind = describe(path, "output"), FORMATS[Path(path).suffix.lower()]

    @contextmanager
    def opened(target: Any, is_final: bool) -> Iterator[Writer]:
        with clip.container() as source, ExitStack() as stack:
            options = _container_options(kind, source, is_final)
            stack.callback(_abandon, output := av.open(target, "w", kind, container_options=options))
            yield Writer(clip, source, output, label, metadata)

    try:
        with opened(io.BytesIO(), False) as rehearsal:  # Whatever cannot be written shows before any work.
            rehearsal.write(islice(clip.frames("Checking"), _REORDERED_FRAMES))
            rehearsal.finish(_REHEARSED_PACKETS)
        if dropped := rehearsal.streams.dropped:
            warnings.warn(f"{label} leaves out {' and '.join(dropped)} of the clip", VideoWarning, stacklevel=4)
        if rearranged := rehearsal.streams.rearranged:
            warnings.warn(f"{label} has {' and '.join(rearranged)}; .mkv holds more", VideoWarning, stacklevel=4)
        check = partial(check_video_output, force=force)
        with staged(path, check=check) as (temporary,), opened(f"file:{temporary}", True) as writer:
            yield writer
            writer.finish()
            if writer.location:
                add_box(temporary, writer.location)
    except (av.FFmpegError, OSError) as error:
        fix = "free some space or save elsewhere" if isinstance(error, OSError) else "try .mkv, which holds the most"
        raise InputError(f"{label} was not written ({error.strerror or error}); {fix}") from error


def _container_options(kind: str, source: Any, is_final: bool) -> dict[str, str]:
    if kind not in ("mp4", "mov"):
        return {}
    # A phone's tags have keys of their own, and the marking of a 360° clip is not yet official.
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
        self.clip, self.output, picture = clip, output, source and source.streams[clip.track]
        self.start = Fraction(max(getattr(source, "start_time", 0) or 0, 0), av.time_base)
        spherical = picture if metadata and "SPHERICAL" in clip.side_data else None
        self.video, self.encoder = self._add_video(label, spherical)
        self.location: str | None = None
        """The position that the finished file has room for, where FFmpeg does not write it as phones do."""
        if metadata and source:
            self.video.metadata.update(tags_of(picture))
            output.metadata.update(tags_of(source))
            kind, location = output.format.name, location_in(source.metadata)
            if location and (kind == "mp4" or (kind == "mov" and _has_phone_tags(source))):
                self.location, output.metadata["location"] = location, with_room(location)
            output.set_chapters(source.chapters())
        self.streams = OtherStreams(clip, source, output, self.start, metadata)
        output.start_encoding()
        self._durations: dict[int, int] = {}

    def write(self, frames: Iterable[YuvFrame]) -> None:
        for frame in frames:
            picture, time_base = self.clip.for_video(frame.planes), self.clip.time_base
            picture.pts, picture.time_base = frame.pts - round(self.start / time_base), time_base
            self._durations[picture.pts] = frame.duration
            self._encode(picture)
            self.streams.move_until(picture.pts * time_base)

    def finish(self, most_packets: int | None = None) -> None:
        self._encode(None)
        self.streams.finish(most_packets)
        self.output.close()

    def _encode(self, picture: Any) -> None:
        for packet in self.encoder.encode(picture):
            packet.duration, packet.stream = self._durations.pop(packet.pts, packet.duration), self.video
            self.output.mux(packet)

    def _add_video(self, label: str, spherical: Any) -> tuple[Any, Any]:
        """The stream and its encoder. The marking of a `spherical` track can only be copied, with its codec."""
        clip, kind = self.clip, self.output.format.name
        if kind == "webm" and (clip.bits > 8 or clip.pixel_aspect != 1):
            lost = f"{clip.bits} bits" if clip.bits > 8 else "pixels that are not square"
            raise InputError(f"{label} would lose the clip's {lost}; save as .mp4, .mov or .mkv")
        codec = "libvpx-vp9" if kind == "webm" else "libx264" if clip.bits == 8 else "libx265"
        if spherical is not None:
            codec = _ENCODERS.get(spherical.codec_context.codec.canonical_name, "")
            if not codec or kind == "mov" or (kind == "webm" and codec != "libvpx-vp9"):
                fix = "save as .mp4 or .mkv" if codec else "convert the clip to H.264, HEVC or VP9"
                raise InputError(f"{label} would lose the clip's 360° marking; {fix}, or drop it with --no-metadata")
        options = _QUALITY[codec] | ({"x265-params": _x265_settings(clip)} if codec == "libx265" else {})
        if clip.video_format != clip.format:  # swscale takes each chroma sample from the middle of its four pixels.
            options["chroma_sample_location"] = "center"
        encoder: Any
        if spherical is None:
            stream = self.output.add_stream(codec, clip.rate, time_base=clip.time_base)
            encoder = stream.codec_context
        else:
            stream, encoder = self.output.add_stream_from_template(spherical), av.CodecContext.create(codec, "w")
            encoder.framerate, encoder.time_base = clip.rate, clip.time_base
            encoder.flags |= av.codec.context.Flags.global_header
        encoder.options, encoder.pix_fmt, encoder.thread_type = options, clip.video_format, "AUTO"
        (encoder.width, encoder.height), encoder.sample_aspect_ratio = clip.stored_size, clip.pixel_aspect
        for name, value in clip.colour.items():
            setattr(encoder, name, value)
        if spherical is not None:
            encoder.open()
            stream.codec_context.extradata = encoder.extradata
        if codec == "libx265" and kind != "matroska":
            stream.codec_context.codec_tag = "hvc1"  # Apple's players take no other.
        stream.set_display_matrix(clip.matrix)
        return stream, stream if spherical is None else encoder


def _x265_settings(clip: Clip) -> str:
    """The encoder's own settings, among them HDR10's mastering display and light levels."""
    settings = ["log-level=none", *["bframes=0"] * (clip.count < _REORDERED_FRAMES)]
    if display := clip.light.get("mDCV"):
        settings.append("master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(*display))
    if levels := clip.light.get("cLLI"):
        settings.append("max-cll={},{}".format(*(round(level / PER_NIT) for level in levels)))
    return ":".join(settings)
