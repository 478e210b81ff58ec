"""A clip's sound and subtitles on their way into the output."""

import io
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

import av

from ..base.containers import open_video
from .clip import Clip
from .speakers import is_kept, layout_in, speakers

_PLAYABLE_IN_MP4 = {"aac", "ac3", "alac", "eac3", "mp3"}
"""The sound that is copied into MP4. FFmpeg writes more, such as PCM, which other players take for noise."""
_PRIMING = Fraction(6, 100)
"""The most seconds of silence that an encoder puts before the start. More before it is sound that was trimmed off."""


class OtherStreams:
    """Copies every track but the picture, and encodes anew the sound that the output cannot take as it is."""

    def __init__(self, clip: Clip, source: Any, output: Any, start: Fraction, metadata: bool) -> None:
        self.clip, self.output, self.start = clip, output, start
        self.copied: dict[int, Any] = {}
        self.encoded: dict[int, Any] = {}
        self.dropped: list[str] = []
        self.rearranged: list[str] = []
        for stream in (stream for stream in (source.streams if source else ()) if stream.index != clip.track):
            # Drones write their position into subtitles.
            added = self._add(stream) if stream.type == "audio" or (stream.type == "subtitle" and metadata) else None
            if added is None:
                self.dropped.append(f"track {stream.index} ({stream.type})")
                continue
            added.disposition = stream.disposition.value
            added.metadata.update(tags_of(stream) if metadata else {})
        kept = [source.streams[index] for index in self.copied | self.encoded]
        self._packets = source.demux(kept) if kept else iter(())
        self._moved, self._trimmed = -Fraction(1), set[int]()

    def move_until(self, seconds: Fraction) -> None:
        while self._moved < seconds and (packet := next(self._packets, None)) is not None:
            self._move(packet)

    def finish(self, most_packets: int | None = None) -> None:
        for packet in islice(self._packets, most_packets):
            self._move(packet)
        for stream in self.encoded.values():
            self.output.mux(stream.encode())

    def _add(self, stream: Any) -> Any:
        kind = self.output.format.name
        holds, keeps_layout = _try_copy(kind, self.clip, stream.index)
        if holds and keeps_layout:
            return self.copied.setdefault(stream.index, self.output.add_stream_from_template(stream))
        if stream.type != "audio" or stream.codec_context is None or not stream.rate:
            return None
        codec, rate = ("libopus", 48000) if kind == "webm" else ("aac", stream.rate)
        codec = "flac" if holds and kind == "matroska" else codec
        rate = rate if rate in (av.Codec(codec, "w").audio_rates or [rate]) else 48000
        layout = layout_in(codec, stream.layout)
        if speakers(layout) != speakers(stream.layout):
            self.rearranged.append(f"the {stream.layout.name} sound of track {stream.index} as {layout.name}")
        quality = {"format": "s32"} if codec == "flac" else {"bit_rate": min(128_000, 4 * rate) * stream.channels}
        settings = {"layout": layout, **quality}
        if codec == "libopus" and layout.nb_channels > 2:  # Left to choose, FFmpeg swaps channels of 5.0 and 6.1.
            settings["options"] = {"mapping_family": "1"}
        return self.encoded.setdefault(stream.index, self.output.add_stream(codec, rate, **settings))

    def _move(self, packet: Any) -> None:
        index, shift = packet.stream.index, round(self.start / packet.stream.time_base)
        packet.pts, packet.dts = (None if time is None else time - shift for time in (packet.pts, packet.dts))
        if packet.pts is not None:
            self._moved = packet.pts * packet.time_base
        if self._moved < -_PRIMING:
            self._trimmed.add(index)
        if index in self.encoded:  # The decoder leaves out what was trimmed.
            with suppress(av.InvalidDataError):  # A player skips a bad packet of sound too.
                for sound in packet.decode():
                    self.output.mux(self.encoded[index].encode(sound))
        elif packet.size and not (index in self._trimmed if self._moved < 0 else packet.is_discard):
            packet.stream = self.copied[index]
            self.output.mux(packet)


def _try_copy(kind: str, clip: Clip, index: int) -> tuple[bool, bool]:
    """Whether such a container takes the track as it is, and with its speakers. Only writing a short file tells."""
    with open_video(clip.path, clip.label) as picture:
        stream, file = picture.container.streams[index], io.BytesIO()
        if stream.codec_context is None:
            return False, False
        is_sound = stream.type == "audio"
        if kind == "mp4" and is_sound and stream.codec_context.codec.canonical_name not in _PLAYABLE_IN_MP4:
            return False, False
        try:
            with av.open(file, "w", kind) as trial:
                added = trial.add_stream_from_template(stream)
                trial.start_encoding()
                for packet in (packet for packet in islice(picture.container.demux(stream), 3) if packet.size):
                    packet.stream = added
                    trial.mux(packet)
            if not is_sound or stream.channels <= 2:
                return True, True
            with av.open(io.BytesIO(file.getvalue()), "r") as written:
                return True, all(is_kept(stream.layout, own.layout) for own in written.streams.audio)
        except (av.FFmpegError, ValueError):
            return False, False


def tags_of(owner: Any) -> dict[str, str]:
    """The tags of a file or a track, without those that describe its old encoding."""
    stale = "encoder", "duration", "bps", "number_of_", "_statistics", "major_brand", "minor_version", "compatible_"
    return {key: value for key, value in owner.metadata.items() if not key.lower().startswith(stale)}
