"""Colours on their way between clips and folders of frames, judged by the formulas of the standards."""

import struct
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, PngImagePlugin

from incondiff_diffusers import InputError
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.images import Photo, read_context, read_photo, save_photo
from incondiff_diffusers.images.curves import srgb_light
from incondiff_diffusers.images.spaces import build_profile, colour_from_codes
from incondiff_diffusers.video import Clip, inpaint_video
from incondiff_diffusers.video.writer import Writer

from helpers.videos import Inventor, box, covered, decoded, wall, write_clip

HOLES = [box(22 * number) for number in range(4)]
TAGS = "colorspace", "color_range", "color_primaries", "color_trc"
LIGHT = {"mDCV": (34000, 16000, 13250, 34500, 7500, 3000, 15635, 16450, 10**7, 50), "cLLI": (9_000_000, 3_000_000)}
D65 = 0.3127, 0.329


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()


def run(clip, output, masks=HOLES):
    inpaint_video(Inventor(), clip, output, masks=masks, progress=False)
    return output


def tinted(colour):
    """A faint texture around a colour, in floats."""
    return ((wall() - 120.0) / 6 + colour).clip(0, 255) / 255


def write_frames(picture, info, dtype=np.uint8):
    for number, frame in enumerate(covered([255 * picture] * 4, HOLES)):
        pixels = np.rint(frame / 255 * np.iinfo(dtype).max).astype(dtype)
        save_photo(Photo(pixels, info=info), f"frames/{number}.png")


def signal(frame):
    """R'G'B' in [0, 1] from a frame's planes at video levels, by the matrix that it is tagged with."""
    bits, (kr, kb) = frame.format.components[0].bits, {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}[frame.colorspace]
    assert frame.color_range == 1
    planes = (np.frombuffer(p, "u1" if bits == 8 else "<u2").reshape(p.height, -1)[:, : p.width] for p in frame.planes)
    y, u, v = (cv2.resize(plane / 2 ** (bits - 8), (frame.width, frame.height)) for plane in planes)
    y, u, v = (y - 16) / 219, (u - 128) / 224, (v - 128) / 224
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return np.dstack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue])


def bias(a, b, where):
    """The largest difference between the channels' means, in 8-bit levels."""
    return 255 * np.abs((a - b)[where].mean(0)).max()


def hlg_clip(count):
    def setup(stream):
        for name, value in zip(TAGS, (9, 1, 9, 18), strict=True):
            setattr(stream.codec_context, name, value)

    frames = [np.uint8(255 * tinted((220, 150, 60)))] * count
    options = {"x265-params": "log-level=none:bframes=0"}
    return write_clip("in.mov", frames, "libx265", "yuv420p10le", setup=setup, options=options)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("ending", ["mp4", "mov", "mkv"])
def test_a_10_bit_clip_is_written_however_short_it_is(ending, count, monkeypatch):
    """x265 takes a timestamp that it has not set from memory, so it may happen to pass. Each one is looked at."""
    clip, delays, write = hlg_clip(count), [], Writer.write

    def watching(writer, frame):
        if not isinstance(output := writer.output, SimpleNamespace):
            writer.output = SimpleNamespace(
                close=output.close,
                mux=lambda packet: delays.append((packet.pts - packet.dts) * packet.time_base) or output.mux(packet),
            )
        write(writer, frame)

    monkeypatch.setattr(Writer, "write", watching)
    frames = decoded(run(clip, f"out.{ending}", HOLES[:count]))
    assert [round(25 * frame.time) for frame in frames] == list(range(count)) and frames[0].color_trc == 18
    assert delays and all(0 <= seconds < 1 for seconds in delays)


def test_a_10_bit_clip_becomes_frames_of_its_own_colours():
    clip = hlg_clip(4)
    frame = read_photo(f"{run(clip, 'frames/')}00001.png")
    assert frame.colour.dtype == np.uint16 and frame.info["cicp"] == (9, 18)
    assert bias(frame.to_float(), signal(decoded(clip)[1]), ~HOLES[1]) < 0.2
    assert bias(frame.to_float(), signal(decoded(clip)[1]), HOLES[1]) < 1


P3 = build_profile(srgb_light(np.linspace(0, 1, 256)), (*D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06))
SPACES = {
    "PQ": (colour_from_codes((9, 16), False, "") | {"light": LIGHT}, np.uint16, (190, 170, 200), (9, 1, 9, 16)),
    "HLG": (colour_from_codes((9, 18), False, ""), np.uint16, (230, 200, 215), (9, 1, 9, 18)),
    "P3 by codes": (colour_from_codes((12, 13), False, ""), np.uint16, (20, 220, 30), (1, 1, 12, 13)),
    "P3 by profile": ({"icc_profile": P3}, np.uint8, (235, 25, 20), (1, 1, 12, 13)),
    "sRGB by profile": (
        {"icc_profile": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()},
        *(np.uint8, (235, 25, 20), (1, 1, 1, 1)),
    ),
    "untagged": ({}, np.uint8, (30, 40, 50), (1, 1, 1, 1)),
}


@pytest.mark.parametrize("space", SPACES)
def test_frames_keep_their_colours_as_frames_and_as_a_clip(space):
    info, dtype, colour, tags = SPACES[space]
    write_frames(picture := tinted(colour), info, dtype)
    before, after = read_photo("frames/1.png"), read_photo(f"{run('frames', 'out/')}1.png")
    assert after.info == before.info and bias(after.to_float(), picture, HOLES[1]) < 1.5
    assert_array_equal(after.colour[~dilate(HOLES[1], 6)], before.colour[~dilate(HOLES[1], 6)])
    frame, is_hdr = decoded(run("frames", "out.mp4"))[1], space in ("PQ", "HLG")
    assert tuple(getattr(frame, name) for name in TAGS) == tags
    assert frame.format.name == ("yuv420p10le" if is_hdr else "yuv420p")
    assert all(bias(signal(frame), picture, part) < (0.4 if is_hdr else 1.5) for part in (HOLES[1], ~HOLES[1]))


def test_light_levels_go_from_frames_to_a_clip_and_back():
    write_frames(tinted((150, 150, 150)), SPACES["PQ"][0], np.uint16)
    assert struct.unpack("2I", Clip(run("frames", "out.mp4")).side_data["CONTENT_LIGHT_LEVEL"]) == (900, 300)
    assert read_photo(f"{run('out.mp4', 'again/')}00000.png").info["light"] == LIGHT


def test_a_gamut_that_video_has_no_code_for_goes_into_one_that_holds_it():
    adobe = {"icc_profile": build_profile(np.linspace(0, 1, 256) ** 2.2, (*D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06))}
    write_frames(picture := tinted((60, 200, 80)), adobe)
    assert decoded(run("frames", "out.mp4"))[1].color_primaries == 9
    back = read_context(f"{run('out.mp4', 'again/')}00001.png", read_photo("frames/1.png"))[0]
    assert bias(back / 255, picture, HOLES[1]) < 4


def test_hdr_frames_among_others_are_refused():
    write_frames(tinted((90, 90, 90)), {})
    save_photo(Photo(wall(), info=SPACES["PQ"][0]), "frames/2.png", force=True)
    with pytest.raises(InputError, match=r"2\.png is HDR \(PQ\) but .*0\.png has other colours"):
        run("frames", "out.mp4")


@pytest.mark.parametrize("is_new", [False, True], ids=["gAMA", "cICP"])
def test_frames_that_ffmpeg_took_from_a_bt709_clip_go_back_unchanged(is_new):
    chunks, picture = PngImagePlugin.PngInfo(), np.uint8(255 * tinted((30, 40, 50)))
    chunks.add(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000))
    chunks.add(*((b"cICP", bytes([1, 1, 0, 1])) if is_new else (b"gAMA", struct.pack(">I", 50994))))
    for number, frame in enumerate(covered([picture] * 4, HOLES)):
        Image.fromarray(frame).save(f"frames/{number}.png", pnginfo=chunks)
    frame = decoded(run("frames", "out.mp4"))[1]
    assert [getattr(frame, name) for name in TAGS] == [1] * 4 and frame.format.name == "yuv420p"
    assert bias(signal(frame), picture / 255, HOLES[1] | True) < 1
    assert_array_equal(read_context("frames/0.png", Photo(picture))[0][~HOLES[0]], picture[~HOLES[0]])
    save_photo(read_photo("frames/0.png"), "still.jpg")
    assert "icc_profile" not in Image.open("still.jpg").info


def test_frames_of_any_format_are_read_or_refused_by_name():
    for number, ending in enumerate(("png", "gif", "ppm", "tga", "pgm")):
        Image.fromarray(wall()).convert("L" if ending == "pgm" else "RGB").save(f"frames/{number}.{ending}")
    cv2.imwrite("frames/5.ppm", deep := wall().astype(np.uint16) * 256 + 77)
    for beside in ("0.dng", "notes.txt"):
        Path("frames", beside).write_text("no frame")
    run("frames", "out/", HOLES[0])
    assert sorted(file.name for file in Path("out").iterdir()) == [f"{number}.png" for number in range(6)]
    assert_array_equal(read_photo("out/5.png").colour[:, 40:], deep[:, 40:, ::-1])
    Path("frames/6.exr").write_bytes(b"v/1\x01")
    with pytest.raises(InputError, match=r"6\.exr.* is OpenEXR"):
        run("frames", "out.mp4", HOLES[0])
    Image.fromarray(wall()).save("frames/6.gif", save_all=True, append_images=[Image.fromarray(wall(1))])
    with pytest.raises(InputError, match=r"6\.gif is an animation"):
        run("frames", "out.mp4", HOLES[0])
