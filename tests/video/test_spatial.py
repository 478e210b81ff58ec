"""Spatial sound and the marking of a 3D clip are kept, or a warning names the loss."""

import struct
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest

from incondiff_diffusers import VideoWarning
from incondiff_diffusers.clips.stereo import Packing
from incondiff_diffusers.video import Clip, inpaint_video

from helpers.videos import Inventor, add_to_last_track, box, error, pictures, wall, write_clip

FRAMES = [wall()] * 3
SIDE_BY_SIDE = 1
TOP_AND_BOTTOM = 2


def run(clip, name, **options):
    """The output, and the texts of the warnings."""
    with warnings.catch_warnings(record=True, action="always", category=VideoWarning) as caught:
        inpaint_video(Inventor(), clip, f"{clip.parent}/{name}", masks=box(9), progress=False, **options)
    return clip.parent / name, [str(warning.message) for warning in caught]


def with_tones(path, codec, layout, options=None):
    """A clip in which channel n plays 400 + 200 n hertz."""
    with av.open(str(path), "w") as container:
        picture = container.add_stream("mpeg4", 25, width=96, height=72)
        sound = container.add_stream(codec, 48000, options, layout=layout)
        container.mux(picture.encode(av.VideoFrame.from_ndarray(wall(), "rgb24")) + picture.encode())
        hertz = 400 + 200 * np.arange(sound.codec_context.channels)[:, None]
        samples = 0.2 * np.sin(2 * np.pi * hertz * np.arange(9600) / 48000)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", layout)
        frame.rate = 48000
        frame.pts = 0
        frame.time_base = Fraction(1, 48000)
        container.mux(sound.encode(frame) + sound.encode())
    return path


def spatial_box(order, parts):
    """Google's SA3D box. `parts` says which part of the sound field each channel holds."""
    return struct.pack(f">4sBBIBBI{len(parts)}I", b"SA3D", 0, 0, order, 0, 0, len(parts), *parts)


def tones(path):
    """The number of the tone that each channel plays. It must play no other."""
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("fltp")
        frames = [planar.to_ndarray() for frame in container.decode(audio=0) for planar in resampler.resample(frame)]
    levels = np.abs(np.fft.rfft(np.hstack(frames), 48000))[:, 400::200]
    assert ((levels > 0.1 * levels.max()).sum(1) == 1).all()
    return levels.argmax(1).tolist()


def marking(path):
    """The layout that a player finds: in the container of an MP4 or MOV file, and else in the track."""
    options = {"codec_whitelist": "none"} if path.suffix in (".mp4", ".mov") else {}
    with av.open(str(path), container_options=options) as container:
        return container.streams.audio[0].codec_context.layout.name


SPATIAL_SOURCES = {
    "aac": ("in.mp4", "aac", "4.0", "ambisonic 1"),
    "pcm": ("in.mov", "pcm_s16le", "4.0", "ambisonic 1"),
    "second order": ("in.mov", "pcm_s24le", "9 channels", "ambisonic 2"),
    "opus with a stereo pair": ("in.mkv", "libopus", "ambisonic 1+stereo", "ambisonic 1+stereo"),
}


@pytest.mark.parametrize("source", SPATIAL_SOURCES)
@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "webm"])
def test_spatial_sound_is_never_mixed_and_only_mov_loses_its_marking(tmp_path, source, ending):
    name, codec, stored_layout, layout = SPATIAL_SOURCES[source]
    channels = av.AudioLayout(layout).nb_channels
    if codec == "libopus":
        clip = with_tones(tmp_path / name, codec, stored_layout, {"mapping_family": "2"})
    else:
        clip = with_tones(tmp_path / name, codec, stored_layout)
        add_to_last_track(clip, spatial_box(int(layout[-1]), range(channels)))
    assert marking(clip) == layout

    output, told = run(clip, f"out.{ending}")
    assert tones(output) == list(range(channels))
    if ending == "mov":
        assert len(told) == 1 and "spatial sound of track 1 without its ambisonic marking" in told[0]
    else:
        assert marking(output) == layout and not told


def test_spatial_aac_is_copied_into_mp4_even_without_metadata(tmp_path):
    clip = add_to_last_track(with_tones(tmp_path / "in.mp4", "aac", "4.0"), spatial_box(1, range(4)))
    output, _ = run(clip, "out.mp4", metadata=False)
    with av.open(str(clip)) as before, av.open(str(output)) as after:
        assert list(map(bytes, after.demux(audio=0))) == list(map(bytes, before.demux(audio=0)))
    assert marking(output) == "ambisonic 1"


@pytest.mark.parametrize("ending", ["mp4", "webm"])
def test_parts_in_another_order_are_sorted(tmp_path, ending):
    clip = add_to_last_track(with_tones(tmp_path / "in.mov", "pcm_s16le", "4.0"), spatial_box(1, [0, 3, 1, 2]))
    output, _ = run(clip, f"out.{ending}")
    assert marking(output) == "ambisonic 1" and tones(output) == [0, 2, 3, 1]


@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "webm"])
def test_a_sound_track_that_cannot_be_read_is_named(tmp_path, ending):
    clip = with_tones(tmp_path / "in.mov", "pcm_s16le", "4.0")
    before, _, after = clip.read_bytes().rpartition(b"stts")
    clip.write_bytes(before + b"free" + after)
    _, told = run(clip, f"out.{ending}")
    assert len(told) == 1 and "leaves out track 1 (audio)" in told[0]


def marked_by_box(folder, codec="libx264"):
    clip = write_clip(folder / "in.mp4", FRAMES, codec, "yuv420p")
    return add_to_last_track(clip, b"st3d\0\0\0\0\2")


def marked_in_the_track(folder):
    return write_clip(folder / "in.mp4", FRAMES, options={"x264-params": "frame-packing=4"})


def marked_by_matroska(folder, mode="left_right", codec="ffv1"):
    return write_clip(folder / "in.mkv", FRAMES, codec, setup=lambda stream: stream.metadata.update(stereo_mode=mode))


@pytest.mark.parametrize(
    ("make", "kind"),
    [(marked_by_box, SIDE_BY_SIDE), (marked_in_the_track, TOP_AND_BOTTOM), (marked_by_matroska, SIDE_BY_SIDE)],
)
@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv", "webm"])
def test_a_3d_clip_keeps_its_marking(tmp_path, make, kind, ending):
    clip = make(tmp_path)
    output, told = run(clip, f"out.{ending}")
    assert Clip(output).packing == Packing(kind, is_right_first=False) and not told
    assert Clip(output).pixel_aspect == Clip(clip).pixel_aspect
    assert error(pictures(output)[2], pictures(clip)[2], ~box(0, 14, 40)) < 3


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_an_mp4_keeps_the_box_that_headsets_read(tmp_path, codec):
    output, _ = run(marked_by_box(tmp_path, codec), "out.mp4")
    assert b"st3d\0\0\0\0\2" in output.read_bytes()


def test_the_eyes_are_never_swapped(tmp_path):
    clip = marked_by_matroska(tmp_path, "right_left", "libx264")
    output, told = run(clip, "out.webm")
    assert Clip(output).packing == Packing(SIDE_BY_SIDE, is_right_first=True) and not told
    output, told = run(clip, "out.mp4")
    assert Clip(output).packing is None
    assert len(told) == 1 and "loses the clip's 3D marking" in told[0]


def test_pictures_name_the_marking_that_they_lose(tmp_path):
    _, told = run(marked_by_box(tmp_path), "frames/")
    assert told == ["pictures cannot hold the 3D marking of the clip"]


def test_the_3d_marking_goes_with_the_metadata(tmp_path):
    output, told = run(marked_by_box(tmp_path), "out.mp4", metadata=False)
    assert Clip(output).packing is None and not told
