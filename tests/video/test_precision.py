"""Deep clips and frames are seen as ordinary pictures, and filled with all their bits."""

from pathlib import Path

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from incondiff_diffusers import VideoWarning
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.images import read_photo, save_photo
from incondiff_diffusers.video import Clip, FrameFolder, inpaint_video

from helpers.encodings import ENCODINGS, psnr, with_more_bits
from helpers.videos import Inventor, box, decoded, wall

pytestmark = pytest.mark.slow
PICTURE = with_more_bits(np.uint8(np.interp(wall(), (wall().min(), wall().max()), (0, 255))))
HOLES = [box(22 * number) for number in range(4)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("frames").mkdir()


def write_frames(encoding, holes):
    ending = "tif" if encoding.dtype == np.float32 else "png"
    for number, hole in enumerate(holes):
        save_photo(encoding.photo(np.where(hole[..., None], 0, PICTURE)), f"frames/{number}.{ending}")
    return ending


@pytest.mark.parametrize("name", ["16 bits", "dark linear", "12 bits in 16", "floats above 1", "PQ"])
def test_deep_frames_are_filled_more_exactly_than_8_bits_can_be(name):
    encoding = ENCODINGS[name]
    ending = write_frames(encoding, HOLES)
    inpaint_video(Inventor(), "frames", "out/", masks=HOLES, progress=False)
    before, after = (read_photo(f"{folder}/1.{ending}") for folder in ("frames", "out"))
    outside = ~dilate(HOLES[1], 6)
    assert_array_equal(after.colour[outside], before.colour[outside], strict=True)
    rounded = np.rint(255 * PICTURE) / 255
    assert psnr(encoding.picture(after)[HOLES[1]], PICTURE[HOLES[1]]) > psnr(rounded, PICTURE) + 3


def test_dark_frames_are_seen_bright_and_stay_dark_in_a_video():
    write_frames(ENCODINGS["12 bits in 16"], HOLES)
    clip = FrameFolder("frames")
    assert np.abs(clip.rgb(next(clip.frames("")).planes) - 255 * PICTURE)[~HOLES[0]].mean() < 0.5
    inpaint_video(Inventor(), clip, "out.mp4", masks=HOLES, progress=False)
    assert decoded("out.mp4")[1].to_ndarray(format="rgb24").mean() == pytest.approx(255 * PICTURE.mean() / 16, abs=1.5)


def test_a_video_says_that_it_clips_values_above_1():
    write_frames(ENCODINGS["floats above 1"], HOLES)
    with pytest.warns(VideoWarning, match="clips the values above 1"):
        inpaint_video(Inventor(), "frames", "out.mp4", masks=HOLES, progress=False)


def test_the_pipeline_fills_a_pq_clip_at_its_depth(bundled):
    with av.open("in.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=PICTURE.shape[1], height=len(PICTURE), pix_fmt="yuv444p12le")
        stream.codec_context.color_primaries = 9
        stream.codec_context.color_trc = 16
        for _ in range(2):
            frame = av.VideoFrame.from_ndarray(ENCODINGS["PQ"].photo(PICTURE).colour, format="rgb48le")
            frame.color_primaries = 9
            frame.color_trc = 16
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    clip = Clip("in.mkv")
    assert clip.rgb(next(clip.frames("")).planes).std() > 0.8 * 255 * PICTURE.std()
    inpaint_video(bundled, clip, "out/", masks=HOLES[1], progress=False)
    levels = read_photo("out/00000.png").colour[HOLES[1]] / 257
    assert np.abs(levels - np.rint(levels)).mean() > 0.2
