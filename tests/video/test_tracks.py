"""Sound, trims, tags and markings."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from incondiff_diffusers import InputError, VideoWarning
from incondiff_diffusers.video import Clip, inpaint_video

from helpers.videos import Inventor, box, decoded, error, pictures, wall, write_clip

FRAMES = [wall()] * 12
PLACE = {"com.apple.quicktime.make": "Maker", "com.apple.quicktime.location.ISO6709": "+12.3456+065.4321/"}


def run(clip, name, pipe=None, **options):
    inpaint_video(pipe or Inventor(), clip, clip.with_name(name), masks=box(30), progress=False, **options)
    return clip.with_name(name)


def remuxed(sources, path, earlier=0, tags=(), **options):
    """The tracks of the `sources` in one file, as they are but `earlier` by that many seconds."""
    with av.open(str(path), "w", container_options=options) as joined:
        joined.metadata.update(tags)
        opened = [av.open(str(source)) for source in sources]
        added = [[joined.add_stream_from_template(stream) for stream in source.streams] for source in opened]
        for source, streams in zip(opened, added, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                shift = round(earlier / packet.time_base)
                packet.pts, packet.dts, packet.stream = (
                    packet.pts - shift,
                    packet.dts - shift,
                    streams[packet.stream.index],
                )
                joined.mux(packet)
    return path


def heard(path, **options):
    """The codec, the samples, and when they start."""
    with av.open(str(path), container_options=options) as container:
        frames = list(container.decode(audio=0))
        codec = container.streams.audio[0].codec_context.codec.canonical_name
    return codec, np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].time


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s24le"])
def test_pcm_becomes_sound_that_players_read(tmp_path, codec):
    clip = write_clip(tmp_path / "in.avi", FRAMES, "mjpeg", "yuvj444p", sounds=[codec])
    name, samples, _ = heard(run(clip, "out.mp4"))
    assert (
        name == "aac"
        and np.abs(samples[:8000]).max() < 0.05
        and samples[12000:22000].std() == pytest.approx(0.35, abs=0.03)
    )
    assert heard(run(clip, "out.mov"))[0] == heard(run(clip, "out.mkv"))[0] == codec


def test_what_cannot_be_written_shows_before_any_fill(tmp_path, monkeypatch):
    def fail(self, packet):
        raise av.InvalidDataError(0, "no such sound")

    monkeypatch.setattr("incondiff_diffusers.video.streams.OtherStreams._move", fail)
    with pytest.raises(InputError, match="no such sound"):
        run(write_clip(tmp_path / "in.mp4", FRAMES, sounds=["aac"]), "out.mp4", pipe := Inventor())
    assert not pipe.calls


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
def test_what_was_trimmed_stays_out(tmp_path, name):
    whole = write_clip(tmp_path / "whole.mp4", FRAMES, sounds=["aac"])
    clip = remuxed([whole], tmp_path / "in.mp4", Fraction(8, 25))
    output = run(clip, name)
    _, samples, _ = heard(output, **{"ignore_editlist": "1"} if name[-3:] in ("mp4", "mov") else {})
    assert len(samples) / 48000 == pytest.approx(0.18, abs=0.05)
    assert len(decoded(output)) == 4 and decoded(output)[0].time < 0.01 and heard(output)[2] < 0.03


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv"])
def test_a_phones_tags_are_kept_unless_they_are_not_wanted(tmp_path, name):
    plain = write_clip(tmp_path / "plain.mov", FRAMES)
    clip = remuxed([plain], tmp_path / "in.mov", tags=PLACE, movflags="use_metadata_tags")
    with av.open(str(run(clip, name))) as container:
        kept = {key.lower(): value for key, value in container.metadata.items()}
    assert all(kept[key.lower()] == value for key, value in PLACE.items())
    assert b"12.3456" not in run(clip, name, metadata=False, force=True).read_bytes()


def test_a_dropped_track_is_named(tmp_path):
    clip = remuxed([write_clip(tmp_path / "one.mp4", FRAMES)] * 2, tmp_path / "in.mp4")
    with pytest.warns(VideoWarning, match=r"track 1 \(video\)"):
        run(clip, "out.mp4")


def marked_as_360(path):
    """With Google's box at the end of its only track. The index follows the frames, so nothing moves."""
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "a", "ProjectionType": "equirectangular"}
    text = "".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in fields.items()).encode()
    marking = struct.pack(">I4s", 24 + len(text), b"uuid") + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + text
    data = bytearray(path.read_bytes())
    for start in (data.rindex(b"moov") - 4, data.rindex(b"trak") - 4):
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + len(marking))
    path.write_bytes(data[: start + size] + marking + data[start + size :])
    return path


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_360_clip_keeps_its_marking(tmp_path, codec):
    clip = marked_as_360(write_clip(tmp_path / "in.mp4", FRAMES, codec, "yuv420p"))
    for name in ("out.mp4", "out.mkv"):
        assert "SPHERICAL" in Clip(output := run(clip, name)).side_data
        assert [frame.time for frame in decoded(output)] == pytest.approx(np.arange(12) / 25)
        assert error(pictures(output)[7], pictures(clip)[7], ~box(20, 14, 40)) < 2.5
    with pytest.raises(InputError, match="would lose the clip's 360° marking"):
        run(clip, "out.mov")
