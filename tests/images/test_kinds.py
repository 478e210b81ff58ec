"""Files as cameras and editors really write them come back whole, or are refused with the cause."""

import io
import signal
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageFilter, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from skimage import data

from incondiff_diffusers import InputError
from incondiff_diffusers.cli import main
from incondiff_diffusers.images import Photo, read_context, read_mask, read_photo, save_photo
from incondiff_diffusers.images.spaces import build_profile

from helpers.pipelines import difference, fill, make_pipe

RGB = cv2.resize(data.coffee(), (192, 128), interpolation=cv2.INTER_AREA)
HOLE = np.pad(np.ones((30, 30), bool), ((40, 58), (90, 72)))
PLAIN = np.full((32, 32, 3), (200, 100, 50), np.uint8)
ENDINGS = ["png", "jpg", "webp", "tif", "heic"]
SECRET = "QUJD" * 150
XMP = f"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
 xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"
 xmlns:GImage="http://ns.google.com/photos/1.0/image/" xmlns:C="http://ns.google.com/photos/1.0/container/"
 xmp:Rating="4" tiff:Orientation="1" GPano:ProjectionType="equirectangular" GImage:Data="{SECRET}">
<dc:rights>© Zoë</dc:rights><xmp:Thumbnails>small picture</xmp:Thumbnails><C:Directory>trailing video</C:Directory>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()


@pytest.fixture(autouse=True)
def inpaint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: make_pipe("guided"))
    pytest.importorskip("pillow_heif").register_heif_opener()
    Image.fromarray(HOLE).save("mask.png")
    return lambda line: main(["inpaint", "--mask", "mask.png", *line.split()])


def png(name, pixels, text=(), **chunks):
    info = PngImagePlugin.PngInfo()
    for key, value in dict(text).items():
        info.add_text(key, value)
    for kind, content in chunks.items():
        info.add(kind.encode(), content)
    Image.fromarray(pixels).save(name, pnginfo=info)
    return name


def look(source):
    """The middle pixel in sRGB."""
    return read_context(source, Photo(PLAIN))[0][16, 16].astype(int)


def test_raw_files_are_refused_and_previews_passed_over():
    for name, tags in {"a.dng": [], "dng.tif": [(50706, "B", 4, (1, 4, 0, 0))], "nef.tif": []}.items():
        with tifffile.TiffWriter(name) as file:
            file.write(RGB[::4, ::4], subfiletype=1, subifds=1, extratags=tags)
            file.write(RGB)
        for source in (name, Image.open(name)):
            with pytest.raises(InputError, match="export it as a 16-bit TIFF"):
                read_photo(source)
    with tifffile.TiffWriter("scan.tif") as file:
        file.write(RGB[::4, ::4], subfiletype=1)
        file.write(RGB)
    assert_array_equal(read_photo("scan.tif").rgb, RGB)


@pytest.mark.parametrize("ending", ENDINGS)
def test_colour_given_by_numbers_looks_the_same_in_every_format(ending):
    Image.fromarray(PLAIN).save("p3.heic", quality=-1, chroma=444, color_primaries=12, transfer_characteristics=13)
    in_srgb = {  # Display P3 by the matrix of CSS Color 4, and linear light by the curve of sRGB.
        png("p3.png", PLAIN, cICP=bytes([12, 13, 0, 1])): (215, 93, 31),
        "p3.heic": (215, 93, 31),
        png("linear.png", PLAIN, gAMA=struct.pack(">I", 100_000)): (229, 168, 122),
        png("usual.png", PLAIN, gAMA=struct.pack(">I", 45455)): (200, 100, 50),
    }
    for name, expected in in_srgb.items():
        save_photo(read_photo(name), f"out.{ending}", force=True)
        for source in (name, Image.open(name), f"out.{ending}"):
            assert np.abs(look(source) - expected).max() <= 4, name


def test_avif_colour_and_a_view_converted_to_the_photos():
    Image.fromarray(PLAIN).save(file := io.BytesIO(), "AVIF", quality=100, subsampling="4:4:4")
    Path("p3.avif").write_bytes(file.getvalue().replace(b"colrnclx\0\1", b"colrnclx\0\x0c"))
    view = read_context(np.full_like(PLAIN, (215, 93, 31)), read_photo("p3.avif"))[0]
    assert np.abs(view[0, 0].astype(int) - PLAIN[0, 0]).max() <= 2


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.58), (18, 0.75)])
def test_hdr_is_kept_or_refused_before_any_work(inpaint, capsys, monkeypatch, transfer, white):
    png("hdr.png", RGB, cICP=bytes([9, transfer, 0, 1]))
    for name in ("out.png", "out.heic"):
        assert inpaint(f"hdr.png -o {name}") == 0 and read_photo(name).info["cicp"] == (9, transfer)
    assert_array_equal(read_photo("out.png").rgb[~HOLE], RGB[~HOLE])
    nearly_white = read_context(np.full((8, 8, 3), 252, np.uint8), read_photo("hdr.png"))[0]
    assert nearly_white[0, 0] / 255 == pytest.approx([white] * 3, abs=0.02)  # BT.2408
    monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: pytest.fail("work began"))
    assert inpaint("hdr.png -o out.jpg") == 1 and "cannot hold the photo's HDR colour" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_white_is_zero(dtype):
    top = 1 if dtype == np.float32 else np.iinfo(dtype).max
    tifffile.imwrite("a.tif", (top * (1 - RGB[..., 1] / 255)).astype(dtype), photometric="miniswhite")
    assert np.abs(read_photo("a.tif").rgb[..., 1].astype(int) - RGB[..., 1]).max() <= 2


def test_deep_grey_with_alpha_keeps_its_tones():
    linear = {"icc_profile": build_profile(np.linspace(0, 1, 256), None)}
    photo = Photo(np.full((32, 32, 1), 100 * 257, np.uint16), np.full((32, 32), 65535, np.uint16), linear)
    save_photo(photo, "out.png")
    assert np.abs(look("out.png") - 168).max() <= 1


@pytest.mark.parametrize("options", [{"quality": 75}, {"quality": 40, "progressive": True}, {"subsampling": 1}])
def test_a_jpeg_keeps_its_compression(inpaint, options):
    Image.fromarray(RGB).save("in.jpg", **options)
    assert inpaint("in.jpg -o out.jpg") == 0
    before, after = Image.open("in.jpg"), Image.open("out.jpg")
    assert after.quantization == before.quantization
    assert JpegImagePlugin.get_sampling(after) == JpegImagePlugin.get_sampling(before)
    assert Path("out.jpg").stat().st_size < 1.3 * Path("in.jpg").stat().st_size


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_xmp_and_text_are_kept_without_pictures(ending, deep):
    text = {
        "Copyright": "Ada",
        "parameters": "a wall",
        "workflow": SECRET,
        "XML:com.adobe.xmp": PngImagePlugin.iTXt(XMP.decode()),
    }
    photo = read_photo(png("in.png", RGB, text))
    save_photo(Photo(photo.to_float(), None, photo.info) if deep else photo, path := Path(f"out.{ending}"))
    kept = read_photo(path).info
    assert all(part.encode() in kept["xmp"] for part in ('Rating="4"', "© Zoë", "equirectangular"))
    assert not any(part in path.read_bytes() for part in (b"QUJD", b"small picture", b"trailing video", b"Orientation"))
    if ending == "png":
        assert kept["text"] == {"Copyright": "Ada", "parameters": "a wall"}
    else:
        assert b"Ada" in kept["exif"] and "a wall".encode("utf-16-be")[1:] in kept["exif"]


def test_no_metadata_leaves_only_colour(inpaint):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[IFD.GPSInfo], exif[Base.Artist] = {GPS.GPSLatitudeRef: "N"}, "Ada"
    Image.fromarray(RGB).save("in.jpg", exif=exif, xmp=XMP, icc_profile=profile)
    assert inpaint("in.jpg --no-metadata -o out.png") == 0
    assert Image.open("out.png").info == {"icc_profile": profile}


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("columns", [np.r_[:30, 230:256], np.r_[:256]], ids=["across", "all round"])
def test_a_hole_across_the_join_of_a_panorama_is_seamless(bundled, columns, marked):
    x, y = np.meshgrid(np.arange(256) / 256 * 2 * np.pi, np.arange(100 if marked else 128))
    world, hole = np.dstack([128 + 90 * np.sin(x) + y / 8] * 3).astype(np.uint8), np.zeros(x.shape, bool)
    hole[40:, columns] = True
    filled = fill(bundled, Photo(world, info={"xmp": XMP} if marked else {}), hole)
    assert difference(filled[50:, 0], filled[50:, -1]) < 5
    assert_array_equal(filled[~hole], world[~hole])


@pytest.mark.parametrize("ending", ["tif", "png"])
def test_a_file_of_several_pages_is_not_overwritten(inpaint, capsys, ending):
    Image.fromarray(RGB).save(name := f"pages.{ending}", save_all=True, append_images=[Image.fromarray(RGB[::-1])])
    before = Path(name).read_bytes()
    assert inpaint(f"{name} -o {name} --force") == 1
    assert "holds 2 pictures" in capsys.readouterr().err and Path(name).read_bytes() == before


@pytest.mark.parametrize("radius", [2, 8, 33])
def test_a_blurred_mask_is_taken_with_its_small_marks(radius):
    hole = np.zeros((400, 600), bool)
    hole[100:250, 60:200] = hole[200:240, 480:520] = True
    found = read_mask(Image.fromarray(hole).convert("L").filter(ImageFilter.GaussianBlur(radius)), (600, 400))
    assert found[175, 62:198].all() and found[202:238, 500].all() and not found[:, 260:420].any()


@pytest.mark.parametrize("photo", [RGB, RGB[..., 1], cv2.GaussianBlur(RGB, (0, 0), 6), data.camera()[:128, :192]])
def test_a_photo_is_no_mask(photo):
    with pytest.raises(InputError):
        read_mask(photo, (192, 128))


def test_names_with_a_tilde_work_and_a_loop_of_links_is_one_line(inpaint, capsys):
    png("~draft.png", RGB)
    assert inpaint("~draft.png -o ~out.png") == 0 and Path("~out.png").is_file()
    capsys.readouterr()
    Path("loop.png").symlink_to("loop.png")
    for line in ("loop.png -o a.png", "~draft.png -o loop.png --force", "~draft.png --context loop.png -o a.png"):
        assert inpaint(line) == 1
        (message,) = capsys.readouterr().err.splitlines()
        assert "symbolic links" in message


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_saving_leaves_the_folder_as_it_was(inpaint, monkeypatch, name):
    png("in.png", RGB)
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(getattr(signal, name)))
    previous = signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        assert inpaint("in.png -o out.png") == 130
    finally:
        signal.signal(getattr(signal, name), previous)
    assert sorted(path.name for path in Path().iterdir()) == ["in.png", "mask.png"]
