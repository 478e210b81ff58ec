"""What a video keeps, how masks are given, and what is refused."""

import os
import resource
import signal
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from incondiff_diffusers import InputError, VideoWarning
from incondiff_diffusers.cli import main
from incondiff_diffusers.video import Clip, inpaint_video

from helpers.videos import Inventor, MagentaFinder, box, covered, decoded, error, is_magenta, pictures, wall, write_clip

HOLES = [box(6 * number) for number in range(12)]
FRAMES = covered([wall()] * 12, HOLES)


def run(clip, name="out.mp4", masks=HOLES, pipe=None, **options):
    inpaint_video(pipe or Inventor(), clip, clip.with_name(name), masks=masks, progress=False, **options)
    return clip.with_name(name)


def is_clean(path):
    return not any(is_magenta(frame).any() for frame in pictures(path))


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "in.mp4", FRAMES)


@pytest.mark.parametrize("name", ["out.mp4", "out.MOV", "out.mkv", "out.webm"])
def test_uneven_timestamps_are_kept(tmp_path, name):
    times = [0, 33, 70, 100, 300, 310, 350, 400, 433, 466, 900, 940]
    output = run(write_clip(tmp_path / "in.mp4", FRAMES, times=times), name)
    assert [round(1000 * frame.time) for frame in decoded(output)] == times
    assert is_clean(output)


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "libx264"), ("in.avi", "mpeg4"), ("in.ts", "libx264")])
def test_rate_and_duration_are_kept(tmp_path, name, codec):
    output = run(write_clip(tmp_path / name, FRAMES, codec, "yuv420p", options={}))
    with av.open(str(output)) as container:
        assert (container.streams.video[0].average_rate, container.duration) == (25, 480_000)
    assert decoded(output)[0].time == 0


@pytest.mark.parametrize(("degrees", "flip"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_masks_are_for_the_upright_picture(tmp_path, degrees, flip):
    clip = write_clip(tmp_path / "in.mov", FRAMES, setup=lambda stream: stream.set_display_rotation(degrees, flip))
    output = run(clip, masks=[np.rot90(hole, degrees // 90)[:, :: -1 if flip else 1] for hole in HOLES])
    assert Clip(output).matrix == Clip(clip).matrix is not None
    assert error(pictures(output)[5], wall()) < 2 and is_clean(output)


def test_the_segmenter_sees_the_picture_as_it_is_shown(tmp_path):
    def setup(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    finder, clip = MagentaFinder(), write_clip(tmp_path / "in.mp4", FRAMES[:2], setup=setup)
    assert is_clean(run(clip, masks=None, remove="square", segmenter=finder))
    assert {Fraction(*shape) for shape in finder.shapes} == {2}


@pytest.mark.parametrize(("name", "stretch"), [("out.mp4", 1), ("out.mkv", 2)])
def test_wide_pixels_are_kept_with_masks_as_stored_or_as_shown(tmp_path, name, stretch):
    clip = write_clip(
        tmp_path / "in.mp4", FRAMES, setup=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    output = run(clip, name, masks=[hole.repeat(stretch, 1) for hole in HOLES])
    assert Clip(output).pixel_aspect == 2 and is_clean(output)


def levels(frame):
    """The mean of each plane."""
    kind = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return np.array([np.frombuffer(p, kind).reshape(p.height, -1)[:, : p.width].mean() for p in frame.planes])


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "tags"),
    [
        ("libx264", "yuv420p", (1, 1, 1, 1)),
        ("libx264", "yuv422p", (5, 2, 5, 6)),
        ("libx264", "yuv420p", (1, 2, 12, 13)),
        ("libx265", "yuv420p10le", (9, 1, 9, 18)),
    ],
)
def test_depth_range_matrix_and_tags_are_kept(tmp_path, codec, pix_fmt, tags):
    names = "colorspace", "color_range", "color_primaries", "color_trc"

    def setup(stream):
        for name, value in zip(names, tags, strict=True):
            setattr(stream.codec_context, name, value)

    class Echo(Inventor):
        """Hands back the colour beside the hole, which takes it to RGB and back."""

        def __call__(self, photo, hole, *views, **options):
            result = super().__call__(photo, hole, *views, **options)
            result.images[0].colour[hole] = photo.colour[0, 0]
            return result

    clip = write_clip(
        tmp_path / "in.mp4", [np.full((72, 96, 3), (40, 170, 90), np.uint8)] * 3, codec, pix_fmt, setup=setup
    )
    before, after = decoded(clip)[1], decoded(run(clip, masks=box(8, 8, 60), pipe=Echo()))[1]
    assert tuple(getattr(after, name) for name in names) == tags
    assert after.format.name == before.format.name
    assert np.abs(levels(after) - levels(before)).max() < (2 if "10" in pix_fmt else 0.6)


def test_hdr10_keeps_its_light_levels(tmp_path):
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:max-cll=900,300:{display}"}
    clip = write_clip(tmp_path / "in.mp4", FRAMES, "libx265", "yuv420p10le", options=options)
    before, after = Clip(clip).side_data, Clip(run(clip)).side_data
    assert all(after[name] == before[name] for name in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"))
    with pytest.raises(InputError, match="would lose the clip's 10 bits"):
        run(clip, "out.webm")


@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [("ffv1", "yuv420p"), ("png", "rgb24"), ("png", "rgba"), ("mjpeg", "yuvj420p"), ("png", "gray")],
)
def test_odd_sizes_and_other_layouts_keep_their_look(tmp_path, codec, pix_fmt):
    clip = write_clip(tmp_path / ("in.mov" if codec == "png" else "in.mkv"), [wall(0, 71, 95)] * 2, codec, pix_fmt)
    output = run(clip, masks=[box(9, shape=(71, 95)), box(50, shape=(71, 95))])
    before, after = pictures(clip)[1], pictures(output)[1]
    assert error(after, before) < 2.5
    assert np.abs(after.mean((0, 1)) - before.mean((0, 1))).max() < 0.7


def sound(path, track):
    """The codec, the language, the packets, and when the beep starts."""
    with av.open(str(path)) as container:
        stream = container.streams.audio[track]
        packets = list(container.demux(stream))
        frames = [frame for packet in packets for frame in packet.decode()]
        loudest = max(np.abs(frame.to_ndarray()).max() for frame in frames)
        first = next(frame for frame in frames if np.abs(frame.to_ndarray()).max() > loudest / 2)
        start = first.time + np.argmax(np.abs(first.to_ndarray()[0]) > loudest / 2) / first.rate
        codec, data = stream.codec_context.codec.canonical_name, b"".join(map(bytes, packets))
        return codec, stream.language, data, start - decoded(path)[0].time


@pytest.mark.parametrize(
    ("source", "name", "codecs"),
    [
        ("in.mov", "out.mov", ["aac", "pcm_mulaw"]),
        ("in.mov", "out.mkv", ["aac", "aac"]),
        ("in.mov", "out.mp4", ["aac", "aac"]),
        ("in.mov", "out.webm", ["opus", "opus"]),
        ("in.ts", "out.mp4", ["aac", "ac3"]),
    ],
)
def test_every_sound_track_is_copied_or_else_encoded_and_stays_in_step(tmp_path, source, name, codecs):
    clip = write_clip(tmp_path / source, FRAMES, sounds=["aac", "ac3" if source == "in.ts" else "pcm_mulaw"])
    output = run(clip, name)
    for track, codec in enumerate(codecs):
        before, after = sound(clip, track), sound(output, track)
        assert after[:2] == (codec, before[1])
        assert after[3] == pytest.approx(before[3], abs=0.008)
        if codec == before[0] and source != "in.ts":
            assert after[2] == before[2]


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
def test_the_sound_of_a_trimmed_clip_stays_in_step(tmp_path, name):
    whole = write_clip(tmp_path / "whole.mp4", FRAMES, sounds=["aac"])
    with av.open(str(whole)) as source, av.open(str(tmp_path / "in.mp4"), "w") as trimmed:
        tracks = [trimmed.add_stream_from_template(stream) for stream in source.streams]
        for packet in (packet for packet in source.demux() if packet.size):
            shift = round(Fraction(3, 25) / packet.time_base)
            packet.pts -= shift
            packet.dts -= shift
            packet.stream = tracks[packet.stream.index]
            trimmed.mux(packet)
    *_, beep_start = sound(run(tmp_path / "in.mp4", name, masks=box(30)), 0)
    assert beep_start == pytest.approx(0.2 - 3 / 25, abs=0.008)


def test_a_tag_that_is_not_utf_8_stops_nothing(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", FRAMES, setup=lambda stream: stream.container.metadata.update(title="Cafe"))
    clip.write_bytes(clip.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert b"Caf" in run(clip, "out.mkv").read_bytes()


def test_subtitles_are_copied_or_else_named_as_left_out(tmp_path, clip):
    (tmp_path / "a.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nHello\n")
    with av.open(str(tmp_path / "in.mkv"), "w") as joined:
        for source in (sources := [av.open(str(path)) for path in (clip, tmp_path / "a.srt")]):
            joined.add_stream_from_template(source.streams[0])
        for source, stream in zip(sources, joined.streams, strict=True):
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = stream
                joined.mux(packet)
    with av.open(str(run(tmp_path / "in.mkv", "out.mkv"))) as container:
        assert bytes(next(container.demux(subtitles=0))) == b"Hello"
    with pytest.warns(VideoWarning, match=r"track 1 \(subtitle\)"):
        run(tmp_path / "in.mkv")


def mask_folder(folder, holes=HOLES):
    folder.mkdir()
    for number, hole in enumerate(holes):
        Image.fromarray(hole).save(folder / f"frame {number}.png")
    (folder / "._frame 1.png").write_bytes(b"made by macOS")
    (folder / "Thumbs.db").touch()
    return folder


def test_a_folder_of_masks_is_in_natural_order(tmp_path, clip):
    assert is_clean(run(clip, masks=mask_folder(tmp_path / "masks")))


def test_a_compressed_mask_video_and_an_animated_png(tmp_path, clip):
    white = [255 * hole[..., None].repeat(3, 2).astype(np.uint8) for hole in HOLES]
    assert is_clean(run(clip, masks=write_clip(tmp_path / "m.mp4", white, pix_fmt="yuv420p", options={"crf": "32"})))
    first, *rest = map(Image.fromarray, white)
    first.save(tmp_path / "m.png", save_all=True, append_images=rest)
    assert is_clean(run(clip, "other.mp4", masks=tmp_path / "m.png"))


def test_one_mask_serves_every_frame_and_can_be_grown(tmp_path):
    clip = write_clip(tmp_path / "in.mp4", covered([wall()] * 3, [box(30)] * 3))
    Image.fromarray(box(36, 30, 8)).save(tmp_path / "mask.png")
    assert not is_clean(run(clip, "tight.mp4", masks=tmp_path / "mask.png"))
    assert is_clean(run(clip, masks=tmp_path / "mask.png", mask_grow=9))


def test_masks_that_do_not_fit_are_refused_before_any_fill(tmp_path, clip):
    pipe = Inventor()
    for masks, message in [
        (mask_folder(tmp_path / "few", HOLES[:11]), "has 11 pictures but clip .* has 12 frames"),
        (mask_folder(tmp_path / "one", HOLES[:1]), "has 1 picture but"),
        (mask_folder(tmp_path / "turned", [*HOLES[:11], HOLES[11].T]), r"frame 11.png' is 72x96"),
        (write_clip(tmp_path / "short.mp4", FRAMES[:3]), "has 3 frames but"),
        (clip, "like a film rather than a mask"),
        (tmp_path / "none", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            run(clip, masks=masks, pipe=pipe)
    assert not pipe.calls and not [*tmp_path.glob("out*"), *tmp_path.glob(".*")]


def test_nothing_is_overwritten_without_force_and_the_clip_never(tmp_path, clip):
    (tmp_path / "out.mp4").write_text("mine")
    (tmp_path / "link.mp4").symlink_to(clip)
    for name, force, message in [
        ("out.mp4", False, "already exists"),
        ("in.mp4", True, "one of the inputs"),
        ("link.mp4", True, "one of the inputs"),
        ("out.png", False, "end it with"),
    ]:
        with pytest.raises(InputError, match=message):
            run(clip, name, force=force)
    assert (tmp_path / "out.mp4").read_text() == "mine"
    assert is_clean(run(clip, force=True))


def test_bad_clips_name_their_cause(tmp_path, clip):
    whole = write_clip(tmp_path / "whole.avi", FRAMES, "ffv1").read_bytes()
    (tmp_path / "cut.avi").write_bytes(whole[: len(whole) * 2 // 3])
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile in.mp4\n")
    clear = np.dstack([wall(), 255 * box(9).astype(np.uint8)])
    for path, message in [
        (tmp_path / "cut.avi", "truncated or damaged at"),
        (tmp_path / "text.mp4", "not a video format"),
        (tmp_path / "list.mp4", "not a video format"),
        (f"concat:{clip}", "does not exist as a file"),
        (write_clip(tmp_path / "clear.mov", [clear], "png", "rgba"), "transparency"),
        (write_clip(tmp_path / "fields.mp4", FRAMES, options={"x264-params": "tff=1"}), "interlaced"),
    ]:
        with pytest.raises(InputError, match=message):
            Clip(path)


def test_the_command_takes_names_that_mean_something_to_ffmpeg(tmp_path, tiny_pipe, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_pipe.save_pretrained("tiny")
    write_clip(tmp_path / "pipe:1 é%d.mp4", FRAMES)
    Image.new("L", (96, 72)).save("black.png")
    command = ["video", "pipe:1 é%d.mp4", "--checkpoint", "tiny", "-o", "pipe:2.mp4", "--masks"]
    assert main([*command, str(mask_folder(tmp_path / "masks"))]) == 0
    assert is_clean(tmp_path / "pipe:2.mp4")
    assert main([*command, "black.png"]) == 1
    assert main([*command, "black.png", "--force"]) == 0
    assert "incondiff: warning: the masks mark nothing" in capsys.readouterr().err


def test_a_killed_command_leaves_the_folder_as_it_was(tmp_path, clip, monkeypatch):
    class Killed(Inventor):
        def __call__(self, *arguments, **options):
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("incondiff_diffusers.cli.video.load_pipeline", lambda options: Killed())
    Image.fromarray(box(30)).save(mask := tmp_path / "mask.png")
    (output := tmp_path / "out.mp4").write_text("mine")
    assert main(["video", str(clip), "--masks", str(mask), "-o", str(output), "--force"]) == 130
    assert sorted(tmp_path.iterdir()) == [clip, mask, output] and output.read_text() == "mine"


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, clip):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"was not written .* free some space"):
            run(clip)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [clip]


@pytest.mark.slow
def test_a_missing_extra_gives_the_line_that_installs_it():
    code = "import sys; sys.modules['av'] = None; from incondiff_diffusers.cli import main; sys.exit(main())"
    arguments = ["video", "in.mp4", "--masks", "m.png", "-o", "out.mp4"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 1 and 'pip install ".[video]"' in done.stderr
