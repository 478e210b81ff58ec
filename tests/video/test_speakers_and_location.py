"""Each channel of the sound stays with its speaker, and the location stays where phones look for it."""

import struct
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest

from incondiff_diffusers.video import inpaint_video

from helpers.videos import Inventor, box, decoded, wall, write_clip

POSITION = "+48.8577-002.2950+035.250/"


def run(clip, name, **options):
    inpaint_video(Inventor(), clip, clip.with_name(name), masks=box(9), progress=False, **options)
    return clip.with_name(name)


def with_tones(path, layout):
    """A clip in which channel n plays 40 + 10 n hertz, which a subwoofer's channel carries too."""
    with av.open(str(path), "w") as container:
        picture = container.add_stream("mpeg4", 25, width=96, height=72)
        sound = container.add_stream("pcm_s16le", 48000, layout=layout)
        container.mux(picture.encode(av.VideoFrame.from_ndarray(wall(), "rgb24")) + picture.encode())
        hertz = 40 + 10 * np.arange(sound.codec_context.channels)[:, None]
        samples = (0.2 * np.sin(2 * np.pi * hertz * np.arange(48000) / 48000)).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
        frame.rate, frame.pts, frame.time_base = 48000, 0, Fraction(1, 48000)
        container.mux(sound.encode(frame) + sound.encode())
    return path


def heard(path):
    """The layout's name, and the tone of each speaker that is not silent."""
    with av.open(str(path)) as container:
        resampler, layout = av.AudioResampler("fltp"), container.streams.audio[0].codec_context.layout
        frames = [own.to_ndarray() for frame in container.decode(audio=0) for own in resampler.resample(frame)]
    spectra = np.abs(np.fft.rfft(np.hstack(frames), 48000))
    tones = {own.name: round(int(row.argmax()), -1) for own, row in zip(layout.channels, spectra, strict=True)}
    return layout.name, {name: tones[name] for name, row in zip(tones, spectra, strict=True) if row.max() > 500}


@pytest.mark.parametrize("layout", ["3.0", "quad", "2.1", "4.0", "3.1", "5.0"])
@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "webm"])
def test_each_channel_stays_with_its_speaker(tmp_path, layout, ending):
    clip = with_tones(tmp_path / "in.mov", layout)
    with warnings.catch_warnings(record=True, action="always") as caught:
        name, tones = heard(run(clip, f"out.{ending}"))
    wider = {("3.1", "mp4"): "5.1", ("3.1", "webm"): "5.1", ("2.1", "webm"): "5.1", ("4.0", "webm"): "6.1"}
    assert (name, tones) == (wider.get((layout, ending), layout), heard(clip)[1])
    assert [f"{layout} sound of track 1 as {name}" in str(own.message) for own in caught] == [True] * (name != layout)


def user_data(path):
    """The boxes in moov/udta, whose sizes must add up."""
    data = path.read_bytes()
    for parent in (b"moov", b"udta", None):
        boxes = {}
        while data:
            size, kind = struct.unpack_from(">I4s", data)
            assert 8 <= size <= len(data)
            boxes[kind], data = data[8:size], data[size:]
        data = boxes.get(parent, b"")
    return boxes


@pytest.mark.parametrize(
    ("source", "tags"),
    [
        ("in.mov", {"location": POSITION}),
        ("in.mov", {"com.apple.quicktime.location.ISO6709": POSITION, "com.apple.quicktime.make": "Maker"}),
        ("in.mkv", {"com.apple.quicktime.location.ISO6709": POSITION}),
    ],
)
@pytest.mark.parametrize("ending", ["mov", "mp4"])
def test_the_location_is_kept_where_phones_write_it(tmp_path, source, tags, ending):
    def setup(stream):
        stream.container.metadata.update(tags)
        if source == "in.mov" and "location" not in tags:
            stream.container.container_options["movflags"] = "use_metadata_tags"

    clip = write_clip(tmp_path / source, [wall()] * 3, setup=setup)
    output = run(clip, f"out.{ending}")
    assert user_data(output)[b"\xa9xyz"][4:] == POSITION.encode() and len(decoded(output)) == 3
    with av.open(str(output)) as container:
        kept = {key.lower(): value for key, value in container.metadata.items()}
    assert all(kept[key.lower()] == value for key, value in tags.items())
    bare = run(clip, f"bare.{ending}", metadata=False)
    assert b"48.85" not in bare.read_bytes() and not {b"loci", b"\xa9xyz"} & user_data(bare).keys()
