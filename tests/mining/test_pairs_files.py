"""Pixels that are not square, MegaDepth's parts, and a manifest behind a link."""

from fractions import Fraction

from PIL import Image

from incondiff_diffusers.cli import main
from incondiff_diffusers.mining.video import extract_frames
from incondiff_diffusers.sources.layouts import find_sources

from helpers.videos import wall, write_clip


def test_frames_are_mined_with_square_pixels(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    clip = write_clip(tmp_path / "a.mp4", [wall()], setup=widen)
    (frame,) = extract_frames(clip, tmp_path / "frames", [])
    assert Image.open(frame).size == (128, 72)


def test_the_parts_of_a_megadepth_landmark_are_one_scene(tmp_path):
    for part in ("0001/dense0", "0001/dense1", "0002/dense0"):
        for folder in ("images", "sparse"):
            (tmp_path / part / folder).mkdir(parents=True)
        (tmp_path / part / "sparse/points3D.txt").touch()
    assert [source.scene for source in find_sources(tmp_path)] == ["0001", "0001", "0002"]


def test_force_writes_through_a_link(scenes_dir, tmp_path):
    (target := tmp_path / "kept.csv").write_text("old")
    (link := tmp_path / "pairs.csv").symlink_to(target)
    assert main(["pairs", str(scenes_dir), "-o", str(link), "--force", "--min-overlap", "0", "--min-angle", "0"]) == 0
    assert link.is_symlink() and "scene,image,context" in target.read_text("utf-8-sig")
