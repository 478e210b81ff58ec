"""A stretch of a clip, a clean photo as context, the scenery, and the places to check."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from incondiff_diffusers import InputError, VideoWarning
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.cli import main
from incondiff_diffusers.video import inpaint_video

from helpers.videos import Inventor, MagentaFinder, box, covered, decoded, error, pictures, wall, write_clip

SHAPE = 120, 200
GROUND = wall(0, *SHAPE)
STANDING = box(40, 40, 30, SHAPE)
HOLES = [STANDING] * 15 + [box(40 + 8 * step, 40, 30, SHAPE) for step in range(15)]
"""Someone stands for 0.6 s, and then walks off."""


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("in.mp4", covered([GROUND] * 30, HOLES), sounds=["aac"])


def run(output="out.mp4", clip="in.mp4", pipe=None, **options):
    return inpaint_video(pipe or Inventor(), clip, output, progress=False, force=True, **options)


@pytest.mark.parametrize("how", [{"masks": HOLES}, {"remove": "square", "segmenter": MagentaFinder()}])
def test_the_whole_clip_serves_a_stretch_as_views(how):
    result = run(start=0.08, end=0.4, **how)
    assert (result.frames, result.shots, result.places) == (8, 1, [])
    assert [round(frame.time, 3) for frame in decoded("out.mp4")] == [round(0.04 * step, 3) for step in range(8)]
    assert max(error(frame, GROUND, STANDING) for frame in pictures("out.mp4")) < 3


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_a_stretch_has_its_own_sound_in_step(name):
    run(name, masks=HOLES, start=0.12, end=0.36)
    with av.open(name) as container:
        sounds = list(container.decode(audio=0))
    samples = np.concatenate([sound.to_ndarray()[0] for sound in sounds])
    with av.open(name) as container:
        first = next(container.decode(video=0)).time
    assert sounds[0].time - first + (np.abs(samples) > 0.2).argmax() / 48000 == pytest.approx(0.08, abs=0.01)
    assert len(samples) / 48000 == pytest.approx(0.24, abs=0.04)


def test_the_saved_masks_of_a_stretch_can_be_passed_back():
    with pytest.warns(VideoWarning, match="cannot hold track 1"):
        run("frames/", remove="square", segmenter=MagentaFinder(), start=0.8, end=1, save_mask="masks")
    names = [f"{number:05}.png" for number in range(20, 25)]
    assert sorted(file.name for file in Path("frames").iterdir()) == names
    assert sorted(file.name for file in Path("masks").iterdir()) == names
    assert run(masks="masks", start=0.8, end=1).frames_filled == 5


@pytest.mark.parametrize(
    ("times", "cause"), [((2, None), "ends at 1.2"), ((0.5, 0.5), "after the start"), ((-1, None), "0 or more")]
)
def test_a_stretch_outside_the_clip_is_refused(times, cause):
    with pytest.raises(InputError, match=cause):
        run(masks=HOLES, start=times[0], end=times[1])
    assert not Path("out.mp4").exists()


def test_what_no_frame_saw_is_listed_unless_a_clean_photo_shows_it():
    clip = write_clip("standing.mp4", covered([GROUND] * 15, HOLES[:15]))
    (place,) = run(clip=clip, masks=STANDING).places
    left, top, right, bottom = place.box
    assert (place.first, place.last, place.reason) == (0, 14, "invented")
    assert 25 < left <= 40 and 25 < top <= 40 and 70 <= right < 85 and 70 <= bottom < 85
    assert run(clip=clip, masks=STANDING, context_image=GROUND).places == []
    assert max(error(frame, GROUND, STANDING) for frame in pictures("out.mp4")) < 3


def test_the_command_takes_these_and_prints_the_places(monkeypatch, capsys):
    monkeypatch.setattr("incondiff_diffusers.cli.video.load_pipeline", lambda _: Inventor())
    Image.fromarray(STANDING).save("mask.png")
    Image.fromarray(GROUND).save("clean.png")
    line = "video in.mp4 --masks mask.png --start 0.2 --end 0.4 -o out.mp4 --force"
    assert main(line.split()) == 0
    assert "1. frames 5 to 9, " in capsys.readouterr().out
    assert main([*line.split(), "--context", "clean.png"]) == 0
    assert "no place in the fill is doubtful" in capsys.readouterr().out


def test_a_still_in_which_the_background_has_changed_is_not_copied():
    later = GROUND.copy()
    later[15:95, 10:100] = 20, 200, 20
    frames = covered([GROUND] * 15 + [later] * 15, [STANDING] * 20 + [np.zeros(SHAPE, bool)] * 10)
    holes = [STANDING] * 15 + [box(10, 15, 90, SHAPE)] * 5 + [np.zeros(SHAPE, bool)] * 10
    run(clip=write_clip("changing.mp4", frames), masks=holes, end=0.4)
    assert max(frame[STANDING][:, 1].mean() for frame in pictures("out.mp4")) < 140


def test_a_loose_outline_leaves_the_scenery_around_a_walker_alone():
    class Loose(MagentaFinder):
        def _things(self, rgb):
            return [found._replace(outline=dilate(found.outline, 12)) for found in super()._things(rgb)]

    shape = 120, 320
    holes = [box(10 + 6 * number, 50, 20, shape) for number in range(45)]
    clip = write_clip("walk.mp4", covered([wall(0, *shape)] * 45, holes))
    run(clip=clip, remove="square", segmenter=Loose(), save_mask="masks")
    mask = np.asarray(Image.open("masks/00022.png")) > 0
    assert mask[holes[22]].all()
    assert not mask[~dilate(holes[22], 10)].any()
