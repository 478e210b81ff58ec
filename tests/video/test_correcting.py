"""Nobody is left behind, and what was found can be chosen, seen and mended."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from incondiff_diffusers import InputError
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import read_photo, save_photo
from incondiff_diffusers.video import Clip, inpaint_video

from helpers.videos import Inventor, MagentaFinder, box, covered, error, is_magenta, pictures, wall, write_clip

SHAPE = 120, 240
GROUND = (wall(0, *SHAPE) // 2 + 90).astype(np.uint8)
SKIN = (wall(5, 40, 16) * [0.5, 0.3, 0.5] + [150, 0, 150]).clip(0, 255)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.video.load_pipeline", lambda options: Inventor())


def with_walkers(frame, *places):
    frame = frame.copy()
    for x, y in places:
        frame[y : y + 40, x : x + 16] = SKIN
    return frame


def run(frames, **options):
    options = {"segmenter": MagentaFinder(), "progress": False, "force": True} | options
    inpaint_video(Inventor(), write_clip(Path("in.mkv").absolute(), frames), "out.mp4", **options)
    return pictures("out.mp4")


@pytest.mark.slow
@pytest.mark.parametrize("pan", [0, 2])
@pytest.mark.parametrize("visit", [range(4, 11), range(21, 22)])
def test_someone_who_comes_and_goes_between_two_looks(visit, pan):
    scene, finder = wall(0, 120, 320), MagentaFinder()
    frames = [with_walkers(scene[:, pan * n : pan * n + 240], *[(6 * n, 30)] * (n in visit)) for n in range(31)]
    assert not any(is_magenta(frame).any() for frame in run(frames, remove="square", segmenter=finder))
    assert len(finder.shapes) < 16, "most frames need no look"


@pytest.mark.slow
def test_a_limb_that_swings_out_between_two_looks_needs_no_further_look():
    frames, finder = [with_walkers(GROUND, (40 + 2 * number, 40)) for number in range(21)], MagentaFinder()
    for number in (4, 5, 6):
        frames[number][46:54, 56 + 2 * number : 90 + 2 * number] = SKIN[0, 0]
    assert not any(is_magenta(frame).any() for frame in run(frames, remove="square", segmenter=finder))
    assert finder.shapes == [SHAPE] * 3


def test_a_change_that_is_not_sought_stays_and_is_segmented_only_in_its_surroundings():
    frames, finder = [with_walkers(GROUND, (10 + 2 * number, 10)) for number in range(11)], MagentaFinder()
    frames[5][90:102, 200:212] = 255
    assert run(frames, remove="square", segmenter=finder)[5][92:100, 202:210].min() > 230
    assert finder.shapes[:2] == [SHAPE] * 2 and len(finder.shapes) == 3 and max(finder.shapes[2]) < 100


@pytest.mark.slow
def test_a_shadow_that_fades_for_two_frames_stays_masked():
    frames = [with_walkers(GROUND, (10 + 4 * number, 20 + number)) for number in range(30)]
    for number, frame in enumerate(frames):
        if number not in (14, 15):
            frame[52 + number : 60 + number, 26 + 4 * number : 106 + 4 * number] //= 2
    run(frames, remove="square", save_mask="masks")
    for number in (14, 15):
        assert np.asarray(Image.open(f"masks/{number:05}.png"))[56 + number, 56 + 4 * number : 90 + 4 * number].all()


@pytest.mark.slow
def test_a_shadow_that_is_missed_in_the_first_and_the_last_frame_stays_masked():
    frames = [with_walkers(GROUND, (10 + 4 * number, 20 + number)) for number in range(30)]
    for number in range(1, 29):
        frames[number][52 + number : 60 + number, 26 + 4 * number : 106 + 4 * number] //= 2
    run(frames, remove="square", save_mask="masks")
    for number in (0, 29):
        assert np.asarray(Image.open(f"masks/{number:05}.png"))[56 + number, 56 + 4 * number : 90 + 4 * number].all()


@pytest.mark.slow
@pytest.mark.parametrize("pan", [-5, 5])
def test_a_shadow_that_fades_at_the_edge_of_a_pan_stays_masked(pan):
    scene = (wall(0, 120, 540) // 2 + 90).astype(np.uint8)
    frames = [with_walkers(scene[:, 150 + pan * n : 390 + pan * n], (100, 20 + n)) for n in range(30)]
    for number, frame in enumerate(frames):
        if number not in (14, 15):
            frame[52 + number : 60 + number, 116:] //= 2
    run(frames, remove="square", save_mask="masks")
    for number in (14, 15):
        assert np.asarray(Image.open(f"masks/{number:05}.png"))[56 + number, 150:].all()


@pytest.mark.slow
def test_a_long_shadow_that_slides_along_itself_goes_in_every_frame():
    rows = [20 + round(25 * np.sin(np.pi * number / 59)) for number in range(60)]  # He ends where he began.
    frames = [with_walkers(GROUND, (10 + 2 * number, row)) for number, row in enumerate(rows)]
    for number, (frame, row) in enumerate(zip(frames, rows, strict=True)):
        frame[row + 36 : row + 40, 26 + 2 * number :] //= 2
    # The shadow has 400 pixels or more. A few that no frame shows in time are invented.
    assert max((np.abs(frame.astype(int) - GROUND).max(2) > 25).sum() for frame in run(frames, remove="square")) < 10


@pytest.mark.slow
@pytest.mark.filterwarnings("error:found no")
def test_whatever_moved_goes_without_a_model_except_where_it_is_protected():
    frames = [with_walkers(GROUND, (3 * number, 10), (220 - 3 * number, 70)) for number in range(70)]
    protect = np.indices(SHAPE)[0] >= 60
    filled = run(frames, remove="moving", segmenter=object(), protect=protect, mask_grow=3)
    assert max(np.abs(frame[:60].astype(int) - GROUND[:60]).max() for frame in filled) < 25
    assert all(error(after, before, protect) < 3 for after, before in zip(filled, frames, strict=True))


@pytest.mark.slow
def test_the_fill_from_a_still_camera_has_living_grain():
    rng, holes = np.random.default_rng(0), [box(60 + number // 2, 30, 40, SHAPE) for number in range(40)]
    frames = [(GROUND + rng.normal(0, 5, (*SHAPE, 1))).astype(np.uint8) for _ in holes]
    inpaint_video(Inventor(), write_clip("in.mkv", covered(frames, holes)), "out/", masks=holes, progress=False)
    flicker = np.diff([read_photo(path).rgb.astype(float) for path in sorted(Path("out").iterdir())], axis=0)[5:30]
    assert 0.8 < flicker[:, 35:65, 80:96].std() / flicker[:, 35:65, 180:220].std() < 1.25


@pytest.mark.slow
def test_a_shadow_and_a_racket_go_with_their_owner():
    frames = [with_walkers(GROUND, (10 + 5 * number, 40)) for number in range(30)]
    for number, frame in enumerate(frames):
        x = 26 + 5 * number
        frame[75:81, x : x + 40] //= 2
        frame[46:56, x : x + 12] = 20, 20, 230
    assert max(np.abs(frame.astype(int) - GROUND).max() for frame in run(frames, remove="square")) < 25


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"remove": "square", "keep": [(18, 30)]},
        {"remove": "square", "keep": [(78, 30, 15)]},
        {"at": [(208, 90)]},
        {"at": [(148, 90, 15)]},
    ],
)
def test_one_of_two_walkers_is_kept_or_taken(options):
    frames = [with_walkers(GROUND, (10 + 4 * number, 10), (200 - 4 * number, 70)) for number in range(24)]
    for before, after in zip(frames, run(frames, **options), strict=True):
        assert error(after[:55], before[:55]) < 2.5 and not is_magenta(after[55:]).any()


@pytest.mark.parametrize(
    ("spot", "cause"), [((5, 5, 9), "frames 0 to 2"), ((500, 5), "outside"), ((5, 5), "nothing at 5,5")]
)
def test_bad_spots(spot, cause):
    with pytest.raises(InputError, match=cause):
        run([GROUND] * 3, at=[spot])


@pytest.mark.slow
def test_saved_masks_can_be_mended_and_passed_back():
    frames = [with_walkers(GROUND, (10 + 9 * number, 40)) for number in range(12)]
    frames[5][5:15, 200:210] = 255  # Litter, which the segmenter does not know.
    first = run(frames, remove="square", save_mask="masks")
    assert len(list(Path("masks").iterdir())) == 12
    assert_array_equal(run(frames, masks="masks"), first)
    Image.fromarray((np.asarray(Image.open("masks/00005.png")) > 0) | box(200, 5, 10, SHAPE)).save("masks/00005.png")
    assert first[5][5:15, 200:210].min() > 230 > run(frames, masks="masks")[5][5:15, 200:210].max()


@pytest.fixture
def shots():
    """A folder of 16-bit frames and one of masks."""
    holes = [box(20 * number) for number in range(4)]
    frames = [257 * frame.astype(np.uint16) ^ 37 for frame in covered([wall()] * 4, holes)]
    for folder, contents in {"frames": frames, "masks": holes}.items():
        Path(folder).mkdir()
        for number, picture in zip((8, 9, 10, 11), contents, strict=True):
            save_photo(read_photo(picture), f"{folder}/shot {number}.png")
    return frames, holes


def test_a_folder_of_frames_comes_back_exact_away_from_the_holes(shots):
    assert main(["video", "frames", "--masks", "masks", "-o", "new/clean/"]) == 0
    for number, frame, hole in zip((8, 9, 10, 11), *shots, strict=True):
        result = read_photo(f"new/clean/shot {number}.png")
        assert_array_equal(result.colour[~dilate(hole, 6)], frame[~dilate(hole, 6)])
        assert error(result.rgb, wall(), hole) < 2


def test_frames_become_a_video_and_a_video_frames(shots):
    assert main(["video", "frames", "--masks", "masks", "--fps", "30000/1001", "-o", "out.mp4"]) == 0
    assert float(Clip("out.mp4").rate) == pytest.approx(29.97, abs=0.01) and error(pictures("out.mp4")[2], wall()) < 2.5
    assert main(["video", "out.mp4", "--masks", "masks", "-o", "again/"]) == 0
    away = ~dilate(shots[1][2], 6)
    assert_array_equal(read_photo("again/00002.png").rgb[away], pictures("out.mp4")[2][away])


def test_folders_are_not_overwritten_or_mixed(shots, capsys):
    Path("old").mkdir()
    cv2.imwrite("old/shot 8.png", wall())
    for output, cause in {
        "frames --force": "one of the inputs",
        "masks": "one of the inputs",
        "old": "already holds",
    }.items():
        assert main(["video", "frames", "--masks", "masks", "-o", *output.split()]) == 1
        assert cause in capsys.readouterr().err
    cv2.imwrite("old/holiday.png", wall())
    assert main(["video", "frames", "--masks", "masks", "-o", "old", "--force"]) == 1
    cv2.imwrite("frames/shot 12.png", wall()[:50])
    assert main(["video", "frames", "--masks", "masks", "-o", "out.mp4"]) == 1
    assert "would pass for a frame" in (told := capsys.readouterr().err) and "shot 12.png is 96x50" in told
