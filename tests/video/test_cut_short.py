"""A file that ends early is refused. One that only looks so is not."""

import io

import av
import pytest

from incondiff_diffusers import InputError
from incondiff_diffusers.mining.video import extract_frames
from incondiff_diffusers.video import Clip

from helpers.videos import wall, write_clip

FRAMES = [wall(seed, 32, 48) for seed in range(12)]
KINDS = [("in.mkv", "libx264", "aac"), ("in.webm", "libvpx-vp9", "libopus"), ("in.mp4", "libx264", "aac")]


def index_first(stream):
    if stream.container.format.name == "mp4":
        stream.container.container_options["movflags"] = "faststart"


def packet_starts(path):
    with av.open(str(path)) as container:
        return sorted(packet.pos for packet in container.demux() if packet.size)


@pytest.mark.parametrize(("name", "codec", "sound"), KINDS)
def test_a_clip_is_refused_wherever_it_breaks_off(tmp_path, name, codec, sound):
    clip = write_clip(tmp_path / name, FRAMES, codec, "yuv420p", sounds=[sound], setup=index_first)
    whole = clip.read_bytes()
    assert Clip(clip).count == 12
    starts = packet_starts(clip)
    for start in [*starts[8::6], starts[-1]]:
        for end in (start, start + 2):
            clip.write_bytes(whole[:end])
            with pytest.raises(InputError, match="truncated or damaged at"):
                Clip(clip)


def test_an_unfinished_download_of_full_size_is_refused(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", FRAMES)
    whole = clip.read_bytes()
    clip.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(InputError, match="truncated or damaged at"):
        Clip(clip)


@pytest.mark.parametrize(("name", "codec", "sound"), KINDS)
def test_sound_may_outlast_the_picture(tmp_path, name, codec, sound):
    clip = write_clip(tmp_path / name, FRAMES[:2], codec, "yuv420p", sounds=[sound])
    assert Clip(clip).count == 2


def test_bytes_after_the_end_are_passed_over(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", FRAMES)
    clip.write_bytes(clip.read_bytes() + bytes(100))
    assert Clip(clip).count == 12


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def test_a_streamed_recording_ends_where_it_was_stopped(tmp_path):
    pipe = Pipe()
    with av.open(pipe, "w", "matroska") as container:
        stream = container.add_stream("mjpeg", 25, width=48, height=32, pix_fmt="yuvj420p")
        for picture in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    clip = tmp_path / "in.mkv"
    clip.write_bytes(pipe.getvalue())
    assert Clip(clip).count == 12
    clip.write_bytes(pipe.getvalue()[: packet_starts(clip)[7] + 20])
    assert Clip(clip).count == 7


def test_mining_keeps_the_frames_before_the_break_and_says_so(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", FRAMES)
    clip.write_bytes(clip.read_bytes()[: packet_starts(clip)[7]])
    skipped = []
    assert extract_frames(clip, tmp_path / "frames", skipped)
    assert skipped == [f"part of {clip} cannot be read as a video (the file ends early)"]
