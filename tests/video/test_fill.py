"""What ends up in the hole."""

import gc
from itertools import pairwise

import cv2
import numpy as np
import pytest

from incondiff_diffusers import VideoWarning
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.video import Clip, inpaint_video
from incondiff_diffusers.video.propagation import HeldFrame
from incondiff_diffusers.video.tracking import Tracker

from helpers.videos import (
    HEIGHT,
    WIDTH,
    Inventor,
    MagentaFinder,
    box,
    covered,
    error,
    is_magenta,
    pictures,
    wall,
    write_clip,
)


@pytest.fixture
def removed(tmp_path):
    def run(truth, holes, pipe=None):
        clip = write_clip(tmp_path / "in.mkv", covered(truth, holes))
        result = inpaint_video(pipe or Inventor(), clip, tmp_path / "out.mp4", masks=holes, force=True, progress=False)
        return pictures(tmp_path / "out.mp4"), result

    return run


def worst(frames, truth, holes):
    return max(error(*three) for three in zip(frames, truth, holes, strict=True) if three[2].any())


def test_a_still_camera_gets_the_real_background_without_the_pipeline(removed):
    truth, holes = [wall()] * 30, [box(4 * number - 28) for number in range(30)]
    frames, result = removed(truth, holes)
    assert worst(frames, truth, holes) < 2.5
    assert (result.frames, result.frames_filled, result.shots, result.pipeline_calls) == (30, 27, 1, 0)
    assert error(frames[0], truth[0]) < 2


@pytest.mark.slow
def test_a_moving_camera_with_parallax_and_changing_exposure(removed):
    far, near = wall(0, 60, 300), wall(1, 60, 300)
    truth = [np.vstack([far[:, 2 * n : 2 * n + 160], near[:, 4 * n : 4 * n + 160]]) for n in range(16)]
    truth = [(frame * (1.2 - 0.025 * n)).clip(0, 255).astype(np.uint8) for n, frame in enumerate(truth)]
    holes = [box(50 + 2 * n, 12, 24, (120, 160)) | box(70, 84, 24, (120, 160)) for n in range(16)]
    frames, result = removed(truth, holes)
    assert result.shots == 1
    assert worst(frames, truth, holes) < 5  # The texture's contrast is 30.


@pytest.mark.slow
@pytest.mark.parametrize(("hidden_for", "calls"), [(60, {0}), (300, {1, 2})])
def test_what_shows_only_much_later_reaches_the_first_frame_through_a_view(removed, hidden_for, calls):
    """A still of a few seconds later is copied directly. A later one may have other light, so the pipeline fills."""
    truth, holes = [wall()] * (hidden_for + 10), [box(30)] * hidden_for + [box(70)] * 10
    frames, result = removed(truth, holes)
    assert worst(frames, truth, holes) < 3
    assert result.pipeline_calls in calls


@pytest.mark.slow
def test_a_still_from_a_panning_camera_is_copied_directly_and_one_with_parallax_is_not(removed):
    far, near = wall(0, 60, 300), wall(1, 60, 300)
    holes = [box(100 - n, 12, 24, (120, 160)) & (n < 40) for n in range(45)]
    pan, walk = ([np.vstack([far[:, n : n + 160], near[:, k * n : k * n + 160]]) for n in range(45)] for k in (1, 3))
    frames, result = removed(pan, holes)
    assert worst(frames, pan, holes) < 4 and result.pipeline_calls == 0
    removed(walk, holes, pipe := Inventor())
    assert pipe.calls[0], "the pipeline gets views"


@pytest.mark.slow
def test_only_what_no_frame_saw_is_invented(removed):
    truth = [wall(0, 200, 400)] * 6
    holes = [box(20, 20, 20, (200, 400)) | box(100 + 50 * n, 130, 40, (200, 400)) for n in range(6)]
    frames, _ = removed(truth, holes, pipe := Inventor())
    assert len(pipe.shapes) == 1 and max(pipe.shapes[0]) < 120
    assert max(error(frame[100:], truth[0][100:], hole[100:]) for frame, hole in zip(frames, holes, strict=True)) < 2.5
    assert not any(is_magenta(frame).any() for frame in frames)


@pytest.mark.slow
def test_an_invention_stays_as_it_is(removed):
    frames, result = removed([wall()] * 40, [box(30)] * 40)
    assert not any(is_magenta(frame).any() for frame in frames)
    assert error(frames[0], frames[-1], box(30)) < 1.5
    assert result.pipeline_calls == 1


@pytest.mark.slow
def test_an_invention_moves_with_the_scene(removed):
    scene = wall(0, 96, 200)
    holes = [box(90 - number, 30, 30, (96, 140)) for number in range(30)]
    frames, _ = removed([scene[:, number : number + 140] for number in range(30)], holes)
    patches = [frame[hole] for frame, hole in zip(frames, holes, strict=True)]
    assert max(error(a, b) for a, b in pairwise(patches)) < 3  # Two inventions differ by about 35.


def test_nothing_crosses_a_cut(removed):
    green = (wall(1) * [0.3, 1, 0.3]).astype(np.uint8)
    truth, holes = [wall(0)] * 7 + [green] * 7, [box(30)] * 7 + [box(70)] * 7
    pipe = Inventor()
    frames, result = removed(truth, holes, pipe)
    assert result.shots == 2
    assert pipe.calls == [[], []]
    assert all(frame[box(30)][:, 0].mean() > 90 for frame in frames[:7])


@pytest.mark.slow
def test_a_large_frame_keeps_its_own_detail(removed):
    truth = [wall(0, 720, 1280, grain=0.7)] * 3
    holes = [box(x, 300, 100, (720, 1280)) for x in (200, 500, 800)]
    frames, _ = removed(truth, holes)
    assert worst(frames, truth, holes) < 4  # Through working size it would be 10.


@pytest.mark.slow
def test_the_frames_held_do_not_grow_with_the_clip(removed):
    held = []

    class Counting(Inventor):
        def __call__(self, *arguments, **options):
            held.append(sum(type(item) is HeldFrame for item in gc.get_objects()))
            return super().__call__(*arguments, **options)

    truth = [wall(0)] * 100 + [wall(1)] * 50
    removed(truth, [box(30)] * 150, Counting())
    assert len(held) == 2 and max(held) <= 38


@pytest.mark.parametrize("count", [1, 2])
def test_the_real_pipeline_fills_the_shortest_clips(removed, tiny_pipe, count):
    frames, result = removed([wall()] * count, [box(30)] * count, tiny_pipe)
    assert len(frames) == count and result.pipeline_calls == 1
    assert not any(is_magenta(frame).any() for frame in frames)


def test_a_frame_that_is_all_hole_comes_from_its_neighbours(removed):
    holes = [np.full((HEIGHT, WIDTH), number == 2) for number in range(5)]
    frames, _ = removed([wall()] * 5, holes)
    assert error(frames[2], wall()) < 2.5


def walker(positions):
    """A textured magenta square over a still wall."""
    frames, skin = [], (wall(5, 20, 20) * [0.5, 0.3, 0.5] + [150, 0, 150]).clip(0, 255)
    for x in positions:
        frames.append(wall(0, HEIGHT, 200))
        frames[-1][24:44, x : x + 20] = skin
    return frames


@pytest.mark.slow
@pytest.mark.parametrize("misses", [(), (0,), (2, 3)])
def test_masks_are_tracked_between_segmented_frames_and_through_misses(tmp_path, misses):
    clip, finder = write_clip(tmp_path / "in.mkv", walker(range(10, 133, 3))), MagentaFinder(misses)
    inpaint_video(Inventor(), clip, tmp_path / "out.mp4", remove="square", segmenter=finder, progress=False)
    frames = pictures(tmp_path / "out.mp4")
    assert not any(is_magenta(frame).any() for frame in frames)
    assert max(error(frame, wall(0, HEIGHT, 200)) for frame in frames) < 2.5
    assert len(finder.shapes) <= 5 + 4 * len(misses)


def test_what_jumps_too_far_to_track_is_segmented_in_every_frame(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", walker([5, 150, 60, 175, 30, 110, 85]))
    inpaint_video(Inventor(), clip, tmp_path / "out.mp4", remove="square", segmenter=MagentaFinder(), progress=False)
    assert not any(is_magenta(frame).any() for frame in pictures(tmp_path / "out.mp4"))


def test_finding_nothing_says_so(tmp_path):
    clip = write_clip(tmp_path / "in.mkv", [wall()] * 3)
    with pytest.warns(VideoWarning, match="found no square"):
        result = inpaint_video(Inventor(), clip, tmp_path / "out.mp4", remove="square", segmenter=MagentaFinder())
    assert result.frames_filled == 0
    assert error(pictures(tmp_path / "out.mp4")[1], wall()) < 2.5


def test_a_wide_margin_moves_with_its_thing_and_leaves_no_trail(tmp_path):
    frames, holes = [], []
    for number in range(21):
        frames.append(wall(0, 160, 360))
        frames[-1][45:115, 30 + 10 * number : 100 + 10 * number] = wall(5, 70, 70) * [0.4, 0.6, 0.4] + [150, 0, 150]
        holes.append(box(18 + 10 * number, 33, 94, (160, 360)))
    clip = Clip(write_clip(tmp_path / "in.mkv", frames))
    with (tmp_path / "scratch").open("w+b") as file:
        tracked = list(Tracker(clip, lambda rgb, number, part: dilate(is_magenta(rgb), 12), file))
    for mask, hole, frame in zip(tracked, holes, frames, strict=True):
        assert mask[is_magenta(frame)].all()
        assert mask.sum() < 1.3 * hole.sum()


@pytest.mark.slow
def test_background_that_an_outline_took_in_does_not_stay_masked(tmp_path):
    frames = [wall(0, 120, 360) for _ in range(31)]
    for number, frame in enumerate(frames):
        frame[30:90, 90 + 6 * number : 120 + 6 * number] = wall(5, 60, 30) * [0.4, 0.6, 0.4] + [150, 0, 150]

    def loosely(rgb, number, part):
        return is_magenta(rgb) | box(30 + 6 * number, 30, 60, (120, 360))

    with (tmp_path / "scratch").open("w+b") as file:
        tracked = list(Tracker(Clip(write_clip(tmp_path / "in.mkv", frames)), loosely, file))
    assert all(mask[is_magenta(frame)].all() for mask, frame in zip(tracked, frames, strict=True))
    assert not tracked[30][:, :150].any()


@pytest.mark.slow
def test_the_number_of_threads_changes_no_frame(removed, monkeypatch):
    far = wall(0, 120, 300)
    truth, holes = (
        [far[:, 3 * n : 3 * n + 160] for n in range(16)],
        [box(90 - 5 * n, 40, 30, (120, 160)) for n in range(16)],
    )
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(cv2, "getNumThreads", lambda threads=threads: threads)
        results.append(removed(truth, holes)[0])
    assert np.array_equal(*results)
