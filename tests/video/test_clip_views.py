"""A clip as a source of views: on its own, inside a motion photo, and beside one."""

import io
import struct
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from incondiff_diffusers import (
    DroppedDataWarning,
    InputError,
    SkippedFileWarning,
    choose_views,
    read_frame,
    remove_objects,
)
from incondiff_diffusers.base.fields import dilate
from incondiff_diffusers.cli import main
from incondiff_diffusers.clips.footage import Footage
from incondiff_diffusers.images import read_photo
from incondiff_diffusers.pipeline.album import own_footage

from helpers.figures import keyed_segmenter, pure, shot
from helpers.pipelines import difference
from helpers.videos import wall, write_clip

FRAMES = [shot(60 + number // 3, [100 + 6 * number]) for number in range(20)]
"""Someone walks through a picture that pans a little."""
PHOTO = FRAMES[0]
HOLE = dilate(pure(PHOTO), 3)
IDENTIFIER = "0B1C2D3E-0000-4000-8000-123456789ABC"

pytestmark = pytest.mark.filterwarnings("ignore::incondiff_diffusers.DroppedDataWarning")


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip.mp4", FRAMES)


@pytest.fixture
def inpaint(bundled, monkeypatch):
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: bundled)
    Image.fromarray(HOLE).save("mask.png")
    return lambda line: main(["inpaint", *line.split()])


def error_in_hole(result):
    return difference(read_photo(result).rgb[HOLE], shot(60)[HOLE])


def picture(kind, attributes=None, **options):
    file = io.BytesIO()
    if attributes:
        options["xmp"] = (
            '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            f'<rdf:Description xmlns:GCamera="http://ns.google.com/photos/1.0/camera/" {attributes}/>'
            "</rdf:RDF></x:xmpmeta>"
        ).encode()
    if kind == "heic":
        pillow_heif.from_pillow(Image.fromarray(PHOTO)).save(file, quality=95, **options)
    else:
        Image.fromarray(PHOTO).save(file, "JPEG", quality=95, **options)
    return file.getvalue()


def samsung_trailer(fields):
    """Each field's type, name and content; then their directory, which counts back from its own start."""
    blocks = [struct.pack("<HHI", 0, kind, len(name)) + name + content for kind, name, content in fields]
    directory = b"SEFH" + struct.pack("<II", 107, len(fields))
    for index, (kind, _, _) in enumerate(fields):
        directory += struct.pack("<HHII", 0, kind, sum(map(len, blocks[index:])), len(blocks[index]))
    return b"".join(blocks) + directory + struct.pack("<I", len(directory)) + b"SEFT"


def box(kind, content):
    return struct.pack(">I", 8 + len(content)) + kind + content


def samsung_heic(movie):
    still = picture("heic")
    pointer = b"mpv2" + struct.pack(">II", len(still) + 8, len(movie))
    return still + box(b"mpvd", movie) + box(b"sefd", samsung_trailer([(0xA30, b"MotionPhoto_Data", pointer)]))


def samsung_with_preview(movie):
    preview = write_clip(Path("preview.mp4"), FRAMES[:2]).read_bytes()
    fields = [(0xA33, b"MotionPhoto_AutoPlay", preview), (0xA30, b"MotionPhoto_Data", movie)]
    return picture("jpg", 'GCamera:MotionPhoto="1"') + samsung_trailer(fields)


LAYOUTS = {
    "google_old.jpg": lambda movie: (
        picture("jpg", f'GCamera:MicroVideo="1" GCamera:MicroVideoOffset="{len(movie)}"') + movie
    ),
    "google.MP.jpg": lambda movie: picture("jpg", 'GCamera:MotionPhoto="1"') + picture("jpg") + movie,
    "google.heic": lambda movie: picture("heic", 'GCamera:MotionPhoto="1"') + box(b"mpvd", movie),
    "samsung_old.jpg": lambda movie: picture("jpg") + samsung_trailer([(0xA30, b"MotionPhoto_Data", movie)]),
    "samsung.jpg": samsung_with_preview,
    "samsung.heic": samsung_heic,
}


def motion_photo(name, movie=None):
    Path(name).write_bytes(LAYOUTS[name](movie or Path("clip.mp4").read_bytes()))
    return name


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_of_motion_photo_gives_its_picture_and_its_clip(name):
    footage = own_footage(motion_photo(name))
    assert difference(read_photo(name).rgb, PHOTO) < 6
    assert footage.clip.count == len(FRAMES)
    assert difference(footage.photo(13).rgb, FRAMES[13]) < 2


@pytest.mark.parametrize(("identifier", "is_pair"), [(IDENTIFIER, True), (IDENTIFIER[:-1] + "D", False), (None, True)])
def test_a_live_photo_has_the_mov_beside_it_unless_that_belongs_to_another(identifier, is_pair):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x927C] = b"Apple iOS\0" + IDENTIFIER.encode()
    Path("IMG_1.JPG").write_bytes(picture("jpg", exif=exif.tobytes()))
    tags = b"com.apple.quicktime.content.identifier" + identifier.encode() if identifier else b""
    Path("IMG_1.MOV").write_bytes(write_clip(Path("live.mov"), FRAMES).read_bytes() + box(b"free", tags))
    assert (own_footage("IMG_1.JPG") is not None) == is_pair


def test_a_clip_is_turned_as_a_player_shows_it():
    turned = [np.rot90(frame, -1) for frame in FRAMES]
    movie = write_clip(Path("turned.mp4"), turned, setup=lambda stream: stream.set_display_rotation(90)).read_bytes()
    assert difference(own_footage(motion_photo("google.MP.jpg", movie)).photo(5).rgb, FRAMES[5]) < 2


@pytest.mark.slow
def test_a_motion_photo_is_its_own_context_and_the_result_has_no_clip(bundled, inpaint):
    name = motion_photo("google.MP.jpg")
    with pytest.warns(DroppedDataWarning, match="motion photo's video"):
        result = bundled(name, HOLE, ignore_strangers=False)
    assert error_in_hole(result.images[0]) < 8
    assert bundled(name, HOLE, []).context_used == [[]]
    assert error_in_hole(remove_objects(bundled, name, "moving").images[0]) < 8
    assert inpaint(f"{name} --remove moving -o out.jpg") == 0
    assert error_in_hole("out.jpg") < 8
    assert b"ftyp" not in Path("out.jpg").read_bytes()
    assert own_footage("out.jpg") is None


@pytest.mark.parametrize("damage", [lambda movie: movie[: len(movie) // 2], lambda movie: bytes(len(movie))])
def test_a_damaged_clip_gives_a_warning_and_the_photo_is_still_filled(tiny_pipe, damage):
    name = motion_photo("google_old.jpg", damage(Path("clip.mp4").read_bytes()))
    with pytest.warns(SkippedFileWarning, match="filled without its clip"):
        result = tiny_pipe(name, HOLE, num_inference_steps=2)
    assert (np.asarray(result.images[0]) != read_photo(name).rgb)[HOLE].any()


@pytest.mark.slow
def test_a_clip_serves_wherever_a_folder_does(bundled, inpaint, capsys):
    Image.fromarray(PHOTO).save("photo.png")
    named = remove_objects(bundled, PHOTO, "person", "clip.mp4", segmenter=keyed_segmenter())
    assert error_in_hole(named.images[0]) < 6
    assert inpaint("photo.png --mask mask.png --context clip.mp4 --keep-strangers -o out.png") == 0
    assert error_in_hole("out.png") < 6
    assert "chose clip.mp4 at 0." in capsys.readouterr().out


@pytest.mark.slow
def test_a_still_of_a_clip_is_filled_from_the_rest(inpaint):
    assert inpaint("clip.mp4 --time 0.41 --remove moving -o out.png") == 0
    assert difference(read_photo("out.png").rgb[pure(FRAMES[10])], shot(63)[pure(FRAMES[10])]) < 6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("clip.mp4 --mask mask.png", "choose a frame with --time"),
        ("clip.mp4 --time 5 --mask mask.png", "runs from 0 to 0.8 seconds"),
        ("clip.mp4 --time 0 --mask mask.png --context clip.mp4 --context-mask mask.png", "takes no --context-mask"),
    ],
)
def test_refusals_name_their_cause(inpaint, capsys, line, cause):
    assert inpaint(f"{line} -o out.png") != 0
    assert cause in capsys.readouterr().err


def test_the_frame_that_is_chosen_sees_the_hole_and_is_sharp():
    frames = [cv2.GaussianBlur(frame, (0, 0), 1.2) for frame in FRAMES]
    frames[1], frames[14] = FRAMES[1], FRAMES[14]
    (view,) = choose_views(PHOTO, HOLE, write_clip(Path("shaken.mp4"), frames), 1)
    assert difference(view.rgb, FRAMES[14]) < 2


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "clip.h264"])
def test_a_time_names_the_frame_that_a_player_shows(name):
    write_clip(Path(name), FRAMES, options={"crf": "5", "g": "8"})
    for seconds, number in ((0, 0), (0.279, 7), (0.3, 7), (0.8, 19)):
        assert difference(read_frame(name, seconds).rgb, FRAMES[number]) < 3
    with pytest.raises(InputError, match="runs from 0"):
        read_frame(name, float("nan"))


def test_memory_does_not_grow_with_the_length_of_the_clip():
    def peak(count):
        footage = Footage(write_clip(Path("long.mp4"), [wall(0, 160, 220)] * count))
        tracemalloc.start()
        assert sum(still.photo().size == (220, 160) for still in footage.stills(4)) >= 4
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(400) < 1.2 * peak(40)
