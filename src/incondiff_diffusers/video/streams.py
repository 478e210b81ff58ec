"""A clip's sound and subtitles on their way into the output."""

import io
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

import av

from ..base.containers import open_video
from ..clips.clip import Clip
from . import ambisonics
from .speakers import is_kept, layout_in, speakers

_PLAYABLE_IN_MP4 = {"aac", "ac3", "alac", "eac3", "mp3"}
"""The sound that is copied into MP4. FFmpeg writes more, such as PCM, which other players take for noise."""
_PRIMING = Fraction(6, 100)
"""The most seconds of silence that an encoder puts before the start. More before it is sound that was trimmed off."""


class OtherStreams:
    """Copies every track but the picture, and encodes anew the sound that the output cannot take as it is."""

    def __init__(
        self, clip: Clip, source: Any, output: Any, start: Fraction, length: Fraction | float, metadata: bool
    ) -> None:
        self.clip = clip
        self.output = output
        self.start = start
        self.length = length
        self.copied: dict[int, Any] = {}
        self.encoded: dict[int, Any] = {}
        self.dropped: list[str] = []
        self.changed: list[str] = []
        """What the output has in place of a track's own layout, in words that follow "has"."""
        self._layouts: dict[int, Any] = {}
        self._moved = -Fraction(1)
        self._trimmed: set[int] = set()
        for stream in source.streams if source else ():
            if stream.index != clip.track:
                self._add(stream, metadata)
        kept = [source.streams[index] for index in self.copied | self.encoded]
        self._packets = source.demux(kept) if kept else iter(())

    def move_until(self, seconds: Fraction) -> None:
        while self._moved < seconds and (packet := next(self._packets, None)) is not None:
            self._move(packet)

    def finish(self, most_packets: int | None = None) -> None:
        for packet in islice(self._packets, most_packets):
            self._move(packet)
        for stream in self.encoded.values():
            self.output.mux(stream.encode())

    def _add(self, stream: Any, metadata: bool) -> None:
        added = None
        if stream.type == "audio":
            added = self._add_sound(stream)
        elif stream.type == "subtitle" and metadata:  # Drones write their position into subtitles.
            added = self._add_subtitles(stream)
        if added is None:
            self.dropped.append(f"track {stream.index} ({stream.type})")
            return
        added.disposition = stream.disposition.value
        added.metadata.update(tags_of(stream) if metadata else {})

    def _add_subtitles(self, stream: Any) -> Any:
        if stream.codec_context is None or _trial_copy(self.output.format.name, self.clip, stream.index, {}) is None:
            return None
        self.copied[stream.index] = self.output.add_stream_from_template(stream)
        return self.copied[stream.index]

    def _add_sound(self, stream: Any) -> Any:
        if stream.codec_context is None or not stream.codec_context.rate or _is_empty(self.clip, stream.index):
            return None
        kind = self.output.format.name
        layout = self._layouts[stream.index] = _layout_of(stream, self.clip)
        tags = ambisonics.mp4_tags(layout) if kind == "mp4" else {}
        is_playable = kind != "mp4" or stream.codec_context.codec.canonical_name in _PLAYABLE_IN_MP4
        trial = _trial_copy(kind, self.clip, stream.index, tags) if is_playable else None
        is_spatial = ambisonics.is_ambisonic(layout)
        loses_marking = is_spatial and kind == "mov"
        if loses_marking:
            self.changed.append(f"the spatial sound of track {stream.index} without its ambisonic marking")
        if trial is not None and (loses_marking or _has_layout(trial, layout)):
            return self._add_copy(stream, tags)
        if is_spatial:
            return self._add_spatial_encoder(stream, ambisonics.in_standard_order(layout))
        if kind == "webm":
            return self._add_speakers_encoder(stream, "libopus")
        return self._add_speakers_encoder(stream, "flac" if trial is not None and kind == "matroska" else "aac")

    def _add_copy(self, stream: Any, tags: dict[str, str]) -> Any:
        added = self.copied[stream.index] = self.output.add_stream_from_template(stream)
        added.metadata.update(tags)
        # FFmpeg counts what was trimmed as padding. Those packets stay out, so a player would skip as much again.
        if stream.codec_context.initial_padding > _PRIMING * stream.codec_context.rate:
            added.codec_context.initial_padding = 0
        return added

    def _add_speakers_encoder(self, stream: Any, codec: str) -> Any:
        before = stream.codec_context.layout
        after = layout_in(codec, before)
        if speakers(after) != speakers(before):
            self.changed.append(f"the {before.name} sound of track {stream.index} as {after.name}")
        # Left to choose, FFmpeg swaps channels of 5.0 and 6.1.
        options = {"mapping_family": "1"} if codec == "libopus" and after.nb_channels > 2 else {}
        return self._add_encoder(stream, codec, after, options)

    def _add_spatial_encoder(self, stream: Any, layout: Any) -> Any:
        kind = self.output.format.name
        if kind == "mov":
            return self._add_encoder(stream, "pcm_s24le", layout, {})
        if kind == "mp4" and layout.name == ambisonics.FIRST_ORDER:
            added = self._add_encoder(stream, "aac", av.AudioLayout("4.0"), {})
        else:  # Only Opus has a marking of its own, and takes any number of channels in their order.
            added = self._add_encoder(stream, "libopus", layout, {"mapping_family": "2"})
        added.metadata.update(ambisonics.mp4_tags(layout) if kind == "mp4" else {})
        return added

    def _add_encoder(self, stream: Any, codec: str, layout: Any, options: dict[str, str]) -> Any:
        rate = stream.codec_context.rate
        if codec == "libopus" or rate not in (av.Codec(codec, "w").audio_rates or [rate]):
            rate = 48000
        bit_rate = min(128_000, 4 * rate) * stream.codec_context.channels
        quality = {"bit_rate": bit_rate} if codec in ("aac", "libopus") else {"format": "s32"}
        self.encoded[stream.index] = self.output.add_stream(codec, rate, options, layout=layout, **quality)
        return self.encoded[stream.index]

    def _move(self, packet: Any) -> None:
        index = packet.stream.index
        shift = round(self.start / packet.stream.time_base)
        if packet.dts is not None:
            packet.dts -= shift
        if packet.pts is not None:
            packet.pts -= shift
            self._moved = packet.pts * packet.time_base
        if packet.size and self._moved >= self.length:
            return
        if self._moved < -_PRIMING:
            self._trimmed.add(index)
        if index in self.encoded:  # The decoder leaves out what was trimmed.
            with suppress(av.InvalidDataError):  # A player skips a bad packet of sound too.
                for sound in packet.decode():
                    if not (self.clip.stretch.start and sound.time is not None and sound.time < 0):
                        self._encode(sound, index)
        elif packet.size and not (index in self._trimmed if self._moved < 0 else packet.is_discard):
            packet.stream = self.copied[index]
            self.output.mux(packet)

    def _encode(self, sound: Any, index: int) -> None:
        stream = self.encoded[index]
        if ambisonics.is_ambisonic(self._layouts[index]):
            sound = ambisonics.relabelled(sound, self._layouts[index], stream.codec_context.layout)
        self.output.mux(stream.encode(sound))


def _is_empty(clip: Clip, index: int) -> bool:
    """Whether nothing of a track can be read, as when its index is damaged."""
    with open_video(clip.path, clip.label) as picture:
        source = picture.container
        return not any(packet.size for packet in source.demux(source.streams[index]))


def _layout_of(stream: Any, clip: Clip) -> Any:
    if "mov" not in stream.container.format.name:
        return stream.codec_context.layout
    with open_video(clip.path, clip.label, **ambisonics.UNDECODED) as picture:
        return ambisonics.true_layout(stream, picture.container.streams[stream.index])


def _trial_copy(kind: str, clip: Clip, index: int, tags: dict[str, str]) -> bytes | None:
    """A short file with the track as it is, or None if such a container does not take it. Only writing one tells."""
    file = io.BytesIO()
    with open_video(clip.path, clip.label) as picture:
        stream = picture.container.streams[index]
        try:
            with av.open(file, "w", kind, container_options={"strict": "unofficial"}) as trial:
                added = trial.add_stream_from_template(stream)
                added.metadata.update(tags)
                trial.start_encoding()
                for packet in islice(picture.container.demux(stream), 3):
                    if packet.size:
                        packet.stream = added
                        trial.mux(packet)
        except (av.FFmpegError, ValueError):
            return None
    return file.getvalue()


def _has_layout(trial: bytes, layout: Any) -> bool:
    """Whether the sound of a `_trial_copy` is still that `layout`."""
    if layout.nb_channels <= 2:
        return True
    try:
        with (
            av.open(io.BytesIO(trial), "r") as decoded,
            av.open(io.BytesIO(trial), "r", container_options=ambisonics.UNDECODED) as declared,
        ):
            tracks = zip(decoded.streams.audio, declared.streams.audio, strict=True)
            return all(is_kept(layout, ambisonics.true_layout(*track)) for track in tracks)
    except av.FFmpegError:
        return False


def tags_of(owner: Any) -> dict[str, str]:
    """The tags of a file or a track, without those that describe its old encoding."""
    stale = "encoder", "duration", "bps", "number_of_", "_statistics", "major_brand", "minor_version", "compatible_"
    return {key: value for key, value in owner.metadata.items() if not key.lower().startswith(stale)}
