"""Deep, floating-point and premultiplied pictures come back whole, or are refused for what they are."""

import warnings
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from images.test_kinds import HOLE, RGB, XMP, inpaint  # noqa: F401 (a fixture)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.ExifTags import Base

from incondiff_diffusers import DroppedDataWarning, InputError
from incondiff_diffusers.images import check_output, read_mask, read_photo, save_photo
from incondiff_diffusers.images.exif import load_exif, upright
from incondiff_diffusers.images.spaces import build_profile

FLOATS = ((RGB + np.random.default_rng(0).random(RGB.shape)) / 256).astype(np.float32)
DEEP = (65535 * FLOATS).astype(np.uint16)
OVERSHOT = 1.15 * FLOATS - 0.05


@pytest.fixture
def run(request):
    return request.getfixturevalue("inpaint")


@pytest.fixture
def refusal(run, capsys, monkeypatch):
    """The one line with which the command ends before any work."""

    def refused(line):
        monkeypatch.setattr("incondiff_diffusers.cli.remover.load_pipeline", lambda _: pytest.fail("work began"))
        capsys.readouterr()
        assert run(line) == 1 and not list(Path().glob("out.*"))
        (message,) = capsys.readouterr().err.splitlines()
        assert "damaged" not in message
        return message

    return refused


def write_tiff(pixels, **options):
    is_colour = pixels.ndim == 3 and pixels.shape[2] > 2
    tifffile.imwrite("in.tif", pixels, photometric="rgb" if is_colour else "minisblack", **options)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("i4", 0, 10**6), ("u4", 0, 4 * 10**9), ("i2", -2000, 2000), ("i1", -100, 100), ("f8", -1, 1)],
)
def test_a_tiff_with_no_known_white_is_refused_by_its_values(refusal, dtype, low, high):
    write_tiff(np.linspace(low, high, HOLE.size).reshape(HOLE.shape).astype(dtype))
    message = refusal("in.tif -o out.tif")
    assert "'in.tif'" in message and f"from {low:g} to {high:g}" in message


@pytest.mark.parametrize("values", [np.int32([[0, 70000]]), np.int32([[-5, 200]]), np.float32([[-1, 1]])])
def test_such_values_are_refused_in_python_too(values):
    for source in (values, torch.from_numpy(values), Image.fromarray(values)):
        with pytest.raises(InputError, match=f"from {values.min():g} to {values.max():g}"):
            read_photo(source)


def test_an_array_of_floats_that_count_to_255_is_refused_and_one_with_highlights_is_not():
    with pytest.raises(InputError, match="white at 1"):
        read_photo(RGB.astype(np.float32))
    assert read_photo(np.where(HOLE[..., None], 100, FLOATS)).colour.max() == 100


@pytest.mark.parametrize("dtype", ["i2", "i4", "u4"])
def test_wide_integers_that_fit_16_bits_keep_their_values_and_serve_as_masks(dtype):
    write_tiff((DEEP[..., 0] // 2).astype(dtype))
    assert_array_equal(read_photo("in.tif").colour, DEEP[..., :1] // 2)
    write_tiff(HOLE.astype(dtype) * np.iinfo(dtype).max)
    assert_array_equal(read_mask("in.tif", HOLE.shape[::-1]), HOLE)


@pytest.mark.parametrize(
    "pixels",
    [
        FLOATS,
        8 * FLOATS,
        OVERSHOT,
        OVERSHOT[..., 0],
        FLOATS[..., 0].astype("f8") ** 2,
        np.dstack([FLOATS, FLOATS[..., 0]]),
    ],
    ids=["rgb", "HDR", "above 1", "grey", "64 bits", "alpha"],
)
def test_a_float_tiff_keeps_every_value_outside_the_mask(run, pixels):
    write_tiff(pixels, compression="zlib")
    assert run("in.tif -o out.tif") == 0
    result = tifffile.imread("out.tif")
    assert_array_equal(result[~HOLE], pixels[~HOLE], strict=True)
    assert (result[HOLE] != pixels[HOLE]).any()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_float_tiff_is_upright_and_keeps_its_metadata(orientation):
    profile = build_profile(np.linspace(0, 1, 16))
    tags = [(274, "H", 1, orientation), (315, "s", 0, "Ada"), (700, "B", len(XMP), XMP)]
    write_tiff(FLOATS, extratags=tags, iccprofile=profile, resolution=(300, 300))
    save_photo(read_photo("in.tif"), "out.tif")
    for photo in map(read_photo, ("in.tif", "out.tif")):
        assert_array_equal(photo.colour, upright(FLOATS, orientation))
        assert photo.info["icc_profile"] == profile and photo.info["dpi"] == (300, 300)
        assert load_exif(photo.info["exif"])[Base.Artist] == "Ada" and b'Rating="4"' in photo.info["xmp"]


def test_a_float_tiff_of_several_pages_is_not_overwritten_and_a_short_one_is_damaged():
    tifffile.imwrite("pages.tif", np.stack([FLOATS, FLOATS]), photometric="rgb")
    with pytest.raises(InputError, match="holds 2 pictures"):
        check_output("pages.tif", force=True)
    Path("short.tif").write_bytes(Path("pages.tif").read_bytes()[:9000])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_photo("short.tif")


@pytest.mark.parametrize("ending", ["png", "webp", "heic"])
def test_values_above_1_are_not_clipped_into_a_file(refusal, ending):
    write_tiff(OVERSHOT)
    assert "outside [0, 1]; save as .tif" in refusal(f"in.tif --extend 8,0,0,0 -o out.{ending}")


@pytest.mark.slow
def test_values_above_1_stay_in_arrays_and_a_pil_image_says_that_it_clips_them(tiny_pipe):
    assert OVERSHOT[~HOLE].max() > 1.05
    tensor = torch.from_numpy(OVERSHOT).permute(2, 0, 1)
    assert_array_equal(tiny_pipe(OVERSHOT, HOLE, output_type="np").images[0][~HOLE], OVERSHOT[~HOLE])
    assert_array_equal(tiny_pipe(tensor, HOLE, output_type="pt").images[0][:, ~HOLE], tensor[:, ~HOLE])
    with pytest.warns(DroppedDataWarning, match="clips the values"):
        tiny_pipe(tensor, HOLE)


@pytest.mark.parametrize(
    ("pixels", "options", "kind"),
    [
        (FLOATS.astype("f2"), {}, "3 channels of 16-bit floats"),
        (DEEP.astype("i2"), {}, "3 channels of 16-bit signed integers"),
        (DEEP.astype("u4"), {}, "3 channels of 32-bit unsigned integers"),
        (DEEP[..., :2], {"extrasamples": [2]}, "2 channels of 16-bit unsigned integers"),
        (FLOATS.transpose(2, 0, 1), {"planarconfig": "separate"}, "32-bit TIFF stored per channel"),
    ],
)
def test_other_tiffs_are_refused_for_what_they_are(refusal, pixels, options, kind):
    write_tiff(pixels, **options)
    assert kind in refusal("in.tif -o out.tif")


def test_white_in_a_tiff_of_12_bits_stays_white():
    write_tiff(np.uint8([[0xFF, 0xF0, 0x00]]))
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        file.pages[0].tags["ImageWidth"].overwrite(2)
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    assert read_photo("in.tif").colour.ravel().tolist() == [65535, 0]


def premultiplied(straight, top):
    """The picture with an alpha that runs from clear on the left to opaque on the right."""
    alpha = np.broadcast_to(np.linspace(0, 1, straight.shape[1])[:, None], (*straight.shape[:2], 1))
    pixels = np.dstack([straight * alpha, top * alpha])
    return (pixels if top == 1 else pixels.round()).astype(straight.dtype)


@pytest.mark.parametrize(("straight", "top"), [(RGB, 255), (DEEP, 65535), (FLOATS, 1)])
def test_premultiplied_alpha_keeps_its_brightness_and_in_a_tiff_its_numbers(run, straight, top):
    stored = premultiplied(straight, top)
    write_tiff(stored, extrasamples=[1])
    assert run("in.tif -o out.tif") == 0
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].extrasamples == (1,)
        assert_allclose(file.asarray()[~HOLE], stored[~HOLE], rtol=2e-7)
    save_photo(read_photo("in.tif"), "out.png")
    assert_allclose(read_photo("out.png").to_float()[:, 96:], straight[:, 96:] / top, atol=0.01)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (48, 48), "compression": "zlib"}])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("step", [np.uint8(1), np.uint16(257)])
def test_a_premultiplied_tiff_is_upright(step, orientation, layout):
    stored = step * np.dstack([RGB // 3, np.full(HOLE.shape, 85, np.uint8)])
    write_tiff(stored, extrasamples=[1], extratags=[(274, "H", 1, orientation)], **layout)
    assert_array_equal(read_photo("in.tif").colour, upright(RGB // 3 * 3 * step, orientation))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_premultiplied_tiff_stored_per_channel_keeps_its_brightness(compression):
    planes = np.dstack([RGB // 3, np.full(HOLE.shape, 85, np.uint8)]).transpose(2, 0, 1)
    write_tiff(planes, extrasamples=[1], planarconfig="separate", compression=compression)
    assert_array_equal(read_photo("in.tif").colour, RGB // 3 * 3)


@pytest.mark.slow
def test_premultiplied_pil_images_and_heic():
    stored = premultiplied(RGB, 255)
    sources = [Image.frombytes("RGBa", HOLE.shape[::-1], stored.tobytes())]
    for mode, pixels in {"RGBa": stored, "RGBa;16": premultiplied(DEEP, 65535)}.items():
        sources.append(f"{pixels.dtype}.heic")
        pillow_heif.encode(mode, HOLE.shape[::-1], pixels.tobytes(), sources[-1], quality=90, chroma=444)
    for source in sources:
        assert np.abs(read_photo(source).to_float() - RGB / 255)[:, 96:].mean() < 0.01, source
    grey = Image.frombytes("La", HOLE.shape[::-1], stored[..., 2:].tobytes())
    assert_allclose(read_photo(grey).colour[:, 96:], RGB[:, 96:, 2:], atol=2)


def test_a_glow_that_straight_alpha_cannot_hold_is_refused(refusal):
    write_tiff(np.dstack([DEEP, np.zeros(HOLE.shape, np.uint16)]), extrasamples=[1])
    assert "premultiplied alpha with colour that exceeds it" in refusal("in.tif -o out.tif")


def pq_avif(pixels, bits):
    """A lossless AVIF of these BGR or grey integers, tagged as PQ."""
    if not cv2.haveImageWriter("in.avif"):
        pytest.skip("this OpenCV has no AVIF")
    data = cv2.imencode(".avif", pixels, [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, 100])[1].tobytes()
    start = data.index(b"colrnclx") + 8
    Path("in.avif").write_bytes(data[:start] + b"\0\x09\0\x10" + data[start + 4 :])


@pytest.mark.parametrize(("bits", "channels"), [(10, [2, 1, 0]), (12, [2, 1, 0]), (10, [0]), (10, [2, 1, 0, 3])])
def test_a_deep_avif_keeps_every_bit(run, bits, channels):
    stored = np.dstack([DEEP, DEEP[::-1, :, 0]])[..., : len(channels)] >> (16 - bits)
    pq_avif(stored[..., channels], bits)
    assert run("in.avif -o out.png") == 0
    result = read_photo("out.png")
    assert result.info["cicp"] == (9, 16)
    assert_array_equal(np.rint(result.pixels / 65535 * (2**bits - 1))[~HOLE], stored[~HOLE])


def test_a_deep_avif_that_opencv_fails_on_or_misreads_is_refused(refusal, monkeypatch):
    pq_avif(DEEP >> 6, 10)
    for decoded in (None, 64 + (DEEP >> 6) * 6 // 7):
        monkeypatch.setattr(cv2, "imdecode", lambda *_, decoded=decoded: decoded)
        assert "10-bit AVIF that the installed OpenCV cannot read whole" in refusal("in.avif -o out.png")


@pytest.mark.slow
def test_a_deep_heic_keeps_every_bit(run):
    pillow_heif.encode("RGB;16", HOLE.shape[::-1], DEEP.tobytes(), "in.heic", quality=90)
    stored = np.array(pillow_heif.open_heif("in.heic", convert_hdr_to_8bit=False))
    assert run("in.heic -o out.png") == 0 and len(np.unique(stored)) > 900
    assert_array_equal(read_photo("out.png").colour[~HOLE], stored[~HOLE])


def test_deep_jpeg_2000_and_ppm_keep_every_bit():
    cv2.imwrite("in.jp2", DEEP[..., ::-1], [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])
    assert_array_equal(read_photo("in.jp2").colour, DEEP)
    for largest in (4095, 65535):
        stored = DEEP // (65536 // (largest + 1))
        Path("in.ppm").write_bytes(b"P6 192 128 %d\n" % largest + stored.astype(">u2").tobytes())
        assert_array_equal(np.rint(read_photo("in.ppm").to_float() * largest), stored)


@pytest.mark.parametrize("flags", ["", "--extend 8,0,0,0"])
def test_webp_is_refused_for_more_than_8_bits(refusal, flags):
    write_tiff(np.where(HOLE[..., None], DEEP, 0))
    assert "WebP holds 8 bits" in refusal(f"in.tif {flags} -o out.webp")
    with pytest.raises(InputError, match="WebP holds 8 bits"):
        save_photo(read_photo(FLOATS), "out.webp")


@pytest.mark.parametrize("pixels", [RGB / 255, RGB.astype(np.float32) / 255, RGB * np.uint16(257)])
def test_8_bits_in_a_deeper_type_are_saved_as_webp_and_as_a_tiff_of_integers(pixels):
    for name in ("out.webp", "out.tif"):
        save_photo(read_photo(pixels), name)
        assert_array_equal(Image.open(name), RGB)


@pytest.mark.parametrize(("pixels", "name", "bits"), [(DEEP, "out.jpg", 8), (FLOATS, "out.png", 16)])
def test_the_command_says_when_it_rounds_the_photo(run, capsys, pixels, name, bits):
    write_tiff(pixels)
    with warnings.catch_warnings(action="always"):
        assert run(f"in.tif -o {name}") == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert f"holds {bits} bits" in line


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b"\0\0\0\x0cJXL \r\n\x87\n\0\0\0\x14ftypjxl ", "JPEG XL"),
        (b"v/1\x01\x02\0\0\0", "OpenEXR"),
        (cv2.imencode(".hdr", FLOATS[:2, :2])[1].tobytes(), "Radiance HDR"),
        (cv2.imencode(".pfm", FLOATS[:2, :2])[1].tobytes(), "PFM"),
        (b"8BPS\0\1" + bytes(6) + b"\0\3\0\0\0\1\0\0\0\1\0\x10\0\3", "deep Photoshop document"),
        (b"%PDF-1.7\n", "PDF"),
        (b'<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"<!DOCTYPE html><svg/>", "web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_known_format_that_is_not_read_is_named(refusal, start, kind):
    Path("in.jpg").write_bytes(start + bytes(64))
    assert kind in refusal("in.jpg -o out.png")


@pytest.mark.parametrize("container", ["mp4", "mov", "matroska", "avi", "mpegts", "mpeg"])
def test_a_video_given_as_a_photo_is_named(refusal, container):
    with av.open("clip", "w", container) as file:
        stream = file.add_stream("mpeg4", 25, width=192, height=128)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(RGB)))
        file.mux(stream.encode())
    assert "is a video; use `incondiff video`" in refusal("clip -o out.png")
