"""Every way of passing a picture gives the same picture, or a refusal that says why not."""

import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageCms, ImageOps

from incondiff_diffusers.base import InputError
from incondiff_diffusers.images import read_context, read_mask, read_photo, save_photo, split_batch

RGB = np.random.default_rng(0).integers(0, 256, (53, 37, 3), dtype=np.uint8)
CHW = torch.from_numpy(RGB).permute(2, 0, 1)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")  # red is blue


def icc_profile(kind, space, connection, tags):
    table, body = b"", b""
    for signature, data in tags.items():
        table += signature + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    rest = SRGB[4:8] + b"\2\x10\0\0" + kind + space + connection + SRGB[24:128] + struct.pack(">I", len(tags))
    return struct.pack(">I", 132 + len(table + body)) + rest + table + body


LINEAR_GREY = icc_profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": b"curv" + bytes(8)})


def tagged(colour, profile, mode="RGB"):
    image = Image.new(mode, (8, 6), colour)
    image.info["icc_profile"] = profile
    return image


def refusal(source):
    with pytest.raises(InputError) as error:
        read_photo(source, "picture")
    assert str(error.value).startswith("picture") and "\n" not in str(error.value)
    return str(error.value)


def test_importing_leaves_torch_alone():
    code = "import sys, incondiff_diffusers.images; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "source",
    [
        Image.fromarray(RGB),
        RGB,
        RGB[None],
        RGB[..., ::-1].copy()[..., ::-1],
        RGB.astype(np.int64),
        (RGB.astype(np.uint16) * 257).astype(">u2"),
        RGB / 255,
        (RGB / 255).astype(np.float16),
        CHW,
        (CHW / 255).requires_grad_(),
        (CHW / 255).bfloat16(),
    ],
)
def test_same_picture_from_memory(source):
    photo = read_photo(source)
    assert photo.size == (37, 53) and photo.rgb.dtype == np.uint8
    np.testing.assert_array_equal(photo.rgb, RGB)
    np.testing.assert_allclose(photo.to_float(), RGB / 255, atol=2e-3)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "bmp"])
def test_same_picture_from_files(tmp_path, suffix):
    path = tmp_path / f"été.{suffix}"
    Image.fromarray(RGB).save(path, lossless=True)
    with Image.open(path) as image:
        for source in (path, str(path), image):
            np.testing.assert_array_equal(read_photo(source).rgb, RGB)


def test_an_ordinary_array_is_not_copied():
    assert np.shares_memory(read_photo(RGB).rgb, RGB)


@pytest.mark.parametrize("batch", [[RGB, CHW], (RGB, RGB), np.stack([RGB, RGB]), torch.stack([CHW, CHW])])
def test_batches(batch):
    items, batched = split_batch(batch, "image")
    assert batched
    np.testing.assert_array_equal([read_photo(item).rgb for item in items], [RGB, RGB])


def test_single_pictures_and_empty_batches():
    for source in (RGB, CHW, "photo.png"):
        (item,), batched = split_batch(source, "image")
        assert item is source and not batched
    with pytest.raises(InputError, match="image is an empty batch"):
        split_batch([], "image")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_turned_upright_once(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"phone.{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with path.open("rb") as file:
        shown = ImageOps.exif_transpose(Image.open(file))
    photo = read_photo(path)
    assert photo.size == ((53, 37) if orientation > 4 else (37, 53))
    save_photo(photo, tmp_path / "out.png")
    with path.open("rb") as file:
        for source in (path, Image.open(file), shown, photo.to_pil(), tmp_path / "out.png"):
            np.testing.assert_array_equal(read_photo(source).rgb, shown)
    np.testing.assert_array_equal(read_context(path, photo)[0], shown)


@pytest.mark.parametrize("orientation", [3, 6, 7])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_turned_upright_once(tmp_path, orientation, suffix):
    photo, exif = read_photo(RGB.astype(np.uint16) * 257), Image.Exif()
    exif[274] = orientation
    photo.info["exif"] = exif.tobytes()
    save_photo(photo, tmp_path / f"deep.{suffix}")
    again = read_photo(tmp_path / f"deep.{suffix}")
    assert again.colour.dtype == np.uint16
    np.testing.assert_array_equal(again.rgb, ImageOps.exif_transpose(photo.to_pil()))


def test_mask_lands_where_it_was_drawn(tmp_path):
    stored, exif = np.zeros((16, 32), np.uint8), Image.Exif()
    stored[:8, :8], exif[274] = 255, 6
    Image.fromarray(stored).save(tmp_path / "phone.jpg", exif=exif)
    photo = read_photo(tmp_path / "phone.jpg")
    for mask in (np.rot90(stored, -1), tmp_path / "phone.jpg"):
        np.testing.assert_array_equal(read_mask(mask, photo.size), photo.rgb[..., 0] > 127)
    with pytest.raises(InputError, match=r"32x16.*16x32.*turn it"):
        read_mask(stored, photo.size)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr"])
def test_modes_keep_their_colours(mode):
    image = Image.fromarray(RGB).convert(mode)
    np.testing.assert_array_equal(read_photo(image).rgb, image.convert("RGB"))


def test_palette_transparency_becomes_alpha(tmp_path):
    image = Image.fromarray(RGB).quantize(4)
    image.save(tmp_path / "palette.png", transparency=2)
    np.testing.assert_array_equal(read_photo(tmp_path / "palette.png").alpha == 0, np.array(image) == 2)


def test_cmyk_goes_through_its_profile(tmp_path):
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = b"".join(bytes([{0: 255, 8: 128}.get(inks, 0), 128, 128]) for inks in range(16))  # cyan prints grey
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    profile = icc_profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": table})
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "print.jpg", icc_profile=profile)
    photo = read_photo(tmp_path / "print.jpg")
    np.testing.assert_allclose(photo.rgb, 119, atol=2)  # L* = 50
    assert "icc_profile" not in photo.to_pil().info


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("order", [[0], [2, 1, 0], [2, 1, 0, 3]])
def test_sixteen_bit_files(tmp_path, suffix, order):
    deep = np.random.default_rng(0).integers(0, 65536, (9, 7, len(order)), dtype=np.uint16)
    cv2.imwrite(str(tmp_path / f"deep.{suffix}"), deep[..., order])
    np.testing.assert_array_equal(read_photo(tmp_path / f"deep.{suffix}").pixels, deep)
    with Image.open(tmp_path / f"deep.{suffix}") as image:
        np.testing.assert_array_equal(read_photo(image).rgb, read_photo(deep).rgb)


def test_heic_is_upright_with_right_colours(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    stored, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    stored[:16, :16], exif[274] = (200, 100, 50), 6
    Image.fromarray(stored).save(tmp_path / "phone.heic", exif=exif.tobytes(), quality=-1, chroma=444)
    np.testing.assert_allclose(read_photo(tmp_path / "phone.heic").rgb, np.rot90(stored, -1), atol=3)


def test_heic_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "renamed.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert 'pip install ".[heic]"' in refusal(tmp_path / "renamed.jpg")


@pytest.mark.parametrize(
    ("photo", "context", "expected"),
    [
        (tagged(0, SWAPPED), tagged((200, 100, 50), None), (50, 100, 200)),
        (tagged(0, None), tagged((200, 100, 50), SWAPPED), (50, 100, 200)),
        (tagged(0, SWAPPED), tagged((200, 100, 50), SWAPPED), (200, 100, 50)),
        (tagged(0, SRGB), tagged(90, None, "L"), 90),
        (tagged(0, None), tagged(128, LINEAR_GREY, "L"), 188),
        (tagged(0, LINEAR_GREY, "L"), tagged((188, 188, 188), None), 128),
        (tagged(0, None, "L"), tagged((255, 0, 0), None), 76),
        (tagged(0, None), tagged(128, LINEAR_GREY, "L").convert("RGB"), 128),  # a stale profile is ignored
    ],
)
def test_context_in_the_colour_space_of_the_photo(photo, context, expected):
    rgb, transparent, _ = read_context(context.resize((5, 9)), read_photo(photo))
    assert transparent is None
    np.testing.assert_allclose(rgb, np.broadcast_to(expected, (9, 5, 3)), atol=1)


def test_context_transparency():
    rgba, photo = np.dstack([RGB, np.full((53, 37), 255, np.uint8)]), read_photo(RGB)
    assert read_context(rgba, photo)[1] is None
    rgba[:5, :, 3] = 0
    np.testing.assert_array_equal(read_context(rgba, photo)[1], rgba[..., 3] == 0)


def test_damaged_profile():
    with pytest.raises(InputError, match="context_image: a colour profile is damaged"):
        read_context(tagged(0, SRGB[:100]), read_photo(RGB))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.full((4, 4, 3), np.nan), "NaN"),
        (torch.full((3, 4, 4), torch.inf), "infinity"),
        (RGB.astype(np.float32), "from 0 to 255"),
        (CHW / 127.5 - 1, "from -1 to 1"),
        (CHW.numpy(), "(H, W, C)"),
        (torch.from_numpy(RGB), "(C, H, W)"),
        (np.zeros((0, 4, 3)), "4x0"),
        (np.broadcast_to(np.uint8(0), (11000, 11000, 3)), "120 megapixels"),
        (None, "NoneType"),
    ],
)
def test_refused_values(source, cause):
    assert cause in refusal(source)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_truncated_files(tmp_path, suffix, dtype):
    if suffix == "heic":
        pytest.importorskip("pillow_heif")
    path = tmp_path / f"cut.{suffix}"
    save_photo(read_photo(RGB.astype(dtype) * (np.iinfo(dtype).max // 255)), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert path.name in refusal(path) and "damaged" in refusal(path)


def test_unreadable_files(tmp_path):
    (tmp_path / "empty.png").touch()
    assert "not in a known picture format" in refusal(tmp_path / "empty.png")
    assert "does not exist" in refusal(tmp_path / "missing.png")
    assert "cannot be opened" in refusal(tmp_path)


def test_closed_pil_image(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "photo.png")
    with Image.open(tmp_path / "photo.png") as image:
        pass
    assert "closed" in refusal(image)


def test_planar_sixteen_bit_tiff_is_refused_rather_than_scrambled(tmp_path):
    planes = CHW.numpy().astype(np.uint16)
    pytest.importorskip("tifffile").imwrite(tmp_path / "deep.tif", planes, photometric="rgb", planarconfig="separate")
    assert "interleaved" in refusal(tmp_path / "deep.tif")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [11000, 30000])
def test_huge_files_are_refused_from_the_header(tmp_path, side):
    data = bytearray(cv2.imencode(".png", RGB)[1])
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    assert "120 megapixels" in refusal(tmp_path / "huge.png")


def test_reading_does_not_look_into_a_torch_that_is_half_imported():
    code = """
import sys, types, numpy as np
from incondiff_diffusers.images import read_mask, read_photo, split_batch
sys.modules["torch"] = types.ModuleType("torch")
photo = read_photo(split_batch(np.zeros((1, 4, 6, 3), np.uint8), "image")[0][0])
assert read_mask(np.ones((4, 6), bool), photo.size).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
