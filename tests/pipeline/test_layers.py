"""A result as layers: flattening them gives the result, and each view lies where it belongs."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.ExifTags import Base
from psd_tools import PSDImage
from psd_tools.composite import composite
from psd_tools.constants import Resource

from incondiff_diffusers import InputError, remove_everywhere, remove_objects
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import LayeredPhoto, Photo, read_photo, save_layers, save_photo
from incondiff_diffusers.images.colour import to_depth
from incondiff_diffusers.images.layer_files import check_layers_format
from incondiff_diffusers.images.layered import PhotoLayer
from incondiff_diffusers.images.signature import is_signed

from helpers.encodings import ENCODINGS, LINEAR, psnr, with_more_bits
from helpers.figures import SCENE, keyed_segmenter, shot
from helpers.pipelines import make_pipe, seeded

pytestmark = pytest.mark.slow
RGB = shot(40)
VIEW = shot(60)
HOLE = np.pad(np.ones((30, 30), bool), ((60, 70), (90, 100)))
DEEP = ENCODINGS["dark linear"].photo(with_more_bits(RGB))
RAMP = np.broadcast_to(np.linspace(0.2, 1, RGB.shape[1], dtype=np.float32), HOLE.shape)
PHOTOS = {
    "8 bits": (Photo(RGB), 8),
    "16 bits": (DEEP, 16),
    "grey": (Photo(DEEP.colour[..., :1]), 16),
    "alpha": (Photo(DEEP.colour, to_depth(RAMP, np.uint16), DEEP.info), 16),
    "floats above 1": (ENCODINGS["floats above 1"].photo(with_more_bits(RGB)), 32),
    "8 bits as floats": (Photo(RGB / 255), 8),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: make_pipe("guided"))
    Image.fromarray(HOLE).save("mask.png")


def run(photo, hole, views, **options):
    options = {"generator": seeded(), "ignore_strangers": False, "output_type": "photo"} | options
    return make_pipe("guided")(photo, hole, views, return_layers=True, **options)


def flattened(document):
    """The colour and the alpha of the visible layers. psd-tools' own compositing clips at 1."""
    colour = np.zeros((document.height, document.width, 3))
    alpha = np.zeros((document.height, document.width, 1))
    for layer in (layer for layer in document if layer.visible):
        box = np.s_[layer.top : layer.bottom, layer.left : layer.right]
        cover = layer.numpy("shape") * (layer.numpy("mask") if layer.has_mask() else 1)
        colour[box] = cover * layer.numpy("color") + (1 - cover) * colour[box]
        alpha[box] = cover + (1 - cover) * alpha[box]
    return colour / alpha, alpha[..., 0]


@pytest.mark.parametrize("extend", [None, (8, 4, 0, 0)])
@pytest.mark.parametrize("kind", PHOTOS)
def test_flattening_the_layers_gives_the_result(kind, extend):
    photo, depth = PHOTOS[kind]
    output = run(photo, HOLE, VIEW, extend=extend)
    result = output.images[0]
    save_layers(output.layers[0], "out.psd")
    document = PSDImage.open("out.psd")
    assert [(layer.name, layer.visible) for layer in document] == [("Photo", True), ("Fill", True), ("View 1", False)]
    assert document.depth == depth
    assert document.image_resources.get_data(Resource.ICC_PROFILE) == photo.info.get("icc_profile")
    assert_allclose(document[0].numpy("color"), to_depth(photo.colour, np.float32), atol=1e-7)
    colour, alpha = flattened(document)
    assert_allclose(colour, result.to_float(), atol=1e-6)
    assert_allclose(alpha, 1 if result.alpha is None else to_depth(result.alpha, np.float32), atol=1e-6)
    if result.alpha is None and depth < 32:
        for picture in (composite(document)[0], document.numpy()):
            assert_allclose(picture, to_depth(result.colour, np.float32), atol=1e-6)


@pytest.mark.parametrize("kind", ["8 bits", "16 bits", "grey", "floats above 1"])
def test_flattening_the_pages_of_a_tiff_gives_the_result(kind):
    photo = PHOTOS[kind][0]
    output = run(photo, HOLE, VIEW, extend=(8, 4, 0, 0))
    save_layers(output.layers[0].with_view_names(["湖.png"]), "out.tif")
    flat = np.zeros_like(output.images[0].colour)
    with tifffile.TiffFile("out.tif") as file:
        assert [page.tags["PageName"].value for page in file.pages] == ["湖.png", "Photo", "Fill"]
        for page in file.pages:
            assert page.iccprofile == photo.info.get("icc_profile") and page.software == "incondiff"
            pixels = page.asarray()
            flat = np.where(pixels[..., -1:] > 0, pixels[..., :-1], flat)
    assert_array_equal(flat, output.images[0].colour, strict=True)
    if kind != "grey":  # 16-bit grey with alpha is not read at all.
        assert is_signed(read_photo("out.tif"))


def test_a_tiff_is_refused_for_a_photo_that_the_views_would_show_through():
    with pytest.raises(InputError, match=r"transparency; end it with \.psd"):
        check_layers_format(PHOTOS["alpha"][0], "out.tif", 3)


@pytest.mark.parametrize("name", ["16 bits", "dark linear"])
def test_a_view_is_aligned_and_matched_all_over_the_photo_without_its_shadow(name):
    encoding = ENCODINGS[name]
    scene = with_more_bits(cv2.resize(SCENE, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC))
    truth = scene[:, :-60]
    hole = np.zeros(truth.shape[:2], bool)
    hole[200:240, 300:340] = True
    shadow = np.s_[240:270, 300:350]
    picture = truth.copy()
    picture[shadow] *= 0.5
    unrelated = np.random.default_rng(0).random(RGB.shape)
    with pytest.warns(UserWarning, match="left out"):
        output = run(encoding.photo(picture), hole, [unrelated, encoding.photo(0.8 * scene[:, 60:])])
    (layer,) = output.layers[0].layers[2:]
    view = encoding.picture(Photo(layer.colour))
    assert (layer.name, layer.view) == ("View 2", 1)
    assert not layer.alpha[:, :55].any() and layer.alpha[8:-8, 68:-8].all()
    assert all(psnr(view[part], truth[part]) > 30 for part in (hole, shadow, np.s_[8:-8, 68:-8]))


def test_the_layers_of_a_360_degree_photo_are_joined_again():
    photo = Photo(SCENE[:180, :360], info={"xmp": b'<x GPano:ProjectionType="equirectangular"/>'})
    hole = np.roll(np.pad(np.ones((30, 30), bool), ((70, 80), (0, 330))), -15, 1)
    layer = run(photo, hole, np.uint8(0.8 * np.roll(photo.colour, 6, 0))).layers[0].layers[2]
    assert psnr(layer.colour[hole] / 255, photo.colour[hole] / 255) > 25


def test_removal_returns_layers_too():
    options = {"segmenter": keyed_segmenter(), "return_layers": True}
    result = remove_objects(make_pipe("guided"), shot(40, [120]), "person", VIEW, **options)
    assert_array_equal(result.layers[0].result.colour, result.images[0])
    result = remove_everywhere(make_pipe("guided"), [shot(40, [120]), shot(60, [180])], classes="person", **options)
    assert [layers.layers[-1].name for layers in result.layers] == ["Photo 2", "Photo 1"]


@pytest.mark.parametrize("options", [{"width": 64}, {"output_type": "latent"}, {"return_dict": False}])
def test_layers_are_refused_for_a_result_that_is_not_the_whole_photo(options):
    with pytest.raises(InputError, match="`return_layers` needs"):
        run(RGB, HOLE, None, **options)


def command(line):
    return main(["inpaint", "--mask", "mask.png", "--keep-strangers", *line.split()])


@pytest.mark.parametrize("ending", ["psd", "psb"])
def test_the_command_keeps_the_metadata_and_names_the_views_unless_told_not_to(ending):
    exif = Image.Exif()
    exif[Base.Artist] = "Ada Lovelace"
    save_photo(Photo(DEEP.colour, info=LINEAR | {"exif": exif.tobytes(), "dpi": (300, 300)}), "in.tif")
    Image.fromarray(VIEW).save("湖.png")
    line = f"in.tif --context 湖.png -o out.tif --layers out.{ending}"
    assert command(line) == 0
    document = PSDImage.open(f"out.{ending}")
    assert document.version == (2 if ending == "psb" else 1) and document[2].name == "湖.png"
    assert b"Ada Lovelace" in document.image_resources.get_data(Resource.EXIF_DATA_1)
    assert document.image_resources.get_data(Resource.RESOLUTION_INFO).horizontal == 300 * 65536
    assert_allclose(flattened(document)[0], read_photo("out.tif").to_float(), atol=1e-6)
    assert command(f"{line} --no-metadata --force") == 0
    document = PSDImage.open(f"out.{ending}")
    assert b"Ada Lovelace" not in Path(f"out.{ending}").read_bytes() and document[2].name == "View 1"
    assert document.image_resources.get_data(Resource.ICC_PROFILE) == LINEAR["icc_profile"]


def test_several_photos_get_a_folder_of_layers():
    Image.fromarray(RGB).save("a.png")
    Image.fromarray(VIEW).save("b.png")
    assert command("a.png b.png -o clean --layers layers") == 0
    assert sorted(file.name for file in Path("layers").iterdir()) == ["a.psd", "b.psd"]


@pytest.mark.parametrize(("name", "cause"), [("out.jpg", ".psd, .psb"), ("old.psd", "exists"), ("no/a.psd", "folder")])
def test_a_bad_path_for_layers_is_refused_before_any_work(name, cause, monkeypatch, capsys):
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: pytest.fail("work began"))
    Image.fromarray(RGB).save("in.png")
    Path("old.psd").write_text("a day's work")
    assert command(f"in.png -o out.png --layers {name}") == 1
    assert cause in capsys.readouterr().err and Path("old.psd").read_text() == "a day's work"


def test_what_psd_cannot_hold_is_sent_to_psb():
    check_layers_format(DEEP, "out.psd", 5, (6000, 4000))
    check_layers_format(DEEP, "out.psb", 8, (9500, 6300))
    with pytest.raises(InputError, match=r"end it with \.psb"):
        check_layers_format(DEEP, "out.psd", 8, (9500, 6300))
    wide = np.zeros((1, 30_001, 3), np.uint8)
    with pytest.raises(InputError, match=r"end it with \.psb"):
        save_layers(LayeredPhoto(Photo(wide), [PhotoLayer("Photo", wide)]), "wide.psd")
    assert not Path("wide.psd").exists()
